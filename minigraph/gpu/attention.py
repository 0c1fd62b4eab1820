"""Attention in tiles of heads or of queries, so that its memory is linear in the length.

A tile has all the keys of its queries, so it is the ordinary formula. The gradient computes its scores again.
"""

import math
from typing import Any
from weakref import WeakValueDictionary

from minigraph.gpu.tiles import Cut, cuts, indices, is_worth_tiling, read
from minigraph.graph.dtypes import INT64, working_dtype
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, PureOp
from minigraph.graph.results import Bundle, MultiOp
from minigraph.graph.shapes import Shape, c_strides
from minigraph.ops.arithmetic import minimum
from minigraph.ops.attention import Attention, attend
from minigraph.ops.broadcast import BroadcastTo, Unbroadcast
from minigraph.ops.composite import Gradient
from minigraph.ops.control.loop import Output
from minigraph.ops.elementwise import widen
from minigraph.transforms.reverse import sweep


def own_form(node: Node) -> Node | None:
    if type(node) is Attention:
        return _Tiled(node).value() if _is_large(node) else None
    if type(node) is Gradient and type(node.op) is Attention and node.index < 3:  # that by a mask keeps its formula
        op = node.op.with_inputs(node.inputs[:-1])
        if _is_large(op):
            return _gradients.setdefault((op.causal, *node.inputs), _Gradients(op, node.inputs[-1])).result(node.index)
    return None


def _row_bytes(op: Attention) -> int:
    """Of one query's scores."""
    return op.inputs[1].known_shape[-2] * working_dtype(op.dtype).itemsize


def _is_large(op: Attention) -> bool:
    is_empty = any(0 in x.known_shape for x in op.inputs)
    return not is_empty and is_worth_tiling(math.prod(op.known_shape[:-1]) * _row_bytes(op))


class _Gradients(MultiOp, PureOp):
    """By q, k and v, from one loop."""

    result_count = 3

    def __init__(self, op: Attention, output_grad: Node) -> None:
        PureOp.__init__(self, *op.inputs, output_grad)
        self.op = op

    def infer_shape(self, input_shapes: list[Shape]) -> Any:
        return input_shapes[:3]

    def expand(self, *inputs: Node) -> Node:
        return Bundle(_Tiled(self.op.with_inputs(inputs[:-1])).gradients(inputs[-1]))


# The three gradients are asked for one by one, and no pass merges loops. So they find their common op here.
_gradients: WeakValueDictionary[tuple[Any, ...], _Gradients] = WeakValueDictionary()


class _Tiled:
    """All batch axes together count as the heads. A tile's arrays are (heads, time, width)."""

    def __init__(self, op: Attention) -> None:
        self.op, self.batch = op, op.known_shape[:-2]
        self.q, self.k, self.v = op.inputs[:3]
        self.mask = op.small_mask
        self.heads, self.queries = cuts(math.prod(self.batch), op.known_shape[-2], _row_bytes(op))

    def value(self) -> Node:
        def for_heads(head_tile: Node) -> list[Output]:
            heads, k, v = self._keys(head_tile)

            def for_queries(query_tile: Node) -> list[Output]:
                q, mask, positions = self._queries(heads, query_tile)
                return [Output(attend(q, k, v, mask, positions).astype(self.op.dtype))]

            return list(map(Output, self.queries.loop(for_queries)))

        return self._joined(self.heads.loop(for_heads)[0], self.queries)

    def gradients(self, output_grad: Node) -> list[Node]:
        def for_heads(head_tile: Node) -> list[Output]:
            heads, k, v = self._keys(head_tile)

            def for_queries(query_tile: Node) -> list[Output]:
                q, mask, positions = self._queries(heads, query_tile)
                rows = self.queries.places(query_tile, 1, 3)
                inside = None if self.queries.parts == 1 else rows < constant(self.queries.length, INT64)
                seed = widen(self._lines(output_grad, heads, rows, inside))  # an overhang adds nothing
                given = {x for x in (q, k, v, mask, positions) if x is not None}
                found = sweep([(attend(q, k, v, mask, positions), seed)], [q, k, v], below=given)
                return [Output(found[q]), Output(found[k], is_summed=True), Output(found[v], is_summed=True)]

            return list(map(Output, self.queries.loop(for_queries)))

        keys = Cut(self.k.known_shape[-2], 1, self.k.known_shape[-2])
        whole = map(self._joined, self.heads.loop(for_heads), [self.queries, keys, keys])
        return [Unbroadcast(gradient, x).astype(x.dtype) for gradient, x in zip(whole, self.op.inputs)]

    def _keys(self, tile: Node) -> tuple[list[Node], Node, Node]:
        """The tile's index along each batch axis, and its k and v. An overhang starts again with the first head."""
        flat = self.heads.places(tile, 0, 3)
        axes = zip(c_strides(self.batch), self.batch)
        heads = [flat // constant(stride, INT64) % constant(size, INT64) for stride, size in axes]
        keys = indices(self.k.known_shape[-2], 1, 3)
        return heads, self._for_each_head(self.k, heads, keys), self._for_each_head(self.v, heads, keys)

    def _queries(self, heads: list[Node], tile: Node) -> tuple[Node, Node | None, Node | None]:
        """The tile's q, mask and causal positions. An overhang repeats the last query, and so sees no further key."""
        rows = minimum(self.queries.places(tile, 1, 3), constant(self.queries.length - 1, INT64))
        mask = None if self.mask is None else self._lines(self.mask, heads, rows)
        return self._for_each_head(self.q, heads, rows), mask, rows if self.op.causal else None

    def _lines(self, x: Node, heads: list[Node], rows: Node, inside: Node | None = None) -> Node:
        missing = len(self.batch) + 2 - len(x.known_shape)
        return read(x.reshape((1,) * missing + x.known_shape), [*heads, rows], inside)

    def _for_each_head(self, x: Node, heads: list[Node], rows: Node) -> Node:
        """Also if the heads share x, since each gives it a gradient."""
        sizes = (self.heads.size, rows.known_shape[1], x.known_shape[-1])
        return BroadcastTo(widen(self._lines(x, heads, rows)), sizes)

    def _joined(self, stack: Node, rows: Cut) -> Node:
        """From (tiles of heads, tiles of rows, heads, rows, width). The second axis may be left out if it is 1."""
        (head_tile, head), (row_tile, row) = self.heads.find(0, 3), rows.find(1, 3)
        width = stack.known_shape[-1]
        stack = stack.reshape(self.heads.parts, rows.parts, self.heads.size, rows.size, width)
        return read(stack, [head_tile, row_tile, head, row]).reshape(*self.batch, rows.length, width)
