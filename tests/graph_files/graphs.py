"""Graphs with what the op table lacks: bodies, state, random ops and Hetu's ops. Each is a function of an (N, 3) x."""

import numpy as np

import minigraph as mg
from minigraph import hetu as ht

X = np.array([[0.5, -1, 2], [1.5, 0.25, -0.5], [-2, 1, 0.75], [0.1, 0.2, -0.3]], np.float32)
EXAMPLES = {}


def example(build):
    EXAMPLES[build.__name__] = build
    return build


def weight(*shape, name="w", dtype="float32"):
    return mg.Variable(name, np.sin(np.arange(1, 1 + np.prod(shape))).reshape(shape), dtype=dtype)


def with_gradient(y, *wrt):
    return [y, *mg.gradients(mg.square(y).sum(), wrt)]


@example
def recurrent(x):
    w = weight(3, 3)
    last, every = mg.scan(lambda h, row: (mg.tanh(h @ w + row), h * 2), mg.zeros(3), x, reverse=True)
    return [every, *with_gradient(last, w, x)]


@example
def halving(x):
    steps, y = mg.while_loop(lambda s: mg.abs(s[1]).max() > 0.1, lambda s: (s[0] + 1, s[1] * 0.6), (0, x))
    return [steps, *with_gradient(y, x)]


@example
def branches(x):
    return with_gradient(mg.cond(x[0, :1] > 0, lambda: mg.recompute(mg.sin)(x), lambda: -x), x)


@example
def for_each_sample(x):
    w = weight(3)
    return [mg.vmap(lambda row: mg.gradients(mg.tanh(row @ w), [w])[0])(x)]


@example
def clipped_gradient(x):
    return with_gradient(mg.custom_gradient(lambda x: (x * x, lambda g: mg.clip(g, -1, 1)))(x), x)


@example
def derivatives(x):
    y = mg.softmax(x)
    return [
        mg.jacobian(y.sum(0), x),
        mg.jvp(mg.linalg.norm(y, axis=0), [x], [x]),
        mg.hvp(mg.logsumexp(x), x, x),
    ]


@example
def draws(x):
    shape, random = (mg.size(x, 0), 2), mg.random
    shaped = [random.normal(shape), random.uniform(shape, -1, 3), random.randint(shape, 2, 9)]
    return [*shaped, random.bernoulli(mg.sigmoid(x)), random.categorical(x), mg.dropout(x, 0.5)]


@example
def only_a_dropouts_gradient(x):
    return mg.gradients(mg.dropout(x, 0.5).sum(), [x])


@example
def state(x):
    normal = mg.batch_norm(x, weight(3), weight(3, name="b"), momentum=0.3)
    centers = mg.init.zeros((3, 3), "centers", trainable=False)
    return with_gradient(normal.sum(1) + mg.losses.center(normal, mg.argmax(x, 1), centers, alpha=0.25), x)


@example
def state_in_a_loop(x):
    scale, bias, centers = weight(3), weight(3, name="b"), mg.init.zeros((3, 3), "centers", trainable=False)

    def step(h, _):
        h = mg.dropout(mg.batch_norm(h, scale, bias), 0.25) + mg.random.normal(3)
        return h, mg.losses.center(h, mg.argmax(x, 1), centers)

    last, terms = mg.scan(step, x, length=2)
    return [terms, *with_gradient(last, scale)]


@example
def masked(x):
    loss = mg.losses.mse(mg.sqrt(x), mg.ones_like(x), mask=x > 0, tag="error")
    return [loss, *mg.gradients(loss, [x]), mg.summary.scalar("mean", x.mean())]


@example
def lookups(x):
    table = weight(3, 2)
    rows = mg.scan(lambda total, row: (total + mg.embedding(table, mg.argmax(row), sparse=True), None), mg.zeros(2), x)[
        0
    ]
    return with_gradient(rows + mg.embedding(table, mg.argmin(x, 1)).sum(0), table)


@example
def narrow(x):
    w = weight(3, 2, dtype="bfloat16")
    y = x.astype("bfloat16") @ w * mg.constant([0.1, 3], "bfloat16")
    wide = x.astype("float64")
    return [*with_gradient(y, w), x.astype("float16") * 0.1, wide * 0.1, mg.batch_norm(wide, weight(3), weight(3))]


@example
def not_finite(x):
    return [mg.pad(x, 1, constant_values=-np.inf), mg.linalg.norm(x, np.inf, 1), mg.where(x > 0, x, np.nan)]


@example
def hetus(x):
    p = ht.softmax_op(x)
    return [
        *(ht.slice_op(x, (1, 0), (-1, 2)), ht.pad_op(x, [[1, 2]]), ht.reduce_sum_op(x, [0]), ht.sum_op([x])),
        *(ht.broadcast_shape_op(x[0], (3, 2), (1,)), ht.batch_matmul_op(x[None], x[None], trans_B=True)),
        *(ht.crossentropy_op(p, p), ht.crossentropy_sparse_op(p, mg.argmax(x, 1), -1)),
    ]


def build(name, shape=(None, 3)):
    with mg.scope(name):
        x = mg.placeholder("x", shape)
        return x, EXAMPLES[name](x)
