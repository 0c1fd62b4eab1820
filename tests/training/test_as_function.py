"""A loss as a function of one vector."""

import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

import minigraph as mg
from minigraph.optim import as_function


def test_value_and_gradient_are_scipys_own_and_a_result_can_be_kept():
    first, rest = mg.Variable("a", -1.2, dtype="float64"), mg.Variable("b", [[1, 0.5], [2, 0]], dtype="float64")
    p, steepness = mg.concatenate([first.reshape(1), rest.reshape(-1)]), mg.placeholder("k", (), "float64")
    loss = (steepness * (p[1:] - p[:-1] ** 2) ** 2 + (1 - p[:-1]) ** 2).sum()
    f = as_function(loss, {"first": first, "rest": rest}, {steepness: 100})
    x = np.array([0.3, 0.9, 1.4, 0.7, 1.1])
    value, gradient = f(x)
    assert value == pytest.approx(rosen(x), rel=1e-14)
    np.testing.assert_allclose(gradient, rosen_der(x), rtol=1e-13)
    assert f.x0.tolist() == [-1.2, 1, 0.5, 2, 0]
    f.assign(minimize(f, x, jac=True).x)
    np.testing.assert_allclose([first.value, *rest.value.ravel()], 1, atol=1e-5)


def test_narrow_variables_give_float64_and_an_error_changes_nothing():
    w = mg.Variable("w", [1, 2], dtype="float16")
    f = as_function(mg.square(w).sum(), [w], backend="numpy")
    assert f.x0.dtype == f([3, 4])[1].dtype == np.float64 and f([3, 4])[0] == 25
    with pytest.raises(mg.ShapeError, match="hold 2 numbers"):
        f.assign([1, 2, 3])
    x = mg.placeholder("x")
    with pytest.raises(mg.FeedError):
        as_function((w * x).sum(), [w], backend="numpy")([5, 6])
    with pytest.raises(mg.ShapeError, match="one number"):
        as_function(w * x, [w], {x: 1}, backend="numpy")([5, 6])
    assert w.value.tolist() == [1, 2]


def test_mistakes_are_named():
    w, count = mg.Variable("w", [1, 2]), mg.Variable("count", 1, dtype="int32")
    for loss, variables, message in [
        (w, [w], "one number"),
        (w.sum(), [], "empty"),
        (w.sum(), [w + 1], "list or dict of variables"),
        (w.sum() * count, [count], "float variables"),
        (w.sum(), [mg.Variable("apart", 1)], "apart"),
        (1.0, [w], "takes a node"),
    ]:
        with pytest.raises(mg.MinigraphError, match=message):
            as_function(loss, variables)
