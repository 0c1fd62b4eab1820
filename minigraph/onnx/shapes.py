"""Translations of the ops that measure, rearrange, stretch, join and pad."""

import math

import numpy as np

from minigraph.graph.dtypes import INT64, is_float
from minigraph.graph.leaves import VaryingNumber, constant
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import is_concrete, normal_axes, normal_axis
from minigraph.onnx.nodes import Onnx, arange, integers, lengths, shape_from, translates
from minigraph.ops.arithmetic import minimum
from minigraph.ops.broadcast import BroadcastLike, BroadcastTo, Fill, SameShape, Unbroadcast
from minigraph.ops.control.custom import FromBackward
from minigraph.ops.gather import take
from minigraph.ops.hetu_shapes import BroadcastShape, DropAxes, PadLastAxes
from minigraph.ops.joining import Concatenate, Pad, Section, folded
from minigraph.ops.logic import equal
from minigraph.ops.rearranging import Diagonal, Repeat
from minigraph.ops.size import Iota, Size
from minigraph.ops.views import ExpandDims, MoveAxis, Reshape, ReshapeLike, Squeeze, Transpose


@translates(Size)
def _size(op: Size, x: Node) -> Node:
    count, axes = op.count(x.shape), normal_axes(op.axes, len(x.known_shape))
    if count is not None:
        return constant(count, INT64)
    shape = Onnx("Shape", x, dtype=INT64)
    if len(axes) == 1:
        return Onnx("Gather", shape, constant(axes[0], INT64))
    return Onnx("ReduceProd", Onnx("Gather", shape, integers(axes)), keepdims=0)


@translates(VaryingNumber)
def _varying_number(op: VaryingNumber) -> Node:
    return constant(int(op.number), op.dtype)


@translates(Iota)
def _iota(op: Iota) -> Node:
    return constant(np.arange(math.prod(op.sizes)).reshape(op.sizes), op.dtype)


@translates(Reshape)
def _reshape(op: Reshape, x: Node, *sizes: Node) -> Node:
    return Onnx("Reshape", x, integers(shape_from(op.numbers, sizes)), allowzero=1)  # otherwise 0 means "as before"


@translates(ReshapeLike)
def _reshape_like(op: Op, x: Node, like: Node) -> Node:
    return x.reshape(lengths(like))


@translates(ExpandDims)
def _expand_dims(op: ExpandDims, x: Node) -> Node:
    return Onnx("Unsqueeze", x, integers(normal_axes(op.axes, len(op.known_shape)))) if op.axes else x


@translates(Squeeze)
def _squeeze(op: Squeeze, x: Node) -> Node:
    return Onnx("Squeeze", x, integers(op.axes)) if op.axes else x


@translates(DropAxes)
def _drop_axes(op: DropAxes, x: Node) -> Node:
    axes = normal_axes(op.axes, len(x.known_shape))
    if len(axes) == x.ndim:
        return x.reshape(1)
    return Onnx("Squeeze", x, integers(axes)) if axes else x


@translates(Transpose, MoveAxis)
def _transpose(op: Transpose, x: Node) -> Node:
    order = op.permuted(range(len(x.known_shape)))
    return x if list(order) == sorted(order) else Onnx("Transpose", x, perm=order)


@translates(BroadcastTo)
def _broadcast_to(op: BroadcastTo, x: Node, *sizes: Node) -> Node:
    return Onnx("Expand", x, integers(shape_from(op.numbers, sizes)))


@translates(BroadcastLike, SameShape)
def _broadcast_like(op: Op, x: Node, like: Node) -> Node:
    return Onnx("Expand", x, integers(lengths(like)))


@translates(Unbroadcast, FromBackward)
def _unbroadcast(op: Unbroadcast, x: Node, like: Node) -> Node:
    if is_concrete(x.shape) and is_concrete(like.shape):
        return op.expand(x, like)
    # A free size was stretched if it turns out to be 1, so the runtime must find the axes.
    padded = [1] * (len(x.known_shape) - len(like.known_shape)) + lengths(like)
    axes = Onnx("Reshape", Onnx("NonZero", equal(integers(padded), 1), dtype=INT64), integers([-1]))
    numbers = x if is_float(x.dtype) else x.astype(INT64)
    total = Onnx("ReduceSum", numbers, axes, keepdims=1, noop_with_empty_axes=1)
    return Onnx("Reshape", total, integers(lengths(like)), allowzero=1).astype(op.dtype)


@translates(BroadcastShape)
def _broadcast_shape(op: BroadcastShape, x: Node) -> Node:
    aligned = ExpandDims(x, op.new) if op.new and x.shape != (1,) else x
    return Onnx("Expand", aligned, integers([1 if size == -1 else size for size in op.target]))  # a 1 keeps x's size


@translates(Fill)
def _fill(op: Fill, like: Node, *others: Node) -> Node:
    return BroadcastLike(constant(op.number, op.dtype), like)


@translates(Repeat)
def _repeat(op: Repeat, x: Node, *sizes: Node) -> Node:
    (count,), shape = shape_from(op.numbers, sizes), lengths(x)
    axis = normal_axis(op.axis, len(shape))
    new = axis if op.tiles else axis + 1
    copies = BroadcastTo(ExpandDims(x, (new,)), [*shape[:new], count, *shape[new:]])
    return copies.reshape([*shape[:axis], shape[axis] * count, *shape[axis + 1 :]])


@translates(Diagonal)
def _diagonal(op: Diagonal, x: Node) -> Node:
    *batch, rows, columns = lengths(x)
    down, across = max(-op.offset, 0), max(op.offset, 0)
    steps = arange(0, minimum(rows - down, columns - across))
    return take(x.reshape(*batch, rows * columns), (steps + down) * columns + steps + across, -1)


@translates(Concatenate)
def _concatenate(op: Concatenate, *pieces: Node) -> Node:
    return Onnx("Concat", *pieces, axis=op.axis)


@translates(Section)
def _section(op: Section, x: Node) -> Node:
    length = lengths(x)[op.axis] // op.count
    return Onnx("Slice", x, integers([length * op.index]), integers([length * (op.index + 1)]), integers([op.axis]))


@translates(Pad, PadLastAxes)
def _pad(op: Pad, x: Node) -> Node:
    pairs = op._pairs(len(x.known_shape))
    padded = [(axis, size, pair) for axis, (size, pair) in enumerate(zip(lengths(x), pairs)) if any(pair)]
    widths = integers([before for before, _ in pairs] + [after for _, after in pairs])
    if padded and op.mode == "constant":
        return Onnx("Pad", x, widths, constant(op.fill, op.dtype))
    # ONNX has no symmetric mode, and runtimes need not reflect or wrap more than once.
    once = all(isinstance(size, int) and max(pair) < size for _, size, pair in padded)
    if padded and (op.mode == "edge" or (once and op.mode != "symmetric")):
        return Onnx("Pad", x, widths, mode=op.mode)
    for axis, size, (before, after) in padded:
        x = take(x, folded(arange(-before, size + after), size, op.mode), axis)
    return x
