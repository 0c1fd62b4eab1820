"""Logic on booleans, and on the bits of integers."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, is_float
from minigraph.graph.errors import DtypeError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, describe
from minigraph.graph.operators import answers, numpy_function
from minigraph.ops.elementwise import Elementwise, astype, promote
from minigraph.ops.logic import Predicate


class Logical(Predicate):
    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        return [astype(value, BOOL) for value in inputs]


class And(Logical):
    numpy = np.logical_and
    kernel = "x & y"


class Or(Logical):
    numpy = np.logical_or
    kernel = "x | y"


class Xor(Logical):
    numpy = np.logical_xor
    kernel = "x ^ y"


class Not(Logical):
    numpy = np.logical_not
    kernel = "x ^ 1"


class Bitwise(Elementwise):
    is_cheap = True

    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        for node in (node for node in map(as_node, inputs) if is_float(node.dtype)):
            raise DtypeError(f"&, |, ^, ~, << and >> take booleans or integers, but {describe(node)} is {node.dtype}")
        return promote(*inputs, keep_integers=True)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None, None]


class BitwiseAnd(Bitwise):
    numpy = np.bitwise_and
    kernel = "x & y"


class BitwiseOr(Bitwise):
    numpy = np.bitwise_or
    kernel = "x | y"


class BitwiseXor(Bitwise):
    numpy = np.bitwise_xor
    kernel = "x ^ y"


class LeftShift(Bitwise):
    """C leaves a shift by too many bits undefined. As in NumPy, all bits are then gone."""

    numpy = np.left_shift
    kernel = "(y < 0) | (y > 63) ? 0 : (int64)((unsigned long long)x << y)"


class RightShift(Bitwise):
    numpy = np.right_shift
    kernel = "(int64)x >> ((y < 0) | (y > 63) ? 63 : y)"


def _are_booleans(*values: Any) -> bool:
    return all(as_node(value).dtype == BOOL for value in values)


@numpy_function
def logical_and(x1: Any, x2: Any) -> Node:
    return And(x1, x2)


@numpy_function
def logical_or(x1: Any, x2: Any) -> Node:
    return Or(x1, x2)


@numpy_function
def logical_xor(x1: Any, x2: Any) -> Node:
    return Xor(x1, x2)


@numpy_function
def logical_not(x: Any) -> Node:
    return Not(x)


@numpy_function
def bitwise_and(x1: Any, x2: Any) -> Node:
    return (And if _are_booleans(x1, x2) else BitwiseAnd)(x1, x2)


@numpy_function
def bitwise_or(x1: Any, x2: Any) -> Node:
    return (Or if _are_booleans(x1, x2) else BitwiseOr)(x1, x2)


@numpy_function
def bitwise_xor(x1: Any, x2: Any) -> Node:
    return (Xor if _are_booleans(x1, x2) else BitwiseXor)(x1, x2)


def bitwise_invert(x: Any) -> Node:
    return Not(x) if _are_booleans(x) else BitwiseXor(x, -1)


@numpy_function
def bitwise_left_shift(x1: Any, x2: Any) -> Node:
    return LeftShift(x1, x2)


@numpy_function
def bitwise_right_shift(x1: Any, x2: Any) -> Node:
    return RightShift(x1, x2)


answers(invert=bitwise_invert)
