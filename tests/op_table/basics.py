"""Arithmetic, reductions, shapes, indexing, layers and losses."""

import math

import numpy as np

import minigraph as mg
from minigraph import losses
from tests import references as ref
from tests.op_table.rows import (
    ALL,
    CUBE,
    FLOATS,
    IMAGES,
    LABELS,
    POSITIVE,
    PROBABILITY,
    N,
    X,
    between,
    distribution,
    flags,
    loss,
    op,
    row,
    same,
    weights,
    whole,
)


def einsum(subscripts, *inputs, **options):
    ours, theirs = (lambda *x, m=module: m.einsum(subscripts, *x) for module in (mg, np))
    return row(f"einsum {subscripts}", ours, theirs, *inputs, **options)


def center(features, labels):
    return losses.center(features, labels, mg.Variable("centers", CENTERS, dtype=features.dtype), scale=0.5)


def doubled_thrice(x):
    return mg.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, 2 * state[1]), (0, x))[1]


def dropout(x):
    dropped = mg.dropout(x, 0.3)
    dropped.counter.assign(COUNTER)  # in place of a random start, so that the reference knows the mask
    return dropped


CENTERS = np.arange(57).reshape(3, 19) / 32
HEADS = (N, 2, 3, 5)
COUNTER = 0x1234_5678_9ABC_DEF0  # both of its halves count

