"""Sorting and searching. Equal elements keep their order, and NaN counts as the largest."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, INT64, Array, Dtype, is_float
from minigraph.graph.errors import ShapeError, check_choice, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, check_rank, normal_axis, replaced
from minigraph.graph.sizes import computed
from minigraph.ops.arithmetic import minimum
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import Elementwise, promote
from minigraph.ops.gather import Gather, take, take_along_axis
from minigraph.ops.logic import where
from minigraph.ops.views import moveaxis


class SortKey(Elementwise):
    """An integer for each float64, in the same order, so that a backend need only sort integers."""

    kernel = "mg_sort_key(x)"

    @staticmethod
    def numpy(x: Array) -> Array:
        size = np.asarray(np.abs(x)).view(INT64)
        return np.where(x != x, 0x7FF8 << 48, np.where(x < 0, -size, size))

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64


def _keys(x: Node) -> Node:
    return SortKey(x.astype(FLOAT64)) if is_float(x.dtype) else x.astype(INT64)


class SmallestFirst(PureOp):
    """The positions of the `count` smallest int64 keys along the last axis, in order."""

    setting_names = ()

    def __init__(self, keys: Node, count: int) -> None:
        super().__init__(keys)
        self.count = count

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return replaced(input_shapes[0], -1, self.count)

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = np.argsort(input_vals[0], kind="stable")[..., : self.count]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return self.with_inputs(inputs)


class Argsort(Composite):
    """With a `count`, only the first positions, which takes less time."""

    setting_names = ("axis", "descending", "count")

    def __init__(self, x: Node, axis: int, descending: bool, count: int | None) -> None:
        super().__init__(x)
        self.axis, self.descending = check_integer("axis", axis), bool(descending)
        self.count = None if count is None else check_integer("k", count, 0)
        self.name = "argsort" if count is None else "top_k_indices"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        length = input_shapes[0][normal_axis(self.axis, len(input_shapes[0]))]
        if self.count is not None and length is not None and self.count > length:
            raise ShapeError(f"cannot choose {self.count} of {length} elements")
        return replaced(input_shapes[0], self.axis, length if self.count is None else self.count)

    def expand(self, x: Node) -> Node:
        keys = _keys(moveaxis(x, self.axis, -1))
        count = x.known_shape[self.axis] if self.count is None else self.count
        return moveaxis(SmallestFirst(-1 - keys if self.descending else keys, count), -1, self.axis)


class Searchsorted(Composite):
    """How many elements of a sorted vector come before each value."""

    setting_names = ("side",)

    def __init__(self, table: Any, values: Any, side: str) -> None:
        super().__init__(table, values)
        self.side = check_choice("side", side, ["left", "right"])

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        check_rank(input_shapes[0], 1, "the sorted array")
        return input_shapes[1]

    def expand(self, table: Node, values: Node) -> Node:
        """A binary search, which finds the answer bit by bit."""
        (length,), shape = table.known_shape, values.shape
        if table.dtype.kind != "i" or values.dtype.kind != "i":
            table, values = table.astype(FLOAT64), values.astype(FLOAT64)
        keys = _keys(values).reshape(-1)
        count = zeros_like(keys)
        for bit in reversed(range(computed(int.bit_length, length))):
            more = count + 2**bit
            last = _keys(Gather(table, minimum(more, length) - 1, 0))
            count = where((more <= length) & (last < keys if self.side == "left" else last <= keys), more, count)
        return count.reshape(shape)


@numpy_function
def argsort(x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool = True, kind: Any = None) -> Node:
    """It is always stable, whatever `stable` and NumPy's `kind` allow."""
    return Argsort(as_node(x).reshape(-1) if axis is None else x, axis or 0, descending, None)


@numpy_function
def sort(x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool = True, kind: Any = None) -> Node:
    x = as_node(x)
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


def top_k(x: Any, k: int, axis: int = -1) -> tuple[Node, Node]:
    """The k largest values, largest first, and their positions."""
    x = as_node(x)
    positions = Argsort(x, axis, True, check_integer("k", k, 0))
    return take_along_axis(x, positions, axis), positions


@numpy_function
def searchsorted(x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Node:
    if is_float(as_node(x1).dtype) and is_float(as_node(x2).dtype):  # a bare number is rounded as the table was
        x1, x2 = promote(x1, x2)
    return Searchsorted(x1 if sorter is None else take(x1, sorter, 0), x2, side)
