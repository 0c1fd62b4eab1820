"""Stretching an array to a larger shape, and the sum that undoes it."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array, Dtype, as_dtype, is_float, widened
from minigraph.graph.errors import RuleShapeError, ShapeError
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, Sizes, check_stretches, same_shape
from minigraph.ops.elementwise import lined_up
from minigraph.ops.size import join_shape, split_shape


class Broadcast(PureOp):
    """x, repeated to fill a shape."""

    setting_names = ()  # its shape says the rest
    value_input_count, linear_inputs, is_cheap = 1, (0,), True
    moves = "all"

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = input_vals[0]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad] + [None] * (len(self.inputs) - 1)  # the sweep sums it back

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return BroadcastTo(lined_up(inputs[0], self), (inputs[0].known_shape[0], *self.known_shape))


class BroadcastTo(Broadcast):
    def __init__(self, x: Node, shape: Any) -> None:
        self.numbers, sizes = split_shape(shape)
        super().__init__(x, *sizes)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        target = self.shape_without_ranks()
        check_stretches(input_shapes[0], target)
        return target

    def shape_without_ranks(self) -> Shape:
        target = join_shape(self.numbers, self.inputs[1:])
        if any(size is not None and size < 0 for size in target):
            raise ShapeError(f"cannot broadcast to {target}, which has a negative size")
        return target

    def expand(self, x: Node, *sizes: Node) -> Node | None:
        return BroadcastTo(x, self.shape) if sizes else None


class BroadcastLike(Broadcast):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        check_stretches(*input_shapes)
        return input_shapes[1]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[1].shape

    def expand(self, x: Node, like: Node) -> Node:
        return BroadcastTo(x, like.shape)


class Unbroadcast(PureOp):
    """Sums x over the axes along which the second input was stretched, by the shapes that were really fed."""

    value_input_count, linear_inputs = 1, (0,)
    moves = "all"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        check_stretches(input_shapes[1], input_shapes[0])
        return input_shapes[1]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[1].shape

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        x, wide = widened(input_vals[0]), np.float64 if is_float(self.dtype) else None
        output_val[...] = x.sum(_stretched_axes(x.shape, output_val.shape), wide).reshape(output_val.shape)

    def expand(self, x: Node, like: Node) -> Node:
        axes = _stretched_axes(x.known_shape, like.known_shape)
        return (x.sum(axes, keepdims=True).astype(x.dtype) if axes else x).reshape(like.shape)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [BroadcastLike(output_grad, self.inputs[0]), None]

    def _infer(self) -> None:
        """The sweep puts this behind a rule, so a misfit is that rule's, also if only the feeds show it."""
        try:
            super()._infer()
        except ShapeError:
            if self.forward_node is None:
                raise
            raise misfit(self.forward_node, *self.inputs) from None


def misfit(op: Node, gradient: Node, source: Node) -> RuleShapeError:
    return RuleShapeError(
        f"the gradient of {describe(op)} by its input {source.name!r} must have shape {source.shape}, "
        f"but its rule gives {gradient.shape}"
    )


def _stretched_axes(large: Sizes, small: Sizes) -> tuple[int, ...]:
    padded = (1,) * (len(large) - len(small)) + small
    return tuple(axis for axis, (size, wanted) in enumerate(zip(large, padded)) if wanted == 1 != size)


class SameShape(Broadcast):
    """x, once it is known to have the second input's shape."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return same_shape(input_shapes[0], input_shapes[1], "a value and its gradient or tangent")

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[1].shape

    def expand(self, x: Node, like: Node) -> Node:
        return x


class Fill(PureOp):
    """One number in the first input's shape. Further inputs only tie the result to their graphs."""

    value_input_count, is_cheap = 0, True

    def __init__(self, number: int, dtype: Dtype, *like: Node) -> None:
        super().__init__(*like)
        self.number, self.target = number, dtype
        self.name = "ones_like" if number else "zeros_like"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return self.target

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[0].shape

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = self.number

    def expand(self, like: Node, *others: Node) -> Node:
        return BroadcastTo(constant(self.number, self.dtype), like.shape)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None] * len(self.inputs)


def all_batched(inputs: list[Node], batched: list[bool]) -> list[Node]:
    """For a batch rule: the inputs, with a copy for each sample of those that all samples share."""
    count = inputs[batched.index(True)].known_shape[0]
    return [x if is_batch else BroadcastTo(x, (count, *x.known_shape)) for x, is_batch in zip(inputs, batched)]


@numpy_function
def broadcast_to(array: Any, shape: Any) -> Node:
    return BroadcastTo(as_node(array), shape)


@numpy_function
def ones_like(a: Any, dtype: Any = None, *, device: Any = None) -> Node:
    a = as_node(a)
    return Fill(1, a.dtype if dtype is None else as_dtype(dtype), a)


@numpy_function
def zeros_like(a: Any, dtype: Any = None, *, device: Any = None) -> Node:
    a = as_node(a)
    return Fill(0, a.dtype if dtype is None else as_dtype(dtype), a)
