"""A step's graph on the joined batch, unless it is written for one rank's shard."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from minigraph.graph.errors import ShapeError
from minigraph.graph.function import FunctionOp, every_node
from minigraph.graph.leaves import Source, literal
from minigraph.graph.node import Node, Op, describe, is_pure
from minigraph.graph.results import MultiOp
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import is_multiple
from minigraph.graph.traversal import dependents, topological_order
from minigraph.ops.arithmetic import Divide
from minigraph.ops.gather import Take
from minigraph.ops.hetu_shapes import Box
from minigraph.ops.indexing import ARRAY, Index
from minigraph.ops.joining import Section
from minigraph.ops.losses.focal import SigmoidFocal
from minigraph.ops.reductions import Sum
from minigraph.ops.views import Reshape
from minigraph.runtime.parallel.placement import Placed, Rows, Split
from minigraph.runtime.step import leaf_like, with_feeds


class JoinedGraph(NamedTuple):
    feeds: dict[Node, Node]  # each placeholder's copy with this rank's shape
    rows_of: dict[Node, Rows]  # for those that are shards
    copies: dict[Node, Node]  # each node's copy with the joined shapes

    @classmethod
    def of(
        cls,
        outputs: list[Node],
        feeds: dict[Node, Node],
        shapes: dict[Node, list[Sizes]],
        rank: int,
        warn: Callable[[str], None],
    ) -> "JoinedGraph | None":
        """`shapes` has each shard's on every rank. All ranks come to the same answer."""
        if _has_opaque_op(outputs) or any(shape[1:] != each[0][1:] for each in shapes.values() for shape in each):
            return None
        rows_of: dict[Node, Rows] = {}
        for node, each in shapes.items():
            counts = [shape[0] for shape in each]
            rows_of[node] = next((x for x in rows_of.values() if x.counts == counts), None) or Rows(counts, rank)
        batches = list(dict.fromkeys(rows_of.values()))
        even = [rows.counts[0] for rows in batches if all(count == rows.counts[0] for count in rows.counts)]
        # If at most one rank has data, its step is the whole. And beside a batch, one row is meant to broadcast.
        if any(rows.total <= 1 for rows in batches) or (len(batches) > 1 and 1 in even):
            return None
        larger = {x: leaf_like(x, (rows.total, *feeds[x].known_shape[1:])) for x, rows in rows_of.items()}
        try:
            joined = cls(feeds, rows_of, with_feeds(outputs, feeds | larger))
        except ShapeError:
            return None
        if len(even) < len(batches):
            return joined  # no number in the graph can stand for the size of a shard
        try:
            pairs = _growing(with_feeds(outputs, feeds), joined.copies)
        except ShapeError:  # it has a meaning only on the joined batch
            return joined
        for small, _ in (pair for pair in pairs for count in even if _names_the_shard_size(*pair, count)):
            if all(x.shape and x.shape[0] is None and not isinstance(x, Source) for x in shapes):
                warn(
                    f"{describe(small)} holds a number that is taken for the size of a shard, so each rank runs the "
                    "graph on its own. If it is that, write size(x, 0) or -1. If not, use shards of another size"
                )
            return None
        is_declared = all(x.shape and x.shape[0] is not None for x in shapes)
        for small, whole in pairs if is_declared else ():
            if not isinstance(small, Reshape) and small.shape == whole.shape:
                warn(
                    f"{describe(small)} picks along the first axis of a feed, whose size is declared, so each rank "
                    "picks from its own shard. To pick from the joined batch, declare that size None"
                )
                return None
        return joined

    @property
    def batches(self) -> list[Rows]:
        return list(dict.fromkeys(self.rows_of.values()))

    @property
    def pairs_samples(self) -> bool:
        """Whether an array has two axes of samples, as the similarities of a contrastive loss do."""
        shapes = (x.known_shape for x in self.copies.values())
        return any(sum(is_multiple(n, rows.total) for n in sizes if n) > 1 for sizes in shapes for rows in self.batches)

    def placed_feeds(self) -> dict[Node, Placed]:
        return {
            self.copies[x]: Placed(None, Split(self.rows_of[x], 0), own) if x in self.rows_of else Placed(own)
            for x, own in self.feeds.items()
        }


def own_counts(outputs: Sequence[Node], shards: Collection[Node]) -> set[Node]:
    """The nodes that make up a `num_positives` which is not computed from the batch. Each rank gives its own."""
    order = topological_order(outputs)
    from_batch = dependents(order, shards, lambda node: node.inputs)
    focal = (x for x in every_node(outputs) if isinstance(x, SigmoidFocal) and "num_positives" in x.roles)
    counts = (x.inputs[x.roles.index("num_positives")] for x in focal)
    outside = set(order)
    return set(topological_order(x for x in counts if x not in from_batch and (x in outside or not x._traced_in)))


def divisions_by(outputs: Sequence[Node], count: int) -> list[Node]:
    """Sums by hand that are divided by this number."""
    divisions = (x for x in topological_order(outputs) if isinstance(x, Divide) and x.forward_node is None)
    return [x for x in divisions if type(x.inputs[0]) is Sum and not x.inputs[0].axes and literal(x.inputs[1]) == count]


def _has_opaque_op(outputs: Sequence[Node]) -> bool:
    """Nothing is known of how such an op treats samples, so each rank must call it on its own."""
    ops = (x for x in every_node(outputs) if isinstance(x, Op) and not isinstance(x, FunctionOp))
    return any(isinstance(x, MultiOp) or not is_pure(x) for x in ops)


def _growing(own: Mapping[Node, Node], joined: Mapping[Node, Node]) -> list[tuple[Node, Node]]:
    """The reshapes and slices whose input's first axis grows with the batch: for one shard, and for all."""
    found = []
    for small, whole in ((own.get(node), copy) for node, copy in joined.items()):
        if isinstance(small, FunctionOp) and isinstance(whole, FunctionOp):
            inside, larger = (topological_order(x.body.results) for x in (small, whole))
            found += _growing(dict(zip(inside, inside)), dict(zip(inside, larger)))
        elif isinstance(small, (Reshape, Index, Box, Section, Take)) and small.forward_node is None:
            grows = small.inputs[0].known_shape[:1] != whole.inputs[0].known_shape[:1]
            found += [(small, whole)] if grows else []
    return found


def _names_the_shard_size(small: Node, whole: Node, count: int) -> bool:
    """As x.reshape(32, -1) or x[:32] do, where each rank has 32 rows."""
    if not small.ndim or small.known_shape[0] != whole.known_shape[0]:
        return False
    if isinstance(small, Reshape):
        return len(small.inputs) == 1 and small.known_shape[0] % count == 0 and (count > 1 or small.known_shape[0] == 1)
    rows = small.inputs[0]
    keeps_axis = small.ndim == rows.ndim or (isinstance(small, Index) and small.key[0] == ARRAY)
    return not isinstance(small, Section) and keeps_axis and small.known_shape[0] == rows.known_shape[0]
