"""Slicing, gathering and scattering."""

from typing import Any

from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import axis_of, frozen, larger, numbers, positions, rank, shape_of, sizes
from minigraph.onnx.reading.table import TRANSLATIONS, choose, reads, unsupported

TRANSLATIONS.update(Gather=lambda x, indices, *, axis: ops.take(x, indices, axis))


@reads("Slice")
def sliced(x: Node, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None) -> Node:
    starts, ends = sizes(starts, "starts"), sizes(ends, "ends")
    axes = range(len(starts)) if axes is None else numbers(axes, "axes")
    steps = [1] * len(starts) if steps is None else numbers(steps, "steps")
    key = [slice(None)] * rank(x)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and (isinstance(start, Node) or start < -1):
            start = larger(start, -shape_of(x)[axis])  # from before the first element, Python would take nothing
        is_open = not isinstance(end, Node) and (end if step > 0 else -end) >= 2**63 - 1
        key[axis_of(x, axis)] = slice(start, None if is_open else end, step)
    return x[tuple(key)]


def _element_key(x: Node, indices: Node, axis: int) -> tuple[Node, ...]:
    """Along the other axes, each index stays where it is."""
    axis = axis_of(x, axis)
    return tuple(indices if i == axis else positions(size, i, rank(x)) for i, size in enumerate(shape_of(indices)))


def _tuple_key(indices: Node, batch_dims: int = 0) -> tuple[Node, ...]:
    *counts, length = shape_of(indices)
    if isinstance(length, Node):
        raise unsupported("indices whose last size is free")
    batch = (positions(size, i, len(counts)) for i, size in enumerate(counts[:batch_dims]))
    return (*batch, *(indices[..., i] for i in range(length)))


def _updated(x: Node, key: tuple[Node, ...], updates: Node, reduction: str) -> Node:
    at = x.at[key]
    update = choose("reduction", reduction, {"none": at.set, "add": at.add, "max": at.max, "min": at.min})
    return ops.asarray(update(updates))


@reads("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int) -> Node:
    return x[_element_key(x, indices, axis)]


@reads("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    key = _tuple_key(indices, batch_dims)
    return x[key] if key else ops.broadcast_to(x, [*shape_of(indices)[:-1], *shape_of(x)])


@reads("ScatterElements", "Scatter")
def scatter_elements(x: Node, indices: Node, updates: Node, *, axis: int, reduction: str = "none") -> Node:
    return _updated(x, _element_key(x, indices, axis), updates, reduction)


@reads("ScatterND")
def scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    return _updated(x, _tuple_key(indices), updates, reduction)


@reads("OneHot")
def one_hot(indices: Node, depth: Node, values: Node, *, axis: int, version: int) -> Node:
    """An index that is out of range gives a row with no one."""
    (count,) = sizes(depth, "depth")
    count = count.astype("int64") if isinstance(count, Node) else int(count)
    ids = ops.expand_dims(indices.astype("int64"), axis)
    ids = ops.where(ids < 0, ids + count, ids) if version >= 11 else ids
    return ops.where(ops.equal(ids, positions(count, axis_of(ids, axis), rank(ids))), frozen(values)[1], values[0])


@reads("ReverseSequence")
def reverse_sequence(x: Node, lengths: Node, *, batch_axis: int, time_axis: int) -> Node:
    time = positions(shape_of(x)[time_axis], time_axis, rank(x))
    lengths = ops.expand_dims(lengths, [axis for axis in range(rank(x)) if axis != batch_axis])
    return ops.take_along_axis(x, ops.where(time < lengths, lengths - 1 - time, time), time_axis)
