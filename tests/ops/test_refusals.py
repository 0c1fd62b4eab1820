"""Options, labels, shapes and feeds that have no meaning, each tried on every op and loss that could take it."""

import re

import numpy as np
import pytest
from numpy import inf, nan

import minigraph as mg
from minigraph import losses
from tests.ops.cases import ON_DISTRIBUTIONS, ON_LABELS, ON_TARGETS, sparse

MEANINGLESS = {
    "alpha": [
        lambda x, y: losses.binary_focal(x, x, alpha=2),
        lambda x, y: losses.sigmoid_focal(x, y, 1, num_classes=1, alpha=2),
        lambda x, y: losses.center(x, y, mg.init.zeros((2, 2)), alpha=2),
    ],
    "gamma": [
        lambda x, y: losses.binary_focal(x, x, gamma=-1),
        lambda x, y: losses.softmax_focal(x, y, gamma=nan),
        lambda x, y: losses.sigmoid_focal(x, y, 1, num_classes=1, gamma=-1),
    ],
    "label_smoothing": [lambda x, y: sparse(x, y, label_smoothing=1.5)],
    "reduction": [lambda x, y, f=f: f(x, y, reduction="avg") for f in ON_LABELS + ON_TARGETS + ON_DISTRIBUTIONS],
    "divisor": [lambda x, y, d=d: losses.mse(x, x, divisor=d) for d in ("batch", -1, None)],
    "delta": [lambda x, y: losses.huber(x, x, delta=0)],
    "num_classes": [lambda x, y: losses.sigmoid_focal(x, y, 1, num_classes=0)],
    "ignore_index": [lambda x, y: sparse(x, y, ignore_index=0.5)],
    "rate": [lambda x, y: mg.dropout(x, 1.5)],
    "momentum": [lambda x, y: mg.batch_norm(x, [1], [0], momentum=-1)],
    "eps": [lambda x, y: mg.layer_norm(x, 1, 0, eps=-1)],
    "stride": [lambda x, y: mg.conv2d(x, x, stride=0), lambda x, y: mg.max_pool2d(x, 2, stride=(1, 2, 3))],
}


@pytest.mark.parametrize("option", MEANINGLESS)
def test_meaningless_options_are_refused_when_the_node_is_built(option):
    for build in MEANINGLESS[option]:
        with pytest.raises(mg.OptionError, match=option):
            build(mg.placeholder("x"), mg.placeholder("y"))


USES_LABELS = {
    **{loss.__name__: loss for loss in ON_LABELS},
    "is_grad": lambda z, y: sparse(z, y, is_grad=True),
    "only a gradient": lambda z, y: mg.gradients(losses.nll(z, y), [z])[0],
    "center": lambda z, y: losses.center(z, y, mg.init.zeros((3, 3))),
    "embedding": lambda z, y: mg.embedding(z.T, y),
    "one_hot": lambda z, y: z * mg.one_hot(y, 3),
}


@pytest.mark.parametrize("use", USES_LABELS)
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_bad_labels(executor, use, dtype):
    z, y = mg.placeholder("z", (2, 3)), mg.placeholder("y", (2,), dtype)
    run = executor([USES_LABELS[use](z, y)]).run
    for bad in [3, -1, 2**32, -(2**40)] if dtype == "int64" else [3.0, -1.0, 1.5, nan, inf]:
        with pytest.raises(mg.LabelError, match=rf"test_refusals.py.* {bad} at position 1 .*\[0, 3\)"):
            run(feed_dict={z: np.ones((2, 3)), y: [0, bad]})
    assert np.isfinite(np.asarray(run(feed_dict={z: np.ones((2, 3)), y: [0, 2]})[0])).all()


def test_bad_indices_and_anchors(executor):
    x, i = mg.placeholder("x", (1, 3)), mg.placeholder("i", (1, 1), "int32")
    focal = losses.sigmoid_focal(x.reshape(1, 3, 1, 1), i.reshape(1, 1, 1, 1), 1, num_classes=3)
    for node in [x[:, i], mg.take(x, i, 1), mg.take_along_axis(x, i, 1), focal]:
        run = executor([node]).run
        for bad in (4, -4):
            with pytest.raises(mg.LabelError, match=rf" {bad} at position \(0, 0"):
                run(feed_dict={x: [[1, 2, 3]], i: [[bad]]})


@pytest.mark.parametrize("loss", ON_TARGETS + ON_DISTRIBUTIONS + ON_LABELS)
def test_no_silent_broadcast(executor, loss):
    shapes = [(3, 2), (3, 1)] if loss in ON_LABELS else [(3, 1), (3,)]
    with pytest.raises(mg.ShapeError, match=r"\(3, 1\)"):
        loss(*(mg.placeholder("x", shape) for shape in shapes))
    inputs = [mg.placeholder("x"), mg.placeholder("t")]
    with pytest.raises(mg.ShapeError, match=r"\(3, 1\)"):
        executor([loss(*inputs)]).run(feed_dict=dict(zip(inputs, map(np.zeros, shapes))))


def test_a_shape_error_is_readable():
    with mg.scope("encoder"):
        left, right = mg.placeholder("left", (None, 4)), mg.placeholder("right", (5,))
    with pytest.raises(mg.ShapeError) as caught:
        left + right
    for part in ["'encoder/left'", "'encoder/right'", "(None, 4)", "(5,)", f"{__file__}:{caught.tb.tb_lineno}"]:
        assert part in str(caught.value)


def test_one_error_names_every_missing_input(executor):
    a = mg.placeholder("a")
    b = mg.placeholder("b")
    c = mg.placeholder("c")
    with pytest.raises(mg.FeedError) as caught:
        executor([a + b + c]).run(feed_dict={b: 1})
    (first, line), (second, later) = re.findall(r"'(\w)' \(made at .*?test_refusals.py:(\d+)\)", str(caught.value))
    assert (first, second, int(later) - int(line)) == ("a", "c", 2)
