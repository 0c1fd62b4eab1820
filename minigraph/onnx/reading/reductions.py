"""Ops along axes: reductions, running sums, softmax and top-k."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, is_float
from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import axis_of, numbers, positions, rank, shape_of, sizes
from minigraph.onnx.reading.shapes import flatten
from minigraph.onnx.reading.table import TRANSLATIONS, Translation, choose, reads
from minigraph.ops.indexing import along


def lowest(dtype: Any) -> Any:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


def _extreme(is_max: bool, x: Node, axes: Any, keepdims: bool) -> Node:
    if x.dtype == BOOL:
        return (ops.any if is_max else ops.all)(x, axes, keepdims)
    if any(x.known_shape[axis] == 0 for axis in (range(rank(x)) if axes is None else axes)):
        highest = np.inf if is_float(x.dtype) else np.iinfo(x.dtype).max
        return ops.full_like(ops.sum(x, axes, keepdims), lowest(x.dtype) if is_max else highest, x.dtype)
    return (ops.max if is_max else ops.min)(x, axes, keepdims)


def _precise(x: Node) -> Node:
    return x if is_float(x.dtype) else x.astype("float64")


REDUCTIONS: dict[str, Callable[[Node, Any, bool], Node]] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMax": partial(_extreme, True),
    "ReduceMin": partial(_extreme, False),
    "ReduceMean": lambda x, *how: ops.mean(_precise(x), *how),
    "ReduceL1": lambda x, *how: ops.sum(abs(x), *how),
    "ReduceL2": lambda x, *how: ops.sqrt(ops.sum(ops.square(_precise(x)), *how)),
    "ReduceSumSquare": lambda x, *how: ops.sum(ops.square(x), *how),
    "ReduceLogSum": lambda x, *how: ops.log(ops.sum(_precise(x), *how)),
    "ReduceLogSumExp": lambda x, *how: ops.logsumexp(_precise(x), *how),
}


def _reduction(reduce: Callable[[Node, Any, bool], Node]) -> Translation:
    def translate(x: Node, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Node:
        chosen = () if axes is None else tuple(numbers(axes, "axes"))
        return reduce(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))

    return translate


def _search(find: Callable[..., Node]) -> Translation:
    def translate(x: Node, *, axis: int, keepdims: int, select_last_index: int = 0) -> Node:
        if select_last_index:
            return ops.size(x, axis) - 1 - find(ops.flip(x, axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return translate


def _running(accumulate: Callable[..., Node]) -> Translation:
    def translate(x: Node, axis: Any, *, exclusive: int, reverse: int) -> Node:
        (axis,) = numbers(axis, "axis")
        y = accumulate(ops.flip(x, axis) if reverse else x, axis, include_initial=bool(exclusive))
        y = y[along(axis, slice(-1))] if exclusive else y
        return ops.flip(y, axis) if reverse else y

    return translate


def _normalizing(normalize: Callable[[Node, int], Node]) -> Translation:
    def translate(x: Node, *, axis: int, version: int) -> Node:
        if version >= 13 or axis_of(x, axis) == rank(x) - 1:
            return normalize(x, axis)
        return normalize(flatten(x, axis=axis), 1).reshape(shape_of(x))  # older opsets mean all axes from this one on

    return translate


def _hardmax(x: Node, axis: int) -> Node:
    return ops.equal(ops.argmax(x, axis, True), positions(shape_of(x)[axis], axis_of(x, axis), rank(x)))


TRANSLATIONS.update({name: _reduction(reduce) for name, reduce in REDUCTIONS.items()})
TRANSLATIONS.update(
    ArgMax=_search(ops.argmax),
    ArgMin=_search(ops.argmin),
    CumSum=_running(ops.cumulative_sum),
    CumProd=_running(ops.cumulative_prod),
    Softmax=_normalizing(ops.softmax),
    LogSoftmax=_normalizing(ops.log_softmax),
    Hardmax=_normalizing(_hardmax),
    GlobalAveragePool=lambda x: ops.mean(x, tuple(range(2, rank(x))), True),
    GlobalMaxPool=lambda x: ops.max(x, tuple(range(2, rank(x))), True),
    GlobalLpPool=lambda x, *, p: ops.sum(abs(x) ** p, tuple(range(2, rank(x))), True) ** (1 / p),
)


@reads("LpNormalization")
def lp_normalization(x: Node, *, axis: int, p: int) -> Node:
    length = ops.linalg.norm(x, choose("p", p, {1: 1, 2: 2}), axis, True)
    return x / ops.where(ops.equal(length, 0), 1, length)


@reads("TopK")
def top_k(x: Node, k: Any = None, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    """Without `sorted` any order will do."""
    (k,) = sizes(k, "k")
    if largest and not isinstance(k, Node):
        return ops.top_k(x, k, axis)
    places = ops.argsort(x, axis, descending=bool(largest))[along(axis, slice(k))]
    return ops.take_along_axis(x, places, axis), places
