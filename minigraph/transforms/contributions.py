"""What the reverse sweep does to each gradient, so that no op's rule has to.

It sums back what was broadcast. And behind an op that leaves elements out, such as `where`, `maximum` or a slice, a
mask travels with the gradient. Those elements then give exactly 0, where 0 times an infinite slope would be NaN.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import reduce
from operator import add, or_

from minigraph.graph.dtypes import BOOL
from minigraph.graph.errors import ShapeError
from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.shapes import check_stretches, might_stretch
from minigraph.ops.bits import Not
from minigraph.ops.broadcast import Broadcast, BroadcastLike, SameShape, Unbroadcast, misfit, ones_like
from minigraph.ops.elementwise import Elementwise, astype
from minigraph.ops.logic import Where
from minigraph.transforms.rules import written_at

Mask = Node | None  # not 0 for the elements that count; None stands for all


class Selected(Where):
    """A gradient, with 0 for the elements that the output does not depend on."""


def contribution(op: Op, index: int, gradient: Node, selected: Mask = None) -> Node:
    """From what the rule of `op` gave for one input."""
    source = op.inputs[index]
    if not may_be_stretched(op, source) and written_at(op, "gradient"):
        _check_fit(op, gradient, source)
    if selected is not None and _may_make_nan(op):
        gradient = Selected(selected, gradient, 0)
    return astype(Unbroadcast(gradient, source) if may_be_stretched(op, source) else gradient, source.dtype)


def _check_fit(op: Op, gradient: Node, source: Node) -> None:
    """Here, or the next op of the sweep would get the blame."""
    if gradient.shape is not None and source.shape is not None:
        try:
            check_stretches(gradient.shape, source.shape)
        except ShapeError:
            raise misfit(op, gradient, source) from None


def wanting_masks(order: Iterable[Node], needed: Container[Node], inputs_of: Callable[[Node], list[Node]]) -> set[Node]:
    """The nodes from which a mask could reach a slope that may not be finite."""
    found: set[Node] = set()
    for node in order:
        passes_on = isinstance(node, Elementwise) or (isinstance(node, PureOp) and node.moves)
        sources = [x for x in inputs_of(node) if x in needed]
        if sources and (_may_make_nan(node) or (passes_on and not found.isdisjoint(sources))):
            found.add(node)
    return found


def masks_for_inputs(op: Op, selected: Mask, wanting: set[Node]) -> list[Mask]:
    """From the mask for the op's result."""
    masks: list[Mask] = [None] * len(op.inputs)
    if not isinstance(op, PureOp) or wanting.isdisjoint(op.inputs):
        return masks
    if isinstance(op, Elementwise):
        masks = [
            selected if own is None else own if selected is None else _flags(selected) & own for own in op.picked()
        ]
    elif op.moves == "some" or (op.moves and selected is not None):  # the gradient's rule moves a mask just as well
        weights = ones_like(op) if selected is None else BroadcastLike(_flags(selected).astype(op.dtype), op)
        moved = op.gradient(weights)
        masks = moved if op.moves == "every input" else moved[:1] + masks[1:]
    else:
        masks = op.picked()
    return [
        None if mask is None or x not in wanting else _unstretched(mask, op, x) for x, mask in zip(op.inputs, masks)
    ]


def joined_mask(masks: Sequence[Mask]) -> Mask:
    """An element counts if any user selected it."""
    distinct = dict.fromkeys(masks)
    if None in distinct or not distinct or any(isinstance(x, Not) and x.inputs[0] in distinct for x in distinct):
        return None
    nodes = [x for x in distinct if x is not None]
    numbers = [x for x in nodes if x.dtype != BOOL]  # those of many slices are added, which fills one array
    return reduce(or_, [x for x in nodes if x.dtype == BOOL] + ([_flags(reduce(add, numbers))] if numbers else []))


def _flags(mask: Node) -> Node:
    return astype(mask, BOOL)


def _unstretched(mask: Node, op: Op, source: Node) -> Node:
    return Unbroadcast(BroadcastLike(mask, op), source) if may_be_stretched(op, source) else mask


def _may_make_nan(node: Node) -> bool:
    return isinstance(node, Elementwise) and not node.has_finite_slope


def may_be_stretched(op: Op, source: Node) -> bool:
    """Whether `op` might broadcast this input, as far as the shapes known now can tell."""
    if isinstance(op, Elementwise):
        return might_stretch(source.shape, [other.shape for other in op.inputs if other is not source])
    if isinstance(op, Broadcast) and not isinstance(op, SameShape):
        return might_stretch(source.shape, [op.shape])
    return not isinstance(op, PureOp)  # other pure ops sum for themselves; of the rest we cannot know
