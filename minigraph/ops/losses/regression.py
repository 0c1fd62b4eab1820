"""Losses on the difference between prediction and target."""

from typing import Any

from minigraph.graph.errors import check_number
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, same_shape
from minigraph.ops.arithmetic import sign, square
from minigraph.ops.logic import where
from minigraph.ops.losses.base import Loss


class Regression(Loss):
    """A term for each element."""

    def term_shape(self, prediction: Shape, target: Shape) -> Shape:
        return same_shape(prediction, target, "prediction and target")


class Mse(Regression):
    formula = "(prediction − target)²"

    def term(self, prediction: Node, target: Node) -> Node:
        return square(prediction - target)

    def slope(self, prediction: Node, target: Node) -> Node:
        return 2 * (prediction - target)


class L1(Regression):
    formula = "|prediction − target|"

    def term(self, prediction: Node, target: Node) -> Node:
        return abs(prediction - target)

    def slope(self, prediction: Node, target: Node) -> Node:
        return sign(prediction - target)


class Huber(Regression):
    formula = "d²/2 up to |d| = delta, then delta·(|d| − delta/2), with d = prediction − target"
    setting_names = ("reduction", "divisor", "delta")

    def __init__(self, prediction: Any, target: Any, delta: float, **options: Any) -> None:
        super().__init__(prediction, target, **options)
        self.delta = check_number("delta", delta, 0, ends="(]")

    def term(self, prediction: Node, target: Node) -> Node:
        distance = abs(prediction - target)
        return where(
            distance <= self.delta, 0.5 * square(prediction - target), self.delta * (distance - self.delta / 2)
        )

    def slope(self, prediction: Node, target: Node) -> Node:
        difference = prediction - target
        return where(abs(difference) <= self.delta, difference, self.delta * sign(difference))


def mse(
    pred: Any,
    target: Any,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """(pred − target)²."""
    return Mse(pred, target, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


def l1(
    pred: Any,
    target: Any,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """|pred − target|."""
    return L1(pred, target, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


def huber(
    pred: Any,
    target: Any,
    delta: float = 1.0,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """d²/2 up to |d| = delta, then delta·(|d| − delta/2), where d = pred − target."""
    return Huber(pred, target, delta, mask=mask, reduction=reduction, divisor=divisor, tag=tag)
