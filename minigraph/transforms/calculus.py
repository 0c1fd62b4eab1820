"""Jacobians and Hessians. Each is one sweep, batched over the elements at one of its ends."""

import math
from collections.abc import Callable
from typing import Any

from minigraph.graph.dtypes import BOOL, Dtype
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, is_concrete
from minigraph.ops.broadcast import ones_like
from minigraph.ops.composite import Composite
from minigraph.ops.control.branches import cond
from minigraph.ops.control.custom import NoForwardRule
from minigraph.ops.control.loop import Positions
from minigraph.ops.control.vmap import vmap
from minigraph.ops.one_element import OneElement
from minigraph.ops.size import size
from minigraph.ops.views import Reshaping, moveaxis
from minigraph.transforms.gradients import checked_ancestors, gradients, jvp


def hvp(output: Node, node: Node, vector: Any) -> Node:
    """The Hessian of a scalar times a vector, for the cost of a few gradients."""
    (gradient,) = gradients(output, [node])
    return gradients(gradient, [node], vector)[0]


def jacobian(output: Node, node: Node, unconnected: str = "error") -> Node:
    """Every derivative, in shape output.shape + node.shape: row by row, or column by column if those are far fewer."""
    checked_ancestors(output, [node], unconnected)

    def by_rows() -> Node:
        rows = _for_each_element(output, lambda seed: gradients(output, [node], seed, "zero")[0])
        return Jacobian(rows, output, node)

    def by_columns() -> Node:
        try:
            columns = _for_each_element(node, lambda tangent: jvp(output, [node], [tangent], "zero"))
        except NoForwardRule:
            return by_rows()
        return Jacobian(moveaxis(columns, 0, -1).astype(node.dtype), output, node)

    if is_concrete(output.shape) and is_concrete(node.shape):
        return by_columns() if _prefers_columns(output, node) else by_rows()
    return by_rows() if output.shape == () else cond(PrefersColumns(output, node), by_columns, by_rows)


def hessian(output: Node, node: Node, unconnected: str = "error") -> Node:
    """Every second derivative, in shape output.shape + node.shape + node.shape."""
    first = (
        gradients(output, [node], None, unconnected)[0] if output.shape == () else jacobian(output, node, unconnected)
    )
    return jacobian(first, node, "zero")


def _prefers_columns(output: Node, node: Node) -> bool:
    return math.prod(output.known_shape) > 2 * math.prod(node.known_shape)


def _for_each_element(x: Node, sweep: Callable[[Node], Node]) -> Node:
    """The sweep from each array of x's shape that has a single 1."""
    ones = ones_like(x)
    stacked: Node = vmap(lambda position: sweep(OneElement(ones, position)))(Positions(ones.reshape(size(x))))
    return stacked


class Jacobian(Reshaping):
    """Its rows or columns, in the shape of the output followed by that of the node."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (*input_shapes[1], *input_shapes[2])

    def shape_without_ranks(self) -> Shape | None:
        output, node = (x.shape for x in self.inputs[1:])
        return None if output is None or node is None else (*output, *node)


class PrefersColumns(Composite):
    """Becomes a constant once the sizes are known, so that only one of the two Jacobians is compiled."""

    value_input_count = 0

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return BOOL

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def shape_without_ranks(self) -> Shape:
        return ()

    def expand(self, output: Node, node: Node) -> Node:
        return constant(_prefers_columns(output, node))
