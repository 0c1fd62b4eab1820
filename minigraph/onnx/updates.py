"""Translations of `x.at`, sums by segment and sparse products, which all scatter."""

from minigraph.graph.dtypes import INT64
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import Length, Onnx, arange, asserted, lengths, shape_from, translates
from minigraph.ops.broadcast import BroadcastLike, broadcast_to
from minigraph.ops.elementwise import widen
from minigraph.ops.gather import summable, take
from minigraph.ops.indexing import Index
from minigraph.ops.joining import concatenate
from minigraph.ops.logic import equal, where
from minigraph.ops.rounding import floor
from minigraph.ops.size import size
from minigraph.ops.sparse import SparseMatmul
from minigraph.ops.updates import Places, SegmentSum, Updated
from minigraph.ops.views import expand_dims


def _scattered(old: Node, rows: Node, new: Node, reduction: str) -> Node:
    """Row rows[i] of `old` is combined with new[i]."""
    places = BroadcastLike(expand_dims(rows, range(1, len(new.known_shape))), new) if new.ndim != 1 else rows
    return Onnx("ScatterElements", old, places, new, shape=old.shape, reduction=reduction)


def _summed(values: Node, rows: Node, count: Length) -> Node:
    values = summable(values)
    return _scattered(broadcast_to(constant(0, values.dtype), [count, *lengths(values)[1:]]), rows, values, "add")


@translates(Places)
def _places(op: Op, x: Node) -> Node:
    return arange(0, size(x)).reshape(lengths(x))


@translates(Updated)
def _updated(op: Updated, x: Node, values: Node, places: Node) -> Node:
    may_repeat = not isinstance(places, Index) or len(places.inputs) > 1
    old, new, places = (each.reshape(-1) for each in (x, BroadcastLike(values, places), places))
    if op.how != "set":
        result = _scattered(summable(old), places, summable(new), op.how).astype(op.dtype)
    elif may_repeat:  # ONNX does not say which value wins
        winners = _scattered(arange(0, size(old)), places, size(old) + arange(0, size(new)), "max")
        result = take(concatenate([old, new]), winners, 0)
    else:
        result = _scattered(old, places, new, "none")
    return result.reshape(lengths(x))


@translates(SegmentSum)
def _segment_sum(op: SegmentSum, x: Node, ids: Node, *sizes: Node) -> Node:
    rank, (count,) = len(ids.known_shape), shape_from(op.numbers, sizes)
    rows = where(asserted((ids >= 0) & equal(ids, floor(ids))), ids, 0).astype(INT64).reshape(-1)
    return _summed(x.reshape(size(ids), *lengths(x)[rank:]), rows, count).astype(op.dtype)


@translates(SparseMatmul)
def _sparse_matmul(op: Op, values: Node, places: Node, extent: Node, x: Node) -> Node:
    wide = widen(x)
    weights = expand_dims(values.astype(wide.dtype), range(1, len(x.known_shape)))
    return _summed(weights * take(wide, places[1], 0), places[0], lengths(extent)[0]).astype(op.dtype)
