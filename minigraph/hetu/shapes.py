"""Hetu's spellings of ops that rearrange, cut, join and repeat."""

from collections.abc import Iterable, Sequence
from typing import Any

from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.shapes import Axes
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import shaped_like
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.creation import broadcast_arrays, zeros
from minigraph.ops.elementwise import Identity
from minigraph.ops.hetu_shapes import Box, BroadcastShape, PadLastAxes
from minigraph.ops.indexing import along
from minigraph.ops.joining import concatenate
from minigraph.ops.rearranging import roll, tile
from minigraph.ops.size import size
from minigraph.ops.views import reshape, transpose


def array_reshape_op(node: Any, output_shape: Any, ctx: Ctx = None) -> Node:
    return on(ctx, reshape(node, output_shape))


def reshape_to_op(node: Any, target: Any, ctx: Ctx = None) -> Node:
    """The node in the shape of `target`, which gets no gradient."""
    return on(ctx, shaped_like(node, target))


def transpose_op(node_A: Any, perm: Axes = None, ctx: Ctx = None) -> Node:
    return on(ctx, transpose(node_A, perm))


def slice_op(node: Any, begin: Iterable[int], size: Iterable[int], ctx: Ctx = None) -> Node:
    """A size of −1 runs to the end."""
    return on(ctx, Box(node, begin, size))


def split_op(node: Any, axes: Sequence[int], indices: Sequence[int], splits: Sequence[int], ctx: Ctx = None) -> Node:
    """Of splits[i] parts along axes[i], the part indices[i]. The last part also takes what is left over."""
    x: Node = Identity(node)
    for axis, index, count in checked_splits(axes, indices, splits):
        length = size(node, axis) // count
        x = x[along(axis, slice(index * length, None if index == count - 1 else (index + 1) * length))]
    return on(ctx, x)


def checked_splits(axes: Sequence[int], indices: Sequence[int], splits: Sequence[int]) -> list[tuple[int, int, int]]:
    if not len(axes) == len(set(axes)) == len(indices) == len(splits):
        raise OptionError(f"each of the axes {axes} needs one index and one count, but got {indices} and {splits}")
    for index, count in zip(indices, splits):
        if check_integer("an index", index, 0) >= check_integer("a count of parts", count, 1):
            raise OptionError(f"there is no part {index} among {count}: they are counted from 0")
    return list(zip(axes, indices, splits))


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


def tile_op(node: Any, reps: Any, ctx: Ctx = None) -> Node:
    """As NumPy's `tile`."""
    counts = list(reps) if isinstance(reps, Iterable) else [reps]
    with_enough_axes = broadcast_arrays(node, zeros((1,) * len(counts)))[0]  # whatever its rank turns out to be
    return on(ctx, tile(with_enough_axes, counts))


def repeat_op(node: Any, reps: Any, ctx: Ctx = None) -> Node:
    """As PyTorch's `repeat`, which tiles too."""
    return tile_op(node, reps, ctx)


def roll_op(node: Any, shift: Any = 0, axis: Axes = None, ctx: Ctx = None) -> Node:
    return on(ctx, roll(node, shift, axis))
