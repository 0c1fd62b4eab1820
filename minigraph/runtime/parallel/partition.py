"""From the graph that one process would run on the joined batch to one rank's part of it.

That graph is spelled out first, so each derivative, loss and batch norm is made of primitives with the joined sizes,
and every rank sees the same one. An op works on shards if it treats samples alone, and gives parts if it sums over
them. Any other op gets its operands whole. So nothing here knows of gradients, and the result is always exact.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.graph.dtypes import is_float
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node, Op, is_pure, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import Result
from minigraph.graph.shapes import Sizes, replaced
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.arithmetic import Add, Negative, Subtract
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.elementwise import Elementwise, Identity
from minigraph.ops.gather import Gather, ScatterAdd, ScatterAlong
from minigraph.ops.markers import WholeBatch
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Cumsum, Reduce, Sum
from minigraph.ops.regions import Assemble, Region, Slice
from minigraph.ops.size import Iota, count_along
from minigraph.ops.state import Update
from minigraph.ops.views import Reshaping, Transpose, View, moveaxis
from minigraph.ops.windows import Conv2d, FilterGradient, MaxPool2d, MaxPoolGradient, Windows
from minigraph.runtime.parallel.bodies import place_results
from minigraph.runtime.parallel.collectives import JoinRanks
from minigraph.runtime.parallel.placement import Placed, Rows, Split


def has_rule(node: Node) -> bool:
    """Whether a composite is partitioned as it is."""
    is_whole_batch = isinstance(node, FilterGradient) and node.parts == 1
    return is_whole_batch or isinstance(node, (Conv2d, MaxPool2d, MaxPoolGradient, ScatterAlong, WholeBatch))


class Partition:
    def __init__(self, given: dict[Node, Placed], batches: Sequence[Rows], outputs: Sequence[Node]) -> None:
        self.placed, self.batches = dict(given), batches
        self.merged: dict[int, Split] = {}  # by the size of an axis that a reshape has merged the batch into
        for node in topological_order(outputs, operands, self.placed):
            with building(standing_for(node)):
                if isinstance(node, FunctionOp):
                    self.placed.update(zip(node.results, place_results(self, node)))
                elif not isinstance(node, Result):
                    self.placed[node] = self._place(node) if isinstance(node, Op) else Placed(node)

    def inside(self, parameters: dict[Node, Placed], results: Sequence[Node]) -> "Partition":
        return Partition(parameters, self.batches, results)

    def whole(self, x: Node) -> Node:
        placed = self.placed[x]
        if placed.whole is None and placed.joined is None:
            assert placed.split is not None and placed.shard is not None
            placed.joined = placed.split.join(placed.shard, x.known_shape)
        return placed.joined if placed.whole is None else placed.whole  # type: ignore[return-value]

    def shard(self, x: Node, split: Split) -> Node:
        placed = self.placed[x]
        if placed.shard is not None and placed.split == split:
            return placed.shard
        return self.generated(x, split) if isinstance(x, (BroadcastTo, Iota)) else split.cut(self.whole(x))

    def result(self, x: Node) -> Node:
        """Each rank gets the results for its own samples, and its own counts."""
        placed = self.placed[x]
        if placed.part is not None and not is_float(x.dtype):
            return placed.part
        return self.whole(x) if placed.shard is None else placed.shard

    def leading(self, nodes: Sequence[Node]) -> tuple[Node, Split] | None:
        """The operand whose split the others should follow: at best one that exists only in shards."""
        found = [(x, split) for x in nodes if (split := self.placed[x].split) is not None]
        return min(found, key=lambda pair: self.placed[pair[0]].whole is not None, default=None)

    def _place(self, op: Op) -> Placed:
        sources = [self.placed[x] for x in op.value_inputs]
        if isinstance(op, (Update, WholeBatch)):
            return Placed(_on(op, list(map(self.whole, op.value_inputs))))
        if sources and all(x.part is not None for x in sources) and _is_linear(op):
            return Placed(part=_on(op, [x.part for x in sources]))
        found = None
        if lead := self.leading(op.value_inputs):
            rule = next((rule for kinds, rule in _RULES if isinstance(op, kinds)), None)
            found = None if rule is None or 0 in op.known_shape else rule(self, op, *lead)
        elif isinstance(op, (BroadcastTo, Iota)) and (split := self._split_for(op.known_shape)):
            found = Placed(split=split, shard=self.generated(op, split))
        if found is not None and any(x.whole is None for x in sources):
            return found
        whole = _on(op, list(map(self.whole, op.value_inputs)))
        if all(x.whole is not None for x in sources):
            return Placed(whole) if found is None or found.shard is None else Placed(whole, found.split, found.shard)
        split = self._split_for(op.known_shape)  # after a join, the ranks divide the work again
        return Placed(whole) if split is None else Placed(None, split, split.cut(whole), joined=whole)

    def _split_for(self, sizes: Sizes) -> Split | None:
        for rows in self.batches:
            if (axis := rows.axis_in(sizes)) is not None and 0 not in sizes:
                known = self.merged.get(sizes[axis])
                return Split(rows, axis, known.outer if known is not None and known.rows is rows else 1)
        return None

    def generated(self, op: Node, split: Split) -> Node:
        """A shard of what needs no array of the whole size."""
        sizes, rows = split.own_sizes(op.known_shape), split.rows
        if isinstance(op, BroadcastTo):
            return BroadcastTo(self.stretching(op.inputs[0], op, split), sizes)
        before, after = split.around(op.known_shape)
        starts = count_along(before, 0, 2, op.dtype) * (rows.total * after) + rows.start * after
        return (starts + count_along(rows.own * after, 1, 2, op.dtype)).reshape(sizes).astype(op.dtype)

    def stretching(self, x: Node, op: Node, split: Split) -> Node:
        """An operand that broadcasts against a result with this split."""
        axis = split.axis - (len(op.known_shape) - len(x.known_shape))
        return self.whole(x) if axis < 0 or x.known_shape[axis] == 1 else self.shard(x, split.at(axis))


def _on(op: Op, values: Sequence[Any]) -> Op:
    return op.with_inputs([*values, *op.inputs[len(values) :]])


def _is_linear(op: Op) -> bool:
    is_sum = type(op) in (Add, Subtract) or (isinstance(op, Assemble) and not op.fill)
    return is_sum or type(op) in (Negative, Identity, Sum) or (isinstance(op, View) and is_pure(op))


def _sharded(split: Split, shard: Node) -> Placed:
    return Placed(None, split, shard)


def _elementwise(p: Partition, op: Op, x: Node, split: Split) -> Placed:
    split = split.at(split.axis + len(op.known_shape) - len(x.known_shape))
    if isinstance(op, BroadcastTo):
        return _sharded(split, p.generated(op, split))
    return _sharded(split, _on(op, [p.stretching(each, op, split) for each in op.value_inputs]))


def _reshape(p: Partition, op: Op, x: Node, split: Split) -> Placed | None:
    (before, after), sizes = split.around(x.known_shape), op.known_shape
    for axis in range(len(sizes)):
        earlier = math.prod(sizes[:axis])
        if before % earlier == 0 and after % math.prod(sizes[axis + 1 :]) == 0:
            new = p.merged[sizes[axis]] = Split(split.rows, axis, before // earlier)
            return _sharded(new, p.shard(x, split).reshape(new.own_sizes(sizes)))
    return None


def _transpose(p: Partition, op: Transpose, x: Node, split: Split) -> Placed:
    axis = op.permuted(range(len(x.known_shape))).index(split.axis)
    return _sharded(split.at(axis), _on(op, [p.shard(x, split)]))


def _own_region(region: Region, sizes: Sizes, split: Split) -> Region | None:
    """If it spans the batch."""
    if [each[split.axis] for each in region] != [0, 1, sizes[split.axis]]:
        return None
    return region._replace(sizes=split.own_sizes(region.sizes))


def _slice(p: Partition, op: Slice, x: Node, split: Split) -> Placed | None:
    region = _own_region(op.region, x.known_shape, split)
    return None if region is None else _sharded(split, Slice(p.shard(x, split), region))


def _assemble(p: Partition, op: Assemble, x: Node, split: Split) -> Placed | None:
    regions = [own for region in op.regions if (own := _own_region(region, op.sizes, split)) is not None]
    if len(regions) < len(op.regions):
        return None
    pieces = [p.shard(piece, split) for piece in op.inputs]
    return _sharded(split, Assemble(split.own_sizes(op.sizes), pieces, regions, op.fill, op.adds))


def _reduce(p: Partition, op: Reduce, x: Node, split: Split) -> Placed:
    shard, axes = p.shard(x, split), op.axes or ()
    if split.axis not in axes:
        return _sharded(split, _on(op, [shard]))
    if type(op) is Sum:
        return Placed(part=_on(op, [shard]))
    # Each rank that has rows reduces them, and all reduce those results.
    sizes, counts = op.known_shape, [1 if count > 0 else 0 for count in split.rows.counts]
    nothing = Region((0,) * len(sizes), (1,) * len(sizes), replaced(sizes, split.axis, 0))
    own = _on(op, [shard]) if counts[split.rows.rank] else Slice(shard, nothing)
    return Placed(_on(op, [moveaxis(JoinRanks(moveaxis(own, split.axis, 0), counts), 0, split.axis)]))


def _cumsum(p: Partition, op: Cumsum, x: Node, split: Split) -> Placed | None:
    return None if op.axis % len(x.known_shape) == split.axis else _sharded(split, _on(op, [p.shard(x, split)]))


def _matmul(p: Partition, op: Matmul, x: Node, split: Split) -> Placed:
    (a, b), rank = op.inputs, len(op.known_shape)
    from_end, is_left = split.axis - len(x.known_shape), x is a
    if from_end < -2:
        return _elementwise(p, op, x, split)
    if from_end == (-1 if is_left else -2):
        left, right = p.shard(a, split.at(len(a.known_shape) - 1)), p.shard(b, split.at(len(b.known_shape) - 2))
        return Placed(part=Matmul(left, right))
    values = [p.shard(a, split), p.whole(b)] if is_left else [p.whole(a), p.shard(b, split)]
    return _sharded(split.at(rank + from_end), Matmul(*values))


def _gather(p: Partition, op: Gather, x: Node, split: Split) -> Placed | None:
    table, indices = op.inputs
    if split.axis != op.axis:
        return _elementwise(p, op, x, split)
    own = p.placed[indices].split
    if own is None:
        return None
    return _sharded(
        own, _on(op, [p.whole(table) if own.axis == op.axis else p.stretching(table, op, own), p.shard(indices, own)])
    )


def _scatter_add(p: Partition, op: ScatterAdd, x: Node, split: Split) -> Placed:
    values, rows = op.inputs
    if split.axis == 0:
        return Placed(part=_on(op, [p.shard(values, split), p.shard(rows, split)]))
    return _sharded(split, _on(op, [p.shard(values, split), p.whole(rows)]))


def _scatter_along(p: Partition, op: ScatterAlong, x: Node, split: Split) -> Placed:
    values, indices = (p.stretching(each, op.inputs[0], split) for each in op.inputs)
    if split.axis == op.axis or op.sizes[split.axis] == 1:
        return Placed(part=ScatterAlong(values, indices, op.sizes, op.axis))
    return _sharded(split, ScatterAlong(values, indices, split.own_sizes(op.sizes), op.axis))


def _images(p: Partition, op: Op, x: Node, split: Split) -> Placed | None:
    is_filter = isinstance(op, Conv2d) and x is not op.inputs[0]
    if split.axis != 0 or is_filter:
        return None
    if isinstance(op, Conv2d):
        return _sharded(split, _on(op, [p.shard(x, split), p.whole(op.inputs[1])]))
    own = _on(op, [p.shard(each, split) for each in op.inputs])
    return Placed(part=own) if isinstance(op, FilterGradient) else _sharded(split, own)


_RULES: list[tuple[Any, Callable[..., Placed | None]]] = [
    ((Elementwise, BroadcastTo), _elementwise),
    (Reshaping, _reshape),
    (Transpose, _transpose),
    (Slice, _slice),
    (Assemble, _assemble),
    (Reduce, _reduce),
    (Cumsum, _cumsum),
    (Matmul, _matmul),
    (Gather, _gather),
    (ScatterAdd, _scatter_add),
    (ScatterAlong, _scatter_along),
    ((Windows, Conv2d, FilterGradient, MaxPool2d, MaxPoolGradient), _images),
]
