"""Losses whose target is a distribution over classes."""

from typing import Any

from minigraph.graph.errors import ShapeError, check_integer
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, replaced
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Terms, left_out
from minigraph.ops.softmax import Exponentials, cross_entropy_slope
from minigraph.ops.transcendental import log, log1p
from minigraph.ops.views import expand_dims


class DistributionLoss(Loss):
    """Handles the class axis and the mask. A subclass writes `_row_terms`."""

    def __init__(self, prediction: Any, target: Any, axis: int, *options: Any) -> None:
        super().__init__({"prediction": prediction, "target": target}, *options)
        self.axis = check_integer("axis", axis)

    def _terms_shape(self, shapes: dict[str, Shape]) -> Shape:
        shape = super()._terms_shape(shapes)
        terms = replaced(shape, self.axis)
        if shape[self.axis] == 0:
            raise ShapeError("there must be at least one class")
        return terms

    def _terms(self, prediction: Node, target: Node, mask: Node | None = None) -> Terms:
        mask = None if mask is None else expand_dims(mask, self.axis)
        value, slope = self._row_terms(left_out(prediction, mask), left_out(target, mask))
        return Terms(value, slope, mask)

    def _row_terms(self, prediction: Node, target: Node) -> tuple[Node, Node]:
        raise NotImplementedError

    def _expected(self, x: Node, target: Node) -> Node:
        """Σ t·x over the classes, to which a class with t = 0 adds nothing even if x is infinite."""
        return MultiplyOrZero(target, x).sum(self.axis, keepdims=True)


class SoftmaxCrossEntropy(DistributionLoss):
    formula = "−Σ t·log_softmax(z)"

    def _row_terms(self, prediction: Node, target: Node) -> tuple[Node, Node]:
        parts = Exponentials.of(prediction, self.axis)
        log_total = log1p(parts.excess(self.axis))
        value = log_total * target.sum(self.axis, keepdims=True) - self._expected(parts.shifted, target)
        return value, cross_entropy_slope(parts, target, self.axis)


class CrossEntropy(DistributionLoss):
    """On log probabilities. Hetu's cross entropy of probabilities is this on their logarithm."""

    formula = "−Σ t·log_prob"

    def _row_terms(self, prediction: Node, target: Node) -> tuple[Node, Node]:
        return -self._expected(prediction, target), -target


class KlDiv(DistributionLoss):
    formula = "Σ t·(log t − log_prob)"

    def _row_terms(self, prediction: Node, target: Node) -> tuple[Node, Node]:
        log_ratio = where(equal(target, 0), 0, log(target) - prediction)  # keeps the target's gradient finite
        return self._expected(log_ratio, target), -target


def softmax_cross_entropy(
    logits: Any,
    target: Any,
    axis: int = -1,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """−Σ t·log_softmax(z), for one-hot or soft targets."""
    return SoftmaxCrossEntropy(logits, target, axis, mask, reduction, divisor, tag)


def kl_div(
    log_prob: Any,
    target: Any,
    axis: int = -1,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """Σ t·(log t − log_prob) over the axis, with 0·log 0 = 0."""
    return KlDiv(log_prob, target, axis, mask, reduction, divisor, tag)
