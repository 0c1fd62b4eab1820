"""Powers, exponentials, logarithms, tanh and the error function."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, INT64, Array
from minigraph.graph.leaves import Constant, as_node, literal
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.ops.arithmetic import Multiply, MultiplyOrZero
from minigraph.ops.elementwise import Elementwise, astype, widening
from minigraph.ops.logic import where


class Power(Elementwise):
    numpy = np.power
    kernel = "mg_pow(x, y)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x, y = self.inputs
        by_exponent = output_grad * MultiplyOrZero(self, log(x))  # 0 at x = 0, where the power is 0 for any y > 0
        n = literal(y)
        if n is None:
            return [output_grad * MultiplyOrZero(y, x ** (y - 1)), by_exponent]
        return [None if n == 0 else output_grad * (n * (x if n == 2 else x ** (n - 1))), by_exponent]


class Sqrt(Elementwise):
    numpy = np.sqrt
    kernel = "mg_sqrt(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad / (2 * self)]


class Rsqrt(Elementwise):
    """y = 1/√x."""

    numpy = staticmethod(lambda x: 1 / np.sqrt(x))
    kernel = "1 / mg_sqrt(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (-0.5 * self / self.inputs[0])]


class Exp(Elementwise):
    numpy = np.exp
    kernel = "mg_exp(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * self]


class ExpOfNegative(Exp):
    """For an x that is known not to be positive, which saves the CPU half the work."""

    kernel = "mg_exp_negative(x)"


class Expm1(Elementwise):
    numpy = np.expm1
    kernel = "mg_expm1(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * exp(self.inputs[0])]


class Log(Elementwise):
    numpy = np.log
    kernel = "mg_log(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad / self.inputs[0]]


class LogOfNormal(Log):
    """For an x that is known to be positive, finite and not subnormal. A NaN may give any number."""

    kernel = "mg_log_normal(x)"


class Log2(Elementwise):
    """An op of its own, since log(x)/log(2) is not exact at the powers of two."""

    numpy = np.log2
    kernel = "mg_log2(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (1 / math.log(2)) / self.inputs[0]]


class Log10(Elementwise):
    numpy = np.log10
    kernel = "mg_log10(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (1 / math.log(10)) / self.inputs[0]]


class Log1p(Elementwise):
    numpy = np.log1p
    kernel = "mg_log1p(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad / (1 + self.inputs[0])]


class Tanh(Elementwise):
    numpy = np.tanh
    kernel = "mg_tanh(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * TanhSlope(self.inputs[0])]


class TanhSlope(Elementwise):
    """y = 1 − tanh²(x), without rounding to 0 where tanh(x) rounds to ±1."""

    kernel = "mg_tanh_slope(x)"

    @staticmethod
    def numpy(x: Array) -> Array:
        small = np.exp(-2 * np.abs(x))
        return np.asarray(4 * small / np.square(1 + small))

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (-2 * tanh(self.inputs[0]) * self)]


def on_each(function: Callable[[float], float], x: Array) -> Array:
    """Apply a function of the math module that NumPy lacks."""
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


class Erf(Elementwise):
    numpy = staticmethod(lambda x: on_each(math.erf, x))
    kernel = "mg_erf(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        return [output_grad * (2 / math.sqrt(math.pi) * exp(-x * x))]


@numpy_function
def power(x1: Any, x2: Any) -> Node:
    base, exponent = as_node(x1), as_node(x2)
    if base.dtype.kind != "i" or exponent.dtype.kind != "i":
        return widening(Power)(x1, x2)
    if not isinstance(exponent, Constant):  # it may be negative, so the result is a float, but one that holds integers
        return Power(astype(x1, FLOAT64), astype(x2, FLOAT64))
    if (exponent.value < 0).any():
        return Power(x1, x2)
    return _integer_power(base.astype(INT64) if exponent.dtype == INT64 else base, exponent.value)


def _integer_power(base: Node, exponents: Array) -> Node:
    """By repeated squaring, so that integers stay integers, as in NumPy."""
    factors = []
    for bit in range(int(exponents.max(initial=1)).bit_length()):
        base = base * base if bit else base
        is_set = (exponents >> bit) % 2 == 1
        if exponents.ndim or is_set or not exponents:
            factors.append(base if is_set.ndim == 0 and is_set else where(is_set, base, 1))
    return reduce(Multiply, factors)


@numpy_function
def sqrt(x: Any) -> Node:
    return Sqrt(x)


def rsqrt(x: Any) -> Node:
    return Rsqrt(x)


@numpy_function
def exp(x: Any) -> Node:
    return Exp(x)


@numpy_function
def expm1(x: Any) -> Node:
    return Expm1(x)


@numpy_function
def log(x: Any) -> Node:
    return Log(x)


@numpy_function
def log2(x: Any) -> Node:
    return Log2(x)


@numpy_function
def log10(x: Any) -> Node:
    return Log10(x)


@numpy_function
def log1p(x: Any) -> Node:
    return Log1p(x)


@numpy_function
def tanh(x: Any) -> Node:
    return Tanh(x)


def erf(x: Any) -> Node:
    return Erf(x)
