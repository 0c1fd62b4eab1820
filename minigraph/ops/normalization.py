"""Layer and batch normalization."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from minigraph.graph.dtypes import working_dtype
from minigraph.graph.errors import ShapeError, check_number
from minigraph.graph.leaves import Training
from minigraph.graph.node import Node, describe
from minigraph.graph.origin import building
from minigraph.graph.shapes import Shape, check_stretches, product, same_size
from minigraph.graph.variable import Initializer, Variable
from minigraph.ops.arithmetic import maximum, square
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.logic import where
from minigraph.ops.size import size
from minigraph.ops.transcendental import rsqrt


def _moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean, and then the variance about it: E[x²] − E[x]² would cancel."""
    mean = x.mean(axes, keepdims=True)
    return mean, square(x - mean).mean(axes, keepdims=True)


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

    def _normalized(self, x: Node) -> tuple[Node, Node]:
        mean, variance = _moments(x, [-1])
        inverse_spread = rsqrt(variance + self.eps)
        return (x - mean) * inverse_spread, inverse_spread

    def expand(self, x: Node, scale: Node, bias: Node) -> Node:
        return (self._normalized(widen(x))[0] * scale + bias).astype(x.dtype)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        if index != 0:
            return None
        normal, inverse_spread = self._normalized(widen(inputs[0]))
        g = widen(output_grad) * inputs[1]
        return (g - _through_moments(g, normal, [-1])) * inverse_spread


class BatchNorm(Composite):
    """Its inputs are x, scale, bias, the running mean and variance, and whether the step is training."""

    setting_names = ("momentum", "eps")

    def __init__(self, inputs: list[Node], statistics: tuple[Variable, Variable], momentum: float, eps: float) -> None:
        super().__init__(*inputs, *statistics, Training())
        self.state_variables = statistics
        self.momentum, self.eps = check_number("momentum", momentum, 0, 1), check_number("eps", eps, 0)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, scale, bias = input_shapes[:3]
        if len(x) < 2:
            raise ShapeError(f"expected (N, C, ...), but got shape {x}")
        same_size(x[1], product(scale), "the numbers of channels and scales")
        same_size(x[1], product(bias), "the numbers of channels and biases")
        return x

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [*super().gradient(output_grad)[:3], None, None, None]

    def _normalized(self, x: Node, running_mean: Node, running_variance: Node, training: Node) -> tuple[Node, Node]:
        mean, variance = _moments(x, batch_axes(x))
        inverse_spread = rsqrt(where(training, variance, by_channel(running_variance, x)) + self.eps)
        return (x - where(training, mean, by_channel(running_mean, x))) * inverse_spread, inverse_spread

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
        mean, variance = _moments(widen(x), batch_axes(x))
        count = size(x, batch_axes(x)).astype(mean.dtype)
        new = variance * (count / maximum(count - 1, 1)) if self.which else mean
        return old + self.momentum * (new.reshape(old.shape).astype(old.dtype) - old)


def batch_axes(x: Node) -> list[int]:
    return [0, *range(2, len(x.known_shape))]


def by_channel(vector: Node, x: Node) -> Node:
    return vector.reshape(1, x.known_shape[1], *[1] * (len(x.known_shape) - 2)).astype(working_dtype(x.dtype))


# Running statistics belong with the scale, so that graphs for training and for testing share them.
_statistics: WeakKeyDictionary[Node, tuple[Variable, Variable]] = WeakKeyDictionary()


def _running_statistics(scale: Node) -> tuple[Variable, Variable]:
    channels = None if scale.shape is None else product(scale.shape)
    if channels is None:
        raise ShapeError(f"batch_norm needs to know the size of its scale, {describe(scale)}")

    def statistic(name: str, first: float) -> Variable:
        recipe = Initializer((channels,), lambda generator, sizes: first, is_random=False)
        return Variable(f"{scale.name}.{name}", None, recipe, False, working_dtype(scale.dtype))

    if scale not in _statistics:
        with building(scale._origin):
            _statistics[scale] = statistic("running_mean", 0), statistic("running_variance", 1)
    return _statistics[scale]


def layer_norm(x: Any, scale: Any, bias: Any, eps: float = 1e-5) -> Node:
    """Brings the last axis to mean 0 and variance 1, then scales and shifts it."""
    return LayerNorm(x, scale, bias, eps)


def batch_norm(x: Any, scale: Any, bias: Any, momentum: float = 0.1, eps: float = 1e-5) -> Node:
    """Normalizes each channel of (N, C, ...): by the batch in training, and otherwise by running statistics."""
    inputs = promote(x, scale, bias)
    return BatchNorm(inputs, _running_statistics(scale if isinstance(scale, Node) else inputs[1]), momentum, eps)
