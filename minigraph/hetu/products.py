"""Hetu's spellings of products of matrices, dense and sparse."""

from typing import Any

from minigraph.graph.errors import DtypeError
from minigraph.graph.leaves import Placeholder, as_node
from minigraph.graph.node import Node, describe
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import Formula
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.elementwise import promote
from minigraph.ops.hetu_shapes import SwapLastAxes
from minigraph.ops.matmul import is_sparse, matmul
from minigraph.ops.sparse import SparsePart, sparse_matmul, sparse_placeholder
from minigraph.ops.views import expand_dims


def matmul_op(node_A: Any, node_B: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Node:
    return on(ctx, matmul(_turned(node_A, trans_A), _turned(node_B, trans_B)))


def _turned(x: Any, transposes: bool) -> Any:
    return SwapLastAxes(as_node(x)) if transposes else x


def batch_matmul_op(node_A: Any, node_B: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Node:
    return on(ctx, matmul_op(node_A, node_B, trans_A, trans_B))


def linear_op(
    node_A: Any, node_B: Any, bias: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None
) -> Node:
    return on(ctx, matmul_op(node_A, node_B, trans_A, trans_B, ctx) + bias)


def addmm_op(node_A: Any, node_B: Any, node_C: Any, alpha: float = 1.0, beta: float = 1.0, ctx: Ctx = None) -> Node:
    """beta·A + alpha·(B @ C)."""
    return on(ctx, beta * as_node(node_A) + alpha * matmul(node_B, node_C))


def baddbmm_op(node_A: Any, node_B: Any, node_C: Any, alpha: float = 1.0, beta: float = 1.0, ctx: Ctx = None) -> Node:
    return addmm_op(node_A, node_B, node_C, alpha, beta, ctx)


def matrix_dot_op(node_A: Any, node_B: Any, axes: int = 0, ctx: Ctx = None) -> Node:
    """A·B by element, where B's axes are A's first: a vector scales the rows. As in Hetu, `axes` changes nothing."""
    return on(ctx, Formula("matrix_dot", _times_by_first_axes, *promote(node_A, node_B)))


def _times_by_first_axes(a: Node, b: Node) -> Node:
    return a * BroadcastLike(expand_dims(b, range(len(b.known_shape), len(a.known_shape))), a)


def csrmm_op(node_A: Any, node_B: Any, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Node:
    """A @ B, where A is a SciPy sparse matrix, or a Variable that holds one or is fed one."""
    matrix = _as_sparse(node_A)
    return on(ctx, sparse_matmul(matrix.T if trans_A else matrix, _turned(node_B, trans_B)))


def csrmv_op(node_A: Any, node_B: Any, trans: bool = False, ctx: Ctx = None) -> Node:
    return csrmm_op(node_A, node_B, trans, ctx=ctx)


def _as_sparse(node: Any) -> Any:
    """Hetu declares a sparse input like any other. Its twin here takes its parts from what is fed for that one."""
    if is_sparse(node):
        return node
    if type(node) is not Placeholder:
        got = describe(node) if isinstance(node, Node) else f"this {type(node).__name__}"
        raise DtypeError(f"the first factor must be sparse, but {got} is dense: use matmul_op, or a sparse_array")
    if "_sparse_twin" not in vars(node):
        twin = vars(node)["_sparse_twin"] = sparse_placeholder(node.name, node.shape or (None, None), node.dtype)
        for part in twin.inputs:
            assert isinstance(part, SparsePart)
            part.whole = node
    return vars(node)["_sparse_twin"]
