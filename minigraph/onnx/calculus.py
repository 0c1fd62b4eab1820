"""Translations of the ops that `jacobian` puts around its vmap."""

from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import arange, lengths, translates
from minigraph.ops.logic import equal, where
from minigraph.ops.one_element import OneElement
from minigraph.ops.size import size
from minigraph.transforms.calculus import Jacobian, PrefersColumns


@translates(OneElement)
def _one_element(op: Op, x: Node, position: Node) -> Node:
    return where(equal(arange(0, size(x)).reshape(lengths(x)), position), x, 0)


@translates(Jacobian)
def _jacobian(op: Op, derivatives: Node, output: Node, node: Node) -> Node:
    return derivatives.reshape([*lengths(output), *lengths(node)])


@translates(PrefersColumns)
def _prefers_columns(op: Op, output: Node, node: Node) -> Node:
    return size(output) > 2 * size(node)
