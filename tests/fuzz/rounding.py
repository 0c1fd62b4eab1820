"""Telling a wrong answer from one that rounding explains.

A random graph may cancel, or compare two nearly equal numbers, and then no fixed tolerance fits. So where two
results differ, NumPy runs the graph again with every inexact op disturbed in its last bits. An element may differ
only by as much as that moves it.
"""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np

from minigraph.graph import interpreter
from minigraph.graph.results import MultiOp
from minigraph.ops.activations import Relu
from minigraph.ops.arithmetic import Abs, Maximum, Negative, Sign
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.elementwise import Identity
from minigraph.ops.gather import Gather
from minigraph.ops.logic import Where
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Max
from minigraph.ops.regions import Assemble
from minigraph.ops.transcendental import Power
from minigraph.ops.views import View

RELATIVE = {"float16": 2e-3, "float32": 2e-6, "float64": 1e-13}
TRIALS = 12
_EXACT = (View, BroadcastTo, Assemble, Gather, Identity, Where, Max, Maximum, Relu, Abs, Negative, Sign)


def differing(got, expected, disturbed=()):
    """Which elements differ by more than a few last bits, and by more than in the `disturbed` runs."""
    relative = RELATIVE.get(expected.dtype.name, 0)
    floor = float(np.finfo(expected.dtype).tiny) if relative else 0
    wrong = (got != expected) & ~((got != got) & (expected != expected))
    if not wrong.any():
        return wrong
    with np.errstate(all="ignore"):
        got, expected = got.astype("float64"), expected.astype("float64")
        allowed = np.where(np.isfinite(expected), relative * np.abs(expected) + floor, 0)
        for other in disturbed:
            same = (other == expected) | (np.isnan(other.astype("float64")) & np.isnan(expected))
            moved = np.where(same, 0, np.abs(other - expected))
            wrong &= np.isfinite(moved)  # rounding decides whether it is finite at all
            allowed = np.maximum(allowed, 4 * moved)
        return wrong & ~(np.abs(got - expected) <= allowed)


def _drift(op):
    """The last bits by which the roundings of a long sum may add up. float16 is summed in float32."""
    if op.dtype == np.float16 or not op.value_inputs:
        return 0
    sizes = op.inputs[0].known_shape
    terms = sizes[-1] if isinstance(op, Matmul) else math.prod(sizes) / max(1, math.prod(op.known_shape))
    return max(math.sqrt(terms), min(terms, 2048) / 16)  # equal terms all round the same way


@contextmanager
def disturbance(seed):
    numbers, compute = np.random.default_rng(seed), interpreter.compute

    def shaken(array, ulps):
        if array.dtype.kind != "f":
            return array
        with np.errstate(all="ignore"):
            factor = 1 + ulps * float(np.finfo(array.dtype).eps) * numbers.uniform(-1, 1, array.shape)
            signs = np.where(array == 0, numbers.choice([-1, 1], array.shape), 1)  # backends may differ in a 0's sign
            return np.array(array * factor * signs, array.dtype)

    def disturbed(op, values, output=None):
        if isinstance(op, MultiOp):  # a body's parts are disturbed, and our user's op only copies
            return compute(op, values, output)
        ulps = 0 if isinstance(op, _EXACT) or op.dtype.kind != "f" else 4
        # A whole exponent must stay whole, or a negative base would give NaN and excuse anything.
        values = [x if isinstance(op, Power) and i else shaken(np.asarray(x), ulps) for i, x in enumerate(values)]
        return shaken(compute(op, values, output), ulps and ulps + _drift(op))

    with mock.patch.object(interpreter, "compute", disturbed):
        yield
