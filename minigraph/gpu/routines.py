"""Launches of the kernels in routines.cu."""

import math
from collections.abc import Callable

from minigraph.compiler.plan import Call
from minigraph.gpu.launch import BLOCK, Launch, Pointer, blocks_for
from minigraph.graph.shapes import normal_axis
from minigraph.graph.sizes import at_least
from minigraph.ops.gather import FirstEqual, ScatterAdd
from minigraph.ops.reductions import Cumsum
from minigraph.ops.state import UpdateRows

FIRST_RUN = 256  # positions that are sorted by counting, before runs are merged


def routines_for(call: Call) -> list[Launch] | None:
    """None for an op that has no routine."""
    routine = ROUTINES.get(type(call.op))
    return None if routine is None else routine(call, [(x.buffer, x.offset) for x in call.reads + call.writes])


def _first_equal(call: Call, pointers: list[Pointer]) -> list[Launch]:
    (count,) = call.op.known_shape
    launches, order = _sort(pointers[0], count)
    return [*launches, Launch("mg_first_equal", [pointers[0], order, pointers[1]], [count], blocks_for(count))]


def _cumsum(call: Call, pointers: list[Pointer]) -> list[Launch]:
    assert isinstance(call.op, Cumsum)
    sizes = call.op.known_shape
    axis = normal_axis(call.op.axis, len(sizes))
    length, inner = sizes[axis], math.prod(sizes[axis + 1 :])
    lines = math.prod(sizes) // length
    team = BLOCK if length > at_least(BLOCK, lines) else 1
    return [Launch(f"mg_cumsum_{call.op.dtype}", pointers, [lines, length, inner, team], blocks_for(lines * team))]


def _sort(keys: Pointer, count: int) -> tuple[list[Launch], Pointer]:
    """Launches that sort the positions by key, and where in the workspace they leave them."""
    here: Pointer = ("workspace", 0)
    there: Pointer = ("workspace", 8 * count)
    launches = [Launch("mg_sort_runs", [keys, here], [count, FIRST_RUN], blocks_for(count), BLOCK, 16 * count)]
    run = FIRST_RUN
    while run < count:
        launches.append(Launch("mg_merge_runs", [keys, here, there], [count, run], blocks_for(count)))
        here, there, run = there, here, 2 * run
    return launches, here


def _scatter(call: Call, pointers: list[Pointer]) -> list[Launch]:
    table = call.writes[0]
    count, width = math.prod(call.reads[1].sizes), math.prod(table.sizes[1:])
    dtype, blocks = table.buffer.dtype, blocks_for(count * width)
    if isinstance(call.op, UpdateRows) and not call.op.adds:
        return [Launch(f"mg_scatter_set_{dtype.itemsize}", [("flag", 0), *pointers], [count, width], blocks)]
    launches, order = _sort(pointers[1], count)
    if isinstance(call.op, ScatterAdd):
        words = table.nbytes // 4
        launches.append(Launch("mg_clear", pointers[2:], [words], blocks_for(words)))
    return [*launches, Launch(f"mg_scatter_add_{dtype}", [("flag", 0), *pointers, order], [count, width], blocks)]


ROUTINES: dict[type, Callable[[Call, list[Pointer]], list[Launch]]] = {
    ScatterAdd: _scatter,
    UpdateRows: _scatter,
    FirstEqual: _first_equal,
    Cumsum: _cumsum,
}
