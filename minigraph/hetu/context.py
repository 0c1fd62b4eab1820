"""The `ctx` that ends each of Hetu's signatures."""

from typing import TypeAlias

from minigraph.graph.device import Device
from minigraph.graph.node import Node

Ctx: TypeAlias = Device | None


def on(ctx: Ctx, node: Node) -> Node:
    """Record `ctx` on a new node. It is only a note: the executor's device decides."""
    if ctx is not None:
        node.raw_ctx = node.ctx = ctx
    return node
