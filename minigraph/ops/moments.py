"""Mean and variance, in two passes that neither cancel nor overflow."""

from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.dtypes import Dtype
from minigraph.graph.errors import OptionError, check_number
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Axes
from minigraph.ops.arithmetic import maximum, square
from minigraph.ops.elementwise import astype, promote, stop_gradient, widen
from minigraph.ops.logic import equal, where
from minigraph.ops.size import size
from minigraph.ops.transcendental import rsqrt, sqrt


class Moments(NamedTuple):
    mean: Node
    scale: Node  # a power of two, which is 1 unless the squares would leave the dtype's range
    centered: Node  # (x − mean)·scale
    scaled_variance: Node

    @classmethod
    def of(cls, x: Node, axes: Axes, scales_up: bool = False) -> "Moments":
        """The first pass finds a rough mean. The second finds its error too, so a constant x is centered exactly."""
        shares = stop_gradient(x) * (1 / size(x, axes).astype(x.dtype))
        rough = shares.sum(axes, keepdims=True)
        scale = _scale_for(abs(shares).sum(axes, keepdims=True), scales_up)
        near = x * scale - rough * scale
        error = near.mean(axes, keepdims=True)
        variance = square(near).mean(axes, keepdims=True) - square(error)
        return cls(rough + error / scale, scale, near - error, where(variance < 0, 0, variance))

    @property
    def variance(self) -> Node:
        return self.scaled_variance / self.scale / self.scale


def _scale_for(typical: Node, scales_up: bool) -> Node:
    top, scale = np.finfo(typical.dtype).maxexp, astype(1, typical.dtype)
    for limit, shift in [(0.3, 0.4), (0.7, 0.8)]:  # as shares of the largest exponent
        scale = where(typical > 2.0 ** int(limit * top), 2.0 ** -int(shift * top), scale)
    return where(typical < 2.0 ** -int(0.3 * top), 2.0 ** int(0.6 * top), scale) if scales_up else scale


def standardized(x: Node, axes: Axes, eps: float) -> tuple[Node, Node]:
    """(x − mean)/√(variance + eps), and 1/√(variance + eps)."""
    _, scale, centered, variance = Moments.of(x, axes, scales_up=eps < 1e-24)  # or eps outweighs what would underflow
    scale = where(equal(variance, 0) & (scale < 1), 1, scale)  # for a constant x, eps must not be scaled down to 0
    factor = rsqrt(variance + scale * eps * scale)
    return centered * factor, factor * scale


def _spread(a: Any, axis: Axes, ddof: float, correction: float | None, scales_up: bool) -> tuple[Node, Node, Dtype]:
    """The variance of a·scale, that scale, and the result's dtype. `correction` is the Array API's name for `ddof`."""
    if ddof and correction is not None:
        raise OptionError("ddof and correction mean the same: give one of them")
    (x,) = promote(a)
    moments, count = Moments.of(widen(x), axis, scales_up), size(x, axis).astype(widen(x).dtype)
    freedom = maximum(count - check_number("ddof", ddof if correction is None else correction), 0)
    return moments.scaled_variance * (count / freedom), moments.scale, x.dtype


@numpy_function
def var(a: Any, axis: Axes = None, ddof: float = 0, keepdims: bool = False, *, correction: float | None = None) -> Node:
    scaled, scale, dtype = _spread(a, axis, ddof, correction, scales_up=False)
    variance = scaled / scale / scale
    return (variance if keepdims else variance.sum(axis)).astype(dtype)


@numpy_function
def std(a: Any, axis: Axes = None, ddof: float = 0, keepdims: bool = False, *, correction: float | None = None) -> Node:
    """Where all elements are equal, its gradient is 0."""
    scaled, scale, dtype = _spread(a, axis, ddof, correction, scales_up=True)
    deviation = root(scaled) / scale
    return (deviation if keepdims else deviation.sum(axis)).astype(dtype)


def root(x: Node) -> Node:
    """√x for a sum of squares, whose gradient at 0 would be 0·∞."""
    return where(x > 0, sqrt(x), x)


def scale_of(x: Node, axes: Axes, scales_up: bool) -> Node:
    """A power of two that keeps the squares of x·scale within the dtype's range."""
    return _scale_for((abs(stop_gradient(x)) * (1 / size(x, axes).astype(x.dtype))).sum(axes, keepdims=True), scales_up)
