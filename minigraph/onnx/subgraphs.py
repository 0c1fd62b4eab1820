"""ONNX's operators that hold subgraphs, Loop and If, as nodes.

Such an operator is built with all of its results. Each result says what it alone `needs`, and the file gets only
those that the outputs lead to. So the state that training moves, and the histories for gradients, drop out.
"""

from collections.abc import Sequence
from typing import NamedTuple

from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape
from minigraph.onnx.nodes import Onnx


class Border(Node):
    """A value that crosses the border of a subgraph. Rewrites stop here, since it has no `inputs`."""

    def __init__(self, name: str, shape: Shape | None, like: Node, needs: Sequence[Node] = ()) -> None:
        super().__init__(name, shape, like.dtype)
        self.needs = list(needs)


class Captured(Border):
    """A value of the enclosing graph, which a subgraph reads by its name."""

    def __init__(self, outer: Node) -> None:
        super().__init__(outer.name, outer.shape, outer, [outer])
        self.outer = outer


class Subgraph(NamedTuple):
    """What a subgraph always takes and gives. Each Port adds to that."""

    parameters: Sequence[Node] = ()
    results: Sequence[Node] = ()


class Nested(Onnx):
    """An operator with `subgraphs`, by the names of their attributes."""

    def __init__(self, operator: str, *inputs: Node, **subgraphs: Subgraph) -> None:
        super().__init__(operator, *inputs)
        self.subgraphs = subgraphs
        self.captured: list[Captured] = []
        self.ports: list[Port] = []

    def capture(self, outer: Node) -> Node:
        self.captured.append(Captured(outer))
        return self.captured[-1]


class Port(Border):
    """One result of a Nested operator, from a node `inside` each of its subgraphs."""

    def __init__(self, op: Nested, shape: Shape | None, *inside: Node) -> None:
        self.op, self.inside = op, [leaving(node) for node in inside]
        super().__init__("result", shape, inside[0], [op, *self.inside])
        op.ports.append(self)


class CarryPort(Port):
    """The last value of a Loop's carry. A body that reads the `parameter` needs the carry as well."""

    def __init__(self, op: Nested, parameter: Border, first: Node, following: Node) -> None:
        super().__init__(op, parameter.shape, following)
        self.parameter, self.first = parameter, first
        self.needs += [parameter, first]
        parameter.needs.append(self)


def leaving(node: Node) -> Node:
    """Each result of a subgraph must come from an operator of its own, inside it."""
    return Onnx("Identity", node, shape=node.shape)


def needs(node: Node) -> list[Node]:
    """What must be in the file if a node is. By way of a carry, this leads in a circle."""
    if isinstance(node, Nested):
        return [*node.inputs, *(x for each in node.subgraphs.values() for x in [*each.parameters, *each.results])]
    return node.needs if isinstance(node, Border) else node.inputs
