"""The soft Dice loss, which measures the overlap of two masks whatever their area."""

from typing import Any

from minigraph.graph.errors import ShapeError, check_number
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, same_shape
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Prepared
from minigraph.ops.losses.binary import IsProbability


class IsShare(IsProbability):
    for_logits = "apply sigmoid or softmax first"


class Dice(Loss):
    formula = "1 − (2·Σ p·t + smooth)/(Σ p + Σ t + smooth)"
    setting_names = ("reduction", "divisor", "smooth")

    def __init__(self, prob: Any, target: Any, smooth: float, **options: Any) -> None:
        super().__init__(prob, target, **options)
        self.smooth = check_number("smooth", smooth, 0)

    def term_shape(self, prediction: Shape, target: Shape) -> Shape:
        shape = same_shape(prediction, target, "prediction and target")
        if len(shape) < 2:
            raise ShapeError(f"the prediction needs a batch axis and at least one more, but has shape {shape}")
        return shape[:1]

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        ready = super().prepare(mask, **inputs)
        p = ready.arguments["prediction"]
        return ready._replace(arguments=ready.arguments | {"prediction": where(IsShare(p, True), p, 0)})

    def term(self, p: Node, t: Node) -> Node:
        return self._parts(p, t)[0].reshape(-1)

    def slope(self, p: Node, t: Node) -> Node:
        loss, area = self._parts(p, t)
        return where(equal(area, 0), 0, (1 - 2 * t - loss) / area)

    def _parts(self, p: Node, t: Node) -> tuple[Node, Node]:
        """Each sample's loss, and its denominator. Summing what does not overlap keeps a tiny loss from cancelling."""
        axes = tuple(range(1, len(p.known_shape)))
        apart = (p * (1 - t) + t * (1 - p)).sum(axes, keepdims=True)
        area = (p + t).sum(axes, keepdims=True) + self.smooth
        return where(equal(area, 0), 0, apart / area), area


def dice(
    prob: Any,
    target: Any,
    smooth: float = 1.0,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """1 − (2·Σ p·t + smooth)/(Σ p + Σ t + smooth) for each sample, summed over all axes but the first."""
    return Dice(prob, target, smooth, mask=mask, reduction=reduction, divisor=divisor, tag=tag)
