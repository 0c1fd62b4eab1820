"""Initializers draw from the distributions that they are named for."""

import math

import numpy as np
import pytest
from scipy import stats

import minigraph as mg
from minigraph import init

MATRIX, FILTERS = (200, 100), (40, 20, 5, 5)


def drawn(variable):
    return mg.Executor([variable], seed=0, backend="numpy").run()[0]


def assert_follows(variable, distribution):
    assert stats.kstest(drawn(variable).ravel(), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("family", "shape", "variance"),
    [
        ("xavier", MATRIX, 2 / 300),
        ("xavier", FILTERS, 2 / 1500),
        ("he", MATRIX, 2 / 200),
        ("he", FILTERS, 2 / 500),
        ("lecun", MATRIX, 1 / 200),
        ("lecun", FILTERS, 1 / 500),
    ],
)
def test_scaled_by_fans(family, shape, variance):
    limit = math.sqrt(3 * variance)
    for kind, distribution in [("normal", stats.norm(0, variance**0.5)), ("uniform", stats.uniform(-limit, 2 * limit))]:
        assert_follows(getattr(init, f"{family}_{kind}")(shape), distribution)
        assert_follows(getattr(init, f"Gen{family.title()}{kind.title()}")()(shape), distribution)


@pytest.mark.parametrize(
    ("direct", "generator", "distribution"),
    [
        (init.random_uniform, init.GenUniform, stats.uniform(2, 1)),
        (init.random_normal, init.GenNormal, stats.norm(2, 3)),
        (init.truncated_normal, init.GenTruncatedNormal, stats.truncnorm(-2, 2, 2, 3)),
    ],
)
def test_given_distributions(direct, generator, distribution):
    assert_follows(direct(MATRIX, 2, 3), distribution)
    assert_follows(generator(2, 3)(MATRIX), distribution)
    low, high = distribution.support()
    for shape in [(), (0, 3)] * 50:
        value = direct(shape, 2, 3).value
        assert value.shape == shape and ((low <= value) & (value <= high)).all()


def test_fixed_values_and_the_common_arguments():
    makers = [init.zeros, init.ones, init.GenZeros(), init.GenOnes(), init.GenConstant(7)]
    for make, number in zip(makers, [0, 1, 0, 1, 7]):
        w = make([2, 3], name="w", trainable=False, dtype="int64")
        assert (w.name, w.trainable, w.shape) == ("w", False, (2, 3))
        np.testing.assert_array_equal(w.value, np.full((2, 3), number, "int64"), strict=True)


def test_a_value_assigned_first_is_not_drawn_over():
    w = init.random_normal(2)
    w.assign([1, 2])
    assert drawn(w).tolist() == [1, 2]


def test_bad_requests_are_refused():
    for request, error, message in [
        (lambda: init.zeros((None, 3)), mg.ShapeError, "every size"),
        (lambda: init.he_normal((3,)), mg.ShapeError, "matrix"),
        (lambda: init.random_normal(3, stddev=-1), mg.OptionError, "stddev"),
        (lambda: init.random_uniform(3, 1, 0), mg.OptionError, "maxval"),
        (lambda: init.constant(3, 0.5, dtype="int32").value, mg.DtypeError, "0.5"),
        (lambda: mg.Variable("w", initializer=np.ones), mg.OptionError, "Initializer"),
        (lambda: init.zeros((10**7, 10**7)).value, MemoryError, "GiB"),
    ]:
        with pytest.raises(error, match=message):
            request()
