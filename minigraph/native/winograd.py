"""3 × 3 convolution with a quarter of the multiplications, by Winograd's method as Lavin and Gray apply it.

A convolution multiplies polynomials, and so only multiplies their values at a few points. Call those 36 values the
spectrum of a tile, which has 4 × 4 results. Summing over the channels is then one matrix product for each point. The
three arrays of a convolution play equal parts: any two give the third, which is how both gradients come about.
"""

import os
from typing import Any

from minigraph.compiler.plan import Call, Routine
from minigraph.graph.errors import check_choice
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, Sizes
from minigraph.graph.sizes import at_least, ceil_divide, computed
from minigraph.native import structs
from minigraph.native.launch import Launch, Machine, between, launch_of

IMAGES, RESULTS, FILTERS, TURNED_FILTERS = range(4)  # as in winograd.c
TILE, POINTS = 4, 36
TRANSFORM_COST = 12  # multiply-adds that take as long as making one number of a spectrum
BLOCK_TILES, BLOCK_CHANNELS, BLOCK_DEPTH = 96, 128, 64  # so that a task's spectra stay in cache


class Winograd(Routine):
    """Takes images and filters, or turned filters, and gives the results."""

    setting_names = ("padding", "is_turned")

    def __init__(self, x: Node, w: Node, padding: Sizes, is_turned: bool) -> None:
        super().__init__(x, w)
        self.padding, self.is_turned = padding, is_turned

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, w = (each.known_shape for each in self.inputs)
        return (x[0], w[self.is_turned], *(size + 2 * extra - 2 for size, extra in zip(x[2:], self.padding)))


class WinogradFilters(Routine):
    """Takes the gradient by the results, and the images. Gives that by the filters, in parts that add up to it."""

    setting_names = ("padding",)

    def __init__(self, output_grad: Node, x: Node, padding: Sizes) -> None:
        super().__init__(output_grad, x)
        self.padding = padding

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        results, channels = self.inputs[0].known_shape, self.inputs[1].known_shape[1]
        return (computed(_parts, channels, *results)[0], results[1], channels, 3, 3)


def _parts(channels: int, images: int, filters: int, height: int, width: int) -> tuple[int, int]:
    """How many there are, and the strips in each. They depend on the sizes alone, so that the sums do too."""
    strips, blocks = images * ceil_divide(height, TILE), ceil_divide(filters, 64) * ceil_divide(channels, 64)
    each = max(ceil_divide(128, ceil_divide(width, TILE)), ceil_divide(strips, ceil_divide(64, blocks)))
    return ceil_divide(strips, each), each


def repays(channels: int, results: Sizes) -> bool:
    is_on = check_choice("MINIGRAPH_WINOGRAD", os.environ.get("MINIGRAPH_WINOGRAD") or "1", ["0", "1"]) == "1"
    return is_on and bool(computed(_is_cheaper, channels, *results))


def _is_cheaper(channels: int, images: int, filters: int, height: int, width: int) -> int:
    tiles, columns = images * ceil_divide(height, TILE) * ceil_divide(width, TILE), ceil_divide(filters, 16) * 16
    spectra = channels * filters + tiles * (ceil_divide(channels, 16) * 16 + columns)
    cost = POINTS * (tiles * channels * columns + TRANSFORM_COST * spectra)
    return int(1.05 * cost < 9 * channels * filters * images * height * width)


def _planes(role: int, sizes: Sizes, results: Sizes = (1, 1), padding: Sizes = (0, 0)) -> structs.Planes:
    channels, height, width = sizes[-3:]
    return structs.Planes(
        role=role,
        image_stride=channels * height * width,
        channel_stride=height * width,
        height=height,
        width=width,
        pad_top=padding[0],
        pad_left=padding[1],
        down=ceil_divide(results[-2], TILE),
        across=ceil_divide(results[-1], TILE),
    )


def _divide(rows: int, across: int, columns: int, parts: int, threads: int) -> Any:
    """The rows and columns of a task. A smaller one transforms more often what its neighbours also do."""
    tall = ceil_divide(rows, ceil_divide(rows, max(1, BLOCK_TILES // across)))
    wide = ceil_divide(columns, 64 * ceil_divide(columns, BLOCK_CHANNELS)) * 64
    while parts * ceil_divide(rows, tall) * ceil_divide(columns, wide) < threads:
        if wide > max(64, tall * across) or ((tall == 1 or tall * across < 24) and wide > 16):
            wide //= 2
        elif tall > 1 and tall * across >= 24:
            tall = ceil_divide(tall, 2)
        else:
            break
    return tall, wide


def launches(call: Call, machine: Machine) -> list[Launch]:
    op, (first, second), third = call.op, (x.sizes for x in call.reads), call.writes[0].sizes
    assert isinstance(op, (Winograd, WinogradFilters))
    if isinstance(op, Winograd):
        a, c = _planes(IMAGES, first, third, op.padding), _planes(RESULTS, third, third)
        b = _planes(TURNED_FILTERS if op.is_turned else FILTERS, second)
        if not op.is_turned:  # the channels of the results are then the filters' first axis
            b = b._replace(image_stride=b.channel_stride, channel_stride=b.image_stride)
        rows, columns, depth, parts, per_part = third[0] * c.down, third[1], first[1], 1, first[1]
        tall, wide = computed(_divide, rows, c.across, columns, parts, machine.threads)
    else:
        a, b, c = _planes(RESULTS, first, first), _planes(IMAGES, second, first, op.padding), _planes(FILTERS, third)
        rows, columns, depth = first[1], second[1], first[0] * a.down
        parts, per_part = computed(_parts, columns, *first)
        tall, wide = computed(_divide, ceil_divide(rows, 16), 16, columns, parts, machine.threads)
        tall *= 16
    at_once = between(1, BLOCK_DEPTH // b.across, depth)
    struct = structs.Winograd(
        rows=rows,
        columns=columns,
        depth=depth,
        rows_per_task=tall,
        columns_per_task=wide,
        depth_per_part=per_part,
        depth_at_once=at_once,
        a=a,
        b=b,
        c=c,
    )
    c_tiles, b_tiles, line = tall * c.across + 32, at_once * b.across + 32, wide + 32
    spectra = POINTS * (c_tiles * b_tiles + (c_tiles + b_tiles) * line)
    pixels = 2 * machine.lanes * POINTS * at_least(c_tiles, b_tiles)
    tasks = parts * ceil_divide(rows, tall) * ceil_divide(columns, wide)
    return [launch_of("winograd.mg_winograd", call, struct, tasks, 4 * (spectra + pixels))]
