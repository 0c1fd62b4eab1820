"""Arguments for the routines in routines.c."""

import math

from minigraph.compiler.layouts import blas_form, collapse, stretched
from minigraph.compiler.plan import Call
from minigraph.graph.dtypes import FLOAT64
from minigraph.graph.shapes import normal_axis
from minigraph.native.launch import Launch, ceil_divide
from minigraph.ops.gather import FirstEqual, ScatterAdd
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Cumsum
from minigraph.ops.state import UpdateRows

PRODUCT_PER_THREAD = 200_000  # multiply-adds that repay waking a thread
BYTES_PER_THREAD = 100_000


def routine_for(call: Call, threads: int) -> Launch | None:
    """None for an op that only its own `compute` can run."""
    op = call.op
    if isinstance(op, Matmul):
        return _matmul(call, threads)
    if isinstance(op, (ScatterAdd, UpdateRows)):
        return _scatter(call, threads)
    if isinstance(op, FirstEqual):
        bits = (2 * op._sizes[0]).bit_length()
        return _launch("mg_first_equal", call, [op._sizes[0], bits], scratch_bytes=8 << bits)
    if isinstance(op, Cumsum):
        axis = normal_axis(op.axis, len(op._sizes))
        outer, inner = math.prod(op._sizes[:axis]), math.prod(op._sizes[axis + 1 :])
        return _launch(f"mg_cumsum_{op.dtype}", call, [outer, op._sizes[axis], inner], scratch_bytes=8 * inner)
    return None


def _launch(name: str, call: Call, sizes: list[int], tasks: int = 1, scratch_bytes: int = 0) -> Launch:
    return Launch(name, [(x.buffer, x.offset) for x in call.reads + call.writes], sizes, tasks, scratch_bytes)


def _matmul(call: Call, threads: int) -> Launch:
    *batch, rows, columns = call.writes[0].sizes
    depth = call.reads[0].sizes[-1]
    strides = [stretched(x.sizes, x.strides, len(batch) + 2)[:-2] for x in call.reads]
    batch_sizes, batch_strides = collapse(tuple(batch), strides)
    outer, inner = (1, 1, *batch_sizes)[-2:]
    operands: list[int] = []
    for x, steps in zip(call.reads, batch_strides):
        operands += [*(blas_form(x.sizes, x.strides) or ()), *(0, 0, *steps)[-2:]]

    count = outer * inner
    threads = max(1, min(threads, count * rows * columns * depth // PRODUCT_PER_THREAD))
    bands = ceil_divide(threads, count)
    per_task = [ceil_divide(count, threads), rows, columns]
    if rows >= columns:  # each thread packs all of the other operand, so that should be the smaller one
        per_task[1] = ceil_divide(rows, bands * 4) * 4
    else:
        per_task[2] = ceil_divide(columns, bands * 16) * 16
    tasks = math.prod(map(ceil_divide, (count, rows, columns), per_task))
    sizes = [call.op.dtype == FLOAT64, rows, columns, depth, outer, inner, *per_task, *operands]
    return _launch("mg_matmul", call, sizes, tasks)


def _scatter(call: Call, threads: int) -> Launch:
    table, count = call.writes[0], math.prod(call.reads[1].sizes)
    item = table.buffer.dtype.itemsize
    row_bytes = math.prod(table.sizes[1:]) * item
    sets = isinstance(call.op, UpdateRows) and not call.op.adds
    cleared = table.sizes[0] if isinstance(call.op, ScatterAdd) else 0
    tasks = max(1, min(threads, (count + cleared) * row_bytes // BYTES_PER_THREAD)) if row_bytes >= 64 else 1
    mode = 0 if sets else {2: 1, 4: 2, 8: 3}[item]
    return _launch("mg_scatter", call, [mode, count, row_bytes, tasks, cleared], tasks)
