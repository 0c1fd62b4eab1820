"""What several spellings are built with."""

from collections.abc import Callable
from typing import Any

from minigraph.graph.dtypes import FLOAT32, is_float
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.ops.arithmetic import add
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import Identity, astype, promote, stop_gradient
from minigraph.ops.logic import isfinite, where
from minigraph.ops.size import size
from minigraph.ops.views import ReshapeLike, reshape
from minigraph.transforms.reverse import sweep


class Formula(Composite):
    """`function(*inputs)`, for a function that reads shapes. Hetu's models declare none, so it waits for the feeds."""

    def __init__(self, name: str, function: Callable[..., Node], *inputs: Any) -> None:
        super().__init__(*inputs)
        self.name, self.function = name, function

    def expand(self, *inputs: Node) -> Node:
        return self.function(*inputs)


def gradient_of(op: Callable[[Node], Node], x: Any, output_grad: Any) -> Node:
    """The gradient of `op` at x, by the rule that `gradients` would use. For a linear op, x only lends its shape."""
    x = Identity(promote(x)[0])  # a node of its own, since the op's other inputs may be x too
    y = op(x)
    return sweep([(y, BroadcastLike(astype(output_grad, y.dtype), y))], [x], below={x})[x]


def with_slope(value: Any, x: Node, slope: Any) -> Node:
    """`value`, with a gradient by x as if it had this slope. What is added to it is exactly 0."""
    finite = where(isfinite(x), x, 0)
    return add((finite - stop_gradient(finite)) * slope, value)


def as_floats(flags: Node, like: Any) -> Node:
    """Hetu has no booleans, and holds most indices as floats."""
    dtype = as_node(like).dtype
    return flags.astype(dtype if is_float(dtype) and dtype.itemsize >= 4 else FLOAT32)


def shaped_like(x: Any, like: Any) -> Node:
    return ReshapeLike(reshape(x, size(like)), as_node(like))  # the first step checks the number of elements
