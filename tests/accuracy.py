"""The worst float32 error of each elementwise op and loss, and of its derivative, against mpmath.

`python -m tests.accuracy` prints the table of docs/accuracy.md.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import mpmath
import numpy as np

import minigraph as mg
from minigraph import losses

mp = mpmath.mp.clone()
mp.prec = 120
HUGE = mp.ldexp(1, 2**140)  # stands for infinity: even its logarithm is beyond float32


def exp(x):
    return mp.exp(min(max(x, -2000), 2000))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def softplus(x):
    return max(x, 0) + mp.log1p(exp(-abs(x)))


def cdf(x):
    return mp.ncdf(min(max(x, -60), 60))


def density(x):
    return exp(-x * x / 2) / mp.sqrt(2 * mp.pi)


def over(x):
    return 1 / x if x else HUGE


def cubic(x, weight):
    return 2 * mp.sqrt(2 / mp.pi) * (x + weight * mp.mpf("0.044715") * x**3)


def focal(x):
    """Of the logit of the true class, for gamma 2."""
    return sigmoid(-x) ** 2 * softplus(-x)


def focal_slope(x):
    return -(sigmoid(-x) ** 2) * (sigmoid(-x) + 2 * sigmoid(x) * softplus(-x) * (x > -2000))


def pair(x):
    """Two classes, of which the second has logit 0."""
    return mg.stack([x, mg.zeros_like(x)], -1)


def first(x):
    return mg.zeros_like(x, "int32")


def each(loss, *arguments, **options):
    return loss(*arguments, reduction="none", **options)


def each_alone(loss):
    """For a loss that is always reduced."""
    return lambda x: mg.vmap(loss)(x)


def center(x):
    return losses.center(x.reshape(1, 1), [0], mg.Variable("centers", [[1]]))


class Case(NamedTuple):
    op: Callable
    value: Callable
    slope: Callable
    low: float = -math.inf
    high: float = math.inf
    slope_scale: Callable = lambda x: 0  # where a derivative passes through 0, the size of its terms


LARGEST = float(np.finfo(np.float32).max)
FLOOR = mp.mpf(float(np.float32(1e-12)))
ONE_HOT = np.array([1, 0], np.float32)
CASES = {
    "x + 3": Case(lambda x: x + 3, lambda x: x + 3, lambda x: 1),
    "3 - x": Case(lambda x: 3 - x, lambda x: 3 - x, lambda x: -1),
    "x * 3": Case(lambda x: x * 3, lambda x: x * 3, lambda x: 3),
    "x / 3": Case(lambda x: x / 3, lambda x: x / 3, lambda x: mp.mpf(1) / 3),
    "3 / x": Case(lambda x: 3 / x, lambda x: 3 / x, lambda x: -3 / x**2, low=0),
    "x // 3": Case(lambda x: x // 3, lambda x: mp.floor(x / 3), lambda x: 0, -LARGEST, LARGEST),
    "x % 3": Case(lambda x: x % 3, lambda x: mp.fmod(x, 3), lambda x: 1, -LARGEST, LARGEST),
    "x ** 3": Case(lambda x: x**3, lambda x: x**3, lambda x: 3 * x**2),
    "x ** 2.5": Case(lambda x: x**2.5, lambda x: x * x * mp.sqrt(x), lambda x: 2.5 * x * mp.sqrt(x), low=0),
    "3 ** x": Case(lambda x: 3**x, lambda x: exp(x * mp.log(3)), lambda x: exp(x * mp.log(3)) * mp.log(3)),
    "-x": Case(lambda x: -x, lambda x: -x, lambda x: -1),
    "abs": Case(mg.abs, abs, mp.sign),
    "sign": Case(mg.sign, mp.sign, lambda x: 0),
    "square": Case(mg.square, lambda x: x * x, lambda x: 2 * x),
    "maximum": Case(lambda x: mg.maximum(x, 0), lambda x: max(x, 0), lambda x: (mp.sign(x) + 1) / 2),
    "minimum": Case(lambda x: mg.minimum(x, 0), lambda x: min(x, 0), lambda x: (1 - mp.sign(x)) / 2),
    "sqrt": Case(mg.sqrt, mp.sqrt, lambda x: 0.5 / mp.sqrt(x), low=0),
    "rsqrt": Case(mg.rsqrt, lambda x: 1 / mp.sqrt(x), lambda x: -0.5 / x / mp.sqrt(x), low=0),
    "exp": Case(mg.exp, exp, exp),
    "expm1": Case(mg.expm1, lambda x: mp.expm1(min(max(x, -2000), 2000)), exp),
    "log": Case(mg.log, mp.log, lambda x: 1 / x, low=0),
    "log1p": Case(mg.log1p, lambda x: mp.log1p(x) if x > -1 else -HUGE, lambda x: 1 / (1 + x) if x > -1 else HUGE, -1),
    "sin": Case(mg.sin, mp.sin, mp.cos, -LARGEST, LARGEST),
    "cos": Case(mg.cos, mp.cos, lambda x: -mp.sin(x), -LARGEST, LARGEST),
    "sinh": Case(mg.sinh, lambda x: mp.sinh(min(max(x, -99), 99)), lambda x: (exp(x) + exp(-x)) / 2),
    "cosh": Case(mg.cosh, lambda x: (exp(x) + exp(-x)) / 2, lambda x: mp.sinh(min(max(x, -99), 99))),
    "tanh": Case(mg.tanh, lambda x: mp.tanh(min(max(x, -99), 99)), lambda x: 4 / (exp(x) + exp(-x)) ** 2),
    "log2": Case(mg.log2, lambda x: mp.log(x, 2), lambda x: 1 / x / mp.log(2), low=0),
    "log10": Case(mg.log10, mp.log10, lambda x: 1 / x / mp.log(10), low=0),
    "tan": Case(mg.tan, mp.tan, lambda x: mp.sec(x) ** 2, -LARGEST, LARGEST),
    "asin": Case(mg.asin, mp.asin, lambda x: over(mp.sqrt(1 - x * x)), -1, 1),
    "acos": Case(mg.acos, mp.acos, lambda x: -over(mp.sqrt(1 - x * x)), -1, 1),
    "atan": Case(mg.atan, lambda x: mp.atan(min(max(x, -1e30), 1e30)), lambda x: 1 / (1 + x * x)),
    "asinh": Case(mg.asinh, lambda x: x if abs(x) == HUGE else mp.asinh(x), lambda x: 1 / mp.sqrt(1 + x * x)),
    "acosh": Case(mg.acosh, lambda x: x if x == HUGE else mp.acosh(x), lambda x: over(mp.sqrt(x * x - 1)), low=1),
    "atanh": Case(mg.atanh, lambda x: mp.atanh(x) if abs(x) < 1 else x * HUGE, lambda x: over(1 - x * x), -1, 1),
    "atan2(x, 3)": Case(
        lambda x: mg.atan2(x, 3), lambda x: mp.atan(min(max(x / 3, -1e30), 1e30)), lambda x: 3 / (9 + x * x)
    ),
    "hypot(x, 3)": Case(lambda x: mg.hypot(x, 3), lambda x: mp.sqrt(x * x + 9), lambda x: x / mp.sqrt(x * x + 9)),
    "logaddexp(x, 0)": Case(lambda x: mg.logaddexp(x, 0), softplus, sigmoid),
    "erf": Case(mg.erf, lambda x: mp.erf(min(max(x, -9), 9)), lambda x: 2 * exp(-x * x) / mp.sqrt(mp.pi)),
    "sigmoid": Case(mg.sigmoid, sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "softplus": Case(mg.softplus, softplus, sigmoid),
    "relu": Case(mg.relu, lambda x: max(x, 0), lambda x: x > 0),
    "leaky_relu": Case(lambda x: mg.leaky_relu(x, 0.25), lambda x: max(x, x / 4), lambda x: 1 if x > 0 else 0.25),
    "gelu": Case(
        mg.gelu,
        lambda x: x * cdf(x) * (x > -60),
        lambda x: cdf(x) + x * density(x) * (abs(x) < 60),
        slope_scale=cdf,
    ),
    "gelu, approximate": Case(
        lambda x: mg.gelu(x, True),
        lambda x: x * sigmoid(cubic(x, 1)) * (x > -60),
        lambda x: sigmoid(cubic(x, 1)) * (1 + sigmoid(-cubic(x, 1)) * cubic(x, 3) * (abs(x) < 60)),
        slope_scale=lambda x: sigmoid(cubic(x, 1)),
    ),
    "silu": Case(
        mg.silu,
        lambda x: x * sigmoid(x) * (x > -2000),
        lambda x: sigmoid(x) * (1 + x * sigmoid(-x) * (abs(x) < 2000)),
        slope_scale=sigmoid,
    ),
    "elu": Case(mg.elu, lambda x: x if x > 0 else mp.expm1(max(x, -2000)), lambda x: exp(min(x, 0))),
    "softmax": Case(lambda x: mg.softmax(pair(x))[:, 0], sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "log_softmax": Case(lambda x: mg.log_softmax(pair(x))[:, 0], lambda x: -softplus(-x), lambda x: sigmoid(-x)),
    "logsumexp": Case(lambda x: mg.logsumexp(pair(x), 1), softplus, sigmoid),
    "mse": Case(lambda x: each(losses.mse, x, mg.ones_like(x)), lambda x: (x - 1) ** 2, lambda x: 2 * (x - 1)),
    "l1": Case(lambda x: each(losses.l1, x, mg.ones_like(x)), lambda x: abs(x - 1), lambda x: mp.sign(x - 1)),
    "huber": Case(
        lambda x: each(losses.huber, x, mg.zeros_like(x)),
        lambda x: x * x / 2 if abs(x) < 1 else abs(x) - 0.5,
        lambda x: min(max(x, -1), 1),
    ),
    "binary_cross_entropy, t = 1": Case(
        lambda x: each(losses.binary_cross_entropy, x, mg.ones_like(x)),
        lambda x: -mp.log(max(x, FLOOR)),
        lambda x: -1 / max(x, FLOOR),
        0,
        1,
    ),
    "binary_cross_entropy, t = 0": Case(
        lambda x: each(losses.binary_cross_entropy, x, mg.zeros_like(x)),
        lambda x: -mp.log1p(-x) if x < 1 else -mp.log(FLOOR),
        lambda x: 1 / max(1 - x, FLOOR),
        0,
        1,
    ),
    "binary_cross_entropy_with_logits": Case(
        lambda x: each(losses.binary_cross_entropy_with_logits, x, mg.zeros_like(x)), softplus, sigmoid
    ),
    "binary_focal": Case(lambda x: each(losses.binary_focal, x, mg.ones_like(x), alpha=None), focal, focal_slope),
    "sigmoid_focal": Case(
        each_alone(lambda x: losses.sigmoid_focal(x.reshape(1, 1, 1, 1), [[[[1]]]], 1, num_classes=1, alpha=1)),
        focal,
        focal_slope,
    ),
    "softmax_focal": Case(lambda x: each(losses.softmax_focal, pair(x), first(x)), focal, focal_slope),
    "nll": Case(lambda x: each(losses.nll, pair(x), first(x)), lambda x: -x, lambda x: -1),
    "sparse_softmax_cross_entropy": Case(
        lambda x: each(losses.sparse_softmax_cross_entropy, pair(x), first(x)),
        lambda x: softplus(-x),
        lambda x: -sigmoid(-x),
    ),
    "softmax_cross_entropy": Case(
        lambda x: each(losses.softmax_cross_entropy, pair(x), mg.zeros_like(pair(x)) + ONE_HOT),
        lambda x: softplus(-x),
        lambda x: -sigmoid(-x),
    ),
    "kl_div": Case(
        lambda x: each(losses.kl_div, pair(x), mg.zeros_like(pair(x)) + ONE_HOT), lambda x: -x, lambda x: -1
    ),
    "center": Case(each_alone(center), lambda x: (x - 1) ** 2 / 2, lambda x: x - 1),
}


@cache
def exact(name, per_binade):
    """The points, and at each the value, the derivative, and the scale of the derivative's error, in float64."""
    case, random = CASES[name], np.random.default_rng(0)
    sizes = np.ldexp(random.uniform(1, 2, (per_binade, 277)), np.arange(-149, 128)).ravel()
    near_one = 1 - np.ldexp(random.uniform(0.5, 1, 24), -np.arange(24))
    sizes = np.concatenate([sizes, near_one, random.uniform(0, 105, 100 * per_binade), [1, LARGEST, np.inf]])
    points = np.append(np.concatenate([sizes, -sizes]).astype(np.float32), np.float32(0))
    points = points[(points >= case.low) & (points <= case.high)]
    # At the end of a domain, 0 stands for the limit from above.
    limits = {math.inf: HUGE, -math.inf: -HUGE} | ({0: 1 / HUGE} if case.low == 0 else {})
    xs = [limits.get(x) or mp.mpf(x) for x in points.tolist()]
    return points, *(np.array([_rounded(f(x)) for x in xs]) for f in (case.value, case.slope, case.slope_scale))


