"""The hinge loss, and the targets of ±1 that it takes."""

from typing import Any

from minigraph.graph.errors import check_number
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, same_shape
from minigraph.ops.activations import relu
from minigraph.ops.checks import checked_indices
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Prepared


def is_positive(targets: Node, mask: Node | None) -> Node:
    """True for 1, and False for −1 and for 0. Any other target that is not masked out is an error."""
    if targets.dtype == bool:
        return targets
    return checked_indices(targets, -1, 2, "target", None if mask is None else equal(mask, 0)) > 0


class Hinge(Loss):
    formula = "max(0, margin − y·x)"
    setting_names = ("reduction", "divisor", "margin")

    def __init__(self, prediction: Any, labels: Any, margin: float, **options: Any) -> None:
        super().__init__(prediction, labels=labels, **options)
        self.margin = check_number("margin", margin, 0)

    def term_shape(self, prediction: Shape, labels: Shape) -> Shape:
        return same_shape(prediction, labels, "prediction and target")

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        y = 2 * is_positive(inputs["labels"], mask).astype(self.dtype) - 1
        return super().prepare(mask, prediction=inputs["prediction"], y=y)

    def term(self, x: Node, y: Node) -> Node:
        return relu(self.margin - y * x)

    def slope(self, x: Node, y: Node) -> Node:
        return where(y * x >= self.margin, 0, -y)


def hinge(
    pred: Any,
    target: Any,
    margin: float = 1.0,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """max(0, margin − target·pred), for targets of 1 and −1. A target of 0 or False counts as −1."""
    return Hinge(pred, target, margin, mask=mask, reduction=reduction, divisor=divisor, tag=tag)
