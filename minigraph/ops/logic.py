"""Comparisons, boolean logic, and `where`."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, Dtype
from minigraph.graph.errors import DtypeError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, describe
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


class Logical(Predicate):
    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        nodes = [as_node(value) for value in inputs]
        for node in nodes:
            if node.dtype != BOOL:
                raise DtypeError(f"&, | and ~ take booleans, but {describe(node)} is {node.dtype}")
        return nodes


class And(Logical):
    numpy = np.logical_and
    kernel = "x & y"


class Or(Logical):
    numpy = np.logical_or
    kernel = "x | y"


class Not(Logical):
    numpy = np.logical_not
    kernel = "x ^ 1"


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


answers(
    comparison=Comparison,
    less=widening(Less, compares=True),
    less_equal=widening(LessEqual, compares=True),
    greater=widening(Greater, compares=True),
    greater_equal=widening(GreaterEqual, compares=True),
    isfinite=IsFinite,
    isnan=lambda x: NotEqual(x, x),
    bitwise_and=And,
    bitwise_or=Or,
    invert=Not,
    logical_and=And,
    logical_or=Or,
    logical_not=Not,
)
