"""Arguments for the hand-written routines in matmul.c, convolution.c, pooling.c and routines.c."""

import math

from minigraph.compiler.layouts import blas_form, product_batch
from minigraph.compiler.plan import Call, Target
from minigraph.graph.dtypes import FLOAT32
from minigraph.graph.node import Node
from minigraph.graph.shapes import normal_axis
from minigraph.native.launch import FLAG_BYTES, MAX_TASKS, Launch, ceil_divide
from minigraph.native.library import Library
from minigraph.ops.gather import FirstEqual, ScatterAdd
from minigraph.ops.matmul import AddProduct, Matmul
from minigraph.ops.reductions import Cumsum
from minigraph.ops.state import UpdateRows
from minigraph.ops.windows import Conv2d, FilterGradient, MaxPool2d, MaxPoolGradient

PRODUCT_PER_THREAD = 150_000  # multiply-adds that repay waking a thread
BYTES_PER_THREAD = 100_000
TINY_PRODUCT = 64**3  # multiply-adds below which a call of BLAS costs as much as its work
MEDIUM_OPERAND = 2**19  # elements
CACHED_BYTES = 2**19  # what a core's second-level cache can be counted on to hold
PANEL_BYTES = 512 * 64 * 4  # as in matmul.c


def _has_routine(node: Node) -> bool:
    if node.dtype != FLOAT32 or any(0 in x.known_shape for x in node.inputs):
        return False
    if isinstance(node, (MaxPool2d, MaxPoolGradient)):
        is_even = all(size % 2 == 0 for size in node.inputs[0].known_shape[2:])
        return is_even and node.window == node.stride == (2, 2) and node.padding == (0, 0)
    return isinstance(node, (Conv2d, FilterGradient)) and node.stride == (1, 1)


TARGET = Target(matmul_batch_axes=2, has_routine=_has_routine)


def routines_for(call: Call, threads: int, library: Library) -> list[Launch]:
    """None at all for an op that only its own `compute` can run."""
    op = call.op
    if isinstance(op, Matmul):
        return [_matmul(call, threads, library)]
    if isinstance(op, (Conv2d, FilterGradient)):
        return _convolution(call, op.padding)
    if isinstance(op, (MaxPool2d, MaxPoolGradient)):
        return [_pooling(call)]
    if isinstance(op, (ScatterAdd, UpdateRows)):
        return [_scatter(call, threads)]
    if isinstance(op, FirstEqual):
        bits = (2 * op.known_shape[0]).bit_length()
        return [_launch("rows.mg_first_equal", call, [op.known_shape[0], bits], scratch_bytes=8 << bits)]
    if isinstance(op, Cumsum):
        axis = normal_axis(op.axis, len(op.known_shape))
        outer, inner = math.prod(op.known_shape[:axis]), math.prod(op.known_shape[axis + 1 :])
        return [
            _launch(f"rows.mg_cumsum_{op.dtype}", call, [outer, op.known_shape[axis], inner], scratch_bytes=8 * inner)
        ]
    return []


def _launch(name: str, call: Call, sizes: list[int], tasks: int = 1, scratch_bytes: int = 0) -> Launch:
    return Launch(name, [(x.buffer, x.offset) for x in call.reads + call.writes], sizes, tasks, scratch_bytes)


