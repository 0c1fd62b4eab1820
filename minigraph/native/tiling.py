"""How a kernel's work is cut into tasks, tiles and vectors."""

import math
from typing import NamedTuple, cast

from minigraph.compiler.c_text import typical
from minigraph.compiler.kernel import Kernel, Level, Phase
from minigraph.graph.sizes import Varying, ceil_divide, computed
from minigraph.native.launch import MAX_TASKS

BLOCK = 2048  # float terms in one vector loop; their sum then joins a double
WORK_PER_TASK = 60_000  # in cheap operations: a few microseconds
UNCACHED = 2**18  # elements from which arrays are unlikely to be in a core's own cache


class Tiling(NamedTuple):
    rows: int  # in a tile
    most_rows: int  # the same, or a fixed bound on it if it depends on a varying size
    along: bool = False  # whether a pass vectorizes along a row, and not across the tile's rows
    has_short_lines: bool = False
    prefetches_tiles: bool = False
    prefetching_pass: Phase | None = None


def choose_tiling(kernel: Kernel, phases: list[Phase]) -> Tiling:
    count = math.prod(kernel.rows) * math.prod(kernel.columns)
    may_be_large = isinstance(count, Varying) or count >= UNCACHED
    if not kernel.columns:
        # Short lines would spend most of their time on their last few elements, one by one.
        in_place = {x.buffer for x in kernel.reads} & {x.buffer for x in kernel.writes}
        if len(kernel.rows) > 1 and typical(kernel.rows[-1]) < 512 and not in_place:
            return Tiling(BLOCK, BLOCK, has_short_lines=True)
        # A choice between loaded values becomes a masked load, for which some processors do not fetch ahead.
        chosen = (x for value in kernel.values if "?" in value.text for x in value.arguments[1:])
        if may_be_large and any(x.access is not None and x.level == Level.ROW for x in chosen):
            return Tiling(512, 512, prefetches_tiles=True)
        return Tiling(BLOCK, BLOCK)
    if not kernel.columns_are_inner or typical(kernel.columns[-1]) < min(16, typical(kernel.rows[-1])):
        return Tiling(64, 64)
    rows = computed(_rows_in_cache, math.prod(kernel.columns))
    passes = [phase for phase in phases if phase.level == Level.ELEMENT]
    slowest = max(passes, key=lambda phase: sum(not x.is_cheap for x in phase.computed), default=None)
    return Tiling(rows, 16, along=True, prefetching_pass=slowest if may_be_large and len(passes) > 1 else None)


def _rows_in_cache(width: int) -> int:
    """So few that a tile stays in cache from pass to pass."""
    return max(1, min(16, 4096 // width))


def tiles_per_task(kernel: Kernel, tiles: int) -> int:
    innermost = Level.ELEMENT if kernel.columns else Level.ROW
    cost = sum(1 if value.is_cheap else 12 for value in kernel.values if value.level == innermost)
    work = math.prod(kernel.rows) * math.prod(kernel.columns) * (cost + 2 * len(kernel.outputs))
    return cast(int, computed(_share_out, tiles, work))


def _share_out(tiles: int, work: int) -> int:
    return ceil_divide(tiles, max(1, min(MAX_TASKS, work // WORK_PER_TASK)))


def lane_count(phase: Phase, length: int) -> int:
    """A vector of the narrowest type in memory, if the loop is as long."""
    if isinstance(length, Varying):
        return 16 if length >= 16 else 1
    accesses = [x.access for x in phase.computed] + [output.access for output in phase.outputs]
    narrowest = min([4, *(x.buffer.dtype.itemsize for x in accesses if x is not None and x.buffer is not None)])
    return min(64 // narrowest, 1 << (length.bit_length() - 1))
