"""Sizes as nodes, and shapes that contain them."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT32, INT64, Array, Dtype
from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.leaves import Constant, VaryingNumber, as_node, constant
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Axes, Shape, Sizes, as_axes, normal_axes, product, replaced
from minigraph.graph.sizes import computed
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.elementwise import Elementwise


class Size(PureOp):
    """The number of elements of x along some axes."""

    value_input_count, is_cheap = 0, True

    def __init__(self, x: Node, axes: tuple[int, ...] | None) -> None:
        super().__init__(x)
        self.axes = axes

    def count(self, shape: Shape | None) -> int | None:
        return None if shape is None else product(shape[axis] for axis in normal_axes(self.axes, len(shape)))

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        self.count(input_shapes[0])  # checks the axes
        return ()

    def shape_without_ranks(self) -> Shape:
        return ()

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = self.count(input_vals[0].shape)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]

    def expand(self, x: Node) -> Node:
        return constant(self.count(x.shape), INT64)


@numpy_function
def size(x: Any, axis: Axes = None) -> Node:
    """A size that is known only at run time, for arithmetic and for `reshape` and `broadcast_to`."""
    return Size(as_node(x), as_axes(axis))


def split_shape(shape: Any) -> tuple[tuple[int | None, ...], list[Node]]:
    """Separate a shape into its numbers, with None for each node, and those nodes."""
    entries = list(shape) if isinstance(shape, Iterable) and not isinstance(shape, Node) else [shape]
    if any(entry is None for entry in entries):
        raise OptionError(f"the shape {shape} holds None: for a size that is known only at run time, use size(x, axis)")
    numbers = tuple(None if isinstance(n, Node) else check_integer("a size", n, -1) for n in entries)
    return numbers, [entry for entry in entries if isinstance(entry, Node)]


def join_shape(numbers: tuple[int | None, ...], nodes: list[Node]) -> Shape:
    """Undo `split_shape`, with each node's value where the shapes known so far decide it."""
    values = map(value_of_size, nodes)
    return tuple(next(values) if number is None else number for number in numbers)


_ON_SIZES: dict[Any, Callable[..., int]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.asarray: lambda size: size,
}


def value_of_size(root: Node) -> int | None:
    values: dict[Node, Any] = {}
    for node in topological_order([root], operands):
        inputs = [values[source] for source in node.value_inputs]
        if isinstance(node, Size):
            values[node] = node.count(node.inputs[0].shape)
        elif isinstance(node, VaryingNumber):
            values[node] = node.number
        elif isinstance(node, Constant) and node.shape == ():
            values[node] = node.value.item()
        elif not isinstance(node, Elementwise):
            raise OptionError(f"a size may only hold arithmetic on size(), but uses {describe(node)}")
        elif any(value is None for value in inputs):
            values[node] = None
        elif all(x.dtype.kind == "i" for x in [node, *node.inputs]) and type(node).numpy in _ON_SIZES:
            values[node] = _ON_SIZES[type(node).numpy](*inputs)
        else:
            values[node] = computed(_by_numpy, node._original, *inputs)
    if root.dtype not in (INT32, INT64):
        raise OptionError(f"a size must be an integer, but {describe(root)} is {root.dtype}: divide with //")
    return values[root]  # type: ignore[no-any-return]


def _by_numpy(op: Elementwise, *inputs: Any) -> Any:
    result = np.empty((), op.dtype)
    with np.errstate(all="ignore"):
        op.compute([np.asarray(value, x.dtype) for value, x in zip(inputs, op.inputs)], result)
    return result.item()


class Iota(PureOp):
    """0, 1, 2, ... arranged in a shape. A kernel makes it from its loop counters."""

    setting_names = ()

    def __init__(self, sizes: Sizes, dtype: Dtype = INT32) -> None:
        super().__init__()
        self.sizes = sizes
        self.target = dtype if math.prod(sizes) < 2**31 else INT64

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return self.target

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.sizes

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = np.arange(output_val.size).reshape(output_val.shape)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return []


def count_along(count: int, axis: int = 0, rank: int = 1, dtype: Dtype = INT32) -> Node:
    """0 to count − 1 along one axis of a shape whose other sizes are 1."""
    return Iota(replaced((1,) * rank, axis, count), dtype)
