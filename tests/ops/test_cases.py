"""Faults that users of other frameworks have met, each tried on every op and loss that could have it.

Tolerances are relative: an absolute one would accept 0 for the small values.
"""

import math
import re

import mpmath
import numpy as np
import pytest
from numpy import inf, nan

import minigraph as mg
from minigraph import losses

sparse = losses.sparse_softmax_cross_entropy
with_logits = losses.binary_cross_entropy_with_logits
ON_LABELS = [losses.nll, sparse, losses.softmax_focal]
ON_TARGETS = [losses.mse, losses.l1, losses.huber, losses.binary_cross_entropy, with_logits, losses.binary_focal]
ON_DISTRIBUTIONS = [losses.softmax_cross_entropy, losses.kl_div]


def check(executor, *cases):
    """A case is a function of one float32 input, that input, the value, and the gradient or None."""
    feeds, checks = {}, []
    for number, (function, value, expected, gradient) in enumerate(cases):
        x = mg.placeholder("x", np.shape(value))
        feeds[x], y = value, function(x)
        checks.append((y, expected, f"the value of case {number}"))
        if gradient is not None:
            checks.append((mg.gradients(y, [x])[0], gradient, f"the gradient of case {number}"))
    for got, (_, expected, what) in zip(executor([node for node, _, _ in checks]).run(feed_dict=feeds), checks):
        np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5, err_msg=what)


def exactly(formula, x):
    """A formula's value and slope, in 60 digits."""
    with mpmath.workdps(60):
        return float(formula(mpmath.mpf(x))), float(mpmath.diff(formula, x))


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


