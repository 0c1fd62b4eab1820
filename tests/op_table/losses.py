"""The losses on sequences, overlaps, margins and embeddings, against their definitions in NumPy.

tests/ops/test_ctc.py and tests/ops/test_pair_losses.py compare them with PyTorch.
"""

import itertools

import numpy as np

from minigraph import losses
from tests import references as ref
from tests.op_table.rows import FLOATS, Input, N, X, between, flags, row, weights, whole


def reduced(terms, mask=None, reduction="mean"):
    mask = np.ones(terms.shape) if mask is None else np.broadcast_to(mask, terms.shape)
    terms = mask * np.where(mask, terms, 0)
    return {"none": terms, "sum": terms.sum(), "mean": terms.sum() / (mask.sum() or 1)}[reduction]


def ctc(log_prob, labels, input_lengths, label_lengths, blank=0, zero_infinity=False, mask=None, reduction="mean"):
    """By trying every path."""
    terms = np.zeros(len(labels))
    for n, (steps, count) in enumerate(zip(input_lengths, label_lengths)):
        paths = itertools.product(range(log_prob.shape[2]), repeat=steps)
        wanted = labels[n, :count].tolist()
        spelling = [path for path in paths if [c for c, _ in itertools.groupby(path) if c != blank] == wanted]
        if spelling or not zero_infinity:
            terms[n] = -np.logaddexp.reduce([log_prob[range(steps), n, list(path)].sum() for path in spelling])
    return reduced(terms / np.maximum(label_lengths, 1) if reduction == "mean" else terms, mask, reduction)


def dice(p, t, smooth=1.0, **options):
    axes = tuple(range(1, p.ndim))
    return reduced(1 - (2 * (p * t).sum(axes) + smooth) / (p.sum(axes) + t.sum(axes) + smooth), **options)


def hinge(x, y, margin=1.0, **options):
    return reduced(np.maximum(0, margin - np.where(y == 1, x, -x)), **options)


def cos(a, b):
    return (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))


def cosine(a, b, target=1, margin=0.0, **options):
    return reduced(np.where(target == 1, 1 - cos(a, b), np.maximum(0, cos(a, b) - margin)), **options)


def triplet(anchor, positive, negative, margin=1.0, p=2, eps=1e-6, swap=False, **options):
    pairs = [(anchor, positive), (anchor, negative), (positive if swap else anchor, negative)]
    near, *far = ((abs(a - b + eps) ** p).sum(-1) ** (1 / p) for a, b in pairs)
    return reduced(np.maximum(0, near - np.minimum(*far) + margin), **options)


def info_nce(query, key, temperature=0.1, mask=None, **options):
    odds = np.exp(cos(query[:, None], key[None]) / temperature)
    others = (odds * (1 - np.eye(len(key))) * (1 if mask is None else mask != 0)).sum(1)
    return reduced(np.log1p(others / odds.diagonal()), mask, **options)


def loss(reference, *inputs, keywords=(), dtypes=(), **options):
    """The last inputs are passed by `keywords`."""
    first, name = len(inputs) - len(keywords), reference.__name__

    def calling(function):
        return lambda *x: function(*x[:first], **dict(zip(keywords, x[first:])), **options)

    label = " ".join([name, *keywords, *(f"{key}={value}" for key, value in options.items())])
    return row(label, calling(getattr(losses, name)), calling(reference), *inputs, dtypes=dtypes)


def signs(*shape):
    return Input(shape, lambda random, sizes: random.choice([-1, 1], sizes), None, False)


STEPS = Input((4, N, 3), lambda random, sizes: np.log(ref.softmax(random.normal(size=sizes))))
CUBE, MASK = (N, 3, 7), ["mask"]

ROWS = [
    loss(ctc, STEPS, whole(1, 3, N, 2), whole(3, 5, N), whole(0, 3, N), dtypes=FLOATS),
    loss(dice, between(0.05, 0.95, *CUBE), flags(*CUBE), dtypes=FLOATS),
    loss(hinge, X, signs(*X), dtypes=FLOATS),
    loss(cosine, X, X, dtypes=FLOATS),
    loss(triplet, X, X, X, dtypes=FLOATS),
    loss(info_nce, X, X, temperature=0.5, dtypes=FLOATS),
]
# Too slow for every run. tests/ops/test_loss_options.py checks them.
WITH_OPTIONS = [
    loss(
        ctc,
        *(STEPS, whole(0, 2, N, 3), whole(1, 5, N), whole(1, 4, N), weights(N)),
        keywords=MASK,
        blank=2,
        zero_infinity=True,
        reduction="none",
    ),
    loss(dice, between(0.05, 0.95, *X), between(0, 1, *X), weights(N), keywords=MASK, smooth=0, reduction="none"),
    loss(hinge, X, whole(0, 2, *X), weights(N, 1), keywords=MASK, margin=0.5),
    loss(cosine, CUBE, CUBE, signs(N, 3), weights(N, 3), keywords=["target", "mask"], margin=-0.1, reduction="none"),
    loss(triplet, X, X, X, weights(N), keywords=MASK, margin=2, p=3, swap=True, reduction="sum"),
    loss(info_nce, X, X, between(0.5, 1), weights(N), keywords=["temperature", "mask"], reduction="none"),
]
