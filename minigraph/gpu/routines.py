"""Launches of the kernels in routines.cu."""

import math
from collections.abc import Callable

from minigraph.compiler.plan import Call
from minigraph.gpu.launch import BLOCK, Launch, Pointer, blocks_for
from minigraph.graph.shapes import normal_axis
from minigraph.graph.sizes import at_least, ceil_divide
from minigraph.ops.gather import FirstEqual, ScatterAdd
from minigraph.ops.reductions import Cumsum
from minigraph.ops.sorting import SmallestFirst
from minigraph.ops.sparse import WeightedScatter
from minigraph.ops.state import UpdateRows
from minigraph.ops.updates import ScatterMax

FIRST_RUN = 256  # positions that are sorted by counting, before runs are merged
GROUP = 32  # items that one thread of a scatter adds up, as in routines.cu


def routines_for(call: Call) -> list[Launch] | None:
    """None for an op that has no routine."""
    routine = ROUTINES.get(type(call.op))
    return None if routine is None else routine(call, [(x.buffer, x.offset) for x in call.reads + call.writes])


def _first_equal(call: Call, pointers: list[Pointer]) -> list[Launch]:
    (count,) = call.op.known_shape
    launches, order = _sort(pointers[0], count, count)
    return [*launches, Launch("mg_first_equal", [pointers[0], order, pointers[1]], [count], blocks_for(count))]


def _cumsum(call: Call, pointers: list[Pointer]) -> list[Launch]:
    assert isinstance(call.op, Cumsum)
    sizes = call.op.known_shape
    axis = normal_axis(call.op.axis, len(sizes))
    length, inner = sizes[axis], math.prod(sizes[axis + 1 :])
    lines = math.prod(sizes) // length
    team = BLOCK if length > at_least(BLOCK, lines) else 1
    return [Launch(f"mg_cumsum_{call.op.dtype}", pointers, [lines, length, inner, team], blocks_for(lines * team))]


def _sort(keys: Pointer, count: int, length: int) -> tuple[list[Launch], Pointer]:
    """Launches that sort the positions in each row of `length` by key, and where in the workspace they leave them."""
    here: Pointer = ("workspace", 0)
    there: Pointer = ("workspace", 8 * count)
    launches = [Launch("mg_sort_runs", [keys, here], [count, length, FIRST_RUN], blocks_for(count), BLOCK, 16 * count)]
    run = FIRST_RUN
    while run < length:
        launches.append(Launch("mg_merge_runs", [keys, here, there], [count, length, run], blocks_for(count)))
        here, there, run = there, here, 2 * run
    return launches, here


def _smallest_first(call: Call, pointers: list[Pointer]) -> list[Launch]:
    (*batch, length), kept = call.reads[0].sizes, call.writes[0].sizes[-1]
    rows = math.prod(batch)
    launches, order = _sort(pointers[0], rows * length, length)
    return [*launches, Launch("mg_keep_first", [order, pointers[1]], [rows, length, kept], blocks_for(rows * kept))]


def _scatter(call: Call, pointers: list[Pointer]) -> list[Launch]:
    assert isinstance(call.op, (ScatterAdd, ScatterMax, WeightedScatter, UpdateRows))
    table = call.writes[0]
    count, width = math.prod(call.reads[1].sizes), math.prod(table.sizes[1:])
    dtype, blocks = table.buffer.dtype, blocks_for(count * width)
    if isinstance(call.op, UpdateRows) and not call.op.adds:
        return [Launch(f"mg_scatter_set_{dtype.itemsize}", [("status", 0), *pointers], [count, width], blocks)]
    launches, order = _sort(pointers[1], count, count)
    values, rows, *others, result = pointers
    words = table.nbytes // 4
    if isinstance(call.op, ScatterMax):
        launches.append(Launch("mg_copy", [others.pop(), result], [words], blocks_for(words)))
    elif not isinstance(call.op, UpdateRows):
        launches.append(Launch("mg_clear", [result], [words], blocks_for(words)))
    name, sorted_bytes = f"mg_scatter_{call.op.combine}_{dtype}", 16 * count
    arguments: list[Pointer] = [("status", 0), values, rows, result, order, ("workspace", sorted_bytes), *others]
    room = sorted_bytes + ceil_divide(count, GROUP) * width * dtype.itemsize
    span = 1
    while span == 1 or span < count:
        blocks = blocks_for(ceil_divide(count, span) * width)
        launches.append(Launch(name, arguments, [count, width, span], blocks, BLOCK, room))
        span *= GROUP
    return launches


ROUTINES: dict[type, Callable[[Call, list[Pointer]], list[Launch]]] = {
    ScatterAdd: _scatter,
    ScatterMax: _scatter,
    WeightedScatter: _scatter,
    UpdateRows: _scatter,
    SmallestFirst: _smallest_first,
    FirstEqual: _first_equal,
    Cumsum: _cumsum,
}
