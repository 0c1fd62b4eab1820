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
from minigraph.graph.variable import Variable
from minigraph.viz.subject import Feeds, Probe
from minigraph.viz.text import range_text
from minigraph.viz.walkthrough.notation import Formula, is_inline, value_of, words


class Values(dict[Node, Array]):
    def __init__(self, feeds: Feeds, digits: int, wrt: Sequence[Node] = ()) -> None:
        self.feeds, self.digits, self.wrt = feeds, digits, set(wrt)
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

    def with_range(self, node: Node) -> Formula:
        """For where a large array cannot be shown below."""
        if is_inline(self[node]):
            return self.shown(node)
        text = f"{self.fixed(node)} {range_text(self[node], self.digits)}"
        return words(text)._replace(math=("range", self.number(node)))

    def is_batch(self, node: Node, shared: Node) -> bool:
        """Whether the first axis of `node` counts samples, which have `shared` in common."""

        def is_data(x: Node) -> bool:
            return isinstance(shared, Variable) or x not in self.wrt or (x.shape or [0])[0] is None

        return any(self[x].shape[:1] == self[node].shape[:1] and is_data(x) for x in self._placeholders)

    @cached_property
    def _placeholders(self) -> list[Node]:
        return [node for node, value in self.items() if isinstance(node, Placeholder) and value.ndim]
