"""Translations of arithmetic, logic and activations."""

import math
from functools import partial

import numpy as np

from minigraph.graph.dtypes import BOOL, FLOAT64, is_float
from minigraph.graph.leaves import literal
from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import TABLE, Onnx, asserted, translates
from minigraph.ops import activations, arithmetic, bits, logic, rounding, transcendental, trigonometry
from minigraph.ops.arithmetic import maximum
from minigraph.ops.checks import Check, InRange
from minigraph.ops.elementwise import Cast, Identity, widen
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.losses.binary import IsProbability
from minigraph.ops.losses.ctc import IsNoBlank
from minigraph.ops.losses.embeddings import IsTemperature
from minigraph.ops.markers import PrintValue
from minigraph.ops.matmul import Matmul
from minigraph.ops.random import HasChoice, IsChance
from minigraph.ops.transcendental import erf, exp, log, log1p, sqrt, tanh

COUNTERPARTS: dict[type[Op], str] = {
    arithmetic.Add: "Add",
    arithmetic.Subtract: "Sub",
    arithmetic.Multiply: "Mul",
    arithmetic.Divide: "Div",
    arithmetic.Negative: "Neg",
    arithmetic.Abs: "Abs",
    arithmetic.Sign: "Sign",
    arithmetic.Maximum: "Max",
    arithmetic.Minimum: "Min",
    transcendental.Power: "Pow",
    transcendental.Sqrt: "Sqrt",
    transcendental.Exp: "Exp",
    transcendental.Log: "Log",
    trigonometry.Sin: "Sin",
    trigonometry.Cos: "Cos",
    transcendental.Tanh: "Tanh",
    transcendental.Erf: "Erf",
    activations.Gelu: "Gelu",
    logic.Less: "Less",
    logic.LessEqual: "LessOrEqual",
    logic.Greater: "Greater",
    logic.GreaterEqual: "GreaterOrEqual",
    logic.Equal: "Equal",
    bits.And: "And",
    bits.Or: "Or",
    bits.Xor: "Xor",
    bits.Not: "Not",
    bits.BitwiseAnd: "BitwiseAnd",
    bits.BitwiseOr: "BitwiseOr",
    bits.BitwiseXor: "BitwiseXor",
    rounding.Floor: "Floor",
    rounding.Round: "Round",
    Matmul: "MatMul",
}


def _counterpart(operator: str, op: Op, *inputs: Node) -> Node:
    return Onnx(operator, *inputs, dtype=op.dtype)


TABLE.update({kind: partial(_counterpart, operator) for kind, operator in COUNTERPARTS.items()})


@translates(Identity, PrintValue)
def _identity(op: Op, x: Node) -> Node:
    return x


@translates(Cast)
def _cast(op: Op, x: Node) -> Node:
    return Onnx("Cast", x, dtype=op.dtype, to=op.dtype)


@translates(arithmetic.Square)
def _square(op: Op, x: Node) -> Node:
    return x * x


@translates(arithmetic.MultiplyOrZero)
def _multiply_or_zero(op: Op, weight: Node, x: Node) -> Node:
    return weight * x if literal(weight) else where(equal(weight, 0), 0, weight * x)


def _fmod(x: Node, y: Node) -> tuple[Node, Node]:
    """ONNX's remainder of floats, which has the sign of x, and where that is not the sign of y."""
    rest = Onnx("Mod", x, y, fmod=1)
    return rest, ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


@translates(arithmetic.Remainder)
def _remainder(op: Op, x: Node, y: Node) -> Node:
    if not is_float(op.dtype):
        return Onnx("Mod", x, y)
    rest, opposed = _fmod(x, y)
    return where(opposed, rest + y, rest)


@translates(arithmetic.FloorDivide)
def _floor_divide(op: Op, x: Node, y: Node) -> Node:
    if not is_float(op.dtype):
        return Onnx("Div", x - x % y, y)  # Div alone would round towards 0
    x, y = widen(x), widen(y)
    rest, opposed = _fmod(x, y)  # Floor(x / y) would make 1 // 0.1 ten
    return where(equal(y, 0), x / y, Onnx("Round", (x - rest) / y) - opposed).astype(op.dtype)


@translates(transcendental.Rsqrt)
def _rsqrt(op: Op, x: Node) -> Node:
    return Onnx("Reciprocal", sqrt(x))


@translates(transcendental.Expm1)
def _expm1(op: Op, x: Node) -> Node:
    x = widen(x)
    return (tanh(x / 2) * (exp(x) + 1)).astype(op.dtype)  # exp(x) − 1 would cancel near 0


