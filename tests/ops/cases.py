"""Checks at one input. Tolerances are relative: an absolute one would accept 0 for small values."""

import mpmath
import numpy as np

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
