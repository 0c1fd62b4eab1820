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


def unrolled(count, scope_name="step{}"):
    """A cell of 10 ops, applied `count` times."""
    h = x = mg.placeholder("x", (4,))
    w = mg.Variable("w", np.ones(4))
    for number in range(count):
        with mg.scope(scope_name.format(number)):
            gate = mg.sigmoid(h * w + x)
            h = gate * mg.tanh(h + x) + mg.cos(gate) * mg.sin(h)
    return h
