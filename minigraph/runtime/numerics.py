"""check_numerics: a check on every node of the user's graph, which each backend runs like any other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import NumericsError
from minigraph.graph.function import Function, FunctionOp
from minigraph.graph.node import Node, Op, describe, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.checks import Check
from minigraph.ops.logic import IsFinite, where
from minigraph.ops.state import TrainOp


class StaysFinite(Check):
    """x is finite. If not, y tells which leaf among the op's inputs was not finite either, or is -1."""

    numpy = staticmethod(lambda x, y: np.isfinite(x))
    kernel = "x - x == 0"
    setting_names = ("leaves",)

    def __init__(self, x: Node, culprit: Any, leaves: tuple[str, ...]) -> None:
        super().__init__(x, culprit)
        self.leaves = leaves

    def refusal(self, at: tuple[int, ...], value: Any, culprit: int) -> Exception:
        note = "" if culprit < 0 else f"; its input {self.leaves[culprit]} already holds a NaN or an infinity"
        return NumericsError(f"{describe(self)} made {value} at position {at}{note}")


def with_numerics_checks(outputs: Sequence[Node]) -> list[Node]:
    """Each op's users get its value only by way of its check, so the first check to fail is at the cause."""
    checked: dict[Node, Node] = {}
    for node in topological_order(outputs, operands):
        checked[node] = node
        if isinstance(node, Op):
            checked[node] = op = node.with_inputs([checked.get(x, x) for x in node.inputs])
            if isinstance(op, FunctionOp):
                checked[node] = op.with_body(Function(op.body.parameters, with_numerics_checks(op.body.results)))
            elif is_float(op.dtype) and not isinstance(op, (TrainOp, MultiOp)):
                with building(standing_for(op)):
                    checked[node] = where(_check(op), op, 0)
    return [checked[node] for node in outputs]


def _check(op: Op) -> Node:
    leaves = [x for x in op.value_inputs if not isinstance(x, Op) and is_float(x.dtype)]
    culprit: Any = -1
    for number, leaf in enumerate(leaves):
        culprit = where((~IsFinite(leaf)).sum() > 0, number, culprit)
    return StaysFinite(op, culprit, tuple(map(describe, leaves)))
