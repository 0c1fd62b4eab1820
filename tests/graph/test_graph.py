"""Building graphs: leaves, operators, dtypes, scopes, and NumPy's rules for shapes and indices."""

import operator

import numpy as np
import pytest

import minigraph as mg


def test_a_node_tells_what_it_is():
    x = mg.placeholder("x", (None, 3))
    with mg.scope("outer"), mg.scope("inner"):
        y = mg.exp(x)
    assert (y.name, y.inputs, y.shape, y.dtype, y.full_name) == ("exp", [x], (None, 3), np.float32, "outer/inner/exp")
    assert mg.exp(x).scope == () and mg.placeholder("any").shape is None and y.sum().shape == ()


def test_a_scope_ends_with_its_block_even_after_an_error():
    with pytest.raises(mg.ShapeError), mg.scope("failed"):
        mg.placeholder("x", (2,)) + np.ones(3)
    assert mg.constant(1).scope == ()


def test_a_variable_owns_its_value():
    source = np.ones(2, "float32")
    w = mg.Variable("w", source)
    source[0] = w.value[1] = 7
    assert w.value.tolist() == [1, 1]
    w.assign([2, 3])
    with pytest.raises(mg.ShapeError, match=r"'w'.*\(2,\).*\(1,\)"):
        w.assign([4])
    assert w.value.tolist() == [2, 3] and w.value.dtype == np.float32


def test_a_variable_without_a_value_is_a_placeholder():
    x = mg.Variable("x", trainable=False, dtype=np.int32)
    assert (x.shape, x.dtype) == (None, np.int32)
    assert mg.evaluate(x + 1, {x: [[1]]}).tolist() == [[2]]


def test_a_constant_is_a_copy():
    array = np.ones(2)
    total = mg.placeholder("x", ()) + array
    array[:] = 5
    assert mg.evaluate(total, {"x": 1}).tolist() == [2, 2]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_constants_and_integers_never_widen_a_float_node(dtype):
    x = mg.placeholder("x", (2,), dtype)
    others = [0.1, 3, np.float64(2), np.ones(2), [1, 2], mg.constant(np.ones(2)), mg.size(x), x > 0]
    for other in others:
        assert {(x * other).dtype, (other - x).dtype, mg.where(x > 0, other, x).dtype} == {np.dtype(dtype)}
    assert mg.concatenate([np.ones(1), x]).dtype == mg.stack([x, [1, 2]]).dtype == (np.eye(2) @ x).dtype == dtype
    assert (x + mg.placeholder("wide", (), "float64")).dtype == np.float64


def test_numbers_keep_all_their_digits(executor):
    x, i = mg.placeholder("x", (), "float64"), mg.placeholder("i", (), "int32")
    nodes = [x * 0.1, x * mg.constant(0.1), x + 1e300, i + 2**40, i / 2, i * 0.5, i**2]
    results = [np.asarray(each).item() for each in executor(nodes).run(feed_dict={x: 1, i: 4097})]
    assert results == [0.1, 0.1, 1e300, 2**40 + 4097, 2048.5, 2048.5, 4097**2]


def test_numpy_functions_give_nodes():
    x, value = mg.placeholder("x", (2, 2)), np.array([[1.0, 2], [3, 4]])
    uses = [np.exp, np.abs, np.transpose, np.mean, abs, operator.pos, lambda x: value * x, lambda x: value @ x]
    uses += [lambda x: value < x, lambda x: np.sum(x, axis=0), lambda x: np.float32(2) ** x, lambda x: x.max(1)]
    uses += [lambda x: np.logical_or(np.logical_not(x > 1), np.logical_and(x > 2, x < 4))]
    for use in uses:
        assert isinstance(use(x), mg.Node)
        np.testing.assert_allclose(mg.evaluate(use(x), {x: value}), use(value), rtol=1e-6)


def test_equality_is_identity():
    x, y = mg.placeholder("x"), mg.placeholder("x")
    assert x == x and x != y and {x: 1, y: 2}[y] == 2


