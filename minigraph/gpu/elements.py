"""Writing the innermost part of a CUDA kernel: what a thread does with one pack of elements."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minigraph.compiler.c_text import KernelWriter, loaded, local_type, storable, stored_type
from minigraph.compiler.kernel import Access, Kernel, Level, Output, Phase, Value
from minigraph.gpu.teams import Team
from minigraph.graph.shapes import Sizes

HUGE = 2**31  # elements


class ElementWriter(KernelWriter):
    """A pack begins at `start`, a place in the row or, for a map, in the whole array."""

    def __init__(self, kernel: Kernel, team: Team) -> None:
        super().__init__(kernel)
        self.team, self.packs = team, team.packs
        self.row_names = _counters("row" if kernel.columns else "i", "i", kernel.rows)
        self.column_names = _counters("column", "c", kernel.columns)
        self.place = "column" if kernel.columns else "i"
        self.line_sizes = kernel.columns or kernel.rows
        self.line_names = self.column_names or self.row_names

    @property
    def length(self) -> str:
        return self.size(math.prod(self.line_sizes))

    def count_from(self, flat: str, names: list[str], sizes: Sizes) -> None:
        """Offsets always have 64 bits, but a 32-bit division is several times as fast."""
        if len(names) > 1:
            self.unravel(flat, names, sizes, "unsigned" if math.prod(sizes) < HUGE else "int64")

    def write_pack(self, phase: Phase, guard: str = "") -> None:
        """Load the packs, do the phase for each element in them, and store the packs."""
        loads = [x for x in phase.computed if self._is_packed(x) and x not in self.read_ahead(phase)]
        stores = {x.access: x.value for x in phase.outputs if x.kind == "store" and x.access and self._suits(x.access)}
        self._count_pack()
        for value in loads:
            self.line(f"const auto {value.name}_pack = {self._load(value)};")
        for access, value in stores.items():
            self.line(f"mg_pack<{stored_type(value.dtype)}, {self.packs.size}> {self.pointer(access)}_pack;")
        with self._each_element() as at:
            for value in phase.recalled + self.read_ahead(phase):
                if value.level == Level.ELEMENT:
                    kept = self._kept(value)
                    self.declare(value, kept if self.team.turns else loaded(kept, value.dtype))
            for x in phase.computed:
                if x not in self.read_ahead(phase):
                    self.declare(x, loaded(f"{x.name}_pack.at[k]", x.dtype) if x in loads else self.expression(x, *at))
            for x in phase.remembered:
                if x not in self.read_ahead(phase):
                    self.line(f"{self._kept(x)} = {x.name if self.team.turns else storable(x.name, x.dtype)};")
            for x in phase.reductions:
                self.line(f"{x.name}_part = mg_{x.text}({x.name}_part, {x.arguments[0].name});")
            for out in phase.outputs:
                if out.access is not None and out.access in stores:
                    self.line(f"{self.pointer(out.access)}_pack.at[k] = {storable(out.value.name, out.value.dtype)};")
                else:
                    self.write_output(out, *at, guard)
        for access in stores:
            self.line(f"{_if(guard)}mg_store({self._where(access)}, {self.pointer(access)}_pack);")

    def read_ahead(self, phase: Phase) -> list[Value]:
        """What goes straight into registers, in a loop that waits for none of it, so that all is fetched at once."""
        has_room = 0 < self.team.turns * self.packs.size <= 32  # with more, registers spill
        return [x for x in phase.remembered if has_room and self._is_packed(x)]

    def write_reading(self, values: list[Value]) -> None:
        self._count_pack()
        for value in values:
            self.line(f"const auto {value.name}_pack = {self._load(value)};")
            self.line("#pragma unroll")
            element = loaded(f"{value.name}_pack.at[k]", value.dtype)
            self.line(f"for (int k = 0; k < {self.packs.size}; k++) {self._kept(value)} = {element};")

    def write_output(self, output: Output, rows: list[str], columns: list[str], guard: str = "") -> None:
        kind, value, _, access, combine = output
        if kind == "check":
            self.line(f"if (!{value.name}) status->failed = 1;")
        elif kind == "total":
            self.line(f"{_if(guard)}{self.total_name(output)} = mg_{combine}({self.total_name(output)}, {value.name});")
        elif access is not None:
            target = f"{self.pointer(access)}[{self.index(access, rows, columns)}]"
            self.line(f"{_if(guard)}{target} = {storable(value.name, value.dtype)};")

    def make_room(self, value: Value, shared_bytes: int) -> int:
        """For a value that later passes use. Returns the bytes of shared memory that are now taken."""
        if self.team.shared_slots is None:
            self.line(f"{local_type(value.dtype)} {value.name}_kept[{self.team.turns * self.packs.size}];")
            return shared_bytes
        kind = stored_type(value.dtype)
        self.line(f"{kind} *const {value.name}_kept = ({kind} *)(shared_row + {self.size(shared_bytes // 8)});")
        return shared_bytes + self.team.shared_slots * value.dtype.itemsize

    def write_lead(self) -> None:
        """A row may begin anywhere. Its packs begin a little before it, where the largest array's are aligned."""
        accesses = [x for x in self.kernel.accesses if self._suits(x)]
        main = next((x for x in accesses if any(x.row_strides)), accesses[0])
        self.line(f"const int lead = mg_lead<{self.packs.size}>({self._address(main, self.row_names, [])});")

    def _kept(self, value: Value) -> str:
        """A thread reads back only what it wrote, so no barrier is needed. Neighbours get different banks."""
        size, k = self.packs.size, "k" if self.packs.size > 1 else "0"
        if self.team.turns:
            return f"{value.name}_kept[{f'turn * {size} + k' if size > 1 else 'turn'}]"
        return f"{value.name}_kept[(turn * {size} + {k}) * {self.team.size} + member]"

    def _count_pack(self) -> None:
        if not self.packs.is_ragged:
            self.count_from("start" if self.packs.size > 1 else self.place, self.line_names, self.line_sizes)

    @contextmanager
    def _each_element(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yields the counters of the rows and of the columns."""
        counters = list(self.line_names)
        with ExitStack() as loop:
            if self.packs.size > 1:
                self.line("#pragma unroll")
                loop.enter_context(self.block(f"for (int k = 0; k < {self.packs.size}; k++)"))
                if self.packs.is_ragged or len(counters) == 1:
                    self.line(f"const int64 {self.place} = start + k;")
                else:
                    counters[-1] = f"({counters[-1]} + k)"
            if self.packs.is_ragged:
                before = "column < 0 || " if self.kernel.columns else ""
                self.line(f"if ({before}{self.place} >= {self.length}) continue;")
                self.count_from(self.place, counters, self.line_sizes)
            yield (self.row_names, counters) if self.kernel.columns else (counters, [])

    def _suits(self, access: Access) -> bool:
        return self.packs.suit(self.kernel, access)

    def _is_packed(self, value: Value) -> bool:
        return value.access is not None and not value.arguments and self._suits(value.access)

    def _load(self, value: Value) -> str:
        assert value.access is not None
        return f"mg_load<{self.packs.size}>({self._where(value.access)})"

    def _where(self, access: Access) -> str:
        """An aligned pack's address. Or a line's address, the pack's place in it, and its length."""
        outer = self.row_names if self.kernel.columns else []
        if self.packs.is_ragged:
            return f"{self._address(access, outer, [])}, start, {self.length}"
        inner = self.line_names if len(self.line_names) > 1 else ["start"]
        address = self._address(access, *((outer, inner) if outer else (inner, [])))
        return address if self.packs.are_aligned(access) else f"{address}, 0, {self.packs.size}"

    def _address(self, access: Access, rows: list[str], columns: list[str]) -> str:
        return f"{self.pointer(access)} + {self.index(access, rows, columns)}".removesuffix(" + 0")


def _counters(only: str, prefix: str, sizes: Sizes) -> list[str]:
    return [only] if len(sizes) == 1 else [f"{prefix}{axis}" for axis in range(len(sizes))]


def _if(guard: str) -> str:
    return f"if ({guard}) " if guard else ""
