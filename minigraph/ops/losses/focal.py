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
from minigraph.ops.composite import named
from minigraph.ops.gather import as_indices
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Prepared, check_one_element, left_out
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
    constant_inputs, _predicts = ("labels", "num_positives"), "logit"
    setting_names = ("classes", "gamma", "alpha", "scale")

    def __init__(self, logits: Any, classes: int, gamma: float, alpha: float, scale: float, **inputs: Any) -> None:
        super().__init__(logits, **inputs)
        self.classes = check_integer("num_classes", classes, 1)
        self.gamma = check_number("gamma", gamma, 0)
        self.alpha = check_number("alpha", alpha, 0, 1)
        self.scale = check_number("scale", scale, 0)

    def term_shape(self, logits: Shape, labels: Shape, num_positives: Shape = ()) -> Shape:
        check_rank(logits, 4, "the logits, (N, A·K, H, W),")
        check_one_element(num_positives, "num_positives")
        batch, channels, height, width = logits
        if channels is not None and channels % self.classes:
            raise ShapeError(f"{channels} channels are no multiple of {self.classes} classes")
        anchors = (batch, None if channels is None else channels // self.classes, height, width)
        return same_shape(labels, anchors, "the labels and the logits' (N, A, H, W)")

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        prediction, labels, num_positives = inputs["prediction"], inputs["labels"], inputs.get("num_positives")
        batch, anchors, height, width = labels.known_shape
        labels = named("label", checked_indices(labels, -1, self.classes + 1, "label"))
        positives = (labels > 0).astype(self.dtype).sum() if num_positives is None else num_positives.reshape(())
        labels = labels.reshape(batch, anchors, 1, height, width)
        counts = named("counts", labels >= 0)
        x = left_out(prediction.reshape(batch, anchors, self.classes, height, width), counts)
        is_own = named("is_own", equal(labels, count_along(self.classes, 2, 5) + 1))
        # With the sign of the other classes' logits flipped, one formula serves both cases.
        return Prepared({"z": named("margin", where(is_own, x, -x)), "is_own": is_own}, counts, divisor=positives)

    def term(self, z: Node, is_own: Node) -> Node:
        own, other = self._weights()
        return MultiplyOrZero(where(is_own, own, other), _focus(sigmoid(-z), -softplus(z), self.gamma) * softplus(-z))

    def slope(self, z: Node, is_own: Node) -> Node:
        (own, other), p, q = self._weights(), sigmoid(z), sigmoid(-z)
        focus = _focus(q, -softplus(z), self.gamma)
        return where(is_own, -own, other) * focus * (q + self.gamma * MultiplyOrZero(p, softplus(-z)))

    def _weights(self) -> list[Node]:
        return [constant(self.scale * share, self.dtype) for share in (self.alpha, 1 - self.alpha)]

    def _over(self, total: Node, divisor: Node) -> Node:
        return total / maximum(divisor, 1)


class BinaryFocal(Loss):
    formula = "αₜ·(1 − pₜ)^gamma·(t·softplus(−x) + (1 − t)·softplus(x))"
    setting_names, _predicts = ("reduction", "divisor", "gamma", "alpha"), "logit"

    def __init__(self, logits: Any, target: Any, gamma: float, alpha: float | None, **options: Any) -> None:
        super().__init__(logits, target, **options)
        self.gamma = check_number("gamma", gamma, 0)
        self.alpha = None if alpha is None else check_number("alpha", alpha, 0, 1)

    def term_shape(self, prediction: Shape, target: Shape) -> Shape:
        return same_shape(prediction, target, "prediction and target")

    def term(self, x: Node, t: Node) -> Node:
        _, focus, entropy = self._parts(x, t)
        return MultiplyOrZero(focus, entropy)

    def slope(self, x: Node, t: Node) -> Node:
        (q, focus, entropy), p, not_p = self._parts(x, t), sigmoid(x), sigmoid(-x)
        # The slope of q^gamma is written with q'/q, which stays within [−1, 1] as q goes to 0.
        through_focus = self.gamma * MultiplyOrZero(where(q > 0, (1 - 2 * t) * p * not_p / q, 0), entropy)
        return MultiplyOrZero(focus, (1 - t) * p - t * not_p + through_focus)

    def _parts(self, x: Node, t: Node) -> tuple[Node, Node, Node]:
        """q = 1 − pₜ, the factor αₜ·q^gamma, and the cross entropy."""
        q = t * sigmoid(-x) + (1 - t) * sigmoid(x)
        balance = 1 if self.alpha is None else self.alpha * t + (1 - self.alpha) * (1 - t)
        entropy = MultiplyOrZero(t, softplus(-x)) + MultiplyOrZero(1 - t, softplus(x))
        return q, balance * _focus(q, log(q), self.gamma), entropy


class SoftmaxFocal(ClassLoss):
    formula = "−weight[y]·(1 − p[y])^gamma·log p[y]"
    setting_names, _predicts = (*ClassLoss.setting_names, "gamma"), "logit"

    def __init__(self, gamma: float, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.gamma = check_number("gamma", gamma, 0)

    def term(self, rows: Rows) -> Node:
        at = AtLabel(rows, self.axis)
        return MultiplyOrZero(rows.weighted(_focus(at.q, log(at.q), self.gamma)), at.minus_log_p)

    def slope(self, rows: Rows) -> Node:
        at = AtLabel(rows, self.axis)
        through_focus = self.gamma * where(at.q > 0, MultiplyOrZero(at.p, at.minus_log_p) / at.q, 0)
        return rows.weighted(_focus(at.q, log(at.q), self.gamma)) * (1 + through_focus) * at.slope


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
    inputs = {"labels": as_indices(labels), "num_positives": num_positives}
    return SigmoidFocal(logits, num_classes, gamma, alpha, scale, tag=tag, **inputs)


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
    return BinaryFocal(logits, target, gamma, alpha, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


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
    return SoftmaxFocal(
        gamma, logits, labels, weight, ignore_index, axis, mask=mask, reduction=reduction, divisor=divisor, tag=tag
    )
