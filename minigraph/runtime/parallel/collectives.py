"""Ops that cross ranks, and packing many sums into few transfers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import Array
from minigraph.graph.limits import byte_count
from minigraph.graph.node import Node, Op, PureOp, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Shape, Varying
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.joining import concatenate
from minigraph.ops.markers import Marker
from minigraph.ops.regions import Region, Slice
from minigraph.runtime.parallel.ranks import Ranks

BUCKET_BYTES = 32 * 2**20


class SumOverRanks(Marker):
    """Stands for a sum until `connect` has packed it with others."""


class JoinRanks(Marker):
    """Stands for the rows of every rank, of which rank r has counts[r]."""

    def __init__(self, x: Node, counts: Sequence[int]) -> None:
        super().__init__(x)
        self.counts = tuple(map(int, counts))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        total = sum(self.counts)
        return (Varying(total, ("joined", self._serial)) if total > 1 else total, *input_shapes[0][1:])


class Collective(PureOp):
    """Runs between two segments of a plan. Inputs after the first only make it wait for them."""

    is_pure = False

    def __init__(self, ranks: Ranks, cuda_aware: bool, *inputs: Node) -> None:
        super().__init__(*inputs)
        self.ranks, self.supports_gpu = ranks, cuda_aware


class Allreduce(Collective):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        self.ranks.meet(f"sum {output_val.size} numbers")
        self.ranks.comm.Allreduce(input_vals[0], output_val)


class Allgather(Collective):
    def __init__(self, joined: JoinRanks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sizes, self.counts = joined.known_shape, joined.counts

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.sizes

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        self.ranks.meet(f"join {output_val.size} numbers")
        width = int(math.prod(self.sizes[1:]))
        self.ranks.comm.Allgatherv(input_vals[0], [output_val, [count * width for count in self.counts]])


class Gate(Collective):
    """The last meeting. Once past it, no rank can refuse the step, so all of them may change their state."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        self.ranks.meet("finish the step")


def connect(results: list[Node], updates: list[Node], ranks: Ranks, cuda_aware: bool) -> list[Node]:
    """Replace the stand-ins by collectives, and return the results, a gate, and the updates.

    Each collective waits for the one before. So every rank runs all of them, and in the same order, however
    differently the shape of its shard makes the compiler treat the rest.
    """
    outputs = results + updates
    buckets = _buckets(topological_order(outputs, operands))
    bucket_of = {node: bucket for bucket in buckets for node in bucket}
    needs = {node: [x.inputs[0] for x in bucket] for bucket in buckets for node in bucket[:1]}
    needs |= {node: bucket[:1] for bucket in buckets for node in bucket[1:]}

    copies: dict[Node, Node] = {}
    whole: Node
    before: list[Node] = []  # one number of the last collective
    for node in topological_order([*(x[0] for x in buckets), *outputs], lambda x: needs.get(x, x.value_inputs)):
        if node in bucket_of and node not in copies:
            bucket = bucket_of[node]
            with building(standing_for(node)):
                pieces = [copies[member.inputs[0]] for member in bucket]
                if isinstance(node, JoinRanks):
                    whole = copies[node] = Allgather(node, ranks, cuda_aware, pieces[0], *before)
                else:
                    whole = Allreduce(ranks, cuda_aware, concatenate([x.reshape(-1) for x in pieces]), *before)
                    copies.update(zip(bucket, _cut_up(whole, bucket)))
                before = [_corner(whole)]
        elif node not in copies:
            copies[node] = node.with_inputs([copies.get(x, x) for x in node.inputs]) if isinstance(node, Op) else node
    results, updates = [copies[x] for x in results], [copies[x] for x in updates]
    # A user's op may raise on one rank only, even if it comes after the last sum.
    users_ops = [x for x in topological_order(updates, operands) if isinstance(x, Op) and not isinstance(x, PureOp)]
    return [*results, Gate(ranks, cuda_aware, *before, *map(_corner, results + users_ops)), *updates]


def _buckets(order: list[Node]) -> list[list[Node]]:
    """Each sum is made as late as it can be, together with the others that are due then."""
    later: dict[Node, int] = defaultdict(int)  # how many collectives must follow a node
    due: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node in reversed(order):
        crosses = isinstance(node, (SumOverRanks, JoinRanks))
        if crosses:
            due[-later[node], node.dtype.name].append(node)
        for source in node.value_inputs:
            later[source] = max(later[source], later[node] + crosses)
    buckets: list[list[Node]] = []
    for _, nodes in sorted(due.items()):
        room = 0
        for node in nodes:
            if isinstance(node, JoinRanks) or byte_count(node) > room or not buckets:
                buckets.append([])
                room = -1 if isinstance(node, JoinRanks) else BUCKET_BYTES
            buckets[-1].append(node)
            room -= byte_count(node)
    return buckets


def _cut_up(flat: Node, like: list[Node]) -> list[Node]:
    counts = [math.prod(node.known_shape) for node in like]
    starts = itertools.accumulate(counts, initial=0)
    return [Slice(flat, Region((a,), (1,), (n,))).reshape(x.shape) for x, a, n in zip(like, starts, counts)]


def _corner(x: Node) -> Node:
    """One element, which is enough to wait for."""
    rank = len(x.known_shape)
    return x if 0 in x.known_shape else Slice(x, Region((0,) * rank, (1,) * rank, (1,) * rank))
