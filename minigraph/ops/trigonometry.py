"""Circular and hyperbolic functions, and their inverses."""

from typing import Any

import numpy as np

from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.ops.arithmetic import sign
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.logic import equal, isinf, where
from minigraph.ops.transcendental import rsqrt


class Sin(Elementwise):
    numpy = np.sin
    kernel = "mg_sin(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * cos(self.inputs[0])]


class Cos(Elementwise):
    numpy = np.cos
    kernel = "mg_cos(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [-output_grad * sin(self.inputs[0])]


class Tan(Elementwise):
    numpy = np.tan
    kernel = "mg_tan(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (1 + self * self)]


class Asin(Elementwise):
    numpy = np.arcsin
    kernel = "mg_asin(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * _arc_slope(self.inputs[0])]


class Acos(Elementwise):
    numpy = np.arccos
    kernel = "mg_acos(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [-output_grad * _arc_slope(self.inputs[0])]


class Atan(Elementwise):
    numpy = np.arctan
    kernel = "mg_atan(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        radius = hypot(self.inputs[0], 1)
        return [output_grad / radius / radius]


class Sinh(Elementwise):
    numpy = np.sinh
    kernel = "mg_sinh(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * cosh(self.inputs[0])]


class Cosh(Elementwise):
    numpy = np.cosh
    kernel = "mg_cosh(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * sinh(self.inputs[0])]


class Asinh(Elementwise):
    numpy = np.arcsinh
    kernel = "mg_asinh(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad / hypot(self.inputs[0], 1)]


class Acosh(Elementwise):
    numpy = np.arccosh
    kernel = "mg_acosh(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * (rsqrt(self.inputs[0] - 1) * rsqrt(self.inputs[0] + 1))]


class Atanh(Elementwise):
    numpy = np.arctanh
    kernel = "mg_atanh(x)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad / ((1 - self.inputs[0]) * (1 + self.inputs[0]))]


class Hypot(Elementwise):
    """√(x² + y²), without overflow. At the origin its gradient is 0, as that of abs is."""

    numpy = np.hypot
    kernel = "mg_hypot(x, y)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad * _share(x, self) for x in self.inputs]


class Atan2(Elementwise):
    """The angle of the point whose height is the first input. At the origin its gradient is 0."""

    numpy = np.arctan2
    kernel = "mg_atan2(x, y)"

    def gradient(self, output_grad: Node) -> list[Node | None]:
        up, across = self.inputs
        radius = hypot(up, across)
        scale = output_grad / where(equal(radius, 0), 1, radius)
        return [scale * _share(across, radius), -scale * _share(up, radius)]


def _share(x: Node, radius: Node) -> Node:
    """x/radius, or its limit."""
    return where(equal(radius, 0) | isinf(x), sign(x), x / radius)


def _arc_slope(x: Node) -> Node:
    """1/√(1 − x²), without cancellation near ±1."""
    return rsqrt((1 - x) * (1 + x))


@numpy_function
def sin(x: Any) -> Node:
    return Sin(x)


@numpy_function
def cos(x: Any) -> Node:
    return Cos(x)


@numpy_function
def tan(x: Any) -> Node:
    return Tan(x)


@numpy_function
def asin(x: Any) -> Node:
    return Asin(x)


@numpy_function
def acos(x: Any) -> Node:
    return Acos(x)


@numpy_function
def atan(x: Any) -> Node:
    return Atan(x)


@numpy_function
def sinh(x: Any) -> Node:
    return Sinh(x)


@numpy_function
def cosh(x: Any) -> Node:
    return Cosh(x)


@numpy_function
def asinh(x: Any) -> Node:
    return Asinh(x)


@numpy_function
def acosh(x: Any) -> Node:
    return Acosh(x)


@numpy_function
def atanh(x: Any) -> Node:
    return Atanh(x)


@numpy_function
def hypot(x1: Any, x2: Any) -> Node:
    return Hypot(x1, x2)


@numpy_function
def atan2(x1: Any, x2: Any) -> Node:
    return Atan2(x1, x2)
