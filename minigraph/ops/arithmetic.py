"""The four operations, and piecewise-linear functions."""

from typing import Any, ClassVar

import numpy as np

from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.operators import answers, numpy_function
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.elementwise import Elementwise, widening
from minigraph.ops.logic import equal, where


class Arithmetic(Elementwise):
    keeps_integers = True
    is_cheap = True


class Add(Arithmetic):
    numpy = np.add
    kernel = "x + y"
    has_finite_slope = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad, output_grad]


class Subtract(Arithmetic):
    numpy = np.subtract
    kernel = "x - y"
    has_finite_slope = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad, -output_grad]


class Multiply(Arithmetic):
    numpy = np.multiply
    kernel = "x * y"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x, y = self.inputs
        return [output_grad * y, output_grad * x]


class MultiplyOrZero(Arithmetic):
    """x·y, but exactly 0 where the weight x is 0, even if y is infinite or NaN there."""

    numpy = staticmethod(lambda x, y: np.where(x == 0, 0, x * y))
    kernel = "x == 0 ? 0 : x * y"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        weight, y = self.inputs
        return [MultiplyOrZero(output_grad, y), MultiplyOrZero(weight, output_grad)]


class Divide(Elementwise):
    numpy = np.divide
    kernel = "x / y"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        share = output_grad / self.inputs[1]
        return [share, -share * self]


class FloorDivide(Elementwise):
    numpy = np.floor_divide
    kernel = "mg_floor_divide(x, y)"
    keeps_integers = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None, None]


class Remainder(Elementwise):
    numpy = np.remainder
    kernel = "mg_remainder(x, y)"
    keeps_integers = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x, y = self.inputs
        return [output_grad, -output_grad * (x // y)]


class Negative(Arithmetic):
    numpy = np.negative
    kernel = "-x"
    has_finite_slope = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [-output_grad]


class Square(Arithmetic):
    numpy = np.square
    kernel = "x * x"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (2 * self.inputs[0])]


class Abs(Arithmetic):
    numpy = np.abs
    kernel = "mg_abs(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * sign(self.inputs[0])]


class Sign(Arithmetic):
    numpy = np.sign
    kernel = "x > 0 ? 1 : x < 0 ? -1 : x"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]


class Maximum(Arithmetic):
    """The larger of x and y, or NaN if either is. A tie shares the gradient."""

    numpy: ClassVar[Any] = np.maximum
    kernel = "(x > y) | (x != x) ? x : y"
    has_finite_slope = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x, y = self.inputs
        share = where(equal(x, y), output_grad / 2, output_grad)
        return [where(equal(x, self), share, 0), where(equal(y, self), share, 0)]

    def picked(self) -> list[Node | None]:
        return [equal(x, self) for x in self.inputs]


class Minimum(Maximum):
    """As Maximum, for the smaller."""

    numpy = np.minimum
    kernel = "(x < y) | (x != x) ? x : y"


@numpy_function
def add(x1: Any, x2: Any) -> Node:
    return widening(Add)(x1, x2)


@numpy_function
def subtract(x1: Any, x2: Any) -> Node:
    return widening(Subtract)(x1, x2)


@numpy_function
def multiply(x1: Any, x2: Any) -> Node:
    return widening(Multiply)(x1, x2)


@numpy_function
def divide(x1: Any, x2: Any) -> Node:
    return widening(Divide)(x1, x2)


@numpy_function
def floor_divide(x1: Any, x2: Any) -> Node:
    return widening(FloorDivide)(x1, x2)


@numpy_function
def remainder(x1: Any, x2: Any) -> Node:
    return widening(Remainder)(x1, x2)


@numpy_function
def negative(x: Any) -> Node:
    return Negative(x)


@numpy_function
def positive(x: Any) -> Node:
    """x itself. So are `real` and `conj`, as there are no complex numbers."""
    return as_node(x)


@numpy_function
def imag(x: Any) -> Node:
    return zeros_like(x)


@numpy_function
def reciprocal(x: Any) -> Node:
    return Divide(1, x)


real = conj = positive
answers(real=real, conj=conj)


@numpy_function
def square(x: Any) -> Node:
    return Square(x)


@numpy_function
def abs(x: Any) -> Node:
    return Abs(x)


@numpy_function
def sign(x: Any) -> Node:
    return Sign(x)


@numpy_function
def maximum(x1: Any, x2: Any) -> Node:
    return Maximum(x1, x2)


@numpy_function
def minimum(x1: Any, x2: Any) -> Node:
    return Minimum(x1, x2)


@numpy_function
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    """The bounds have NumPy's names and the Array API's."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise OptionError("clip got a bound twice: give a_min and a_max, or min and max")
    a_min, a_max = a_min if min is None else min, a_max if max is None else max
    raised = as_node(a) if a_min is None else maximum(a, a_min)
    return raised if a_max is None else minimum(raised, a_max)
