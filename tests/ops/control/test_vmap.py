"""`vmap`, against a loop over the samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from tests.ops.control.helpers import Square, assert_same, derivatives, double, one_by_one, values

FUNCTIONS = {
    "products": lambda x, w: (w @ mg.tanh(x[0]), x @ w, x @ x.T, w.sum()),
    "scan": lambda x, w: mg.scan(lambda c, row: ((mg.tanh(c[0] @ w + row), c[1] * w), c[1]), (w[0], w), x),
    "cond": lambda x, w: mg.cond(x.sum() > 0, lambda: mg.sqrt(x.sum()) * w, lambda: x.T @ x),
    "shared cond": lambda x, w: mg.cond(w.sum() > 0, lambda: x @ w, lambda: x),
    "shared while": lambda x, w: mg.while_loop(lambda s: s[1] < 2, lambda s: (s[0] @ w, s[1] + 1), (x, 0))[0],
    "while": lambda x, w: mg.while_loop(lambda s: (s * s).sum() < 9, lambda s: 1.5 * s + s @ w / 9, x),
    "vmap": lambda x, w: mg.vmap(lambda row: mg.softmax(row @ w) * x)(x),
    "recompute": lambda x, w: mg.recompute(mg.tanh)(x @ w),
    "gradient": lambda x, w: mg.gradients(mg.losses.sparse_softmax_cross_entropy(x @ w, mg.argmax(x, 1)), [w]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_derivatives_are_those_of_each_sample(executor, random, name):
    xs, w = double(random, 4, 2, 3), double(random, 3, 3)
    mapped = (each(lambda x: FUNCTIONS[name](x, w))(xs) for each in (mg.vmap, one_by_one))
    assert_same(executor, *(derivatives(tree, [xs, w]) for tree in mapped))


def test_each_sample_gets_its_gradient_of_a_convolutional_network(executor, random):
    shapes = [(3, 1, 3, 3), (4, 3, 2, 2), (16, 5)]
    first, second, dense = weights = [mg.Variable("w", random.normal(size=shape) / 2) for shape in shapes]

    def gradients(image, label):
        hidden = mg.max_pool2d(mg.relu(mg.conv2d(image[None], first, padding=1)), 2)
        logits = mg.tanh(mg.conv2d(hidden, second)).reshape(1, -1) @ dense
        return mg.gradients(mg.losses.sparse_softmax_cross_entropy(logits, label[None]), weights)

    images, labels = mg.placeholder("images", (None, 1, 6, 6)), mg.placeholder("labels", (None,), "int32")
    runner = executor(mg.vmap(gradients)(images, labels))
    for count in (5, 1, 3):
        x, y = random.normal(size=(count, 1, 6, 6)).astype("f4"), random.integers(5, size=count)
        expected = mg.evaluate(one_by_one(gradients)(mg.constant(x), mg.constant(y)))
        for got, wanted in zip(runner.run(feed_dict={images: x, labels: y}), expected):
            assert_allclose(np.asarray(got), wanted, rtol=1e-4, atol=1e-5)


def test_a_shared_weights_gradient_never_exists_for_each_sample(executor, backend):
    xs, w = mg.Variable("xs", np.ones((300, 100))), mg.Variable("w", np.ones((100, 100)))
    runner = executor(mg.gradients(mg.vmap(lambda x: mg.tanh(x @ w))(xs), [w]))
    assert runner.profile(repeats=1).peak_bytes < 300 * 100 * 100 * 4 / 10


@pytest.mark.parametrize("shape", [(2, None), None])
def test_axes(executor, shape):
    x, data = mg.placeholder("x", shape), np.arange(6.0).reshape(2, 3)
    fn = mg.vmap(lambda a, b: (a * b["k"] + b["c"], b["k"]), (-1, {"k": None, "c": 0}), (1, None))
    y, same = fn(x, {"k": mg.constant(2.0), "c": np.array([10, 20, 30])})
    assert values(executor([y, same]), {x: data}) == [(2 * data + [10, 20, 30]).tolist(), 2]


def test_no_samples(executor):
    xs, w = mg.placeholder("xs", (None, 2)), mg.Variable("w", [1, 2])
    ys = mg.vmap(lambda x: (x * w).max())(xs)
    assert values(executor([ys, *mg.gradients(ys, [w])]), {xs: np.zeros((0, 2))}) == [[], [0, 0]]


def test_each_sample_has_its_own_dropout(executor):
    runner = executor([mg.vmap(lambda x: mg.dropout(x, 0.5))(mg.constant(np.ones((3, 400), "f4")))], seed=0)
    masks = np.concatenate([np.asarray(runner.run(inference=False)[0]) for _ in range(2)])
    assert np.abs(np.corrcoef(masks) - np.eye(6)).max() < 0.2


def test_a_branch_that_a_sample_does_not_take_raises_nothing(executor):
    table = mg.constant([5.0, 6.0])
    ys = mg.vmap(lambda i: mg.cond(i < 2, lambda: table[i], lambda: -1))(mg.Variable("i", [1, 7, 0], dtype="int32"))
    assert values(executor([ys])) == [[6, -1, 5]]


def test_a_hetu_style_op_with_no_rules_works(executor):
    x = mg.Variable("x", [1, 2, 3])
    y = mg.vmap(Square)(x)
    nodes = [y, *mg.gradients(y, [x]), mg.jvp(Square(x), [x], [[1, 0, 2]]), mg.jacobian(Square(x), x)]
    assert values(executor(nodes)) == [[1, 4, 9], [2, 4, 6], [2, 0, 12], np.diag([2, 4, 6]).tolist()]


def test_unequal_axes_are_refused():
    with pytest.raises(mg.ShapeError, match=r"test_vmap.py.*same size, but 'a'.* has 2 and 'b'.* has 3"):
        mg.vmap(lambda a, b: a + b)(mg.placeholder("a", (2,)), mg.placeholder("b", (3,)))
    with pytest.raises(mg.OptionError, match=r"in_axes is \(0, 0\), which does not fit \(node,\)"):
        mg.vmap(mg.exp, (0, 0))(np.ones(2))
    with pytest.raises(mg.OptionError, match="differs by sample"):
        mg.vmap(mg.exp, out_axes=None)(np.ones(2))
