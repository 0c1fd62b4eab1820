"""Counts, running totals and differences."""

from typing import Any

from minigraph.graph.dtypes import BOOL, INT64, is_float
from minigraph.graph.errors import ShapeError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, describe
from minigraph.graph.operators import answers, numpy_function
from minigraph.graph.shapes import Axes
from minigraph.ops.broadcast import BroadcastLike, ones_like, zeros_like
from minigraph.ops.control.scan import scan
from minigraph.ops.elementwise import astype, in_dtype, promote, widen
from minigraph.ops.indexing import along
from minigraph.ops.joining import concatenate
from minigraph.ops.logic import equal, not_equal
from minigraph.ops.reductions import cumsum
from minigraph.ops.views import moveaxis


@numpy_function
def count_nonzero(x: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return astype(x, BOOL).sum(axis, keepdims)


@numpy_function
def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return count_nonzero(x, axis, keepdims) > 0


@numpy_function
def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return equal(count_nonzero(~astype(x, BOOL), axis, keepdims), 0)


def _running(x: Any, axis: int | None, dtype: Any) -> tuple[Node, int]:
    x = in_dtype(x, dtype)
    if axis is None and x.ndim not in (1, None):
        raise ShapeError(f"a running total of {describe(x)}, which has shape {x.shape}, needs an axis")
    return (x.reshape(-1), 0) if axis is None else (x, check_integer("axis", axis))


def _one_slice(x: Node, axis: int) -> Node:
    """A node with the shape of x but for a 1 along an axis, even if that is empty."""
    return x.sum(axis, keepdims=True)


@numpy_function
def cumulative_sum(x: Any, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Node:
    x, axis = _running(x, axis, dtype)
    sums = cumsum(x, axis)
    return in_dtype(concatenate([zeros_like(_one_slice(x, axis)), sums], axis) if include_initial else sums, dtype)


@numpy_function
def cumulative_prod(x: Any, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Node:
    """A loop, so that its derivatives need no division, and are right at zeros."""
    x, axis = _running(x, axis, dtype)
    factors = moveaxis(widen(x) if is_float(x.dtype) else x.astype(INT64), axis, 0)
    first = ones_like(factors.sum(0))
    products = scan(lambda so_far, factor: (so_far * factor,) * 2, first, factors)[1]
    products = moveaxis(concatenate([first[None], products]) if include_initial else products, 0, axis)
    return in_dtype(products, x.dtype if is_float(x.dtype) else dtype)


@numpy_function
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Node:
    x, axis = as_node(x), check_integer("axis", axis)

    def as_piece(end: Any) -> Any:
        return (
            BroadcastLike(promote(end, x, keep_integers=True)[0], _one_slice(x, axis))
            if as_node(end).ndim == 0
            else end
        )

    if prepend is not None or append is not None:
        x = concatenate(
            [each if each is x else as_piece(each) for each in (prepend, x, append) if each is not None], axis
        )
    for _ in range(check_integer("n", n, 0)):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = not_equal(later, earlier) if x.dtype == BOOL else later - earlier
    return as_node(x)


answers(cumprod=lambda x, axis=None: cumulative_prod(as_node(x).reshape(-1) if axis is None else x, axis))
