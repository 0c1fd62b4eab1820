"""Nodes without inputs whose values come from outside: placeholders and constants."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from minigraph.graph import dtypes
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype, as_dtype
from minigraph.graph.errors import OptionError
from minigraph.graph.locks import StateLock
from minigraph.graph.node import Node, PureOp
from minigraph.graph.origin import outside_calls, warn
from minigraph.graph.shapes import Shape, as_shape
from minigraph.graph.sizes import Varying


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise OptionError(f"a name must be a string, but got a {type(name).__name__}")
    return name


class Placeholder(Node):
    """An input, fed at each run."""

    _may_be_unused = False  # a file's input, which its user feeds without knowing whether the outputs need it


def placeholder(name: str, shape: Any = None, dtype: Any = "float32") -> Node:
    """An input. None in a shape is any size, and `shape=None` is any rank."""
    return Placeholder(check_name(name), None if shape is None else as_shape(shape), as_dtype(dtype))


class Part(Placeholder):
    """One of several arrays that are all taken from what is fed for another node, the `whole`."""

    whole: Node

    def _taken_from(self, value: Any) -> Array:
        raise NotImplementedError


def fed_as(node: Node) -> Node:
    """The key of a feed_dict that gives a placeholder its value."""
    return node.whole if isinstance(node, Part) else node


def placeholders_of(key: Node) -> list[Node]:
    """The reverse: none for a node that cannot be fed."""
    return [x for x in (key, *key.inputs) if isinstance(x, Placeholder) and fed_as(x) is key]


class Source(Placeholder):
    """An input that feeds itself, such as a learning rate or a data loader."""

    _advances = False  # whether it has a position that moves with each step

    def __init__(self, name: str, shape: Shape | None, dtype: Dtype, ctx: Device | None = None) -> None:
        super().__init__(name, shape, dtype, ctx)
        self._lock = StateLock()

    def _read(self, group: str, shard: tuple[int, int]) -> Array:
        """The value for this step of a group. `shard` is this process's rank, and the number of ranks."""
        raise NotImplementedError

    def _follow(self, group: str, finished: Array | None) -> None:
        """Move on at the very moment at which a backend's count of finished steps does. None ends that."""


class Constant(Node):
    """A fixed array. One that was given no dtype keeps the numbers in `_exact`, and adapts to the node it meets."""

    def __init__(self, array: Array, exact: Array | None = None) -> None:
        super().__init__(f"{array.item():.6g}" if array.ndim == 0 else "constant", array.shape, array.dtype)
        array.flags.writeable = False
        self._array, self._exact, self._is_from_shapes = array, exact, array.ndim == 0

    @property
    def value(self) -> Array:
        return self._array.copy()


class VaryingNumber(PureOp):
    """A size that changes from run to run, as a scalar. Kernels take it as an argument."""

    setting_names = ("number",)

    def __init__(self, number: int, dtype: Dtype) -> None:
        super().__init__()
        self.number, self.target, self.name = number, dtype, "size"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return self.target

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = int(self.number)


def constant(value: Any, dtype: Any = None) -> Node:
    """A copy of a number or an array as a node. Without a dtype it takes that of the node that it meets."""
    if isinstance(value, Varying):
        natural = dtypes.INT32 if -(2**31) <= value < 2**31 else dtypes.INT64
        return VaryingNumber(value, natural if dtype is None else as_dtype(dtype))
    exact = dtypes.as_numbers(value).copy()
    if dtype is not None:
        return Constant(dtypes.convert(exact, as_dtype(dtype)))
    return Constant(dtypes.convert(exact, _natural_dtype(value, exact)), exact)


def stored_as(value: Any, dtype: Dtype, owner: str) -> Array:
    """As `convert`, with a warning if an integer is rounded."""
    array = dtypes.as_numbers(value)
    if loss := dtypes.rounded_integer(array, dtype):
        warn(f"in {owner}, which is {dtype}, {loss}. Use an integer dtype, or give floats if rounding is harmless")
    return dtypes.convert(array, dtype)


def is_loose(node: Node) -> TypeGuard[Constant]:
    """Whether a node is a constant that was given no dtype."""
    return isinstance(node, Constant) and node._exact is not None


def _natural_dtype(value: Any, array: Array) -> Dtype:
    is_ours = array.dtype in dtypes.ALL or dtypes.is_bfloat16(array.dtype)
    if array.dtype == bool or (isinstance(value, (np.ndarray, np.generic)) and is_ours):
        return as_dtype(array.dtype)
    if array.dtype.kind == "f":
        return dtypes.FLOAT32
    return dtypes.INT32 if fits_int32(array) else dtypes.INT64


def fits_int32(array: Array) -> bool:
    return array.size == 0 or (int(array.min()) >= -(2**31) and int(array.max()) < 2**31)


def as_node(value: Any) -> Node:
    return value if isinstance(value, Node) else constant(value)


def literal(node: Node) -> float | None:
    """The number that a node holds on every run, if it is such a node."""
    if isinstance(node, Constant) and node._array.size == 1:
        return node._array.item()  # type: ignore[no-any-return]
    return None


class Training(Node):
    """True in training mode. Each step replaces it with a constant."""

    def __init__(self) -> None:
        super().__init__("training", (), dtypes.BOOL)
        self._origin = outside_calls(self._origin)  # its name is part of the fingerprints in a checkpoint
