"""Whole numbers, signs, and neighbouring floats."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, float_limits, is_float, is_narrow
from minigraph.graph.errors import check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.ops.arithmetic import abs, clip, maximum, sign
from minigraph.ops.elementwise import Elementwise, promote, stop_gradient, widen
from minigraph.ops.logic import equal, isfinite, isnan, where


class Step(Elementwise):
    """A function that is flat between its jumps."""

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None] * len(self.inputs)


class Floor(Step):
    numpy = np.floor
    kernel = "mg_floor(x)"


class Round(Step):
    """A half goes to the even neighbour."""

    numpy = np.rint
    kernel = "mg_rint(x)"


class Copysign(Elementwise):
    numpy = np.copysign
    kernel = "mg_copysign(x, y)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * sign(self.inputs[0]) * sign(self), None]


class Nextafter(Elementwise):
    numpy = np.nextafter
    kernel = "mg_nextafter(x, y)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad, None]


@numpy_function
def floor(x: Any) -> Node:
    x = as_node(x)
    return Floor(x) if is_float(x.dtype) else x


@numpy_function
def ceil(x: Any) -> Node:
    x = as_node(x)
    return -Floor(-x) if is_float(x.dtype) else x


@numpy_function
def trunc(x: Any) -> Node:
    x = as_node(x)
    return where(x < 0, ceil(x), floor(x))


@numpy_function
def round(x: Any, decimals: int = 0) -> Node:
    x = as_node(x)
    if check_integer("decimals", decimals) >= 0 and not is_float(x.dtype):
        return as_node(x)
    if decimals == 0:
        return Round(x)
    wide, unit = x.astype(FLOAT64), 10.0 ** np.abs(decimals)
    rounded = Round(wide * unit) / unit if decimals > 0 else Round(wide / unit) * unit
    return where(isfinite(rounded), rounded.astype(x.dtype), stop_gradient(x))


@numpy_function
def copysign(x1: Any, x2: Any) -> Node:
    return Copysign(x1, x2)


@numpy_function
def signbit(x: Any) -> Node:
    return Copysign(1, x) < 0


@numpy_function
def nextafter(x1: Any, x2: Any) -> Node:
    x, y = promote(x1, x2)
    if not is_narrow(x.dtype):
        return Nextafter(x, y)
    # The next float32 would round back to x. Five eighths of eps·|x| round to the neighbour, wherever x lies.
    limits, wide = float_limits(x.dtype), widen(x)
    step = maximum(abs(wide) * (0.625 * float(limits.eps)), float(limits.smallest_subnormal))
    moved = wide + stop_gradient(sign(widen(y) - wide) * step)
    largest = float(limits.max)
    return where(equal(x, y), x, where(isfinite(x) | isnan(y), moved, clip(wide, -largest, largest)).astype(x.dtype))
