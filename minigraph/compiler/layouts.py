"""Passes that decide where elements lie: views become strides, and copies are added where one is needed."""

import math
from collections.abc import Sequence
from functools import cache

from minigraph.compiler.plan import Call, Routine, Target
from minigraph.graph.leaves import VaryingNumber
from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.shapes import Shape, Sizes, c_strides
from minigraph.graph.traversal import operands, rewrite
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.elementwise import Elementwise, Identity
from minigraph.ops.gather import Gather
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Reduce
from minigraph.ops.regions import Assemble
from minigraph.ops.size import Iota
from minigraph.ops.state import Assign, Update
from minigraph.ops.views import Layout, View


class Strided(PureOp):
    """Any chain of views, as strides into an array that is stored in C order."""

    setting_names = ("layout",)

    def __init__(self, base: Node, sizes: Sizes, layout: Layout) -> None:
        super().__init__(base)
        self.sizes, self.layout = sizes, layout

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.sizes


class Copy(Identity):
    """A node's elements in memory of their own, in C order."""


class Accumulator(Copy):
    """A copy that is never merged with another, since a loop adds to it in place."""

    setting_names = None


def is_fusable(node: Node) -> bool:
    """Whether a node can be part of a generated kernel."""
    if isinstance(node, Elementwise):
        return bool(node.kernel)
    return isinstance(node, (Reduce, Gather, BroadcastTo, Iota, VaryingNumber, Assign))


def base_of(node: Node) -> Node:
    return node.inputs[0] if isinstance(node, Strided) else node


def layout_of(node: Node) -> Layout:
    return node.layout if isinstance(node, Strided) else Layout(c_strides(node.known_shape))


def stretched(sizes: Sizes, strides: Sizes, rank: int) -> Sizes:
    """Strides for reading an array as if it were broadcast to `rank` axes."""
    own = [0 if size == 1 else stride for size, stride in zip(sizes, strides)]
    return tuple([0] * rank + own)[len(own) :]


def collapse(sizes: Sizes, all_strides: Sequence[Sizes]) -> tuple[Sizes, list[Sizes]]:
    """Drop axes of size 1, and join neighbours that every array steps through evenly."""
    joined: list[int] = []
    kept: list[int] = []
    for axis, size in enumerate(sizes):
        if size == 1:
            continue
        if kept and all(strides[kept[-1]] == strides[axis] * size for strides in all_strides):
            joined[-1], kept[-1] = joined[-1] * size, axis
        else:
            joined.append(size)
            kept.append(axis)
    return tuple(joined), [tuple(strides[axis] for axis in kept) for strides in all_strides]


def is_contiguous(node: Node) -> bool:
    return collapse(node.known_shape, [layout_of(node).strides])[1][0] in ((), (1,))


def resolve_views(outputs: Sequence[Node]) -> list[Node]:
    def rule(node: Node) -> Node | None:
        if not isinstance(node, View):
            return None
        source = node.inputs[0]
        small = source.inputs[0] if isinstance(source, BroadcastTo) else source
        strides, offset = layout_of(small)
        base = base_of(small)
        layout = node.layout_from(Layout(stretched(small.known_shape, strides, len(source.known_shape)), offset))
        if layout is None:
            base, layout = Copy(source), Layout(c_strides(node.known_shape))
        view = Strided(base, node.known_shape, layout)
        return base if base.shape == view.shape and is_contiguous(view) else view

    return rewrite(outputs, rule, edges=operands)


def add_copies(outputs: Sequence[Node], target: Target) -> list[Node]:
    """Copy what a step cannot read where it lies, and what the caller could not own."""

    @cache
    def copy(x: Node, sizes: Sizes) -> Node:
        return Copy(x if x.shape == sizes else BroadcastTo(x, sizes))

    def readable(op: Op, x: Node) -> Node:
        if isinstance(op, Matmul) and not _has_even_batch(op, x, target):
            return copy(x, (*op.known_shape[:-2], *x.known_shape[-2:]))
        return x if _can_read(op, x) else copy(x, x.known_shape)

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Op):
            return None
        values = [readable(node, x) for x in node.value_inputs]
        return None if values == node.value_inputs else node.with_inputs(values + node.inputs[len(values) :])

    results: list[Node] = []
    owned: set[Node] = set()
    for node in rewrite(outputs, rule, edges=operands):
        base = base_of(node)
        whole = (
            is_contiguous(node)
            and layout_of(node).offset == 0
            and math.prod(node.known_shape) == math.prod(base.known_shape)
        )
        if not isinstance(node, Update) and not (whole and isinstance(base, Op) and base not in owned):
            node = base = Copy(node)
        owned.add(base)
        results.append(node)
    return results


def _can_read(op: Op, x: Node) -> bool:
    if isinstance(op, Update) and isinstance(base_of(x), Variable):
        return False  # another update might change it first
    if isinstance(op, Matmul):
        return blas_form(x.known_shape, layout_of(x).strides) is not None
    if isinstance(op, Routine) and op.can_read(x.known_shape, layout_of(x).strides):
        return True
    return is_fusable(op) or isinstance(op, (Strided, Assemble)) or is_contiguous(x)


def _has_even_batch(op: Op, x: Node, target: Target) -> bool:
    """Whether the backend can step through a matrix product's batch in this operand."""
    strides = stretched(x.known_shape, layout_of(x).strides, len(op.known_shape))[:-2]
    few = sum(size != 1 for size in op.known_shape[:-2]) <= target.matmul_batch_axes
    return all(stride >= 0 for stride in strides) and (few or len(collapse(op.known_shape[:-2], [strides])[0]) <= 1)


def blas_form(sizes: Sizes, strides: Sizes) -> tuple[bool, int] | None:
    """Whether BLAS must read a matrix as transposed, and its leading dimension. None if it cannot read it."""
    (rows, columns), (down, across) = sizes[-2:], strides[-2:]
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return False, columns if rows == 1 else down
    if (rows == 1 or down == 1) and (columns == 1 or across >= rows):
        return True, rows if columns == 1 else across
    return None


def product_batch(call: Call) -> tuple[Sizes, list[Sizes]]:
    """A matrix product's batch in as few axes as possible, and each operand's strides along them."""
    batch = call.writes[0].sizes[:-2]
    return collapse(batch, [stretched(x.sizes, x.strides, len(batch) + 2)[:-2] for x in call.reads])
