"""Faults that users of other frameworks have met, each tried on every op and loss that could have it."""

import math

import mpmath
import numpy as np
import pytest
from numpy import inf, nan

import minigraph as mg
from minigraph import losses
from tests.ops.cases import ON_TARGETS, check, exactly, sparse, with_logits


def test_saturation_keeps_the_gradient(executor):
    bce, tiny = losses.binary_cross_entropy, math.exp(-40)
    check(
        executor,
        (lambda x: bce(mg.sigmoid(x), 1), -40, 40, -1),
        (lambda x: bce(mg.sigmoid(x), 0), 40, 40, 1),
        (lambda x: bce(mg.sigmoid(x).reshape(-1), [1]), [[-40]], 40, [[-1]]),
        (lambda x: bce(mg.sigmoid(x).T[1], [1]), [[3, -40]], 40, [[0, -1]]),
        (lambda x: bce(mg.sigmoid(x), mg.constant(1, "float64")), -40, 40, -1),
        (lambda x: mg.log(mg.sigmoid(x)), -200, -200, 1),
        (lambda x: mg.log(1 - mg.sigmoid(x)), 200, -200, -1),
        (lambda x: mg.log(1 + mg.exp(x)), 200, 200, 1),
        (lambda x: mg.log(mg.exp(x) + mg.constant(1)), 200, 200, 1),
        (lambda x: mg.log1p(mg.exp(x)), 200, 200, 1),
        (lambda x: mg.log(mg.softmax(x))[1], [200, 0], -200, [-1, 1]),
        (lambda x: mg.log(mg.softmax(x)[1]), [200, 0], -200, [-1, 1]),
        (lambda x: losses.nll(mg.log(mg.softmax(x)), [1]), [[200, 0]], 200, [[1, -1]]),
        (lambda x: losses.kl_div(mg.log(mg.softmax(x)), [[0, 1]]), [[200, 0]], 200, [[1, -1]]),
        (lambda x: losses.binary_focal(x, 1), -200, 50, -0.25),
        (lambda x: losses.softmax_focal(x, [1]), [[200, 0]], 200, [[1, -1]]),
        (mg.sigmoid, 40, 1, tiny),
        (mg.expm1, -40, -1, tiny),
    )


def test_infinite_logits(executor):
    x, t = [-inf, inf, -inf], [0, 1, 1]
    check(
        executor,
        (lambda x: with_logits(x, t, reduction="none"), x, [0, 0, inf], [0, 0, -1]),
        (lambda x: losses.binary_cross_entropy(mg.sigmoid(x), t, reduction="none"), x, [0, 0, inf], [0, 0, -1]),
        (lambda x: losses.binary_focal(x, t, reduction="none"), x, [0, 0, inf], [0, 0, -0.25]),
        (lambda x: losses.binary_focal(x, t, gamma=0.5, reduction="none"), x, [0, 0, inf], [0, 0, -0.25]),
        (lambda x: losses.sigmoid_focal(x, [[[t]]], 1, num_classes=1), [[[x]]], inf, [[[[0, 0, -0.25]]]]),
        (lambda x: losses.sigmoid_focal(x, [[[t[:2]]]], 1, num_classes=1, gamma=0.5), [[[x[:2]]]], 0, 0),
        (lambda x: sparse(x, [0, 1], reduction="none"), [[inf, 0], [inf, 0]], [0, inf], [[0, 0], [1, -1]]),
        (lambda x: losses.softmax_focal(x, [0, 1], reduction="none"), [[inf, 0]] * 2, [0, inf], [[0, 0], [1, -1]]),
        (lambda x: losses.huber(x, [0, 0], reduction="none"), [inf, -inf], inf, [1, -1]),
        (mg.softmax, [inf, 0, -inf], [1, 0, 0], None),
        (lambda x: mg.logsumexp(x, 1), [[inf, 0], [-inf, -inf]], [inf, -inf], None),
        (mg.sigmoid, [inf, -inf], [1, 0], 0),
        (mg.tanh, [inf, -inf], [1, -1], 0),
        *((function, [inf, -inf], [inf, 0], [1, 0]) for function in (mg.softplus, mg.gelu, mg.relu)),
    )


