"""The nonlinearities of neural networks."""

import math
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError, check_number
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.elementwise import Elementwise, promote, widening
from minigraph.ops.logic import equal, isinf, where
from minigraph.ops.transcendental import ExpOfNegative, expm1, on_each


class Sigmoid(Elementwise):
    """y = 1/(1 + exp(−x))."""

    kernel = "mg_sigmoid(x)"

    @staticmethod
    def numpy(x: Array) -> Array:
        small = np.exp(-np.abs(x))  # cannot overflow
        return np.asarray(np.where(x >= 0, 1, small) / (1 + small))

    def gradient(self, output_grad: Node) -> list[Node | None]:
        # sigmoid(−x) is 1 − y, without rounding to 0 for large x.
        return [output_grad * (self * sigmoid(-self.inputs[0]))]


class Softplus(Elementwise):
    """y = log(1 + exp(x))."""

    numpy = staticmethod(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
    kernel = "mg_softplus(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * sigmoid(self.inputs[0])]


class Logaddexp(Elementwise):
    """log(exp(x) + exp(y)). Two equal infinities share the gradient."""

    numpy = np.logaddexp
    kernel = "mg_max(x, y) + mg_softplus(x == y ? 0 : -mg_abs(x - y))"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x, y = self.inputs
        lead = where(equal(x, y) & isinf(x), 0, x - y)
        return [output_grad * sigmoid(lead), output_grad * sigmoid(-lead)]


class Silu(Elementwise):
    """y = x·sigmoid(x)."""

    numpy = staticmethod(lambda x: MultiplyOrZero.numpy(Sigmoid.numpy(x), x))
    kernel = "x < -800 ? 0 : x * mg_sigmoid(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        return [output_grad * _gated_slope(x, x)]


class Relu(Elementwise):
    """y = max(x, 0), with gradient 0 at 0."""

    numpy = staticmethod(lambda x: np.maximum(x, 0))
    kernel = "x < 0 ? 0 : x"
    keeps_integers, has_finite_slope = True, True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [where(self > 0, output_grad, 0)]  # asks y and not x, so that x need not be kept

    def picked(self) -> list[Node | None]:
        return [self > 0]


class NormalCdf(Elementwise):
    """y = Φ(x) = (1 + erf(x/√2))/2, without cancellation for negative x."""

    numpy = staticmethod(lambda x: on_each(lambda value: math.erfc(-value / math.sqrt(2)) / 2, x))
    kernel = "mg_normal_cdf(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * _normal_density(self.inputs[0])]


class Gelu(Elementwise):
    """y = x·Φ(x)."""

    numpy = staticmethod(lambda x: MultiplyOrZero.numpy(NormalCdf.numpy(x), x))
    kernel = "x < -40 ? 0 : x * mg_normal_cdf(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        return [output_grad * (NormalCdf(x) + MultiplyOrZero(_normal_density(x), x))]


class GeluTanh(Elementwise):
    """y = x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2, which is x·sigmoid(a·x + b·x³)."""

    a = 2 * math.sqrt(2 / math.pi)
    b = 0.044715 * a
    kernel = "mg_gelu_tanh(x)"

    @classmethod
    def numpy(cls, x: Array) -> Any:
        return MultiplyOrZero.numpy(Sigmoid.numpy(x * (cls.a + cls.b * x * x)), x)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        return [output_grad * _gated_slope(x * (self.a + self.b * x * x), x * (self.a + 3 * self.b * x * x))]


def _gated_slope(u: Node, x_times_slope: Node) -> Node:
    """The derivative of x·sigmoid(u), given u and x·du/dx."""
    gate = sigmoid(u)
    return gate + MultiplyOrZero(gate * sigmoid(-u), x_times_slope)


def _normal_density(x: Node) -> Node:
    return ExpOfNegative(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def sigmoid(x: Any) -> Node:
    return Sigmoid(x)


def softplus(x: Any) -> Node:
    return Softplus(x)


def relu(x: Any) -> Node:
    return Relu(x)


def leaky_relu(x: Any, alpha: float = 0.01) -> Node:
    """x where it is positive, and alpha·x elsewhere."""
    (x,) = promote(x)
    return where(x > 0, x, widening(MultiplyOrZero)(check_number("alpha", alpha), x))


def elu(x: Any, alpha: float = 1.0) -> Node:
    """x where it is positive, and alpha·(exp(x) − 1) elsewhere."""
    (x,) = promote(x)
    return where(x > 0, x, check_number("alpha", alpha) * expm1(x))


def silu(x: Any) -> Node:
    return Silu(x)


def gelu(x: Any, approximate: bool = False) -> Node:
    """x·Φ(x): in the erf form, or with `approximate` in GPT-2's tanh form."""
    if approximate not in (True, False):  # such as PyTorch's "none", which would count as true
        raise OptionError(f"approximate must be True or False, but got {approximate!r}")
    return GeluTanh(x) if approximate else Gelu(x)


@numpy_function
def logaddexp(x1: Any, x2: Any) -> Node:
    return Logaddexp(x1, x2)
