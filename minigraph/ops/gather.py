"""Reading elements by indices that are nodes, and adding them back."""

import math
from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT64, Array, Dtype, as_dtype, is_float, widened
from minigraph.graph.errors import DtypeError, ShapeError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, Sizes, broadcast, c_strides, check_rank, normal_axis, product, replaced
from minigraph.ops.arithmetic import Add, maximum
from minigraph.ops.broadcast import all_batched, broadcast_to
from minigraph.ops.checks import checked_indices
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import widen
from minigraph.ops.logic import equal, where
from minigraph.ops.size import count_along
from minigraph.ops.views import expand_dims, moveaxis


class Gather(PureOp):
    """NumPy's take_along_axis, for indices that are known to be in range."""

    setting_names, linear_inputs = ("axis",), (0,)
    moves = "some"

    def __init__(self, x: Node, indices: Node, axis: int) -> None:
        super().__init__(x, indices)
        self.axis = normal_axis(axis, len(x.known_shape))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return broadcast(replaced(input_shapes[0], self.axis, 1), input_shapes[1])

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        if output_val.size:
            output_val[...] = np.take_along_axis(input_vals[0], input_vals[1], self.axis)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [ScatterAlong(output_grad, self.inputs[1], self.inputs[0].known_shape, self.axis), None]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        x, indices = (node if is_batch else expand_dims(node, 0) for node, is_batch in zip(inputs, batched))
        return Gather(x, indices, self.axis + 1)


class ScatterAlong(Composite):
    """The gradient of a Gather from an array of `sizes`."""

    setting_names, linear_inputs = ("axis",), (0,)

    def __init__(self, values: Node, indices: Node, sizes: Sizes, axis: int) -> None:
        super().__init__(values, indices)
        self.sizes, self.axis = sizes, axis

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.sizes

    def expand(self, values: Node, indices: Node) -> Node:
        flat: Any = 0  # where in the array each value came from
        for axis, (size, stride) in enumerate(zip(self.sizes, c_strides(self.sizes))):
            along = indices.astype(INT64) if axis == self.axis else count_along(size, axis, len(self.sizes), INT64)
            flat = flat + along * stride
        count = math.prod(values.known_shape)
        rows = broadcast_to(flat, values.shape).reshape(count)
        return ScatterAdd(values.reshape(count, 1), rows, math.prod(self.sizes)).reshape(self.sizes)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [Gather(output_grad, self.inputs[1], self.axis), None]


class ScatterAdd(PureOp):
    """Adds values[i] to row rows[i] of `count` rows of zeros, in the order of i. A negative row is skipped."""

    setting_names, linear_inputs, combine = (), (0,), "sum"

    def __init__(self, values: Node, rows: Node, count: int) -> None:
        super().__init__(values, rows.astype(INT64))
        self.count = count

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (self.count, input_shapes[0][1])

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        values, rows = widened(input_vals[0]), input_vals[1]
        sums = np.zeros(output_val.shape, values.dtype)
        if sums.size:
            np.add.at(sums, rows[rows >= 0], values[rows >= 0])
        output_val[...] = sums

    def gradient(self, output_grad: Node) -> list[Node | None]:
        rows = self.inputs[1]
        return [where(expand_dims(rows, 1) >= 0, take_rows(output_grad, maximum(rows, 0)), 0), None]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        """Each sample has a stretch of rows to itself."""
        values, rows = all_batched(inputs, batched)
        samples, length, width = values.known_shape
        own = where(rows < 0, rows, rows + count_along(samples, 0, 2, INT64) * self.count)
        sums = ScatterAdd(values.reshape(samples * length, width), own.reshape(-1), samples * self.count)
        return sums.reshape(samples, self.count, width)

    def total_rule(self, inputs: list[Node]) -> Node:
        rows = inputs[1].reshape(-1)
        return ScatterAdd(inputs[0].reshape(rows.known_shape[0], self.known_shape[1]), rows, self.count)

    def expand(self, values: Node, rows: Node) -> Node | None:
        wide = summable(values)
        return None if wide is values else ScatterAdd(wide, rows, self.count).astype(self.dtype)


def summable(x: Node) -> Node:
    """x in one of the dtypes that backends scatter."""
    return widen(x) if is_float(x.dtype) else x.astype(INT64)


class FirstEqual(PureOp):
    """For each of a vector of integers, the position at which its value first appears."""

    setting_names = ()

    def __init__(self, x: Node) -> None:
        super().__init__(x.astype(INT64))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        _, first, group = np.unique(input_vals[0], return_index=True, return_inverse=True)
        output_val[...] = first[group]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]


def take_rows(table: Node, rows: Node) -> Node:
    """table[rows], for a matrix and a vector of indices that are known to be in range."""
    return Gather(table, expand_dims(rows, 1), 0)


def as_indices(value: Any) -> Node:
    node = as_node(value)
    if node.dtype == bool:
        raise DtypeError(f"{describe(node)} is boolean, and cannot index: choose with where, or weigh by a mask")
    return node


def from_start(indices: Node, size: int) -> Node:
    """Check indices as NumPy does, and count the negative ones from the end."""
    checked = checked_indices(indices, -size, size, "index")
    return where(checked < 0, checked + size, checked)


def _check_not_empty(shape: Shape, axis: int, indices: Shape) -> None:
    if shape[normal_axis(axis, len(shape))] == 0 and product(indices):
        raise ShapeError(f"cannot take elements from axis {axis}, which is empty")


