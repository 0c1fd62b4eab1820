"""The ops that a GPU runs in a way of its own, and not by their formulas."""

from minigraph.compiler.plan import Target
from minigraph.gpu import attention, convolutions, products
from minigraph.gpu.members import side_by_side
from minigraph.graph.node import Node


def own_form(node: Node) -> Node | None:
    forms = (module.own_form(node) for module in (products, attention, convolutions))
    return next((form for form in forms if form is not None), None)


# Blocks of rows save memory, but thin products leave a GPU idle. So they are much larger than the CPU's.
TARGET = Target(matmul_batch_axes=1, own_form=own_form, block_bytes=2**30, side_by_side=side_by_side)
