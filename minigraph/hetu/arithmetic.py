"""Hetu's spellings of arithmetic, elementwise functions and matrix products."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.ops.activations import gelu, leaky_relu, relu, sigmoid
from minigraph.ops.arithmetic import Add, Divide, Multiply, Negative, Subtract, abs
from minigraph.ops.broadcast import ones_like, zeros_like
from minigraph.ops.elementwise import Identity, stop_gradient
from minigraph.ops.hetu_shapes import SwapLastAxes
from minigraph.ops.logic import where
from minigraph.ops.matmul import matmul
from minigraph.ops.softmax import log_softmax, softmax
from minigraph.ops.transcendental import exp, log, rsqrt, sqrt, tanh


def add_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Add(node_A, node_B))


def minus_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Subtract(node_A, node_B))


def mul_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Multiply(node_A, node_B))


def div_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Divide(node_A, node_B))


def addbyconst_op(node: Any, const_val: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Add(node, const_val))


def mul_byconst_op(node_A: Any, const_val: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Multiply(node_A, const_val))


def minus_byconst_op(node: Any, const_val: Any, ctx: Ctx = None) -> Node:
    """The constant minus the node, in whichever order they come."""
    if isinstance(const_val, Node) and not isinstance(node, Node):
        node, const_val = const_val, node
    return on(ctx, Subtract(const_val, node))


def div_const_op(const_val: Any, node_A: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Divide(const_val, node_A))


def power_op(node: Any, p: Any, ctx: Ctx = None) -> Node:
    return on(ctx, as_node(node) ** p)


def sum_op(node_list: Iterable[Any], ctx: Ctx = None) -> Node:
    nodes = list(node_list)
    if not nodes:
        raise OptionError("sum_op needs at least one node")
    return on(ctx, reduce(Add, nodes) if len(nodes) > 1 else Identity(nodes[0]))


def where_op(cond: Any, node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    """node_A where cond is not 0, and node_B elsewhere."""
    return on(ctx, where(cond, node_A, node_B))


def opposite_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Negative(node))


def abs_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, abs(node))


def exp_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, exp(node))


def log_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, log(node))


def sqrt_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, sqrt(node))


def rsqrt_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, rsqrt(node))


def sigmoid_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, sigmoid(node))


def tanh_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, tanh(node))


def relu_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, relu(node))


def gelu_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gelu(node))


def softmax_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, softmax(node))


def log_softmax_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, log_softmax(node))


def oneslike_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, ones_like(node))


def zeroslike_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, zeros_like(node))


def stop_gradient_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, stop_gradient(node))


def leaky_relu_op(node: Any, alpha: float, ctx: Ctx = None) -> Node:
    return on(ctx, leaky_relu(node, alpha))


def matmul_op(node_A: Any, node_B: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Node:
    a = SwapLastAxes(as_node(node_A)) if trans_A else node_A
    b = SwapLastAxes(as_node(node_B)) if trans_B else node_B
    return on(ctx, matmul(a, b))


def batch_matmul_op(node_A: Any, node_B: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Node:
    return on(ctx, matmul_op(node_A, node_B, trans_A, trans_B))


def linear_op(
    node_A: Any, node_B: Any, bias: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None
) -> Node:
    return on(ctx, matmul_op(node_A, node_B, trans_A, trans_B, ctx) + bias)
