"""Losses whose target is a distribution over classes."""

from typing import Any

from minigraph.graph.errors import ShapeError, check_integer
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, replaced, same_shape
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Prepared
from minigraph.ops.softmax import Exponentials, cross_entropy_slope
from minigraph.ops.transcendental import log, log1p
from minigraph.ops.views import expand_dims


class DistributionLoss(Loss):
    """A term for each row along the class axis, which stays in it with size 1."""

    setting_names = ("reduction", "divisor", "axis")

    def __init__(self, prediction: Any, target: Any, axis: int, **options: Any) -> None:
        super().__init__(prediction, target, **options)
        self.axis = check_integer("axis", axis)

    def term_shape(self, prediction: Shape, target: Shape) -> Shape:
        shape = same_shape(prediction, target, "prediction and target")
        terms = replaced(shape, self.axis)
        if shape[self.axis] == 0:
            raise ShapeError("there must be at least one class")
        return terms

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        return super().prepare(None if mask is None else expand_dims(mask, self.axis), **inputs)

    def _expected(self, x: Node, target: Node) -> Node:
        """Σ t·x over the classes, to which a class with t = 0 adds nothing even if x is infinite."""
        return MultiplyOrZero(target, x).sum(self.axis, keepdims=True)


class SoftmaxCrossEntropy(DistributionLoss):
    formula, _predicts = "−Σ t·log_softmax(z)", "logit"

    def term(self, z: Node, t: Node) -> Node:
        parts = Exponentials.of(z, self.axis)
        return log1p(parts.excess(self.axis)) * t.sum(self.axis, keepdims=True) - self._expected(parts.shifted, t)

    def slope(self, z: Node, t: Node) -> Node:
        return cross_entropy_slope(Exponentials.of(z, self.axis), t, self.axis)


class CrossEntropy(DistributionLoss):
    """On log probabilities. Hetu's cross entropy of probabilities is this on their logarithm."""

    formula, _predicts = "−Σ t·log_prob", "log_prob"

    def term(self, log_prob: Node, t: Node) -> Node:
        return -self._expected(log_prob, t)

    def slope(self, log_prob: Node, t: Node) -> Node:
        return -t


class KlDiv(DistributionLoss):
    formula, _predicts = "Σ t·(log t − log_prob)", "log_prob"

    def term(self, log_prob: Node, t: Node) -> Node:
        return self._expected(where(equal(t, 0), 0, log(t) - log_prob), t)  # `where` keeps t's gradient finite

    def slope(self, log_prob: Node, t: Node) -> Node:
        return -t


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
    return SoftmaxCrossEntropy(logits, target, axis, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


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
    return KlDiv(log_prob, target, axis, mask=mask, reduction=reduction, divisor=divisor, tag=tag)