def test_a_small_loss_does_not_round_to_zero(executor):
    small, z = 1.3887943865e-11, [[25, 0]]
    check(
        executor,
        (lambda z: sparse(z, [0]), z, small, [[-small, small]]),
        (lambda z: losses.softmax_cross_entropy(z, [[1, 0]]), z, small, [[-small, small]]),
        (lambda z: losses.nll(mg.log_softmax(z), [0]), z, small, [[-small, small]]),
        (lambda z: losses.softmax_focal(z, [0], gamma=1), z, small**2, [[-2 * small**2, 2 * small**2]]),
        (lambda x: with_logits(x, [1, 0]), [25, -25], small, [-small / 2, small / 2]),
        (lambda p: losses.binary_cross_entropy(p, 0), 1e-10, 1e-10, 1),
        (mg.softplus, -25, small, small),
        (mg.logsumexp, [0, -25], small, [1, small]),
        (mg.gelu, -6, *exactly(lambda x: x * mpmath.ncdf(x), -6)),
        *((function, 1e-10, 1e-10, 1) for function in (mg.log1p, mg.expm1, mg.tanh, mg.sin)),
    )


def test_probabilities_of_zero_and_one_are_floored(executor):
    def terms(p):
        return losses.binary_cross_entropy(p, [1, 0, 0, 1], reduction="none")

    check(executor, (terms, [0, 1, 0, 1], np.array([1, 1, 0, 0]) * -math.log(1e-12), [-1e12, 1e12, 1, -1]))


def test_focal_with_gamma_below_one(executor):
    def by_anchor(x):
        return losses.sigmoid_focal(x.reshape(1, 1, 1, 1), [[[[1]]]], 1, num_classes=1, gamma=0.5)

    def by_class(x):
        return losses.softmax_focal(mg.stack([x, 0]), 0, gamma=0.5) / 4

    forms = [by_anchor, by_class, lambda x: losses.binary_focal(x, 1, gamma=0.5)]
    results = [(20, 2.3394057374e-14, -3.5091086013e-14), (-20, 4.9999999954, -0.25000000438), (200, 0, 0)]
    check(executor, *((form, *result) for form in forms for result in results))


def test_half_precision_sums(executor):
    x = mg.placeholder("x", (70_000,), "float16")
    zeros, rows = mg.zeros_like(x), x.reshape(-1, 1)
    twos = [x.mean(), rows.mean(0), losses.l1(x, zeros), losses.l1(x, zeros, mask=mg.ones_like(x))]
    twos += [
        losses.nll(-rows, zeros),
        (x / 128).sum() / 546.875,
        (x / 128) @ x / 1093.75,
        mg.cumsum(x / 128)[-1] / 546.875,
    ]
    twos += [mg.logsumexp(x) - math.log(70_000), mg.var(x * np.resize([1, -1], 70_000)) / 2]
    results = [np.asarray(each).item() for each in executor(twos).run(feed_dict={x: np.full(70_000, 2)})]
    assert results[:5] == [2] * 5
    assert results[5:] == pytest.approx([2] * 5, rel=4e-3)  # these are rounded to float16 on the way


def test_half_precision_gradients_of_many_uses(executor):
    table, bias = mg.init.zeros((2, 1), dtype="float16"), mg.init.zeros((), dtype="float16")
    total = (mg.embedding(table, np.zeros(5000, int)) + bias).sum()
    by_table, by_bias = executor(mg.gradients(total, [table, bias])).run()
    assert np.asarray(by_table).tolist() == [[5000], [0]] and float(by_bias) == 5000


def test_large_means_do_not_cancel(executor):
    x = 10_000 + np.array([-1.0, 1])
    check(
        executor,
        (mg.var, x, 1, [-1, 1]),
        (lambda x: mg.layer_norm(x, 1, 0, eps=0), x, [-1, 1], None),
        (lambda x: sparse(x, 0), x, 2.126928011, [-0.88079707798, 0.88079707798]),
    )


