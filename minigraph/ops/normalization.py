"""Layer, RMS, group and batch normalization."""

from collections.abc import Iterable, Sequence
from typing import Any

from minigraph.graph.dtypes import working_dtype
from minigraph.graph.errors import ShapeError, check_integer, check_number
from minigraph.graph.function import every_node
from minigraph.graph.leaves import Training
from minigraph.graph.node import Node, users_node
from minigraph.graph.shapes import Shape, check_stretches, product, same_size
from minigraph.ops.arithmetic import maximum, square
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.joining import concatenate
from minigraph.ops.logic import where
from minigraph.ops.moments import Moments, scale_of, standardized
from minigraph.ops.running_statistics import RunningStatistics, running_statistics
from minigraph.ops.size import size
from minigraph.ops.transcendental import rsqrt


def _through_moments(g: Node, normal: Node, axes: Sequence[int]) -> Node:
    """The part of a gradient g by the normalized values that the mean and the variance take back."""
    return g.mean(axes, keepdims=True) + normal * (g * normal).mean(axes, keepdims=True)


class LayerNorm(Composite):
    setting_names = ("eps",)

    def __init__(self, x: Any, scale: Any, bias: Any, eps: float) -> None:
        super().__init__(*promote(x, scale, bias))
        self.eps = check_number("eps", eps, 0)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, *parameters = input_shapes
        if not x:
            raise ShapeError("a scalar has no last axis to normalize")
        for shape in parameters:
            check_stretches(shape, x)
        return x

    def expand(self, x: Node, scale: Node, bias: Node) -> Node:
        return (standardized(widen(x), -1, self.eps)[0] * scale + bias).astype(x.dtype)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        if index != 0:
            return None
        normal, inverse_spread = standardized(widen(inputs[0]), -1, self.eps)
        g = widen(output_grad) * inputs[1]
        return (g - _through_moments(g, normal, [-1])) * inverse_spread


class RmsNorm(LayerNorm):
    """x/√(mean(x²) + eps), times a scale."""

    def __init__(self, x: Any, scale: Any, eps: float) -> None:
        Composite.__init__(self, *promote(x, scale))
        self.eps = check_number("eps", eps, 0)

    def _normalized(self, x: Node) -> tuple[Node, Node]:
        unit = scale_of(x, -1, scales_up=self.eps < 1e-24)
        factor = rsqrt(square(x * unit).mean(-1, keepdims=True) + unit * self.eps * unit)
        return x * unit * factor, factor * unit

    def expand(self, x: Node, scale: Node) -> Node:  # type: ignore[override]
        return (self._normalized(widen(x))[0] * scale).astype(x.dtype)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        if index != 0:
            return None
        (normal, inverse_size), g = self._normalized(widen(inputs[0])), widen(output_grad) * inputs[1]
        return (g - normal * (g * normal).mean(-1, keepdims=True)) * inverse_size


class GroupNorm(Composite):
    """A layer norm over each group of a sample's channels."""

    setting_names = ("groups", "eps")

    def __init__(self, x: Any, groups: int, scale: Any, bias: Any, eps: float) -> None:
        super().__init__(*promote(x, scale, bias))
        self.groups, self.eps = check_integer("groups", groups, 1), check_number("eps", eps, 0)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        channels = _checked_channels(*input_shapes)
        if channels is not None and channels % self.groups:
            raise ShapeError(f"{self.groups} groups do not divide {channels} channels")
        return input_shapes[0]

    def expand(self, x: Node, scale: Node, bias: Node) -> Node:
        normal = LayerNorm(widen(x).reshape(x.known_shape[0], self.groups, -1), 1, 0, self.eps).reshape(x.shape)
        return (normal * by_channel(scale, x) + by_channel(bias, x)).astype(x.dtype)


def _checked_channels(x: Shape, scale: Shape, bias: Shape) -> int | None:
    if len(x) < 2:
        raise ShapeError(f"expected (N, C, ...), but got shape {x}")
    channels = same_size(x[1], product(scale), "the numbers of channels and scales")
    return same_size(channels, product(bias), "the numbers of channels and biases")


