"""Fixing what a graph leaves to the step that runs it: training or inference, and whether to use stable forms."""

from collections.abc import Sequence

from minigraph.graph.function import rewrite_everywhere
from minigraph.graph.leaves import Training, constant
from minigraph.graph.node import Node
from minigraph.transforms.shortcuts import StableForm


def in_mode(outputs: Sequence[Node], training: bool, stable: StableForm) -> list[Node]:
    def rule(node: Node) -> Node | None:
        return constant(training) if isinstance(node, Training) else None if stable is None else stable(node)

    return rewrite_everywhere(outputs, rule)