@pytest.mark.parametrize(
    ("misuse", "error", "advice"),
    [
        (lambda x: bool(x != -1), mg.DtypeError, "no truth value"),
        (lambda x: bool(x > 0), mg.DtypeError, "where"),
        (lambda x: x[x > 0], mg.DtypeError, "where"),
        (list, mg.DtypeError, "split"),
        (np.linalg.pinv, mg.DtypeError, "numpy.linalg.pinv"),
        (np.asarray, mg.DtypeError, "no value until it is run"),
        (lambda x: mg.exp([x[0], x[1]]), mg.DtypeError, "stack"),
        (lambda x: x & x, mg.DtypeError, "booleans"),
        (lambda x: x + "1", mg.DtypeError, "real numbers"),
        (lambda x: x + None, mg.DtypeError, "real numbers"),
        (lambda x: x * 1j, mg.DtypeError, "real numbers"),
        (lambda x: x.astype("uint8"), mg.DtypeError, "float32"),
        (lambda x: mg.placeholder("y", (2, -1)), mg.OptionError, "at least 0"),
        (lambda x: mg.placeholder((2, 3)), mg.OptionError, "name"),
        (lambda x: x[0.5], mg.OptionError, "integer"),
        (lambda x: x[::0], mg.OptionError, "step"),
        (lambda x: x.reshape(-1, -1), mg.OptionError, "one -1"),
        (lambda x: mg.einsum("ij,jk", x), mg.OptionError, "1 operands"),
        (lambda x: x[2], mg.ShapeError, "out of range"),
        (lambda x: x[0, 0, 0], mg.ShapeError, "too many"),
        (lambda x: x @ x, mg.ShapeError, "3 and 2"),
        (lambda x: x.reshape(4, -1), mg.ShapeError, "6 elements"),
        (lambda x: x.sum(2), mg.ShapeError, "axis 2"),
        (lambda x: x[:0].max(0), mg.ShapeError, "empty"),
        (lambda x: mg.concatenate([x, x.T]), mg.ShapeError, r"\(3, 2\)"),
        (lambda x: mg.split(x, 2, 1), mg.ShapeError, "equal parts"),
        (lambda x: mg.broadcast_to(x, (3, 3)), mg.ShapeError, "cannot broadcast"),
        (lambda x: mg.conv2d(x[None, None], np.ones((1, 2, 1, 1))), mg.ShapeError, "channels"),
        (lambda x: mg.max_pool2d(x[None, None], 3), mg.ShapeError, "does not fit"),
        (lambda x: mg.layer_norm(x, np.ones(2), 0), mg.ShapeError, "cannot broadcast"),
        (lambda x: mg.losses.mse(x, x, mask=np.ones(3)), mg.ShapeError, "mask"),
        (lambda x: mg.losses.nll(x, [0, 1], weight=[1, 2]), mg.ShapeError, "weights"),
    ],
)
def test_misuse_is_refused_when_the_node_is_built(misuse, error, advice):
    with pytest.raises(error, match=advice):
        misuse(mg.placeholder("x", (2, 3)))


def test_errors_are_also_built_ins():
    for error in [mg.ShapeError, mg.FeedError, mg.LabelError, mg.GradientError, mg.CheckpointError]:
        assert issubclass(error, mg.MinigraphError) and issubclass(error, ValueError)
    assert issubclass(mg.NumericsError, ArithmeticError) and issubclass(mg.DeviceError, RuntimeError)


def random_key(random):
    def bound():
        return None if random.random() < 0.4 else int(random.integers(-6, 7))

    makers = [
        lambda: int(random.integers(-3, 3)),
        lambda: slice(bound(), bound(), [None, 2, -1, -3][random.integers(4)]),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: random.integers(-3, 3, [(2,), (3, 1), (), (0,)][random.integers(4)]),
        lambda: random.integers(-3, 3, 2).tolist(),
        lambda: random.random([(3,), (4,), (3, 4)][random.integers(3)]) < 0.5,
    ]
    return tuple(makers[random.integers(len(makers))]() for _ in range(random.integers(6)))


def check_keys(executor, count, seed):
    """Each element is its own position, so the gradient of the sum counts how often each was picked."""
    random, values = np.random.default_rng(seed), np.arange(180).reshape(3, 4, 5, 3)
    x = mg.placeholder("x", values.shape)
    keys, nodes = [], []
    while len(keys) < count:
        key = random_key(random)
        try:
            expected = values[key]
        except IndexError:
            with pytest.raises(mg.MinigraphError):
                mg.evaluate(x[key], {x: values})
            continue
        assert x[key].shape == expected.shape, key
        keys.append(key)
        nodes += [x[key], *mg.gradients(x[key], [x])]
    results = executor(nodes).run(feed_dict={x: values})
    for key, picked, gradient in zip(keys, results[::2], results[1::2]):
        np.testing.assert_array_equal(picked, values[key], str(key))
        np.testing.assert_array_equal(np.ravel(gradient), np.bincount(values[key].ravel(), minlength=180), str(key))


def test_many_keys_index_as_in_numpy():
    check_keys(lambda nodes: mg.Executor(nodes, backend="numpy"), 600, seed=0)


def test_keys_index_as_in_numpy_on_every_backend(executor):
    check_keys(executor, 40, seed=1)


def test_sizes_follow_each_feed(executor):
    x = mg.placeholder("x", (None, None))
    rows, columns = mg.size(x, 0), mg.size(x, 1)
    nodes = [x.reshape(columns, rows).T / rows, x[1:, ::-2], x[rows - 1], mg.pad(x, 1, "edge").mean(0), x @ x.T]
    run = executor(nodes).run
    for shape in [(4, 4), (2, 5), (5, 2), (1, 3), (4, 4)]:
        a = np.random.default_rng(0).integers(9, size=shape)
        expected = [a.reshape(shape[::-1]).T / shape[0], a[1:, ::-2], a[-1], np.pad(a, 1, "edge").mean(0), a @ a.T]
        for got, wanted in zip(run(feed_dict={x: a}), expected):
            np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-6)
