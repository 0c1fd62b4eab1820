"""Arithmetic, logic, activations and casts. Several rare ones are left to the functions that ONNX defines them by."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import minigraph as mg
from minigraph.graph.dtypes import is_float
from minigraph.graph.leaves import literal
from minigraph.graph.node import Node
from minigraph.onnx.reading.file import dtype_of
from minigraph.onnx.reading.known import frozen
from minigraph.onnx.reading.table import TRANSLATIONS, choose, reads
from minigraph.ops.reductions import Sum
from minigraph.ops.transcendental import Exp

# fmt: off
PLAIN: dict[str, Callable[..., Node]] = {
    "Abs": mg.abs, "Acos": mg.acos, "Acosh": mg.acosh, "Add": mg.add, "And": mg.logical_and, "Asin": mg.asin,
    "Asinh": mg.asinh, "Atan": mg.atan, "Atanh": mg.atanh, "BitwiseAnd": mg.bitwise_and,
    "BitwiseNot": mg.bitwise_invert, "BitwiseOr": mg.bitwise_or, "BitwiseXor": mg.bitwise_xor, "Ceil": mg.ceil,
    "Cos": mg.cos, "Cosh": mg.cosh, "Equal": mg.equal, "Erf": mg.erf, "Exp": mg.exp, "Expm1": mg.expm1,
    "Floor": mg.floor, "Greater": mg.greater, "GreaterOrEqual": mg.greater_equal, "IsNaN": mg.isnan, "Less": mg.less,
    "LessOrEqual": mg.less_equal, "Log1p": mg.log1p, "Mul": mg.multiply, "Neg": mg.negative,
    "Not": mg.logical_not, "Or": mg.logical_or, "Reciprocal": mg.reciprocal, "Relu": mg.relu, "Round": mg.round,
    "Sigmoid": mg.sigmoid, "Sign": mg.sign, "Sin": mg.sin, "Sinh": mg.sinh, "Softplus": mg.softplus, "Sqrt": mg.sqrt,
    "Sub": mg.subtract, "Tan": mg.tan, "Tanh": mg.tanh, "Where": mg.where, "Xor": mg.logical_xor,
}
# fmt: on
TRANSLATIONS.update(PLAIN)
TRANSLATIONS.update(
    Identity=lambda x: x,
    Cast=lambda x, *, to, saturate=1, round_mode="up": x.astype(dtype_of(to)),  # those two are only for float8
    CastLike=lambda x, like, *, saturate=1, round_mode="up": x.astype(like.dtype),
    Max=lambda *xs: reduce(mg.maximum, xs),
    Min=lambda *xs: reduce(mg.minimum, xs),
    Sum=lambda *xs: reduce(mg.add, xs),
    Mean=lambda *xs: reduce(mg.add, xs) / len(xs),
    Elu=lambda x, *, alpha: mg.elu(x, alpha),
    Selu=lambda x, *, alpha, gamma: gamma * mg.elu(x, alpha),
    Gelu=lambda x, *, approximate: mg.gelu(x, choose("approximate", approximate, {"none": False, "tanh": True})),
    LeakyRelu=lambda x, *, alpha: mg.leaky_relu(x, alpha),
    PRelu=lambda x, slope: mg.where(x < 0, x * slope, x),
    HardSigmoid=lambda x, *, alpha, beta: mg.clip(alpha * x + beta, 0, 1),
    Swish=lambda x: mg.silu(x),
    IsInf=lambda x, *, detect_negative, detect_positive: (
        mg.isinf(x) & mg.where(x < 0, bool(detect_negative), bool(detect_positive))
    ),
    BitShift=lambda x, y, *, direction: choose(
        "direction", direction, {"LEFT": mg.bitwise_left_shift, "RIGHT": mg.bitwise_right_shift}
    )(x, y),
)


@reads("Log")
def log(x: Node) -> Node:
    """Files spell `logsumexp` out in three ops, which overflow, and round the smaller terms away."""
    if type(x) is Sum and type(terms := x.inputs[0]) is Exp:
        return mg.logsumexp(terms.inputs[0], x.axes, x.keepdims)
    return mg.log(x)


@reads("Mod")
def mod(a: Node, b: Node, *, fmod: int) -> Node:
    """With `fmod`, the remainder has the sign of a, as in C."""
    if not fmod:
        return a % b
    if is_float(a.dtype):
        return mg.copysign(abs(a) % abs(b), a)
    rest = a % b
    return mg.where(mg.not_equal(rest, 0) & mg.logical_xor(a < 0, b < 0), rest - b, rest)


@reads("Div")
def divide(a: Node, b: Node) -> Node:
    """Integers round towards zero."""
    return a / b if is_float(a.dtype) else (a - mod(a, b, fmod=1)) // b


@reads("Pow")
def power(x: Node, y: Node) -> Node:
    exponent = literal(y)
    if y.shape == ():
        frozen(y)  # the slope of x² by its 2 is NaN wherever x is negative
    if y.shape == () and exponent is not None and (is_float(x.dtype) or (exponent >= 0 and not is_float(y.dtype))):
        return x**exponent
    return (x if is_float(x.dtype) else x.astype(np.float64)) ** y


@reads("Clip")
def clip(x: Node, min: Any = None, max: Any = None) -> Node:
    for bound, limited in ((min, mg.maximum), (max, mg.minimum)):
        if bound is not None:
            x = limited(x, frozen(bound) if isinstance(bound, Node) else bound)
    return x
