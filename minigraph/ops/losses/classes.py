"""Losses on integer class labels."""

from typing import Any, NamedTuple

from minigraph.graph.errors import ShapeError, check_integer, check_number
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, normal_axis, replaced, same_shape
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.broadcast import ones_like
from minigraph.ops.checks import checked_indices
from minigraph.ops.composite import Gradient
from minigraph.ops.gather import Gather, as_indices
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Terms, left_out
from minigraph.ops.size import count_along
from minigraph.ops.softmax import Exponentials, MinusMax
from minigraph.ops.transcendental import exp, log1p
from minigraph.ops.views import expand_dims


class Rows(NamedTuple):
    """The inputs of a class loss, all with the prediction's rank. The labels are in range."""

    prediction: Node
    labels: Node
    is_label: Node
    mask: Node  # also 0 for ignored labels
    weight: Node | None  # of each class
    own_weight: Node | None  # of each row's label

    def weighted(self, x: Node) -> Node:
        return x if self.own_weight is None else MultiplyOrZero(self.own_weight, x)


class ClassLoss(Loss):
    """Handles labels, `ignore_index` and class weights. A subclass writes `_row_terms`."""

    def __init__(self, x: Any, labels: Any, weight: Any, ignore_index: int, axis: int, *options: Any) -> None:
        super().__init__({"prediction": x, "labels": as_indices(labels), "weight": weight}, *options)
        self.ignore_index = check_integer("ignore_index", ignore_index)
        self.axis = check_integer("axis", axis)

    def _terms_shape(self, shapes: dict[str, Shape]) -> Shape:
        shape = shapes["prediction"]
        classes = shape[normal_axis(self.axis, len(shape))]
        if classes == 0:
            raise ShapeError("there must be at least one class")
        same_shape(shapes.get("weight", (classes,)), (classes,), "the weights and the classes")
        what = "the labels and the prediction without its class axis"
        return same_shape(shapes["labels"], replaced(shape, self.axis), what)

    def _terms(self, prediction: Node, labels: Node, weight: Node | None = None, mask: Node | None = None) -> Terms:
        classes, rank = prediction.known_shape[self.axis], len(prediction.known_shape)
        skipped = equal(labels, self.ignore_index)
        if mask is not None:
            skipped = skipped | equal(mask, 0)
        labels = expand_dims(checked_indices(labels, 0, classes, "label", skipped), self.axis)
        mask = expand_dims(~skipped if mask is None else where(skipped, 0, mask), self.axis)
        if weight is not None:
            weight = weight.reshape(replaced((1,) * rank, self.axis, classes))
        own_weight = None if weight is None else left_out(Gather(weight, labels, self.axis), mask)
        is_label = equal(count_along(classes, self.axis, rank), labels)
        value, slope = self._row_terms(Rows(prediction, labels, is_label, mask, weight, own_weight))
        return Terms(value, slope, mask, own_weight)

    def _row_terms(self, rows: Rows) -> tuple[Node, Node]:
        raise NotImplementedError


class Nll(ClassLoss):
    formula = "−weight[y]·log_prob[y]"

    def _row_terms(self, rows: Rows) -> tuple[Node, Node]:
        picked = left_out(Gather(rows.prediction, rows.labels, self.axis), rows.mask)
        return rows.weighted(-picked), rows.weighted(-rows.is_label.astype(self.dtype))


class AtLabel:
    """Softmax seen from the label: its probability p, and q = 1 − p as the sum of the other classes.

    Computing q in that way, and not by subtraction, keeps tiny losses and gradients from rounding to 0.
    """

    def __init__(self, rows: Rows, axis: int) -> None:
        logits = left_out(rows.prediction, rows.mask)
        self.parts = parts = Exponentials.of(logits, axis)
        own_shifted = MinusMax(where(rows.is_label, logits, 0).sum(axis, keepdims=True), parts.largest)
        own, others = exp(own_shifted), where(rows.is_label, 0, parts.values).sum(axis, keepdims=True)
        share = 1 / (own + others)
        self.log_total = log1p(others + (own - 1))
        self.minus_log_p = self.log_total - own_shifted
        self.p, self.q, self.softmax = own * share, others * share, parts.values * share
        self.slope = where(rows.is_label, -self.q, self.softmax)  # of −log p


class SparseSoftmaxCrossEntropy(ClassLoss):
    formula = "logsumexp(z) − z[y]"

    def __init__(self, smoothing: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.smoothing = check_number("label_smoothing", smoothing, 0, 1)

    def _row_terms(self, rows: Rows) -> tuple[Node, Node]:
        at = AtLabel(rows, self.axis)
        value, slope = rows.weighted(at.minus_log_p), rows.weighted(at.slope)
        if self.smoothing == 0:
            return value, slope
        # That share of the target is spread evenly, and each class's part carries that class's weight.
        classes = constant(rows.prediction.known_shape[self.axis], self.dtype)
        spread = self.smoothing / classes * (1 if rows.weight is None else rows.weight)
        spread_total = self.smoothing if rows.weight is None else spread.sum()
        spread_value = at.log_total * spread_total - MultiplyOrZero(spread, at.parts.shifted).sum(
            self.axis, keepdims=True
        )
        kept = 1 - self.smoothing
        return MultiplyOrZero(kept, value) + spread_value, kept * slope + (at.softmax * spread_total - spread)


def nll(
    log_prob: Any,
    labels: Any,
    weight: Any = None,
    ignore_index: int = -100,
    axis: int = -1,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """−weight[y]·log_prob[y]."""
    return Nll(log_prob, labels, weight, ignore_index, axis, mask, reduction, divisor, tag)


def sparse_softmax_cross_entropy(
    logits: Any,
    labels: Any,
    weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    axis: int = -1,
    is_grad: bool = False,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """logsumexp(z) − z[y]. With `is_grad`, the loss's gradient by the logits in place of the loss."""
    options = (mask, reduction, divisor, tag)
    loss = SparseSoftmaxCrossEntropy(label_smoothing, logits, labels, weight, ignore_index, axis, *options)
    return Gradient(loss, 0, ones_like(loss)) if is_grad else loss