class BatchNorm(Composite):
    """Its inputs are x, scale, bias, the running mean and variance, and whether the step is training."""

    setting_names = ("momentum", "eps")

    def __init__(
        self, x: Any, scale: Any, bias: Any, momentum: float, eps: float, statistics: RunningStatistics | None = None
    ) -> None:
        inputs = promote(x, scale, bias)
        self.given_scale = scale if isinstance(scale, Node) else inputs[1]
        self.statistics = statistics or running_statistics(inputs[0], self.given_scale, inputs[2])
        self.state_variables = self.statistics.variables
        super().__init__(*inputs, *self.state_variables, Training())
        self.momentum, self.eps = check_number("momentum", momentum, 0, 1), check_number("eps", eps, 0)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        channels, room = _checked_channels(*input_shapes[:3]), product(input_shapes[3])
        if channels is not None and room is not None and channels > room:
            raise ShapeError(f"the running statistics have room for {room} channels: declare the scale's shape")
        return input_shapes[0]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [*super().gradient(output_grad)[:3], None, None, None]

    def _normalized(self, x: Node, running_mean: Node, running_variance: Node, training: Node) -> tuple[Node, Node]:
        running_mean, running_variance = _in_use(running_mean, x), _in_use(running_variance, x)
        by_batch, fixed = standardized(x, batch_axes(x), self.eps), rsqrt(by_channel(running_variance, x) + self.eps)
        normal = where(training, by_batch[0], (x - by_channel(running_mean, x)) * fixed)
        return normal, where(training, by_batch[1], fixed)

    def expand(self, x: Node, scale: Node, bias: Node, *rest: Node) -> Node:
        normal = self._normalized(widen(x), *rest)[0]
        return (normal * by_channel(scale, x) + by_channel(bias, x)).astype(x.dtype)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        if index != 0:
            return None
        x, scale, _, *rest = inputs
        (normal, inverse_spread), g = self._normalized(widen(x), *rest), widen(output_grad)
        taken_back = where(rest[-1], _through_moments(g, normal, batch_axes(x)), 0)
        return (g - taken_back) * (inverse_spread * by_channel(scale, x))

    def moved_state(self, *values: Node) -> list[Node]:
        return [RunningMoment(old, self.inputs[0], which, self.momentum) for which, old in enumerate(values)]


class RunningMoment(Composite):
    """A running mean (0) or unbiased variance (1), moved towards that of one batch."""

    def __init__(self, old: Node, x: Node, which: int, momentum: float) -> None:
        super().__init__(old, x)
        self.which, self.momentum = which, momentum

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, old: Node, x: Node) -> Node:
        if 0 in x.known_shape:
            return old
        moments, count = Moments.of(widen(x), batch_axes(x)), size(x, batch_axes(x)).astype(widen(x).dtype)
        new = moments.variance * (count / maximum(count - 1, 1)) if self.which else moments.mean
        used = _in_use(old, x)
        moved = used + self.momentum * (new.reshape(used.shape).astype(old.dtype) - used)
        return moved if used is old else concatenate([moved, old[size(x, 1) :]])


def _in_use(statistic: Node, x: Node) -> Node:
    """Statistics that were made before the number of channels was known are longer than that."""
    return statistic if statistic.known_shape == x.known_shape[1:2] else statistic[: size(x, 1)]


def batch_axes(x: Node) -> list[int]:
    return [0, *range(2, len(x.known_shape))]


def by_channel(vector: Node, x: Node) -> Node:
    return vector.reshape(1, x.known_shape[1], *[1] * (len(x.known_shape) - 2)).astype(working_dtype(x.dtype))


def batch_norms(nodes: Iterable[Node]) -> list[BatchNorm]:
    """Those that the user made, among the nodes or in their bodies, in order of creation."""
    found = {users_node(x) for x in every_node(nodes) if isinstance(x, BatchNorm)}
    return sorted((x for x in found if isinstance(x, BatchNorm)), key=lambda op: op._serial)


def layer_norm(x: Any, scale: Any, bias: Any, eps: float = 1e-5) -> Node:
    """Brings the last axis to mean 0 and variance 1, then scales and shifts it."""
    return LayerNorm(x, scale, bias, eps)


def rms_norm(x: Any, scale: Any, eps: float = 1e-6) -> Node:
    """Brings the last axis to a mean square of 1, then scales it."""
    return RmsNorm(x, scale, eps)


def group_norm(x: Any, groups: int, scale: Any, bias: Any, eps: float = 1e-5) -> Node:
    """Normalizes each group of channels in each sample of (N, C, ...), then scales and shifts each channel."""
    return GroupNorm(x, groups, scale, bias, eps)


def batch_norm(x: Any, scale: Any, bias: Any, momentum: float = 0.1, eps: float = 1e-5) -> Node:
    """Normalizes each channel of (N, C, ...): by the batch in training, and otherwise by running statistics."""
    return BatchNorm(x, scale, bias, momentum, eps)
