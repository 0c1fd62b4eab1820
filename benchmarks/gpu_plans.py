"""The GPU's plan for a graph, made without a GPU and without data."""

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Plan
from minigraph.gpu.lowering import TARGET
from minigraph.graph.node import Node
from minigraph.graph.shapes import Sizes
from minigraph.runtime.step import Options, PreparedStep


class _Planner:
    own_form = staticmethod(TARGET.own_form)

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> "_Planner":
        self.plan = make_plan(feeds, outputs, TARGET)
        return self

    def bind(self, values: list[Any]) -> None:
        pass


def plan_for(nodes: Sequence[Node], shapes: Mapping[Node, Sizes] | None = None, training: bool = False) -> Plan:
    """`shapes` is needed for placeholders whose own shape is not fully known."""
    step = PreparedStep(nodes, "default", not training, Options(_Planner()), [])
    return step.bind([(shapes or {}).get(x, x.shape) for x in step.placeholders]).plan
