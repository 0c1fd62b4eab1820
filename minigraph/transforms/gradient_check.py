"""Comparing symbolic gradients with finite differences."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, Array, is_float
from minigraph.graph.errors import GradientError, check_integer
from minigraph.graph.leaves import Constant, Placeholder
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.traversal import topological_order
from minigraph.ops.arithmetic import Add
from minigraph.ops.broadcast import Fill
from minigraph.ops.elementwise import Cast
from minigraph.ops.gather import OneHot
from minigraph.runtime.executor import evaluate
from minigraph.transforms.calculus import Jacobian, jacobian
from minigraph.transforms.reverse import gradients

TOLERANCE = 1e-5
STEPS = (1e-5, 1e-7, 1e-3)  # one that crosses a kink is too long, and one that drowns in rounding too short


def in_float64(output: Node, nodes: Sequence[Node]) -> tuple[Node, list[Node]]:
    """A copy of the graph in float64, and for each of `nodes` a placeholder that is added to its value."""
    nudges = {node: Placeholder("nudge", node.shape, FLOAT64) for node in nodes}
    copies: dict[Node, Node] = {}
    for node in topological_order([output]):
        if isinstance(node, Jacobian):  # it holds a backward graph, which must be built anew
            copy = jacobian(copies[node.inputs[1]], copies[node.inputs[0]])
        elif isinstance(node, Op):
            copy = node.with_inputs([copies[x] for x in node.inputs])
            if isinstance(copy, (Cast, Fill, OneHot)) and is_float(copy.dtype):
                copy.target = copy.dtype = FLOAT64
        else:
            copy = _widened(node)
        copies[node] = copy + nudges[node] if node in nudges else copy
    return copies[output], [nudges[node] for node in nodes]


def _widened(leaf: Node) -> Node:
    """A constant stays a constant, so that patterns such as 1 + exp(x) are still recognized."""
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
            estimates = (_difference(scalar, feeds, nudge, direction, step) for step in STEPS)
            if not any(abs(symbolic - slope) <= TOLERANCE * abs(symbolic) + noise for slope, noise in estimates):
                numeric, _ = _difference(scalar, feeds, nudge, direction, STEPS[0])
                raise GradientError(
                    f"derivative {level} of {describe(output)} by {describe(node)} is {symbolic:.8g} along a "
                    f"random direction, but finite differences give {numeric:.8g}"
                )
    return True


def _difference(scalar: Node, feeds: dict[Any, Any], nudge: Node, direction: Array, step: float) -> tuple[float, float]:
    """The central difference, and how much of it may be rounding error."""
    above, below = (float(evaluate(scalar, {**feeds, nudge: sign * step * direction})) for sign in (1, -1))
    noise = 1e-15 * (1 + abs(above) + abs(below)) / step
    return (above - below) / (2 * step), noise if np.isfinite(noise) else 0
