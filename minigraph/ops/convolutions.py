"""Convolutions in one to three dimensions, with dilation and groups, and their transposes. Layouts are PyTorch's."""

import math
from typing import Any

from minigraph.graph.errors import OptionError, ShapeError, check_choice, check_integer
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, Sizes, check_rank, product, same_size
from minigraph.ops.composite import Composite, Gradient
from minigraph.ops.creation import zeros
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.joining import pad
from minigraph.ops.views import expand_dims, moveaxis
from minigraph.ops.windows import LAYOUTS, Conv2d, Windows, per_axis, spans, window_counts


class Filtering(Composite):
    linear_inputs = (0, 1)

    def __init__(self, x: Any, w: Any, rank: int, stride: Any, dilation: Any, groups: int) -> None:
        super().__init__(*promote(x, w))
        if rank not in LAYOUTS:
            raise OptionError(f"a convolution has 1 to 3 dimensions, but got {rank!r}")
        self.rank, self.groups = rank, check_integer("groups", groups, 1)
        self.stride, self.dilation = per_axis("stride", stride, 1, rank), per_axis("dilation", dilation, 1, rank)

    def _check(self, x: Shape, w: Shape) -> None:
        check_rank(x, self.rank + 2, f"the input, {LAYOUTS[self.rank]},")
        check_rank(w, self.rank + 2, "the filters")
        for count in (count for count in (x[1], w[0]) if count is not None and count % self.groups):
            raise ShapeError(f"{self.groups} groups do not divide {count} channels")