def test_masked_out_classes(executor):
    z, value, slope = [[1, -inf, 3]], 2.126928011, np.array([[-0.88079707798, 0, 0.88079707798]])
    focal, focal_slope = exactly(lambda d: (1 + mpmath.exp(d)) ** -2 * mpmath.log1p(mpmath.exp(-d)), -2)
    check(
        executor,
        (lambda z: sparse(z, [0]), z, value, slope),
        (lambda z: losses.softmax_cross_entropy(z, [[1, 0, 0]]), z, value, slope),
        (lambda z: losses.nll(mg.log_softmax(z), [0]), z, value, slope),
        (lambda z: losses.kl_div(mg.log_softmax(z), [[1, 0, 0]]), z, value, slope),
        (lambda z: losses.softmax_focal(z, [0]), z, focal, [[focal_slope, 0, -focal_slope]]),
        (lambda z: mg.logsumexp(z) - z[0, 0], z, value, slope),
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


@pytest.mark.parametrize("divisor", ["weight", "count", "all"])
def test_nothing_counts(executor, divisor):
    x, y = np.full((2, 3), 0.5), [0, 1]
    check(
        executor,
        *((lambda x, f=f: f(x, [-100, -100], divisor=divisor), x, 0, 0) for f in ON_LABELS),
        *((lambda x, f=f: f(x, y, mask=[0, 0], divisor=divisor), x, 0, 0) for f in ON_LABELS),
        *((lambda x, f=f: f(x, y, weight=[0, 0, 1], divisor=divisor), x, 0, 0) for f in ON_LABELS),
        *((lambda x, f=f: f(x, np.eye(2, 3), mask=[0, 0], divisor=divisor), x, 0, 0) for f in ON_DISTRIBUTIONS),
        *((lambda x, f=f: f(x, np.eye(2, 3), mask=[[False]], divisor=divisor), x, 0, 0) for f in ON_TARGETS),
    )


def test_nan_under_a_mask(executor):
    check(executor, (lambda x: losses.mse(x, [0, nan, 5], mask=[1, 0, 1]), [1, 2, 3], 2.5, [1, 0, -2]))


@pytest.mark.parametrize("loss", ON_TARGETS + ON_DISTRIBUTIONS + ON_LABELS)
def test_masked_entries_reach_no_derivative(executor, loss):
    x, mask = mg.placeholder("x", (2, 3)), [[2.0], [0]] if loss in ON_TARGETS else [2.0, 0]
    t = mg.placeholder("t", (2,) if loss in ON_LABELS else (2, 3))
    value = loss(x, t, mask=mask)
    first = mg.gradients(value, [x, t])
    run = executor([value, *first, *mg.gradients(mg.square(first[0]).sum(), [x, t])]).run

    def with_second_row(prediction, target):
        targets = [1, target] if loss in ON_LABELS else [[0.25, 0.5, 0.25], [target] * 3]
        return [np.asarray(each) for each in run(feed_dict={x: [[0.1, 0.6, 0.3], [prediction] * 3], t: targets})]

    clean = with_second_row(0.5, 1)
    assert all(np.isfinite(each).all() for each in clean) and not any(each[1].any() for each in clean[1:])
    for poison in [(nan, nan), (inf, -inf), (-7, 9)]:
        for got, expected in zip(with_second_row(*poison), clean):
            np.testing.assert_array_equal(got, expected)


def test_nan_where_the_label_is_ignored(executor):
    def focal(x):
        return losses.sigmoid_focal(x, [[[[-1]]]], None, num_classes=1)

    check(
        executor,
        (lambda z: sparse(z, [0, -100]), [[0, 0], [nan, inf]], math.log(2), [[-0.5, 0.5], [0, 0]]),
        (lambda z: losses.nll(z, [1, -100]), [[nan, -2], [nan, inf]], 2, [[0, -1], [0, 0]]),
        (lambda z: losses.softmax_focal(z, [-100]), [[nan, inf]], 0, 0),
        (focal, [[[[nan]]]], 0, 0),
        (lambda z: losses.nll(z, [1, -100], weight=[inf, 3]), [[0, -2], [0, 0]], 2, [[0, -1], [0, 0]]),
    )


def test_the_mask_is_in_both_sum_and_divisor(executor):
    def loss(x):
        return with_logits(x, [1, 0, 0, 0], mask=[1, 1, 0, 0])

    check(executor, (loss, [0, 2, 7, 7], 1.4100375958, [-0.25, 0.44039853899, 0, 0]))


def test_focal_with_gamma_below_one(executor):
    def by_anchor(x):
        return losses.sigmoid_focal(x.reshape(1, 1, 1, 1), [[[[1]]]], 1, num_classes=1, gamma=0.5)

    def by_class(x):
        return losses.softmax_focal(mg.stack([x, 0]), 0, gamma=0.5) / 4

    forms = [by_anchor, by_class, lambda x: losses.binary_focal(x, 1, gamma=0.5)]
    results = [(20, 2.3394057374e-14, -3.5091086013e-14), (-20, 4.9999999954, -0.25000000438), (200, 0, 0)]
    check(executor, *((form, *result) for form in forms for result in results))


def test_focal_ignores_an_anchor(executor):
    def loss(x):
        return losses.sigmoid_focal(x.reshape(1, 4, 1, 1), [[[[0]], [[-1]]]], 0, num_classes=2)

    check(executor, (loss, [0, 1, 9, 9], 0.65636632391, [0.22371509635, 0.5761760424, 0, 0]))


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


def test_which_divisor(executor):
    def case(expected, **options):
        return lambda x: losses.nll(x, [0, 1, -100], [1, 3], **options), [[-1, -2], [-3, -4], [-5, -6]], expected, None

    by_divisor = [case(3.25, divisor="weight"), case(6.5, divisor="count"), case(4.3333333, divisor="all")]
    check(executor, case(13, reduction="sum"), *by_divisor)


def test_options_together(executor):
    def loss(z):
        return sparse(z, [1, -100], [1, 2, 5], label_smoothing=0.3)

    gradient = [[0.049033630487, -0.53079868184, 0.48176505135], [0, 0, 0]]
    check(executor, (loss, [[0, 1, 2], [5, 5, 5]], 1.3483665609, gradient))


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
        with pytest.raises(mg.LabelError, match=rf"test_cases.py.* {bad} at position 1 .*\[0, 3\)"):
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


@pytest.mark.parametrize("loss", ON_TARGETS + ON_DISTRIBUTIONS + ON_LABELS)
def test_no_silent_broadcast(executor, loss):
    shapes = [(3, 2), (3, 1)] if loss in ON_LABELS else [(3, 1), (3,)]
    with pytest.raises(mg.ShapeError, match=r"\(3, 1\)"):
        loss(*(mg.placeholder("x", shape) for shape in shapes))
    inputs = [mg.placeholder("x"), mg.placeholder("t")]
    with pytest.raises(mg.ShapeError, match=r"\(3, 1\)"):
        executor([loss(*inputs)]).run(feed_dict=dict(zip(inputs, map(np.zeros, shapes))))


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


def test_the_branch_not_taken(executor):
    check(
        executor,
        (lambda x: mg.where(x > 1, mg.log(x), 3 * x).sum(), [0, 4], 1.3862943611, [3, 0.25]),
        (lambda x: mg.where(x <= 0, 0, mg.sqrt(x) / x).sum(), [-1, 0, 4], 0.5, [0, 0, -1 / 16]),
        (lambda x: mg.where(x < 50, mg.exp(x) ** 2, x).sum(), [0, 100], 101, [2, 1]),
        (lambda x: mg.gradients(mg.where(x > 1, mg.log(x), x * x).sum(), [x])[0], [0, 4], [0, 0.25], [2, -1 / 16]),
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
    (first, line), (second, later) = re.findall(r"'(\w)' \(made at .*?test_cases.py:(\d+)\)", str(caught.value))
    assert (first, second, int(later) - int(line)) == ("a", "c", 2)
