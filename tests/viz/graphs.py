"""Graphs and names that the tests of pictures share."""

import numpy as np

import minigraph as mg

AWKWARD = [
    "fc1:w",
    "loss::mean",
    'say "hi"',
    "it's",
    "<b>a</b> & &amp; &#65;",
    "back\\slash \\N \\n \\",
    "</script><script>alert(1)</script><!--",
    "{{script}}",
    "a -> b; }",
    "end",
    "[x](y) | *z* `q` ```",
    "100% $x$ #35; ~_^",
    "style fa:fa-car",
    "权重 вес وزن",
]


def named(name):
    """One placeholder and one op, both called `name`, in a scope of that name."""
    with mg.scope(name):
        x = mg.placeholder(name, ())
        y = mg.exp(x)
    y.name = name
    return x, y


def mlp():
    random = np.random.default_rng(0)
    x, y = mg.placeholder("x", (None, 5)), mg.placeholder("y", (None,), "int32")
    h, weights = x, []
    for name, sizes in [("hidden", (5, 16)), ("output", (16, 3))]:
        with mg.scope(name):
            w, b = mg.Variable("w", random.normal(size=sizes)), mg.Variable("b", random.normal(size=sizes[1]))
            h = h @ w + b
            h = mg.tanh(h) if name == "hidden" else h
        weights += [w, b]
    feeds = {x: random.normal(size=(7, 5)), y: random.integers(0, 3, 7)}
    return mg.losses.sparse_softmax_cross_entropy(h, y), weights, feeds


def penalty():
    """A loss that holds a gradient."""
    a, t = mg.Variable("a", [1.0, 2.0]), mg.placeholder("t", (2,))
    u = mg.sum(a * t * t)
    loss = mg.sum(mg.square(mg.gradients(u, [t])[0] - 1))
    u.name, loss.name = "u", "L"
    return loss, a, {t: [1, 3]}


def blocks(count):
    """Equal residual blocks with attention."""
    h = x = mg.placeholder("x", (2, 4, 8))
    for number in range(count):
        with mg.scope(f"block{number}"):
            with mg.scope("attention"):
                change = mg.attention(*(h @ mg.Variable(name, np.eye(8, dtype="float32")) for name in "qkv"))
            h = h + change
            with mg.scope("mlp"):
                change = mg.tanh(h @ mg.Variable("w", np.eye(8, dtype="float32")))
            h = h + change
    return mg.square(h).mean(), {x: np.linspace(-1, 1, 64).reshape(2, 4, 8)}


def unrolled(count, scope_name="step{}"):
    """A cell of 10 ops, applied `count` times."""
    h = x = mg.placeholder("x", (4,))
    w = mg.Variable("w", np.ones(4))
    for number in range(count):
        with mg.scope(scope_name.format(number)):
            gate = mg.sigmoid(h * w + x)
            h = gate * mg.tanh(h + x) + mg.cos(gate) * mg.sin(h)
    return h


def rnn():
    """A scan whose carry is called `carry`. Nobody uses what it stacks."""
    xs, h = mg.placeholder("xs", (4, 2)), mg.placeholder("h", (2,))
    w = mg.Variable("w", [[0.5, -1], [1, 0.25]])
    last, _ = mg.scan(lambda h, x: (mg.tanh(h @ w + x), mg.exp(x)), h, xs)
    return last.sum(), [w, h, xs], {xs: np.linspace(-1, 1, 8).reshape(4, 2), h: [0.5, -0.5]}


def nested():
    """A cond in a while_loop in a scan."""
    xs, w = mg.placeholder("xs", (None,)), mg.Variable("w", 1.5)

    def grow(v):
        return mg.cond(v < 2, lambda: mg.square(v) + w, lambda: v * w)

    _, ys = mg.scan(lambda _, x: (None, mg.while_loop(lambda v: v < 5, grow, x)), None, xs)
    return ys.sum(), [w, xs], {xs: [0.3, 2.5, 7]}


class Polar(mg.MultiOp):
    """r·cos θ and r·sin θ."""

    result_count = 2

    def __init__(self, r, angle):
        super().__init__(Polar, [r, angle])

    def infer_shape(self, input_shapes):
        return [input_shapes[0]] * 2

    def compute(self, input_vals, output_val, stream_handle=None):
        r, angle = (x.asnumpy() for x in input_vals)
        output_val[0][...], output_val[1][...] = r * np.cos(angle), r * np.sin(angle)

    def gradient(self, output_grad):
        (x, y), (by_x, by_y) = self.results, output_grad
        return [(by_x * x + by_y * y) / self.inputs[0], by_y * x - by_x * y]


def baydin(at=(2, 5)):
    """The example of Baydin et al., with its values made in their order."""
    x1, x2 = mg.placeholder("x1", ()), mg.placeholder("x2", ())
    logarithm, product, sine = mg.log(x1), x1 * x2, mg.sin(x2)
    return logarithm + product - sine, [x1, x2], {x1: at[0], x2: at[1]}
