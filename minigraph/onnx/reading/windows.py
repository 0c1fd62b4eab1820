"""Convolutions and pooling, with ONNX's ways to pad."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from minigraph.graph.errors import ShapeError
from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import larger, numbers, rank, shape_of, smaller
from minigraph.onnx.reading.layers import by_channel
from minigraph.onnx.reading.reductions import lowest
from minigraph.onnx.reading.shapes import padded
from minigraph.onnx.reading.table import choose, reads, unsupported
from minigraph.ops.elementwise import widen
from minigraph.ops.indexing import along

Margins = list[tuple[Any, Any]]
AUTO_PAD = dict.fromkeys(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])


class Window(NamedTuple):
    """Each has a number for each axis of the image."""

    kernel: Any
    strides: Any
    dilations: Any

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * apart + 1 for size, apart in zip(self.kernel, self.dilations, strict=True)]


def _window(kernel: list[int], strides: Any, dilations: Any) -> Window:
    return Window(kernel, strides or [1] * len(kernel), dilations or [1] * len(kernel))


def _filter_window(w: Node, kernel_shape: Any, strides: Any, dilations: Any) -> Window:
    kernel = numbers(kernel_shape or shape_of(w)[2:], "the filters' size")
    if any(own not in (None, size) for own, size in zip(w.known_shape[2:], kernel, strict=True)):
        raise ShapeError(f"kernel_shape={kernel} does not fit filters of the shape {w.shape}")
    return _window(kernel, strides, dilations)


def _halves(total: Any, auto_pad: str) -> tuple[Any, Any]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _given_margins(window: Window, auto_pad: str, pads: Any) -> Margins:
    choose("auto_pad", auto_pad, AUTO_PAD)
    count = len(window.kernel)
    return list(zip(pads[:count], pads[count:], strict=True)) if pads and auto_pad == "NOTSET" else [(0, 0)] * count


def _margins(x: Node, window: Window, auto_pad: str, pads: Any) -> Margins:
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        return _given_margins(window, auto_pad, pads)
    axes = zip(shape_of(x)[2:], window.spans, window.strides, strict=True)
    totals = (span - 1 if step == 1 else larger(span - 1 - (size - 1) % step, 0) for size, span, step in axes)
    return [_halves(total, auto_pad) for total in totals]


def _is_even(margins: Margins) -> bool:
    return all(isinstance(before, int) and isinstance(after, int) and before == after for before, after in margins)


@reads("Conv")
def conv(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Node:
    window = _filter_window(w, kernel_shape, strides, dilations)
    convolve = choose("dimensions", len(window.kernel), {1: ops.conv1d, 2: ops.conv2d, 3: ops.conv3d})
    margins = _margins(x, window, auto_pad, pads)
    x, padding = (x, [before for before, _ in margins]) if _is_even(margins) else (padded(x, margins), 0)
    y = convolve(x, w, window.strides, padding, 1 if max(window.dilations) == 1 else window.dilations, group)
    return y if bias is None else y + by_channel(bias, y)


@reads("ConvTranspose")
def conv_transpose(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
) -> Node:
    window = _filter_window(w, kernel_shape, strides, dilations)
    convolve = choose("dimensions", len(window.kernel), {1: ops.conv_transpose1d, 2: ops.conv_transpose2d})
    y = convolve(x, w, window.strides, dilation=window.dilations, groups=group)
    extras, cuts = output_padding or [0] * len(window.kernel), _given_margins(window, auto_pad, pads)
    if output_shape:
        axes = zip(shape_of(y)[2:], extras, output_shape[-len(extras) :], strict=True)
        cuts = [_halves(size + extra - wanted, auto_pad) for size, extra, wanted in axes]
    elif auto_pad.startswith("SAME"):
        cuts = [
            _halves(span + extra - step, auto_pad) for span, extra, step in zip(window.spans, extras, window.strides)
        ]
    y = padded(y, [(-before, extra - after) for (before, after), extra in zip(cuts, extras, strict=True)])
    return y if bias is None else y + by_channel(bias, y)


def _combined(x: Node, window: Window, combine: Callable[[Node, Node], Node], first_axis: int = 2) -> Node:
    """Over each window, one axis after another."""
    for axis, (size, step, apart) in enumerate(zip(*window, strict=True), first_axis):
        parts = (slice(i * apart, (i + 1 - size) * apart or None, step) for i in range(size))
        x = reduce(combine, [x[along(axis, part)] for part in parts])
    return x


def _is_plain(x: Node, window: Window) -> bool:
    return rank(x) == 4 and max(window.dilations) == 1


def _overhang(window: Window, margins: Margins, ceil_mode: int) -> Margins:
    """More padding, for a last window that does not fit. It must not begin in the padding."""
    if not ceil_mode:
        return []
    axes = zip(window.spans, window.strides, margins)
    return [(0, larger(smaller(step - 1, span - 1 - after), 0)) for span, step, (_, after) in axes]


def _pooling(op_type: str) -> None:
    @reads(op_type)
    def translate(
        x: Node,
        *,
        auto_pad: str,
        kernel_shape: list[int],
        strides: Any = None,
        dilations: Any = None,
        pads: Any = None,
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        storage_order: int = 0,  # only for MaxPool's indices, which are refused
        p: int = 2,
    ) -> Node:
        window = _window(kernel_shape, strides, dilations)
        if len(kernel_shape) != rank(x) - 2 or min(map(min, window)) < 1:
            raise ShapeError(f"{window} does not fit the shape {x.shape}")
        margins = _margins(x, window, auto_pad, pads)
        more = _overhang(window, margins, ceil_mode and auto_pad == "NOTSET")
        if op_type == "MaxPool":
            return _max_pool(x, window, margins, more)
        if op_type == "LpPool":
            return _combined(padded(padded(abs(widen(x)) ** p, margins), more), window, ops.add) ** (1 / p)
        return _average_pool(x, window, margins, more, count_include_pad)


def _max_pool(x: Node, window: Window, margins: Margins, more: Margins) -> Node:
    is_small = _is_even(margins) and all(2 * before <= size for (before, _), size in zip(margins, window.kernel))
    if _is_plain(x, window) and is_small and not more:
        return ops.max_pool2d(x, window.kernel, window.strides, (margins[0][0], margins[1][0]))
    x = padded(padded(x, margins, lowest(x.dtype)), more, lowest(x.dtype))
    return (
        ops.max_pool2d(x, window.kernel, window.strides) if _is_plain(x, window) else _combined(x, window, ops.maximum)
    )


def _average_pool(x: Node, window: Window, margins: Margins, more: Margins, counts_padding: int) -> Node:
    if more and counts_padding and max(window.dilations) > 1:
        raise unsupported("ceil_mode with count_include_pad and dilations, where ONNX and onnxruntime disagree")

    def mean(x: Node) -> Node:
        if _is_plain(x, window):
            return ops.avg_pool2d(x, window.kernel, window.strides)
        return _combined(x, window, ops.add) / math.prod(window.kernel)

    x = widen(x)
    ones, spread = ops.ones([1, 1, *shape_of(x)[2:]], x.dtype), padded(x, margins)
    if not more and (counts_padding or spread is x):
        return mean(spread)
    return mean(padded(spread, more)) / mean(padded(padded(ones, margins, int(bool(counts_padding))), more))


for _name in ("MaxPool", "AveragePool", "LpPool"):
    _pooling(_name)


@reads("LRN")
def local_response_normalization(x: Node, *, alpha: float, beta: float, bias: float, size: int) -> Node:
    squares = padded(ops.square(widen(x)), [((size - 1) // 2, size // 2)] + [(0, 0)] * (rank(x) - 2))
    return x / (bias + alpha / size * _combined(squares, _window([size], None, None), ops.add, 1)) ** beta
