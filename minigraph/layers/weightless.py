"""Layers without variables. Each is an op with its options."""

from collections.abc import Iterable
from typing import Any

from minigraph.graph.errors import check_integer, check_number
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.layers.module import Module
from minigraph.ops.activations import relu, softplus
from minigraph.ops.dropout import dropout
from minigraph.ops.hetu_shapes import Box
from minigraph.ops.joining import concatenate
from minigraph.ops.transcendental import tanh
from minigraph.ops.views import reshape
from minigraph.ops.windows import avg_pool2d, max_pool2d


class _Pool2d(Module):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        self._options = kernel_size, stride, padding


class MaxPool2d(_Pool2d):
    def forward(self, x: Any) -> Node:
        return max_pool2d(x, *self._options)


class AvgPool2d(_Pool2d):
    def forward(self, x: Any) -> Node:
        return avg_pool2d(x, *self._options)


class DropOut(Module):
    """In training, drops each element with probability p."""

    def __init__(self, p: float = 0.5) -> None:
        self._p = check_number("p", p, 0, 1)

    def forward(self, x: Any) -> Node:
        return dropout(x, self._p) if self._p else as_node(x)


class Reshape(Module):
    def __init__(self, shape: Any) -> None:
        self._shape = shape

    def forward(self, x: Any) -> Node:
        return reshape(x, self._shape)


class Slice(Module):
    """size[i] elements from begin[i] along each axis. A size of −1 runs to the end."""

    def __init__(self, begin: Iterable[int], size: Iterable[int]) -> None:
        self._begin, self._size = tuple(begin), tuple(size)

    def forward(self, x: Any) -> Node:
        return Box(x, self._begin, self._size)


class Relu(Module):
    def forward(self, x: Any) -> Node:
        return relu(x)


class Mish(Module):
    def forward(self, x: Any) -> Node:
        node = as_node(x)
        return node * tanh(softplus(node))


class Identity(Module):
    def forward(self, x: Any) -> Node:
        return as_node(x)


class Concatenate(Module):
    """Joins its inputs, which come as separate arguments or as one list."""

    def __init__(self, axis: int) -> None:
        self._axis = check_integer("axis", axis)

    def forward(self, *xs: Any) -> Node:
        return concatenate(xs[0] if len(xs) == 1 and isinstance(xs[0], (list, tuple)) else xs, self._axis)
