"""Losses that compare vectors, which lie along the last axis.

Every input of these is trained, so none has a `slope` for the first alone. Each term is written so that the chain rule
neither cancels nor overflows, and each class says what that rule comes to.
"""

import math
from typing import Any

from minigraph.graph.errors import NumericsError, ShapeError, check_number
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_rank, same_shape
from minigraph.ops.activations import relu
from minigraph.ops.arithmetic import minimum, square
from minigraph.ops.checks import Check
from minigraph.ops.composite import named
from minigraph.ops.creation import eye
from minigraph.ops.elementwise import promote, stop_gradient
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.losses.base import Loss, Prepared, check_one_element
from minigraph.ops.losses.hinge import is_positive
from minigraph.ops.norms import norm
from minigraph.ops.size import size
from minigraph.ops.softmax import log_softmax
from minigraph.ops.transcendental import sqrt
from minigraph.ops.views import expand_dims


def _one_for_each_vector(a: Shape, b: Shape, what: str) -> Shape:
    shape = same_shape(a, b, what)
    if not shape or shape[-1] == 0:
        raise ShapeError(f"{what} must hold vectors of at least one element, but have shape {shape}")
    return shape[:-1]


def _direction(x: Node) -> Node:
    """u = x/‖x‖, which turns a gradient g into (g − (g·u)·u)/‖x‖. For a zero vector, both are 0."""
    largest = stop_gradient(abs(x).max(-1, keepdims=True))  # it cancels, and keeps the squares in range
    scaled = x / largest
    return where(equal(largest, 0), 0, scaled / sqrt(square(scaled).sum(-1, keepdims=True)))


class VectorLoss(Loss):
    """A term keeps its vectors' axis, with size 1, so that one kernel can go from the vectors to it and back."""

    axis = -1

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        ready = super().prepare(mask, **inputs)
        return ready if ready.mask is None else ready._replace(mask=expand_dims(ready.mask, -1))


class Cosine(VectorLoss):
    """With u and v the directions of a and b, the gradient of cos by a is (v − cos·u)/‖a‖."""

    formula = "1 − cos(a, b), or max(0, cos(a, b) − margin) where the target is −1"
    setting_names = ("reduction", "divisor", "margin")

    def __init__(self, a: Any, b: Any, labels: Any, margin: float, **options: Any) -> None:
        super().__init__(a, b, labels=labels, **options)
        self.margin = check_number("margin", margin, -1, 1)

    def term_shape(self, a: Shape, b: Shape, labels: Shape | None = None) -> Shape:
        terms = _one_for_each_vector(a, b, "a and b")
        return terms if labels is None else same_shape(labels, terms, "the target and a without its last axis")

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        if "labels" in inputs:
            inputs["is_alike"] = is_positive(inputs.pop("labels"), mask)
        return super().prepare(mask, **inputs)

    def term(self, a: Node, b: Node, is_alike: Node | None = None) -> Node:
        u, v = named("u", _direction(a)), named("v", _direction(b))
        cos = named("cosine", (u * v).sum(-1, keepdims=True))
        half_chord = square(u - v).sum(-1, keepdims=True) / 2  # 1 − cos would round a small angle away
        apart = named("apart", where(cos > 0.5, half_chord, 1 - cos))
        return apart if is_alike is None else where(expand_dims(is_alike, -1), apart, relu(cos - self.margin))


class Triplet(VectorLoss):
    """Where a term is above 0, each distance passes on the gradient of its norm, which is 0 at a distance of 0."""

    formula = "max(0, ‖anchor − positive‖ − ‖anchor − negative‖ + margin)"
    masked_inputs = ("prediction", "target", "negative")
    setting_names = ("reduction", "divisor", "margin", "p", "eps", "swap")

    def __init__(
        self, points: tuple[Any, ...], margin: float, p: float, eps: float, swap: bool, **options: Any
    ) -> None:
        super().__init__(promote(*points)[0], points[1], negative=points[2], **options)
        self.margin, self.eps = check_number("margin", margin, 0), check_number("eps", eps, 0)
        self.p, self.swap = p if p == math.inf else check_number("p", p, 0, ends="(]"), bool(swap)

    def term_shape(self, anchor: Shape, positive: Shape, negative: Shape) -> Shape:
        return _one_for_each_vector(
            same_shape(anchor, positive, "anchor and positive"), negative, "anchor and negative"
        )

    def term(self, anchor: Node, positive: Node, negative: Node) -> Node:
        far = self._distance(anchor, negative)
        if self.swap:
            far = minimum(far, self._distance(positive, negative))
        return relu(self._distance(anchor, positive) - far + self.margin)

    def _distance(self, a: Node, b: Node) -> Node:
        return named("distance", norm(a - b + self.eps, self.p, -1, keepdims=True))


class IsTemperature(Check):
    """x is above 0. A NaN passes, and spreads."""

    numpy = staticmethod(lambda x: ~(x <= 0))
    kernel = "(x <= 0) ^ 1"

    def refusal(self, at: tuple[int, ...], value: Any) -> Exception:
        return NumericsError(
            f"{describe(self)}: the temperature must be above 0, but is {value}. To train it, pass exp of a variable"
        )


class InfoNce(Loss):
    """The gradient by the scores, cos(query, key)/temperature, is their softmax less the identity matrix."""

    formula = "−log softmax(cos(queryᵢ, keys)/temperature)[i]"

    def term_shape(self, query: Shape, key: Shape, temperature: Shape) -> Shape:
        check_rank(query, 2, "the query, (batch, width),")
        check_one_element(temperature, "the temperature")
        return _one_for_each_vector(query, key, "query and key")

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        return super().prepare(mask, is_negative=None if mask is None else not_equal(mask, 0), **inputs)

    def term(self, query: Node, key: Node, temperature: Node, is_negative: Node | None) -> Node:
        temperature = where(IsTemperature(temperature), temperature, 1).reshape(())
        scores = _direction(query) @ _direction(key).T / temperature
        is_own = eye(size(query, 0), dtype=bool)
        if is_negative is not None:  # a masked row keeps its own key, so that no row is all −inf
            scores = where(is_negative | is_own, scores, -math.inf)
        return where(is_own, -log_softmax(scores), 0).sum(1)


def cosine(
    a: Any,
    b: Any,
    target: Any = None,
    margin: float = 0.0,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """1 − cos(a, b). Where a target is given and is −1, 0 or False, max(0, cos(a, b) − margin)."""
    return Cosine(a, b, target, margin, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


def triplet(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """max(0, d(anchor, positive) − d(anchor, negative) + margin), where d(a, b) is the p-norm of a − b + eps.

    With `swap`, the negative's distance is that from the anchor or from the positive, whichever is nearer.
    """
    points = (anchor, positive, negative)
    return Triplet(points, margin, p, eps, swap, mask=mask, reduction=reduction, divisor=divisor, tag=tag)


def info_nce(
    query: Any,
    key: Any,
    temperature: Any = 0.1,
    *,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """The cross entropy of picking each query's own key among the batch's, by cosine over `temperature`.

    The temperature is a number, or a node of one element, which may be trained. A masked row's key is no negative.
    """
    if not isinstance(temperature, Node):
        check_number("temperature", temperature, 0, ends="(]")
    return InfoNce(query, key, temperature=temperature, mask=mask, reduction=reduction, divisor=divisor, tag=tag)
