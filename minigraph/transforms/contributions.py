"""What the reverse sweep does to each gradient, so that no op's rule has to.

It sums back what was broadcast. And inside a branch of `where`, a mask travels with the gradient, so that the
entries that were not selected give exactly 0.
"""

from functools import reduce
from typing import NamedTuple

from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.shapes import might_stretch
from minigraph.ops.broadcast import Broadcast, BroadcastLike, SameShape, Unbroadcast
from minigraph.ops.elementwise import Elementwise, astype
from minigraph.ops.logic import Not, Or, Where, where


class Contribution(NamedTuple):
    """What one user of a node adds to that node's gradient."""

    gradient: Node
    selected: Node | None = None  # inside a branch of `where`: true for the entries that count


def contribution(op: Op, index: int, gradient: Node, selected: Node | None) -> Contribution:
    """From what the rule of `op` gave for one input."""
    source = op.inputs[index]
    if selected is not None:  # the gradient coming in was 0 there, but 0 times an infinite slope is NaN
        gradient = where(selected, gradient, 0)
    if isinstance(op, Where):
        branch = op.inputs[0] if index == 1 else ~op.inputs[0]
        selected = branch if selected is None else selected & branch
    if not _is_entrywise(source):
        selected = None
    if may_be_stretched(op, source):
        gradient = Unbroadcast(gradient, source)
        selected = None if selected is None else Unbroadcast(BroadcastLike(selected, op), source)
    return Contribution(astype(gradient, source.dtype), selected)


def still_selected(node: Node, parts: list[Contribution]) -> Node | None:
    """An entry counts if any user selected it. None stands for all entries."""
    masks = dict.fromkeys(part.selected for part in parts)
    if None in masks or not _is_entrywise(node) or any(isinstance(x, Not) and x.inputs[0] in masks for x in masks):
        return None
    return reduce(Or, masks)


def _is_entrywise(node: Node) -> bool:
    return isinstance(node, (Elementwise, Broadcast, Unbroadcast))


def may_be_stretched(op: Op, source: Node) -> bool:
    """Whether `op` might broadcast this input, as far as the shapes known now can tell."""
    if isinstance(op, Elementwise):
        return might_stretch(source.shape, [other.shape for other in op.inputs if other is not source])
    if isinstance(op, Broadcast) and not isinstance(op, SameShape):
        return might_stretch(source.shape, [op.shape])
    return not isinstance(op, PureOp)  # other pure ops sum for themselves; of the rest we cannot know
