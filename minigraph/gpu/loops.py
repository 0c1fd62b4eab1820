"""Writing a kernel as CUDA C.

A team of threads shares each row, and reduces it by shuffles. A total is reduced within each block, and a second
kernel combines the blocks' parts. The grid depends on the sizes alone, so the bits are the same on every run.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minigraph.compiler.c_text import (
    KernelWriter,
    accumulator_type,
    identity_text,
    loaded,
    local_type,
    rounded,
    storable,
    stored_type,
)
from minigraph.compiler.kernel import Access, Kernel, Level, Output, Phase, Value
from minigraph.gpu.launch import BLOCK, MAX_BLOCKS, Launch, Pointer, blocks_for
from minigraph.gpu.teams import Team, can_pack, choose_team

MOST_FLOAT_TERMS = 1024  # that one thread adds up in float


def launches_for(kernel: Kernel, shared_limit: int) -> list[Launch]:
    return _Loops(kernel, choose_team(kernel, shared_limit)).launches()


class _Loops(KernelWriter):
    def __init__(self, kernel: Kernel, team: Team) -> None:
        super().__init__(kernel)
        self.team, self.shared_bytes = team, 0
        self.phases = kernel.phases(team.keeps)
        self.row_count, self.width = math.prod(kernel.rows), math.prod(kernel.columns)
        self.row_names = [f"i{axis}" for axis in range(len(kernel.rows))]
        self.column_names = [f"c{axis}" for axis in range(len(kernel.columns))]
        rows_per_block = self.team.block // self.team.size if kernel.columns else BLOCK * self.team.pack
        self.blocks = blocks_for(self.row_count, rows_per_block)
        self.terms_per_thread = self.row_count * self.width // (self.blocks * self.team.block)
        self.flag, self.workspace = f"p{len(self.pointers)}", f"p{len(self.pointers) + 1}"

    def launches(self) -> list[Launch]:
        self._write_body()
        launches = [self._launch(self.blocks, self.team.block)._replace(shared_bytes=self.shared_bytes)]
        if self.kernel.totals and self.blocks > 1:
            self.restart()
            self._write_last_sums()
            launches.append(self._launch(1, BLOCK))
        return launches

    def _launch(self, blocks: int, threads: int) -> Launch:
        pointers: list[Pointer] = [*self.pointers, ("flag", 0), ("workspace", 0)]
        buffers = [buffer for buffer, _ in self.pointers]
        macro = "MG_HEAVY_KERNEL" if self.team.is_heavy else "MG_KERNEL"
        head = [f"{macro}(NAME, {threads}, {2 * len(pointers) + len(self.sizes)}) {{"]
        for i, kind in enumerate([*(stored_type(buffer.dtype) for buffer in buffers), "int", "char"]):
            # With this promise, the compiler may start the next loads before a store.
            only = "__restrict__" if i < len(buffers) and buffers.count(buffers[i]) == 1 else "const"
            head.append(f"    {kind} *{only} p{i} = mg_pointer<{kind}>(a.at[{2 * i}], a.at[{2 * i + 1}]);")
        head += [f"    const int64 n{i} = a.at[{2 * len(pointers) + i}];" for i in range(len(self.sizes))]
        workspace = 8 * MAX_BLOCKS * len(self.kernel.totals)
        return Launch("\n".join([*head, *self.lines, "}\n"]), pointers, self.sizes, blocks, threads, workspace, True)

    def _start_sum(self, name: str, combine: str, value: Value, terms: int) -> None:
        wide = terms > MOST_FLOAT_TERMS or combine == "prod"
        kind = accumulator_type(combine, value.dtype) if wide else local_type(value.dtype)
        self.line(f"{kind} {name} = {identity_text(combine, value.dtype)};")

    def _write_body(self) -> None:
        kernel = self.kernel
        if kernel.commits:
            self.line(f"if (*{self.flag}) return;")
        for value in kernel.values:
            if value.level == Level.UNIFORM:
                self.declare(value, self.expression(value, []))
        for number, total in enumerate(kernel.totals):
            self._start_sum(f"total{number}", total.combine, total.value, self.terms_per_thread)
        if kernel.columns:
            self._write_rows()
        else:
            with self.block(f"MG_EACH(packed, {self.size(self.row_count // self.team.pack)})"):
                self.line(f"const int64 row = packed * {self.team.pack};")
                self.unravel("row", self.row_names, kernel.rows, _index_type(self.row_count))
                self._write_pack(self.phases[0], self.row_names, [], "true")
        for number, total in enumerate(kernel.totals):
            with self._block_sum(f"total{number}", total, self.team.block):
                self.line(f"if (gridDim.x == 1) {self._store_total(total)}")
                self.line(f"else {self._parts(number, total)}[blockIdx.x] = whole;")

    def _write_rows(self) -> None:
        team, rows = self.team, self.size(self.row_count)
        per_block = team.block // team.size
        mine, member = ("% 32", "/ 32") if team.is_spread else (f"/ {team.size}", f"% {team.size}")
        self.line(f"const int member = threadIdx.x {member};")
        if team.shared_slots:
            self.line("extern __shared__ int64 shared_row[];")
        start, step = f"(int64)blockIdx.x * {per_block}", f"(int64)gridDim.x * {per_block}"
        with self.block(f"for (int64 first = {start}; first < {rows}; first += {step})"):
            # A team beyond the last row repeats it and stores nothing, so that all threads reach each barrier.
            self.line(f"const bool is_real = first + threadIdx.x {mine} < {rows};")
            self.line(f"const int64 row = is_real ? first + threadIdx.x {mine} : {rows} - 1;")
            self.unravel("row", self.row_names, self.kernel.rows, _index_type(self.row_count))
            for phase in self.phases:
                if phase.level == Level.ELEMENT:
                    self._write_pass(phase)
                    continue
                for value in phase.computed:
                    self.declare(value, self.expression(value, self.row_names))
                for output in phase.outputs:
                    self._write_output(output, self.row_names, [], "is_real && member == 0")

    def _write_pass(self, phase: Phase) -> None:
        team, width = self.team, self.size(self.width)
        for value in phase.remembered:
            self._make_room(value)
        for x in phase.reductions:
            self._start_sum(f"{x.name}_part", x.text, x, self.width // team.size)
        first, step = f"member * {team.pack}", team.size * team.pack
        self.line("#pragma unroll" if team.turns else f"#pragma unroll {8 if team.pack == 1 else 4}")
        with ExitStack() as loop:
            if team.turns:
                loop.enter_context(self.block(f"for (int turn = 0; turn < {team.turns}; turn++)"))
                self.line(f"const int column = {first} + turn * {step};")
                loop.enter_context(self.block(f"if (column < {width})"))
            else:
                loop.enter_context(self.block(f"for (int64 column = {first}; column < {width}; column += {step})"))
            self.unravel("column", self.column_names, self.kernel.columns, _index_type(self.width))
            self._write_pack(phase, self.row_names, self.column_names, "is_real")
        reduce = "mg_spread_reduce" if team.is_spread else "mg_team_reduce"
        for x in phase.reductions:
            self.declare(x, rounded(f"{reduce}<{team.size}>({x.name}_part, mg_by_{x.text}())", x.dtype))

    def _make_room(self, value: Value) -> None:
        """For a value that later passes use. A thread reads back only what it wrote, so no barrier is needed."""
        if self.team.turns:
            self.line(f"{local_type(value.dtype)} {value.name}s[{self.team.turns * self.team.pack}];")
        else:
            kind = stored_type(value.dtype)
            self.line(f"{kind} *const {value.name}s = ({kind} *)(shared_row + {self.shared_bytes // 8});")
            self.shared_bytes += self.team.shared_slots * value.dtype.itemsize

    def _kept(self, value: Value) -> str:
        """In shared memory, neighbouring threads get neighbouring slots, which lie in different banks."""
        if self.team.turns:
            return f"{value.name}s[turn * {self.team.pack} + k]"
        return f"{value.name}s[(int)column - member * {self.team.pack - 1} + k * {self.team.size}]"

    def _write_pack(self, phase: Phase, rows: list[str], columns: list[str], guard: str) -> None:
        """Load the packs, do the phase for each element in them, and store the packs."""
        pack, in_registers = self.team.pack, self.team.turns > 0
        loads = {x: x.access for x in phase.computed if x.access and not x.arguments and can_pack(x.access, pack)}
        stores = [x.access for x in phase.outputs if x.kind == "store" and x.access and can_pack(x.access, pack)]
        for value, access in loads.items():
            address = self._address(access, rows, columns)
            self.line(f"const auto {value.name}_pack = *(const {self._pack_type(access)} *)({address});")
        for number, access in enumerate(stores):
            self.line(f"{self._pack_type(access)} out{number};")

        counters = [*rows, *columns]
        counters[-1] = f"({counters[-1]} + k)"
        at = counters[: len(rows)], counters[len(rows) :]
        self.line("#pragma unroll")
        with self.block(f"for (int k = 0; k < {pack}; k++)"):
            for value in phase.recalled:
                if value.level == Level.ELEMENT:
                    self.declare(value, self._kept(value) if in_registers else loaded(self._kept(value), value.dtype))
            for x in phase.computed:
                self.declare(x, loaded(f"{x.name}_pack.at[k]", x.dtype) if x in loads else self.expression(x, *at))
            for value in phase.remembered:
                self.line(f"{self._kept(value)} = {value.name if in_registers else storable(value.name, value.dtype)};")
            for x in phase.reductions:
                self.line(f"{x.name}_part = mg_{x.text}({x.name}_part, {x.arguments[0].name});")
            for output in phase.outputs:
                if output.access in stores:
                    self.line(
                        f"out{stores.index(output.access)}.at[k] = {storable(output.value.name, output.value.dtype)};"
                    )
                else:
                    self._write_output(output, *at, guard)
        for number, access in enumerate(stores):
            address = self._address(access, rows, columns)
            if columns:
                self.line(f"if ({guard}) *({self._pack_type(access)} *)({address}) = out{number};")
            else:
                self.line(f"mg_store_whole({address}, out{number});")

    def _pack_type(self, access: Access) -> str:
        assert access.buffer is not None
        return f"mg_pack<{stored_type(access.buffer.dtype)}, {self.team.pack}>"

    def _address(self, access: Access, rows: list[str], columns: list[str]) -> str:
        return f"{self.pointer(access)} + {self.index(access, rows, columns)}"

    def _write_output(self, output: Output, rows: list[str], columns: list[str], guard: str) -> None:
        kind, value, _, access, combine = output
        if kind == "check":
            self.line(f"if (!{value.name}) *{self.flag} = 1;")
        elif kind == "total":
            name = f"total{self.kernel.totals.index(output)}"
            self.line(f"if ({guard}) {name} = mg_{combine}({name}, {value.name});")
        elif access is not None:
            target = f"{self.pointer(access)}[{self.index(access, rows, columns)}]"
            self.line(f"if ({guard}) {target} = {storable(value.name, value.dtype)};")

    @contextmanager
    def _block_sum(self, name: str, total: Output, threads: int) -> Iterator[None]:
        """Inside, one thread has the block's result as `whole`."""
        kind = accumulator_type(total.combine, total.value.dtype)
        with self.block(""):
            self.line(f"const {kind} whole = mg_team_reduce<{threads}>(({kind}){name}, mg_by_{total.combine}());")
            with self.block("if (threadIdx.x == 0)"):
                yield

    def _parts(self, number: int, total: Output) -> str:
        kind = accumulator_type(total.combine, total.value.dtype)
        return f"(({kind} *)({self.workspace} + {8 * MAX_BLOCKS * number}))"

    def _store_total(self, total: Output) -> str:
        assert total.access is not None
        return f"{self.pointer(total.access)}[0] = {storable('whole', total.value.dtype)};"

    def _write_last_sums(self) -> None:
        count = self.argument(self.blocks)
        for number, total in enumerate(self.kernel.totals):
            name = f"total{number}"
            self._start_sum(name, total.combine, total.value, MOST_FLOAT_TERMS + 1)
            self.line(f"MG_EACH(i, {count}) {name} = mg_{total.combine}({name}, {self._parts(number, total)}[i]);")
            with self._block_sum(name, total, BLOCK):
                self.line(self._store_total(total))


def _index_type(count: int) -> str:
    """Offsets always have 64 bits, but a 32-bit division is several times as fast."""
    return "unsigned" if count < 2**32 else "int64"