class Take(Composite):
    setting_names, linear_inputs = ("axis",), (0,)
    moves = "some"

    def __init__(self, x: Node, indices: Any, axis: int) -> None:
        super().__init__(x, as_indices(indices))
        self.axis = check_integer("axis", axis)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        _check_not_empty(input_shapes[0], self.axis, input_shapes[1])
        return replaced(input_shapes[0], self.axis, *input_shapes[1])

    def _checked(self, indices: Node, size: int) -> Node:
        return from_start(indices, size)

    def expand(self, x: Node, indices: Node) -> Node:
        indices = self._checked(indices, x.known_shape[self.axis])
        spread = indices.known_shape or (1,)  # the indices' axes take the place of one axis of x
        table = x.reshape(replaced(x.known_shape, self.axis, x.known_shape[self.axis], *(1,) * (len(spread) - 1)))
        placed = indices.reshape(replaced((1,) * len(x.known_shape), self.axis, *spread))
        taken = Gather(table, placed, normal_axis(self.axis, len(x.known_shape)))
        return taken.reshape(replaced(x.known_shape, self.axis, *indices.known_shape))

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        x, indices = inputs
        size, count = x.known_shape[self.axis], math.prod(indices.known_shape)
        rest = replaced(x.known_shape, self.axis)
        rows = moveaxis(output_grad.reshape(replaced(x.known_shape, self.axis, count)), self.axis, 0)
        sums = ScatterAdd(rows.reshape(count, math.prod(rest)), self._checked(indices, size).reshape(count), size)
        return moveaxis(sums.reshape(size, *rest), 0, self.axis)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [super().gradient(output_grad)[0], None]  # indices may be floats, but are not differentiable


class Embedding(Take):
    """table[ids], where a negative id is an error. If `sparse`, optimizers touch only those rows."""

    def __init__(self, table: Node, ids: Any, sparse: bool) -> None:
        super().__init__(table, ids, 0)
        self.sparse = sparse

    def _checked(self, indices: Node, size: int) -> Node:
        return checked_indices(indices, 0, size, "id")

    def gradient(self, output_grad: Node) -> list[Node | None]:
        table, ids = self.inputs
        if not self.sparse:
            return super().gradient(output_grad)
        return [RowGradient(CheckedRows(ids, table, "id"), output_grad, table), None]


class RowGradient(Composite):
    """A table's gradient, as rows and what to add to each, which is how an optimizer takes it. Row -1 is skipped."""

    value_input_count, linear_inputs = 2, (1,)

    def __init__(self, rows: Node, values: Node, table: Node) -> None:
        super().__init__(rows, values, table)
        self.name = "embedding_gradient"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[1]

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[2]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[2].shape

    def expand(self, rows: Node, values: Node, table: Node) -> Node:
        count, (length, *rest) = math.prod(rows.known_shape), table.known_shape
        return ScatterAdd(values.reshape(count, math.prod(rest)), rows.reshape(count), length).reshape(table.shape)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None, super().gradient(output_grad)[1], None]


def row_gradients(gradient: Node) -> list[Node]:
    """The RowGradients that a gradient is the sum of, or none if any part of it is dense."""
    terms = [gradient]
    found: list[Node] = []
    while terms:
        term = terms.pop()
        if type(term) is Add:
            terms += reversed(term.inputs)
        elif isinstance(term, RowGradient):
            found.append(term)
        else:
            return []
    return found


class CheckedRows(Composite):
    """Ids as int64, checked against the number of rows of a table."""

    value_input_count = 1

    def __init__(self, ids: Node, table: Node, noun: str) -> None:
        super().__init__(ids, table)
        self.noun = noun

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, ids: Node, table: Node) -> Node:
        return checked_indices(ids, 0, table.known_shape[0], self.noun).astype(INT64)


class TakeAlongAxis(Composite):
    setting_names, linear_inputs = ("axis",), (0,)
    moves = "some"

    def __init__(self, x: Node, indices: Any, axis: int) -> None:
        super().__init__(x, as_indices(indices))
        self.axis = check_integer("axis", axis)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape, indices = input_shapes
        check_rank(indices, len(shape), "the indices")
        _check_not_empty(shape, self.axis, indices)
        return broadcast(replaced(shape, self.axis, 1), indices)

    def expand(self, x: Node, indices: Node) -> Node:
        return Gather(x, from_start(indices, x.known_shape[self.axis]), self.axis)


class OneHot(Composite):
    def __init__(self, ids: Any, count: int, dtype: Dtype) -> None:
        super().__init__(as_indices(ids))
        self.count, self.target = check_integer("the number of classes", count, 1), dtype

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return self.target

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (*input_shapes[0], self.count)

    def expand(self, ids: Node) -> Node:
        labels = checked_indices(ids, 0, self.count, "id")
        return equal(expand_dims(labels, -1), count_along(self.count)).astype(self.dtype)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]


@numpy_function
def take(a: Any, indices: Any, axis: int | None = None) -> Node:
    return Take(as_node(a).reshape(-1), indices, 0) if axis is None else Take(as_node(a), indices, axis)


@numpy_function
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Node:
    return take(arr, indices) if axis is None else TakeAlongAxis(as_node(arr), indices, axis)


def embedding(table: Any, ids: Any, sparse: bool = False) -> Node:
    """The rows `ids` of `table`. With `sparse`, an optimizer updates only the rows that were looked up."""
    return Embedding(as_node(table), ids, bool(sparse))


def one_hot(ids: Any, n: int, dtype: Any = "float32") -> Node:
    return OneHot(ids, n, as_dtype(dtype))
