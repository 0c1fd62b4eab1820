"""Which method of matmul.c a product takes, and how it is cut into tasks."""

import math
import operator
from typing import Any

from minigraph.compiler.layouts import blas_form, product_batch
from minigraph.compiler.plan import Call, Routine
from minigraph.graph.dtypes import FLOAT32
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, Sizes
from minigraph.graph.sizes import ceil_divide, computed
from minigraph.native import structs
from minigraph.native.launch import PRODUCT_PER_THREAD, Launch, Machine, launch_of
from minigraph.ops.matmul import AddProduct

BY_TILES, BY_PACKED_TILES, BY_ROWS, BY_BLAS = range(4)  # as in matmul.c
FEW_ROWS, BLOCK_COLUMNS, SCRATCH_BYTES = 4, 256, 9 * 2**16  # likewise
PANEL = 64  # columns: a whole number of panels on any processor
PACKING = 12  # multiply-adds that take as long as packing one element
LONG_TASK = 20 * PRODUCT_PER_THREAD
TINY_PRODUCT = 64**3  # multiply-adds below which a call of BLAS costs as much as its work


class Pack(Routine):
    """A matrix as the panels that products read: all rows of the first few columns, then of the next, and so on."""

    setting_names = ()

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        depth, columns = self.inputs[0].known_shape
        return (ceil_divide(columns, PANEL) * PANEL, depth)

    def can_read(self, sizes: Sizes, strides: Sizes) -> bool:
        return blas_form(sizes, strides) is not None


class PackedProduct(Routine):
    setting_names = ("columns",)

    def __init__(self, a: Node, packed: Node, columns: int) -> None:
        super().__init__(a, packed)
        self.columns = columns

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return (input_shapes[0][0], self.columns)


def with_packed_weight(product: Node) -> Node | None:
    """With few rows, packing takes nearly as long as multiplying. A loop need do it only once."""
    a, b = product.inputs
    if product.dtype != FLOAT32 or product.ndim != 2 or a.known_shape[0] <= FEW_ROWS:
        return None
    return PackedProduct(a, Pack(b), b.known_shape[1])


def pack_launches(call: Call, machine: Machine) -> list[Launch]:
    (b,) = call.reads
    depth, columns = b.sizes
    form = structs.Operand(*(blas_form(b.sizes, b.strides) or (0, 0)), 0, 0)
    struct = structs.Packing(depth=depth, columns=columns, columns_per_task=PANEL, b=form)
    return [launch_of("products.mg_pack", call, struct, ceil_divide(columns, PANEL))]


def launches(call: Call, machine: Machine) -> list[Launch]:
    (rows, columns), depth = call.writes[0].sizes[-2:], call.reads[0].sizes[-1]
    batch_sizes, batch_strides = product_batch(call)
    outer, inner = (1, 1, *batch_sizes)[-2:]
    a, b = (
        structs.Operand(*(blas_form(x.sizes, x.strides) or (0, 0)), *(0, 0, *steps)[-2:])
        for x, steps in zip(call.reads, batch_strides)
    )
    is_packed = isinstance(call.op, PackedProduct)
    if is_packed:
        b = b._replace(transposed=True, leading=depth)  # so a panel starts where its first column would
    is_flipped = columns == 1 and not is_packed  # one column lies in memory as one row does
    if is_flipped:
        rows, columns, a, b = 1, rows, *(x._replace(transposed=not x.transposed) for x in (b, a))
    method = computed(_method, rows, columns, depth, call.op.dtype == FLOAT32, is_packed, machine)
    tasks, per_task = computed(divide, method, outer * inner, rows, columns, depth, machine)
    product = structs.Product(
        item_bytes=call.op.dtype.itemsize,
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
    if computed(operator.eq, method, BY_BLAS):
        launch = launch_of("mg_gemm", call, product, tasks)._replace(uses_blas=True)
    else:
        launch = launch_of("products.mg_matmul", call, product, tasks, SCRATCH_BYTES)
    first, second, result = launch.pointers
    return [launch._replace(pointers=[second, first, result]) if is_flipped else launch]


def _method(rows: int, columns: int, depth: int, is_single: bool, is_packed: bool, machine: Machine) -> int:
    if is_packed:
        return BY_PACKED_TILES
    if not is_single:
        return BY_BLAS
    if rows <= FEW_ROWS and max(columns, depth) >= 32:
        return BY_ROWS
    return BY_TILES if machine.lanes >= 8 or rows * columns * depth <= TINY_PRODUCT else BY_BLAS


def divide(method: int, count: int, rows: int, columns: int, depth: int, machine: Machine) -> Any:
    """The number of tasks, and the matrices, rows and columns in each."""
    work = count * max(rows, 8) * columns * depth  # reading an element takes as long as several multiply-adds
    most = 1 if method == BY_BLAS and not machine.controls_blas else machine.threads
    threads = max(1, min(most, work // PRODUCT_PER_THREAD))

    def cut(pieces: int, bands: int) -> tuple[int, int]:
        return ceil_divide(rows, bands), min(columns, ceil_divide(columns, pieces // bands * PANEL) * PANEL)

    def cost(piece: tuple[int, int]) -> int:
        """A task packs its columns of b, and reads its rows of a."""
        return piece[0] * piece[1] + PACKING * piece[1] + PACKING // 2 * piece[0] * ceil_divide(piece[1], BLOCK_COLUMNS)

    def best(pieces: int) -> tuple[int, int]:
        choices = [1] if method == BY_ROWS else [bands for bands in range(1, pieces + 1) if pieces % bands == 0]
        return min((cut(pieces, bands) for bands in choices), key=cost)

    def total(piece: tuple[int, int]) -> int:
        return cost(piece) * ceil_divide(rows, piece[0]) * ceil_divide(columns, piece[1])

    # With further tasks a thread can help one that is held up, which is worth a little more packing.
    fewest = ceil_divide(threads, count)
    finer = (best(fewest * n) for n in (8, 4, 2) if threads > 1 and work >= n * threads * LONG_TASK)
    coarse = best(fewest)
    piece = next((x for x in finer if total(x) <= 1.04 * total(coarse)), coarse)
    per_task = (max(1, count // (4 * threads)) if threads > 1 else count, *piece)
    return math.prod(map(ceil_divide, (count, rows, columns), per_task)), per_task
