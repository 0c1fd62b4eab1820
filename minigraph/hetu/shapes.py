"""Hetu's spellings of reductions, and of ops that rearrange. A full reduction has shape (1,)."""

from collections.abc import Iterable
from typing import Any

from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.shapes import Axes
from minigraph.hetu.context import Ctx, on
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.hetu_shapes import Box, BroadcastShape, PadLastAxes, reduced
from minigraph.ops.joining import concatenate
from minigraph.ops.reductions import mean, prod, sum
from minigraph.ops.views import reshape, transpose


def reduce_sum_op(node: Any, axes: Axes, keepdims: bool | Iterable[bool] = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(sum, node, axes, keepdims))


def reduce_mean_op(node: Any, axes: Axes, keepdims: bool | Iterable[bool] = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(mean, node, axes, keepdims))


def reduce_mul_op(node: Any, axes: Axes, keepdims: bool | Iterable[bool] = False, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(prod, node, axes, keepdims))


def reducesumaxiszero_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, reduced(sum, node, 0))


def array_reshape_op(node: Any, output_shape: Any, ctx: Ctx = None) -> Node:
    return on(ctx, reshape(node, output_shape))


def transpose_op(node_A: Any, perm: Axes = None, ctx: Ctx = None) -> Node:
    return on(ctx, transpose(node_A, perm))


def slice_op(node: Any, begin: Iterable[int], size: Iterable[int], ctx: Ctx = None) -> Node:
    """A size of −1 runs to the end."""
    return on(ctx, Box(node, begin, size))


def concat_op(node_A: Any, node_B: Any, axis: int = 0, ctx: Ctx = None) -> Node:
    return on(ctx, concatenate([node_A, node_B], axis))


def concatenate_op(node_list: Iterable[Any], axis: int = 0, ctx: Ctx = None) -> Node:
    return on(ctx, concatenate(node_list, axis))


def pad_op(node_A: Any, paddings: Any, mode: str = "CONSTANT", constant_values: float = 0, ctx: Ctx = None) -> Node:
    """`paddings` has a (before, after) pair for each of the last axes."""
    return on(ctx, PadLastAxes(as_node(node_A), paddings, str(mode).lower(), constant_values))


def broadcastto_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    """node_A in the shape of node_B, which gets no gradient."""
    return on(ctx, BroadcastLike(as_node(node_A), as_node(node_B)))


def broadcast_shape_op(node_A: Any, shape: Iterable[int], add_axes: Axes = (), ctx: Ctx = None) -> Node:
    """`add_axes` are the result's new axes; without them, shapes align to the right. −1 keeps the input's size."""
    return on(ctx, BroadcastShape(node_A, shape, add_axes))
