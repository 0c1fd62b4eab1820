"""Convolution and pooling, as work on the sliding windows of (N, C, H, W) images."""

import itertools
import math
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import Shape, Sizes, check_rank, product, same_size
from minigraph.ops.broadcast import all_batched
from minigraph.ops.composite import Composite, differentiate
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.joining import pad
from minigraph.ops.regions import Assemble, Region
from minigraph.ops.views import Layout, View, moveaxis, transpose

Pair = tuple[int, int]
LAYOUTS = {1: "(N, C, L)", 2: "(N, C, H, W)", 3: "(N, C, D, H, W)"}


def per_axis(name: str, value: Any, low: int, count: int) -> Sizes:
    each = list(value) if isinstance(value, (list, tuple)) else [value] * count
    if len(each) != count:
        raise OptionError(f"{name} must be an integer or {'a pair' if count == 2 else count}, but got {value!r}")
    return tuple(check_integer(name, number, low) for number in each)


def as_pair(name: str, value: Any, low: int) -> Pair:
    down, across = per_axis(name, value, low, 2)
    return down, across


def window_counts(shape: Shape, window: Shape, stride: Sizes, padding: Sizes) -> Shape:
    """How many windows fit along each axis."""
    check_rank(shape, 2 + len(window), f"the images, {LAYOUTS[len(window)]},")
    counts: list[int | None] = []
    for size, span, step, extra in zip(shape[2:], window, stride, padding):
        if size is not None and span is not None and not 0 < span <= size + 2 * extra:
            raise ShapeError(f"a window of {window} does not fit images of {shape[2:]} with padding {padding}")
        counts.append(None if size is None or span is None else (size + 2 * extra - span) // step + 1)
    return tuple(counts)


def spans(window: Shape, dilation: Sizes) -> Shape:
    """How far a window reaches if its elements lie `dilation` apart."""
    return tuple(size if size is None or gap == 1 else (size - 1) * gap + 1 for size, gap in zip(window, dilation))


class Windows(View):
    """y[n, c, i, j, h, w] = x[n, c, h·stride + i·dilation, w·stride + j·dilation], and so on for more axes."""

    setting_names = ("window", "stride", "dilation")

    def __init__(self, x: Node, window: Sizes, stride: Sizes, dilation: Sizes = (1, 1)) -> None:
        super().__init__(x)
        self.window, self.stride, self.dilation = window, stride, dilation

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        counts = window_counts(input_shapes[0], spans(self.window, self.dilation), self.stride, (0,) * len(self.window))
        return (*input_shapes[0][:2], *self.window, *counts)

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        x = input_vals[0]
        output_val[...] = as_strided(x, output_val.shape, self.layout_from(Layout(x.strides)).strides)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        sizes, counts = self.inputs[0].known_shape, self.known_shape[2 + len(self.window) :]
        places = list(itertools.product(*map(range, self.window)))
        pieces = [output_grad[(slice(None), slice(None), *place)] for place in places]
        starts = ((0, 0, *map(mul, place, self.dilation)) for place in places)
        regions = [Region(start, (1, 1, *self.stride), (*sizes[:2], *counts)) for start in starts]
        tiles = self.window == self.stride == spans(self.window, self.dilation)
        tiles = tiles and all(n % span == 0 for n, span in zip(sizes[2:], self.window))
        return [Assemble(sizes, pieces, regions, fill=None if tiles else 0, adds=not tiles)]

    def layout_from(self, source: Layout) -> Layout:
        within, between = (map(mul, source.strides[2:], steps) for steps in (self.dilation, self.stride))
        return Layout((*source.strides[:2], *within, *between), source.offset)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return _on_all_images(self, inputs)


def _as_images(batch: Node) -> Node:
    samples, images, *rest = batch.known_shape
    return batch.reshape(samples * images, *rest)


def _on_all_images(op: Op, batches: list[Node], *others: Node) -> Node:
    """The batch rule of an op that treats each image alone: a batch of batches is a longer batch."""
    return op.with_inputs([*map(_as_images, batches), *others]).reshape(batches[0].known_shape[0], *op.known_shape)


def _padded(x: Node, padding: Pair, fill: float = 0) -> Node:
    return pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)], constant_values=fill) if any(padding) else x


def as_columns(x: Node, window: Pair, stride: Pair, padding: Pair) -> Node:
    """(N, C·h·w, windows): each window of each image as a column."""
    windows = Windows(_padded(x, padding), window, stride)
    return windows.reshape(x.known_shape[0], math.prod(windows.known_shape[1:4]), math.prod(windows.known_shape[4:]))


