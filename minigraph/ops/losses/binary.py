"""Binary cross entropy, on probabilities and on logits."""

from typing import Any

from minigraph.graph.errors import NumericsError
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_stretches, same_shape
from minigraph.ops.activations import sigmoid, softplus
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.checks import Check
from minigraph.ops.composite import named
from minigraph.ops.logic import where
from minigraph.ops.losses.base import Loss, Prepared
from minigraph.ops.transcendental import LogOfNormal

FLOOR = 1e-12  # keeps the logarithms, and the gradient, finite at p = 0 and p = 1


class IsProbability(Check):
    """Wherever the mask y is not 0, x is not outside [0, 1]. A NaN passes, and spreads."""

    numpy = staticmethod(lambda x, y: (y == 0) | ~((x < 0) | (x > 1)))
    kernel = "(y == 0) | (((x < 0) | (x > 1)) ^ 1)"
    for_logits = "use binary_cross_entropy_with_logits"

    def refusal(self, at: tuple[int, ...], value: Any, mask: Any) -> Exception:
        return NumericsError(
            f"{describe(self)}: expected probabilities in [0, 1], but got {value} at position {at}. "
            f"For logits, {self.for_logits}"
        )


class BinaryCrossEntropy(Loss):
    formula, _predicts = "−t·log p − (1 − t)·log(1 − p)", "probability"

    def term_shape(self, prediction: Shape, target: Shape) -> Shape:
        return same_shape(prediction, target, "prediction and target")

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        valid = IsProbability(inputs["prediction"], True if mask is None else mask)
        return super().prepare(mask, prediction=where(valid, inputs["prediction"], 0), target=inputs["target"])

    def term(self, p: Node, t: Node) -> Node:
        yes, no = named("yes", _floored(p)), named("no", _floored(1 - p))
        # 1 − p is rounded, which would turn a tiny loss into 0. The second part puts back what was lost,
        # and carries a NaN into the result.
        log_no = LogOfNormal(no) - ((no - 1) + p)
        return -(t * LogOfNormal(yes) + (1 - t) * log_no)

    def slope(self, p: Node, t: Node) -> Node:
        yes, no = _floored(p), _floored(1 - p)
        return ((1 - t) * yes - t * no) / (yes * no)


def _floored(p: Node) -> Node:
    return where(p < FLOOR, FLOOR, p)


class BinaryCrossEntropyWithLogits(Loss):
    formula, _predicts = "pos_weight·t·softplus(−x) + (1 − t)·softplus(x)", "logit"

    def term_shape(self, prediction: Shape, target: Shape, pos_weight: Shape = ()) -> Shape:
        terms = same_shape(prediction, target, "prediction and target")
        check_stretches(pos_weight, terms)
        return terms

    def term(self, x: Node, t: Node, pos_weight: Node | None = None) -> Node:
        positive = t if pos_weight is None else MultiplyOrZero(t, pos_weight)
        return MultiplyOrZero(positive, softplus(-x)) + MultiplyOrZero(1 - t, softplus(x))

    def slope(self, x: Node, t: Node, pos_weight: Node | None = None) -> Node:
        positive = t if pos_weight is None else MultiplyOrZero(t, pos_weight)
        return (1 - t) * sigmoid(x) - positive * sigmoid(-x)


def binary_cross_entropy(
    prob: Any,
    target: Any,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """−t·log max(p, 1e-12) − (1 − t)·log max(1 − p, 1e-12). A p outside [0, 1] is an error."""
    return BinaryCrossEntropy(prob, target, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


def binary_cross_entropy_with_logits(
    logits: Any,
    target: Any,
    pos_weight: Any = None,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """pos_weight·t·softplus(−x) + (1 − t)·softplus(x)."""
    return BinaryCrossEntropyWithLogits(
        logits, target, pos_weight=pos_weight, mask=mask, reduction=reduction, divisor=divisor, tag=tag
    )
