"""The moves that neural networks are made of."""

import torch
import torch.nn.functional as F

import minigraph as mg
from tests.fuzz.moves import floats, move
from tests.fuzz.sizes import changing
from tests.fuzz.terms import require


@move(1)
def normalize(g, r):
    x = floats(g, g.pick(range(1, 6)))
    scale, bias = g.shaped(x.sizes[-1:]), g.shaped(x.sizes[-1:])

    def theirs(x, scale, bias):  # PyTorch's own has wrong third derivatives, which the gradient of a jvp's twin needs
        centered = x - x.mean(-1, keepdim=True)
        return centered * (centered.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * scale + bias

    g.apply(mg.layer_norm, theirs, x, scale, bias)


@move(1)
def attend(g, r):
    q = floats(g, g.pick([4]))
    require(min(q.sizes[3]) > 0)
    k, v, causal = g.shaped(q.sizes), g.shaped(q.sizes), r.random() < 0.5
    require(max(q.sizes[2]) <= 65)

    def theirs(q, k, v):
        scores = q @ k.transpose(2, 3) / q.shape[3] ** 0.5
        later = torch.ones(scores.shape[2:]).triu(1).bool() & causal
        return scores.masked_fill(later, -torch.inf).softmax(3) @ v

    g.apply(lambda q, k, v: mg.attention(q, k, v, causal=causal), theirs, q, k, v)


@move(1)
def contract(g, r):
    x = floats(g, g.pick(range(1, 5)))
    sizes = dict(zip("abcd", x.sizes)) | {"z": g.size()}
    second = r.sample(list(sizes), r.randint(1, 2))
    letters = sorted({*"abcd"[: x.rank], *second})
    formula = f"{'abcd'[: x.rank]},{''.join(second)}->{''.join(r.sample(letters, r.randint(0, len(letters))))}"
    y = g.shaped([sizes[letter] for letter in second])
    g.apply(lambda x, y: mg.einsum(formula, x, y), lambda x, y: torch.einsum(formula, x, y), x, y)


@move(1)
def masked_loss(g, r):
    x = floats(g, g.pick(range(1, 4)))
    mask = g.indices([r.choice([size, g.fixed(1)]) for size in x.sizes], g.fixed(3))

    def theirs(x, target, mask):
        return (mask * (x - target) ** 2).sum() / mask.expand(x.shape).sum().clamp(min=1)

    g.apply(lambda x, target, mask: mg.losses.mse(x, target, mask=mask), theirs, x, g.shaped(x.sizes), mask)


def images(g, r):
    if any(term.rank == 4 for term in g.terms) and r.random() < 0.7:
        x = g.pick([4])
    else:
        sizes = [r.choice([1, 2, 3, 7]), r.choice([1, 2, 4, 5, 6]), r.choice([1, 2, 3, 4, 8, 16, 17, 34])]
        x = g.leaf([changing(r, g.runs, g.axes, most=3), *map(g.fixed, sizes)])
    return floats(g, x)


@move(1)
def convolve(g, r):
    x = images(g, r)
    w = g.leaf([g.fixed(r.choice([1, 2, 5, 7])), x.sizes[1], g.fixed(r.randint(1, 3)), g.fixed(r.randint(1, 3))])
    require(min(x.sizes[1]) > 0)  # PyTorch drops the filters then
    options = r.choice([1, 1, 1, 2, (1, 2)]), (r.randint(0, 2), r.randint(0, 3))
    g.apply(lambda x, w: mg.conv2d(x, w, *options), lambda x, w: F.conv2d(x, w, None, *options), x, w)


@move(1)
def pool(g, r):
    x = images(g, r)
    size, stride, padding = r.choice([(2, 2, 0)] * 3 + [(2, 1, 0), (3, 2, 1), (2, 3, 1)])

    def largest(x):  # PyTorch's own pooling gives a tie's gradient to one element
        padded = F.pad(x, [padding] * 4, value=-torch.inf)
        return padded.unfold(2, size, stride).unfold(3, size, stride).amax((4, 5))

    require(min(x.sizes[2] + x.sizes[3]) > 0)
    if r.random() < 0.7:
        g.apply(lambda x: mg.max_pool2d(x, size, stride, padding), largest, x)
    else:
        g.apply(lambda x: mg.avg_pool2d(x, size, stride, padding), lambda x: F.avg_pool2d(x, size, stride, padding), x)


@move(3)
def loss(g, r):
    x = floats(g, g.pick(range(1, 4)))
    if r.random() < 0.4:  # a classifier, which is what the compiler splits into blocks
        x = floats(g, g.apply(lambda x, w: x @ w, None, x, g.leaf([x.sizes[-1], g.fixed(r.choice([7, 17, 65]))])))
    reduction, losses = r.choice(["mean", "sum", "none"]), mg.losses
    require(reduction != "mean" or all(twin.numel() for twin in x.twins))  # PyTorch gives NaN, and we give 0
    if r.random() < 0.5:
        smoothing = r.choice([0, 0, 0.125])

        def theirs(x, y):
            options = {"reduction": reduction, "label_smoothing": smoothing}
            value = F.cross_entropy(x.flatten(0, -2) if x.dim() > 1 else x[None], y.flatten(), **options)
            return value.reshape(y.shape) if reduction == "none" else value

        def ours(x, y):
            return losses.sparse_softmax_cross_entropy(x, y, label_smoothing=smoothing, reduction=reduction)

        g.apply(ours, theirs, x, g.indices(x.sizes[:-1], x.sizes[-1]))
        return
    plain = [(losses.mse, F.mse_loss), (losses.l1, F.l1_loss), (losses.huber, F.huber_loss)]
    f, twin = r.choice([*plain, (losses.binary_cross_entropy_with_logits, _cross_entropy_with_logits)])
    g.apply(lambda *xs: f(*xs, reduction=reduction), lambda *xs: twin(*xs, reduction=reduction), x, g.shaped(x.sizes))


def _cross_entropy_with_logits(x, target, reduction):
    terms = -target * F.logsigmoid(x) - (1 - target) * F.logsigmoid(-x)
    return terms if reduction == "none" else getattr(terms, reduction)()


@move(1)
def soft_loss(g, r):
    x = floats(g, g.pick(range(1, 4)))
    axis, losses = r.randrange(x.rank), mg.losses
    require(min(x.sizes[axis]) > 0)
    target = g.apply(mg.sigmoid, torch.sigmoid, floats(g, g.shaped(x.sizes)))
    pairs = [
        (lambda x, t: losses.softmax_cross_entropy(x, t, axis, reduction="sum"), lambda x, t: -t * x.log_softmax(axis)),
        (lambda x, t: losses.kl_div(x, t, axis, reduction="sum"), lambda x, t: t * (t.log() - x)),
        (
            lambda x, t: losses.binary_cross_entropy(0.5 + 0.25 * mg.tanh(x), t, reduction="sum"),
            lambda x, t: -t * (0.5 + 0.25 * x.tanh()).log() - (1 - t) * (0.5 - 0.25 * x.tanh()).log(),
        ),
    ]
    ours, terms = r.choice(pairs)
    g.apply(ours, lambda x, t: terms(x, t).sum(), x, target)


@move(1)
def label_loss(g, r):
    x = floats(g, g.pick(range(1, 4)))
    axis, is_focal = r.randrange(x.rank), r.random() < 0.5

    def theirs(x, y):
        log_p = (x.log_softmax(axis) if is_focal else x).gather(axis, y.unsqueeze(axis)).squeeze(axis)
        return -log_p * log_p.expm1() ** 2 if is_focal else -log_p

    f = mg.losses.softmax_focal if is_focal else mg.losses.nll
    labels = g.indices(x.sizes[:axis] + x.sizes[axis + 1 :], x.sizes[axis])
    g.apply(lambda x, y: f(x, y, axis=axis, reduction="none"), theirs, x, labels)


@move(1)
def anchor_loss(g, r):
    x = images(g, r)
    classes = x.sizes[1][0]
    require(x.sizes[1] == g.fixed(classes) and classes > 0)

    def theirs(x, y):
        is_own = y == torch.arange(1, classes + 1).reshape(-1, 1, 1)
        own, other = 0.25 * (-x).sigmoid() ** 2 * F.logsigmoid(x), 0.75 * x.sigmoid() ** 2 * F.logsigmoid(-x)
        return -torch.where(is_own, own, other).sum() / (y > 0).sum().clamp(min=1)

    labels = g.indices([x.sizes[0], g.fixed(1), *x.sizes[2:]], g.fixed(classes + 1))
    g.apply(lambda x, y: mg.losses.sigmoid_focal(x, y, None, num_classes=classes), theirs, x, labels)
