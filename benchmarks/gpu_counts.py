"""What one step would ask of an H100, counted from its plan: launches, bytes and blocks."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from minigraph.compiler.kernel import Kernel, Level
from minigraph.compiler.plan import Buffer, Nested, Plan, Stage
from minigraph.compiler.traffic import stage_bytes
from minigraph.gpu.codegen import CudaCode
from minigraph.gpu.launch import Launch
from minigraph.gpu.teams import H100_SHARED, PROCESSORS, teams_for

LARGE = 4 * 2**20  # bytes, which an H100 moves in 1.25 µs. To spread fewer, a further launch would not pay.


class Grid(NamedTuple):
    name: str  # of the kernel
    bytes: int
    blocks: int

    @property
    def leaves_most_idle(self) -> bool:
        return self.blocks < PROCESSORS / 2


class Counts(NamedTuple):
    launches: int
    products: int  # calls of cuBLAS, whose launches are its own affair
    bytes: int
    large: list[Grid]
    used: list[Launch]  # each once, however often a loop repeats it


def count(plan: Plan) -> Counts:
    code, times = CudaCode(plan), dict(_repeated(plan))
    used = {stage: [x for x in code.launches[stage] if x.blocks] for stage in times}
    return Counts(
        launches=sum(len(used[stage]) * n for stage, n in times.items()),
        products=sum(times[stage] for stage in code.products),
        bytes=sum((stage_bytes(stage) + _read_again(stage)) * n for stage, n in times.items()),
        large=[grid for stage in times for grid in _grids(code, stage, used[stage]) if grid.bytes >= LARGE],
        used=[launch for each in used.values() for launch in each],
    )


def least_bytes(plan: Plan) -> int:
    """Of a training step in which no activation left the chip: only feeds, state and results are moved."""
    read = {x.buffer for stage in plan.stages for x in stage.reads if x.buffer.kind in ("feed", "variable")}
    written = {x.buffer for stage in plan.stages for x in stage.writes if x.buffer.kind in ("result", "variable")}
    return sum(int(buffer.nbytes) for buffer in [*read, *written])


def _repeated(plan: Plan, times: int = 1) -> Iterator[tuple[Stage, int]]:
    for stage in plan.stages:
        if isinstance(stage, Nested):
            for body in stage.bodies:
                assert body.runs == "counted", "how often this body runs depends on the data"
                yield from _repeated(body.plan, times * int(body.length))
        else:
            yield stage, times


def _read_again(stage: Stage) -> int:
    """A row that does not stay on the chip is loaded by each pass that needs it."""
    if not isinstance(stage, Kernel) or not stage.columns:
        return 0
    (team,) = (x for x in teams_for(stage, H100_SHARED) if x.is_used)
    passes = Counter(x for phase in stage.phases(team.keeps) for x in phase.computed if x.level == Level.ELEMENT)
    elements = int(math.prod(stage.rows + stage.columns))
    return sum(
        (n - 1) * min(elements * x.dtype.itemsize, int(x.access.buffer.nbytes))
        for x, n in passes.items()
        if x.access and x.access.buffer
    )


def _grids(code: CudaCode, stage: Stage, launches: list[Launch]) -> Iterator[Grid]:
    """A kernel that a stage launches again, as a scatter does on ever fewer parts, is judged by its first round."""
    first = {launch.function: launch for launch in reversed(launches)}
    for launch in first.values():
        buffers = {x for each in launch.members or [launch] for x, _ in each.pointers if isinstance(x, Buffer)}
        whole = sum(int(buffer.nbytes) for buffer in buffers)
        moved = whole if launch.members else min(whole, stage_bytes(stage))  # a stage may see only part of an array
        yield Grid(code.name_of(launch), moved, int(launch.blocks))
