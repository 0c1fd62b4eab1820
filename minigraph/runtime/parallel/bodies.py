"""Partitioning loops and branches. Predicates and lengths are whole, so all ranks take the same way through them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from minigraph.graph.function import FunctionOp, parameter_like
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, describe
from minigraph.graph.origin import warn
from minigraph.ops.control.branches import Call
from minigraph.ops.control.loop import Carry, Loop, Output
from minigraph.ops.logic import where
from minigraph.runtime.parallel.placement import Placed, Split

if TYPE_CHECKING:
    from minigraph.runtime.parallel.partition import Partition


def place_results(p: Partition, op: FunctionOp) -> list[Placed]:
    if all(p.placed[x].whole is not None and p.placed[x].split is None for x in op.inputs) and not _grows(p, op):
        return list(map(Placed, op.with_inputs(list(map(p.whole, op.inputs))).results))
    if isinstance(op, Call):
        return _call(p, op)
    assert isinstance(op, Loop)
    walked = [x for x in op.sequences.values() if (split := p.placed[x].split) and split.axis == 0]
    if (lead := p.leading(walked)) and not op.carries:
        return _over_samples(p, op, lead[1])
    if lead and p.placed[lead[0]].whole is None and op.forward_node is None:
        warn(
            f"{describe(op)} walks the joined batch, so every rank runs all of it. If it should walk time, "
            "feed the batch as the first axis, and transpose"
        )
    return _over_time(p, op)


def _grows(p: Partition, op: FunctionOp) -> bool:
    return any(rows.axis_in(x.known_shape) is not None for rows in p.batches for x in op.results)


def _over_samples(p: Partition, op: Loop, split: Split) -> list[Placed]:
    inputs = [*(p.shard(x, split) for x in op.sequences.values()), *map(p.whole, op.shared.values())]
    results = zip(op.with_inputs(inputs).results, op.summed)
    return [Placed(part=x) if is_summed else Placed(None, split, x) for x, is_summed in results]


def _entering(p: Partition, x: Node, given: dict[Node, Node], skipped: int = 0) -> Placed:
    """A parameter for each form of x, or of its rows. They are added to `given`; those that go unused are pruned."""

    def parameter(outer: Node) -> Node:
        given[own := parameter_like(outer, outer.known_shape[skipped:])] = outer
        return own

    placed, split = p.placed[x], p.placed[x].split
    if split is None or split.axis < skipped:
        return Placed(parameter(p.whole(x)))
    whole = None if placed.whole is None else parameter(placed.whole)
    return Placed(whole, split.at(split.axis - skipped), parameter(p.shard(x, split)))


def _leaving(placed: Placed) -> tuple[list[Node], Callable[[Iterator[Node], int], Placed]]:
    """The nodes that leave a body for a value, and how to place their results, which may have gained an axis."""
    if placed.part is not None:
        return [placed.part], lambda results, added: Placed(part=next(results))
    split = placed.split

    def outside(results: Iterator[Node], added: int) -> Placed:
        whole = None if placed.whole is None else next(results)
        return Placed(whole) if split is None else Placed(whole, split.at(split.axis + added), next(results))

    return [x for x in (placed.whole, placed.shard) if x is not None], outside


def _form(p: Partition, x: Node, split: Split | None) -> Node:
    return p.whole(x) if split is None else p.shard(x, split)


def _over_time(p: Partition, op: Loop) -> list[Placed]:
    sequences: dict[Node, Node] = {}
    shared: dict[Node, Node] = {}
    given = {own: _entering(p, x, sequences, 1) for own, x in op.sequences.items()}
    given |= {own: _entering(p, x, shared) for own, x in op.shared.items()}
    splits = [p.placed[carry.first].split for carry in op.carries]
    while True:  # a carry that begins whole may come back in shards
        firsts = [_form(p, carry.first, split) for carry, split in zip(op.carries, splits)]
        now = list(map(parameter_like, firsts))
        for carry, split, own in zip(op.carries, splits, now):
            given[carry.parameter] = Placed(own) if split is None else Placed(None, split, own)
        inner = p.inside(given, op.body.results)
        nexts = [inner.placed[carry.next] for carry in op.carries]
        better = [split or (x.split if x.whole is None else None) for split, x in zip(splits, nexts)]
        if better == splits:
            break
        splits = better
    carries = list(map(Carry, now, firsts, (_form(inner, x.next, split) for x, split in zip(op.carries, splits))))
    leaving = [(*_leaving(inner.placed[node]), is_summed) for node, is_summed in op.outputs]
    outputs = [Output(node, is_summed) for nodes, _, is_summed in leaving for node in nodes]
    results = iter(type(op)(carries, sequences, shared, outputs, op.reverse).results)
    last = [Placed(next(results)) if split is None else Placed(None, split, next(results)) for split in splits]
    return last + [outside(results, 0 if is_summed else 1) for _, outside, is_summed in leaving]


def _call(p: Partition, op: Call) -> list[Placed]:
    given: dict[Node, Node] = {}
    inner = p.inside({own: _entering(p, x, given) for own, x in zip(op.body.parameters, op.inputs)}, op.body.results)
    leaving = [[_leaving(x) for x in _alike(inner, nodes)] for nodes in zip(*op.branches)]
    branches = [[node for each in leaving for node in each[i][0]] for i in range(len(op.branches))]
    results = iter(op.like(given, branches).results)
    return [each[0][1](results, 0) for each in leaving]


def _alike(p: Partition, nodes: tuple[Node, ...]) -> list[Placed]:
    """What the branches give for one result, all in the same form."""
    if any(p.placed[x].part is not None for x in nodes):
        is_first = constant(p.batches[0].rank == 0)  # a whole value is the first rank's part
        return [
            Placed(part=where(is_first, p.whole(x), 0) if (own := p.placed[x].part) is None else own) for x in nodes
        ]
    if lead := p.leading(nodes):
        return [Placed(None, lead[1], p.shard(x, lead[1])) for x in nodes]
    return [Placed(p.whole(x)) for x in nodes]
