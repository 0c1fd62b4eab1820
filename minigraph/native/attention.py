"""Attention as the routines of attention.c, which never hold all of the scores."""

import math
from typing import Any, cast

from minigraph.compiler.layouts import stretched
from minigraph.compiler.plan import Call, Routine
from minigraph.graph.dtypes import FLOAT32, is_float, working_dtype
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.graph.shapes import Shape, Sizes
from minigraph.graph.sizes import ceil_divide, computed
from minigraph.native import structs
from minigraph.native.launch import Launch, Machine, launch_of
from minigraph.native.library import get_num_threads
from minigraph.ops.attention import Attention
from minigraph.ops.broadcast import Unbroadcast, broadcast_to
from minigraph.ops.elementwise import widen
from minigraph.ops.logic import where
from minigraph.ops.views import Transpose, swapaxes

QUERIES = 64  # in a block, as in attention.c
MIN_QUERIES = 24  # fewer would leave most of a block idle, and their scores are small anyway


class Attend(Routine):
    """Takes q, k, v and perhaps a mask to add, as (outer, heads, time, width)."""

    setting_names = ("causal", "has_mask", "interleaves")

    def __init__(self, op: Attention, *inputs: Node) -> None:
        super().__init__(*inputs)
        self.causal, self.has_mask = op.causal, len(op.inputs) > 3
        # Heads that were split off a wider line will be joined again, which is free if the results have time first.
        self.interleaves = isinstance(op.inputs[0], Transpose)

    def _laid_out(self, shape: Shape) -> Shape:
        outer, heads, time, width = shape
        return (outer, time, heads, width) if self.interleaves else shape

    def with_heads_first(self, result: Node) -> Node:
        return swapaxes(result, 1, 2) if self.interleaves else result

    def infer_shape(self, input_shapes: list[Shape]) -> Any:
        return self._laid_out((*input_shapes[0][:3], input_shapes[2][3]))

    def can_read(self, sizes: Sizes, strides: Sizes) -> bool:
        return strides[-1] == 1

    def part_count(self, wanted_tasks: int) -> int:
        """How many tasks share a head. Each copies all of its keys."""
        outer, heads, queries, _ = self.inputs[0].known_shape
        return cast(int, computed(_part_count, outer * heads, queries, wanted_tasks))


class AttendBack(MultiOp, Attend):
    """Also takes the gradient by the result. Gives that by q, and for each part those by k and v."""

    result_count = 3

    def infer_shape(self, input_shapes: list[Shape]) -> Any:
        q, k, v = map(self._laid_out, input_shapes[:3])
        parts = self.part_count(max(8, get_num_threads()))  # as few as will do, since each takes memory
        return [q, (parts, *k), (parts, *v)]


def _part_count(heads: int, queries: int, wanted_tasks: int) -> int:
    return max(1, min(ceil_divide(wanted_tasks, heads), queries // (2 * QUERIES)))


def suits(op: Attention) -> bool:
    return working_dtype(op.dtype) == FLOAT32 and op.known_shape[-2] >= MIN_QUERIES


def _as_heads(x: Node, batch: Sizes) -> Node:
    matrix = x.known_shape[-2:]
    return broadcast_to(widen(x), (*batch, *matrix)).reshape(math.prod(batch[:-1]), (1, *batch)[-1], *matrix)


def _mask_to_add(mask: Node, batch: Sizes) -> Node:
    """It keeps its axes of size 1, or a mask of the padding would take as much memory as the scores."""
    sizes = (1,) * (len(batch) + 2 - len(mask.known_shape)) + mask.known_shape
    added = (mask if is_float(mask.dtype) else where(mask, 0.0, -math.inf)).astype(FLOAT32).reshape(sizes)
    is_shared = all(size == 1 for size in sizes[:-3])
    return _as_heads(added, sizes[:-2] if is_shared else (*batch[:-1], sizes[-3]))


def _inputs(op: Attention) -> list[Node]:
    batch, mask = op.known_shape[:-2], op.small_mask
    return [_as_heads(x, batch) for x in op.inputs[:3]] + ([] if mask is None else [_mask_to_add(mask, batch)])


def value(op: Attention) -> Node:
    routine = Attend(op, *_inputs(op))
    return routine.with_heads_first(routine.astype(op.dtype)).reshape(op.shape)


def gradient(op: Attention, index: int, output_grad: Node) -> Node:
    """The three gradients come from equal ops, which are merged."""
    x = op.inputs[index]
    routine = AttendBack(op, *_inputs(op), _as_heads(output_grad, op.known_shape[:-2]))
    found = routine.with_heads_first(routine.result(index).sum(0) if index else routine.result(0))
    whole = found.reshape(*op.known_shape[:-2], *x.known_shape[-2:])
    return Unbroadcast(whole, x).astype(x.dtype)


def launches(call: Call, machine: Machine) -> list[Launch]:
    op = call.op
    assert isinstance(op, Attend)
    (outer, heads, queries, width), (keys, value_width) = call.reads[0].sizes, call.reads[2].sizes[2:]
    forms = [structs.Heads(*stretched(x.sizes, x.strides, 4)[:3]) for x in call.reads]
    struct = structs.Attention(
        outer=outer,
        heads=heads,
        queries=queries,
        keys=keys,
        width=width,
        value_width=value_width,
        parts=call.writes[1].sizes[0] if isinstance(op, AttendBack) else op.part_count(max(8, 2 * machine.threads)),
        causal=op.causal,
        has_mask=op.has_mask,
        mask_columns=call.reads[3].sizes[3] if op.has_mask else 0,
        interleaves=op.interleaves,
        q=forms[0],
        k=forms[1],
        v=forms[2],
        mask=forms[2 + op.has_mask],
        output_grad=forms[-1],
    )
    is_back, line = isinstance(op, AttendBack), width + value_width + 32
    floats = (1 + is_back) * (keys + 2 * QUERIES) * line + (1 + is_back + op.has_mask) * QUERIES * keys
    name = "attention.mg_attend_back" if is_back else "attention.mg_attend"
    return [launch_of(name, call, struct, outer * heads * struct.parts, 4 * (floats + keys) + 1024)]
