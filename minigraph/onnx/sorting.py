"""Translations of sorting and searching."""

import numpy as np

from minigraph.graph.dtypes import BOOL, FLOAT64, INT32, INT64, float_limits, is_float
from minigraph.graph.node import Node
from minigraph.onnx.nodes import Onnx, integers, lengths, translates
from minigraph.ops.arithmetic import minimum
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.control.while_loop import while_loop
from minigraph.ops.elementwise import widen
from minigraph.ops.gather import take
from minigraph.ops.indexing import along
from minigraph.ops.logic import isnan, where
from minigraph.ops.size import size
from minigraph.ops.sorting import Argsort, Searchsorted


@translates(Argsort)
def _argsort(op: Argsort, x: Node) -> Node:
    """TopK keeps the order of ties, but has none for NaN. So NaN takes the place of infinity, which moves down."""
    if op.count == 0:  # which TopK does not take
        return zeros_like(x[along(op.axis, slice(0))], INT64)
    keys = x.astype(INT32) if x.dtype == BOOL else x
    if is_float(x.dtype):
        keys = where(isnan(x), np.inf, minimum(widen(x), float(float_limits(widen(x).dtype).max)))
    count = integers([lengths(x)[op.axis] if op.count is None else op.count])
    positions = Onnx("TopK", keys, count, dtype=INT64, axis=op.axis, largest=int(op.descending))
    positions.unused_results.append(Node("values", None, keys.dtype))
    return positions


@translates(Searchsorted)
def _searchsorted(op: Searchsorted, table: Node, values: Node) -> Node:
    """A binary search. The answer is at least `count`, and at most `span` more."""
    if table.dtype.kind != "i" or values.dtype.kind != "i":
        table, values = table.astype(FLOAT64), values.astype(FLOAT64)
    length = size(table)

    def halved(state: tuple[Node, Node]) -> tuple[Node, Node]:
        count, span = state
        more = count + (span + 1) // 2
        last = take(table, minimum(more, length) - 1, 0)
        is_before = ~((values <= last) | isnan(last)) if op.side == "left" else (last <= values) | isnan(values)
        return where((more <= length) & is_before, more, count), span // 2

    found: Node = while_loop(lambda state: state[1] > 0, halved, (zeros_like(values, INT64), length))[0]
    return found
