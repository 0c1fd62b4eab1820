"""Hetu's rules for shapes, where they are not NumPy's. Its models declare no ranks, so each rule is an op."""

from collections.abc import Iterable
from typing import Any

from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.shapes import Axes, Shape, as_axes, check_rank, check_stretches, normal_axes
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.joining import Pad
from minigraph.ops.views import Reshaping, moveaxis


class DropAxes(Reshaping):
    """Removes axes of size 1 (None: all of them), but keeps one if no other is left."""

    def __init__(self, x: Node, axes: tuple[int, ...] | None) -> None:
        super().__init__(x)
        self.axes = axes

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        dropped = normal_axes(self.axes, len(input_shapes[0]))
        return tuple(size for axis, size in enumerate(input_shapes[0]) if axis not in dropped) or (1,)


def reduced(reduction: Any, x: Any, axes: Axes, keepdims: Any = False) -> Node:
    """`keepdims` is one flag, or one for each axis. A full reduction has shape (1,)."""
    axes = as_axes(axes)
    if not isinstance(keepdims, Iterable):
        return DropAxes(reduction(x, axes, keepdims=True), () if keepdims else axes)
    flags = list(keepdims)
    if axes is None or len(flags) != len(axes):
        raise OptionError(f"keepdims must have a flag for each of the axes {axes}, but is {flags}")
    return DropAxes(reduction(x, axes, keepdims=True), tuple(axis for axis, kept in zip(axes, flags) if not kept))


class SwapLastAxes(Composite):
    """Transposes each matrix of a stack."""

    moves = "all"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        if len(input_shapes[0]) < 2:
            raise ShapeError("only a matrix, or a stack of them, can be transposed for a product")
        *stack, rows, columns = input_shapes[0]
        return (*stack, columns, rows)

    def expand(self, x: Node) -> Node:
        return moveaxis(x, -1, -2)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [SwapLastAxes(output_grad)]


class Box(Composite):
    """size[i] elements from begin[i] along each axis, or all from there for −1. It must lie inside x."""

    moves = "some"

    def __init__(self, x: Any, begin: Iterable[int], size: Iterable[int]) -> None:
        super().__init__(as_node(x))
        self.begin = tuple(check_integer("begin", start, 0) for start in begin)
        self.counts = tuple(check_integer("size", count, -1) for count in size)
        if len(self.begin) != len(self.counts):
            raise OptionError(f"begin {self.begin} and size {self.counts} must have the same length")

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        check_rank(input_shapes[0], len(self.begin), "the input")
        sides = list(zip(self.begin, self.counts, input_shapes[0]))
        if any(size is not None and start + max(count, 0) > size for start, count, size in sides):
            raise ShapeError(f"a slice of size {self.counts} from {self.begin} does not fit")
        return tuple(count if count >= 0 else None if size is None else size - start for start, count, size in sides)

    def shape_without_ranks(self) -> Shape:
        return tuple(None if count < 0 else count for count in self.counts)

    def expand(self, x: Node) -> Node:
        return x[tuple(slice(a or None, None if n < 0 else a + n) for a, n in zip(self.begin, self.counts))]


class BroadcastShape(Composite):
    """x stretched to a shape in which −1 keeps x's size. `add_axes` are the new axes; by default, the first ones."""

    moves = "all"

    def __init__(self, x: Any, shape: Iterable[int], add_axes: Axes) -> None:
        super().__init__(as_node(x))
        self.target = tuple(check_integer("a size", size, -1) for size in shape)
        self.new = normal_axes(as_axes(add_axes) or (), len(self.target))

    def _aligned(self, shape: Shape) -> Shape:
        """x's shape with a 1 for each new axis."""
        rank, sizes = len(self.target), iter(shape)
        if not self.new or shape == (1,):  # (1,) is Hetu's scalar, and fits anywhere
            return (1,) * (rank - len(shape)) + shape
        check_rank(shape, rank - len(self.new), f"with new axes {self.new} in {self.target}, the input")
        return tuple(1 if axis in self.new else next(sizes) for axis in range(rank))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        aligned = self._aligned(input_shapes[0])
        shape = tuple(old if size == -1 else size for size, old in zip(self.target, aligned))
        check_stretches(aligned, shape)
        return shape

    def expand(self, x: Node) -> Node:
        return broadcast_to(x.reshape(self._aligned(x.known_shape)), self.infer_shape([x.known_shape]))


class PadLastAxes(Pad):
    """As Pad, but with fewer pairs than axes, the pairs belong to the last axes."""

    def _pairs(self, rank: int) -> list[list[int]]:
        given = len(self.widths) if self.widths.ndim == 2 else rank
        return [[0, 0]] * (rank - given) + super()._pairs(min(given, rank))
