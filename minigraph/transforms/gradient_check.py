"""Comparing a whole graph's gradients with finite differences, and finding the cause if they differ."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, Array
from minigraph.graph.errors import GradientError, MissingRuleError, ShapeError, add_place, check_integer
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node, describe
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import substitute, topological_order
from minigraph.ops.arithmetic import Add
from minigraph.ops.elementwise import Identity, StopGradient
from minigraph.ops.matmul import is_sparse
from minigraph.runtime.executor import evaluate
from minigraph.transforms.float64 import graph_in_float64
from minigraph.transforms.gradients import checked_ancestors, gradients
from minigraph.transforms.rule_check import faulty_rules
from minigraph.transforms.rule_slips import element
from minigraph.transforms.slopes import TOLERANCE, Slopes

STEPS = (1e-5, 1e-7, 1e-3)  # one that crosses a kink is too long, and one that drowns in rounding too short
FAULTS_SHOWN = 3

Feeds = Mapping[Any, Any]


def in_float64(output: Node, nodes: Sequence[Node]) -> tuple[Node, list[Node]]:
    """A copy of the graph in float64, and for each of `nodes` a placeholder that is added to its value."""
    nudges = {node: Placeholder("nudge", node.shape, FLOAT64) for node in nodes}
    return graph_in_float64([output], {}, nudges)[0], [nudges[node] for node in nodes]


def check_gradients(output: Node, nodes: Iterable[Node], feed_dict: Feeds | None = None, order: int = 2) -> bool:
    """Compare derivatives up to `order` with central differences, in float64 and along random directions.

    Returns True, or raises a GradientError that names the faulty op, an element and both numbers, with advice.
    """
    nodes = [nodes] if isinstance(nodes, Node) else list(dict.fromkeys(nodes))
    checked_ancestors(output, nodes, "error")
    _, *values = evaluate([output, *nodes], feed_dict)
    _check_shapes(output, nodes, values, feed_dict or {})
    wide, nudges = in_float64(output, nodes)
    feeds = {**(feed_dict or {}), **{nudge: np.zeros(value.shape) for nudge, value in zip(nudges, values)}}
    random = np.random.default_rng(0)

    checked = [wide]
    for level in range(1, check_integer("order", order, 1) + 1):
        # One random projection stands for all the elements: a wrong one shows in it almost surely.
        weights = [random.normal(size=value.shape) for value in evaluate(checked, feeds)]
        scalar = reduce(Add, [(node * weight).sum() for node, weight in zip(checked, weights)])
        plain = reduce(Add, [node.sum() for node in checked])
        try:
            checked = gradients(scalar, nudges, unconnected="zero")
            found = evaluate(checked, feeds)
        except MissingRuleError as error:
            if level > 1:
                add_place(error, f"Derivative {level - 1} is right. To check no further, pass order={level - 1}")
            raise
        for node, nudge, gradient in zip(nodes, nudges, found):
            direction = random.normal(size=gradient.shape)
            symbolic = float(np.sum(gradient * direction))
            # The scalar may be a small sum of terms near 1, and then has their rounding errors.
            estimates = differences(partial(evaluate, scalar), feeds, nudge, [direction], hidden_size=1)
            (numeric,), agrees = first_agreeing(estimates, np.array([symbolic]), TOLERANCE * abs(symbolic))
            if not agrees:
                cause = _faults(scalar, [nudge], feeds) or _other_cause([plain, scalar], node, nudge, feeds, level)
                raise GradientError(
                    f"{cause}\nSo derivative {level} of {describe(output)} by {describe(node)} fails its check: along "
                    f"a random direction it is {symbolic:.8g}, and by differences {numeric:.8g}."
                )
    return True


def _check_shapes(output: Node, nodes: Sequence[Node], values: Sequence[Array], feeds: Feeds) -> None:
    """In the graph as it was written, since adding a nudge may sum a gradient of the wrong shape into the right one."""
    try:
        found = evaluate(gradients(output, nodes), feeds)
    except ShapeError as error:
        if "in the gradient rule of" not in str(error) and (cause := _faults(output, nodes, feeds)):
            add_place(error, cause)
        raise
    for node, value, gradient in zip(nodes, values, found):
        if gradient.shape != value.shape:
            raise GradientError(
                f"{_faults(output, nodes, feeds)}\nThe gradient of {describe(output)} by {describe(node)} has shape "
                f"{gradient.shape}, but must have shape {value.shape}.".lstrip()
            )


def _faults(output: Node, wrt: Sequence[Node], feeds: Feeds) -> str:
    """The wrong rules on the way from `wrt` to the output. Users' are the likelier, and far fewer."""
    order = topological_order([output])
    with_values = [x for x in order if not isinstance(x, MultiOp) and not is_sparse(x)]
    values = dict(zip(with_values, evaluate(with_values, feeds)))
    messages: dict[tuple[type, str], str] = {}  # one for each kind of op, which many layers may use
    for op, message in faulty_rules(order, values, wrt) or faulty_rules(order, values, wrt, built_in=True):
        if len(messages) < FAULTS_SHOWN and not _stops_nothing(op, output, wrt, feeds):
            messages.setdefault((type(op), op.name), message)
    return "\n".join(messages.values())


def _stops_nothing(op: Node, output: Node, wrt: Sequence[Node], feeds: Feeds) -> bool:
    """Some formulas, such as the variance's, stop a gradient that would have been 0 anyway."""
    if not isinstance(op, StopGradient):
        return False
    (opened,) = substitute([output], {op: Identity(op.inputs[0])})
    before, after = (evaluate(gradients(x, wrt, unconnected="zero"), feeds) for x in (output, opened))
    return all(np.allclose(a, b, rtol=TOLERANCE, atol=1e-12) for a, b in zip(before, after))


def _other_cause(sums: Sequence[Node], node: Node, nudge: Node, feeds: Feeds, level: int) -> str:
    """Where no rule is wrong alone. The first of the `sums` that shows a wrong element gives the numbers."""
    where = "No rule is wrong on its own."
    for total, kind in zip(sums, ["", " of a randomly weighted sum"]):
        at_rest, gradient = evaluate([total, *gradients(total, [nudge], unconnected="zero")], feeds)
        slopes = Slopes(partial(_nudged, total, feeds, nudge), feeds[nudge], at_rest, np.ones(()))
        with np.errstate(all="ignore"):
            mismatch = next(slopes.mismatches(gradient), None)
        if mismatch:
            at, slope = mismatch
            where += (
                f" But by {element(at, repr(node.full_name))}, the gradient{kind} is {gradient[at] + 0:.6g}, and "
                f"finite differences give {slope.central + 0:.6g}."
            )
            if not np.isfinite([gradient[at], slope.central]).all():
                return f"{where} The graph overflows there, or reaches the edge of a domain: check at other values."
            if slope.has_kink:
                return (
                    f"{where} They give {slope.left + 0:.6g} on the left and {slope.right + 0:.6g} on the right, so "
                    "the graph has a kink or a jump there, as relu has at 0, or an op that does not always give the "
                    "same result. Check at other values."
                )
            break
    if level > 1:
        return (
            f"{where} A rule may use an array that `compute` has saved, which a higher derivative takes for a "
            f"constant. Build the rule from `self.inputs`, or pass order={level - 1}."
        )
    return f"{where} An op may lose digits, as by computing in float32, or read a value that is not among its inputs."


def _nudged(total: Node, feeds: Feeds, nudge: Node, change: Array) -> Array:
    return np.asarray(evaluate(total, {**feeds, nudge: change}))


def differences(
    compute: Callable[[Feeds], Any],
    feeds: Feeds,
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
