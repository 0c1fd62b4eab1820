"""The graph that a walkthrough goes through: its nodes in order, their symbols and their values."""

from collections.abc import Sequence

from minigraph.graph.leaves import Placeholder, placeholders_of
from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import operands, topological_order
from minigraph.runtime.feeds import keys_for, placeholders_for
from minigraph.transforms.gradients import checked_ancestors
from minigraph.viz.pictures.outline import outline_of
from minigraph.viz.subject import Feeds
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.formulas import name_nodes, spell
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.unrolling import Unrolled, in_order_made
from minigraph.viz.walkthrough.values import Values


class Walk:
    """`output` and `wrt` belong to the graph with its loops written out. Those that were `given` are the user's."""

    def __init__(self, output: Node, wrt: Sequence[Node], feeds: Feeds, digits: int) -> None:
        self.ancestors = set(checked_ancestors(output, list(wrt), "zero"))
        self.given_output, self.given_wrt = output, wrt
        feeds = _by_node(feeds, [x for x in topological_order([output, *wrt]) if isinstance(x, Placeholder)])
        self.unrolled = Unrolled([output, *wrt], feeds)
        self.output, *self.wrt = (self.unrolled.copies[x] for x in [output, *wrt])
        self.outline = outline_of([self.output, *self.wrt, *self.unrolled.decisions])
        self.values = Values(feeds, digits, wrt)
        self.values.add(self.outline.nodes)
        self._name_nodes()

    def include(self, nodes: Sequence[Node]) -> None:
        """A loop's inputs that its results do not need are left out, unless the walk goes there."""
        if not set(nodes).issubset(self.nodes):
            self.outline = outline_of([*self.outline.results.values(), *nodes])
            self._name_nodes()

    def _name_nodes(self) -> None:
        drawn = set(self.outline.nodes)
        self.nodes = [node for node in in_order_made(self.outline.nodes) if node in drawn]
        self.symbols = name_nodes(self.nodes, self.output)

    def name(self, node: Node) -> Formula:
        return n.together([self.symbols.get(x) or self.values.fixed(x) for x in self.results(node)])

    def slope(self, node: Node) -> Formula:
        return n.derivative(self.name(self.output), self.name(node))

    def first_element(self, node: Node) -> Formula:
        """The number that a pass of forward mode moves."""
        value = self.values[node]
        return n.indexed(self.name(node), [n.number(0)] * value.ndim) if value.size > 1 else self.name(node)

    def results(self, node: Node) -> Sequence[Node]:
        return self.outline.results_of(node) if isinstance(node, MultiOp) else [node]

    def operands(self, op: Node) -> list[Node]:
        return self.outline.inputs_of(op, operands)

    def formula(self, op: Op) -> Formula:
        """How an op follows from its operands."""
        return spell(op, [self.name(x) for x in self.operands(op)], self.values)

    def definition(self, op: Op) -> Formula:
        return n.equation(self.name(op), self.formula(op))

    def place(self, node: Node) -> str:
        """For the end of a title."""
        return f", in {self.unrolled.places[node]}" if node in self.unrolled.places else ""


def _by_node(feeds: Feeds, needed: list[Node]) -> Feeds:
    """A name means something only in the whole graph, and the walk also computes parts of it."""
    known = [*needed, *(x for key in feeds if isinstance(key, Node) for x in placeholders_of(key))]
    keys_for(needed, feeds, known)  # refuses a feed that is missing, or given twice
    return dict(zip(placeholders_for(feeds, needed, known), feeds.values()))
