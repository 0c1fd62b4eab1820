"""How many bytes a stage really reads and writes, which for a view or a lookup is far from its arrays' sizes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from minigraph.compiler.kernel import Kernel, Value
from minigraph.compiler.plan import Buffer, Stage, Tensor
from minigraph.graph.dtypes import Array
from minigraph.graph.node import Op
from minigraph.ops.gather import Gather
from minigraph.ops.matmul import AddProduct
from minigraph.ops.regions import Slice
from minigraph.ops.sparse import WeightedScatter
from minigraph.ops.state import UpdateRows


def stage_bytes(stage: Stage) -> int:
    """For one run. An element counts once if it is read, and once more if it is written.

    Indices are not looked at, so each counts as a different one, up to the whole table.
    """
    op = stage.nodes[0]
    written = _total((x.buffer, _elements(x)) for x in dict.fromkeys(stage.writes))
    if isinstance(stage, Kernel):
        return _total(_loads(stage)) + written
    reads = {x: _elements(x) for x in stage.reads}
    if isinstance(op, UpdateRows):
        written = min(written, int(stage.reads[0].nbytes))
    if isinstance(op, WeightedScatter):
        table, rows = stage.reads[:2]
        reads[table] = min(reads[table], _elements(rows) * int(table.sizes[1]))
    adds = isinstance(op, AddProduct) or (isinstance(op, UpdateRows) and op.adds)  # it reads what it then writes
    return _total((x.buffer, count) for x, count in reads.items()) + written * (2 if adds else 1)


def compute_bytes(op: Op, values: Sequence[Array], written: int) -> int:
    """The same for an op's `compute`, given its inputs and the bytes of its output."""
    read = {id(x): _distinct(x.shape, [stride // x.itemsize for stride in x.strides]) * x.itemsize for x in values}
    if isinstance(op, (Gather, Slice)):
        read[id(values[0])] = min(read[id(values[0])], written)
    if isinstance(op, WeightedScatter):
        read[id(values[0])] = min(read[id(values[0])], values[1].size * values[0][:1].nbytes)
    return sum(read.values()) + written


def _loads(kernel: Kernel) -> Iterable[tuple[Buffer, int]]:
    """Each load reads a new element only along the loops that its place depends on."""
    sizes = [int(size) for size in (*kernel.rows, *kernel.columns)]
    loops: dict[Value, set[int]] = {}  # those along which a value changes
    counts: dict[tuple[object, ...], tuple[Buffer, int]] = {}  # by place, since two loads may read the same
    for value in kernel.values:
        loops[value] = {loop for argument in value.arguments for loop in loops[argument]}
        if value.kind == "reduce":
            loops[value] &= set(range(len(kernel.rows)))
        if (access := value.access) is None:
            continue
        strides = [int(stride) for stride in (*access.row_strides, *access.column_strides)]
        loops[value] |= {loop for loop, stride in enumerate(strides) if stride}
        if access.buffer is not None:
            is_lookup = bool(value.arguments)
            count = math.prod(sizes[loop] for loop in loops[value]) if is_lookup else _distinct(sizes, strides)
            counts[(access.buffer, int(access.offset), *strides, *value.arguments)] = access.buffer, count
    return counts.values()


def _elements(tensor: Tensor) -> int:
    return _distinct([int(size) for size in tensor.sizes], [int(stride) for stride in tensor.strides])


def _distinct(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """The elements of a view. A stride of 0 repeats them, and windows that overlap cannot hold more than they span."""
    if 0 in sizes:
        return 0
    span = 1 + sum((size - 1) * abs(stride) for size, stride in zip(sizes, strides))
    return min(span, math.prod(size for size, stride in zip(sizes, strides) if stride))


def _total(parts: Iterable[tuple[Buffer, int]]) -> int:
    """The bytes of so many elements of each buffer. Parts of one buffer may overlap, but cannot exceed it."""
    elements: Counter[Buffer] = Counter()
    for buffer, count in parts:
        elements[buffer] += count
    return sum(min(count * buffer.dtype.itemsize, int(buffer.nbytes)) for buffer, count in elements.items())