def _rounded(x):
    return float(min(max(x, -1e300), 1e300)) if abs(x) > 1e-300 else 0.0


def ulps(got, expected, scale=0):
    """Infinity counts as the number after the largest, and NaN is infinitely wrong."""
    got, expected = (np.clip(np.asarray(x, float), -(2.0**128), 2.0**128) for x in (got, expected))
    spacing = np.spacing(np.minimum(np.maximum(np.abs(expected), scale), 2.0**127).astype(np.float32))
    return np.nan_to_num(np.abs(got - expected) / spacing, nan=np.inf, posinf=np.inf)


def worst_errors(executor, per_binade):
    """For each case, the error and the point, for the value and for the derivative."""
    inputs = {name: mg.placeholder(name, (None,)) for name in CASES}
    values = {name: CASES[name].op(x) for name, x in inputs.items()}
    nodes = [node for name, y in values.items() for node in (y, *mg.gradients(y, [inputs[name]]))]
    results = iter(executor(nodes).run(feed_dict={x: exact(name, per_binade)[0] for name, x in inputs.items()}))
    found = {}
    for name in CASES:
        points, value, slope, scale = exact(name, per_binade)
        errors = ulps(next(results), value), ulps(next(results), slope, scale)
        found[name] = [(each.max(), points[each.argmax()]) for each in errors]
    return found


if __name__ == "__main__":
    by_backend = [worst_errors(lambda nodes, b=b: mg.Executor(nodes, backend=b), 10) for b in ("compiled", "numpy")]
    print("| Function | Value | Derivative | Value on NumPy | Derivative on NumPy |\n|---|---|---|---|---|")
    for name in CASES:
        cells = (
            f"{error:.1f}" + (f" at {x:.3g}" if error > 8 else "") for each in by_backend for error, x in each[name]
        )
        print(f"| `{name}` | {' | '.join(cells)} |")
