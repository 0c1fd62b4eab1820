"""Products with sparse matrices, whose time and memory grow with the entries that are stored."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, FLOAT32, INT64, Array, Dtype, as_dtype, is_float
from minigraph.graph.errors import DtypeError, OptionError, ShapeError
from minigraph.graph.leaves import Part, as_node, check_name, constant
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import answers
from minigraph.graph.shapes import Shape, as_shape, same_shape, same_size
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.checks import checked_indices
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.gather import ScatterAdd, take_rows
from minigraph.ops.matmul import is_sparse
from minigraph.ops.size import size
from minigraph.ops.views import expand_dims, moveaxis


class SparseMatrix(Composite):
    """A matrix, from its entries' `values` and `places`, and an empty array of shape (rows, columns, 0).

    Products, `.T` and sums along an axis keep it sparse. Any other op gets it dense.
    """

    setting_names, linear_inputs, _is_sparse = (), (0,), True

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return _checked_extent(*input_shapes)

    def expand(self, values: Node, places: Node, extent: Node) -> Node:
        (rows, columns), (height, width, _) = _checked_places(places, extent), extent.known_shape
        return ScatterAdd(values.reshape(-1, 1), rows * width + columns, height * width).reshape(height, width)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Node:
        if axis not in (0, 1, -1, -2):
            return super().sum(axis, keepdims)
        rows = self if axis % 2 else self.T
        sums = sparse_matmul(rows, broadcast_to(constant(1, self.dtype), (size(rows, 1),)))
        return expand_dims(sums, axis) if keepdims else sums

    @property
    def T(self) -> Node:
        values, places, extent = self.inputs
        return SparseMatrix(values, places[::-1], moveaxis(extent, 0, 1))


def _checked_extent(values: Shape, places: Shape, extent: Shape) -> Shape:
    same_shape(places, (2, *values[:1]), "the places of a sparse matrix's entries")
    return same_shape(extent, (None, None, 0), "the extent of a sparse matrix")[:2]


def _checked_places(places: Node, extent: Node) -> list[Node]:
    return [checked_indices(places[i], 0, extent.known_shape[i], "index").astype(INT64) for i in range(2)]


class SparsePart(Part):
    def __init__(self, name: str, role: str, shape: Shape, dtype: Dtype) -> None:
        super().__init__(f"{name}.{role}", shape, dtype)
        self.role = role

    def _taken_from(self, value: Any) -> Array:
        entries = _entries(value)
        if self.role == "extent":
            same_shape(entries.shape, self.known_shape[:2], "a sparse placeholder and its feed")
        return _part(entries, self.role)


def _entries(matrix: Any) -> Any:
    if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
        raise DtypeError(
            f"expected a SciPy sparse matrix, but got a {type(matrix).__name__}: use scipy.sparse.csr_array"
        )
    return matrix.tocoo(copy=False)


def _part(entries: Any, role: str) -> Array:
    if role == "extent":
        return np.empty((*entries.shape, 0), BOOL)
    return np.asarray(entries.data) if role == "values" else np.stack([entries.row, entries.col], dtype=INT64)


class SparseMatmul(Composite):
    """The inputs of a SparseMatrix, and then x."""

    setting_names, linear_inputs = (), (0, 3)

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[3]

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        (height, width), x = _checked_extent(*input_shapes[:3]), input_shapes[3]
        if len(x) not in (1, 2):
            raise ShapeError("a sparse matrix multiplies a vector or a matrix: for more axes, use vmap")
        same_size(width, x[0], "the inner sizes")
        return (height, *x[1:])

    def expand(self, values: Node, places: Node, extent: Node, x: Node) -> Node:
        height, wide = extent.known_shape[0], widen(x)
        if 0 in (*values.known_shape, *x.known_shape):
            return broadcast_to(constant(0, x.dtype), (height, *x.known_shape[1:]))
        rows, columns = _checked_places(places, extent)
        product = WeightedScatter(wide.reshape(x.known_shape[0], -1), rows, columns, values.astype(wide.dtype), height)
        return product.reshape(height, *x.known_shape[1:]).astype(x.dtype)


class WeightedScatter(PureOp):
    """Adds weights[i]·x[sources[i]] to row rows[i] of `count` rows of zeros, in the order of i."""

    setting_names, linear_inputs, combine = (), (0, 3), "weigh"

    def __init__(self, x: Node, rows: Node, sources: Node, weights: Node, count: int) -> None:
        super().__init__(x, rows, sources, weights)
        self.count = count

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (self.count, input_shapes[0][1])

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        from scipy.sparse import coo_array

        x, rows, sources, weights = input_vals
        output_val[...] = coo_array((weights, (rows, sources)), (len(output_val), len(x))) @ x

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x, rows, sources, weights = self.inputs
        by_weights = (take_rows(output_grad, rows) * take_rows(x, sources)).sum(1)
        return [WeightedScatter(output_grad, sources, rows, weights, x.known_shape[0]), None, None, by_weights]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node | None:
        """The samples are further columns."""
        if any(batched[1:]):
            return None
        samples, length, width = inputs[0].known_shape
        together = self.with_inputs([moveaxis(inputs[0], 0, 1).reshape(length, samples * width), *inputs[1:]])
        return moveaxis(together.reshape(self.count, samples, width), 1, 0)


def sparse_placeholder(name: str, shape: Any = (None, None), dtype: Any = "float32") -> Node:
    """An input that is fed a SciPy sparse matrix, with any number of entries."""
    name, sizes, dtype = check_name(name), as_shape(shape), as_dtype(dtype)
    if len(sizes) != 2 or not is_float(dtype):
        raise OptionError(f"a sparse placeholder is a matrix of floats, but got shape {sizes} and {dtype}")
    kinds = {"values": ((None,), dtype), "places": ((2, None), INT64), "extent": ((*sizes, 0), BOOL)}
    parts = [SparsePart(name, role, *kind) for role, kind in kinds.items()]
    matrix = SparseMatrix(*parts)
    matrix.name = name
    for part in parts:
        part.whole = matrix
    return matrix


def sparse_matmul(a: Any, x: Any) -> Node:
    """a @ x, for a SciPy sparse matrix or a `sparse_placeholder`, and a dense vector or matrix."""
    if isinstance(a, SparseMatrix):
        x = promote(a.inputs[0], x)[1]
        return SparseMatmul(*a.inputs, x)
    if isinstance(a, Node):
        raise DtypeError(
            f"sparse_matmul takes a SciPy matrix or a sparse_placeholder, but {describe(a)} is dense: use @"
        )
    (x,) = promote(x)
    return SparseMatmul(*sparse_constant(a, dtype=widen(x).dtype).inputs, x)


def sparse_constant(a: Any, name: str = "sparse_matrix", dtype: Dtype = FLOAT32) -> Node:
    entries, kinds = _entries(a), {"values": dtype, "places": INT64, "extent": None}
    matrix = SparseMatrix(*(constant(_part(entries, role), kind) for role, kind in kinds.items()))
    matrix.name = name
    return matrix


def _product(a: Any, b: Any) -> Node:
    """a @ b, of which one is sparse."""
    if is_sparse(a):
        return sparse_matmul(a, b)
    rows = as_node(a)
    return sparse_matmul(b.T, rows.T).T


answers(sparse_product=_product, sparse_constant=sparse_constant)
