"""Binary cross entropy, on probabilities and on logits."""

from typing import Any

from minigraph.graph.errors import NumericsError
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_stretches
from minigraph.ops.activations import sigmoid, softplus
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.checks import Check
from minigraph.ops.logic import where
from minigraph.ops.losses.base import Loss, Terms, left_out
from minigraph.ops.transcendental import LogOfNormal

FLOOR = 1e-12  # keeps the logarithms, and the gradient, finite at p = 0 and p = 1


class IsProbability(Check):
    """Wherever the mask y is not 0, x is not outside [0, 1]. A NaN passes, and spreads."""

    numpy = staticmethod(lambda x, y: (y == 0) | ~((x < 0) | (x > 1)))
    kernel = "(y == 0) | (((x < 0) | (x > 1)) ^ 1)"

    def refusal(self, at: tuple[int, ...], value: Any, mask: Any) -> Exception:
        return NumericsError(
            f"{describe(self)}: expected probabilities in [0, 1], but got {value} at position {at}. "
            "For logits, use binary_cross_entropy_with_logits"
        )


class BinaryCrossEntropy(Loss):
    formula = "−t·log p − (1 − t)·log(1 − p)"

    def _terms(self, prediction: Node, target: Node, mask: Node | None = None) -> Terms:
        valid = IsProbability(prediction, True if mask is None else mask)
        p, t = left_out(where(valid, prediction, 0), mask), left_out(target, mask)
        yes, no = where(p < FLOOR, FLOOR, p), where(1 - p < FLOOR, FLOOR, 1 - p)
        # 1 − p is rounded, which would turn a tiny loss into 0. The second part puts back what was lost,
        # and carries a NaN into the result.
        log_no = LogOfNormal(no) - ((no - 1) + p)
        return Terms(-(t * LogOfNormal(yes) + (1 - t) * log_no), ((1 - t) * yes - t * no) / (yes * no), mask)


class BinaryCrossEntropyWithLogits(Loss):
    formula = "pos_weight·t·softplus(−x) + (1 − t)·softplus(x)"

    def _terms_shape(self, shapes: dict[str, Shape]) -> Shape:
        terms = super()._terms_shape(shapes)
        check_stretches(shapes.get("pos_weight", ()), terms)
        return terms

    def _terms(self, prediction: Node, target: Node, pos_weight: Node | None = None, mask: Node | None = None) -> Terms:
        x, t = left_out(prediction, mask), left_out(target, mask)
        positive = t if pos_weight is None else MultiplyOrZero(t, pos_weight)
        value = MultiplyOrZero(positive, softplus(-x)) + MultiplyOrZero(1 - t, softplus(x))
        return Terms(value, (1 - t) * sigmoid(x) - positive * sigmoid(-x), mask)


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
    return BinaryCrossEntropy({"prediction": prob, "target": target}, mask, reduction, divisor, tag)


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
    inputs = {"prediction": logits, "target": target, "pos_weight": pos_weight}
    return BinaryCrossEntropyWithLogits(inputs, mask, reduction, divisor, tag)
