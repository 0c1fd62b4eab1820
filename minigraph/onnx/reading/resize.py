"""Resize, which has more ways to place and weigh its samples than `interpolate`."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from minigraph.graph.node import Node
from minigraph.onnx.reading import known, ops
from minigraph.onnx.reading.known import axis_of, is_number, larger, numbers, positions, rank, shape_of
from minigraph.onnx.reading.table import choose, reads
from minigraph.ops.elementwise import widen

# Where new element i lies among the old ones, given the scale and both sizes.
PLACES: dict[str, Callable[..., Node]] = {
    "asymmetric": lambda i, scale, old, new: i / scale,
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (i + 0.5 - new / 2) / scale + old / 2 - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: ops.where(new > 1, (i + 0.5) / scale - 0.5, 0),
    "align_corners": lambda i, scale, old, new: i * (old - 1) / larger(new - 1, 1),
}
ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "floor": ops.floor,
    "ceil": ops.ceil,
    "round_prefer_floor": lambda at: ops.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: ops.floor(at + 0.5),
}


@reads("Upsample")
def upsample(x: Node, scales: Any = None, *, mode: str) -> Node:
    y: Node = resize(x, None, scales, mode=mode, version=11)
    return y


@reads("Resize")
def resize(
    x: Node,
    roi: Any = None,  # only for tf_crop_and_resize, which is refused
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str,
    version: int,
    axes: Any = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
) -> Node:
    place = choose("coordinate_transformation_mode", coordinate_transformation_mode, PLACES)
    rounded = choose("nearest_mode", nearest_mode, ROUNDINGS)
    reach = choose("mode", mode, {"nearest": 0, "linear": 1, "cubic": 2})
    axes = range(rank(x)) if axes is None else [axis_of(x, axis) for axis in axes]
    olds = [shape_of(x)[axis] for axis in axes]
    if sizes is not None and sizes.shape != (0,):
        news = known.sizes(sizes, "sizes")
        factors = [_precise(new) / _precise(old) for new, old in zip(news, olds, strict=True)]
    else:
        factors = numbers(roi if version < 11 else scales, "scales")
        news = [_scaled(old, factor) for old, factor in zip(olds, factors, strict=True)]
    y = widen(x) if reach else x
    for axis, old, new, factor in zip(axes, olds, news, factors):
        if is_number(factor, 1):
            continue
        at = place(positions(new, 0, 1).astype("float64"), factor, _precise(old), _precise(new))
        if not reach:  # opset 10 rounds up where it shrinks
            at = ops.where(factor < 1, ops.ceil(at), ops.floor(at)) if version < 11 else rounded(at)
            y = _sample(y, at, axis)
            continue
        taps = [ops.floor(at) + offset for offset in range(1 - reach, 1 + reach)]
        weights = [1 - abs(tap - at) if reach == 1 else _cubic(abs(tap - at), cubic_coeff_a) for tap in taps]
        if exclude_outside:
            weights = [ops.where((tap >= 0) & (tap < old), weight, 0) for tap, weight in zip(taps, weights)]
            weights = [weight / reduce(ops.add, weights) for weight in weights]
        spread = [ops.expand_dims(weight.astype(y.dtype), range(1, rank(x) - axis)) for weight in weights]
        y = reduce(ops.add, [_sample(y, tap, axis) * weight for tap, weight in zip(taps, spread)])
    return y


def _precise(size: Any) -> Any:
    return size.astype("float64") if isinstance(size, Node) else float(size)


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, Node):
        return size if factor == 1 else ops.floor(size.astype("float32") * factor).astype("int64")
    return int(np.float32(size) * np.float32(factor))


def _sample(x: Node, at: Node, axis: int) -> Node:
    return ops.take(x, ops.clip(at.astype("int64"), 0, shape_of(x)[axis] - 1), axis)


def _cubic(d: Node, a: float) -> Node:
    """Keys's kernel, at distances up to 2."""
    return ops.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
