"""Comparing symbolic gradients with finite differences."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, Array, is_float
from minigraph.graph.errors import GradientError, check_integer
from minigraph.graph.function import Function, FunctionOp, Parameter
from minigraph.graph.leaves import Constant, Placeholder
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Variable
from minigraph.ops.arithmetic import Add
from minigraph.ops.broadcast import Fill
from minigraph.ops.control.custom import CustomGradient
from minigraph.ops.elementwise import Cast
from minigraph.ops.gather import OneHot
from minigraph.runtime.executor import evaluate
from minigraph.transforms.gradients import gradients

TOLERANCE = 1e-5
STEPS = (1e-5, 1e-7, 1e-3)  # one that crosses a kink is too long, and one that drowns in rounding too short


def in_float64(output: Node, nodes: Sequence[Node]) -> tuple[Node, list[Node]]:
    """A copy of the graph in float64, and for each of `nodes` a placeholder that is added to its value."""
    nudges = {node: Placeholder("nudge", node.shape, FLOAT64) for node in nodes}
    copies = _in_float64([output], {}, nudges)
    return copies[output], [nudges[node] for node in nodes]


def _in_float64(outputs: Sequence[Node], copies: dict[Node, Node], nudges: Mapping[Node, Node]) -> dict[Node, Node]:
    for node in topological_order(outputs, known=copies):
        inputs = [copies[x] for x in node.inputs]
        if isinstance(node, FunctionOp):
            copy: Node = node.with_body(_function_in_float64(node.body), inputs)
            if isinstance(copy, CustomGradient):
                copy.rule = _function_in_float64(copy.rule)
        elif isinstance(node, Op):
            copy = node.with_inputs(inputs)
            if isinstance(copy, (Cast, Fill, OneHot)) and is_float(copy.dtype):
                copy.target = copy.dtype = FLOAT64
        else:
            copy = _widened(node)
        if isinstance(copy, Op):
            copy.state_variables = ()
        copies[node] = copy + nudges[node] if node in nudges else copy
    return copies


def _function_in_float64(function: Function) -> Function:
    own: dict[Node, Node] = {
        x: Parameter(x.name, x.shape, FLOAT64 if is_float(x.dtype) else x.dtype) for x in function.parameters
    }
    copies = _in_float64(function.results, dict(own), {})
    return Function(list(own.values()), [copies[node] for node in function.results])


def _widened(leaf: Node) -> Node:
    """A constant stays a constant, so that patterns such as 1 + exp(x) are still recognized."""
    if isinstance(leaf, Variable) and leaf._moves_in_inference:  # every evaluation must see the same draws
        return Constant(leaf.value)
    if isinstance(leaf, Constant) and is_float(leaf.dtype):
        return Constant(leaf._array.astype(FLOAT64))
    return Cast(leaf, FLOAT64) if is_float(leaf.dtype) else leaf


def check_gradients(
    output: Node, nodes: Iterable[Node], feed_dict: Mapping[Any, Any] | None = None, order: int = 2
) -> bool:
    """Compare derivatives up to `order` with central differences, in float64 and along random directions.

    Returns True, or raises a GradientError that names the node and gives both numbers.
    """
    nodes = [nodes] if isinstance(nodes, Node) else list(dict.fromkeys(nodes))
    gradients(output, nodes)  # refuses what has no gradient
    wide, nudges = in_float64(output, nodes)
    _, *values = evaluate([output, *nodes], feed_dict)
    feeds = {**(feed_dict or {}), **{nudge: np.zeros(value.shape) for nudge, value in zip(nudges, values)}}
    random = np.random.default_rng(0)

    checked = [wide]
    for level in range(1, check_integer("order", order, 1) + 1):
        # One random projection stands for all the elements: a wrong one shows in it almost surely.
        weights = [random.normal(size=value.shape) for value in evaluate(checked, feeds)]
        scalar = reduce(Add, [(node * weight).sum() for node, weight in zip(checked, weights)])
        checked = gradients(scalar, nudges, unconnected="zero")
        for node, nudge, gradient in zip(nodes, nudges, evaluate(checked, feeds)):
            direction = random.normal(size=gradient.shape)
            symbolic = float(np.sum(gradient * direction))
            # The scalar may be a small sum of terms near 1, and then has their rounding errors.
            estimates = differences(partial(evaluate, scalar), feeds, nudge, [direction], hidden_size=1)
            (numeric,), agrees = first_agreeing(estimates, np.array([symbolic]), TOLERANCE * abs(symbolic))
            if not agrees:
                raise GradientError(
                    f"derivative {level} of {describe(output)} by {describe(node)} is {symbolic:.8g} along a "
                    f"random direction, but finite differences give {numeric:.8g}"
                )
    return True


def differences(
    compute: Callable[[Mapping[Any, Any]], Any],
    feeds: Mapping[Any, Any],
    nudge: Node,
    directions: Sequence[Array],
    hidden_size: float = 0,
) -> Iterator[tuple[Array, Array]]:
    """For each of STEPS, the central difference along each direction, and how much of it may be rounding error.

    `compute` takes feeds, and its result is summed. `hidden_size` is that of terms which may have cancelled in it.
    """
    for step in STEPS:
        slopes, noise = np.zeros((2, len(directions)))
        for i, direction in enumerate(directions):
            above, below = (compute({**feeds, nudge: sign * step * direction}) for sign in (1, -1))
            with np.errstate(all="ignore"):
                slopes[i] = np.sum(above - below) / (2 * step)
                noise[i] = 1e-15 * (hidden_size + np.sum(abs(above) + abs(below))) / step
        yield slopes, np.where(np.isfinite(noise), noise, 0)


def first_agreeing(estimates: Iterable[tuple[Array, Array]], symbolic: Array, allowed: float) -> tuple[Array, bool]:
    """The first slopes that are within `allowed` and their noise of `symbolic`, and True. Or the first, and False."""
    attempts = []
    for slopes, noise in estimates:
        with np.errstate(all="ignore"):
            error = np.abs(symbolic - slopes)
            if np.all(np.isfinite(error) & (error <= allowed + noise)):
                return slopes, True
        attempts.append(slopes)
    return attempts[0], False
