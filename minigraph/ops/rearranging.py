"""Reversing, rolling and repeating an array, and its diagonals."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT64, as_numbers
from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.leaves import Constant, as_node, constant
from minigraph.graph.node import Node, describe
from minigraph.graph.operators import answers, numpy_function
from minigraph.graph.shapes import Axes, Shape, as_axes, normal_axis, product, replaced
from minigraph.ops.arithmetic import maximum
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.creation import arange, eye, full_like, zeros
from minigraph.ops.gather import take
from minigraph.ops.indexing import along
from minigraph.ops.joining import concatenate, folded, pad
from minigraph.ops.logic import where
from minigraph.ops.size import count_along, join_shape, size, split_shape
from minigraph.ops.views import ReshapeLike, expand_dims, moveaxis


class Repeat(Composite):
    """Each element `count` times along an axis, or with `tiles` the whole axis that often."""

    linear_inputs, moves = (0,), "all"

    def __init__(self, x: Node, count: Any, axis: int, tiles: bool) -> None:
        self.numbers, sizes = split_shape([count if isinstance(count, Node) else check_integer("a count", count, 0)])
        super().__init__(x, *sizes)
        self.axis, self.tiles = check_integer("axis", axis), bool(tiles)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape, (count,) = input_shapes[0], join_shape(self.numbers, self.inputs[1:])
        if count is not None and count < 0:
            raise ShapeError(f"cannot repeat {count} times")
        return replaced(shape, self.axis, product([shape[normal_axis(self.axis, len(shape))], count]))

    def expand(self, x: Node, *sizes: Node) -> Node:
        shape, length, (count,) = x.known_shape, x.known_shape[self.axis], join_shape(self.numbers, list(sizes))
        once, often = ((1, length), (count, length)) if self.tiles else ((length, 1), (length, count))
        copies = broadcast_to(x.reshape(replaced(shape, self.axis, *once)), replaced(shape, self.axis, *often))
        return copies.reshape(replaced(shape, self.axis, product(often)))


class Diagonal(Composite):
    """x[..., i, i + offset]."""

    setting_names, linear_inputs, moves = ("offset",), (0,), "some"

    def __init__(self, x: Node, offset: int) -> None:
        super().__init__(x)
        self.offset = check_integer("offset", offset)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        if len(input_shapes[0]) < 2:
            raise ShapeError("only a matrix has a diagonal")
        *batch, rows, columns = input_shapes[0]
        if rows is None or columns is None:
            return (*batch, None)
        return (*batch, max(0, min(rows + min(self.offset, 0), columns - max(self.offset, 0))))

    def expand(self, x: Node) -> Node:
        (*batch, rows, columns), count = x.known_shape, self.infer_shape([x.known_shape])[-1]
        first = self.offset if self.offset >= 0 else -self.offset * columns
        return take(x.reshape(*batch, rows * columns), first + count_along(count or 0, dtype=INT64) * (columns + 1), -1)


def _listed(given: Any) -> list[Any]:
    is_one = isinstance(given, Node) or not np.iterable(given)
    return [given] if is_one else list(given)


def _pad_by_sizes(x: Node, pad_width: Any, mode: str, fill: Any) -> Node:
    """`pad`, for widths that are nodes made from `size`."""
    pairs = _listed(pad_width)
    pairs = pairs if isinstance(pairs[0], (tuple, list)) else [pairs]
    if x.ndim is None or len(pairs) not in (1, x.ndim) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ShapeError(f"pad_width does not fit {describe(x)}, which has shape {x.shape}")
    for axis in range(x.ndim):
        pair, length = pairs[axis % len(pairs)], size(x, axis)
        if mode == "constant":
            edge = full_like(x.sum(axis, keepdims=True), fill, x.dtype)
            x = concatenate([Repeat(edge, pair[0], axis, False), x, Repeat(edge, pair[-1], axis, False)], axis)
        else:
            before, after = (size(zeros((width,))) for width in (pair[0], pair[-1]))  # which refuses a negative one
            x = take(x, folded(arange(before + length + after) - before, length, mode), axis)
    return x


answers(pad_by_sizes=_pad_by_sizes)


@numpy_function
def flip(x: Any, axis: Axes = None) -> Node:
    x, axes = as_node(x), as_axes(axis)
    if axes is None:
        return ReshapeLike(x.reshape(-1)[::-1], x)
    for each in axes:
        x = x[along(each, slice(None, None, -1))]
    return as_node(x)


@numpy_function
def roll(x: Any, shift: Any, axis: Axes = None) -> Node:
    x, axes = as_node(x), as_axes(axis)
    shifts = [x if isinstance(x, Node) else check_integer("shift", x) for x in _listed(shift)]
    if axes is None:
        return ReshapeLike(roll(x.reshape(-1), sum(shifts), 0), x)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise OptionError(f"roll needs a shift for each axis, or one for all, but got {shift} for the axes {axis}")
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        distance, each = shifts[i % len(shifts)], axes[i % len(axes)]
        cut = -distance % maximum(size(x, each), 1)
        x = ReshapeLike(concatenate([x[along(each, slice(cut, None))], x[along(each, slice(cut))]], each), x)
    return as_node(x)


@numpy_function
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Node:
    """`repeats` is a size, or an array with a count for each element. That cannot be a node: it decides the shape."""
    x, axis = (as_node(x).reshape(-1), 0) if axis is None else (as_node(x), axis)
    if isinstance(repeats, Constant):
        repeats = repeats.value
    if isinstance(repeats, Node) or np.size(repeats) == 1:
        return Repeat(x, repeats if isinstance(repeats, Node) else as_numbers(repeats).item(), axis, tiles=False)
    counts = as_numbers(repeats)
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 0).any():
        raise OptionError(f"repeats must be a vector of integers that are not negative, but got {repeats!r:.80}")
    every = x[along(axis, np.ones(len(counts), bool))]  # a mask must fit its axis
    return take(every, np.repeat(np.arange(len(counts)), counts), axis)


@numpy_function
def tile(x: Any, repetitions: Any) -> Node:
    x, counts = as_node(x), _listed(repetitions)
    if x.ndim is not None and x.ndim < len(counts):
        x = expand_dims(x, range(len(counts) - x.ndim))
    for axis, count in enumerate(counts, -len(counts)):
        x = Repeat(x, count, axis, tiles=True)
    return as_node(x)


@numpy_function
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return Diagonal(moveaxis(x, (axis1, axis2), (-2, -1)), offset)


@numpy_function
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return diagonal(x, offset, axis1, axis2).sum(-1)


@numpy_function
def diag(x: Any, k: int = 0) -> Node:
    """Diagonal k of a matrix, or the matrix that has a vector there."""
    x = as_node(x)
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag takes a node that is known to be a vector or a matrix, but {describe(x)} has {x.shape}")
    if x.ndim == 2:
        return diagonal(x, k)
    columns = pad(x, (max(check_integer("k", k), 0), max(-k, 0)))
    return where(eye(size(columns), k=k, dtype=bool), columns, constant(0, x.dtype))
