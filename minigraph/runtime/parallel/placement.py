"""Where a value of the joined batch's graph lies, and how to move it: whole on every rank, in shards, or in parts."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from minigraph.graph.node import Node
from minigraph.graph.shapes import Sizes, replaced
from minigraph.graph.sizes import computed, is_multiple
from minigraph.ops.regions import Region, Slice
from minigraph.ops.views import transpose
from minigraph.runtime.parallel.collectives import JoinRanks, total


@dataclass(eq=False)
class Rows:
    """How many rows of a feed each rank has."""

    counts: list[int]
    rank: int

    @cached_property
    def total(self) -> int:
        """A size of its own, so that its multiples are known for what they are."""
        return computed(_sum, *self.counts)  # type: ignore[no-any-return]

    @cached_property
    def start(self) -> int:
        return computed(_sum, *self.counts[: self.rank])  # type: ignore[no-any-return]

    @cached_property
    def own(self) -> int:
        count = self.counts[self.rank]
        return count if count > 1 else int(count)  # as in a feed's shape

    def axis_in(self, sizes: Sizes) -> int | None:
        """The first axis that grows with the batch."""
        return next((axis for axis, size in enumerate(sizes) if size and is_multiple(size, self.total)), None)


def _sum(*counts: int) -> int:
    return sum(counts)


class Split(NamedTuple):
    """One axis is `outer` runs, and in each run the ranks' rows follow each other. Reshaping makes `outer` exceed 1."""

    rows: Rows
    axis: int
    outer: int = 1

    def at(self, axis: int) -> "Split":
        return self._replace(axis=axis)

    def own_sizes(self, sizes: Sizes) -> Sizes:
        return replaced(sizes, self.axis, sizes[self.axis] // self.rows.total * self.rows.own)

    def around(self, sizes: Sizes) -> tuple[int, int]:
        """As (before, rows, after), an array has the ranks' rows along its middle axis."""
        before = math.prod(sizes[: self.axis]) * self.outer
        return before, math.prod(sizes[self.axis :]) // self.outer // self.rows.total

    def cut(self, whole: Node) -> Node:
        (before, after), rows = self.around(whole.known_shape), self.rows
        sizes = (before, rows.total, after)
        own = Slice(whole.reshape(sizes), Region.along(sizes, 1, rows.start, rows.own))
        return own.reshape(self.own_sizes(whole.known_shape))

    def join(self, shard: Node, sizes: Sizes) -> Node:
        before, after = self.around(sizes)
        rows_first = transpose(shard.reshape(before, self.rows.own, after), (1, 0, 2))
        return transpose(JoinRanks(rows_first, self.rows.counts), (1, 0, 2)).reshape(sizes)


@dataclass
class Placed:
    """The forms that this rank has of one value. Each is a node of the rank's own graph."""

    whole: Node | None = None  # the same on every rank
    split: Split | None = None
    shard: Node | None = None  # this rank's rows
    part: Node | None = None  # the value is the sum of these over the ranks. That is put off, to add others first.
    joined: Node | None = None  # the whole, where it costs a transfer or work that one rank could have done alone

    def __post_init__(self) -> None:
        if self.part is not None:
            self.whole = total(self.part)
