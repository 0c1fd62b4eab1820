"""Writing a kernel as vectorizable C loops.

Rows are taken a tile at a time, and a task is a run of tiles. What is computed once for each row is a loop over
the tile. A pass vectorizes along a row if rows are long and contiguous, and otherwise across the tile's rows.
Tasks depend on the sizes alone, so sums come out the same on any number of threads.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minigraph.compiler.c_text import (
    KernelWriter,
    accumulator_type,
    identity_text,
    local_type,
    rounded,
    storable,
    stored_type,
    typical,
)
from minigraph.compiler.kernel import Access, Kernel, Level, Output, Phase, Value
from minigraph.compiler.names import header
from minigraph.graph.dtypes import Dtype, is_float
from minigraph.graph.sizes import ceil_divide
from minigraph.native.launch import FLAG_BYTES, MAX_TASKS, Launch
from minigraph.native.tiling import BLOCK, choose_tiling, lane_count, tiles_per_task

_OPENMP = {"sum": "+", "prod": "*", "max": "max", "fmax": "max", "min": "min"}


def launches_for(kernel: Kernel) -> list[Launch]:
    return _Loops(kernel).launches()


class _Loops(KernelWriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.phases = kernel.phases(remembers=lambda value: not value.is_cheap)
        self.tiling = tiling = choose_tiling(kernel, self.phases)
        self.width, self.tile, self.along = math.prod(kernel.columns), tiling.rows, tiling.along
        self.row_names = [f"i{axis}" for axis in range(len(kernel.rows) - 1)]
        self.column_names = [f"c{axis}" for axis in range(len(kernel.columns))]
        self.in_scratch = [x for phase in self.phases if phase.level == Level.ELEMENT for x in phase.remembered]

    def launches(self) -> list[Launch]:
        kernel = self.kernel
        tiles = math.prod(kernel.rows[:-1]) * ceil_divide(kernel.rows[-1], self.tile)
        per_task = tiles_per_task(kernel, tiles)
        tasks = ceil_divide(tiles, per_task)
        stash_bytes = ceil_divide(8 * self.tile * (self.width + 15), 64) * 64
        self._write_body(tiles, per_task, stash_bytes)

        pointers = [*self.pointers, (None, 0)]
        scratch = stash_bytes * len(self.in_scratch)
        workspace = 8 * MAX_TASKS * len(kernel.totals)
        launches = [
            Launch(self._source(*header(kernel)), pointers, [*self.sizes.values()], tasks, scratch, True, workspace)
        ]
        if kernel.totals:
            self.restart()
            self._write_totals(tasks)
            source = self._source("totals", "// Joins the tasks' parts of each total, in their order.\n")
            launches.append(Launch(source, pointers, [*self.sizes.values()], is_generated=True))
        return launches

    def _source(self, title: str, comment: str) -> str:
        head = [f"{comment}MG_TASK(@{title}@) {{"]
        head += [f"    const int64 {name} = n[{i}];" for i, name in enumerate(self.sizes)]
        for i, ((buffer, _), name) in enumerate(self.kernel.arrays.items()):
            head.append(f"    {stored_type(buffer.dtype)} *const {name} = ({stored_type(buffer.dtype)} *)p[{i}];")
        return "\n".join([*head, *self.lines, "}\n"])

    def _partials(self, number: int, type_name: str) -> str:
        """The workspace holds the error flag, then one row for each total with each task's part of it."""
        return f"(({type_name} *)(p[{len(self.pointers)}] + {FLAG_BYTES + 8 * MAX_TASKS * number}))"

    def _write_body(self, tiles: int, per_task: int, stash_bytes: int) -> None:
        kernel = self.kernel
        for value in kernel.values:
            if value.level == Level.UNIFORM:
                self.declare(value, self.expression(value, []))
        for total in kernel.totals:
            dtype, name = total.value.dtype, self.total_name(total)
            self.line(f"{accumulator_type(total.combine, dtype)} {name} = {identity_text(total.combine, dtype)};")
        for number, value in enumerate(self.in_scratch):
            start = f"scratch + {number} * {self.argument(stash_bytes, 'kept_bytes')}"
            self.line(f"{local_type(value.dtype)} *const {value.name}_kept = ({local_type(value.dtype)} *)({start});")
        if _has_checks(kernel.outputs):
            self.line("int valid = 1;")

        step, rows = self.argument(per_task, "tiles_per_task"), self.size(kernel.rows[-1])
        height = self.argument(self.tile, "height") if self.along and type(self.width) is not int else str(self.tile)
        self.line(f"const int64 tiles_in_line = ({rows} + {height} - 1) / {height};")
        end = f"mg_fewer((task + 1) * {step}, {self.argument(tiles, 'tiles')})"
        with self.block(f"for (int64 tile = task * {step}; tile < {end}; tile++)"):
            self.unravel("tile / tiles_in_line", self.row_names, kernel.rows[:-1])
            self.line(f"const int64 first = {'tile % tiles_in_line' if self.row_names else 'tile'} * {height};")
            self.line(f"const int count = mg_fewer({height}, {rows} - first);")
            if not kernel.columns:
                self._hoist(self.phases[0])
            if self.tiling.prefetches_tiles:
                self._prefetch_tile()
            for phase in self.phases:
                for value in phase.reductions + (phase.remembered if phase.level == Level.ROW else []):
                    self.line(f"{local_type(value.dtype)} {value.name}_kept[{self.tiling.most_rows}];")
                if self.tiling.has_short_lines:
                    with self._lanes(phase, kernel.rows[-1], "0"):
                        self.line("const int64 r = at + j;")
                        self._write_phase(phase, "")
                elif phase.level == Level.ROW:
                    with self._over_rows(phase):
                        self._write_phase(phase, "")
                elif self.along:
                    self._pass_along(phase)
                else:
                    self._pass_across(phase)

        for number, total in enumerate(kernel.totals):
            parts = self._partials(number, accumulator_type(total.combine, total.value.dtype))
            self.line(f"{parts}[task] = {self.total_name(total)};")
        if _has_checks(kernel.outputs):
            self.line(f"if (!valid) __atomic_store_n((int *)p[{len(self.pointers)}], 1, __ATOMIC_RELAXED);")

    def _hoist(self, phase: Phase) -> None:
        """Compute what is the same along a line before its loop. Otherwise a looked-up row would be gathered."""
        hoisted: set[Value] = set()
        for value in phase.computed:
            is_fixed = value.access is None or value.access.row_strides[-1] == 0
            if is_fixed and all(x in hoisted or x.level == Level.UNIFORM for x in value.arguments):
                hoisted.add(value)
                self.declare(value, self.expression(value, self.row_names))
        phase.computed = [value for value in phase.computed if value not in hoisted]

    @contextmanager
    def _column_loops(self, count: int) -> Iterator[str]:
        """Loops over the first `count` column axes. Yields the number of the iteration."""
        with ExitStack() as loops:
            flat = "0"
            for name, size in zip(self.column_names[:count], self.kernel.columns):
                loops.enter_context(self.block(f"for (int64 {name} = 0; {name} < {self.size(size)}; {name}++)"))
                flat = name if flat == "0" else f"({flat} * {self.size(size)} + {name})"
            yield flat

    def _pass_along(self, phase: Phase) -> None:
        length = self.size(self.kernel.columns[-1])
        with self.block("for (int r = 0; r < count; r++)"):
            self._recall(phase, Level.ROW, "r")
            for x in phase.reductions:
                self.line(f"{accumulator_type(x.text, x.dtype)} {x.name} = {identity_text(x.text, x.dtype)};")
            with (
                self._column_loops(len(self.column_names) - 1) as outer,
                self.block(f"for (int64 start = 0; start < {length}; start += {BLOCK})"),
                self._lanes(phase, self.kernel.columns[-1], "start"),
            ):
                self._write_phase(
                    phase, f"r * (({self.size(self.width)} + 15LL) / 16 * 16) + {outer} * {length} + at + j"
                )
            for x in phase.reductions:
                self.line(f"{x.name}_kept[r] = {rounded(x.name, x.dtype)};")

    @contextmanager
    def _lanes(self, phase: Phase, columns: int, start: str) -> Iterator[None]:
        """Goes through a block of a row a whole vector at a time, with no scalar loop for what is left over.

        The last vector is moved back to end with the row, and its sums skip the lanes that were already done.
        """
        lanes, length, sums = lane_count(phase, columns), self.size(columns), self._sums(phase)
        overlaps = lanes > 1 and (type(columns) is not int or columns % lanes != 0)
        every_lane = f"for (int j = 0; j < {lanes}; j++)"
        for name, combine, value in sums:
            self.line(f"{_part_type(combine, value.dtype)} {name}_lanes[{lanes}];")
            self.line(f"{every_lane} {name}_lanes[j] = {identity_text(combine, value.dtype)};")
        with self.block(f"for (int64 next = {start}; next < mg_fewer({start} + {BLOCK}, {length}); next += {lanes})"):
            self.line(f"const int64 at = {f'mg_fewer(next, {length} - {lanes})' if overlaps else 'next'};")
            self.line("const int done = next - at;")
            if phase is self.tiling.prefetching_pass:
                self._prefetch_rows()
            self.line("#pragma omp simd" + (" reduction(&:valid)" if _has_checks(phase.outputs) else ""))
            with self.block(every_lane):
                yield
                for name, combine, value in sums:
                    repeats = overlaps and combine in ("sum", "prod")
                    term = f"j < done ? {identity_text(combine, value.dtype)} : {value.name}" if repeats else value.name
                    self.line(f"{name}_lanes[j] = mg_{combine}({name}_lanes[j], {term});")
        for name, combine, _ in sums:
            for half in (lanes >> step for step in range(1, lanes.bit_length())):
                both = f"{name}_lanes[j], {name}_lanes[j + {half}]"
                self.line(f"for (int j = 0; j < {half}; j++) {name}_lanes[j] = mg_{combine}({both});")
            self.line(f"{name} = mg_{combine}({name}, {name}_lanes[0]);")

    def _prefetch_rows(self) -> None:
        """The pass with the most arithmetic fetches what the others would wait for: the next tile, and the output."""
        loads = [(x.access, 1) for x in self.kernel.values if x.level == Level.ELEMENT and not x.arguments]
        stores = [(x.access, 0) for x in self.kernel.outputs if x.kind == "store"]
        for access, ahead in loads + stores:
            if access is not None and access.buffer is not None and access.column_strides[-1] == 1:
                row = "(first + r + count)" if ahead else "(first + r)"
                index = self.index(access, [*self.row_names, row], [*self.column_names[:-1], "at"])
                self.line(f"__builtin_prefetch({self.pointer(access)} + {index}, {1 - ahead}, 2);")

    def _prefetch_tile(self) -> None:
        for access in (x.access for x in self.kernel.values if not x.arguments):
            if access is not None and access.buffer is not None and access.row_strides[-1] == 1:
                self._prefetch_lines(access, self.index(access, [*self.row_names, f"(first + {2 * self.tile} + r)"]))

    def _prefetch_columns(self, phase: Phase) -> None:
        """A tile's columns lie too far apart for the processor to see the next ones coming."""
        for access in (x.access for x in phase.computed if x.level == Level.ELEMENT and not x.arguments):
            if access is not None and access.buffer is not None and access.row_strides[-1] == 1:
                ahead = [*self.column_names[:-1], f"({self.column_names[-1]} + 8)"]
                self._prefetch_lines(access, self.index(access, [*self.row_names, "(first + r)"], ahead))

    def _prefetch_lines(self, access: Access, index: str) -> None:
        step = 64 // access.buffer.dtype.itemsize if access.buffer else 1
        self.line(f"for (int r = 0; r < count; r += {step}) __builtin_prefetch({self.pointer(access)} + {index});")

    def _sums(self, phase: Phase) -> list[tuple[str, str, Value]]:
        """The name, the way of combining and the term of each sum that a vector loop keeps in its lanes."""
        sums = [(x.name, x.text, x.arguments[0]) for x in phase.reductions if self.along]
        return sums + [(self.total_name(x), x.combine, x.value) for x in phase.outputs if x.kind == "total"]

    def _pass_across(self, phase: Phase) -> None:
        short = typical(self.width) <= 256  # too few terms for float sums to drift
        for x in phase.reductions:
            kind = local_type(x.dtype) if short else accumulator_type(x.text, x.dtype)
            self.line(f"{kind} {x.name}_so_far[{self.tile}];")
            self.line(f"for (int r = 0; r < count; r++) {x.name}_so_far[r] = {identity_text(x.text, x.dtype)};")
        with self._column_loops(len(self.column_names)) as flat:
            if not short:
                self._prefetch_columns(phase)
            with self._over_rows(phase):
                self._recall(phase, Level.ROW, "r")
                self._write_phase(phase, f"{flat} * {self.tile} + r")
                for x in phase.reductions:
                    self.line(f"{x.name}_so_far[r] = mg_{x.text}({x.name}_so_far[r], {x.arguments[0].name});")
        for x in phase.reductions:
            self.line(f"for (int r = 0; r < count; r++) {x.name}_kept[r] = {rounded(f'{x.name}_so_far[r]', x.dtype)};")

    @contextmanager
    def _over_rows(self, phase: Phase) -> Iterator[None]:
        """A vector loop over the tile's rows."""
        sums = self._sums(phase)
        clauses = ["reduction(&:valid)"] if _has_checks(phase.outputs) else []
        is_slow = not self.kernel.columns and sum(not value.is_cheap for value in phase.computed) > 1
        if is_slow and lane_count(phase, BLOCK) == 16:
            clauses.append("simdlen(32)")  # two vectors at a time, so that long chains of arithmetic overlap
        with self.block("") if sums else ExitStack():
            for name, combine, value in sums:
                self.line(f"{_part_type(combine, value.dtype)} {name}_part = {identity_text(combine, value.dtype)};")
                clauses.append(f"reduction({_OPENMP[combine]}:{name}_part)")
                if _may_lose_nan(combine, value.dtype):
                    self.line(f"int {name}_nan = 0;")
                    clauses.append(f"reduction(|:{name}_nan)")
            self.line(" ".join(["#pragma omp simd", *clauses]))
            with self.block("for (int r = 0; r < count; r++)"):
                yield
                for name, combine, value in sums:
                    plain = {"max": "fmax", "min": "fmin"}.get(combine, combine)
                    self.line(f"{name}_part = mg_{plain}({name}_part, {value.name});")
                    if _may_lose_nan(combine, value.dtype):
                        self.line(f"{name}_nan |= {value.name} != {value.name};")
            for name, combine, value in sums:
                if _may_lose_nan(combine, value.dtype):
                    self.line(f"if ({name}_nan) {name}_part = NAN;")
                self.line(f"{name} = mg_{combine}({name}, {name}_part);")

    def _recall(self, phase: Phase, level: Level, place: str) -> None:
        for value in phase.recalled:
            if value.level == level:
                self.declare(value, f"{value.name}_kept[{place}]")

    def _write_phase(self, phase: Phase, place_in_scratch: str) -> None:
        place = "r" if phase.level == Level.ROW else place_in_scratch
        rows, columns = [*self.row_names, "(first + r)"], list(self.column_names)
        if phase.level == Level.ROW:
            columns = []
        elif self.along:
            columns[-1] = "(at + j)"
        self._recall(phase, phase.level, place)
        for value in phase.computed:
            self.declare(value, self.expression(value, rows, columns))
        for value in phase.remembered:
            self.line(f"{value.name}_kept[{place}] = {value.name};")
        for kind, value, _, access, _ in phase.outputs:
            if kind == "check":
                self.line(f"valid &= {value.name};")
            elif kind == "store" and access is not None:
                target = f"{self.pointer(access)}[{self.index(access, rows, columns)}]"
                self.line(f"{target} = {storable(value.name, value.dtype)};")

    def _write_totals(self, tasks: int) -> None:
        count = self.argument(tasks, "tasks")
        for number, (_, value, _, access, combine) in enumerate(self.kernel.totals):
            assert access is not None
            kind, name = accumulator_type(combine, value.dtype), f"total{number}"
            self.line(f"{kind} {name} = {identity_text(combine, value.dtype)};")
            self.line(
                f"for (int64 i = 0; i < {count}; i++) {name} = mg_{combine}({name}, {self._partials(number, kind)}[i]);"
            )
            self.line(f"{self.pointer(access)}[0] = {storable(name, value.dtype)};")


def _may_lose_nan(combine: str, dtype: Dtype) -> bool:
    """The processor's vector maximum skips NaN, so a flag must remember it."""
    return combine in ("max", "min") and is_float(dtype)


def _part_type(combine: str, dtype: Dtype) -> str:
    return accumulator_type(combine, dtype) if combine == "prod" else local_type(dtype)


def _has_checks(outputs: list[Output]) -> bool:
    return any(output.kind == "check" for output in outputs)
