"""Ops that cross ranks, and packing many sums into few transfers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import FLOAT32, INT64, Array, Dtype, is_float, is_narrow
from minigraph.graph.function import FunctionOp, parameter_like
from minigraph.graph.limits import byte_count
from minigraph.graph.node import Node, Op, PureOp, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.shapes import Shape
from minigraph.graph.sizes import now
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.control.branches import Call
from minigraph.ops.control.loop import Carry, Loop, Output
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.elementwise import widen
from minigraph.ops.joining import concatenate
from minigraph.ops.markers import Marker
from minigraph.ops.regions import Region, Slice
from minigraph.runtime.parallel import ranks as transport
from minigraph.runtime.parallel.ranks import Ranks

BUCKET_BYTES = 32 * 2**20


class SumOverRanks(Marker):
    """Stands for a sum until `connect` has packed it with others."""


def total(x: Node) -> Node:
    return SumOverRanks(widen(x) if is_float(x.dtype) else x.astype(INT64)).astype(x.dtype)


class JoinRanks(Marker):
    """Stands for the rows of every rank, of which rank r has counts[r]."""

    def __init__(self, x: Node, counts: Sequence[int]) -> None:
        super().__init__(x)
        self.counts = tuple(counts)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (sum(self.counts), *input_shapes[0][1:])


class Collective(PureOp):
    """Runs between two segments of a plan. Inputs after the first only make it wait for them."""

    is_pure = False

    def __init__(self, ranks: Ranks, cuda_aware: bool, *inputs: Node) -> None:
        super().__init__(*inputs)
        self.ranks, self.cuda_aware = ranks, cuda_aware

    @property
    def supports_gpu(self) -> bool:  # type: ignore[override]
        """What must go in pieces goes through the host, and so do 16-bit floats, which MPI lacks."""
        return bool(self.cuda_aware and now(byte_count(self)) <= transport.PIECE_BYTES) and not is_narrow(self.dtype)


class Allreduce(Collective):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        self.ranks.meet(f"sum {output_val.size} numbers")
        is_small = output_val.nbytes <= transport.PIECE_BYTES
        for own, summed in zip(*([x] if is_small else transport.pieces_of(x) for x in (input_vals[0], output_val))):
            self.ranks.comm.Allreduce(own, summed)


class Allgather(Collective):
    def __init__(self, joined: JoinRanks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sizes, self.counts = joined.known_shape, joined.counts

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.sizes

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        self.ranks.meet(f"join {output_val.size} numbers")
        width = int(math.prod(self.sizes[1:]))
        lengths = [int(count) * width for count in self.counts]
        if output_val.nbytes <= transport.PIECE_BYTES and not is_narrow(self.dtype):  # MPI has no 16-bit floats
            self.ranks.comm.Allgatherv(input_vals[0], [output_val, lengths])
            return
        for rank, (start, length) in enumerate(zip(itertools.accumulate(lengths, initial=0), lengths)):
            rows = output_val.reshape(-1)[start : start + length]
            if rank == self.ranks.rank:
                rows[...] = input_vals[0].reshape(-1)
            self.ranks.broadcast(rows, rank)


class Gate(Collective):
    """The last meeting. Once past it, no rank can refuse the step, so all of them may change their state."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        self.ranks.meet("finish the step")


class Wait(Collective):
    """A number that is only there once its inputs are."""

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return FLOAT32

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        pass


def crosses_ranks(node: Node) -> bool:
    if isinstance(node, FunctionOp):
        return any(map(crosses_ranks, topological_order(node.body.results, operands)))
    return isinstance(node, (SumOverRanks, JoinRanks))


