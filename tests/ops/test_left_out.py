"""What a mask, an ignored label or a `where` leaves out reaches no value, divisor or derivative."""

import math

import mpmath
import numpy as np
import pytest
from numpy import inf, nan

import minigraph as mg
from minigraph import losses
from tests.ops.cases import ON_DISTRIBUTIONS, ON_LABELS, ON_TARGETS, check, exactly, sparse, with_logits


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


def test_focal_ignores_an_anchor(executor):
    def loss(x):
        return losses.sigmoid_focal(x.reshape(1, 4, 1, 1), [[[[0]], [[-1]]]], 0, num_classes=2)

    check(executor, (loss, [0, 1, 9, 9], 0.65636632391, [0.22371509635, 0.5761760424, 0, 0]))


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


def test_the_branch_not_taken(executor):
    check(
        executor,
        (lambda x: mg.where(x > 1, mg.log(x), 3 * x).sum(), [0, 4], 1.3862943611, [3, 0.25]),
        (lambda x: mg.where(x <= 0, 0, mg.sqrt(x) / x).sum(), [-1, 0, 4], 0.5, [0, 0, -1 / 16]),
        (lambda x: mg.where(x < 50, mg.exp(x) ** 2, x).sum(), [0, 100], 101, [2, 1]),
        (lambda x: mg.gradients(mg.where(x > 1, mg.log(x), x * x).sum(), [x])[0], [0, 4], [0, 0.25], [2, -1 / 16]),
    )
