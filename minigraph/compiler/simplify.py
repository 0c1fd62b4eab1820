"""Passes that rewrite a graph into an equal one with fewer or cheaper nodes. Dead nodes are never visited."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from minigraph.compiler.layouts import Copy
from minigraph.compiler.plan import Routine
from minigraph.graph.errors import MinigraphError
from minigraph.graph.function import rewrite_everywhere
from minigraph.graph.interpreter import compute
from minigraph.graph.leaves import Constant, constant, literal
from minigraph.graph.node import Node, PureOp, is_pure, settings_of
from minigraph.graph.results import MultiOp
from minigraph.graph.sizes import Varying
from minigraph.graph.traversal import operands, rewrite
from minigraph.ops.arithmetic import Add, Divide, Multiply, MultiplyOrZero, Negative, Square, Subtract
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.checks import Check
from minigraph.ops.composite import named
from minigraph.ops.elementwise import Cast, Elementwise, Identity, StopGradient
from minigraph.ops.logic import Where
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Reduce
from minigraph.ops.state import TrainOp
from minigraph.ops.transcendental import Power
from minigraph.ops.views import Reshaping, View

_NEUTRAL: dict[type, int] = {Add: 0, Subtract: 0, Multiply: 1, Divide: 1, Power: 1}  # as the second operand
MAX_UNMASKED = 5  # cheap ops in a row between two choices by one condition


def simplify(outputs: Sequence[Node]) -> list[Node]:
    """Fold constants, apply identities that hold for NaN and infinity too, and merge equal nodes."""
    seen: dict[Hashable, Node] = {}

    def rule(node: Node) -> Node | None:
        if not isinstance(node, (TrainOp, MultiOp)) and is_pure(node):
            for attempt in (_fold_constants, _drop_idle_op, _broadcast_last, _cast_beside_arithmetic, _choose_once):
                better = attempt(node)
                if better is not None:
                    return named(node._role, better) if node._role else better
        return _first_equal(node, seen)

    return rewrite_everywhere(outputs, rule, operands)


def merge_equal(outputs: Sequence[Node]) -> list[Node]:
    """Common subexpression elimination."""
    seen: dict[Hashable, Node] = {}
    return rewrite(outputs, lambda node: _first_equal(node, seen), edges=operands)


def _first_equal(node: Node, seen: dict[Hashable, Node]) -> Node | None:
    if isinstance(node, Constant) and node._array.size <= 4096:
        key: Hashable = node._array.tobytes()
    elif isinstance(node, PureOp) and node.setting_names is not None and node.is_pure:
        key = (type(node), *node.value_inputs, *settings_of(node).values())
    else:
        return None
    first = seen.setdefault((key, node.shape, node.dtype), node)
    return None if first is node else first


def _filled(number: Any, like: Node) -> Node:
    return BroadcastTo(constant(number, like.dtype), like.shape)


def _fold_constants(op: PureOp) -> Node | None:
    constants = [node for node in op.value_inputs if isinstance(node, Constant)]
    if not constants or len(constants) < len(op.value_inputs) or isinstance(op, (BroadcastTo, Routine)):
        return None
    if any(isinstance(size, Varying) for size in op.known_shape):
        return None
    if math.prod(op.known_shape) > sum(node._array.size for node in constants):
        return None
    try:
        return Constant(compute(op, [node._array for node in constants]))
    except MinigraphError:  # a check that fails must do so in the run, and only if its branch is taken
        return None


def _drop_idle_op(op: PureOp) -> Node | None:
    """Ops that return one of their inputs, or that a simpler op can replace."""
    if not op.value_inputs:
        return None
    x, y = op.inputs[0], op.value_inputs[-1]
    same: Node | None = None
    if type(op) in (Identity, StopGradient) or (
        isinstance(op, (Reshaping, Reduce, BroadcastTo)) and x.shape == op.shape
    ):
        same = x
    elif isinstance(op, Reshaping) and isinstance(x, Reshaping):
        same = x.inputs[0].reshape(op.shape)
    elif isinstance(op, (Multiply, MultiplyOrZero, Add)) and literal(x) == (0 if isinstance(op, Add) else 1):
        same = y
    elif type(op) in _NEUTRAL and literal(y) == _NEUTRAL[type(op)]:
        same = x
    elif isinstance(op, MultiplyOrZero) and literal(x) is not None:
        same = _filled(0, op) if literal(x) == 0 else x * y
    elif isinstance(op, Negative) and isinstance(x, Negative):
        same = x.inputs[0]
    elif isinstance(op, Power) and literal(y) in (2, 3, 4, -1):
        same = {2: Square(x), 3: Square(x) * x, 4: Square(Square(x)), -1: 1 / x}[int(literal(y) or 0)]
    elif type(op) is Matmul and len(op.known_shape) > 2 and x.known_shape[-1] == 1:  # many outer products
        same = x * y
    elif isinstance(op, Where) and literal(x) is not None:
        same = op.inputs[1 if literal(x) else 2]
    return same if same is None or same.shape == op.shape else BroadcastTo(same, op.shape)


def _broadcast_last(op: PureOp) -> Node | None:
    """Work on the small array, and broadcast the result."""
    if not any(isinstance(node, BroadcastTo) for node in op.value_inputs) or isinstance(op, (Check, Copy)):
        return None
    small = [node.inputs[0] if isinstance(node, BroadcastTo) else node for node in op.value_inputs]
    if isinstance(op, Elementwise):
        return BroadcastTo(op.with_inputs(small), op.shape)
    if isinstance(op, BroadcastTo):
        return BroadcastTo(small[0], op.shape)
    if isinstance(op, View) and math.prod(small[0].known_shape) == 1:
        return BroadcastTo(small[0].reshape(()), op.shape)
    return None


def _cast_beside_arithmetic(op: PureOp) -> Node | None:
    """A reshape ends a kernel, so a cast belongs on the side of it where it can be fused."""
    x = op.inputs[0] if op.inputs else None
    if isinstance(op, Reshaping) and isinstance(x, Cast) and not isinstance(x.inputs[0], PureOp):
        return Cast(x.inputs[0].reshape(op.shape), op.dtype)
    if isinstance(op, Cast) and isinstance(x, Reshaping) and isinstance(x.inputs[0], Elementwise):
        return Cast(x.inputs[0], op.dtype).reshape(op.shape)
    return None


def _choose_once(op: PureOp) -> Node | None:
    """In where(c, f(where(c, x, 0)), 0), as a masked loss has it, the inner choice only served the gradient."""
    if not isinstance(op, Where):
        return None
    condition = op.inputs[0]

    def given_condition(x: Node, depth: int) -> Node:
        if isinstance(x, Where) and x.inputs[0] is condition:
            return x.inputs[1]
        if depth == 0 or not isinstance(x, Elementwise) or not x.is_cheap:
            return x
        inputs = [given_condition(each, depth - 1) for each in x.inputs]
        return x if inputs == x.inputs else x.with_inputs(inputs)

    chosen = given_condition(op.inputs[1], MAX_UNMASKED)
    return None if chosen is op.inputs[1] else BroadcastTo(Where(condition, chosen, op.inputs[2]), op.shape)
