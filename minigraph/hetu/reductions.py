"""Hetu's spellings of reductions, running sums and sorting. A full reduction has shape (1,)."""

from collections.abc import Iterable
from typing import Any

from minigraph.graph.dtypes import INT32
from minigraph.graph.errors import check_integer
from minigraph.graph.node import Node
from minigraph.graph.shapes import Axes
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import as_floats
from minigraph.ops.arithmetic import abs, maximum, minimum
from minigraph.ops.gather import take_along_axis
from minigraph.ops.hetu_shapes import reduced
from minigraph.ops.norms import norm
from minigraph.ops.reductions import argmax, cumsum, max, mean, min, prod, sum
from minigraph.ops.sorting import argsort, top_k

Flags = bool | Iterable[bool]


def reduce_sum_op(node: Any, axes: Axes, keepdims: Flags = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(sum, node, axes, keepdims))


def reduce_mean_op(node: Any, axes: Axes, keepdims: Flags = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(mean, node, axes, keepdims))


def reduce_mul_op(node: Any, axes: Axes, keepdims: Flags = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(prod, node, axes, keepdims))


def reduce_min_op(node: Any, axes: Axes, keepdims: Flags = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(min, node, axes, keepdims))


def reduce_norm1_op(node: Any, axes: Axes, keepdims: Flags = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(sum, abs(node), axes, keepdims))


def reduce_norm2_op(node: Any, axes: Axes, keepdims: Flags = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(lambda x, axes, keepdims: norm(x, None, axes, keepdims), node, axes, keepdims))


def norm_op(node: Any, axis: int, p: float = 2, keepdims: bool = True, ctx: Ctx = None) -> Node:
    axis = check_integer("axis", axis)
    return on(ctx, reduced(lambda x, axes, keepdims: norm(x, p, axes, keepdims), node, axis, keepdims))


def reducesumaxiszero_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(sum, node, 0))


def conv2d_reducesum_op(node: Any, ctx: Ctx = None) -> Node:
    """The sum of each channel of (N, C, H, W)."""
    return on(ctx, reduced(sum, node, (0, 2, 3)))


def max_op(node_A: Any, node_B: Any = None, dim: int = 0, keepdim: bool = False, ctx: Ctx = None) -> Node:
    """Along `dim`, or with a second node, of each pair of elements."""
    return on(ctx, reduced(max, node_A, dim, keepdim) if node_B is None else maximum(node_A, node_B))


def min_op(node_A: Any, node_B: Any = None, dim: int = 0, keepdim: bool = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(min, node_A, dim, keepdim) if node_B is None else minimum(node_A, node_B))


def argmax_op(node: Any, dim: int = 0, ctx: Ctx = None) -> Node:
    dim = check_integer("dim", dim)
    return on(ctx, reduced(lambda x, axes, keepdims: argmax(x, dim, keepdims), node, dim).astype(INT32))


def argsort_op(node: Any, dim: int = 1, descending: bool = False, ctx: Ctx = None) -> Node:
    return on(ctx, as_floats(argsort(node, dim, descending=descending), node))


def topk_idx_op(node: Any, topk: int, ctx: Ctx = None) -> Node:
    """Where the largest values of each row are, the largest first."""
    return on(ctx, as_floats(top_k(node, topk)[1], node))


def topk_val_op(nodeA: Any, nodeB: Any, ctx: Ctx = None) -> Node:
    """The values of each row at the positions nodeB, as `topk_idx_op` gives them."""
    return on(ctx, take_along_axis(nodeA, nodeB, -1))


def cumsum_with_bias_op(node: Any, bias: float = -1, dim: int = 0, ctx: Ctx = None) -> Node:
    return on(ctx, cumsum(node, dim) + bias)
