"""The table from ops to hand-written routines, and the arguments of those in pooling.c and routines.c."""

import math
import operator
from collections.abc import Callable

from minigraph.compiler.plan import Call
from minigraph.graph.shapes import normal_axis
from minigraph.graph.sizes import ceil_divide, computed
from minigraph.native import attention, convolutions, depthwise, products, structs, winograd
from minigraph.native.launch import BYTES_PER_THREAD, MAX_TASKS, Launch, Machine, between, launch_of
from minigraph.ops.gather import FirstEqual, ScatterAdd
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Cumsum
from minigraph.ops.sorting import SmallestFirst
from minigraph.ops.sparse import WeightedScatter
from minigraph.ops.state import UpdateRows
from minigraph.ops.updates import ScatterMax
from minigraph.ops.windows import Conv2d, FilterGradient, MaxPool2d, MaxPoolGradient

SCATTERS = [  # the modes of routines.c
    ("set", ""),
    *(("sum", dtype) for dtype in ("float16", "bfloat16", "float32", "float64", "int64")),
    *(("max", dtype) for dtype in ("float32", "float64", "int64")),
    *(("weigh", dtype) for dtype in ("float32", "float64")),
]


def routines_for(call: Call, machine: Machine) -> list[Launch]:
    """None at all for an op that only its own `compute` can run."""
    routine = next((ROUTINES[kind] for kind in type(call.op).__mro__ if kind in ROUTINES), None)
    return [] if routine is None else routine(call, machine)


def _pooling(call: Call, machine: Machine) -> list[Launch]:
    images = call.reads[0]
    rows, width = math.prod(images.sizes[:3]) // 2, images.sizes[3]
    per_task = ceil_divide(rows, between(1, images.nbytes // BYTES_PER_THREAD, MAX_TASKS))
    at_once = ceil_divide(1024, width)
    name = "images.mg_max_pool" if isinstance(call.op, MaxPool2d) else "images.mg_max_pool_gradient"
    struct = structs.Pooling(rows=rows, width=width, rows_at_once=at_once, rows_per_task=per_task)
    return [launch_of(name, call, struct, ceil_divide(rows, per_task), 12 * at_once * width + 64)]


def _scatter(call: Call, machine: Machine) -> list[Launch]:
    assert isinstance(call.op, (ScatterAdd, ScatterMax, WeightedScatter, UpdateRows))
    table, count = call.writes[0], math.prod(call.reads[1].sizes)
    dtype = table.buffer.dtype
    row_bytes = math.prod(table.sizes[1:]) * dtype.itemsize
    cleared = 0 if isinstance(call.op, UpdateRows) else table.sizes[0]
    tasks = between(1, (count + cleared) * row_bytes // BYTES_PER_THREAD, machine.threads) if row_bytes >= 64 else 1
    mode = 0 if isinstance(call.op, UpdateRows) and not call.op.adds else SCATTERS.index((call.op.combine, dtype.name))
    struct = structs.Scatter(mode=mode, sources=count, row_bytes=row_bytes, tasks=tasks, rows_to_clear=cleared)
    return [launch_of("rows.mg_scatter", call, struct, tasks)]


def _smallest_first(call: Call, machine: Machine) -> list[Launch]:
    keys = call.reads[0]
    rows, length = math.prod(keys.sizes[:-1]), keys.sizes[-1]
    per_task = ceil_divide(rows, between(1, 16 * keys.nbytes // BYTES_PER_THREAD, MAX_TASKS))
    struct = structs.Sort(rows=rows, length=length, kept=call.writes[0].sizes[-1], rows_per_task=per_task)
    return [launch_of("rows.mg_smallest_first", call, struct, ceil_divide(rows, per_task), 32 * length)]


def _first_equal(call: Call, machine: Machine) -> list[Launch]:
    (length,) = call.op.known_shape
    bits = computed(int.bit_length, 2 * length)
    return [launch_of("rows.mg_first_equal", call, structs.Keys(length, bits), 1, computed(operator.lshift, 8, bits))]


def _cumsum(call: Call, machine: Machine) -> list[Launch]:
    assert isinstance(call.op, Cumsum)
    sizes = call.op.known_shape
    axis = normal_axis(call.op.axis, len(sizes))
    lines = structs.Lines(outer=math.prod(sizes[:axis]), length=sizes[axis], inner=math.prod(sizes[axis + 1 :]))
    return [launch_of(f"rows.mg_cumsum_{call.op.dtype}", call, lines, scratch_bytes=8 * lines.inner)]


ROUTINES: dict[type, Callable[[Call, Machine], list[Launch]]] = {
    Matmul: products.launches,
    products.PackedProduct: products.launches,
    products.Pack: products.pack_launches,
    attention.Attend: attention.launches,
    Conv2d: convolutions.direct_launches,
    FilterGradient: convolutions.direct_launches,
    depthwise.Depthwise: depthwise.launches,
    winograd.Winograd: winograd.launches,
    winograd.WinogradFilters: winograd.launches,
    MaxPool2d: _pooling,
    MaxPoolGradient: _pooling,
    ScatterAdd: _scatter,
    ScatterMax: _scatter,
    WeightedScatter: _scatter,
    UpdateRows: _scatter,
    SmallestFirst: _smallest_first,
    FirstEqual: _first_equal,
    Cumsum: _cumsum,
}
