"""The textbook formula of each op that NumPy lacks, for moderate float64 values. Nothing here uses minigraph."""

import itertools
import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])


def rsqrt(x):
    return x**-0.5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def _scrambled(word):
    """MurmurHash3's 32-bit finalizer, in Python's integers."""
    word %= 2**32
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
        word = (word ^ word >> shift) * factor % 2**32
    return word


def dropout(x, rate, counter):
    """Each element draws a number in [0, 1) from its position and the step's counter, and is dropped below `rate`."""
    high, low = divmod(counter, 2**32)
    key = _scrambled(low ^ _scrambled(high))
    draws = [(_scrambled(_scrambled(i ^ key) + _scrambled(key + high)) >> 8) / 2**24 for i in range(x.size)]
    return np.where(np.reshape(draws, x.shape) < rate, 0, x / (1 - rate))


def relu(x):
    return x * (x > 0)


def leaky_relu(x, alpha=0.01):
    return np.where(x > 0, x, alpha * x)


def gelu(x):
    return x * (1 + erf(x / math.sqrt(2))) / 2


def logsumexp(x, axis, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis, keepdims=True)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def embedding(table, ids, sparse=False):
    return table[ids.astype(int)]


def one_hot(ids, n):
    return np.eye(n)[ids]


def _each_window(function, x, size, stride, padding, fill=0):
    (tall, wide), (down, across), (top, left) = (np.broadcast_to(pair, 2) for pair in (size, stride, padding))
    x = np.pad(x, [(0, 0), (0, 0), (top, top), (left, left)], constant_values=fill)
    rows, columns = range(0, x.shape[2] - tall + 1, down), range(0, x.shape[3] - wide + 1, across)
    values = np.stack([function(x[:, :, i : i + tall, j : j + wide]) for i, j in itertools.product(rows, columns)], -1)
    return values.reshape(*values.shape[:2], len(rows), len(columns))


def conv2d(x, w, stride=1, padding=0):
    return _each_window(lambda window: (window[:, None] * w).sum((2, 3, 4)), x, w.shape[2:], stride, padding)


def max_pool2d(x, size, stride=None, padding=0):
    return _each_window(lambda window: window.max((2, 3)), x, size, stride or size, padding, -np.inf)


def avg_pool2d(x, size, stride=None, padding=0):
    return _each_window(lambda window: window.mean((2, 3)), x, size, stride or size, padding)


def layer_norm(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def batch_norm(x, scale, bias):
    """In training, on (N, C, L)."""
    normal = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5)
    return normal * scale[:, None] + bias[:, None]


def attention(q, k, v, mask=None, causal=False):
    shares = np.exp(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1]))
    if mask is not None:
        shares = shares * (mask if mask.dtype == bool else np.exp(mask))
    shares = np.tril(shares) if causal else shares
    total = shares.sum(-1, keepdims=True)
    return shares / np.where(total == 0, 1, total) @ v


def reduced(terms, mask=1.0, reduction="mean", divisor="weight", class_weight=1.0):
    """`terms` already hold the class weights. An ignored term has a mask of 0."""
    mask = np.broadcast_to(mask, terms.shape).astype(float)
    if reduction != "mean":
        return terms * mask if reduction == "none" else (terms * mask).sum()
    if isinstance(divisor, str):
        divisor = {"weight": (mask * class_weight).sum(), "count": (mask != 0).sum(), "all": mask.size}[divisor]
    return (terms * mask).sum() / divisor if divisor else np.zeros(())


def mse(pred, target, **options):
    return reduced((pred - target) ** 2, **options)


def l1(pred, target, **options):
    return reduced(abs(pred - target), **options)


def huber(pred, target, delta=1.0, **options):
    d = abs(pred - target)
    return reduced(np.where(d <= delta, d * d / 2, delta * (d - delta / 2)), **options)


def binary_cross_entropy(p, t, **options):
    return reduced(-t * np.log(p) - (1 - t) * np.log(1 - p), **options)


def binary_cross_entropy_with_logits(x, t, pos_weight=1, **options):
    return reduced(pos_weight * t * softplus(-x) + (1 - t) * softplus(x), **options)


def binary_focal(x, t, gamma=2.0, alpha=0.25, **options):
    right = t * sigmoid(x) + (1 - t) * sigmoid(-x)
    entropy = binary_cross_entropy_with_logits(x, t, reduction="none")
    return reduced((alpha * t + (1 - alpha) * (1 - t)) * (1 - right) ** gamma * entropy, **options)


def softmax_cross_entropy(z, t, axis=-1, **options):
    return reduced(-(t * log_softmax(z, axis)).sum(axis), **options)


def kl_div(log_p, t, **options):
    return reduced((t * (np.log(t) - log_p)).sum(-1), **options)


def nll(log_p, labels, weight=None, ignore_index=-100, axis=-1, label_smoothing=0.0, **options):
    log_p = np.moveaxis(log_p, axis, -1)
    classes = log_p.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    target = (1 - label_smoothing) * (labels[..., None] == np.arange(classes)) + label_smoothing / classes
    terms = -(target * weight * log_p).sum(-1)
    return reduced(terms, labels != ignore_index, class_weight=weight[labels % classes], **options)


def sparse_softmax_cross_entropy(z, labels, weight=None, is_grad=False, **options):
    if is_grad:
        return (softmax(z) - one_hot(labels, z.shape[-1])) / len(z)
    return nll(log_softmax(z, options.get("axis", -1)), labels, weight, **options)


def softmax_focal(z, labels, gamma=2.0, **options):
    return nll((1 - softmax(z)) ** gamma * log_softmax(z), labels, **options)


def sigmoid_focal(x, labels, num_positives, num_classes, gamma=2.0, alpha=0.25, scale=1.0):
    total = np.zeros(())
    for anchor, k in itertools.product(range(labels.shape[1]), range(num_classes)):
        p, label = sigmoid(x[:, anchor * num_classes + k]), labels[:, anchor]
        own, other = -alpha * (1 - p) ** gamma * np.log(p), -(1 - alpha) * p**gamma * np.log(1 - p)
        total = total + np.where(label == k + 1, own, other)[label != -1].sum()
    return scale * total / max((labels > 0).sum() if num_positives is None else num_positives, 1)


def center(x, labels, centers, scale=1.0):
    return scale * ((x - centers[labels]) ** 2).sum() / (2 * max(len(x), 1))
