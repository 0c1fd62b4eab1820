"""Ops that only look at the same elements in another arrangement, so that compiled code copies nothing."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError, ShapeError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import answers, numpy_function
from minigraph.graph.shapes import Axes, Shape, Sizes, as_axes, is_concrete, normal_axes, product
from minigraph.graph.sizes import among
from minigraph.ops.size import join_shape, split_shape


class Layout(NamedTuple):
    """Element (i, j, ...) lies at offset + i·strides[0] + j·strides[1] + ... of a buffer."""

    strides: Sizes
    offset: int = 0


class View(PureOp):
    value_input_count, linear_inputs, is_cheap = 1, (0,), True
    moves: ClassVar[str] = "all"

    def layout_from(self, source: Layout) -> Layout | None:
        """Where this view's elements lie, given where the input's do. None if they need a copy."""
        raise NotImplementedError


class Reshaping(View):
    """The same elements in the same order. Subclasses differ in how they find the new shape."""

    setting_names = ()
    only_reshapes = True

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = input_vals[0].reshape(output_val.shape)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [ReshapeLike(output_grad, self.inputs[0])] + [None] * (len(self.inputs) - 1)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return Reshape(inputs[0], (inputs[0].known_shape[0], *self.known_shape))

    def expand(self, x: Node, *others: Node) -> Node | None:
        """Passes see only a plain reshape, which names all its sizes."""
        return None if type(self) is Reshape and not others else Reshape(x, self.shape)

    def layout_from(self, source: Layout) -> Layout | None:
        # Join the old axes into runs of even spacing. Each new axis must then fit within one run.
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.inputs[0].known_shape, source.strides):
            if size != 1:
                joins = bool(runs) and runs[-1][1] == size * stride
                runs.append((runs.pop()[0] * size if joins else size, stride))
        strides: list[int] = []
        for size in reversed(self.known_shape):
            if size == 1:
                strides.append(0)
                continue
            length, stride = runs.pop()
            if length % size:
                return None
            strides.append(stride)
            if length != size:
                runs.append((length // size, stride * size))
        return Layout(tuple(reversed(strides)), source.offset)


class Reshape(Reshaping):
    def __init__(self, x: Node, shape: Any) -> None:
        self.numbers, sizes = split_shape(shape)
        super().__init__(x, *sizes)
        if self.numbers.count(-1) > 1:
            raise OptionError(f"a shape may hold one -1, but got {shape}")

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        target = join_shape(self.numbers, self.inputs[1:])
        total, given = product(input_shapes[0]), product(size for size in target if size != -1)
        if total is None or given is None:
            return self.shape_without_ranks()
        free = target.count(-1)
        fits = total == given if free == 0 else free == 1 and given > 0 and total % given == 0
        if not fits or any(size is not None and size < -1 for size in target):
            raise ShapeError(f"cannot arrange {total} elements as {target}")
        return among(tuple(total // given if size == -1 else size for size in target), [input_shapes[0][:1]])

    def shape_without_ranks(self) -> Shape:
        return tuple(None if size == -1 else size for size in join_shape(self.numbers, self.inputs[1:]))


class ReshapeLike(Reshaping):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[1]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[1].shape


class ExpandDims(Reshaping):
    def __init__(self, x: Node, axes: tuple[int, ...]) -> None:
        super().__init__(x)
        self.axes = axes

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        rank, sizes = len(input_shapes[0]) + len(self.axes), iter(input_shapes[0])
        new = normal_axes(self.axes, rank)
        return tuple(1 if axis in new else next(sizes) for axis in range(rank))


class Squeeze(Reshaping):
    def __init__(self, x: Node, axes: tuple[int, ...]) -> None:
        super().__init__(x)
        self.axes = axes

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape = input_shapes[0]
        dropped = normal_axes(self.axes, len(shape))
        for axis in (axis for axis in dropped if shape[axis] not in (1, None)):
            raise ShapeError(f"cannot squeeze axis {axis}, whose size is not 1")
        return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


class Transpose(View):
    setting_names = ("axes",)

    def __init__(self, x: Node, axes: tuple[int, ...] | None) -> None:
        super().__init__(x)
        self.axes = axes

    def permuted(self, items: Sequence[Any]) -> tuple[Any, ...]:
        if self.axes is None:
            return tuple(reversed(items))
        if len(normal_axes(self.axes, len(items))) != len(items):
            raise ShapeError(f"{self.axes} is not an order of {len(items)} axes")
        return tuple(items[axis] for axis in self.axes)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.permuted(input_shapes[0])

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = np.transpose(input_vals[0], self.permuted(range(input_vals[0].ndim)))

    def gradient(self, output_grad: Node) -> list[Node | None]:
        if self.axes is None:
            return [transpose(output_grad)]
        return [transpose(output_grad, np.argsort([axis % len(self.axes) for axis in self.axes]).tolist())]

    def layout_from(self, source: Layout) -> Layout:
        return Layout(self.permuted(source.strides), source.offset)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return transpose(inputs[0], (0, *self.permuted(range(1, len(self.known_shape) + 1))))


class MoveAxis(Transpose):
    """For a node whose rank may be unknown."""

    setting_names = ("source", "destination")  # type: ignore[assignment]

    def __init__(self, x: Node, source: tuple[int, ...], destination: tuple[int, ...]) -> None:
        super().__init__(x, None)
        self.source, self.destination = source, destination

    def permuted(self, items: Sequence[Any]) -> tuple[Any, ...]:
        moved, rank = normal_axes(self.source, len(items)), len(items)
        if len(normal_axes(self.destination, rank)) != len(moved):
            raise ShapeError(f"cannot move the axes {self.source} to the places {self.destination}")
        order = [item for axis, item in enumerate(items) if axis not in moved]
        for place, axis in sorted(zip((place % rank for place in self.destination), self.source)):
            order.insert(place, items[axis])
        return tuple(order)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [moveaxis(output_grad, self.destination, self.source)]


@numpy_function
def reshape(a: Any, shape: Any, *, copy: bool | None = None) -> Node:
    """A shape holds integers, at most one -1, and nodes made from `size`."""
    return Reshape(as_node(a), shape)


@numpy_function
def transpose(a: Any, axes: Axes = None) -> Node:
    return Transpose(as_node(a), as_axes(axes))


@numpy_function
def expand_dims(a: Any, axis: int | Sequence[int] = 0) -> Node:
    return ExpandDims(as_node(a), as_axes(axis) or ())


@numpy_function
def squeeze(x: Any, axis: Axes = None) -> Node:
    """Without an axis, all those of size 1, which must then be known."""
    x, axes = as_node(x), as_axes(axis)
    if axes is None and not is_concrete(x.shape):
        raise ShapeError(f"squeeze needs an axis for {describe(x)}, since any unknown size in {x.shape} might be 1")
    return Squeeze(x, tuple(i for i, size in enumerate(x.known_shape) if size == 1) if axes is None else axes)


@numpy_function
def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Node:
    x = as_node(x)
    moved = MoveAxis(x, as_axes(source) or (), as_axes(destination) or ())
    return moved if x.ndim is None else transpose(x, moved.permuted(range(x.ndim)))


@numpy_function
def swapaxes(x: Any, axis1: int, axis2: int) -> Node:
    x = as_node(x)
    is_one_axis = axis1 == axis2 or abs(axis1 - axis2) == x.ndim
    return moveaxis(x, axis1, axis2) if is_one_axis else moveaxis(x, (axis1, axis2), (axis2, axis1))


@numpy_function
def matrix_transpose(x: Any) -> Node:
    return moveaxis(x, -1, -2)


answers(ravel=lambda x: reshape(x, -1))
