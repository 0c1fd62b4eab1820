"""Laying a translated graph out: which graph or subgraph holds each value, in what order, and by what name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, users_node
from minigraph.graph.traversal import substitute, topological_order
from minigraph.graph.variable import Variable
from minigraph.onnx.nodes import Onnx
from minigraph.onnx.random import drawn_counters
from minigraph.onnx.subgraphs import Captured, CarryPort, Nested, Port
from minigraph.onnx.translation import check_ranks, translate
from minigraph.transforms.modes import in_mode
from minigraph.transforms.stable import stable_form

Place: TypeAlias = "tuple[Scope, Node]"  # a node may be in several scopes, and has another name in each


class Scope:
    """One ONNX graph: the file's own, or a subgraph. `values` is what `translate` gave."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], values: Mapping[Node, Node], parent: Scope | None = None
    ) -> None:
        self.inputs, self.outputs, self.values, self.parent = inputs, outputs, values, parent
        order = topological_order(outputs, self._comes_after)
        self.operators = [x for x in order if isinstance(x, Onnx)]
        self.weights = [x for x in order if isinstance(x, (Variable, Constant))]
        self.subgraphs: dict[Node, dict[str, Scope]] = {
            op: self._subgraphs_of(op) for op in order if isinstance(op, Nested)
        }

    def operands(self, op: Onnx) -> list[Node]:
        firsts = [port.first for port in self.results(op) if isinstance(port, CarryPort)]
        return [self.values[x] for x in [*op.inputs, *firsts]]

    def results(self, op: Onnx) -> Sequence[Node]:
        return self._ports(op) if isinstance(op, Nested) else [*op.unused_results, op]

    def place(self, value: Node) -> Place:
        if isinstance(value, Captured) and self.parent is not None:
            return self.parent.place(self.values[value.outer])
        return self, value

    def scopes(self) -> Iterator[Scope]:
        """This one, and all within it."""
        yield self
        for subgraphs in self.subgraphs.values():
            for inner in subgraphs.values():
                yield from inner.scopes()

    def _ports(self, op: Nested) -> list[Port]:
        return [port for port in op.ports if port in self.values]

    def _comes_after(self, value: Node) -> list[Node]:
        if isinstance(value, Port):
            return [value.op]
        if isinstance(value, Nested):
            return [*self.operands(value), *(self.values[x.outer] for x in value.captured if x in self.values)]
        return self.operands(value) if isinstance(value, Onnx) else []

    def _subgraphs_of(self, op: Nested) -> dict[str, Scope]:
        ports = self._ports(op)
        carried = [port.parameter for port in ports if isinstance(port, CarryPort)]
        return {
            name: Scope([*parameters, *carried], [*results, *(port.inside[i] for port in ports)], self.values, self)
            for i, (name, (parameters, results)) in enumerate(op.subgraphs.items())
        }


class Layout:
    """What goes into the file. `inputs` maps each placeholder to one of known rank."""

    def __init__(self, outputs: Sequence[tuple[str, Node]], inputs: Mapping[Node, Node]) -> None:
        roots = in_mode(substitute([node for _, node in outputs], inputs), False, stable_form)
        roots = substitute(roots, drawn_counters(roots))
        check_ranks(roots)
        values = translate(roots)
        # The values that are nodes of the user's graph, and not steps within one.
        self.shown: dict[Node, Node] = {}
        for node in {users_node(x): x for x in topological_order(roots)}.values():
            if node in values:
                self.shown.setdefault(values[node], node)
        self.outputs: dict[Node, str] = {}
        for (name, _), node in zip(outputs, roots):
            value = values[node]
            # An output needs an operator of its own to carry its name.
            if not isinstance(value, (Onnx, Port)) or value in self.outputs or self.shown.get(value) is not node:
                value = Onnx("Identity", value)
                values[value], self.shown[value] = value, node
            self.outputs[value] = name
        self.main = Scope(list(inputs.values()), list(self.outputs), values)

    def names(self) -> dict[Place, str]:
        """Where names clash, the earlier in this order keeps it: inputs, variables, outputs, and the rest."""
        main = self.main
        variables = sorted((x for x in main.weights if isinstance(x, Variable)), key=lambda x: x._serial)
        first = {x: x.full_name for x in [*main.inputs, *variables]} | self.outputs
        for value, node in self.shown.items():
            first.setdefault(value, users_node(node).full_name)
        wanted = {(main, value): name for value, name in first.items()}
        for scope in main.scopes():
            results = (x for op in scope.operators for x in scope.results(op))
            for value in [*scope.inputs, *scope.weights, *scope.operators, *results]:
                wanted.setdefault((scope, value), f"{users_node(value).full_name}/{value.name}")
        return _distinct(wanted)


def _distinct(wanted: Mapping[Place, str]) -> dict[Place, str]:
    """Number each repeat of a name, without taking a name that another node wants."""
    reserved, used = set(wanted.values()), {""}  # to ONNX, an empty name is an absent value
    repeats: Counter[str] = Counter()
    names = {}
    for place, stem in wanted.items():
        name = stem
        while name in used or (name != stem and name in reserved):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        names[place] = name
        used.add(name)
    return names
