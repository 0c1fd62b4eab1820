"""Ops along axes: reductions, running sums, softmax and top-k."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import minigraph as mg
from minigraph.graph.dtypes import BOOL, is_float
from minigraph.graph.node import Node
from minigraph.onnx.reading.known import axis_of, numbers, positions, rank, shape_of, sizes
from minigraph.onnx.reading.shapes import flatten
from minigraph.onnx.reading.table import TRANSLATIONS, Translation, choose, reads
from minigraph.ops import statistics
from minigraph.ops.indexing import along


def lowest(dtype: Any) -> Any:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


def _extreme(is_max: bool, x: Node, axes: Any, keepdims: bool) -> Node:
    if x.dtype == BOOL:
        return (statistics.any if is_max else statistics.all)(x, axes, keepdims)
    if any(x.known_shape[axis] == 0 for axis in (range(rank(x)) if axes is None else axes)):
        highest = np.inf if is_float(x.dtype) else np.iinfo(x.dtype).max
        return mg.full_like(mg.sum(x, axes, keepdims), lowest(x.dtype) if is_max else highest, x.dtype)
    return (mg.max if is_max else mg.min)(x, axes, keepdims)


def _precise(x: Node) -> Node:
    return x if is_float(x.dtype) else x.astype("float64")


REDUCTIONS: dict[str, Callable[[Node, Any, bool], Node]] = {
    "ReduceSum": mg.sum,
    "ReduceProd": mg.prod,
    "ReduceMax": partial(_extreme, True),
    "ReduceMin": partial(_extreme, False),
    "ReduceMean": lambda x, *how: mg.mean(_precise(x), *how),
    "ReduceL1": lambda x, *how: mg.sum(abs(x), *how),
    "ReduceL2": lambda x, *how: mg.sqrt(mg.sum(mg.square(_precise(x)), *how)),
    "ReduceSumSquare": lambda x, *how: mg.sum(mg.square(x), *how),
    "ReduceLogSum": lambda x, *how: mg.log(mg.sum(_precise(x), *how)),
    "ReduceLogSumExp": lambda x, *how: mg.logsumexp(_precise(x), *how),
}


def _reduction(reduce: Callable[[Node, Any, bool], Node]) -> Translation:
    def translate(x: Node, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Node:
        chosen = () if axes is None else tuple(numbers(axes, "axes"))
        return reduce(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))

    return translate


def _search(find: Callable[..., Node]) -> Translation:
    def translate(x: Node, *, axis: int, keepdims: int, select_last_index: int = 0) -> Node:
        if select_last_index:
            return mg.size(x, axis) - 1 - find(mg.flip(x, axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return translate


def _running(accumulate: Callable[..., Node]) -> Translation:
    def translate(x: Node, axis: Any, *, exclusive: int, reverse: int) -> Node:
        (axis,) = numbers(axis, "axis")
        y = accumulate(mg.flip(x, axis) if reverse else x, axis, include_initial=bool(exclusive))
        y = y[along(axis, slice(-1))] if exclusive else y
        return mg.flip(y, axis) if reverse else y

    return translate


def _normalizing(normalize: Callable[[Node, int], Node]) -> Translation:
    def translate(x: Node, *, axis: int, version: int) -> Node:
        if version >= 13 or axis_of(x, axis) == rank(x) - 1:
            return normalize(x, axis)
        return normalize(flatten(x, axis=axis), 1).reshape(shape_of(x))  # older opsets mean all axes from this one on

    return translate


def _hardmax(x: Node, axis: int) -> Node:
    return mg.equal(mg.argmax(x, axis, True), positions(shape_of(x)[axis], axis_of(x, axis), rank(x)))


TRANSLATIONS.update({name: _reduction(reduce) for name, reduce in REDUCTIONS.items()})
TRANSLATIONS.update(
    ArgMax=_search(mg.argmax),
    ArgMin=_search(mg.argmin),
    CumSum=_running(mg.cumulative_sum),
    CumProd=_running(mg.cumulative_prod),
    Softmax=_normalizing(mg.softmax),
    LogSoftmax=_normalizing(mg.log_softmax),
    Hardmax=_normalizing(_hardmax),
    GlobalAveragePool=lambda x: mg.mean(x, tuple(range(2, rank(x))), True),
    GlobalMaxPool=lambda x: mg.max(x, tuple(range(2, rank(x))), True),
    GlobalLpPool=lambda x, *, p: mg.sum(abs(x) ** p, tuple(range(2, rank(x))), True) ** (1 / p),
)


@reads("LpNormalization")
def lp_normalization(x: Node, *, axis: int, p: int) -> Node:
    length = mg.linalg.norm(x, choose("p", p, {1: 1, 2: 2}), axis, True)
    return x / mg.where(mg.equal(length, 0), 1, length)


@reads("TopK")
def top_k(x: Node, k: Any = None, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    """Without `sorted` any order will do."""
    (k,) = sizes(k, "k")
    if largest and not isinstance(k, Node):
        return mg.top_k(x, k, axis)
    places = mg.argsort(x, axis, descending=bool(largest))[along(axis, slice(k))]
    return mg.take_along_axis(x, places, axis), places
