"""The smallest case of each fault that the hunt found."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import minigraph as mg
from tests.fuzz.user_moves import Damped


def test_a_graph_that_numpy_has_run_can_still_be_compiled(executor):
    """A composite op keeps its expansion from that run, which the compiler mistook for one of its settings."""
    x = mg.Variable("x", np.ones((1, 1, 2, 2)))
    total = mg.conv2d(x, x)
    assert mg.evaluate(total).item() == 4
    assert np.asarray(executor([total]).run()[0]).item() == 4


def test_an_infinite_pixel_reaches_only_the_filter_taps_that_meet_it(executor):
    """The routine multiplied it by the zeros between rows, which gave other taps NaN."""
    images = np.arange(96.0).reshape(3, 2, 4, 4)
    images[1, 1, 1, 0] = np.inf
    slopes = 1 + np.arange(54.0).reshape(3, 2, 3, 3)
    w = mg.Variable("w", np.ones((2, 2, 2, 2)))
    gradient = mg.gradients((mg.conv2d(mg.Variable("x", images), w) * slopes).sum(), [w])
    expected = np.einsum("ncyxij,nfyx->fcij", sliding_window_view(images, (2, 2), (2, 3)), slopes)
    assert np.isinf(expected).sum() == 4
    np.testing.assert_array_equal(np.asarray(executor(gradient).run()[0]), expected)


def test_a_second_derivative_passes_through_an_empty_axis(executor):
    """Differentiating an op with an empty result spelled it out, and an empty row has no peak."""
    x, scale = mg.Variable("x", np.ones((2, 0))), mg.Variable("scale", np.ones(2))
    (slope,) = mg.gradients(mg.logsumexp(x, 1), [x], insert_grad=scale)
    (second,) = executor(mg.gradients(slope.sum(), [scale])).run()
    np.testing.assert_array_equal(np.asarray(second), [0, 0])


def test_float64_is_rounded_to_float16_once(executor):
    """By way of float32, a number just beside a tie became the tie, and could then go the wrong way."""
    ties = np.array([1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-25, 65520])
    beside = np.outer(ties, [1 - 2.0**-40, 1, 1 + 2.0**-40]).ravel()
    values = np.array([*beside, *-beside, 0, 1e-300, 1e300, np.inf, np.nan])
    (got,) = executor([mg.Variable("x", values, dtype="float64").astype("float16")]).run()
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(np.asarray(got), values.astype("float16"))


def test_a_custom_gradient_may_differentiate_a_loop_of_its_own(executor):
    """Its rule read the loop's history, and the loop itself was then taken for a value to keep."""

    @mg.custom_gradient
    def product(x):
        value, _ = mg.scan(lambda so_far, factor: (so_far * factor, None), 1.0, x)
        return value, lambda slope: mg.gradients(value, [x], 2 * slope)

    x = mg.Variable("x", [2.0, 3.0, 5.0])
    (slope,) = executor(mg.gradients(product(x), [x])).run()
    np.testing.assert_array_equal(np.asarray(slope), [30, 20, 12])


def test_the_height_of_filters_may_vary(executor):
    """The gradient by the images is a convolution whose padding follows from it, and `pad` refused such a size."""
    x, w = mg.Variable("x", np.ones((1, 1, 4, 1))), mg.placeholder("w", (1, 1, None, 1))
    steps = executor(mg.gradients(mg.conv2d(x, w).sum(), [x]))
    for height, expected in [(2, [1, 2, 2, 1]), (4, [1, 1, 1, 1]), (3, [1, 2, 2, 1])]:
        (slope,) = steps.run(feed_dict={w: np.ones((1, 1, height, 1))})
        np.testing.assert_array_equal(np.asarray(slope).ravel(), expected)


def test_forward_mode_passes_a_result_that_has_no_gradient(executor):
    """This rule has no gradient, so J·t is found row by row. The rows for `whole`, which it keeps, had no terms."""

    @mg.custom_gradient
    def snapped(x):
        whole = mg.stop_gradient(x // 1)
        return 2 * whole, lambda slope: mg.stop_gradient(slope) * whole

    x = mg.Variable("x", [1.5, 3.25])
    (tangent,) = executor([mg.jvp(snapped(x), [x], [[10.0, 100.0]])]).run()
    np.testing.assert_array_equal(np.asarray(tangent), [10, 300])


def test_forward_mode_passes_a_rule_that_is_linear_by_a_users_op(executor):
    x = mg.Variable("x", [1.0, 3.0])
    damped = mg.custom_gradient(lambda x: (x, lambda slope: Damped(slope, x)))
    (tangent,) = executor([mg.jvp(damped(x), [x], [[4.0, 30.0]])]).run()
    np.testing.assert_array_equal(np.asarray(tangent), [2, 3])
