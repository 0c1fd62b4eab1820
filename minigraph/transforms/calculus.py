"""Directional and higher derivatives, all built from `gradients`."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

from minigraph.graph.errors import OptionError
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import Shape
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.ops.arithmetic import Add, MultiplyOrZero
from minigraph.ops.broadcast import SameShape, ones_like
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import astype
from minigraph.ops.joining import stack
from minigraph.ops.logic import equal
from minigraph.ops.size import Iota
from minigraph.transforms.reverse import gradients


def jvp(output: Node, nodes: Iterable[Node], tangents: Iterable[Any]) -> Node:
    """How fast `output` changes as each of `nodes` moves along its tangent: J·t."""
    nodes, tangents = ([nodes], [tangents]) if isinstance(nodes, Node) else (list(nodes), list(tangents))
    if not nodes or len(nodes) != len(tangents):
        raise OptionError(f"jvp needs one tangent for each node, but got {len(tangents)} for {len(nodes)}")
    # The backward graph is linear in its seed u, so the gradient of (Jᵀ·u)·t by u is J·t.
    seed = ones_like(output)
    along = map(_dot, gradients(output, nodes, seed), tangents)
    return gradients(reduce(Add, along), [seed], unconnected="zero")[0]


def hvp(output: Node, node: Node, vector: Any) -> Node:
    """The Hessian of a scalar times a vector, for the cost of a few gradients."""
    return gradients(_dot(gradients(output, [node])[0], vector), [node])[0]


def jacobian(output: Node, node: Node) -> Node:
    """Every derivative, in shape output.shape + node.shape. It takes a backward pass for each output element."""
    seed = ones_like(output)
    return Jacobian(output, node, seed, gradients(output, [node], seed)[0])


def hessian(output: Node, node: Node) -> Node:
    """Every second derivative, in shape output.shape + node.shape + node.shape."""
    return jacobian(gradients(output, [node])[0] if output.shape == () else jacobian(output, node), node)


def _dot(gradient: Node, vector: Any) -> Node:
    return MultiplyOrZero(SameShape(astype(vector, gradient.dtype), gradient), gradient).sum()


class Jacobian(Composite):
    """Holds one backward graph, and repeats it with each one-hot seed once the output's size is known."""

    def __init__(self, output: Node, node: Node, seed: Node, row: Node) -> None:
        backward = {seed}
        for each in topological_order([row]):
            if isinstance(each, Op) and not backward.isdisjoint(each.inputs):
                backward.add(each)
        read = [x for each in topological_order([row]) if each in backward for x in each.inputs]
        self.seed, self.row = seed, row
        self.borders = list(dict.fromkeys(x for x in [*read, row] if x not in backward))
        super().__init__(node, output, *self.borders)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (*input_shapes[1], *input_shapes[0])

    def expand(self, node: Node, output: Node, *borders: Node) -> Node:
        rows = []
        for position in range(math.prod(output.known_shape)):
            one_hot = equal(Iota(output.known_shape), position).astype(output.dtype)
            rows += rewrite([self.row], lambda each: None, {**dict(zip(self.borders, borders)), self.seed: one_hot})
        return stack(rows).reshape(*output.known_shape, *node.known_shape) if output.known_shape else rows[0]
