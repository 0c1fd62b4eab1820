"""Focal losses (Lin et al., 2017), which turn down the examples that are already classified well."""

import math
import numbers
from typing import Any

from minigraph.graph.errors import ShapeError, check_integer, check_number
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, check_rank, same_shape
from minigraph.ops.activations import sigmoid, softplus
from minigraph.ops.arithmetic import MultiplyOrZero, maximum, square
from minigraph.ops.checks import checked_indices
from minigraph.ops.gather import as_indices
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Terms, check_one_element, left_out
from minigraph.ops.losses.classes import AtLabel, ClassLoss, Rows
from minigraph.ops.size import count_along
from minigraph.ops.transcendental import exp, log


def _focus(q: Node, log_q: Node, gamma: float) -> Node:
    """q to the power gamma, where q is the probability of being wrong."""
    if gamma == 0:
        return constant(1, q.dtype)
    if gamma in (1, 2):
        return q if gamma == 1 else square(q)
    return where(equal(log_q, -math.inf), 0, exp(gamma * log_q))  # keeps higher derivatives finite at q = 0


class SigmoidFocal(Loss):
    formula = "−alpha·(1 − p)^gamma·log p for an anchor's class, −(1 − alpha)·p^gamma·log(1 − p) for the others"
    _constant_inputs = ("labels", "num_positives")

    def __init__(
        self, inputs: dict[str, Any], classes: int, gamma: float, alpha: float, scale: float, tag: str | None
    ) -> None:
        super().__init__(inputs, tag=tag)
        self.classes = check_integer("num_classes", classes, 1)
        self.gamma = check_number("gamma", gamma, 0)
        self.alpha = check_number("alpha", alpha, 0, 1)
        self.scale = check_number("scale", scale, 0)

    def _terms_shape(self, shapes: dict[str, Shape]) -> Shape:
        check_rank(shapes["prediction"], 4, "the logits, (N, A·K, H, W),")
        check_one_element(shapes.get("num_positives", ()), "num_positives")
        batch, channels, height, width = shapes["prediction"]
        if channels is not None and channels % self.classes:
            raise ShapeError(f"{channels} channels are no multiple of {self.classes} classes")
        anchors = (batch, None if channels is None else channels // self.classes, height, width)
        return same_shape(shapes["labels"], anchors, "the labels and the logits' (N, A, H, W)")

    def _terms(self, prediction: Node, labels: Node, num_positives: Node | None = None) -> Terms:
        batch, anchors, height, width = labels.known_shape
        labels = checked_indices(labels, -1, self.classes + 1, "label")
        positives = (labels > 0).astype(self.dtype).sum() if num_positives is None else num_positives.reshape(())
        labels = labels.reshape(batch, anchors, 1, height, width)
        counts = labels >= 0
        x = left_out(prediction.reshape(batch, anchors, self.classes, height, width), counts)
        is_own = equal(labels, count_along(self.classes, 2, 5) + 1)

        # With the sign of the other classes' logits flipped, one formula serves both cases.
        z = where(is_own, x, -x)
        p, q, minus_log_p = sigmoid(z), sigmoid(-z), softplus(-z)
        own, other = (constant(self.scale * share, self.dtype) for share in (self.alpha, 1 - self.alpha))
        focus = _focus(q, -softplus(z), self.gamma)
        value = MultiplyOrZero(where(is_own, own, other), focus * minus_log_p)
        slope = where(is_own, -own, other) * focus * (q + self.gamma * MultiplyOrZero(p, minus_log_p))
        return Terms(value, slope, counts, divisor=positives)

    def _over(self, total: Node, divisor: Node) -> Node:
        return total / maximum(divisor, 1)


class BinaryFocal(Loss):
    formula = "αₜ·(1 − pₜ)^gamma·(t·softplus(−x) + (1 − t)·softplus(x))"

    def __init__(self, inputs: dict[str, Any], gamma: float, alpha: float | None, *options: Any) -> None:
        super().__init__(inputs, *options)
        self.gamma = check_number("gamma", gamma, 0)
        self.alpha = None if alpha is None else check_number("alpha", alpha, 0, 1)

    def _terms(self, prediction: Node, target: Node, mask: Node | None = None) -> Terms:
        x, t = left_out(prediction, mask), left_out(target, mask)
        p, not_p = sigmoid(x), sigmoid(-x)
        entropy = MultiplyOrZero(t, softplus(-x)) + MultiplyOrZero(1 - t, softplus(x))
        q = t * not_p + (1 - t) * p  # 1 − pₜ
        q_slope = (1 - 2 * t) * p * not_p
        balance = 1 if self.alpha is None else self.alpha * t + (1 - self.alpha) * (1 - t)
        focus = balance * _focus(q, log(q), self.gamma)
        # The slope of q^gamma is written with q'/q, which stays within [−1, 1] as q goes to 0.
        through_focus = self.gamma * MultiplyOrZero(where(q > 0, q_slope / q, 0), entropy)
        return Terms(
            MultiplyOrZero(focus, entropy), MultiplyOrZero(focus, (1 - t) * p - t * not_p + through_focus), mask
        )


class SoftmaxFocal(ClassLoss):
    formula = "−weight[y]·(1 − p[y])^gamma·log p[y]"

    def __init__(self, gamma: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.gamma = check_number("gamma", gamma, 0)

    def _row_terms(self, rows: Rows) -> tuple[Node, Node]:
        at = AtLabel(rows, self.axis)
        focus = rows.weighted(_focus(at.q, log(at.q), self.gamma))
        through_focus = self.gamma * where(at.q > 0, MultiplyOrZero(at.p, at.minus_log_p) / at.q, 0)
        return MultiplyOrZero(focus, at.minus_log_p), focus * (1 + through_focus) * at.slope


def sigmoid_focal(
    logits: Any,
    labels: Any,
    num_positives: Any,
    *,
    num_classes: int,
    gamma: float = 2.0,
    alpha: float = 0.25,
    scale: float = 1.0,
    tag: str | None = None,
) -> Node:
    """RetinaNet's loss in Detectron's layout: scale · sum / max(num_positives, 1).

    Logits are (N, A·K, H, W), with channel a·K + k. Labels are (N, A, H, W): −1 is ignored, 0 is background,
    and k + 1 is class k. `num_positives` is a number, a one-element node, or None to count the labels above 0.
    """
    if isinstance(num_positives, numbers.Real):
        check_number("num_positives", num_positives, 0)
    inputs = {"prediction": logits, "labels": as_indices(labels), "num_positives": num_positives}
    return SigmoidFocal(inputs, num_classes, gamma, alpha, scale, tag)


def binary_focal(
    logits: Any,
    target: Any,
    gamma: float = 2.0,
    alpha: float | None = 0.25,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """αₜ·(1 − pₜ)^gamma times binary cross entropy with logits. `alpha=None` weighs both classes by 1."""
    return BinaryFocal({"prediction": logits, "target": target}, gamma, alpha, mask, reduction, divisor, tag)


def softmax_focal(
    logits: Any,
    labels: Any,
    gamma: float = 2.0,
    weight: Any = None,
    ignore_index: int = -100,
    axis: int = -1,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """−weight[y]·(1 − p[y])^gamma·log p[y]."""
    return SoftmaxFocal(gamma, logits, labels, weight, ignore_index, axis, mask, reduction, divisor, tag)
