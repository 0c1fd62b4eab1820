"""The norms of vectors and matrices, which do not overflow, and whose gradient at 0 is 0."""

import math
import numbers
from typing import Any

from minigraph.graph.errors import OptionError, ShapeError
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Axes, Shape, normal_axes
from minigraph.ops.arithmetic import abs, square
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, stop_gradient, widen
from minigraph.ops.linalg import eigh
from minigraph.ops.logic import isfinite, not_equal, where
from minigraph.ops.moments import root, scale_of
from minigraph.ops.reductions import OverAxes
from minigraph.ops.views import moveaxis

_OF_MATRICES = (None, "fro", 1, -1, 2, math.inf, -math.inf)


class Norm(OverAxes, Composite):
    setting_names = ("axes", "keepdims", "order")  # type: ignore[assignment]

    def __init__(self, x: Any, order: Any, axis: Axes, keepdims: bool) -> None:
        super().__init__(promote(x)[0], axis, keepdims)
        if order not in (None, "fro") and not (isinstance(order, numbers.Real) and order == order):
            raise OptionError(f"ord must be a number, 'fro' or None, but got {order!r}")
        self.order = float(order) if isinstance(order, numbers.Real) else order

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        count = len(normal_axes(self.axes, len(input_shapes[0])))
        if self.order is not None and (count not in (1, 2) or (count, self.order) == (1, "fro")):
            raise ShapeError(f"ord={self.order!r} is no norm over {count} axes")
        if count == 2 and self.order not in _OF_MATRICES:
            raise OptionError(f"the ord of a matrix norm must be one of {_OF_MATRICES}, but got {self.order!r}")
        return super().infer_shape(input_shapes)

    def expand(self, x: Node) -> Node:
        if 0 in x.known_shape:
            return broadcast_to(constant(0, x.dtype), self.infer_shape([x.known_shape]))
        axes = tuple(range(len(x.known_shape))) if self.axes is None else self.axes
        if self.order in (None, "fro") or (self.order, len(axes)) == (2, 1):
            scale = scale_of(widen(x), axes, scales_up=True)
            found = root(square(widen(x) * scale).sum(axes, keepdims=True)) / scale
        else:
            found = (_of_vectors if len(axes) == 1 else _of_matrices)(widen(x), self.order, *axes)
        return self._drop_axes(found.astype(x.dtype), x)


def _of_vectors(x: Node, order: float, axis: int) -> Node:
    sizes = abs(x)
    if order in (0, 1):
        return (sizes if order else not_equal(x, 0)).sum(axis, keepdims=True)
    extreme = sizes.max(axis, keepdims=True) if order > 0 else sizes.min(axis, keepdims=True)
    if math.isinf(order):
        return extreme
    unit = stop_gradient(extreme)
    powers = where(not_equal(x, 0), (sizes / unit) ** order, 0)
    return where((unit > 0) & isfinite(unit), unit * powers.sum(axis, keepdims=True) ** (1 / order), extreme)


def _of_matrices(x: Node, order: float, rows: int, columns: int) -> Node:
    if order == 2:  # the largest singular value
        scale = scale_of(x, (rows, columns), scales_up=True)
        matrices = moveaxis(x * scale, (rows, columns), (-2, -1))
        return root(eigh(matrices.mT @ matrices).eigenvalues[..., -1]).reshape(scale.shape) / scale
    summed, compared = (columns, rows) if math.isinf(order) else (rows, columns)
    sums = abs(x).sum(summed, keepdims=True)
    return sums.max(compared, keepdims=True) if order > 0 else sums.min(compared, keepdims=True)


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Node:
    """As NumPy's. One axis gives a vector norm and two a matrix norm. By default it is √Σx² over all."""
    return Norm(x, ord, axis, keepdims)
