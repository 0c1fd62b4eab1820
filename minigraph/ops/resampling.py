"""Resizing (N, C, ...) arrays, one axis after another. The results are PyTorch's."""

import math
from typing import Any

from minigraph.graph.dtypes import FLOAT32, INT64, is_float
from minigraph.graph.errors import OptionError, ShapeError, check_choice, check_number
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, replaced
from minigraph.graph.sizes import computed
from minigraph.ops.arithmetic import clip, maximum, minimum
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.gather import take
from minigraph.ops.logic import where
from minigraph.ops.rounding import floor
from minigraph.ops.size import count_along, join_shape, split_shape
from minigraph.ops.windows import LAYOUTS

RANKS = {"nearest": None, "linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
CUBIC = -0.75  # the slope of Keys's kernel at 1


class Resampling(Composite):
    """To new sizes, which may be nodes made from `size`. One of them may stand for all axes."""

    linear_inputs = (0,)

    def __init__(self, x: Node, sizes: Any, rank: int | None) -> None:
        self.numbers, nodes = split_shape(sizes)
        super().__init__(x, *nodes)
        self.rank = rank

    def _for_each_axis(self, values: tuple[Any, ...], shape: Shape) -> tuple[Any, ...]:
        if len(shape) < 3 or self.rank not in (None, len(shape) - 2):
            raise ShapeError(f"the input must be {LAYOUTS.get(self.rank or 0, '(N, C, ...)')}")
        if len(values) not in (1, len(shape) - 2):
            raise ShapeError(f"{values} does not fit {len(shape) - 2} axes")
        return values * (len(shape) - 2) if len(values) == 1 else values

    def _new_sizes(self, shape: Shape) -> Shape:
        return self._for_each_axis(join_shape(self.numbers, self.inputs[1:]), shape)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape, sizes = input_shapes[0], self._new_sizes(input_shapes[0])
        if any(size is not None and size < 1 for size in (*shape[2:], *sizes)):
            raise ShapeError(f"cannot resize {shape[2:]} to {sizes}")
        return (*shape[:2], *sizes)

    def expand(self, x: Node, *sizes: Node) -> Node:
        result = widen(x) if is_float(x.dtype) else x
        for axis, count in reversed(list(enumerate(self.known_shape))[2:]):
            result = self._along(result, axis, count)
        return result.astype(x.dtype)

    def _along(self, x: Node, axis: int, count: int) -> Node:
        raise NotImplementedError


class Interpolate(Resampling):
    def __init__(self, x: Any, sizes: Any, scales: Any, mode: str, align_corners: bool) -> None:
        self.mode, self.align_corners = check_choice("mode", mode, list(RANKS)), bool(align_corners)
        if (sizes is None) == (scales is None):
            raise OptionError("interpolate needs either a size or a scale")
        if isinstance(sizes, float):
            raise OptionError(f"a size must be an integer, but got {sizes}: for a factor, pass scale={sizes}")
        if align_corners and mode == "nearest":
            raise OptionError("align_corners has no meaning for mode='nearest'")
        listed = [] if scales is None else scales if isinstance(scales, (list, tuple)) else [scales]
        self.scales = tuple(check_number("scale", scale, 0, ends="(]") for scale in listed)
        super().__init__(
            as_node(x) if mode == "nearest" else promote(x)[0], () if sizes is None else sizes, RANKS[mode]
        )

    def _new_sizes(self, shape: Shape) -> Shape:
        if not self.scales:
            return super()._new_sizes(shape)
        pairs = zip(shape[2:], self._for_each_axis(self.scales, shape))
        return tuple(None if size is None else computed(_scaled, size, scale) for size, scale in pairs)

    def _along(self, x: Node, axis: int, count: int) -> Node:
        length, dtype = x.known_shape[axis], FLOAT32 if self.mode == "nearest" else x.dtype
        if self.align_corners:  # `step` is the distance between two new elements, in old ones
            step = constant(length - 1, dtype) / maximum(constant(count - 1, dtype), 1)
        elif self.scales:
            step = constant(1 / self._for_each_axis(self.scales, x.known_shape)[axis - 2], dtype)
        else:
            step = constant(length, dtype) / constant(count, dtype)
        new = count_along(count).astype(dtype)

        def at(positions: Node) -> Node:
            return take(x, clip(positions.astype(INT64), 0, length - 1), axis)

        if self.mode == "nearest":
            return at(floor(new * step))
        if self.mode != "bicubic" and count == length:
            return x
        source = new * step if self.align_corners else (new + 0.5) * step - 0.5
        source = source if self.mode == "bicubic" else maximum(source, 0)
        left = floor(source)
        past = (source - left).reshape(replaced((1,) * len(x.known_shape), axis, count))
        if self.mode != "bicubic":
            return at(left) * (1 - past) + at(left + 1) * past
        weights = _far(past + 1), _near(past), _near(1 - past), _far(2 - past)
        first, *others = (at(left + offset) * weight for offset, weight in enumerate(weights, -1))
        return sum(others, first)


def _scaled(size: int, scale: float) -> int:
    return math.floor(size * scale)


def _near(distance: Node) -> Node:
    return ((CUBIC + 2) * distance - (CUBIC + 3)) * distance * distance + 1


def _far(distance: Node) -> Node:
    return ((CUBIC * distance - 5 * CUBIC) * distance + 8 * CUBIC) * distance - 4 * CUBIC


class AdaptiveAvgPool(Resampling):
    """New element i is the mean of the old ones from ⌊i·length/count⌋ up to ⌈(i + 1)·length/count⌉."""

    def _along(self, x: Node, axis: int, count: int) -> Node:
        length, rank = x.known_shape[axis], len(x.known_shape)
        if length % count == 0:
            return x.reshape(replaced(x.known_shape, axis, count, length // count)).mean(axis + 1)
        new = count_along(count, 0, 2, INT64)
        start, end = new * length // count, ((new + 1) * length - 1) // count + 1
        positions = start + count_along(length // count + 2, 1, 2, INT64)
        spread = replaced((1,) * rank, axis, count, -1)
        members = where((positions < end).reshape(spread), take(x, minimum(positions, length - 1), axis), 0)
        return (members / (end - start).reshape(spread)).sum(axis + 1)


def interpolate(
    x: Any, size: Any = None, scale: Any = None, mode: str = "nearest", align_corners: bool = False
) -> Node:
    """Resize all but the first two axes, by "nearest", "linear", "bilinear", "trilinear" or "bicubic"."""
    return Interpolate(x, size, scale, mode, align_corners)


def adaptive_avg_pool1d(x: Any, size: Any) -> Node:
    return AdaptiveAvgPool(promote(x)[0], size, 1)


def adaptive_avg_pool2d(x: Any, size: Any) -> Node:
    """Averages (N, C, H, W) images of any size down to `size`."""
    return AdaptiveAvgPool(promote(x)[0], size, 2)
