"""ONNX's operators as nodes, and the table that translates minigraph's ops to them.

A translation takes an op and its inputs, and returns a node of the same value. That node may be built from
`Onnx` nodes and from simpler ops of minigraph, which are then translated in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from minigraph.graph.dtypes import INT64, Dtype
from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.shapes import Shape
from minigraph.ops.size import size

OPSET = 20  # the first with Gelu
END = 2**63 - 1  # as the bound of a Slice or a Loop: as far as it goes
Length: TypeAlias = int | Node  # a node where the size is free
Translation = TypeVar("Translation", bound=Callable[..., Node])

TABLE: dict[type[Op], Callable[..., Node]] = {}


class Onnx(Node):
    """One ONNX operator. It needs a `shape` only if it feeds an op whose translation asks for one."""

    def __init__(
        self, operator: str, *inputs: Node, shape: Shape | None = None, dtype: Dtype | None = None, **attributes: Any
    ) -> None:
        super().__init__(operator, shape, inputs[0].dtype if dtype is None else dtype)
        self.inputs, self.operator, self.attributes = list(inputs), operator, attributes
        self.unused_results: list[Node] = []  # those that the operator gives before this one


ABSENT = Node("absent", (), INT64)  # an optional input that is left out


def translates(*kinds: type[Op]) -> Callable[[Translation], Translation]:
    def enter(translation: Translation) -> Translation:
        TABLE.update(dict.fromkeys(kinds, translation))
        return translation

    return enter


def refusal(node: Node, reason: str) -> OptionError:
    return OptionError(f"cannot export {describe(node)} to ONNX: {reason}")


def lengths(x: Node) -> list[Length]:
    """The size of each axis."""
    assert x.shape is not None
    return [size(x, axis) if fixed is None else fixed for axis, fixed in enumerate(x.shape)]


def integers(items: Sequence[Length]) -> Node:
    """The int64 vector in which ONNX takes a shape, or a list of axes."""
    if not any(isinstance(item, Node) for item in items):
        return constant(list(items), INT64)
    parts = [
        Onnx("Unsqueeze", item.astype(INT64), integers([0])) if isinstance(item, Node) else integers([item])
        for item in items
    ]
    return Onnx("Concat", *parts, axis=0)


def shape_from(numbers: Sequence[int | None], sizes: Sequence[Node]) -> list[Length]:
    """Undo `split_shape`."""
    nodes = iter(sizes)
    return [next(nodes) if number is None else number for number in numbers]


def arange(start: int, stop: Length) -> Node:
    end = stop.astype(INT64) if isinstance(stop, Node) else constant(stop, INT64)
    return Onnx("Range", constant(start, INT64), end, constant(1, INT64), shape=(None,))


def asserted(holds: Node) -> Node:
    """ONNX has no assertion, but an index out of range is an error. This one is, wherever the check fails."""
    return Onnx("Gather", constant([True]), (~holds).astype(INT64), shape=holds.shape)
