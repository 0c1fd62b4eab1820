"""Hetu's spellings of arithmetic, and of functions of each element."""

from collections.abc import Callable, Iterable
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError, check_number
from minigraph.graph.hetu_calls import hetus_keywords, hetus_order
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import with_slope
from minigraph.hetu.updater import UpdatedConstant
from minigraph.ops.activations import gelu, leaky_relu, relu, sigmoid
from minigraph.ops.arithmetic import Add, Divide, Multiply, Negative, Subtract, abs, sign
from minigraph.ops.elementwise import Identity, promote, stop_gradient
from minigraph.ops.logic import equal, where
from minigraph.ops.rounding import floor
from minigraph.ops.softmax import log_softmax, softmax
from minigraph.ops.transcendental import exp, log, rsqrt, sqrt, tanh
from minigraph.ops.trigonometry import cos, sin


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


@hetus_order("const_updater ctx", first_is=Callable)
def mul_byconst_op(node_A: Any, const_val: Any, ctx: Ctx = None, *, const_updater: Any = None) -> Node:
    """After n training steps, the constant is `const_updater(n)`."""
    if const_updater is not None:
        (node_A,) = promote(node_A)
        const_val = UpdatedConstant(const_val, const_updater).astype(node_A.dtype)
    return on(ctx, Multiply(node_A, const_val))


def minus_byconst_op(node: Any, const_val: Any, ctx: Ctx = None) -> Node:
    """The constant minus the node, in whichever order they come."""
    if isinstance(const_val, Node) and not isinstance(node, Node):
        node, const_val = const_val, node
    return on(ctx, Subtract(const_val, node))


def div_handle_zero_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    """A / B, or A itself where B is 0."""
    return on(ctx, Divide(node_A, where(equal(node_B, 0), 1, node_B)))


def div_const_op(const_val: Any, node_A: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Divide(const_val, node_A))


def power_op(node: Any, p: Any, ctx: Ctx = None) -> Node:
    return on(ctx, as_node(node) ** p)


def pow_op(node: Any, eps: Any, ctx: Ctx = None) -> Node:
    """`eps` is the exponent."""
    return power_op(node, eps, ctx)


def const_pow_op(node: Any, val: Any, ctx: Ctx = None) -> Node:
    """`val` to the power of the node."""
    return on(ctx, val ** promote(node)[0])


@hetus_order("sparse ctx", first_is=bool)
def sum_op(node_list: Iterable[Any], ctx: Ctx = None, sparse: bool = False) -> Node:
    """`sparse` changes nothing: an optimizer finds sparse gradients by itself."""
    nodes = list(node_list)
    if not nodes:
        raise OptionError("sum_op needs at least one node")
    return on(ctx, reduce(Add, nodes) if len(nodes) > 1 else Identity(nodes[0]))


def opposite_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Negative(node))


@hetus_keywords(node_A="node")
def abs_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, abs(node))


def exp_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, exp(node))


@hetus_keywords(input="node")
@hetus_order("eps ctx", first_is=Real)
def log_op(node: Any, ctx: Ctx = None, *, eps: float = 1e-7) -> Node:
    """log(max(x, eps)). Its gradient is 1/max(x, eps), below eps too."""
    (x,), eps = promote(node), check_number("eps", eps, 0)
    return on(ctx, log(where(x < eps, with_slope(eps, x, 1), x)))


def sqrt_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, sqrt(node))


def rsqrt_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, rsqrt(node))


def sin_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, sin(node))


def cos_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, cos(node))


def floor_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, floor(node))


def sign_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, sign(node))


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


def softmax_func(y: Any) -> Array:
    """Of a NumPy array, for the `compute` of an op file."""
    from scipy import special  # here, since SciPy is slow to load

    return np.asarray(special.softmax(y, axis=-1))


def log_softmax_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, log_softmax(node))


def stop_gradient_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, stop_gradient(node))


def leaky_relu_op(node: Any, alpha: float, ctx: Ctx = None) -> Node:
    return on(ctx, leaky_relu(node, alpha))
