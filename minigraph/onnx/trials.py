"""Trying an op at other sizes, to learn what depends on the free ones. Nothing is computed."""

from collections.abc import Sequence
from typing import TypeAlias

from minigraph.graph.function import parameter_like
from minigraph.graph.node import AnyOp, Node, Op
from minigraph.graph.shapes import replaced

FreeAxis: TypeAlias = tuple[Node, int]


def free_axes(op: Op) -> list[FreeAxis]:
    return [(x, axis) for x in dict.fromkeys(op.inputs) for axis, size in enumerate(x.shape or ()) if size is None]


def with_size(op: AnyOp, axes: Sequence[FreeAxis], size: int) -> AnyOp:
    """The op on stand-ins for its inputs, in which these axes have a fixed size."""
    stand_ins: dict[Node, Node] = {}
    for x, axis in axes:
        stand_ins[x] = parameter_like(x, replaced(stand_ins.get(x, x).known_shape, axis, size))
    return op.with_inputs([stand_ins.get(x, x) for x in op.inputs])
