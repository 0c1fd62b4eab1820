"""To be written."""

from minigraph.graph.node import Node


def own_form(node: Node) -> Node | None:
    return None
