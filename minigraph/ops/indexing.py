"""node[key], with NumPy's rules."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, broadcast, normal_axis, replaced
from minigraph.graph.sizes import computed
from minigraph.ops.composite import Composite
from minigraph.ops.gather import as_indices, from_start, take
from minigraph.ops.regions import Region, Slice
from minigraph.ops.size import value_of_size
from minigraph.ops.views import transpose

ARRAY = "array"  # marks the place in a key of an index that is an input


class Index(Composite):
    """A key holds integers, slices, None, one Ellipsis, and ARRAY for each further input."""

    linear_inputs = (0,)
    moves = "some"

    def __init__(self, x: Node, key: list[Any], arrays: list[Node], mask_sizes: dict[int, int]) -> None:
        super().__init__(x, *arrays)
        self.key = key if ... in key else [*key, ...]
        self.mask_sizes = mask_sizes  # for an array that came from a boolean mask: the size it must meet

    def _match(self, shape: Shape) -> list[tuple[Any, Any]]:
        """Pair each entry of the key with the size of its axis. None meets a new axis of size 1."""
        free = len(shape) - sum(entry is not None and entry is not ... for entry in self.key)
        if free < 0:
            raise ShapeError(f"too many indices for {len(shape)} axes")
        at, sizes = self.key.index(...), iter(shape)
        key = [*self.key[:at], *[slice(None)] * free, *self.key[at + 1 :]]
        return [(slice(None), 1) if entry is None else (entry, next(sizes)) for entry in key]

    def _place_of_arrays(self, pairs: list[tuple[Any, Any]]) -> int:
        """The arrays' axes replace the indexed ones if those are neighbours, and otherwise come first."""
        places = [i for i, entry in enumerate(self.key) if entry == ARRAY or isinstance(entry, int)]
        if len(self.inputs) == 1 or places[-1] - places[0] >= len(places):
            return 0
        return next(i for i, (entry, _) in enumerate(pairs) if not isinstance(entry, slice))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        pairs = self._match(input_shapes[0])
        for entry, size in pairs:
            if isinstance(entry, int) and size is not None and not -size <= entry < size:
                raise ShapeError(f"index {entry} is out of range for an axis of size {size}")
        for i, size in enumerate(size for entry, size in pairs if entry == ARRAY):
            if size is not None and self.mask_sizes.get(i, size) != size:
                raise ShapeError(f"a boolean index of size {self.mask_sizes[i]} does not fit an axis of {size}")
        kept = [None if n is None else _range(entry, n)[2] for entry, n in pairs if isinstance(entry, slice)]
        at = self._place_of_arrays(pairs)
        return (*kept[:at], *broadcast((), *input_shapes[1:]), *kept[at:])

    def expand(self, x: Node, *arrays: Node) -> Node:
        pairs = self._match(x.shape or ())
        x = x.reshape([size for _, size in pairs])
        if pairs:
            x = Slice(x, Region(*zip(*(_range(entry, size) for entry, size in pairs))))
        kept = [axis for axis, (entry, _) in enumerate(pairs) if isinstance(entry, slice)]
        sizes = [x.known_shape[axis] for axis in kept]
        if not arrays:
            return x.reshape(sizes)
        # Merge the indexed axes into one, in the place where the result wants them, and take from that.
        indexed = [axis for axis in range(len(pairs)) if axis not in kept]
        lengths = [size for entry, size in pairs if entry == ARRAY]
        flat: Any = 0
        for array, length in zip(arrays, lengths):
            flat = flat * length + from_start(array, length).astype("int64")
        at = self._place_of_arrays(pairs)
        x = transpose(x, [*kept[:at], *indexed, *kept[at:]])
        return take(x.reshape(*sizes[:at], math.prod(lengths), *sizes[at:]), flat, at)


