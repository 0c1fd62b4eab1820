"""Joining, splitting and padding arrays."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigraph.graph import dtypes
from minigraph.graph.errors import OptionError, ShapeError, check_choice, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, describe
from minigraph.graph.operators import numpy_function, registered
from minigraph.graph.shapes import Shape, normal_axis, replaced, same_shape
from minigraph.ops.arithmetic import Remainder, clip, maximum, minimum
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote
from minigraph.ops.gather import take
from minigraph.ops.indexing import along
from minigraph.ops.regions import Assemble, Region, Slice
from minigraph.ops.size import count_along
from minigraph.ops.views import expand_dims, squeeze

MAX_SECTIONS = 100_000


class Concatenate(Composite):
    setting_names = ("axis",)
    moves = "every input"

    def __init__(self, pieces: Sequence[Node], axis: int) -> None:
        super().__init__(*pieces)
        self.axis = check_integer("axis", axis)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape = replaced(input_shapes[0], self.axis, None)
        for other in input_shapes[1:]:
            shape = same_shape(shape, replaced(other, self.axis, None), f"but for axis {self.axis}, the pieces")
        lengths = [piece[self.axis] for piece in input_shapes]
        return replaced(shape, self.axis, None if None in lengths else sum(n or 0 for n in lengths))

    def expand(self, *pieces: Node) -> Node:
        if len(pieces) == 1:
            return pieces[0]
        starts = list(itertools.accumulate((piece.known_shape[self.axis] for piece in pieces), initial=0))
        regions = [self._region(piece, start) for piece, start in zip(pieces, starts)]
        return Assemble(replaced(pieces[0].known_shape, self.axis, starts[-1]), pieces, regions)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return self._shares(output_grad, self.inputs)

    def forward_rule(self, tangents: list[Node | None]) -> Node:
        return Concatenate(
            [zeros_like(x) if each is None else each for x, each in zip(self.inputs, tangents)], self.axis
        )

    def _shares(self, gradient: Node, pieces: list[Node]) -> list[Node | None]:
        """Cuts by halves. Placing each share by all the pieces before it would take quadratic time."""
        if len(pieces) == 1:
            return [gradient]
        middle, shares = len(pieces) // 2, []
        for half, is_last in [(pieces[:middle], False), (pieces[middle:], True)]:
            like = half[0] if len(half) == 1 else Concatenate(half, self.axis)
            shares += self._shares(Share(gradient, like, self.axis, is_last), half)
        return shares

    def _region(self, piece: Node, start: int) -> Region:
        return Region.along(piece.known_shape, self.axis, start, piece.known_shape[self.axis])


class Share(Composite):
    """The first or the last part of x along an axis, in the shape of the second input."""

    setting_names = ("axis",)
    value_input_count, linear_inputs = 1, (0,)

    def __init__(self, x: Node, like: Node, axis: int, is_last: bool) -> None:
        super().__init__(x, like)
        self.axis, self.is_last = axis, is_last
        self.name = "concatenate_gradient"

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[1]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[1].shape

    def expand(self, x: Node, like: Node) -> Node:
        length = like.known_shape[self.axis]
        start = x.known_shape[self.axis] - length if self.is_last else 0
        return Slice(x, Region.along(x.known_shape, self.axis, start, length))

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [super().gradient(output_grad)[0], None]


class Section(Composite):
    """One of `count` equal parts along an axis."""

    setting_names = ("axis",)
    linear_inputs, is_cheap = (0,), True
    moves = "some"

    def __init__(self, x: Node, index: int, count: int, axis: int) -> None:
        super().__init__(x)
        self.index, self.count, self.axis = index, count, axis

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        size = input_shapes[0][normal_axis(self.axis, len(input_shapes[0]))]
        if size is not None and size % self.count:
            raise ShapeError(f"cannot split {size} elements into {self.count} equal parts")
        return replaced(input_shapes[0], self.axis, None if size is None else size // self.count)

    def expand(self, x: Node) -> Node:
        length = x.known_shape[self.axis] // self.count
        return Slice(x, Region.along(x.known_shape, self.axis, self.index * length, length))


PAD_MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


class Pad(Composite):
    moves = "all"

    def __init__(self, x: Node, pad_width: Any, mode: str, fill: Any) -> None:
        super().__init__(x)
        self.mode = check_choice("mode", mode, PAD_MODES)
        self.widths = dtypes.as_numbers(pad_width)
        if self.widths.dtype.kind not in "iu" or (self.widths < 0).any():
            raise OptionError(f"pad_width must hold non-negative integers, but got {pad_width!r}")
        if np.ndim(fill):
            raise OptionError(f"constant_values must be one number, but got {fill!r}")
        self.fill = dtypes.convert(fill, x.dtype).item()

    def _pairs(self, rank: int) -> list[list[int]]:
        try:
            return np.broadcast_to(self.widths, (rank, 2)).tolist()  # type: ignore[no-any-return]
        except ValueError:
            raise ShapeError(f"pad_width {self.widths.tolist()} does not fit {rank} axes") from None

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        sizes = list(zip(input_shapes[0], self._pairs(len(input_shapes[0]))))
        if self.mode != "constant" and any(size == 0 and any(pair) for size, pair in sizes):
            raise ShapeError(f"mode {self.mode!r} cannot extend an empty axis")
        return tuple(None if size is None else size + sum(pair) for size, pair in sizes)

    def expand(self, x: Node) -> Node:
        pairs = self._pairs(len(x.known_shape))
        if self.mode == "constant":
            sizes = tuple(size + sum(pair) for size, pair in zip(x.known_shape, pairs))
            inside = Region(tuple(before for before, _ in pairs), (1,) * len(pairs), x.known_shape)
            return Assemble(sizes, [x], [inside], self.fill)
        for axis, pair in enumerate(pairs):
            if any(pair):
                size = x.known_shape[axis]
                x = take(x, folded(count_along(size + sum(pair)) - pair[0], size, self.mode), axis)
        return x


def folded(positions: Node, size: Any, mode: str) -> Node:
    """The element of an axis that each position outside it copies."""
    if mode == "edge":
        return clip(positions, 0, size - 1)
    if mode == "wrap":
        return Remainder(positions, size)
    mirror = 2 * size - (1 if mode == "symmetric" else 2)  # position p shows the same as mirror − p
    positions = positions % (mirror + 1 if mode == "symmetric" else maximum(mirror, 1))
    return minimum(positions, mirror - positions)


@numpy_function
def concatenate(arrays: Iterable[Any], axis: int | None = 0) -> Node:
    values = list(arrays)
    if not values:
        raise OptionError("there must be at least one array to join")
    pieces = [as_node(value) for value in values]
    if any(piece.dtype != dtypes.BOOL for piece in pieces):
        pieces = promote(*values, keep_integers=True)
    if axis is None:
        return Concatenate([piece.reshape(-1) for piece in pieces], 0)
    return Concatenate(pieces, axis)


@numpy_function
def stack(arrays: Iterable[Any], axis: int = 0) -> Node:
    # An array stays an array until it is joined, so that it takes the nodes' dtype.
    return concatenate([(expand_dims if isinstance(a, Node) else np.expand_dims)(a, axis) for a in arrays], axis)


@numpy_function
def split(ary: Any, indices_or_sections: int | Iterable[int], axis: int = 0) -> list[Node]:
    x, axis = as_node(ary), check_integer("axis", axis)
    if not isinstance(indices_or_sections, Iterable):
        count = check_integer("the number of sections", indices_or_sections, 1)
        if count > MAX_SECTIONS:
            raise OptionError(f"split makes a node for each section, and at most {MAX_SECTIONS:,}: use reshape or scan")
        return [Section(x, index, count, axis) for index in range(count)]
    cuts = [None, *indices_or_sections, None]
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]


@numpy_function
def unstack(x: Any, axis: int = 0) -> tuple[Node, ...]:
    x = as_node(x)
    count = None if x.shape is None else x.shape[normal_axis(check_integer("axis", axis), len(x.shape))]
    if count is None:
        raise ShapeError(f"unstack makes a node for each part, so it must know the size of {describe(x)}: use scan")
    return tuple(squeeze(part, axis) for part in split(x, count, axis)) if count else ()


@numpy_function
def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Node:
    if _holds_node(pad_width):
        by_sizes: Callable[..., Node] = registered("pad_by_sizes")
        return by_sizes(as_node(array), pad_width, check_choice("mode", mode, PAD_MODES), constant_values)
    return Pad(as_node(array), pad_width, mode, constant_values)


def _holds_node(widths: Any) -> bool:
    return any(map(_holds_node, widths)) if isinstance(widths, (tuple, list)) else isinstance(widths, Node)
