"""Arguments for the hand-written routines in matmul.c, convolution.c, pooling.c and routines.c."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from minigraph.compiler.layouts import blas_form, product_batch
from minigraph.compiler.plan import Call, Target
from minigraph.graph.dtypes import FLOAT32
from minigraph.graph.node import Node
from minigraph.graph.shapes import normal_axis
from minigraph.graph.sizes import at_least, ceil_divide, computed
from minigraph.native import structs
from minigraph.native.launch import FLAG_BYTES, MAX_TASKS, Launch
from minigraph.ops.gather import FirstEqual, ScatterAdd
from minigraph.ops.matmul import AddProduct, Matmul
from minigraph.ops.reductions import Cumsum
from minigraph.ops.sorting import SmallestFirst
from minigraph.ops.sparse import WeightedScatter
from minigraph.ops.state import UpdateRows
from minigraph.ops.updates import ScatterMax
from minigraph.ops.windows import Conv2d, FilterGradient, MaxPool2d, MaxPoolGradient

PRODUCT_PER_THREAD = 150_000  # multiply-adds that repay waking a thread
BYTES_PER_THREAD = 100_000
TINY_PRODUCT = 64**3  # multiply-adds below which a call of BLAS costs as much as its work
MEDIUM_OPERAND = 2**19  # elements
CACHED_BYTES = 2**19  # what a core's second-level cache can be counted on to hold
PANEL_BYTES = 512 * 64 * 4  # as in matmul.c
BY_TILES, BY_SGEMM, BY_DGEMM = range(3)
SCATTERS = [  # the modes of routines.c
    ("set", ""),
    *(("sum", dtype) for dtype in ("float16", "bfloat16", "float32", "float64", "int64")),
    *(("max", dtype) for dtype in ("float32", "float64", "int64")),
    *(("weigh", dtype) for dtype in ("float32", "float64")),
]


def _has_routine(node: Node) -> bool:
    if type(node) not in ROUTINES or node.dtype != FLOAT32 or any(0 in x.known_shape for x in node.inputs):
        return False
    if isinstance(node, (MaxPool2d, MaxPoolGradient)):
        is_even = all(size % 2 == 0 for size in node.inputs[0].known_shape[2:])
        return is_even and node.window == node.stride == (2, 2) and node.padding == (0, 0)
    return isinstance(node, (Conv2d, FilterGradient)) and node.stride == (1, 1)


TARGET = Target(matmul_batch_axes=2, has_routine=_has_routine)


class Machine(NamedTuple):
    """What the choice of routines and tasks depends on, besides the sizes."""

    threads: int
    lanes: int  # floats in a vector
    controls_blas: bool  # if not, BLAS runs whole products on its own threads


def routines_for(call: Call, machine: Machine) -> list[Launch]:
    """None at all for an op that only its own `compute` can run."""
    routine = next((ROUTINES[kind] for kind in type(call.op).__mro__ if kind in ROUTINES), None)
    return [] if routine is None else routine(call, machine)


def _launch(name: str, call: Call, struct: tuple[Any, ...], tasks: int = 1, scratch_bytes: int = 0) -> Launch:
    return Launch(name, [(x.buffer, x.offset) for x in call.reads + call.writes], struct, tasks, scratch_bytes)


def _matmul(call: Call, machine: Machine) -> list[Launch]:
    (rows, columns), depth = call.writes[0].sizes[-2:], call.reads[0].sizes[-1]
    batch_sizes, batch_strides = product_batch(call)
    outer, inner = (1, 1, *batch_sizes)[-2:]
    a, b = (
        structs.Operand(*(blas_form(x.sizes, x.strides) or (0, 0)), *(0, 0, *steps)[-2:])
        for x, steps in zip(call.reads, batch_strides)
    )
    is_single = call.op.dtype == FLOAT32
    method, tasks, per_task = computed(_divide_product, outer * inner, rows, columns, depth, is_single, machine)
    product = structs.Product(
        method=method,
        adds=isinstance(call.op, AddProduct),
        rows=rows,
        columns=columns,
        depth=depth,
        outer_batch=outer,
        inner_batch=inner,
        batch_per_task=per_task[0],
        rows_per_task=per_task[1],
        columns_per_task=per_task[2],
        a=a,
        b=b,
    )
    return [_launch("mg_matmul", call, product, tasks, PANEL_BYTES)._replace(uses_blas=method)]


def _divide_product(count: int, rows: int, columns: int, depth: int, is_single: bool, machine: Machine) -> Any:
    """The method, the number of tasks, and the matrices, rows and columns in each."""
    # Our tiles beat BLAS on tiny products, and with AVX-512 on those that need no blocking for the caches.
    is_medium = machine.lanes == 16 and max(rows, columns) * depth <= MEDIUM_OPERAND
    by_tiles = is_single and (rows * columns * depth <= TINY_PRODUCT or is_medium)
    threads = max(1, min(machine.threads, count * rows * columns * depth // PRODUCT_PER_THREAD))
    if not by_tiles and not machine.controls_blas:
        threads = 1
    bands = ceil_divide(threads, count)
    per_task = [ceil_divide(count, threads), rows, columns]
    if rows >= columns or columns < 64 * bands:  # each thread packs all of the other operand, so prefer the smaller
        per_task[1] = ceil_divide(rows, bands)
    else:
        per_task[2] = ceil_divide(columns, bands * 16) * 16
    tasks = math.prod(map(ceil_divide, (count, rows, columns), per_task))
    return BY_TILES if by_tiles else BY_SGEMM if is_single else BY_DGEMM, tasks, tuple(per_task)


def _convolution(call: Call, machine: Machine) -> list[Launch]:
    op = call.op
    assert isinstance(op, (Conv2d, FilterGradient))
    images, channels, height, width = call.reads[0].sizes
    is_forward, apart = isinstance(op, Conv2d), isinstance(op, FilterGradient) and op.parts != 1
    filters, (tall, wide) = call.reads[1].sizes[0 if is_forward else 1], getattr(op, "window", call.reads[1].sizes[2:])
    taps, plane = channels * tall * wide, (height + 2 * op.padding[0]) * (width + 2 * op.padding[1])
    image_bytes = 4 * (channels + filters) * (plane + 16)
    # The tasks depend on the sizes alone, so that the filters' gradient is the same on any number of threads.
    most = _between(1, images * filters * taps * plane // (8 * PRODUCT_PER_THREAD), 64 if is_forward else 16)
    per_task = ceil_divide(images, op.parts if isinstance(op, FilterGradient) and apart else most)
    tasks = ceil_divide(images, per_task)
    at_once = 1 if is_forward else _between(1, CACHED_BYTES // image_bytes, per_task)
    struct = structs.Convolution(
        images=images,
        channels=channels,
        height=height,
        width=width,
        filters=filters,
        tall=tall,
        wide=wide,
        pad_top=op.padding[0],
        pad_left=op.padding[1],
        images_per_task=per_task,
        images_at_once=at_once,
    )
    name = "images.mg_convolve" if is_forward else "images.mg_filter_gradient"
    launch = _launch(name, call, struct, tasks, 8 * taps + at_once * image_bytes + 256)
    if is_forward or apart:  # each task's part of a gradient is then a result of its own
        return [launch]
    *inputs, result = launch.pointers
    parts = (None, FLAG_BYTES)
    return [
        launch._replace(pointers=[*inputs, parts], workspace_bytes=4 * tasks * filters * taps),
        Launch("images.mg_add_parts", [parts, result], structs.Parts(parts=tasks, length=filters * taps)),
    ]


def _pooling(call: Call, machine: Machine) -> list[Launch]:
    images = call.reads[0]
    rows, width = math.prod(images.sizes[:3]) // 2, images.sizes[3]
    per_task = ceil_divide(rows, _between(1, images.nbytes // BYTES_PER_THREAD, MAX_TASKS))
    at_once = ceil_divide(1024, width)
    name = "images.mg_max_pool" if isinstance(call.op, MaxPool2d) else "images.mg_max_pool_gradient"
    struct = structs.Pooling(rows=rows, width=width, rows_at_once=at_once, rows_per_task=per_task)
    return [_launch(name, call, struct, ceil_divide(rows, per_task), 12 * at_once * width + 64)]


def _scatter(call: Call, machine: Machine) -> list[Launch]:
    assert isinstance(call.op, (ScatterAdd, ScatterMax, WeightedScatter, UpdateRows))
    table, count = call.writes[0], math.prod(call.reads[1].sizes)
    dtype = table.buffer.dtype
    row_bytes = math.prod(table.sizes[1:]) * dtype.itemsize
    cleared = 0 if isinstance(call.op, UpdateRows) else table.sizes[0]
    tasks = _between(1, (count + cleared) * row_bytes // BYTES_PER_THREAD, machine.threads) if row_bytes >= 64 else 1
    mode = 0 if isinstance(call.op, UpdateRows) and not call.op.adds else SCATTERS.index((call.op.combine, dtype.name))
    struct = structs.Scatter(mode=mode, sources=count, row_bytes=row_bytes, tasks=tasks, rows_to_clear=cleared)
    return [_launch("rows.mg_scatter", call, struct, tasks)]


def _smallest_first(call: Call, machine: Machine) -> list[Launch]:
    keys = call.reads[0]
    rows, length = math.prod(keys.sizes[:-1]), keys.sizes[-1]
    per_task = ceil_divide(rows, _between(1, 16 * keys.nbytes // BYTES_PER_THREAD, MAX_TASKS))
    struct = structs.Sort(rows=rows, length=length, kept=call.writes[0].sizes[-1], rows_per_task=per_task)
    return [_launch("rows.mg_smallest_first", call, struct, ceil_divide(rows, per_task), 32 * length)]


def _first_equal(call: Call, machine: Machine) -> list[Launch]:
    (length,) = call.op.known_shape
    bits = computed(int.bit_length, 2 * length)
    return [_launch("rows.mg_first_equal", call, structs.Keys(length, bits), 1, computed(operator.lshift, 8, bits))]


def _cumsum(call: Call, machine: Machine) -> list[Launch]:
    assert isinstance(call.op, Cumsum)
    sizes = call.op.known_shape
    axis = normal_axis(call.op.axis, len(sizes))
    lines = structs.Lines(outer=math.prod(sizes[:axis]), length=sizes[axis], inner=math.prod(sizes[axis + 1 :]))
    return [_launch(f"rows.mg_cumsum_{call.op.dtype}", call, lines, scratch_bytes=8 * lines.inner)]


def _between(low: int, size: int, high: int) -> int:
    return at_least(low, computed(min, size, high))


ROUTINES: dict[type, Callable[[Call, Machine], list[Launch]]] = {
    Matmul: _matmul,
    Conv2d: _convolution,
    FilterGradient: _convolution,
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
