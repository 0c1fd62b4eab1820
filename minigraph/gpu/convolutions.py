"""Convolutions in tiles of images or of rows, so that only one tile's windows exist at a time.

Along each axis, output o meets pixel o·stride + tap·dilation − padding. The value and both gradients are each one
product for a tile, and a transposed convolution is the same three with their roles exchanged.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import NamedTuple

from minigraph.gpu.tiles import Cut, cuts, indices, is_worth_tiling, read
from minigraph.graph.dtypes import INT64
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import at_least, ceil_divide
from minigraph.ops.composite import Gradient
from minigraph.ops.control.loop import Output
from minigraph.ops.convolutions import Convolution, TransposedConvolution
from minigraph.ops.elementwise import widen
from minigraph.ops.logic import equal
from minigraph.ops.views import moveaxis
from minigraph.ops.windows import Conv2d, FilterGradient


def own_form(node: Node) -> Node | None:
    op = node.op if type(node) is Gradient else node
    if type(op) not in (Conv2d, Convolution, TransposedConvolution, FilterGradient):
        return None
    if any(0 in x.known_shape for x in node.inputs):
        return None
    a, b, *gradients = node.inputs
    if isinstance(op, FilterGradient):
        if op is not node or op.parts != 1:
            return None
        return _Tiled(op, a, node, b).by_filters(a, b)
    assert isinstance(op, (Conv2d, Convolution, TransposedConvolution))
    is_transposed = isinstance(op, TransposedConvolution)
    result = gradients[0] if gradients else node
    tiled = _Tiled(op, result, b, a) if is_transposed else _Tiled(op, a, b, result)
    if not isinstance(node, Gradient):
        return tiled.by_images(a, b) if is_transposed else tiled.value(a, b)
    if node.index == 1:
        return tiled.by_filters(result, a) if is_transposed else tiled.by_filters(a, result)
    if is_transposed:
        return tiled.value(result, b)
    is_convolution = op.with_inputs([a, b]).expand_gradient(0, result, a, b) is not None  # as with stride 1
    return None if is_convolution else tiled.by_images(result, b)


class _Axis(NamedTuple):
    pixels: int
    taps: int
    outputs: int
    stride: int
    dilation: int
    padding: int  # before the first pixel


def _number(size: int) -> Node:
    return constant(size, INT64)


def _within(places: list[Node], sizes: Sizes) -> Node:
    return reduce(and_, [(at >= 0) & (at < _number(size)) for at, size in zip(places, sizes)])


class _Tiled:
    """A convolution's sizes. Each method gives None if the plain formula needs little memory.

    A tile's windows are (channels, *taps, images, *outputs), and its other arrays are (channels, images, *places).
    """

    def __init__(
        self, op: Conv2d | Convolution | TransposedConvolution | FilterGradient, x: Node, w: Node, y: Node
    ) -> None:
        """x, w and y lend the shapes of the images, the filters and the result."""
        (self.images, self.channels, *pixels), self.filters = x.known_shape, w.known_shape[0]
        self.filter_shape, self.window, self.itemsize = w.known_shape, w.known_shape[2:], x.dtype.itemsize
        self.groups, dilation = (1, (1, 1)) if isinstance(op, (Conv2d, FilterGradient)) else (op.groups, op.dilation)
        padding = [before for before, _ in op.margins(self.window)] if isinstance(op, Convolution) else op.padding
        self.axes = list(map(_Axis, pixels, self.window, y.known_shape[2:], op.stride, dilation, padding))
        self.outputs, self.pixels = y.known_shape[2:], tuple(pixels)
        self.depth = math.prod(w.known_shape[1:])  # of one group's windows
        self.is_depthwise = self.groups > 1 and w.known_shape[1] == 1

    def value(self, x: Node, w: Node) -> Node | None:
        if self.is_depthwise or not self._is_large(copies_filters=self.groups > 1):  # depthwise copies no windows
            return None
        images, rows = self._cuts(self.outputs)

        def step(image_tile: Node, row_tile: Node) -> Node:
            return self._by_group(w) @ self._windows(x, images, image_tile, rows, row_tile)

        return self._joined(images, rows, step, self.filters, self.outputs)

    def by_filters(self, x: Node, output_grad: Node) -> Node | None:
        if self.is_depthwise or not self._is_large(copies_filters=True):
            return None
        images, rows = self._cuts(self.outputs)

        def step(image_tile: Node, row_tile: Node) -> Node:
            windows = self._windows(x, images, image_tile, rows, row_tile)
            given = self._band(output_grad, images, image_tile, rows.start(row_tile), rows.size)
            return widen(given) @ moveaxis(widen(windows), 1, 2)

        return _over_tiles(images, rows, step, is_summed=True).reshape(self.filter_shape).astype(x.dtype)

    def by_images(self, output_grad: Node, w: Node) -> Node | None:
        """The gradient by a band of windows is a product. Each pixel then adds up the places where it was read."""
        if not self._is_large(copies_filters=self.groups > 1):
            return None
        down, count = self.axes[0], len(self.axes)
        images, rows = self._cuts(self.pixels, down.stride)
        reach = (down.taps - 1) * down.dilation
        # The rows of windows that touch a tile's pixels: one more than fit between the first and the last.
        band = down.outputs if rows.parts == 1 else at_least(2, (rows.size - 1 + reach) // down.stride + 1)

        def step(image_tile: Node, row_tile: Node) -> Node:
            first = rows.start(row_tile) + _number(down.padding - reach + down.stride - 1)
            first = _number(0) if rows.parts == 1 else first // down.stride
            by_windows = moveaxis(self._by_group(w), 1, 2) @ self._band(output_grad, images, image_tile, first, band)
            by_windows = by_windows.reshape(self.channels, *self.window, images.size, band, *self.outputs[1:])

            rank = 2 + 2 * count
            taps, pixels = self._taps(), self._places(rows.places(row_tile, 2 + count, rank), self.pixels)
            shifted = [
                at + _number(axis.padding) - tap * axis.dilation for at, tap, axis in zip(pixels, taps, self.axes)
            ]
            outputs = [at // axis.stride for at, axis in zip(shifted, self.axes)]
            is_hit = reduce(and_, [equal(o * axis.stride, at) for o, at, axis in zip(outputs, shifted, self.axes)])
            image = indices(images.size, 1 + count, rank)
            places = [indices(self.channels, 0, rank), *taps, image, outputs[0] - first, *outputs[1:]]
            terms = read(by_windows, places, is_hit & _within(outputs, self.outputs))
            return widen(terms).sum(range(1, 1 + count)).astype(w.dtype)

        return self._joined(images, rows, step, self.channels, self.pixels)

    def _is_large(self, copies_filters: bool) -> bool:
        """By what the plain formula holds for each image: its windows, and perhaps an array the size of the filters."""
        is_pointwise = all(axis.taps == 1 for axis in self.axes)  # then the windows are no more than the images
        windows = 0 if is_pointwise else self.groups * self.depth * math.prod(self.outputs)
        filters = self.filters * self.depth if copies_filters else 0
        return is_worth_tiling(self.images * at_least(windows, filters) * self.itemsize)

    def _cuts(self, plane: Sizes, rows_for_output: int = 1) -> tuple[Cut, Cut]:
        """A product's other side may be larger than its windows, as in a network's first layer."""
        row_bytes = at_least(self.groups * self.depth, self.filters) * math.prod(self.outputs[1:]) * self.itemsize
        return cuts(self.images, plane[0], ceil_divide(row_bytes, rows_for_output))

    def _by_group(self, w: Node) -> Node:
        return w.reshape(self.groups, self.filters // self.groups, self.depth)

    def _taps(self) -> list[Node]:
        return [indices(taps, axis, 2 + 2 * len(self.axes)) for axis, taps in enumerate(self.window, 1)]

    def _places(self, rows: Node, plane: Sizes) -> list[Node]:
        """Some rows, and all of each axis after them."""
        rank = len(rows.known_shape)
        return [rows, *(indices(size, axis, rank) for axis, size in enumerate(plane[1:], rank - len(plane) + 1))]

    def _windows(self, x: Node, images: Cut, image_tile: Node, rows: Cut, row_tile: Node) -> Node:
        """As (groups, depth, windows), with zeros for the padding and for an overhang."""
        count, rank = len(self.axes), 2 + 2 * len(self.axes)
        image = images.places(image_tile, 1 + count, rank)
        outputs = self._places(rows.places(row_tile, 2 + count, rank), self.outputs)
        along = zip(outputs, self._taps(), self.axes)
        pixels = [at * axis.stride + tap * axis.dilation - _number(axis.padding) for at, tap, axis in along]
        inside = _within([image, outputs[0], *pixels], (self.images, rows.length, *self.pixels))
        windows = read(x, [image, indices(self.channels, 0, rank), *pixels], inside)
        return windows.reshape(self.groups, self.depth, images.size * rows.size * math.prod(self.outputs[1:]))

    def _band(self, y: Node, images: Cut, image_tile: Node, first: Node, rows: int) -> Node:
        """Some rows of the tile's outputs, as (groups, filters, windows), with zeros for those that do not exist."""
        rank = 2 + len(self.axes)
        image, outputs = images.places(image_tile, 1, rank), self._places(first + indices(rows, 2, rank), self.outputs)
        inside = _within([image, outputs[0]], (self.images, self.outputs[0]))
        band = read(y, [image, indices(self.filters, 0, rank), *outputs], inside)
        return band.reshape(self.groups, self.filters // self.groups, images.size * rows * math.prod(self.outputs[1:]))

    def _joined(self, images: Cut, rows: Cut, step: Callable[[Node, Node], Node], channels: int, plane: Sizes) -> Node:
        """(images, channels, *plane), from each tile's part."""
        rank = 2 + len(plane)
        stack = _over_tiles(images, rows, step, is_summed=False)
        stack = stack.reshape(images.parts, rows.parts, channels, images.size, rows.size, *plane[1:])
        (image_tile, image), (row_tile, row) = images.find(0, rank), rows.find(2, rank)
        return read(stack, [image_tile, row_tile, indices(channels, 1, rank), image, *self._places(row, plane)])


def _over_tiles(images: Cut, rows: Cut, step: Callable[[Node, Node], Node], is_summed: bool) -> Node:
    def for_images(image_tile: Node) -> list[Output]:
        (found,) = rows.loop(lambda row_tile: [Output(step(image_tile, row_tile), is_summed)])
        return [Output(found, is_summed)]

    return images.loop(for_images)[0]
