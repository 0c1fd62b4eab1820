"""What is known of a value before anything is fed.

ONNX computes shapes as tensors, and minigraph wants a list whose entries are numbers or scalar nodes made from `size`.
So beside the node for such a tensor, its entries are kept.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import Constant, Placeholder
from minigraph.graph.node import Node
from minigraph.graph.traversal import operands, topological_order
from minigraph.graph.variable import Variable
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.table import unsupported
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.size import Size

_entries: WeakKeyDictionary[Node, list[Any]] = WeakKeyDictionary()


class AreSettings(Exception):
    """These initializers decide a shape, so the graph must be read again with them as constants."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


def from_entries(entries: Sequence[Any], shape: Sequence[int], dtype: Any) -> Node:
    entries = [x.value.item() if isinstance(x, Constant) else x for x in entries]
    if not any(isinstance(x, Node) for x in entries):
        return ops.constant(np.array(entries, dtype).reshape(shape), dtype)
    if not shape:
        return ops.astype(entries[0], dtype)
    node = ops.stack([ops.asarray(x, dtype) for x in entries])
    node = node if len(shape) == 1 else node.reshape(shape)
    _entries[node] = entries
    return node


def entries_of(x: Node) -> list[Any] | None:
    """In C order. None unless shapes and constants alone decide them."""
    if isinstance(x, Constant):
        return list(x.value.ravel().tolist())
    if x.shape == ():
        return [x] if all(map(_is_arithmetic_on_sizes, topological_order([x], _scalar_operands))) else None
    return _entries.get(x)


def _is_arithmetic_on_sizes(x: Node) -> bool:
    """What a size of `reshape` may be made of, comparisons included."""
    return x.shape == () and isinstance(x, (Constant, Size, Elementwise))


def _scalar_operands(x: Node) -> Sequence[Node]:
    return operands(x) if _is_arithmetic_on_sizes(x) else []


def sizes(x: Any, what: str) -> list[Any]:
    """An input or an attribute that decides a shape, as numbers and scalar nodes."""
    if not isinstance(x, Node):
        return list(x) if isinstance(x, list) else [x]
    if (entries := [] if x.shape == (0,) else entries_of(x)) is not None:
        return entries
    sources = topological_order([x], operands)
    if fed := [node.name for node in sources if type(node) is Placeholder]:
        advice = ", ".join(f"{name!r}: ..." for name in fed)
        raise unsupported(
            f"a fed value that decides {what!r}, which must be known when the graph is built. "
            f"If it never changes, give it to load, as constants={{{advice}}}"
        )
    if weights := {node.name for node in sources if isinstance(node, Variable)}:
        raise AreSettings(weights)
    if x._traced_in is not None or any(isinstance(node, Size) for node in sources):
        raise unsupported(f"computing {what!r} from a loop's values, or from free sizes by more than arithmetic")
    return list(ops.evaluate(x).ravel().tolist())


def numbers(x: Any, what: str) -> list[Any]:
    """The same, for what cannot follow a free size either, such as an axis."""
    entries = sizes(x, what)
    if any(isinstance(entry, Node) for entry in entries):
        raise unsupported(f"a free size that decides {what!r}")
    return entries


def is_true(x: Node) -> bool:
    return isinstance(x, Constant) and bool(x.value.all())


def frozen(x: Node) -> Node:
    """For an input that sets an op up, or is a statistic: the variables that it is made from are not trained."""
    sources = topological_order([x], operands)
    if not any(isinstance(node, Placeholder) for node in sources) and x._traced_in is None:
        for variable in (node for node in sources if isinstance(node, Variable)):
            variable.trainable = False
    return x


def constant(array: Array) -> Node:
    return ops.constant(array, array.dtype)


def rank(x: Node) -> int:
    if x.ndim is None:
        raise unsupported("an input whose number of axes is unknown")
    return x.ndim


def axis_of(x: Node, axis: int, extra: int = 0) -> int:
    """Counted from the start. With `extra`, it may be the place after the last axis."""
    if not -rank(x) <= axis < rank(x) + extra:
        raise ShapeError(f"axis {axis} is out of range for the shape {x.shape}")
    return axis + rank(x) if axis < 0 else axis


def shape_of(x: Node) -> list[Any]:
    return [ops.size(x, axis) if x.known_shape[axis] is None else int(x.known_shape[axis]) for axis in range(rank(x))]


def product(entries: Sequence[Any]) -> Any:
    return entries[0] * product(entries[1:]) if len(entries) > 1 else entries[0] if entries else 1


def larger(a: Any, b: Any) -> Any:
    return ops.maximum(a, b) if isinstance(a, Node) or isinstance(b, Node) else max(a, b)


def smaller(a: Any, b: Any) -> Any:
    return ops.minimum(a, b) if isinstance(a, Node) or isinstance(b, Node) else min(a, b)


def is_number(entry: Any, number: float) -> bool:
    return not isinstance(entry, Node) and entry == number


def positions(count: Any, axis: int, ndim: int) -> Node:
    """0 to count − 1 along one axis of `ndim`."""
    return ops.expand_dims(ops.arange(count, dtype="int64"), [i for i in range(ndim) if i != axis])