class Conv2d(Composite):
    """Each window becomes a column, so that the convolution is a matrix product."""

    setting_names, linear_inputs = ("stride", "padding"), (0, 1)

    def __init__(self, x: Any, w: Any, stride: Any, padding: Any) -> None:
        super().__init__(*promote(x, w))
        self.stride, self.padding = as_pair("stride", stride, 1), as_pair("padding", padding, 0)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, w = input_shapes
        check_rank(w, 4, "the filters, (O, I, H, W),")
        counts = window_counts(x, w[2:], self.stride, self.padding)
        same_size(x[1], w[1], "the channels of images and filters")
        return (x[0], w[0], *counts)

    def expand(self, x: Node, w: Node) -> Node:
        columns = as_columns(x, (w.known_shape[2], w.known_shape[3]), self.stride, self.padding)
        products = w.reshape(w.known_shape[0], columns.known_shape[1]) @ columns
        return products.reshape(self.infer_shape([x.known_shape, w.known_shape]))

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        x, w = inputs
        window = (w.known_shape[2], w.known_shape[3])
        if index == 1:
            return FilterGradient(x, output_grad, window, self.stride, self.padding)
        rest = [int(span) - 1 - extra for span, extra in zip(window, self.padding)]  # a padding cannot vary
        if self.stride != (1, 1) or min(rest) < 0:
            return None
        # With stride 1, sending a gradient back is itself a convolution, with the filters turned around.
        return Conv2d(output_grad, transpose(w[:, :, ::-1, ::-1], (1, 0, 2, 3)), 1, rest)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node | None:
        x, w = inputs
        if not batched[0]:  # each sample's filters are further filters
            samples, (images, filters, *plane) = w.known_shape[0], self.known_shape
            return moveaxis(self.with_inputs([x, _as_images(w)]).reshape(images, samples, filters, *plane), 1, 0)
        return None if batched[1] else _on_all_images(self, [x], w)


class FilterGradient(Composite):
    """The gradient of a convolution by its filters, from its images and the gradient by its result.

    The images fall into `parts` equal runs, and the gradient of each run follows that of the one before.
    """

    setting_names, linear_inputs = ("window", "stride", "padding", "parts"), (0, 1)

    def __init__(self, x: Node, output_grad: Node, window: Pair, stride: Pair, padding: Pair, parts: int = 1) -> None:
        super().__init__(x, output_grad)
        self.window, self.stride, self.padding, self.parts = window, stride, padding, parts

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (product([self.parts, input_shapes[1][1]]), input_shapes[0][1], *self.window)

    def expand(self, x: Node, output_grad: Node) -> Node:
        columns = as_columns(x, self.window, self.stride, self.padding)
        (images, taps, windows), filters = columns.known_shape, output_grad.known_shape[1]
        by_image = widen(output_grad).reshape(images, filters, windows) @ transpose(columns, (0, 2, 1))
        by_part = by_image.reshape(self.parts, images // self.parts, filters, taps).sum(1)
        return by_part.reshape(self.infer_shape([x.known_shape, output_grad.known_shape])).astype(x.dtype)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        x, output_grad = all_batched(inputs, batched)
        samples, settings = x.known_shape[0], (self.window, self.stride, self.padding)
        apart = FilterGradient(_as_images(x), _as_images(output_grad), *settings, samples * self.parts)
        return apart.reshape(samples, *self.known_shape)

    def total_rule(self, inputs: list[Node]) -> Node | None:
        return self.with_inputs([_as_images(x) for x in inputs]) if self.parts == 1 else None


class Pool2d(Composite):
    setting_names = ("window", "stride", "padding")

    def __init__(self, x: Any, size: Any, stride: Any, padding: Any) -> None:
        super().__init__(*promote(x))
        self.window, self.padding = as_pair("size", size, 1), as_pair("padding", padding, 0)
        self.stride = self.window if stride is None else as_pair("stride", stride, 1)
        if any(extra >= span for extra, span in zip(self.padding, self.window)):
            raise OptionError(f"padding {self.padding} would fill a whole window of {self.window}")

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (*input_shapes[0][:2], *window_counts(input_shapes[0], self.window, self.stride, self.padding))

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return _on_all_images(self, inputs)


class MaxPool2d(Pool2d):
    moves = "some"

    def expand(self, x: Node) -> Node:
        return Windows(_padded(x, self.padding, -np.inf), self.window, self.stride).max((2, 3))

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        return MaxPoolGradient(self, inputs[0], output_grad)


class MaxPoolGradient(Composite):
    """A node of its own, so that a backend can run it whole."""

    setting_names = ("window", "stride", "padding")

    def __init__(self, pool: MaxPool2d, x: Node, output_grad: Node) -> None:
        super().__init__(x, output_grad)
        self.window, self.stride, self.padding = pool.window, pool.stride, pool.padding

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, x: Node, output_grad: Node) -> Node:
        return differentiate(MaxPool2d(x, self.window, self.stride, self.padding), 0, output_grad)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return _on_all_images(self, all_batched(inputs, batched))


class AvgPool2d(Pool2d):
    def expand(self, x: Node) -> Node:
        return Windows(_padded(x, self.padding), self.window, self.stride).mean((2, 3))


def max_pool2d(x: Any, size: int | Pair, stride: int | Pair | None = None, padding: int | Pair = 0) -> Node:
    """The stride defaults to the size. Tied maxima share the gradient."""
    return MaxPool2d(x, size, stride, padding)


def avg_pool2d(x: Any, size: int | Pair, stride: int | Pair | None = None, padding: int | Pair = 0) -> Node:
    """The stride defaults to the size. Padding counts as zeros."""
    return AvgPool2d(x, size, stride, padding)
