"""Translations of the ops that work on the bits of integers and of floats."""

import numpy as np

from minigraph.graph.dtypes import float_limits
from minigraph.graph.leaves import constant, literal
from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import Onnx, translates
from minigraph.ops.arithmetic import clip, maximum, sign
from minigraph.ops.bits import LeftShift, RightShift
from minigraph.ops.elementwise import widen
from minigraph.ops.logic import equal, isinf, isnan, where
from minigraph.ops.rounding import Copysign, Nextafter

UINT64 = np.dtype("uint64")


def shifted(x: Node, distance: Node, direction: str) -> Node:
    """ONNX shifts only unsigned integers, so zeros come in from either side."""
    unsigned = (Onnx("Cast", each, dtype=UINT64, to=UINT64) for each in (x, distance))
    return Onnx("Cast", Onnx("BitShift", *unsigned, direction=direction), dtype=x.dtype, to=x.dtype)


@translates(LeftShift, RightShift)
def _shift(op: Op, x: Node, distance: Node) -> Node:
    def by_zeros(x: Node, direction: str) -> Node:
        if literal(distance) in range(64):
            return shifted(x, distance, direction)
        return where((distance < 0) | (distance > 63), 0, shifted(x, distance & 63, direction))

    if isinstance(op, LeftShift):
        return by_zeros(x, "LEFT")
    signs = -(x < 0).astype(x.dtype)
    return by_zeros(x ^ signs, "RIGHT") ^ signs


@translates(Copysign)
def _copysign(op: Op, x: Node, y: Node) -> Node:
    """Only a division tells -0 from 0. And onnxruntime's Where would lose that sign, so the result is a product."""
    is_negative = (y < 0) | (1 / widen(y) < 0)
    return abs(x) * where(is_negative, constant(-1, op.dtype), constant(1, op.dtype))


@translates(Nextafter)
def _nextafter(op: Op, x: Node, y: Node) -> Node:
    """A step of five eighths of eps·|x| rounds to the neighbour. A small x is scaled, or its step would be rounded."""
    limits = float_limits(op.dtype)
    scale = where(abs(x) < 1, constant(2.0**60, op.dtype), constant(1, op.dtype))
    step = maximum(abs(x * scale) * (0.625 * float(limits.eps)), scale * constant(limits.smallest_subnormal, op.dtype))
    moved = (x * scale + sign(y - x) * step) / scale
    moved = where(isinf(x), clip(x, float(limits.min), float(limits.max)), moved)
    return where(equal(x, y) | isnan(y), y, moved)
