"""The structs of the C code, under the same names and with the same fields, and the table that holds them.

Every field has 64 bits. So all that a run needs is one array of integers, and binding a new shape rewrites some.
"""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.sizes import Varying


class Address(NamedTuple):
    """Of an entry of the table."""

    entry: int


class Table:
    def __init__(self) -> None:
        self.entries: list[Any] = []

    def add(self, items: Iterable[Any]) -> Address:
        """Numbers and structs, one after another."""
        start = len(self.entries)
        self._extend(items)
        return Address(start)

    def _extend(self, items: Iterable[Any]) -> None:
        for item in items:
            if isinstance(item, tuple) and not isinstance(item, Address):
                self._extend(item)
            else:
                self.entries.append(item)

    def finish(self) -> None:
        self.numbers = np.zeros(len(self.entries), np.int64)
        self.start = self.numbers.ctypes.data
        varying = {entry: x for entry, x in enumerate(self.entries) if isinstance(x, Varying)}
        self.numbers[:] = [
            0 if isinstance(x, Varying) else self.address(x) if isinstance(x, Address) else x for x in self.entries
        ]
        slots, self._which = np.unique([x.slot for x in varying.values()], return_inverse=True)
        self._places = np.array(list(varying), int)
        self._pick = itemgetter(*slots.tolist(), int(slots[0])) if varying else None  # always gives a tuple

    def address(self, place: Address) -> int:
        return int(self.start + 8 * place.entry)

    def bind(self, values: list[Any]) -> None:
        if self._pick is not None:
            self.numbers[self._places] = np.array(self._pick(values))[self._which]


# launcher.c


class Pointer(NamedTuple):
    slot: int
    offset: int


class Launch(NamedTuple):
    task: int = 0
    tasks: int = 0
    sizes: Address | int = 0
    pointers: Address | int = 0
    pointer_count: int = 0
    python_call: int = -1
    body: Address | int = 0
    nanoseconds: int = 0


class Window(NamedTuple):
    slot: int
    outer: Pointer
    stride: int


class Relay(NamedTuple):
    now_slot: int
    next_slot: int
    first: Pointer
    last: Pointer
    spare: Pointer
    bytes: int


class Body(NamedTuple):
    step: int
    launches: Address
    launch_count: int
    runs: int = 0
    length: int = 1
    reverse: int = 0
    predicate: Pointer = Pointer(0, 0)
    windows: Address | int = 0
    window_count: int = 0
    relays: Address | int = 0
    relay_count: int = 0


class Program(NamedTuple):
    is_timed: int
    main: Address
    slots: Address
    array_count: int
    workspace_slot: int
    scratch_slot: int
    scratch_bytes: int
    threads: int
    uses_blas: int
    finished: int


# product.h and matmul.c


class Operand(NamedTuple):
    transposed: int
    leading: int
    outer_stride: int
    inner_stride: int


class Product(NamedTuple):
    item_bytes: int
    method: int
    adds: int
    rows: int
    columns: int
    depth: int
    outer_batch: int
    inner_batch: int
    batch_per_task: int
    rows_per_task: int
    columns_per_task: int
    a: Operand
    b: Operand


class Packing(NamedTuple):
    depth: int
    columns: int
    columns_per_task: int
    b: Operand


# attention.c


class Heads(NamedTuple):
    outer_stride: int
    head_stride: int
    line: int


class Attention(NamedTuple):
    outer: int
    heads: int
    queries: int
    keys: int
    width: int
    value_width: int
    parts: int
    causal: int
    has_mask: int
    mask_columns: int
    interleaves: int
    q: Heads
    k: Heads
    v: Heads
    mask: Heads
    output_grad: Heads


# convolution.c, winograd.c, depthwise.c and pooling.c


class Convolution(NamedTuple):
    images: int
    channels: int
    height: int
    width: int
    filters: int
    tall: int
    wide: int
    pad_top: int
    pad_left: int
    images_per_task: int
    images_at_once: int
    filters_per_task: int


class Parts(NamedTuple):
    parts: int
    length: int


class Planes(NamedTuple):
    role: int
    image_stride: int
    channel_stride: int
    height: int
    width: int
    pad_top: int
    pad_left: int
    down: int
    across: int


class Winograd(NamedTuple):
    rows: int
    columns: int
    depth: int
    rows_per_task: int
    columns_per_task: int
    depth_per_part: int
    depth_at_once: int
    a: Planes
    b: Planes
    c: Planes


class Depthwise(NamedTuple):
    gives: int
    images: int
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int
    tall: int
    wide: int
    stride_down: int
    stride_across: int
    gap_down: int
    gap_across: int
    pad_top: int
    pad_left: int
    padded_height: int
    padded_width: int
    groups_per_task: int


class Pooling(NamedTuple):
    rows: int
    width: int
    rows_at_once: int
    rows_per_task: int


# routines.c


class Scatter(NamedTuple):
    mode: int
    sources: int
    row_bytes: int
    tasks: int
    rows_to_clear: int


class Sort(NamedTuple):
    rows: int
    length: int
    kept: int
    rows_per_task: int


class Keys(NamedTuple):
    length: int
    bits: int


class Lines(NamedTuple):
    outer: int
    length: int
    inner: int
