"""Which kernels may share a launch, as those for each of an optimizer's variables do."""

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Buffer, Stage


def side_by_side(stages: list[Stage]) -> list[list[Kernel]]:
    """Runs of updates or of totals, in which none touches what another writes."""
    runs: list[list[Kernel]] = [[]]
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    for stage in stages:
        reads, writes = {x.buffer for x in stage.reads}, {x.buffer for x in stage.writes}
        kernel = stage if isinstance(stage, Kernel) and _can_be_member(stage) else None
        if kernel is None or not written.isdisjoint(reads | writes) or not read.isdisjoint(writes):
            runs.append([])
            read, written = set(), set()
        if kernel is not None:
            runs[-1].append(kernel)
            read |= reads
            written |= writes
    return [run for run in runs if len(run) > 1]


def _can_be_member(kernel: Kernel) -> bool:
    is_update = all(x.kind == "store" for x in kernel.outputs) and all(
        x.buffer.kind == "variable" for x in kernel.writes
    )
    return not kernel.columns and (is_update or bool(kernel.totals))
