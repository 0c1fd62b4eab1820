"""Writing a kernel as CUDA C.

A team of threads shares each row, and reduces it by shuffles. A total is reduced within each block, and the last block
to finish joins the blocks' parts. The grid depends on the sizes alone, so the bits are the same on every run.

Where a few long rows would leave the GPU idle, several teams share each. Then every pass is a launch of its own,
which leaves its parts in the workspace for the later ones to join.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minigraph.compiler.c_text import accumulator_type, identity_text, local_type, rounded, storable
from minigraph.compiler.kernel import Kernel, Level, Output, Phase, Value
from minigraph.gpu import launch
from minigraph.gpu.elements import HUGE, ElementWriter
from minigraph.gpu.functions import Function, function_of, launch_of
from minigraph.gpu.launch import BLOCK, Launch, blocks_for
from minigraph.gpu.packs import choose_packs
from minigraph.gpu.teams import Team, teams_for
from minigraph.graph.sizes import ceil_divide


def launches_for(kernel: Kernel, shared_limit: int, sequel: Kernel | None = None) -> list[Launch]:
    """A `sequel` works on single numbers. The thread that finishes the totals goes on with it."""
    if is_scalar(kernel):
        return [launch_of([_scalar_function(kernel)], blocks=1, threads=1)]
    launches = []
    for team in teams_for(kernel, shared_limit):
        phases = kernel.phases(team.keeps)
        passes = [i + 1 for i, phase in enumerate(phases) if phase.level == Level.ELEMENT and team.parts is not None]
        ends = sorted({*passes, len(phases)})
        for start, end in zip([0, *ends], ends):
            then = [_scalar_function(sequel)] if sequel is not None and end == len(phases) else []
            launches.append(_Loops(kernel, team, phases[:start], phases[start:end]).launch(then))
    return launches


def is_scalar(kernel: Kernel) -> bool:
    return kernel.rows == (1,) and not kernel.columns and not kernel.totals


def _scalar_function(kernel: Kernel) -> Function:
    writer = ElementWriter(kernel, Team())
    if kernel.commits:
        writer.line("if (status->failed) return;")
    for value in kernel.values:
        writer.declare(value, writer.expression(value, []))
    for output in kernel.outputs:
        writer.write_output(output, [], [])
    return function_of(writer, may_overlap=True)  # with the total that this same thread has just stored


class _Loops(ElementWriter):
    """One launch. It does the `own` phases, and needs what the `earlier` ones found for each row."""

    grid = "status"  # the blocks that share a total

    def __init__(self, kernel: Kernel, team: Team, earlier: list[Phase], own: list[Phase]) -> None:
        super().__init__(kernel, team)
        self.earlier, self.own, self.shared_bytes = earlier, own, 0
        self.row_count, self.width = math.prod(kernel.rows), math.prod(kernel.columns)
        self.totals = [output for phase in own for output in phase.outputs if output.kind == "total"]
        self.reductions = [value for value in kernel.values if value.kind == "reduce"]
        self.is_split = team.parts is not None and any(phase.level == Level.ELEMENT for phase in own)
        self.totals_bytes = 8 * launch.MAX_BLOCKS * len(kernel.totals)
        self.parts_bytes = 0 if team.parts is None else 8 * self.row_count * team.parts * team.is_used

    def launch(self, then: list[Function]) -> Launch:
        team = self.team
        self.write_body(has_sequel=bool(then))
        per_block = team.rows_per_block if self.kernel.columns else BLOCK * self.packs.size
        blocks = blocks_for(self.row_count, per_block, team.parts if self.is_split and team.parts is not None else 1)
        functions = [function_of(self, has_sequel=bool(then)), *then]
        return launch_of(functions, blocks * team.is_used, team.block, team.is_heavy(self.kernel))._replace(
            workspace_bytes=self.totals_bytes + self.parts_bytes * len(self.reductions), shared_bytes=self.shared_bytes
        )

    def write_body(self, has_sequel: bool = False, each: str = "MG_EACH") -> None:
        kernel, pack = self.kernel, self.packs.size
        if kernel.commits:
            self.line("if (status->failed) return;")
        for value in kernel.values:
            if value.level == Level.UNIFORM:
                self.declare(value, self.expression(value, []))
        for total in self.totals:
            self._start_sum(self.total_name(total), total.combine, total.value, self.row_count * self.width >= HUGE)
        if kernel.columns:
            self._write_rows()
        elif pack == 1:
            with self.block(f"{each}(i, {self.length})"):
                self.write_pack(self.own[0])
        else:
            with self.block(f"{each}(pack, ({self.length} + {pack - 1}) / {pack})"):
                self.line(f"const int64 start = pack * {pack};")
                self.write_pack(self.own[0])
        if self.totals or has_sequel:
            self._write_totals(has_sequel)

    def _start_sum(self, name: str, combine: str, value: Value, is_long: bool = False) -> None:
        kind = accumulator_type(combine, value.dtype) if is_long or combine == "prod" else local_type(value.dtype)
        self.line(f"{kind} {name} = {identity_text(combine, value.dtype)};")

    def _write_rows(self) -> None:
        team = self.team
        lanes = team.side_by_side
        self.line(f"const int member = threadIdx.x {f'/ {lanes}' if lanes else f'% {team.size}'};")
        if team.shared_slots is not None:
            self.line("extern __shared__ int64 shared_row[];")
        with self._each_row() as guard:
            self.count_from("row", self.row_names, self.kernel.rows)
            if self.packs.is_ragged:
                self.write_lead()
            for phase in self.earlier + self.own:
                if phase.level == Level.ROW:
                    for value in phase.computed:
                        self.declare(value, self.expression(value, self.row_names))
                    for output in phase.outputs if phase in self.own else ():
                        first = [guard, "part == 0" * self.is_split, "member == 0"]
                        self.write_output(output, self.row_names, [], " && ".join(filter(None, first)))
                elif phase in self.own:
                    self._write_pass(phase, guard)
                else:
                    self._join_parts(phase)

    @contextmanager
    def _each_row(self) -> Iterator[str]:
        """Yields the condition for storing anything."""
        team, rows, count = self.team, self.size(self.row_count), self.team.rows_per_block
        block, blocks = "blockIdx.x", "gridDim.x"
        if self.is_split:
            self.line(f"const int64 part = blockIdx.x % {self.parts};")
            block, blocks = f"blockIdx.x / {self.parts}", f"gridDim.x / {self.parts}"
        if count == 1:
            with self.block(f"for (int64 row = {block}; row < {rows}; row += {blocks})"):
                yield ""
            return
        own = f"first + threadIdx.x {f'% {count}' if team.side_by_side else f'/ {team.size}'}"
        with self.block(f"for (int64 first = {block} * {count}; first < {rows}; first += {blocks} * {count})"):
            self.line("// A team beyond the last row repeats it and stores nothing, so that all reach each barrier.")
            self.line(f"const bool is_real = {own} < {rows};")
            self.line(f"const int64 row = is_real ? {own} : {rows} - 1;")
            yield "is_real"

    @property
    def parts(self) -> str:
        assert self.team.parts is not None
        return self.argument(self.team.parts, "parts")

    def _write_pass(self, phase: Phase, guard: str) -> None:
        self.lines.append("")
        for value in phase.remembered:
            self.shared_bytes = self.make_room(value, self.shared_bytes)
        if self.read_ahead(phase):
            with self._each_turn():
                self.write_reading(self.read_ahead(phase))
        for x in phase.reductions:
            self._start_sum(f"{x.name}_part", x.text, x)
        with self._each_turn():
            self.write_pack(phase, guard)
        for x in phase.reductions:
            self._reduce(x, is_final=not self.is_split)
            if self.is_split:
                self.line(f"if ({guard + ' && ' * bool(guard)}member == 0) {self._parts_of(x)}[part] = {x.name};")

    @contextmanager
    def _each_turn(self) -> Iterator[None]:
        """In each turn, the team's members take neighbouring packs."""
        team, pack, width = self.team, self.packs.size, self.size(self.width)
        lead = " - lead" * self.packs.is_ragged
        start = f"(turn * {team.size} + member)" + f" * {pack}" * (pack > 1) + lead
        self.line("#pragma unroll" if team.turns else f"#pragma unroll {8 if pack == 1 else 4}")
        if team.turns:
            head = f"for (int turn = 0; turn < {team.turns}; turn++)"
        elif self.is_split:
            head = f"for (int64 turn = part; {start} < {width}; turn += {self.parts})"
        else:
            head = f"for (int turn = 0; {start} < {width}; turn++)"
        with self.block(head), ExitStack() as inside:
            self.line(f"const int64 {'start' if pack > 1 else 'column'} = {start};")
            if team.turns:
                inside.enter_context(self.block(f"if ({'start' if pack > 1 else 'column'} < {width})"))
            yield

    def _reduce(self, x: Value, is_final: bool = True) -> None:
        team = self.team
        how = f"mg_spread_reduce<{team.side_by_side}, {team.size}>" if team.side_by_side else ""
        text = f"{how or f'mg_team_reduce<{team.size}>'}({x.name}_part, mg_by_{x.text}())"
        self.declare(x, rounded(text, x.dtype)) if is_final else self.line(f"const auto {x.name} = {text};")

    def _parts_of(self, x: Value) -> str:
        """Where the teams that share a row leave their parts of one reduction."""
        start = self.size(self.totals_bytes + self.parts_bytes * self.reductions.index(x))
        return f"(({accumulator_type(x.text, x.dtype)} *)(workspace + {start}) + row * {self.parts})"

    def _join_parts(self, phase: Phase) -> None:
        for x in phase.reductions:
            self._start_sum(f"{x.name}_part", x.text, x, is_long=True)
            with self.block(f"for (int64 other = member; other < {self.parts}; other += {self.team.size})"):
                self.line(f"{x.name}_part = mg_{x.text}({x.name}_part, {self._parts_of(x)}[other]);")
            self._reduce(x)

    def _write_totals(self, has_sequel: bool) -> None:
        self.lines.append("")
        for total in self.totals:
            kind, parts = accumulator_type(total.combine, total.value.dtype), self.total_name(total, "parts")
            own = f"{self.total_name(total)}, mg_by_{total.combine}()"
            self.line(f"{kind} *const {parts} = ({kind} *)(workspace + {self._parts_start(total)});")
            self.line(f"mg_leave_part<{self.team.block}>({parts}, {own}, {self.grid});")
        self.line(f"if (!mg_is_last_block({self.grid})) return{' false' * has_sequel};")
        for total in self.totals:
            self._store_total(total)
        if has_sequel:
            self.line("return threadIdx.x == 0;")

    def _parts_start(self, total: Output) -> str:
        return f"{8 * launch.MAX_BLOCKS * self.kernel.totals.index(total)}"

    def _store_total(self, total: Output) -> None:
        assert total.access is not None
        parts, joined = self.total_name(total, "parts"), self.total_name(total, "joined")
        how = f"{identity_text(total.combine, total.value.dtype)}, mg_by_{total.combine}()"
        self.line(f"const auto {joined} = mg_join_parts<{self.team.block}>({parts}, {how}, {self.grid});")
        self.line(f"if (threadIdx.x == 0) *{self.pointer(total.access)} = {storable(joined, total.value.dtype)};")


class _AnySize(_Loops):
    """A kernel in which every size is an argument, so that one text serves all of an optimizer's variables."""

    grid = "{first_block, blocks, finished}"

    def _parts_start(self, total: Output) -> str:
        return f"8 * ({len(self.kernel.totals)} * first_block + {self.kernel.totals.index(total)} * blocks)"

    @property
    def length(self) -> str:
        return self.argument(self.row_count, "length")

    def size(self, size: int) -> str:
        return self.argument(size)


def member_for(kernel: Kernel) -> tuple[Function, int]:
    """A function as one of several in a launch, and its number of blocks. The launch fills in the last argument."""
    team = Team(packs=choose_packs(kernel, for_any_size=True))
    writer = _AnySize(kernel, team, [], kernel.phases(team.keeps))
    writer.write_body(each="MG_EACH_OF_MEMBER")
    blocks = blocks_for(ceil_divide(writer.row_count, team.packs.size))
    if kernel.totals:
        writer.argument(0, "&finished")  # a count of blocks, which is kept in the member's own line of the table
    writer.argument(blocks, "blocks")
    writer.argument(0, "first_block")
    return function_of(writer), blocks
