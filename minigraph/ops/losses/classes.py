"""Losses on integer class labels."""

from typing import Any, ClassVar, NamedTuple

from minigraph.graph.errors import ShapeError, check_integer, check_number
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, normal_axis, replaced, same_shape
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.broadcast import BroadcastLike, ones_like
from minigraph.ops.checks import checked_indices
from minigraph.ops.composite import Gradient, named
from minigraph.ops.gather import Gather, as_indices
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.base import Loss, Prepared, left_out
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
    """Handles labels, `ignore_index` and class weights. A subclass's `term` and `slope` take `Rows`."""

    setting_names: ClassVar[tuple[str, ...]] = ("reduction", "divisor", "ignore_index", "axis")

    def __init__(self, x: Any, labels: Any, weight: Any, ignore_index: int, axis: int, **options: Any) -> None:
        super().__init__(x, labels=as_indices(labels), weight=weight, **options)
        self.ignore_index = check_integer("ignore_index", ignore_index)
        self.axis = check_integer("axis", axis)

    def term_shape(self, shape: Shape, labels: Shape, weight: Shape | None = None) -> Shape:
        classes = shape[normal_axis(self.axis, len(shape))]
        if classes == 0:
            raise ShapeError("there must be at least one class")
        same_shape((classes,) if weight is None else weight, (classes,), "the weights and the classes")
        what = "the labels and the prediction without its class axis"
        return same_shape(labels, replaced(shape, self.axis), what)

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        prediction, labels, weight = inputs["prediction"], inputs["labels"], inputs.get("weight")
        classes, rank = prediction.known_shape[self.axis], len(prediction.known_shape)
        skipped = equal(labels, self.ignore_index)
        if mask is not None:
            skipped = skipped | equal(mask, 0)
        labels = expand_dims(checked_indices(labels, 0, classes, "label", named("is_skipped", skipped)), self.axis)
        mask = expand_dims(named("counts", ~skipped if mask is None else where(skipped, 0, mask)), self.axis)
        if weight is not None:
            weight = weight.reshape(replaced((1,) * rank, self.axis, classes))
        own_weight = None if weight is None else left_out(Gather(weight, labels, self.axis), mask)
        is_label = named("is_label", equal(count_along(classes, self.axis, rank), named("label", labels)))
        return Prepared({"rows": Rows(prediction, labels, is_label, mask, weight, own_weight)}, mask, own_weight)


class Nll(ClassLoss):
    formula = "−weight[y]·log_prob[y]"
    moves, _predicts = "some", "log_prob"

    def term(self, rows: Rows) -> Node:
        return rows.weighted(-left_out(Gather(rows.prediction, rows.labels, self.axis), rows.mask))

    def slope(self, rows: Rows) -> Node:
        return rows.weighted(-rows.is_label.astype(self.dtype))


class AtLabel:
    """Softmax seen from the label: its probability p, and q = 1 − p as the sum of the other classes.

    Computing q in that way, and not by subtraction, keeps tiny losses and gradients from rounding to 0.
    """

    def __init__(self, rows: Rows, axis: int) -> None:
        logits = left_out(rows.prediction, rows.mask)
        self.parts = parts = Exponentials.of(logits, axis)
        own_logit = named("own_logit", where(rows.is_label, logits, 0).sum(axis, keepdims=True))
        own_shifted = named("own_shifted", MinusMax(own_logit, parts.largest))
        own = named("own", exp(own_shifted))
        others = named("others", where(rows.is_label, 0, parts.values).sum(axis, keepdims=True))
        share = named("share", 1 / (own + others))
        self.log_total = named("log_total", log1p(others + (own - 1)))
        self.minus_log_p = self.log_total - own_shifted
        self.p, self.q, self.softmax = own * share, others * share, parts.values * share
        self.slope = where(rows.is_label, -self.q, self.softmax)  # of −log p


class SparseSoftmaxCrossEntropy(ClassLoss):
    formula, _predicts = "logsumexp(z) − z[y]", "logit"
    setting_names = (*ClassLoss.setting_names, "smoothing")

    def __init__(self, smoothing: float, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.smoothing = check_number("label_smoothing", smoothing, 0, 1)

    def term(self, rows: Rows) -> Node:
        at = AtLabel(rows, self.axis)
        if self.smoothing == 0:
            return rows.weighted(at.minus_log_p)
        spread, total = self._spread(rows)
        smooth = at.log_total * total - MultiplyOrZero(spread, at.parts.shifted).sum(self.axis, keepdims=True)
        return MultiplyOrZero(1 - self.smoothing, rows.weighted(at.minus_log_p)) + smooth

    def slope(self, rows: Rows) -> Node:
        at = AtLabel(rows, self.axis)
        if self.smoothing == 0:
            return rows.weighted(at.slope)
        spread, total = self._spread(rows)
        return (1 - self.smoothing) * rows.weighted(at.slope) + (at.softmax * total - spread)

    def _spread(self, rows: Rows) -> tuple[Node, Node | float]:
        """The share of the target that is spread evenly: each class's part, with its weight, and their sum."""
        even = self.smoothing / constant(rows.prediction.known_shape[self.axis], self.dtype)
        if rows.weight is None:
            return even, self.smoothing
        spread = BroadcastLike(even * rows.weight, rows.prediction)  # a sum in each row needs no kernel of its own
        return spread, spread.sum(self.axis, keepdims=True)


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
    return Nll(log_prob, labels, weight, ignore_index, axis, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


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
    options = {"mask": mask, "reduction": reduction, "divisor": divisor, "tag": tag}
    loss = SparseSoftmaxCrossEntropy(label_smoothing, logits, labels, weight, ignore_index, axis, **options)
    return Gradient(loss, 0, ones_like(loss)) if is_grad else loss
