"""Arithmetic, logic, activations and casts. Several rare ones are left to the functions that ONNX defines them by."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.leaves import literal
from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.file import dtype_of
from minigraph.onnx.reading.known import frozen
from minigraph.onnx.reading.table import TRANSLATIONS, choose, reads
from minigraph.ops.reductions import Sum
from minigraph.ops.transcendental import Exp

# fmt: off
PLAIN: dict[str, Callable[..., Node]] = {
    "Abs": ops.abs, "Acos": ops.acos, "Acosh": ops.acosh, "Add": ops.add, "And": ops.logical_and, "Asin": ops.asin,
    "Asinh": ops.asinh, "Atan": ops.atan, "Atanh": ops.atanh, "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_invert, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor, "Ceil": ops.ceil,
    "Cos": ops.cos, "Cosh": ops.cosh, "Equal": ops.equal, "Erf": ops.erf, "Exp": ops.exp, "Expm1": ops.expm1,
    "Floor": ops.floor, "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal, "IsNaN": ops.isnan,
    "Less": ops.less, "LessOrEqual": ops.less_equal, "Log1p": ops.log1p, "Mul": ops.multiply, "Neg": ops.negative,
    "Not": ops.logical_not, "Or": ops.logical_or, "Reciprocal": ops.reciprocal, "Relu": ops.relu, "Round": ops.round,
    "Sigmoid": ops.sigmoid, "Sign": ops.sign, "Sin": ops.sin, "Sinh": ops.sinh, "Softplus": ops.softplus,
    "Sqrt": ops.sqrt, "Sub": ops.subtract, "Tan": ops.tan, "Tanh": ops.tanh, "Where": ops.where, "Xor": ops.logical_xor,
}
# fmt: on
TRANSLATIONS.update(PLAIN)
TRANSLATIONS.update(
    Identity=lambda x: x,
    Cast=lambda x, *, to, saturate=1, round_mode="up": x.astype(dtype_of(to)),  # those two are only for float8
    CastLike=lambda x, like, *, saturate=1, round_mode="up": x.astype(like.dtype),
    Max=lambda *xs: reduce(ops.maximum, xs),
    Min=lambda *xs: reduce(ops.minimum, xs),
    Sum=lambda *xs: reduce(ops.add, xs),
    Mean=lambda *xs: reduce(ops.add, xs) / len(xs),
    Elu=lambda x, *, alpha: ops.elu(x, alpha),
    Selu=lambda x, *, alpha, gamma: gamma * ops.elu(x, alpha),
    Gelu=lambda x, *, approximate: ops.gelu(x, choose("approximate", approximate, {"none": False, "tanh": True})),
    LeakyRelu=lambda x, *, alpha: ops.leaky_relu(x, alpha),
    PRelu=lambda x, slope: ops.where(x < 0, x * slope, x),
    HardSigmoid=lambda x, *, alpha, beta: ops.clip(alpha * x + beta, 0, 1),
    Swish=lambda x: ops.silu(x),
    IsInf=lambda x, *, detect_negative, detect_positive: (
        ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))
    ),
    BitShift=lambda x, y, *, direction: choose(
        "direction", direction, {"LEFT": ops.bitwise_left_shift, "RIGHT": ops.bitwise_right_shift}
    )(x, y),
)


@reads("Log")
def log(x: Node) -> Node:
    """Files spell `logsumexp` out in three ops, which overflow, and round the smaller terms away."""
    if type(x) is Sum and type(terms := x.inputs[0]) is Exp:
        return ops.logsumexp(terms.inputs[0], x.axes, x.keepdims)
    return ops.log(x)


@reads("Mod")
def mod(a: Node, b: Node, *, fmod: int) -> Node:
    """With `fmod`, the remainder has the sign of a, as in C."""
    if not fmod:
        return a % b
    if is_float(a.dtype):
        return ops.copysign(abs(a) % abs(b), a)
    rest = a % b
    return ops.where(ops.not_equal(rest, 0) & ops.logical_xor(a < 0, b < 0), rest - b, rest)


@reads("Div")
def divide(a: Node, b: Node) -> Node:
    """Integers round towards zero."""
    if is_float(a.dtype):
        return a / b
    if a._is_from_shapes and b._is_from_shapes and (literal(a) is None or literal(b) is None):
        # No comparisons, so that a loop's body can use this as a size.
        return ops.sign(a) * ops.sign(b) * (abs(a) // abs(b))
    return ops.floor_divide(a - mod(a, b, fmod=1), b)


@reads("Pow")
def power(x: Node, y: Node) -> Node:
    exponent = literal(y)
    if y.shape == ():
        frozen(y)  # the slope of x² by its 2 is NaN wherever x is negative
    if y.shape == () and exponent is not None and (is_float(x.dtype) or (exponent >= 0 and not is_float(y.dtype))):
        return ops.power(x, exponent)
    return (x if is_float(x.dtype) else x.astype(np.float64)) ** y


@reads("Clip")
def clip(x: Node, min: Any = None, max: Any = None) -> Node:
    for bound, limited in ((min, ops.maximum), (max, ops.minimum)):
        if bound is not None:
            x = limited(x, frozen(bound) if isinstance(bound, Node) else bound)
    return x
