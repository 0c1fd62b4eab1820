"""Arrays that are made from sizes and numbers. A size may be a node made from `size`."""

from functools import reduce
from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT32, FLOAT64, as_dtype, is_float
from minigraph.graph.errors import OptionError, check_choice, check_integer
from minigraph.graph.leaves import as_node, constant, literal
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.ops.arithmetic import maximum
from minigraph.ops.broadcast import BroadcastLike, broadcast_to, zeros_like
from minigraph.ops.control.loop import Positions
from minigraph.ops.elementwise import astype, in_dtype, promote
from minigraph.ops.logic import equal, where
from minigraph.ops.rounding import ceil
from minigraph.ops.size import Size, size
from minigraph.ops.views import expand_dims


def asarray(obj: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Node:
    """A node as it is, and anything else as a constant."""
    if copy is False and not isinstance(obj, Node):
        raise OptionError("a constant holds a copy of its array, so copy=False cannot be met: feed a placeholder")
    return in_dtype(obj, dtype) if isinstance(obj, Node) else constant(obj, dtype)


def from_dlpack(x: Any, *, device: Any = None, copy: bool | None = None) -> Node:
    return asarray(np.from_dlpack(x), copy=copy)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Node:
    return broadcast_to(asarray(fill_value, dtype), shape)


@numpy_function
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Node:
    x = as_node(x)
    return BroadcastLike(asarray(fill_value, x.dtype if dtype is None else dtype), x)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Node:
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Node:
    return full(shape, 1.0, dtype)


def _count_to(count: Any) -> Node:
    return Positions(zeros((count,)))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Node:
    """start, start + step, ... up to, but without, stop."""
    if literal(as_node(step)) == 0:
        raise OptionError("the step of arange cannot be 0")
    if stop is None and isinstance(start, Size) and literal(as_node(step)) == 1:  # known to be that very size
        return _count_to(start).astype(start.dtype if dtype is None else dtype)
    ends = (0, start, step) if stop is None else (start, stop, step)
    natural = promote(*ends, keep_integers=True)[0].dtype
    first, last, step = (astype(x, FLOAT64 if is_float(natural) else "int64") for x in ends)
    count = ceil((last - first) / step).astype("int64") if is_float(natural) else -((first - last) // step)
    return astype(first + step * _count_to(maximum(count, 0)).astype(step.dtype), natural if dtype is None else dtype)


@numpy_function
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Node:
    """The ends may be nodes of any shape, which then follows the new first axis."""
    first, last = astype(start, FLOAT64), astype(stop, FLOAT64)
    at = expand_dims(_count_to(num), range(1, 1 + ((first + last).ndim or 0)))
    steps = maximum(as_node(num) - 1, 1) if endpoint else num
    values = where(equal(at, steps), last, first + at * ((last - first) / steps))
    return values.astype(promote(start, stop)[0].dtype if dtype is None else dtype)


def _offsets(rows: Any, columns: Any) -> Node:
    """The number of the diagonal that each element of a matrix lies on."""
    return _count_to(columns) - expand_dims(_count_to(rows), 1)


def eye(n_rows: Any, n_cols: Any = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Node:
    is_one = equal(_offsets(n_rows, n_rows if n_cols is None else n_cols), check_integer("k", k))
    return is_one.astype(FLOAT32 if dtype is None else as_dtype(dtype))


@numpy_function
def tril(x: Any, k: Any = 0) -> Node:
    """Zeros above diagonal k of the last two axes. k may be a node."""
    x = as_node(x)
    return where(_offsets(size(x, -2), size(x, -1)) <= k, x, constant(0, x.dtype))


@numpy_function
def triu(x: Any, k: Any = 0) -> Node:
    x = as_node(x)
    return where(_offsets(size(x, -2), size(x, -1)) >= k, x, constant(0, x.dtype))


@numpy_function
def broadcast_arrays(*arrays: Any) -> list[Node]:
    nodes = list(map(as_node, arrays))
    like = reduce(lambda so_far, x: so_far | zeros_like(x, bool), nodes, constant(False))
    return [BroadcastLike(x, like) for x in nodes]


@numpy_function
def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Node]:
    axes = list(range(len(arrays)))
    if check_choice("indexing", indexing, ["xy", "ij"]) == "xy":
        axes[:2] = axes[:2][::-1]
    lines = (expand_dims(as_node(x).reshape(-1), [i for i in axes if i != own]) for x, own in zip(arrays, axes))
    return broadcast_arrays(*lines)
