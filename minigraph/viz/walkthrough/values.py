"""The value of each node of a walkthrough, and how it stands in a formula."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from minigraph.graph.dtypes import Array
from minigraph.graph.interpreter import Interpreter
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import topological_order
from minigraph.viz.subject import Feeds, Probe
from minigraph.viz.walkthrough.notation import Formula, value_of


class Values(dict[Node, Array]):
    def __init__(self, feeds: Feeds, digits: int) -> None:
        self.feeds, self.digits = feeds, digits
        self.numbers: dict[Node, int] = {}  # of the nodes that are shown, which the page must keep up to date

    def add(self, roots: Sequence[Node]) -> None:
        """Compute these nodes as they were written, and all that leads to them."""
        nodes = [node for node in topological_order(roots, known=self) if not isinstance(node, MultiOp)]
        self.update(zip(nodes, Probe(nodes, stabilize=False)(self.feeds)))

    def inside(self, order: Sequence[Node], stand_ins: Sequence[Node], op: Node) -> Values:
        """The values of a formula that was built on stand-ins for the inputs of `op`."""
        inner = Values({}, self.digits)
        inner.update(zip(order, Interpreter(order)({new: self[old] for new, old in zip(stand_ins, op.inputs)})))
        return inner

    def number(self, node: Node) -> int:
        return self.numbers.setdefault(node, len(self.numbers))

    def fixed(self, node: Node) -> Formula:
        """For a constant or a size, which no edit changes."""
        return value_of(self[node], self.digits)

    def shown(self, node: Node) -> Formula:
        return self.fixed(node)._replace(math=("value", self.number(node), False))

    def has_batch(self, node: Node) -> bool:
        """Whether its first axis is that of the data that were fed."""
        return self[node].ndim > 0 and len(self[node]) in self._batch_sizes

    @cached_property
    def _batch_sizes(self) -> set[int]:
        return {len(value) for node, value in self.items() if isinstance(node, Placeholder) and value.ndim}
