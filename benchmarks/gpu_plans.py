"""The GPU's plan for a graph, made without a GPU and without data."""

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Plan
from minigraph.gpu.codegen import CudaCode
from minigraph.gpu.lowering import TARGET
from minigraph.graph.node import Node
from minigraph.graph.shapes import Sizes
from minigraph.runtime.step import Options, PreparedStep


class _Planner:
    """A backend that runs nothing. It writes the code at once, while the sizes that vary are still symbols."""

    own_form = staticmethod(TARGET.own_form)

    def __init__(self, writes_code: bool) -> None:
        self.writes_code = writes_code

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> "_Planner":
        self.plan = make_plan(feeds, outputs, TARGET)
        self.code = CudaCode(self.plan) if self.writes_code else None
        return self

    def bind(self, values: list[Any]) -> None:
        pass


def plan_for(nodes: Sequence[Node], shapes: Mapping[Node, Sizes] | None = None, training: bool = False) -> Plan:
    """`shapes` is needed for placeholders whose own shape is not fully known."""
    return _bound(_Planner(writes_code=False), nodes, shapes or {}, training).plan


def code_for(nodes: Sequence[Node], shapes: Mapping[Node, Sizes]) -> CudaCode:
    """With every kernel that other sizes would use."""
    return _bound(_Planner(writes_code=True), nodes, shapes, training=False).code


def _bound(planner: _Planner, nodes: Sequence[Node], shapes: Mapping[Node, Sizes], training: bool) -> Any:
    step = PreparedStep(nodes, "default", not training, Options(planner), [])
    return step.bind([shapes.get(x, x.shape) for x in step.placeholders])
