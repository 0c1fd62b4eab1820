"""Copies of graphs in float64, in which finite differences are accurate enough to judge a gradient by."""

from collections.abc import Mapping, Sequence

from minigraph.graph.dtypes import FLOAT64, is_float
from minigraph.graph.function import Function, FunctionOp, Parameter
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import Fill
from minigraph.ops.control.custom import CustomGradient
from minigraph.ops.elementwise import Cast
from minigraph.ops.gather import OneHot


def graph_in_float64(outputs: Sequence[Node], copies: dict[Node, Node], nudges: Mapping[Node, Node]) -> list[Node]:
    """`copies` holds the nodes that are copied already. A node's nudge is added to its copy."""
    for node in topological_order(outputs, known=copies):
        copy = op_in_float64(node, [copies[x] for x in node.inputs]) if isinstance(node, Op) else _widened(node)
        if node in nudges:
            copy = copy + nudges[node]
            copy.name = node.name  # for messages
        copies[node] = copy
    return [copies[node] for node in outputs]


def op_in_float64(op: Op, inputs: Sequence[Node]) -> Op:
    """A copy of one op on inputs that are in float64 already. It moves no state."""
    copy = op.with_body(_function(op.body), inputs) if isinstance(op, FunctionOp) else op.with_inputs(inputs)
    if isinstance(copy, CustomGradient):
        copy.rule = _function(copy.rule)
    if isinstance(copy, (Cast, Fill, OneHot)) and is_float(copy.dtype):
        copy.target = copy.dtype = FLOAT64
    if isinstance(copy, Op):
        copy.state_variables = ()
    return copy


def _function(function: Function) -> Function:
    own: dict[Node, Node] = {
        x: Parameter(x.name, x.shape, FLOAT64 if is_float(x.dtype) else x.dtype) for x in function.parameters
    }
    return Function(list(own.values()), graph_in_float64(function.results, dict(own), {}))


def _widened(leaf: Node) -> Node:
    """A constant stays a constant, so that patterns such as 1 + exp(x) are still recognized."""
    if isinstance(leaf, Variable) and leaf._moves_in_inference:  # every evaluation must see the same draws
        return Constant(leaf.value)
    if isinstance(leaf, Constant) and is_float(leaf.dtype):
        return Constant(leaf._array.astype(FLOAT64))
    return Cast(leaf, FLOAT64) if is_float(leaf.dtype) else leaf
