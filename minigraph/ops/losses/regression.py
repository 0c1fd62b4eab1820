"""Losses on the difference between prediction and target."""

from typing import Any

from minigraph.graph.errors import check_number
from minigraph.graph.node import Node
from minigraph.ops.arithmetic import sign, square
from minigraph.ops.logic import where
from minigraph.ops.losses.base import Loss, Terms, left_out


class Mse(Loss):
    formula = "(prediction − target)²"

    def _terms(self, prediction: Node, target: Node, mask: Node | None = None) -> Terms:
        difference = left_out(prediction - target, mask)
        return Terms(square(difference), 2 * difference, mask)


class L1(Loss):
    formula = "|prediction − target|"

    def _terms(self, prediction: Node, target: Node, mask: Node | None = None) -> Terms:
        difference = left_out(prediction - target, mask)
        return Terms(abs(difference), sign(difference), mask)


class Huber(Loss):
    formula = "d²/2 up to |d| = delta, then delta·(|d| − delta/2), with d = prediction − target"

    def __init__(self, inputs: dict[str, Any], delta: float, *options: Any) -> None:
        super().__init__(inputs, *options)
        self.delta = check_number("delta", delta, 0, ends="(]")

    def _terms(self, prediction: Node, target: Node, mask: Node | None = None) -> Terms:
        difference = left_out(prediction - target, mask)
        near = abs(difference) <= self.delta
        value = where(near, 0.5 * square(difference), self.delta * (abs(difference) - self.delta / 2))
        return Terms(value, where(near, difference, self.delta * sign(difference)), mask)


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
    return Mse({"prediction": pred, "target": target}, mask, reduction, divisor, tag)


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
    return L1({"prediction": pred, "target": target}, mask, reduction, divisor, tag)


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
    return Huber({"prediction": pred, "target": target}, delta, mask, reduction, divisor, tag)