def test_offsets_beyond_32_bits(executor, backend):
    """Untouched pages of np.zeros take no memory, so only the elements that are read count."""
    if backend == "gpu":
        pytest.skip("the feed would be copied whole")
    z, y = mg.placeholder("z", (32769, 65536)), mg.placeholder("y", (32769,), "int32")
    try:
        logits = np.zeros(z.shape, "float32")
        last_row = z[-1:]
        runner = executor([sparse(last_row, y[-1:]), mg.take_along_axis(z, y[:, None], 1), mg.embedding(z, [32768])])
        logits[-1, -1], labels = 0.5, np.zeros(32769, "int32")
        labels[-1] = 65535
        loss, picked, row = runner.run(feed_dict={z: logits, y: labels})
    except MemoryError:
        pytest.skip("this machine does not lend 8 GiB of address space")
    assert float(loss) == pytest.approx(math.log(65535 + math.exp(0.5)) - 0.5, rel=1e-5)
    assert picked[-1, 0] == row[0, -1] == 0.5 and picked.sum() == row.sum() == 0.5
    if backend == "compiled":  # NumPy would store 8 GiB of exponentials
        (rows,) = executor([sparse(z, y, reduction="none")]).run(feed_dict={z: logits, y: labels})
        np.testing.assert_allclose(rows, [11.090354889] * 32768 + [float(loss)], rtol=1e-5)


def test_center_update_does_not_overshoot(executor):
    x, centers = mg.placeholder("x", (5, 1)), mg.init.zeros((1, 1))
    loss = losses.center(x, [0] * 5, centers)
    run = executor([loss, *mg.gradients(loss, [x])]).run
    value, gradient = run(feed_dict={x: [[1], [2], [3], [4], [5]]}, inference=False)
    np.testing.assert_allclose(np.asarray(gradient).ravel(), [0.2, 0.4, 0.6, 0.8, 1], rtol=1e-5)
    assert (float(value), centers.value.item()) == pytest.approx((5.5, 1.25), rel=1e-5)


def test_nan_spreads_along_its_row_and_no_further(executor):
    z, third = [[0, nan, 1], [0, 0, 0]], 1 / 3
    elementwise = [mg.relu, mg.leaky_relu, mg.gelu, mg.softplus, mg.sigmoid, mg.tanh, mg.exp, mg.log, mg.erf, mg.sign]
    elementwise += [lambda x: mg.maximum(x, 0), lambda x: mg.minimum(0, x), lambda x: mg.clip(x, 0, 1)]
    elementwise += [lambda x, f=f: f(x, 1) for f in ON_TARGETS] + [lambda x, f=f: f(0.5, x) for f in ON_TARGETS]
    check(
        executor,
        (mg.softmax, z, [[nan] * 3, [third] * 3], None),
        (mg.log_softmax, z, [[nan] * 3, [-math.log(3)] * 3], None),
        (lambda z: mg.logsumexp(z, 1), z, [nan, math.log(3)], None),
        (lambda z: mg.stack([z.max(1), z.min(1)]), z, [[nan, 0]] * 2, None),
        (lambda z: mg.stack([z.max(), z.min()]), z, nan, None),
        (lambda z: mg.argmax(z, 1), z, [1, 0], None),
        (lambda z: mg.max_pool2d(z[None, None], (1, 3)).reshape(2), z, [nan, 0], None),
        (lambda z: sparse(z, [0, 0], reduction="none"), z, [nan, math.log(3)], [[nan] * 3, [third - 1, third, third]]),
        (lambda z: losses.softmax_cross_entropy(z, np.eye(3)[[0, 0]], reduction="none"), z, [nan, math.log(3)], None),
        (lambda z: losses.softmax_focal(z, [0, 0], reduction="none"), z, [nan, math.log(3) * 4 / 9], None),
        *((function, nan, nan, None) for function in elementwise),
    )


