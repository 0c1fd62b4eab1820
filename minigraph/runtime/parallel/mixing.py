"""Telling the user of ops that work across samples, where each rank has only its own."""

from collections.abc import Callable, Iterator, Sequence

from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import normal_axes
from minigraph.graph.sizes import Varying, is_multiple
from minigraph.ops.control.scan import Scan
from minigraph.ops.einsum import Einsum
from minigraph.ops.gather import Take, TakeAlongAxis
from minigraph.ops.hetu_shapes import Box
from minigraph.ops.indexing import ARRAY, Index
from minigraph.ops.joining import Section
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Cumsum, OverAxes
from minigraph.ops.softmax import AlongAxis

TO_JOIN = (
    "It would see all if the graph could run on the joined batch: write -1 or size(x, 0) for the batch size, "
    "pad all shards to one length, and use no Op of your own"
)


def warn_of_mixing(op: Node, takes_batch: bool, batches: Sequence[int], warn: Callable[[str], None]) -> None:
    """`op` has the shapes of the rank with the most rows. `takes_batch`: its first input's first axis is that."""

    def grows(size: int) -> bool:
        return any(isinstance(batch, Varying) and is_multiple(size, batch) for batch in batches)

    if any(_reasons(op, takes_batch, grows)):
        warn(f"{describe(op)} works across samples, but sees only one rank's. {TO_JOIN}")


def _reasons(op: Node, takes_batch: bool, grows: Callable[[int], bool]) -> Iterator[bool]:
    yield sum(map(grows, op.known_shape)) > 1  # as the distances between all pairs
    yield isinstance(op, Matmul) and grows(op.inputs[0].known_shape[-1])
    yield isinstance(op, Scan) and op.carry_count > 0 and grows(op.length)
    if isinstance(op, (OverAxes, AlongAxis, Cumsum, Take, TakeAlongAxis, Section)):
        sizes = op.inputs[0].known_shape
        axes = normal_axes(op.axes if isinstance(op, OverAxes) else [op.axis], len(sizes))
        yield (takes_batch and 0 in axes) or any(grows(sizes[axis]) for axis in axes)
    if isinstance(op, Einsum):
        terms, result = op._labels([x.known_shape for x in op.inputs])
        summed = [
            size for term, x in zip(terms, op.inputs) for label, size in zip(term, x.known_shape) if label not in result
        ]
        yield any(map(grows, summed)) or (takes_batch and terms[0][0] not in result)
    if isinstance(op, Box):
        yield takes_batch and op.known_shape[0] != op.inputs[0].known_shape[0]
    if isinstance(op, Index) and takes_batch and (first := op.key[0]) not in (None, ..., ARRAY):
        yield not isinstance(first, slice) or (first.step or 1) < 0 or op.known_shape[0] != op.inputs[0].known_shape[0]
