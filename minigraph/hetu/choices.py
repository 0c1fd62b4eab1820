"""Hetu's spellings of comparisons, masks and bounds."""

from typing import Any

from minigraph.graph.errors import OptionError
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import as_floats, with_slope
from minigraph.ops.arithmetic import abs, clip
from minigraph.ops.elementwise import Identity, promote
from minigraph.ops.logic import equal, greater, greater_equal, less, less_equal, where

COMPARISONS = (equal, less, greater, less_equal, greater_equal)  # by Hetu's numbers for them


def where_op(cond: Any, node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    """node_A where cond is not 0, and node_B elsewhere."""
    return on(ctx, where(cond, node_A, node_B))


def where_const_op(cond: Any, node_A: Any, const_attr: float, ctx: Ctx = None) -> Node:
    return on(ctx, where(cond, node_A, const_attr))


def mask_op(input: Any, mask: Any, ctx: Ctx = None) -> Node:
    """0 where the mask is 0."""
    return on(ctx, where(mask, input, 0))


def masked_fill_op(input: Any, mask: Any, val: float, ctx: Ctx = None) -> Node:
    """`val` where the mask is exactly 1."""
    return on(ctx, where(equal(mask, 1), val, input))


def bool_op(node: Any, input: Any = None, val: float | None = None, cond: int = 0, ctx: Ctx = None) -> Node:
    """1 or 0 for node ==, <, >, <= or >= the other, as `cond` is 0 to 4. With no other, for node > 0."""
    if input is not None and val is not None:
        raise OptionError("bool_op compares with either a node, `input`, or a number, `val`, but got both")
    if cond not in range(len(COMPARISONS)):
        raise OptionError(f"cond must be 0 (==), 1 (<), 2 (>), 3 (<=) or 4 (>=), but got {cond!r}")
    other = val if input is None else input
    return on(ctx, as_floats(greater(node, 0) if other is None else COMPARISONS[cond](node, other), node))


def clamp_op(
    node_A: Any, min_mat: Any = None, max_mat: Any = None, min: Any = None, max: Any = None, ctx: Ctx = None
) -> Node:
    """Each bound is a node, a number, or neither."""
    if (min_mat is not None and min is not None) or (max_mat is not None and max is not None):
        raise OptionError("clamp_op got a bound twice: give min_mat or min, and max_mat or max")
    return on(ctx, Identity(clip(node_A, min_mat, max_mat, min=min, max=max)))


def binary_step_op(node: Any, ctx: Ctx = None) -> Node:
    """1 where x > 0, and otherwise 0. So that it can be trained, its slope counts as `binary_step_gradient_op`."""
    (x,) = promote(node)
    return on(ctx, with_slope((x > 0).astype(x.dtype), x, binary_step_gradient_op(x)))


def binary_step_gradient_op(node: Any, ctx: Ctx = None) -> Node:
    """A peak of 2 at 0, which falls to 0.4 at ±0.4, stays there up to ±1, and is 0 beyond."""
    distance = abs(promote(node)[0])
    return on(ctx, where(distance > 1, 0, where(distance > 0.4, 0.4, 2 - 4 * distance)))