class Convolution(Filtering):
    """A product for each group. The plain two-dimensional case is Conv2d, which backends may run whole."""

    setting_names = ("stride", "padding", "dilation", "groups")

    def __init__(self, x: Any, w: Any, rank: int, stride: Any, padding: Any, dilation: Any, groups: int) -> None:
        super().__init__(x, w, rank, stride, dilation, groups)
        if isinstance(padding, str) and check_choice("padding", padding, ["same", "valid"]) == "valid":
            padding = 0
        self.padding = padding if isinstance(padding, str) else per_axis("padding", padding, 0, rank)
        if self.padding == "same" and max(self.stride) > 1:
            raise OptionError(f"padding='same' needs a stride of 1, but got {stride}: give the padding as numbers")
        self.name = f"conv{rank}d"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, w = input_shapes
        self._check(x, w)
        same_size(x[1], product([w[1], self.groups]), "the channels of the input, and of the filters times the groups,")
        if isinstance(self.padding, str):
            return (x[0], w[0], *x[2:])
        return (x[0], w[0], *window_counts(x, spans(w[2:], self.dilation), self.stride, self.padding))

    def margins(self, window: Sizes) -> list[tuple[int, int]]:
        """Before and after each axis. If "same" needs an odd number, the end gets more."""
        if isinstance(self.padding, str):
            return [((int(span or 0) - 1) // 2, int(span or 0) // 2) for span in spans(window, self.dilation)]
        return [(each, each) for each in self.padding]

    def expand(self, x: Node, w: Node) -> Node:
        shape, (filters, inputs, *window) = self.infer_shape([x.known_shape, w.known_shape]), w.known_shape
        margins = self.margins(tuple(window))
        if self.rank <= 2 and self.groups == max(self.dilation) == 1:
            flat = range(2, 4 - self.rank)  # a signal is an image of one row
            x = _padded(x, [(0, after - before) for before, after in margins])
            stride, padding = (1, *self.stride)[-2:], [0, *(before for before, _ in margins)][-2:]
            return Conv2d(expand_dims(x, flat), expand_dims(w, flat), stride, padding).reshape(shape)
        windows = Windows(_padded(x, margins), tuple(window), self.stride, self.dilation)
        if inputs == 1:  # depthwise: copying the windows for a product would take longer than the arithmetic
            weights = widen(w).reshape(self.groups, -1, *window, *[1] * self.rank)
            return (expand_dims(windows, 2) * weights).sum(range(3, 3 + self.rank)).reshape(shape).astype(x.dtype)
        columns = windows.reshape(shape[0], self.groups, inputs * math.prod(window), product(shape[2:]))
        return (w.reshape(self.groups, filters // self.groups, columns.known_shape[2]) @ columns).reshape(shape)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        """With stride 1, sending a gradient back is itself a convolution, with each group's filters turned around."""
        filters, channels, *window = (w := inputs[1]).known_shape
        reach = [int(span or 0) - 1 for span in spans(tuple(window), self.dilation)]
        rest = [(most - before, most - after) for most, (before, after) in zip(reach, self.margins(tuple(window)))]
        if index != 0 or max(self.stride) > 1 or min(map(min, rest)) < 0 or 0 in w.known_shape:
            return None
        turned = moveaxis(
            w[(..., *[slice(None, None, -1)] * self.rank)].reshape(self.groups, -1, channels, *window), 1, 2
        )
        turned = turned.reshape(self.groups * channels, filters // self.groups, *window)
        return Convolution(_padded(output_grad, rest), turned, self.rank, 1, 0, self.dilation, self.groups)


def _padded(x: Node, margins: list[tuple[int, int]]) -> Node:
    return pad(x, [(0, 0), (0, 0), *margins]) if any(map(any, margins)) else x


class TransposedConvolution(Filtering):
    """The gradient of a convolution by its input, with x as the gradient by its result."""

    setting_names = ("stride", "padding", "output_padding", "dilation", "groups")

    def __init__(
        self, x: Any, w: Any, rank: int, stride: Any, padding: Any, output_padding: Any, dilation: Any, groups: int
    ) -> None:
        super().__init__(x, w, rank, stride, dilation, groups)
        self.padding = per_axis("padding", padding, 0, rank)
        self.output_padding = per_axis("output_padding", output_padding, 0, rank)
        if any(extra >= max(steps) for extra, *steps in zip(self.output_padding, self.stride, self.dilation)):
            raise OptionError(f"output_padding must be less than the stride or the dilation, but is {output_padding}")
        self.name = f"conv_transpose{rank}d"

    def _uncropped(self, x: Shape, w: Shape) -> Shape:
        axes = zip(x[2:], spans(w[2:], self.dilation), self.stride)
        sizes = (None if size is None or span is None else (size - 1) * step + span for size, span, step in axes)
        return (x[0], product([w[1], self.groups]), *sizes)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, w = input_shapes
        self._check(x, w)
        same_size(x[1], w[0], "the channels of the input and the filters")
        whole = self._uncropped(x, w)
        axes = zip(whole[2:], self.padding, self.output_padding)
        sizes = [None if size is None else size - 2 * cut + extra for size, cut, extra in axes]
        if 0 in (*x[2:], *w[2:]) or any(size is not None and size < 1 for size in sizes):
            raise ShapeError(f"with padding {self.padding}, nothing would be left of the result")
        return (*whole[:2], *sizes)

    def expand(self, x: Node, w: Node) -> Node:
        source = zeros(self._uncropped(x.known_shape, w.known_shape), x.dtype)
        whole: Node = Gradient(Convolution(source, w, self.rank, self.stride, 0, self.dilation, self.groups), 0, x)
        whole = _padded(whole, [(0, extra) for extra in self.output_padding])
        return whole[(..., *(slice(cut, -cut or None) for cut in self.padding))]


def conv1d(x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Node:
    """The cross-correlation of (N, C, L) signals with (O, C/groups, l) filters."""
    return Convolution(x, w, 1, stride, padding, dilation, groups)


def conv2d(x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Node:
    """The cross-correlation of (N, C, H, W) images with (O, C/groups, h, w) filters."""
    if dilation == groups == 1 and not isinstance(padding, str):
        return Conv2d(x, w, stride, padding)
    return Convolution(x, w, 2, stride, padding, dilation, groups)


def conv3d(x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Node:
    """The cross-correlation of (N, C, D, H, W) volumes with (O, C/groups, d, h, w) filters."""
    return Convolution(x, w, 3, stride, padding, dilation, groups)


def conv_transpose1d(
    x: Any, w: Any, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Node:
    """The transpose of `conv1d`, with (C, O/groups, l) filters."""
    return TransposedConvolution(x, w, 1, stride, padding, output_padding, dilation, groups)


def conv_transpose2d(
    x: Any, w: Any, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Node:
    """The transpose of `conv2d`, with (C, O/groups, h, w) filters."""
    return TransposedConvolution(x, w, 2, stride, padding, output_padding, dilation, groups)