def connect(results: list[Node], updates: list[Node], ranks: Ranks, cuda_aware: bool) -> list[Node]:
    """Replace the stand-ins by collectives, and return the results, a gate, and the updates.

    Each collective waits for the one before. So every rank runs all of them, and in the same order, however
    differently the shape of its shard makes the compiler treat the rest.
    """
    outputs, before = _chained(results + updates, [], (ranks, cuda_aware))
    results, updates = outputs[: len(results)], outputs[len(results) :]
    # A user's op, or a loop, may raise on one rank only, even if it comes after the last sum.
    late = [
        x
        for x in topological_order(updates, operands)
        if isinstance(x, Result) or (isinstance(x, Op) and not isinstance(x, (PureOp, MultiOp)))
    ]
    return [*results, Gate(ranks, cuda_aware, *before, *map(_corner, results + late)), *updates]


def _chained(outputs: Sequence[Node], before: list[Node], job: tuple[Ranks, bool]) -> tuple[list[Node], list[Node]]:
    """`before` is one number of the last collective so far, if there is one. Returns the new outputs and `before`."""
    buckets = _buckets(topological_order(outputs, operands))
    bucket_of = {node: bucket for bucket in buckets for node in bucket}
    needs = {node: [x for member in bucket for x in member.value_inputs] for bucket in buckets for node in bucket[:1]}
    needs |= {node: bucket[:1] for bucket in buckets for node in bucket[1:]}

    copies: dict[Node, Node] = {}
    whole: Node
    for node in topological_order([*(x[0] for x in buckets), *outputs], lambda x: needs.get(x, x.value_inputs)):
        inputs = [copies.get(x, x) for x in node.inputs]
        if node in bucket_of and node not in copies:
            bucket = bucket_of[node]
            with building(standing_for(node)):
                if isinstance(node, FunctionOp):
                    op = copies[node] = _with_chained_body(node.with_inputs(inputs), Wait(*job, *before), job)
                    whole = op.results[-1]
                elif isinstance(node, JoinRanks):
                    whole = copies[node] = Allgather(node, *job, inputs[0], *before)
                else:
                    whole = Allreduce(*job, concatenate([copies[x.inputs[0]].reshape(-1) for x in bucket]), *before)
                    copies.update(zip(bucket, _cut_up(whole, bucket)))
                before = [_corner(whole)]
        elif node not in copies:
            copies[node] = node.with_inputs(inputs) if isinstance(node, Op) else node
    return [copies[x] for x in outputs], before


def _with_chained_body(op: FunctionOp, token: Node, job: tuple[Ranks, bool]) -> FunctionOp:
    """The chain enters the body as a further input, and leaves it as a further result."""
    inner = parameter_like(token)

    def chained(results: Sequence[Node]) -> list[Node]:
        outputs, before = _chained(results, [inner], job)
        return [*outputs, Wait(*job, *before)]

    if isinstance(op, Call):
        return op.like(dict(zip(op.body.parameters, op.inputs)) | {inner: token}, list(map(chained, op.branches)))
    assert isinstance(op, Loop)
    results = chained(op.body.results)
    carries = [carry._replace(next=result) for carry, result in zip(op.carries, results)]
    outputs = list(map(Output, results[op.carry_count :], [*op.summed, True]))
    if isinstance(op, WhileLoop):  # it has no outputs, so the chain is its last carry
        return WhileLoop([*carries, Carry(inner, token, results[-1])], {}, op.shared)
    return Scan(carries, op.sequences, op.shared | {inner: token}, outputs, op.reverse)


def _buckets(order: list[Node]) -> list[list[Node]]:
    """Each sum is made as late as it can be, together with the others that are due then."""
    later: dict[Node, int] = defaultdict(int)  # how many collectives must follow a node
    due: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node in reversed(order):
        crosses = crosses_ranks(node)
        if crosses:
            due[-later[node], node.dtype.name].append(node)
        for source in node.value_inputs:
            later[source] = max(later[source], later[node] + crosses)
    buckets: list[list[Node]] = []
    for _, nodes in sorted(due.items()):
        room = 0
        for node in nodes:
            is_alone = not isinstance(node, SumOverRanks)
            if is_alone or byte_count(node) > room or not buckets:
                buckets.append([])
                room = -1 if is_alone else BUCKET_BYTES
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
