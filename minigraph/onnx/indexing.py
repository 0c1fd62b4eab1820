"""Translations of lookups and of node[key]."""

from minigraph.graph.dtypes import INT64, is_float
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import normal_axis, replaced
from minigraph.onnx.nodes import END, Onnx, integers, lengths, translates
from minigraph.ops.gather import CheckedRows, Embedding, Gather, Take, TakeAlongAxis
from minigraph.ops.indexing import ARRAY, Index, SliceBySizes
from minigraph.ops.joining import stack
from minigraph.ops.views import expand_dims


def _whole(indices: Node) -> Node:
    return indices.astype(INT64) if is_float(indices.dtype) else indices


@translates(Take, Embedding)
def _take(op: Take, x: Node, indices: Node) -> Node:
    return Onnx("Gather", x, _whole(indices), axis=op.axis)


@translates(CheckedRows)
def _unchecked_rows(op: CheckedRows, ids: Node, table: Node) -> Node:
    """ONNX has no operator that refuses a run."""
    return ids.astype(INT64)


@translates(Gather, TakeAlongAxis)
def _take_along_axis(op: Gather | TakeAlongAxis, x: Node, indices: Node) -> Node:
    axis = normal_axis(op.axis, len(x.known_shape))

    def stretched(a: Node, other: Node) -> Node:
        """GatherElements does not broadcast."""
        pairs = zip(replaced(a.known_shape, axis), replaced(other.known_shape, axis))
        if not any(own in (1, None) and theirs != 1 for own, theirs in pairs):
            return a
        return Onnx("Expand", a, integers(replaced(tuple(lengths(other)), axis, 1)))

    return Onnx("GatherElements", stretched(x, indices), stretched(_whole(indices), x), axis=axis)


@translates(Index)
def _index(op: Index, x: Node, *arrays: Node) -> Node:
    """One kind of entry after another: new axes, slices, integers, and arrays."""
    pairs = op._match(x.known_shape)
    entries = [entry for entry, _ in pairs]
    ellipsis, hidden = op.key.index(...), len(pairs) - len(op.key)
    x = expand_dims(x, [i + hidden if i > ellipsis else i for i, entry in enumerate(op.key) if entry is None])
    x = _sliced(x, {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, slice)})
    for axis in reversed(range(len(entries))):
        if isinstance(entries[axis], int):
            x = Onnx("Gather", x, constant(entries.pop(axis), INT64), axis=axis)
    if not arrays:
        return x
    indexed, place = [axis for axis, entry in enumerate(entries) if entry == ARRAY], op._place_of_arrays(pairs)
    if indexed == [place]:
        return Onnx("Gather", x, _whole(arrays[0]), axis=place)
    # GatherND indexes the first axes, and puts the axes of the indices first.
    kept = [axis for axis in range(len(entries)) if axis not in indexed]
    zeros = sum(array.astype(INT64) * 0 for array in arrays)  # in the shape that they all broadcast to
    places = stack([array.astype(INT64) + zeros for array in arrays], -1)
    taken = Onnx("GatherND", Onnx("Transpose", x, perm=indexed + kept), places)
    rank = len(op.known_shape)
    new, old = range(rank - len(kept)), range(rank - len(kept), rank)
    return Onnx("Transpose", taken, perm=[*old[:place], *new, *old[place:]]) if place else taken


@translates(SliceBySizes)
def _slice_by_sizes(op: SliceBySizes, x: Node, *nodes: Node) -> Node:
    given = iter(nodes)
    start, stop = (next(given) if isinstance(end, str) else end for end in op.ends)
    return _sliced(x, {op.axis: slice(start, stop, op.step)})


def _sliced(x: Node, slices: dict[int, slice]) -> Node:
    """Going backwards, ONNX clamps the start differently from NumPy. So such an axis is first reversed as a whole."""
    reversals, cuts = [], []
    for axis, entry in slices.items():
        start, stop, step = entry.start, entry.stop, entry.step or 1
        if step < 0:
            reversals.append((-1, -END - 1, axis, -1))
            start, stop, step = None if start is None else -1 - start, None if stop is None else -1 - stop, -step
        if isinstance(start, Node) or start or stop is not None or step != 1:
            cuts.append((0 if start is None else start, END if stop is None else stop, axis, step))
    for rows in (reversals, cuts):
        if rows:
            x = Onnx("Slice", x, *map(integers, zip(*rows)))
    return x