def _matmul(call: Call, threads: int, library: Library) -> Launch:
    rows, columns = call.writes[0].sizes[-2:]
    depth = call.reads[0].sizes[-1]
    batch_sizes, batch_strides = product_batch(call)
    outer, inner = (1, 1, *batch_sizes)[-2:]
    operands: list[int] = []
    for x, steps in zip(call.reads, batch_strides):
        operands += [*(blas_form(x.sizes, x.strides) or ()), *(0, 0, *steps)[-2:]]

    by_tiles = call.op.dtype == FLOAT32 and _suits_tiles(rows, columns, depth, library)
    count = outer * inner
    threads = max(1, min(threads, count * rows * columns * depth // PRODUCT_PER_THREAD))
    if not by_tiles and not library.controls_blas:
        threads = 1
    bands = ceil_divide(threads, count)
    per_task = [ceil_divide(count, threads), rows, columns]
    if rows >= columns or columns < 64 * bands:  # each thread packs all of the other operand, so prefer the smaller
        per_task[1] = ceil_divide(rows, bands)
    else:
        per_task[2] = ceil_divide(columns, bands * 16) * 16
    tasks = math.prod(map(ceil_divide, (count, rows, columns), per_task))
    method = 0 if by_tiles else 1 if call.op.dtype == FLOAT32 else 2
    sizes = [method, isinstance(call.op, AddProduct), rows, columns, depth, outer, inner, *per_task, *operands]
    return _launch("mg_matmul", call, sizes, tasks, PANEL_BYTES * by_tiles)._replace(uses_blas=not by_tiles)


def _suits_tiles(rows: int, columns: int, depth: int, library: Library) -> bool:
    """Our tiles beat BLAS on tiny products, and with AVX-512 on those that need no blocking for the caches."""
    return rows * columns * depth <= TINY_PRODUCT or (
        library.lanes == 16 and max(rows, columns) * depth <= MEDIUM_OPERAND
    )


def _convolution(call: Call, padding: tuple[int, int]) -> list[Launch]:
    is_forward = isinstance(call.op, Conv2d)
    images, channels, height, width = call.reads[0].sizes
    filters, _, tall, wide = (call.reads[1] if is_forward else call.writes[0]).sizes
    taps, plane = channels * tall * wide, (height + 2 * padding[0]) * (width + 2 * padding[1])
    image_bytes = 4 * (channels + filters) * (plane + 16)
    # The tasks depend on the sizes alone, so that the filters' gradient is the same on any number of threads.
    most = max(1, images * filters * taps * plane // (8 * PRODUCT_PER_THREAD))
    per_task = ceil_divide(images, min(most, 64 if is_forward else 16))
    tasks = ceil_divide(images, per_task)
    at_once = 1 if is_forward else max(1, min(per_task, CACHED_BYTES // image_bytes))
    sizes = [images, channels, height, width, filters, tall, wide, *padding, per_task, at_once]
    name = "images.mg_convolve" if is_forward else "images.mg_filter_gradient"
    launch = _launch(name, call, sizes, tasks, 8 * taps + at_once * image_bytes + 256)
    if is_forward:
        return [launch]
    *inputs, result = launch.pointers
    parts = (None, FLAG_BYTES)
    return [
        launch._replace(pointers=[*inputs, parts], workspace_bytes=4 * tasks * filters * taps),
        Launch("images.mg_add_parts", [parts, result], [tasks, filters * taps]),
    ]


def _pooling(call: Call) -> Launch:
    images = call.reads[0]
    rows, width = math.prod(images.sizes[:3]) // 2, images.sizes[3]
    per_task = ceil_divide(rows, max(1, min(MAX_TASKS, images.nbytes // BYTES_PER_THREAD)))
    at_once = ceil_divide(1024, width)
    name = "images.mg_max_pool" if isinstance(call.op, MaxPool2d) else "images.mg_max_pool_gradient"
    return _launch(name, call, [rows, width, at_once, per_task], ceil_divide(rows, per_task), 12 * at_once * width + 64)


def _scatter(call: Call, threads: int) -> Launch:
    table, count = call.writes[0], math.prod(call.reads[1].sizes)
    item = table.buffer.dtype.itemsize
    row_bytes = math.prod(table.sizes[1:]) * item
    sets = isinstance(call.op, UpdateRows) and not call.op.adds
    cleared = table.sizes[0] if isinstance(call.op, ScatterAdd) else 0
    tasks = max(1, min(threads, (count + cleared) * row_bytes // BYTES_PER_THREAD)) if row_bytes >= 64 else 1
    mode = 0 if sets else {2: 1, 4: 2, 8: 3}[item]
    return _launch("rows.mg_scatter", call, [mode, count, row_bytes, tasks, cleared], tasks)
