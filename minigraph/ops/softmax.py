"""Softmax and its relatives, none of which overflows."""

from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.errors import check_integer
from minigraph.graph.node import Node
from minigraph.graph.shapes import Axes, Shape, normal_axis
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite, named
from minigraph.ops.elementwise import Elementwise, promote, widen
from minigraph.ops.logic import equal, where
from minigraph.ops.reductions import MaxSkippingNan, OverAxes
from minigraph.ops.transcendental import ExpOfNegative, log1p


class MinusMax(Elementwise):
    """x − y, where y is the largest element of x's row. An infinite x gives 0, and not NaN."""

    numpy = staticmethod(lambda x, y: np.where(x == np.inf, 0, x - y))
    kernel = "x == INFINITY ? 0 : x - y"
    has_finite_slope = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad, None]


class Exponentials(NamedTuple):
    """The parts that every softmax formula is made of. Their shared shift cancels in each."""

    largest: Node
    shifted: Node  # x − largest, which is at most 0
    values: Node  # exp(shifted)

    @classmethod
    def of(cls, x: Node, axis: Axes) -> "Exponentials":
        largest = MaxSkippingNan(x, axis, keepdims=True)
        shifted = named("shifted", MinusMax(x, largest))
        return cls(largest, shifted, ExpOfNegative(shifted))

    def excess(self, axis: Axes) -> Node:
        """The sum of the values, less 1. Adding the largest one, which is 1, first would round the small ones away."""
        at_largest = equal(self.shifted, 0).astype(self.values.dtype)
        return (self.values - at_largest).sum(axis, keepdims=True) + (at_largest.sum(axis, keepdims=True) - 1)


class AlongAxis(Composite):
    setting_names = ("axis",)

    def __init__(self, x: Any, axis: int) -> None:
        super().__init__(*promote(x))
        self.axis = check_integer("axis", axis)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        normal_axis(self.axis, len(input_shapes[0]))
        return input_shapes[0]


class Softmax(AlongAxis):
    """y = exp(x) / Σ exp(x)."""

    def expand(self, x: Node) -> Node:
        values = Exponentials.of(widen(x), self.axis).values
        return (values * (1 / values.sum(self.axis, keepdims=True))).astype(x.dtype)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [SoftmaxGradient(self, output_grad, self.axis)]


class SoftmaxGradient(Composite):
    """y·(g − Σ y·g). Where one y is near 1 that would cancel, so its 1 − y is taken as the sum of the others."""

    setting_names = ("axis",)

    def __init__(self, y: Node, output_grad: Node, axis: int) -> None:
        super().__init__(y, output_grad)
        self.axis = axis

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, y: Node, output_grad: Node) -> Node:
        dtype, y, g = y.dtype, widen(y), widen(output_grad)
        others = where(y > 0.75, 0, y)
        rest, from_rest, from_all = (x.sum(self.axis, keepdims=True) for x in (others, others * g, y * g))
        return (y * where(y > 0.75, g * rest - from_rest, g - from_all)).astype(dtype)


class MaskedSoftmax(Softmax):
    """As Softmax, but a row in which every entry is −inf gives zeros."""

    def expand(self, x: Node) -> Node:
        return _softmax_or_zeros(x, self.axis)


def _softmax_or_zeros(x: Node, axis: Axes) -> Node:
    largest = MaxSkippingNan(x, axis, keepdims=True)
    values = ExpOfNegative(MinusMax(x, where(equal(largest, -np.inf), 0, largest)))
    total = values.sum(axis, keepdims=True)
    return values * where(equal(total, 0), 0, 1 / total)


class LogSoftmax(AlongAxis):
    """y = x − log Σ exp(x)."""

    def expand(self, x: Node) -> Node:
        parts = Exponentials.of(widen(x), self.axis)
        return (parts.shifted - log1p(parts.excess(self.axis))).astype(x.dtype)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node:
        return -cross_entropy_slope(Exponentials.of(widen(inputs[0]), self.axis), widen(output_grad), self.axis)


def cross_entropy_slope(parts: Exponentials, target: Node, axis: int) -> Node:
    """softmax·Σt − t, the gradient of −Σ t·log_softmax, arranged not to cancel where softmax is near 1."""
    excess = parts.excess(axis)
    return (parts.values * target.sum(axis, keepdims=True) - target - target * excess) * (1 / (1 + excess))


class Logsumexp(OverAxes, Composite):
    def expand(self, x: Node) -> Node:
        if 0 in x.known_shape:
            return broadcast_to(-np.inf, self.infer_shape([x.known_shape])).astype(x.dtype)
        parts = Exponentials.of(widen(x), self.axes)
        # A row of only −inf has no finite shift. The sum tells it from one that also holds a NaN.
        all_masked = widen(x).sum(self.axes, keepdims=True)
        result = where(equal(parts.largest, -np.inf), all_masked, parts.largest + log1p(parts.excess(self.axes)))
        return self._drop_axes(result.astype(x.dtype), x)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node:
        return _softmax_or_zeros(widen(inputs[0]), self.axes) * self._aligned(output_grad)


def softmax(x: Any, axis: int = -1) -> Node:
    return Softmax(x, axis)


def log_softmax(x: Any, axis: int = -1) -> Node:
    return LogSoftmax(x, axis)


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Node:
    return Logsumexp(promote(x)[0], axis, keepdims)
