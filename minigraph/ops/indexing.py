"""node[key], with NumPy's rules."""

import math
import numbers
from typing import Any

import numpy as np

from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, broadcast
from minigraph.graph.sizes import computed
from minigraph.ops.composite import Composite
from minigraph.ops.gather import as_indices, from_start, take
from minigraph.ops.regions import Region, Slice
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
        count = int(count) if entry.stop is not None and 0 <= entry.stop <= size else count
    return start, step, count


def _slice_of(size: int, *parts: int | None) -> tuple[int, int]:
    chosen = range(*slice(*parts).indices(size))
    return chosen.start, len(chosen)


@numpy_function
def index(x: Node, key: Any) -> Node:
    entries: list[Any] = []
    arrays: list[Node] = []
    mask_sizes: dict[int, int] = {}
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is ...:
            entries.append(entry)
        elif isinstance(entry, slice):
            parts = (entry.start, entry.stop, entry.step)
            entries.append(slice(*(None if n is None else check_integer("a slice's part", n) for n in parts)))
            if entry.step == 0:
                raise OptionError("a slice's step cannot be 0")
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
    return Index(x, entries, arrays, mask_sizes)
