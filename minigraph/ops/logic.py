"""Comparisons and `where`."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, Dtype
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.operators import answers, numpy_function, registered
from minigraph.ops.elementwise import Elementwise, astype, promote, widening


class Predicate(Elementwise):
    """An elementwise op whose result is boolean, and so has no gradient."""

    keeps_integers = True
    is_cheap = True

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return BOOL

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None] * len(self.inputs)


class Less(Predicate):
    numpy = np.less
    kernel = "x < y"


class LessEqual(Predicate):
    numpy = np.less_equal
    kernel = "x <= y"


class Greater(Predicate):
    numpy = np.greater
    kernel = "x > y"


class GreaterEqual(Predicate):
    numpy = np.greater_equal
    kernel = "x >= y"


class Equal(Predicate):
    numpy = np.equal
    kernel = "x == y"


class NotEqual(Predicate):
    numpy = np.not_equal
    kernel = "x != y"


class Comparison(Node):
    """`a == b` or `a != b` between nodes. As a truth value it tests identity, so that nodes can be looked up in lists.

    That is its usual use, so it turns into the op only when it is first used as a node.
    """

    def __init__(self, name: str, a: Node, b: Node) -> None:
        self.parts = name, a, b

    def __bool__(self) -> bool:
        name, a, b = object.__getattribute__(self, "parts")
        return bool((a is b) == (name == "equal"))

    def __getattribute__(self, attribute: str) -> Any:
        name, a, b = object.__getattribute__(self, "parts")
        op = registered(name)(a, b)
        self.__dict__, self.__class__ = vars(op), type(op)
        return getattr(self, attribute)


class IsFinite(Predicate):
    numpy = np.isfinite
    kernel = "x - x == 0"


class Where(Elementwise):
    """y where x holds, and z elsewhere. The reverse sweep also keeps the branch not taken from giving NaN."""

    numpy = np.where
    kernel = "x ? y : z"
    is_cheap, has_finite_slope = True, True

    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        condition, *branches = inputs
        if all(as_node(branch).dtype == BOOL for branch in branches):
            return [astype(value, BOOL) for value in inputs]
        return [astype(condition, BOOL), *promote(*branches, keep_integers=True)]

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[1]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        condition = self.inputs[0]
        return [None, where(condition, output_grad, 0), where(condition, 0, output_grad)]

    def picked(self) -> list[Node | None]:
        return [None, self.inputs[0], ~self.inputs[0]]


@numpy_function
def where(condition: Any, x: Any, y: Any) -> Node:
    return Where(condition, x, y)


@numpy_function
def equal(x1: Any, x2: Any) -> Node:
    return widening(Equal, compares=True)(x1, x2)


@numpy_function
def not_equal(x1: Any, x2: Any) -> Node:
    return widening(NotEqual, compares=True)(x1, x2)


@numpy_function
def less(x1: Any, x2: Any) -> Node:
    return widening(Less, compares=True)(x1, x2)


@numpy_function
def less_equal(x1: Any, x2: Any) -> Node:
    return widening(LessEqual, compares=True)(x1, x2)


@numpy_function
def greater(x1: Any, x2: Any) -> Node:
    return widening(Greater, compares=True)(x1, x2)


@numpy_function
def greater_equal(x1: Any, x2: Any) -> Node:
    return widening(GreaterEqual, compares=True)(x1, x2)


@numpy_function
def isfinite(x: Any) -> Node:
    return IsFinite(x)


@numpy_function
def isnan(x: Any) -> Node:
    x = as_node(x)
    return NotEqual(x, x)


@numpy_function
def isinf(x: Any) -> Node:
    x = as_node(x)
    return ~isfinite(x) & Equal(x, x)


answers(comparison=Comparison)
