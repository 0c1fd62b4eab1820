"""A new array that differs from an old one in some places: `x.at[key].set(v)`, and sums by segment."""

import math
from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, INT64, Array, Dtype, is_float
from minigraph.graph.errors import DtypeError, ShapeError, check_choice, check_integer
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import answers
from minigraph.graph.shapes import Shape, check_stretches, same_shape
from minigraph.ops.arithmetic import maximum
from minigraph.ops.broadcast import all_batched, broadcast_to
from minigraph.ops.checks import checked_indices
from minigraph.ops.composite import Composite
from minigraph.ops.creation import asarray
from minigraph.ops.gather import ScatterAdd, as_indices, summable, take_rows
from minigraph.ops.indexing import Index, index
from minigraph.ops.logic import equal, isnan, where
from minigraph.ops.size import Iota, count_along, join_shape, split_shape


class ScatterMax(PureOp):
    """A matrix, in which row rows[i] is raised to at least values[i]. Ties share the gradient."""

    setting_names, combine = (), "max"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[2]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        values, rows, output_val[...] = input_vals
        np.maximum.at(output_val, rows, values)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        values, rows, old = self.inputs
        won, stayed = equal(values, take_rows(self, rows)) | isnan(values), equal(old, self) | isnan(old)
        share = output_grad / (ScatterAdd(won.astype(self.dtype), rows, old.known_shape[0]) + stayed)
        return [where(won, take_rows(share, rows), 0), None, where(stayed, share, 0)]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        """Each sample has a stretch of rows to itself."""
        values, rows, old = all_batched(inputs, batched)
        samples, count, width = old.known_shape
        own = (rows + count_along(samples, 0, 2, INT64) * count).reshape(-1)
        return ScatterMax(values.reshape(-1, width), own, old.reshape(-1, width)).reshape(old.shape)


class Updated(Composite):
    """x, with values set, added or compared at `places`, which count its elements in C order.

    A key that leaves the last axes `whole` changes rows of that width, and only the first place of each is read.
    """

    setting_names = ("how", "whole")

    def __init__(self, x: Node, values: Node, places: Node, how: str, whole: int) -> None:
        super().__init__(x, values, places)
        self.how, self.whole = check_choice("how", how, ["set", "add", "max", "min"]), check_integer("whole", whole, 0)
        self.name = f"at_{how}"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        check_stretches(input_shapes[1], input_shapes[2])
        return input_shapes[0]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[0].shape

    def expand(self, x: Node, values: Node, places: Node) -> Node:
        if 0 in places.known_shape:
            return x
        width, total = math.prod(x.known_shape[len(x.known_shape) - self.whole :]), math.prod(x.known_shape)
        old, new = summable(x).reshape(-1, width), broadcast_to(summable(values), places.shape).reshape(-1, width)
        rows = checked_indices(places.reshape(-1, width)[:, 0] // width, 0, total // width, "row").astype(INT64)
        if self.how == "add":
            result = old + ScatterAdd(new, rows, total // width)
        elif self.how == "set":  # of several values for one place the last wins, as in NumPy
            nobody = broadcast_to(constant(-1, INT64), (total // width, 1))
            last = ScatterMax(count_along(rows.known_shape[0], 0, 2, INT64), rows, nobody)
            result = where(last < 0, old, take_rows(new, maximum(last.reshape(-1), 0)))
        else:
            turned = (lambda each: each) if self.how == "max" else _reversed
            result = turned(ScatterMax(turned(new), rows, turned(old)))
        return result.reshape(x.shape).astype(x.dtype)


def _reversed(x: Node) -> Node:
    """Numbers in the opposite order. The smallest integer has no negative."""
    return -x if is_float(x.dtype) else -1 - x


class Places(Composite):
    """0, 1, 2, ... in the shape of x."""

    setting_names, value_input_count = (), 0

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, x: Node) -> Node:
        return Iota(x.known_shape, INT64)


class At:
    """What `x.at` and `x.at[key]` are. The key is any that x can be indexed with."""

    def __init__(self, x: Node, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._x, key)

    def set(self, values: Any) -> Node:
        """Where an index repeats, its last value counts."""
        return self._updated(values, "set")

    def add(self, values: Any) -> Node:
        return self._updated(values, "add")

    def max(self, values: Any) -> Node:
        return self._updated(values, "max")

    def min(self, values: Any) -> Node:
        return self._updated(values, "min")

    def _updated(self, values: Any, how: str) -> Node:
        x, places = self._x, index(Places(self._x), self._key)
        if isinstance(values, Node) and is_float(values.dtype) and not is_float(x.dtype):
            raise DtypeError(
                f"{describe(values)} is {values.dtype}, which {describe(x)}, {x.dtype}, cannot hold: cast one"
            )
        whole = _whole_axes(places) if isinstance(places.inputs[0], Places) else 0
        return Updated(x, asarray(values, x.dtype), places, how, whole)


def _whole_axes(places: Index) -> int:
    """How many of the last axes a key is known to leave as they are."""
    entries = [entry for entry in places.key if entry is not None]
    while entries and entries[-1] in (..., slice(None)):
        entries.pop()
    return 0 if places.inputs[0].ndim is None or ... in entries else places.inputs[0].ndim - len(entries)


class SegmentSum(Composite):
    linear_inputs = (0,)

    def __init__(self, x: Any, ids: Any, count: Any) -> None:
        self.numbers, sizes = split_shape([count if isinstance(count, Node) else check_integer("n", count, 0)])
        x = as_node(x)
        super().__init__(x.astype(INT64) if x.dtype == BOOL else x, as_indices(ids), *sizes)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, ids = input_shapes[:2]
        same_shape(ids, x[: len(ids)], "the ids and the first axes of the values")
        (count,) = join_shape(self.numbers, self.inputs[2:])
        if count is not None and count < 0:
            raise ShapeError(f"there cannot be {count} segments")
        return (count, *x[len(ids) :])

    def expand(self, x: Node, ids: Node, *sizes: Node) -> Node:
        count, *rest = self.with_inputs([x, ids, *sizes]).known_shape
        rows = checked_indices(ids, 0, count, "id").reshape(-1)
        return ScatterAdd(x.reshape(rows.known_shape[0], math.prod(rest)), rows, count).reshape(count, *rest)


def segment_sum(x: Any, ids: Any, n: Any) -> Node:
    """Row i of the result is the sum of the rows of x whose id is i."""
    return SegmentSum(x, ids, n)


answers(at=At)
