"""A composite that is not in the table, such as a user's, as its formula in ops that are."""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import CheckpointError, MinigraphError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.shapes import is_concrete
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.graph_files.guards import Bounded
from minigraph.graph_files.table import NAMES
from minigraph.ops.broadcast import SameShape, zeros_like
from minigraph.ops.composite import Composite, Derivative, Gradient, Tangent
from minigraph.ops.control.custom import custom_gradient
from minigraph.ops.elementwise import Identity, stop_gradient
from minigraph.ops.losses.base import Counted, Loss, _for_each_element, _masked
from minigraph.ops.markers import Summary
from minigraph.transforms.forward import sweep_forward
from minigraph.transforms.reverse import sweep
from minigraph.transforms.shortcuts import shortcuts_among
from minigraph.transforms.stable import stable_form


def in_known_ops(node: Node) -> Node | None:
    """A rule for `rewrite`. What it leaves, and is not in the table, cannot be saved."""
    if isinstance(node, Bounded):
        return node.inputs[0]
    subject = _subject(node)
    if type(subject) in NAMES or not isinstance(subject, Composite) or not subject.is_pure or subject.state_variables:
        return None
    try:
        formula = _formula(node)
        if formula.dtype != node.dtype:
            raise CheckpointError(f"it gives {formula.dtype}, and not {node.dtype}")
    except (MinigraphError, TypeError, ValueError, IndexError) as error:
        advice = "" if all(is_concrete(x.shape) for x in node.inputs) else " Declare the sizes, or use size(x, axis)"
        raise CheckpointError(
            f"{describe(subject)}, a {type(subject).__name__}, is saved as its formula, which cannot be built for the "
            f"shapes {[x.shape for x in subject.inputs]} ({error}).{advice}"
        ) from error
    return formula


def _subject(node: Node) -> Node:
    """The op that a node is, or is a derivative of."""
    while isinstance(node, (Derivative, Counted)):
        node = node.op if isinstance(node, Derivative) else node.loss
    return node


def _formula(op: Any) -> Node:
    if isinstance(op, Derivative):
        return _derivative(op)
    if isinstance(op, Loss) and type(op).expand is Loss.expand:
        return _loss(op)
    formula = op._closed(op.expand(*op.inputs))
    if is_concrete(op.shape) and is_concrete(formula.shape) and formula.shape != op.shape:
        raise CheckpointError(f"it gives shape {formula.shape}, and not {op.shape}")
    return formula if isinstance(op, Counted) else _with_rules_by_hand(op, formula)


def _derivative(op: Derivative) -> Node:
    """The chain rule over the formula. Fresh nodes keep two inputs apart even if they are one node."""
    count = len(op.op.inputs)
    moving = op.moving if isinstance(op, Tangent) else [op.index] if isinstance(op, Gradient) else []
    inputs = [Identity(x) if is_float(x.dtype) else x for x in op.inputs[:count]]
    value, below = _formula(op.op.with_inputs(inputs)), set(inputs)
    shortcuts = shortcuts_among(topological_order([value], known=below), stable_form)
    if isinstance(op, Tangent):
        given = {inputs[i]: tangent for i, tangent in zip(moving, op.inputs[count:])}
        (tangent,) = sweep_forward([value], given, shortcuts, stable_form, below)
        return zeros_like(value) if tangent is None else tangent
    x = inputs[moving[0]]
    found = sweep([(value, op.inputs[-1])], [x], shortcuts, stable_form, below)
    return SameShape(found[x], x) if found else zeros_like(x)


def _with_rules_by_hand(op: Composite, formula: Node) -> Node:
    """A gradient that was written by hand need not be the formula's own, so it must be kept."""
    kind = type(op)
    if kind.gradient is Composite.gradient and kind.expand_gradient is Composite.expand_gradient:
        return formula

    def by_hand(output_grad: Node, inputs: Sequence[Node]) -> list[Node | None]:
        rules = op.with_inputs(inputs).gradient(output_grad)
        for index, rule in enumerate(rules):
            if isinstance(rule, Gradient) and type(rule.op) is kind:  # which would lead back here
                found = op.with_inputs(inputs).expand_gradient(index, output_grad, *inputs)
                if found is None:
                    x = Identity(inputs[index])
                    value = op.expand(*inputs[:index], x, *inputs[index + 1 :])
                    found = sweep([(value, output_grad)], [x], below={x}).get(x)
                rules[index] = found
        return [None if rule is None else _plain(rule, kind) for rule in rules]

    return _custom(op, lambda *inputs: (op.expand(*inputs), lambda grad: by_hand(grad, inputs)), op.inputs)


def _plain(rule: Node, kind: type) -> Node:
    """A rule may use the op itself. There it is the bare formula, or saving would never end."""
    return rewrite([rule], lambda x: x.expand(*x.inputs) if type(x) is kind and isinstance(x, Composite) else None)[0]


def _custom(op: Op, function: Callable[..., Any], inputs: Sequence[Node]) -> Node:
    node = custom_gradient(function)(*inputs)
    node.inputs[0].name = op.name
    return node


def _loss(loss: Loss) -> Node:
    """As `Loss.expand`, but for sizes that may be unknown, and with the loss's own slope."""

    def term(prediction: Node, *others: Node, **named: Node) -> Node:
        if type(loss).slope is Loss.slope or loss.slope(prediction, *others, **named) is None:
            return loss.term(prediction, *others, **named)

        def with_slope(x: Node) -> tuple[Node, Callable[[Node], Node]]:
            slope = as_node(loss.slope(x, *others, **named))
            return loss.term(x, *others, **named), lambda grad: slope * _for_each_element(grad, slope)

        return _custom(loss, with_slope, [prediction])

    inputs = tuple(stop_gradient(x) if role in loss.constant_inputs else x for role, x in zip(loss.roles, loss.inputs))
    own: Any = loss.with_inputs(inputs)
    own.term = term
    ready, terms = own._terms(inputs)
    masked = _masked(terms, ready.mask)
    if loss.reduction != "none":
        total: Node = own._divided(masked.sum(), ready, terms)
        return total if loss.tag is None else Summary(total, loss.tag)
    return masked if masked.shape == loss.shape else masked.reshape(loss.shape)