ROWS = [
    # Elementwise
    row("add", lambda x, y: x + y, None, X, (19,), dtypes=ALL),
    row("subtract", lambda x, y: x - y, None, (N, 1), (1, 19), dtypes=ALL),
    row("multiply", lambda x, y: x * y, None, CUBE, (3, 1), dtypes=ALL),
    row("multiply by a scalar", lambda x, y: x * y, None, X, ()),
    row("divide", lambda x, y: x / y, None, X, POSITIVE, dtypes=ALL),
    row("floor_divide", lambda x, y: x // y, None, X, between(-2, -0.5, 19), dtypes=ALL),
    row("remainder", lambda x, y: x % y, None, X, between(-2, -0.5, 19), dtypes=ALL),
    row("numbers on the left", lambda x: (2 - x) * (3 / x) + 1.5**x, None, POSITIVE),
    row("negative", lambda x: -x, None, X, dtypes=ALL),
    row("power", lambda x, y: x**y, None, POSITIVE, (19,), dtypes=FLOATS),
    row("whole powers", lambda x: x**2 + x**3 - x**5 + x**1, None, between(-1, 1, *X), dtypes=("int32",)),
    row("other powers", lambda x: x**-1 + x**0 + x**0.5 + x**-2.5, None, POSITIVE),
    *(same(name, X, dtypes=FLOATS) for name in ["exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh"]),
    *(same(name, POSITIVE, dtypes=FLOATS) for name in ["log", "log1p", "sqrt"]),
    *(same(name, X, dtypes=ALL) for name in ["square", "abs", "sign"]),
    *(same(name, X, (19,), dtypes=ALL) for name in ["maximum", "minimum"]),
    same("clip", X, a_min=-0.5, a_max=0.75),
    same("clip", X, between(-1, -0.1, 19), between(0.1, 1, N, 1)),
    same("where", flags(*X), X, (19,), dtypes=ALL),
    *(op(name, X, dtypes=FLOATS) for name in ["erf", "sigmoid", "softplus", "gelu", "leaky_relu"]),
    op("rsqrt", POSITIVE, dtypes=FLOATS),
    op("relu", X, dtypes=ALL),
    op("leaky_relu", X, alpha=0.3),
    row("stop_gradient", mg.stop_gradient, np.asarray, X, differentiable=False),
    row("astype float64", lambda x: x.astype("float64"), None, X, dtypes=ALL),
    row("astype int32", lambda x: (3 * x).astype("int32"), None, X, dtypes=("float64",)),
    row("astype bool", lambda x: x.astype("bool"), None, weights(*X), dtypes=ALL),
    *(same(name, X, dtypes=("int32",)) for name in ["ones_like", "zeros_like"]),
    # Logic
    *(same(name, weights(*X), weights(19), dtypes=ALL) for name in ["equal", "not_equal"]),
    row("less", lambda x, y: (x < y) | (y <= 0), None, weights(*X), weights(19), dtypes=ALL),
    row("greater", lambda x, y: (x > y) & ~(x >= 2), None, weights(*X), weights(19), dtypes=ALL),
    # Reductions
    *(same(name, X, dtypes=ALL) for name in ["sum", "mean"]),
    *(same(name, X, dtypes=ALL, empty=False) for name in ["max", "min", "argmax"]),
    *(same(name, CUBE, axis=-1, dtypes=ALL) for name in ["sum", "max", "argmax", "cumsum"]),
    *(same(name, CUBE, axis=1, keepdims=True) for name in ["mean", "min", "argmax", "var"]),
    *(same(name, X, axis=0) for name in ["sum", "cumsum"]),
    same("sum", CUBE, axis=(0, 2)),
    same("sum", X, axis=()),
    same("max", CUBE, axis=(0, 2), empty=False),
    same("prod", between(0.5, 1.5, *CUBE), axis=1, dtypes=ALL),
    same("prod", between(0.5, 1.5, N, 3)),
    same("var", X, axis=-1, ddof=1, dtypes=FLOATS),
    same("cumsum", (N, 3)),
    row("sum of booleans", lambda x: x.sum(1), None, flags(*X)),
    row("max of booleans", lambda x: x.max(1), None, flags(N, 3)),
    op("logsumexp", X, axis=-1, dtypes=FLOATS),
    op("logsumexp", CUBE, axis=(0, 2), keepdims=True, empty=False),
    *(op(name, X, dtypes=FLOATS) for name in ["softmax", "log_softmax"]),
    *(op(name, CUBE, axis=1) for name in ["softmax", "log_softmax"]),
    # Shapes
    row("reshape", lambda x: mg.reshape(x, (-1, 7)), lambda x: x.reshape(-1, 7), CUBE, dtypes=ALL),
    row("reshape of a transpose", lambda x: x.T.reshape(21, -1), None, CUBE),
    row("reshape by size", lambda x: x.reshape(mg.size(x, 0) * 3, 7), lambda x: x.reshape(-1, 7), CUBE),
    row("size", lambda x: x * mg.size(x, 0) + mg.size(x), lambda x: x * len(x) + x.size, X, dtypes=("float64",)),
    same("transpose", CUBE),
    same("transpose", CUBE, axes=(1, -1, 0), dtypes=ALL),
    same("expand_dims", X, axis=(0, -1)),
    same("broadcast_to", (3, 1), shape=(2, 3, 19)),
    row("broadcast_to a size", lambda x, y: x * mg.broadcast_to(y, (mg.size(x, 0), 19)), np.multiply, X, (19,)),
    row("concatenate", lambda *x: mg.concatenate(x, 1), lambda *x: np.hstack(x), X, (N, 0), (N, 2), dtypes=ALL),
    row("concatenate rows", lambda x, y: np.concatenate([x, y, x]), None, X, (2, 19)),
    row("stack", lambda *x: mg.stack(x, -1), lambda *x: np.stack(x, -1), X, X),
    row("split evenly", lambda x: math.prod(mg.split(x, 3, 1)), lambda x: math.prod(np.split(x, 3, 1)), (N, 9)),
    row("split at places", lambda x: np.concatenate(np.split(x, [2, -3], -1)[::-1], -1), None, X),
    same("pad", X, pad_width=((1, 0), (2, 3)), constant_values=2, dtypes=ALL),
    *(same("pad", CUBE, pad_width=((0, 0), (1, 4), (2, 0)), mode=mode) for mode in ["edge", "reflect", "wrap"]),
    # Indexing
    row("index by slices", lambda x: x[1:, None, ::-2, 1:6:2], None, CUBE, dtypes=ALL),
    row("index by integers", lambda x: x[..., -1, 2], None, CUBE),
    row("index by arrays", lambda x, i: x[:, [2, 0, 2, -1], i], None, CUBE, whole(-7, 7, 2, 4)),
    row("index by a mask", lambda x: x[:, np.array([True, False, True])], None, CUBE),
    same("take", CUBE, whole(-3, 3, 2, 4), axis=1, dtypes=ALL),
    same("take", (4, 3), whole(0, 12, N, dtype="int64")),
    same("take_along_axis", X, whole(-19, 19, N, 23), axis=1, dtypes=ALL),
    same("take_along_axis", (3, 19), whole(0, 3, N, 1), axis=0),
    op("embedding", (6, 19), whole(0, 6, N, 3), dtypes=FLOATS),
    op("embedding", (6, 2, 3), whole(0, 6, N, dtype="float32"), sparse=True),
    op("one_hot", whole(0, 19, N, 2), n=19),
    # Products
    same("matmul", X, (19, 7), dtypes=ALL),
    row("matmul of transposes", lambda x, y: x.T @ y.T, None, X, (3, N)),
    row("matmul of vectors", lambda x, y: (x @ y) @ x @ y, None, X, (19,)),
    row("matmul of a batch", lambda x, y: x @ y, None, CUBE, (7, 2)),
    row("matmul by a batch", lambda x, y: x @ y, None, (2, 3), CUBE),
    row("matmul with broadcasting", lambda x, y: x @ y, None, (N, 1, 2, 3), (4, 3, 7), dtypes=("float64",)),
    row("matmul of slices", lambda x: x[:, ::2] @ x[::-1, ::2].T, None, X),
    einsum("bij,bkj->bik", CUBE, (N, 2, 7), dtypes=ALL),
    einsum("...ij,j,ik", CUBE, (7,), (3, 2)),
    einsum("bii->b", (N, 3, 3)),
    einsum("bi,bj->jib", (N, 3), (N, 7)),
    # Layers
    op("conv2d", IMAGES, (3, 2, 3, 2), dtypes=FLOATS),
    op("conv2d", IMAGES, (1, 2, 2, 2), stride=(2, 3), padding=(1, 2)),
    op("conv2d", IMAGES, (3, 2, 1, 1), note="by single pixels"),
    op("max_pool2d", (N, 2, 4, 6), size=2, dtypes=("float64",)),
    op("max_pool2d", IMAGES, size=(3, 2), stride=2, padding=1),
    op("avg_pool2d", IMAGES, size=2, dtypes=FLOATS),
    op("avg_pool2d", IMAGES, size=2, stride=1, padding=1),
    op("layer_norm", X, (19,), (19,), dtypes=FLOATS),
    row("batch_norm", mg.batch_norm, ref.batch_norm, CUBE, (3,), (3,), needs_shapes=True, training=True, dtypes=FLOATS),
    row("dropout", dropout, lambda x: ref.dropout(x, 0.3, COUNTER), X, training=True, dtypes=FLOATS),
    op("attention", HEADS, (N, 2, 7, 5), (N, 2, 7, 3), dtypes=FLOATS),
    op("attention", HEADS, HEADS, HEADS, flags(N, 1, 1, 3), keywords=["mask"], causal=True),
    op("attention", HEADS, HEADS, HEADS, (3, 3), note="with a float mask"),
    # Bodies
    row(
        "scan",
        lambda x: mg.scan(lambda c, row: (c + row, c + row), mg.zeros_like(x.sum(0)), x)[1],
        lambda x: x.cumsum(0),
        X,
        dtypes=("float64",),
    ),
    row("while_loop", doubled_thrice, lambda x: 8 * x, X, dtypes=ALL),
    row("cond", lambda x, p: mg.cond(p, lambda: x * x, lambda: -x), lambda x, p: x * x if p else -x, X, flags()),
    row("vmap", lambda x, y: mg.vmap(lambda x, y: x * y, (0, None))(x, y), np.multiply, X, (19,), dtypes=ALL),
    row("recompute", lambda x: mg.recompute(mg.square)(x), np.square, X),
    row("custom_gradient", lambda x: mg.custom_gradient(lambda x: (x * x, lambda g: 2 * x * g))(x), np.square, X),
    # Losses
    loss("mse", X, X, dtypes=FLOATS),
    loss("mse", X, X, weights(N, 1), keywords=["mask"]),
    loss("mse", X, X, between(1, 2), keywords=["divisor"]),
    loss("l1", X, X, flags(*X), keywords=["mask"], divisor="all"),
    loss("huber", X, X, delta=0.75, reduction="none"),
    loss("binary_cross_entropy", PROBABILITY, PROBABILITY, dtypes=FLOATS),
    loss("binary_cross_entropy", PROBABILITY, PROBABILITY, weights(*X), keywords=["mask"], divisor="count"),
    loss("binary_cross_entropy_with_logits", X, PROBABILITY, dtypes=FLOATS),
    loss(
        "binary_cross_entropy_with_logits",
        X,
        PROBABILITY,
        between(1, 3, 19),
        flags(*X),
        keywords=["pos_weight", "mask"],
    ),
    loss("nll", X, LABELS, dtypes=FLOATS),
    loss("nll", CUBE, whole(0, 3, N, 7), between(1, 3, 3), ignore_index=1, axis=1),
    loss("softmax_cross_entropy", X, distribution(*X), dtypes=FLOATS),
    loss("softmax_cross_entropy", CUBE, between(0, 1, *CUBE), flags(N, 7), keywords=["mask"], axis=1, reduction="sum"),
    loss("sparse_softmax_cross_entropy", X, LABELS, dtypes=FLOATS),
    loss("sparse_softmax_cross_entropy", X, LABELS, is_grad=True),
    loss(
        "sparse_softmax_cross_entropy", CUBE, whole(-1, 7, N, 3), between(1, 3, 7), ignore_index=-1, label_smoothing=0.2
    ),
    loss("kl_div", X, between(0.1, 1, *X), dtypes=FLOATS),
    loss("binary_focal", X, PROBABILITY, dtypes=FLOATS),
    loss("binary_focal", X, PROBABILITY, gamma=0.5, alpha=0.6, reduction="none"),
    loss("softmax_focal", X, LABELS, dtypes=FLOATS),
    loss("softmax_focal", X, LABELS, between(1, 3, 19), keywords=["weight"], gamma=1.5),
    loss("sigmoid_focal", (N, 6, 3, 7), whole(-1, 4, N, 2, 3, 7), num_positives=None, num_classes=3, dtypes=FLOATS),
    loss("sigmoid_focal", (N, 2, 1, 3), whole(-1, 3, N, 1, 1, 3), num_positives=4, num_classes=2, gamma=0.5, scale=3),
    row("center", center, lambda x, y: ref.center(x, y, CENTERS, scale=0.5), X, whole(0, 3, N), dtypes=FLOATS),
]