class SliceBySizes(Composite):
    """start:stop:step along one axis, where an end is a node made from `size`."""

    linear_inputs, moves = (0,), "some"

    def __init__(self, x: Node, axis: int, start: Any, stop: Any, step: int | None) -> None:
        self.axis, self.step = check_integer("axis", axis), _as_part(step)
        ends = [start, stop]
        self.ends = tuple(ARRAY if isinstance(end, Node) else _as_part(end) for end in ends)
        super().__init__(x, *(end for end in ends if isinstance(end, Node)))

    def _parts(self, nodes: Sequence[Node]) -> tuple[Any, ...] | None:
        try:
            values = [value_of_size(node) for node in nodes]
        except OptionError as error:
            raise OptionError(f"{error}. For a slice that begins at a value, index with start + arange(n)") from None
        return None if None in values else (*(values.pop(0) if end == ARRAY else end for end in self.ends), self.step)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shape, parts = input_shapes[0], self._parts(self.inputs[1:])
        size = shape[normal_axis(self.axis, len(shape))]
        return replaced(shape, self.axis, None if parts is None or size is None else _range(slice(*parts), size)[2])

    def expand(self, x: Node, *ends: Node) -> Node:
        return x[along(self.axis, slice(*self._parts(ends) or ()))]


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that applies one entry to one axis, whatever the rank."""
    return (*(slice(None),) * axis, entry) if axis >= 0 else (..., entry, *(slice(None),) * (-1 - axis))


def _as_part(part: Any) -> int | None:
    return None if part is None else check_integer("a slice's part", part)


def _range(entry: Any, size: int) -> tuple[int, int, int]:
    """The start, step and count of the indices that one entry of a key keeps."""
    if isinstance(entry, int):
        return entry if entry >= 0 else size + entry, 1, 1
    if entry in (ARRAY, slice(None)):
        return 0, 1, size
    start, count = computed(_slice_of, size, entry.start, entry.stop, entry.step)
    step = entry.step or 1
    # A start or a count that does not follow the size stays a plain number, which code can hold as a literal.
    if step > 0 and 0 <= (entry.start or 0) <= size:
        start = entry.start or 0
        count = int(count) if type(start) is type(entry.stop) is int and 0 <= entry.stop <= size else count
    return start, step, count


def _slice_of(size: int, *parts: int | None) -> tuple[int, int]:
    chosen = range(*slice(*parts).indices(size))
    return chosen.start, len(chosen)


@numpy_function
def index(x: Node, key: Any) -> Index:
    entries: list[Any] = []
    arrays: list[Node] = []
    mask_sizes: dict[int, int] = {}
    by_sizes: dict[int, slice] = {}
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is ...:
            entries.append(entry)
        elif isinstance(entry, slice):
            if _as_part(entry.step) == 0:
                raise OptionError("a slice's step cannot be 0")
            if isinstance(entry.start, Node) or isinstance(entry.stop, Node):
                by_sizes[len(entries)], entry = entry, slice(None)
            entries.append(slice(*map(_as_part, (entry.start, entry.stop, entry.step))))
        elif isinstance(entry, numbers.Integral) and not isinstance(entry, bool):
            entries.append(int(entry))
        elif not isinstance(entry, Node) and np.asarray(entry).dtype == bool and np.ndim(entry):
            for size, positions in zip(np.shape(entry), np.nonzero(entry)):
                mask_sizes[len(arrays)] = size
                entries.append(ARRAY)
                arrays.append(constant(positions))
        elif isinstance(entry, (float, np.floating)):
            raise OptionError(f"an index must be an integer, but got {entry!r}")
        else:
            entries.append(ARRAY)
            arrays.append(as_indices(entry))
    if entries.count(...) > 1:
        raise OptionError("an index may hold one ellipsis")
    for place, part in by_sizes.items():
        before, after = ([entry for entry in side if entry is not None] for side in (entries[:place], entries[place:]))
        x = SliceBySizes(x, -len(after) if ... in before else len(before), part.start, part.stop, part.step)
    return Index(x, entries, arrays, mask_sizes)
