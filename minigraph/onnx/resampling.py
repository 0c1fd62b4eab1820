"""Translations of `interpolate` and adaptive pooling."""

import math

from minigraph.graph.dtypes import FLOAT32, FLOAT64, INT64, is_float
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.onnx.nodes import ABSENT, Length, Onnx, arange, integers, lengths, shape_from, translates
from minigraph.ops.arithmetic import clip, maximum, minimum
from minigraph.ops.elementwise import astype, widen
from minigraph.ops.gather import take
from minigraph.ops.logic import equal, where
from minigraph.ops.resampling import CUBIC, AdaptiveAvgPool, Interpolate, _far, _near
from minigraph.ops.rounding import floor
from minigraph.ops.views import expand_dims


def _scaled(length: Length, scale: float) -> Length:
    return (length.astype(FLOAT64) * scale).astype(INT64) if isinstance(length, Node) else math.floor(length * scale)


def _before_later_axes(positions: Node, x: Node, axis: int) -> Node:
    """With an axis of size 1 for each that x has after `axis`."""
    return expand_dims(positions, range(axis + 1 - len(x.known_shape), 0))


@translates(Interpolate)
def _interpolate(op: Interpolate, x: Node, *sizes: Node) -> Node:
    scales = op._for_each_axis(op.scales or (None,), x.known_shape)
    given = [_scaled(*each) for each in zip(lengths(x)[2:], scales)] if op.scales else shape_from(op.numbers, sizes)
    counts = op._for_each_axis(tuple(given), x.known_shape)
    result = widen(x) if is_float(x.dtype) else x
    if result.dtype == FLOAT32 and _is_resize(op):
        return _resize(op, result, counts).astype(op.dtype)
    for axis, (count, scale) in enumerate(zip(counts, scales), 2):
        result = _interpolated(op, result, axis, count, scale)
    return result.astype(op.dtype)


def _is_resize(op: Interpolate) -> bool:
    """Resize divides where PyTorch multiplies, so its nearest element is another unless both are exact."""
    if op.mode == "nearest":
        return bool(op.scales) and all(scale in (1, 2, 4, 8, 16, 32) for scale in op.scales)
    return op.align_corners or all(float(scale).is_integer() for scale in op.scales)


def _resize(op: Interpolate, x: Node, counts: tuple[Length, ...]) -> Node:
    if len(counts) == 1:  # onnxruntime would interpolate along all three axes
        return Onnx("Squeeze", _resize(op, expand_dims(x, 2), (1, *counts)), integers([2]))
    mode = "nearest" if op.mode == "nearest" else "cubic" if op.mode == "bicubic" else "linear"
    grid = "asymmetric" if op.mode == "nearest" else "align_corners" if op.align_corners else "half_pixel"
    settings = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": "floor", "cubic_coeff_a": CUBIC}
    return Onnx("Resize", x, ABSENT, ABSENT, integers([*lengths(x)[:2], *counts]), **settings)  # type: ignore[arg-type]


def _interpolated(op: Interpolate, x: Node, axis: int, count: Length, scale: float | None) -> Node:
    """As the op's own formula, but the sizes may be free."""
    length, dtype = lengths(x)[axis], FLOAT32 if op.mode == "nearest" else x.dtype
    if op.align_corners:
        step = astype(length - 1, dtype) / maximum(astype(count - 1, dtype), 1)
    else:
        step = astype(length, dtype) / astype(count, dtype) if scale is None else constant(1 / scale, dtype)
    new = arange(0, count).astype(dtype)

    def at(positions: Node) -> Node:
        return take(x, clip(positions.astype(INT64), 0, length - 1), axis)

    if op.mode == "nearest":
        return at(floor(new * step))
    source = new * step if op.align_corners else (new + 0.5) * step - 0.5
    source = source if op.mode == "bicubic" else where(equal(count, length), new, maximum(source, 0))
    left = floor(source)
    past = _before_later_axes(source - left, x, axis)
    if op.mode != "bicubic":
        return at(left) * (1 - past) + at(left + 1) * past
    weights = _far(past + 1), _near(past), _near(1 - past), _far(2 - past)
    first, *others = (at(left + offset) * weight for offset, weight in enumerate(weights, -1))
    return sum(others, first)


@translates(AdaptiveAvgPool)
def _adaptive_avg_pool(op: AdaptiveAvgPool, x: Node, *sizes: Node) -> Node:
    result = widen(x)
    for axis, count in enumerate(op._for_each_axis(tuple(shape_from(op.numbers, sizes)), x.known_shape), 2):
        if not isinstance(count, Node) and count == 1:
            result = result.mean(axis, keepdims=True)
            continue
        length, new = lengths(x)[axis], expand_dims(arange(0, count), 1)
        start, end = new * length // count, ((new + 1) * length - 1) // count + 1
        positions = start + arange(0, length // count + 2)
        inside, counts = (_before_later_axes(each, x, axis) for each in (positions < end, end - start))
        result = (where(inside, take(result, minimum(positions, length - 1), axis), 0) / counts).sum(axis + 1)
    return result.astype(op.dtype)
