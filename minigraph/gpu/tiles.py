"""Doing an op a tile at a time, so that its large intermediate array never exists whole.

The work is items, such as heads or images, each with rows. A tile is several whole items, or else some rows of one.
All tiles have one size, so a loop has one body, and the last tile may overhang. The body reads its part of each
input by index, and the result is read out of the stack of tiles by index. So the code is the same for all sizes.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigraph.compiler.hoisting import TileLoop
from minigraph.graph.dtypes import INT64
from minigraph.graph.function import Trace
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import c_strides
from minigraph.graph.sizes import at_least, ceil_divide
from minigraph.ops.control.loop import Output
from minigraph.ops.gather import Gather
from minigraph.ops.logic import where
from minigraph.ops.size import Iota, count_along
from minigraph.ops.views import expand_dims

TILE_BYTES = 64 * 2**20  # of a tile's scores or windows. With far fewer, its products would leave much of a GPU idle.


def is_worth_tiling(nbytes: int) -> bool:
    return nbytes > 2 * TILE_BYTES


def indices(count: int, axis: int, rank: int) -> Node:
    return count_along(count, axis, rank, INT64)


class Cut(NamedTuple):
    """An axis of `length`, as `parts` tiles of `size`."""

    length: int
    parts: int
    size: int

    def start(self, tile: Node) -> Node:
        return tile * constant(self.size, INT64)

    def places(self, tile: Node, axis: int, rank: int) -> Node:
        """The indices that a tile covers, laid along one axis of a shape."""
        return self.start(tile) + indices(self.size, axis, rank)

    def find(self, axis: int, rank: int) -> tuple[Node, Node]:
        """For every index, its tile and its place in that tile."""
        every, size, zero = indices(self.length, axis, rank), constant(self.size, INT64), constant(0, INT64)
        if self.parts == 1:
            return zero, every
        return (every, zero) if self.size == 1 else (every // size, every % size)

    def loop(self, step: Callable[[Node], list[Output]]) -> list[Node]:
        """The outputs of `step(tile)` for each tile in turn, stacked or summed."""
        if self.parts == 1:
            return [node if is_summed else expand_dims(node, 0) for node, is_summed in step(constant(0, INT64))]
        with Trace("tiles") as trace:
            tile = trace.parameter("tile", (), INT64)
            outputs = step(tile)
            body, captured = trace.function([tile], [output.node for output in outputs])
        tile, *shared = body.parameters
        outputs = [output._replace(node=node) for output, node in zip(outputs, body.results)]
        return TileLoop([], {tile: indices(self.parts, 0, 1)}, dict(zip(shared, captured)), outputs).results


def cuts(items: int, rows: int, row_bytes: int) -> tuple[Cut, Cut]:
    """Of the items, and of each one's rows."""
    if 2 * rows * row_bytes <= TILE_BYTES:
        return _evenly(items, TILE_BYTES // (rows * row_bytes)), Cut(rows, 1, rows)
    return Cut(items, items, 1), _evenly(rows, TILE_BYTES // row_bytes)


def _evenly(length: int, most: int) -> Cut:
    """At least two parts of at least two, if there is room. A size of 1 would get other code."""
    if length < 3:
        return Cut(length, 1, length)
    parts = at_least(2, ceil_divide(length, at_least(2, most)))
    return Cut(length, parts, ceil_divide(length, parts))


def read(x: Node, places: Sequence[Node], inside: Node | None = None) -> Node:
    """x at an array of indices for each axis, or 0 where `inside` is false. An axis of size 1 ignores its indices.

    If there are none for the last axis, it is read whole, and is the result's last axis.
    """
    sizes, rank = x.known_shape[: len(places)], max(len(at.known_shape) for at in places)
    flat: Node = Iota((1,) * rank, INT64)
    for at, size, stride in zip(places, sizes, c_strides(sizes)):
        flat = flat if size == 1 else flat + at * constant(stride, INT64)
    line = math.prod(x.known_shape[len(places) :])
    table = x.reshape(math.prod(sizes), *[1] * (rank - 2), line)
    return Gather(table, flat, 0) if inside is None else where(inside, Gather(table, where(inside, flat, 0), 0), 0)
