"""Hetu's spellings of reading and writing elements by their indices, and of hashing ids."""

import itertools
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import ShapeError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.shapes import check_rank, normal_axis
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import Formula, gradient_of, shaped_like
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.checks import checked_indices
from minigraph.ops.creation import arange, asarray, zeros
from minigraph.ops.gather import embedding as lookup
from minigraph.ops.gather import one_hot, take, take_along_axis
from minigraph.ops.hetu_shapes import Box
from minigraph.ops.joining import stack
from minigraph.ops.logic import where
from minigraph.ops.size import size
from minigraph.ops.updates import Places, Updated
from minigraph.ops.views import reshape


def embedding_lookup_op(embedding: Any, index: Any, ctx: Ctx = None) -> Node:
    return on(ctx, lookup(embedding, index, sparse=True))


def one_hot_op(node: Any, num_classes: int, ctx: Ctx = None) -> Node:
    return on(ctx, one_hot(node, num_classes))


def indexing_op(input_mat: Any, index_mat: Any, ctx: Ctx = None) -> Node:
    """Row i is row index_mat[i] of the input."""
    return on(ctx, lookup(input_mat, index_mat))


def gather_op(node: Any, dim: int, index: Any, ctx: Ctx = None) -> Node:
    """As PyTorch's. The result has the shape of `index`, which may be smaller than the node's along any axis."""
    return on(ctx, Formula("gather", partial(_gathered, check_integer("dim", dim)), node, index))


def _gathered(dim: int, x: Node, index: Node) -> Node:
    rank = len(x.known_shape)
    check_rank(index.known_shape, rank, "the index")
    others = [axis for axis in range(rank) if axis != normal_axis(dim, rank)]
    for axis in others:
        own, wanted = x.known_shape[axis], index.known_shape[axis]
        if own is not None and wanted is not None and wanted > own:
            raise ShapeError(f"the index is longer than the input along axis {axis}")
    part = x[tuple(slice(size(index, axis) if axis in others else None) for axis in range(rank))]
    return take_along_axis(part, index, dim)


def slice_by_matrix_op(node_A: Any, index1: Any, index2: Any, ctx: Ctx = None) -> Node:
    """Row i is node_A[index1[i], index2[i]]."""
    return on(ctx, as_node(node_A)[reshape(index1, -1), reshape(index2, size(index1))])


def scatter_op(node1: Any, node2: Any, node3: Any, ctx: Ctx = None) -> Node:
    """The matrix node1, with node3[i, j] in the place [i, node2[i, j]]."""
    return on(ctx, as_node(node1).at[arange(size(node2, 0))[:, None], as_node(node2)].set(node3))


def scatter1d_op(input_mat: Any, index_mat: Any, ctx: Ctx = None) -> Node:
    """Zeros in the vector's shape, with input_mat[i] in the place index_mat[i]."""
    return on(ctx, zeros_like(input_mat).at[shaped_like(index_mat, input_mat)].set(input_mat))


def slice_assign_op(node: Any, begin: Iterable[int], size: Iterable[int], val: Any, ctx: Ctx = None) -> Node:
    """The node, with `val` wherever `slice_op` would read."""
    x = as_node(node)
    return on(ctx, Updated(x, asarray(val, x.dtype), Box(Places(x), begin, size), "set", 0))


def slice_assign_matrix_op(
    node_A: Any,
    node_B: Any,
    begin_A: Iterable[int],
    size_A: Iterable[int],
    begin_B: Iterable[int],
    size_B: Iterable[int],
    ctx: Ctx = None,
) -> Node:
    """node_A, with a slice of node_B in the place of one of its own."""
    return slice_assign_op(node_A, begin_A, size_A, Box(node_B, begin_B, size_B), ctx)


def tril_lookup_op(array: Any, offset: int = 0, ctx: Ctx = None) -> Node:
    """The elements of each square matrix up to the diagonal `offset`, row by row."""
    return on(ctx, Formula("tril_lookup", partial(_triangle, check_integer("offset", offset)), array))


def _triangle(offset: int, x: Node) -> Node:
    if len(x.known_shape) < 2 or int(x.known_shape[-1]) != int(x.known_shape[-2]):
        raise ShapeError("the last two axes must be of one size")
    side = int(x.known_shape[-1])
    flat = x.reshape(*(size(x, axis) for axis in range(len(x.known_shape) - 2)), side * side)
    return take(flat, np.flatnonzero(np.tri(side, k=offset)), -1)


def tril_lookup_gradient_op(array: Any, offset: int = 0, ctx: Ctx = None) -> Node:
    """Square matrices with these elements in their lower triangles, and zeros above."""
    return on(ctx, Formula("tril_lookup_gradient", partial(_square, check_integer("offset", offset)), array))


def _square(offset: int, x: Node) -> Node:
    if x.shape == ():
        raise ShapeError("a scalar holds no triangle")
    *stacked, count = x.known_shape
    counts = ((side, np.clip(np.arange(side) + offset + 1, 0, side).sum()) for side in itertools.count(1))
    side, found = next((side, found) for side, found in counts if found >= int(count))
    if found != int(count):
        raise ShapeError(f"no triangle up to the diagonal {offset} has {count} elements")
    like = zeros((*(size(x, axis) for axis in range(len(stacked))), side, side), x.dtype)
    return gradient_of(partial(_triangle, offset), like, x)


def _whole(ids: Any) -> Node:
    node = as_node(ids)
    return checked_indices(node, 1 - 2**31, 2**31 - 1, "id") if is_float(node.dtype) else node


def _divided(ids: Node, nembed: int) -> tuple[Node, Node]:
    """Quotient and remainder, rounded towards 0 as in Hetu's CUDA kernels. Its CPU code rounds down."""
    quotient, remainder = ids // check_integer("nembed", nembed, 1), ids % nembed
    is_too_low = (ids < 0) & (remainder > 0)
    return where(is_too_low, quotient + 1, quotient), where(is_too_low, remainder - nembed, remainder)


def mod_hash_op(node: Any, nembed: int, ctx: Ctx = None) -> Node:
    """The remainder, with the sign of the id."""
    return on(ctx, _divided(_whole(node), nembed)[1])


def mod_hash_negative_op(node: Any, nembed: int, ctx: Ctx = None) -> Node:
    """The ids −1, −2, ... are hashed as 0, 1, ... The ids 0, 1, ... become −1, −2, ..."""
    mirrored = -1 - _whole(node)
    return on(ctx, where(mirrored < 0, mirrored, mod_hash_op(mirrored, nembed)))


def div_hash_op(node: Any, nembed: int, ctx: Ctx = None) -> Node:
    """The quotient, rounded towards 0."""
    return on(ctx, _divided(_whole(node), nembed)[0])


def compo_hash_op(node: Any, ntable: int, nembed: int, ctx: Ctx = None) -> Node:
    """Each id's `ntable` lowest digits in base `nembed` along a new last axis, the lowest first."""
    rest, digits = _whole(node), []
    for _ in range(check_integer("ntable", ntable, 1)):
        rest, digit = _divided(rest, nembed)
        digits.append(digit)
    return on(ctx, stack(digits, -1))