def test_ties_share_the_gradient(executor):
    check(
        executor,
        (mg.max, [5, 5, 2], 5, [0.5, 0.5, 0]),
        (mg.min, [2, 2, 2], 2, [1 / 3] * 3),
        (lambda x: mg.maximum(x, x), 3, 3, 1),
        (lambda x: mg.minimum(x, x), 3, 3, 1),
        (lambda x: mg.max_pool2d(x.reshape(1, 1, 2, 2), 2).sum(), [5, 2, 2, 5], 5, [0.5, 0, 0, 0.5]),
        (lambda x: x[[0, 0, 1, 0]].sum(), [1, 2, 3], 5, [3, 1, 0]),
    )


def test_zeros_in_products_and_powers(executor):
    check(
        executor,
        (mg.prod, [2, 0, 3], 0, [0, 6, 0]),
        (mg.prod, [2, 0, 0], 0, 0),
        (mg.prod, [1e-30, 1e-30], 0, 1e-30),
        (lambda x: mg.gradients(mg.prod(x), [x])[0][1], [2, 0, 0], 0, [0, 0, 2]),
        (lambda x: x ** np.array([0, 1, 2]), [0, 0, 0], [1, 0, 0], [0, 1, 0]),
        (lambda y: 0**y, 2, 0, 0),
        (lambda x: x**3, -2, -8, 12),
    )


def test_a_shared_intermediate(executor):
    x = mg.placeholder("x", ())
    u = x * x
    f = u * u + u
    run = executor([f, *mg.gradients(f, [x])]).run
    assert [[float(each) for each in run(feed_dict={x: 3})] for _ in range(3)] == [[90, 114]] * 3


def test_depth(executor):
    x = y = doubled = mg.placeholder("x", ())
    for _ in range(3000):  # far beyond Python's limit on recursion
        y = y + 1
    for _ in range(50):
        doubled = doubled + doubled
    runner = executor([y, *mg.gradients(y, [x]), *mg.gradients(doubled, [x])])
    assert [float(each) for each in runner.run(feed_dict={x: 0})] == [3000, 1, 2**50]
    assert len(repr(y)) < 100


def test_a_fused_loss_shows_its_curvature(executor):
    expected = np.array([[3, -1, -2], [-1, 3, -2], [-2, -2, 4]]) / 16
    forms = [
        lambda z: sparse(z, [0]),
        lambda z: losses.softmax_cross_entropy(z, [[1, 0, 0]]),
        lambda z: losses.softmax_focal(z, [0], gamma=0),
        lambda z: losses.nll(mg.log_softmax(z), [0]),
        mg.logsumexp,
    ]
    at = [[0, 0, math.log(2)]]
    check(
        executor,
        *((lambda z, f=f: mg.hessian(f(z), z).reshape(3, 3), at, expected, None) for f in forms),
        (lambda x: mg.hessian(with_logits(x, 1), x), 0, 0.25, None),
        (lambda x: mg.hessian(mg.softplus(x), x), 0, 0.25, None),
    )


def test_saturated_losses_have_a_finite_curvature(executor):
    forms = [
        lambda x: with_logits(x, 1),
        lambda x: sparse(mg.stack([x, 0]), 0),
        *(lambda x, g=g: losses.binary_focal(x, 1, g) for g in (0.5, 2)),
        *(lambda x, g=g: losses.softmax_focal(mg.stack([x, 0]), 0, g) for g in (0.5, 2)),
        lambda x: losses.sigmoid_focal(x.reshape(1, 1, 1, 1), [[[[1]]]], 1, num_classes=1, gamma=0.5),
    ]
    x = mg.placeholder("x", ())
    run = executor([mg.gradients(mg.gradients(form(x), [x])[0], [x])[0] for form in forms]).run
    for value in (-300, -95, -60, 60, 95, 300):
        assert [float(each) for each in run(feed_dict={x: value})] == pytest.approx([0] * len(forms), abs=1e-5), value
