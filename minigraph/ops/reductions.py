"""Ops that combine the elements along some axes."""

from typing import Any, ClassVar

import numpy as np

from minigraph.graph.dtypes import FLOAT64, INT64, Array, Dtype, is_float, is_narrow, widened
from minigraph.graph.errors import ShapeError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Axes, Shape, as_axes, normal_axes
from minigraph.ops.arithmetic import square
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import in_dtype, promote, widen
from minigraph.ops.indexing import along
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.size import count_along, size
from minigraph.ops.views import expand_dims


class OverAxes(PureOp):
    """The shape rule that all reductions share."""

    setting_names = ("axes", "keepdims")
    _needs_elements: ClassVar[bool] = False

    def __init__(self, x: Any, axis: Axes = None, keepdims: bool = False) -> None:
        super().__init__(as_node(x))
        self.axes, self.keepdims = as_axes(axis), bool(keepdims)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape = input_shapes[0]
        axes = normal_axes(self.axes, len(shape))
        if self._needs_elements and any(shape[axis] == 0 for axis in axes):
            raise ShapeError(f"an empty axis has no {self.name}")
        return tuple(1 if i in axes else n for i, n in enumerate(shape) if self.keepdims or i not in axes)

    def shape_without_ranks(self) -> Shape | None:
        return () if self.axes is None and not self.keepdims else None

    def _aligned(self, result: Node) -> Node:
        """A node of the result's shape, with the reduced axes put back so that it broadcasts against x."""
        return result if self.keepdims or self.axes is None else expand_dims(result, self.axes)

    def _drop_axes(self, kept: Node, x: Node) -> Node:
        return kept.reshape(self.infer_shape([x.known_shape]))


class Reduce(OverAxes):
    """A reduction that backends run. `combine` names it, and `identity` is its result for no elements."""

    ufunc: ClassVar[Any]
    combine: ClassVar[str]
    identity: ClassVar[float]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        x = widened(input_vals[0])
        wide = x.dtype if self._needs_elements else FLOAT64 if is_float(self.dtype) else self.dtype
        output_val[...] = self.ufunc.reduce(x, self.axes, wide, keepdims=self.keepdims)

    def expand(self, x: Node) -> Node | None:
        """Backends see one form: sorted axes that are kept, and an input of the result's dtype."""
        axes = normal_axes(self.axes, len(x.known_shape))
        if self.keepdims and axes == self.axes and x.dtype == self.dtype:
            return None
        kept = type(self)(x.astype(self.dtype), axes, keepdims=True)
        kept._role = self._role
        return self._drop_axes(kept, x)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return type(self)(inputs[0], [axis + 1 for axis in self.axes or ()], keepdims=True)


class Sum(Reduce):
    ufunc: ClassVar[Any] = np.add
    combine, identity = "sum", 0
    linear_inputs: ClassVar[tuple[int, ...]] = (0,)
    moves: ClassVar[str | None] = "all"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[0] if is_float(input_dtypes[0]) else INT64

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [BroadcastLike(self._aligned(output_grad), self.inputs[0])]


class Prod(Sum):
    ufunc, combine, identity = np.multiply, "prod", 1
    linear_inputs, moves = (), None

    def gradient(self, output_grad: Node) -> list[Node | None]:
        # Each element's slope is the product of the others. Dividing by it fails at 0, so the zeros are
        # multiplied apart, by a polynomial in them that also has the right higher derivatives.
        x = self.inputs[0]
        is_zero = equal(x, 0)
        nonzero, zeros = where(is_zero, 1, x), where(is_zero, x, 0)

        def of_others(values: Node) -> Node:
            return sum(values, self.axes, keepdims=True) - values

        count, total = of_others(is_zero.astype(INT64)), of_others(zeros)
        of_two = where(equal(count, 2), (square(total) - of_others(square(zeros))) / 2, 0)
        other_zeros = where(equal(count, 0), 1, where(equal(count, 1), total, of_two))
        wide = nonzero.astype(FLOAT64)  # the whole product may leave a range that the others' stays in
        return [self._aligned(output_grad) * (prod(wide, self.axes, keepdims=True) / wide * other_zeros)]