@translates(transcendental.Log1p)
def _log1p(op: Op, x: Node) -> Node:
    x = widen(x)
    rounded = 1 + x
    lost = x - (rounded - 1)
    return (log(rounded) + where(abs(x) < 0.5, lost / rounded, 0)).astype(op.dtype)


@translates(transcendental.Log2, transcendental.Log10)
def _log_to_base(op: Op, x: Node) -> Node:
    base, x = 2 if isinstance(op, transcendental.Log2) else 10, widen(x)
    exponent = log(x) / math.log(base)
    whole = rounding.round(exponent)  # which the quotient may just miss
    return where(equal(base**whole, x), whole, exponent).astype(op.dtype)


@translates(transcendental.TanhSlope)
def _tanh_slope(op: Op, x: Node) -> Node:
    small = exp(-2 * abs(widen(x)))
    return (4 * small / arithmetic.square(1 + small)).astype(op.dtype)


@translates(activations.Sigmoid)
def _sigmoid(op: Op, x: Node) -> Node:
    """onnxruntime's Sigmoid is right only to about 1e-7, so it gives 0 for small probabilities."""
    small = exp(-abs(widen(x)))
    return (where(x < 0, small, 1) / (1 + small)).astype(op.dtype)


@translates(activations.Relu)
def _relu(op: Op, x: Node) -> Node:
    return Onnx("Relu", x) if is_float(op.dtype) else maximum(x, 0)


@translates(activations.Softplus)
def _softplus(op: Op, x: Node) -> Node:
    if op.dtype == FLOAT64:  # for which onnxruntime has no Softplus
        return maximum(x, 0) + log1p(exp(-abs(x)))
    return Onnx("Softplus", x)


@translates(activations.Logaddexp)
def _logaddexp(op: Op, x: Node, y: Node) -> Node:
    x, y = widen(x), widen(y)
    return (maximum(x, y) + log1p(exp(where(equal(x, y), 0, -abs(x - y))))).astype(op.dtype)


@translates(activations.Silu)
def _silu(op: Op, x: Node) -> Node:
    return arithmetic.MultiplyOrZero(activations.sigmoid(widen(x)), widen(x)).astype(op.dtype)


@translates(activations.GeluTanh)
def _gelu_tanh(op: activations.GeluTanh, x: Node) -> Node:
    if op.dtype == FLOAT64:  # for which onnxruntime has no Gelu
        return arithmetic.MultiplyOrZero(activations.sigmoid(x * (op.a + op.b * x * x)), x)
    return Onnx("Gelu", x, approximate="tanh")


@translates(activations.NormalCdf)
def _normal_cdf(op: Op, x: Node) -> Node:
    return (1 + erf(x / math.sqrt(2))) / 2


@translates(logic.NotEqual)
def _not_equal(op: Op, x: Node, y: Node) -> Node:
    return ~equal(x, y)


@translates(logic.IsFinite)
def _is_finite(op: Op, x: Node) -> Node:
    return abs(x) < np.inf


@translates(logic.Where)
def _where(op: Op, condition: Node, x: Node, y: Node) -> Node:
    if op.dtype == BOOL:  # for which onnxruntime has no Where
        return (condition & x) | (~condition & y)
    alpha = _leak(condition, x, y)
    if alpha and op.dtype != FLOAT64 and is_float(op.dtype):  # an attribute is a float32
        return Onnx("LeakyRelu", x, alpha=alpha)
    return Onnx("Where", condition, x, y, dtype=op.dtype)


def _leak(condition: Node, x: Node, y: Node) -> float | None:
    """The alpha of `leaky_relu`, if these are the inputs of the `where` that it builds."""
    if type(condition) is not logic.Greater or type(y) is not arithmetic.MultiplyOrZero:
        return None
    (tested, zero), (alpha, scaled) = condition.inputs, y.inputs
    return literal(alpha) if tested is x is scaled and literal(zero) == 0 and zero.shape == alpha.shape == () else None


@translates(InRange)
def _in_range(op: Op, x: Node, low: Node, high: Node, excused: Node) -> Node:
    inside = (x >= low) & (x < high)
    return asserted(excused | (inside & equal(x, Onnx("Floor", x)) if is_float(x.dtype) else inside))


@translates(IsProbability)
def _is_probability(op: Op, x: Node, mask: Node) -> Node:
    return asserted(~(not_equal(mask, 0) & ((x < 0) | (x > 1))))


@translates(IsChance, HasChoice, IsNoBlank, IsTemperature)
def _check(op: Check, *inputs: Node) -> Node:
    """The NumPy formulas of these hold only operators, which work on nodes too."""
    return asserted(op.numpy(*inputs))
