"""Translations of the circular and hyperbolic functions. In float64, onnxruntime has only Sin, Cos and Tanh."""

import math
from collections.abc import Callable

import numpy as np

from minigraph.graph.dtypes import FLOAT32, FLOAT64
from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import Onnx, translates
from minigraph.ops import trigonometry
from minigraph.ops.arithmetic import clip, maximum, minimum, sign, square
from minigraph.ops.elementwise import widen
from minigraph.ops.logic import equal, isinf, where
from minigraph.ops.rounding import copysign, signbit
from minigraph.ops.transcendental import exp, log, log1p, sqrt, tanh
from minigraph.ops.trigonometry import atan, cos, cosh, sin

HUGE = 1e30  # beside which 1 is lost, and whose square a float64 holds


def _cosh(x: Node) -> Node:
    root = exp(abs(x) / 2)  # exp(x) would overflow before its half does
    return root / 2 * root + exp(-abs(x)) / 2


def _atan(x: Node) -> Node:
    """The angle in float32, and the tangent of what is missing, which is as good as that small angle itself."""
    x = clip(x, -HUGE, HUGE)
    rough = atan(x.astype(FLOAT32)).astype(FLOAT64)
    across, up = cos(rough), sin(rough)
    return rough + (x * across - up) / (across + x * up)


def _asinh(x: Node) -> Node:
    size = abs(x)
    return sign(x) * where(size > HUGE, log(size) + math.log(2), log1p(size + x * x / (1 + sqrt(1 + x * x))))


IN_FLOAT64: dict[type[Op], Callable[[Node], Node]] = {
    trigonometry.Tan: lambda x: sin(x) / cos(x),
    trigonometry.Asin: lambda x: atan(x / sqrt((1 - x) * (1 + x))),
    trigonometry.Acos: lambda x: 2 * atan(sqrt((1 - x) / (1 + x))),
    trigonometry.Atan: _atan,
    trigonometry.Sinh: lambda x: tanh(x) * cosh(x),
    trigonometry.Cosh: _cosh,
    trigonometry.Asinh: _asinh,
    trigonometry.Acosh: lambda x: where(x > HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))),
    trigonometry.Atanh: lambda x: sign(x) * log1p(2 * abs(x) / (1 - abs(x))) / 2,
}


@translates(*IN_FLOAT64)
def _function(op: Op, x: Node) -> Node:
    return IN_FLOAT64[type(op)](x) if op.dtype == FLOAT64 else Onnx(op.op_type, x)


@translates(trigonometry.Hypot)
def _hypot(op: Op, x: Node, y: Node) -> Node:
    x, y = abs(widen(x)), abs(widen(y))
    large = maximum(x, y)
    length = large * sqrt(1 + square(minimum(x, y) / large))
    return where(isinf(x) | isinf(y), np.inf, where(equal(large, 0), 0, length)).astype(op.dtype)


@translates(trigonometry.Atan2)
def _atan2(op: Op, up: Node, across: Node) -> Node:
    up, across = widen(up), widen(across)
    angle = atan(where(equal(abs(up), abs(across)), sign(abs(up)), abs(up / across)))  # 0/0 and ∞/∞ are no slopes
    return copysign(where(signbit(across), math.pi - angle, angle), up).astype(op.dtype)