class Max(Reduce):
    """The largest element, or NaN if there is one. Ties share the gradient."""

    ufunc: ClassVar[Any] = np.maximum
    combine, identity, moves = "max", -np.inf, "some"
    _needs_elements = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        chosen = equal(x, self._aligned(self)) | not_equal(x, x)
        ties = sum(widen(chosen.astype(x.dtype)), self.axes, keepdims=True)
        return [where(chosen, self._aligned(output_grad) / ties, 0)]


class Min(Max):
    ufunc, combine, identity = np.minimum, "min", np.inf


class MaxSkippingNan(Max):
    """The largest element but for NaN, held constant: a shift that keeps exponentials from overflowing."""

    ufunc, combine = np.fmax, "fmax"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]


class Mean(OverAxes, Composite):
    linear_inputs, moves = (0,), "all"

    def expand(self, x: Node) -> Node:
        return (sum(widen(x), self.axes, self.keepdims) / size(x, self.axes)).astype(x.dtype)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        return [BroadcastLike(self._aligned(widen(output_grad)) / size(x, self.axes), x)]


class Argmax(OverAxes, Composite):
    """The position of the first largest element, or of the first NaN."""

    _needs_elements = True
    extreme: ClassVar[type[Max]] = Max

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def expand(self, x: Node) -> Node:
        if self.axes is None:
            return self._drop_axes(type(self)(x.reshape(-1), 0), x)
        (axis,) = self.axes
        chosen = equal(x, self.extreme(x, axis, keepdims=True)) | not_equal(x, x)
        positions = where(chosen, count_along(x.known_shape[axis], axis, len(x.known_shape)), x.known_shape[axis])
        return self._drop_axes(min(positions, axis, keepdims=True).astype(INT64), x)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]


class Argmin(Argmax):
    extreme = Min


class Cumsum(PureOp):
    setting_names, linear_inputs = ("axis",), (0,)
    moves = "all"

    def __init__(self, x: Node, axis: int) -> None:
        super().__init__(x if is_float(x.dtype) else x.astype(INT64))
        self.axis = check_integer("axis", axis)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        normal_axes([self.axis], len(input_shapes[0]))
        return input_shapes[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = np.cumsum(input_vals[0], self.axis, np.float64 if is_float(self.dtype) else INT64)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        backwards = along(self.axis, slice(None, None, -1))
        return [Cumsum(output_grad[backwards], self.axis)[backwards]]

    def expand(self, x: Node) -> Node | None:
        return Cumsum(widen(x), self.axis).astype(x.dtype) if is_narrow(x.dtype) else None

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return Cumsum(inputs[0], self.axis + (self.axis >= 0))


@numpy_function
def sum(a: Any, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None) -> Node:
    return in_dtype(Sum(in_dtype(a, dtype), axis, keepdims), dtype)


@numpy_function
def prod(a: Any, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None) -> Node:
    return in_dtype(Prod(in_dtype(a, dtype), axis, keepdims), dtype)


@numpy_function
def max(a: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return Max(a, axis, keepdims)


@numpy_function
def min(a: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return Min(a, axis, keepdims)


@numpy_function
def mean(a: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return Mean(promote(a)[0], axis, keepdims)


@numpy_function
def argmax(a: Any, axis: int | None = None, keepdims: bool = False) -> Node:
    return Argmax(a, None if axis is None else check_integer("axis", axis), keepdims)


@numpy_function
def argmin(a: Any, axis: int | None = None, keepdims: bool = False) -> Node:
    return Argmin(a, None if axis is None else check_integer("axis", axis), keepdims)


@numpy_function
def cumsum(a: Any, axis: int | None = None) -> Node:
    return Cumsum(as_node(a).reshape(-1), 0) if axis is None else Cumsum(as_node(a), axis)
