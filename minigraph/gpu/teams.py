"""How a kernel's work is shared among threads.

Where the best way depends on a size that varies, the module gets a kernel for each, and a run launches only one.
"""

import math
from typing import NamedTuple

from minigraph.compiler.kernel import Kernel, Level, Value
from minigraph.gpu.launch import BLOCK
from minigraph.gpu.packs import Packs, choose_packs
from minigraph.graph.dtypes import FLOAT64
from minigraph.graph.sizes import Varying, ceil_divide, computed

PROCESSORS = 132  # of an H100. It is not asked of the GPU, so that sums come out the same on every card.
H100_SHARED = 227 * 1024  # the most bytes of shared memory for one block, for code that is written with no GPU at hand
WORDS_PER_THREAD = 64  # registers that may hold a row: with 512 threads, a thread has 128 in all
REDUCTION_BYTES = 1024  # of shared memory that is left for reductions
PACKED_FROM = 2**17  # elements; a smaller map gains more from many threads than from wide loads
LONG_ROW = 8  # turns of a thread beyond which a row is worth splitting, if there are few
WIDE_ROW = 4096  # elements beyond which it is, even if it could stay on the chip
MOST_FLOAT_TERMS = 1024  # that one thread adds up in float
MOST_PARTS = 8192


class Team(NamedTuple):
    """The threads that share one row."""

    size: int = 1
    packs: Packs = Packs()
    turns: int = 0  # if the row stays in registers, how many packs each thread holds; otherwise 0
    side_by_side: int = 0  # if neighbouring threads have neighbouring rows, and not columns: how many do
    shared_slots: int | None = None  # if the row stays in shared memory, its width rounded up to whole turns
    parts: int | None = None  # if several teams share each row, how many
    is_used: int = 1  # or 0, by the sizes of a run

    @property
    def block(self) -> int:
        return self.side_by_side * self.size or max(BLOCK, self.size)

    @property
    def rows_per_block(self) -> int:
        return self.block // self.size

    @property
    def step(self) -> int:
        """The columns of one turn."""
        return self.size * self.packs.size

    def keeps(self, value: Value) -> bool:
        """Whether a value stays on the chip for later passes. If not, they compute or load it again."""
        return _is_worth_keeping(value) if self.turns else self.shared_slots is not None and _is_read_once(value)

    def is_heavy(self, kernel: Kernel) -> bool:
        """Whether a thread needs many registers."""
        holds_much = self.turns * self.packs.size > 8 or self.shared_slots is not None
        return holds_much or _has_doubles(kernel) or self.block == 512 or self.parts is not None


def teams_for(kernel: Kernel, shared_limit: int) -> list[Team]:
    """`shared_limit` is the most bytes of shared memory that the GPU gives to one block."""
    rows, width = math.prod(kernel.rows), math.prod(kernel.columns)
    if not kernel.columns:
        return [Team(packs=choose_packs(kernel) if isinstance(rows, Varying) or rows >= PACKED_FROM else Packs())]
    teams, left = [], 1
    short, whole, split = _along(kernel, shared_limit) if kernel.columns_are_inner else _across(kernel)
    varies = isinstance(width, Varying)
    for team, widest in short:
        suits = computed(_is_at_most, width, widest)
        if (widest if varies else width) > WIDE_ROW:
            suits = suits * computed(_is_busy_enough, rows, width)
        teams.append(team._replace(is_used=left * suits))
        left = left - teams[-1].is_used
    parts = computed(_parts, rows, width, whole, split)
    may_stay = any(team.shared_slots is not None or not varies for team in teams)  # then only split rows are left
    is_whole = 0 if may_stay else computed(_is_at_most, parts, 1)
    teams += [whole._replace(is_used=left * is_whole), split._replace(parts=parts, is_used=left * (1 - is_whole))]
    return [team for team in teams if isinstance(team.is_used, Varying) or team.is_used]


Choices = tuple[list[tuple[Team, int]], Team, Team]  # teams for rows up to some width; for any row; for part of a row


def _along(kernel: Kernel, shared_limit: int) -> Choices:
    """For rows whose elements are neighbours in memory."""
    packs, width, held = choose_packs(kernel), math.prod(kernel.columns), _words_held(kernel)
    lead = packs.size - 1 if packs.is_ragged else 0  # the most by which the first pack starts before the row
    varies = isinstance(width, Varying)
    size = 32 if varies else _power_of_two(width + lead, 4 * packs.size, 512)
    rows = math.prod(kernel.rows)
    if not varies and not isinstance(rows, Varying):  # few rows get larger teams, and so more blocks
        size = max(size, min(_power_of_two(width, packs.size, BLOCK), _power_of_two(PROCESSORS * BLOCK, rows, BLOCK)))
    turns = 4 if varies else _power_of_two(width + lead, size * packs.size, 2 * WORDS_PER_THREAD)
    short = []
    room = WORDS_PER_THREAD // (1 if packs.size > 1 and not packs.is_ragged else 2)  # the others need more addresses
    if 0 < turns * packs.size * held <= room:
        short.append((Team(size, packs, turns), turns * size * packs.size - lead))
    elif varies:
        short.append((Team(size, packs), LONG_ROW * size * packs.size))

    kept = [value for phase in kernel.phases(_is_read_once) for value in phase.remembered]
    itemsize = sum(value.dtype.itemsize for value in kept if value.level == Level.ELEMENT)
    if itemsize and (varies or size == 512):
        team = Team(512, packs)  # few blocks fit, so each has many threads; 1,024 would spill registers
        widest = (shared_limit - REDUCTION_BYTES) // itemsize // team.step * team.step - lead
        if varies or width <= widest:
            short.append((team._replace(shared_slots=ceil_divide(width + lead, team.step) * team.step), widest))
    return short, Team(BLOCK if varies else size, packs), Team(BLOCK, packs)


def _across(kernel: Kernel) -> Choices:
    """For columns of a matrix, and the like."""
    rows, width, held = math.prod(kernel.rows), math.prod(kernel.columns), _words_held(kernel)
    lanes = 32 if isinstance(rows, Varying) else _power_of_two(rows, 1, 32)
    most = 16 if held or _has_doubles(kernel) else 32  # in a block of 32 × 32, a thread has only 64 registers
    is_many = not isinstance(rows, Varying) and rows >= 2**16
    size = 1 if is_many else most if isinstance(width, Varying) else _power_of_two(width, 16, most)
    whole = Team(size, side_by_side=max(lanes, 32 // size) if size > 1 else 0)
    turns = 0 if isinstance(width, Varying) else _power_of_two(width, size, 32)
    short = [(whole._replace(turns=turns), turns * size)] if turns <= 16 and 0 < turns * held <= 32 else []
    return short, whole, Team(BLOCK // lanes, side_by_side=lanes)


def _parts(rows: int, width: int, whole: Team, split: Team) -> int:
    """Into how many a row is split: enough to fill the GPU, and so many that no thread's sum grows long."""
    is_long = width > min(LONG_ROW * whole.step, WIDE_ROW)
    leaves_idle = is_long and ceil_divide(rows, whole.rows_per_block) < PROCESSORS
    if not leaves_idle and width <= MOST_FLOAT_TERMS * whole.step:
        return 1
    filling = min(ceil_divide(8 * PROCESSORS, ceil_divide(rows, split.rows_per_block)), width // (4 * split.step))
    return min(MOST_PARTS, max(2, filling, ceil_divide(width, MOST_FLOAT_TERMS * split.step)))


def _is_busy_enough(rows: int, width: int) -> int:
    """With a block for each row. Splitting reads a row in every pass, so it must at least double the blocks."""
    return int(width <= WIDE_ROW or 2 * rows >= PROCESSORS)


def _is_at_most(a: int, b: int) -> int:
    return int(a <= b)


def _is_worth_keeping(value: Value) -> bool:
    """Loads are kept too, so that a row is read once."""
    return not value.is_cheap or (value.access is not None and value.access.buffer is not None)


def _is_read_once(value: Value) -> bool:
    """A load that differs from row to row. What all rows read stays in the cache anyway."""
    return value.access is not None and value.access.buffer is not None and any(value.access.row_strides)


def _has_doubles(kernel: Kernel) -> bool:
    return any(value.dtype == FLOAT64 for value in kernel.values)


def _words_held(kernel: Kernel) -> int:
    """The most 32-bit words for each element that would have to live from one pass to the next."""
    passes = [phase for phase in kernel.phases(_is_worth_keeping) if phase.level == Level.ELEMENT]
    most = 0
    for split in range(1, len(passes)):
        later = {value for phase in passes[split:] for value in phase.recalled}
        alive = [value for phase in passes[:split] for value in phase.remembered if value in later]
        most = max(most, sum(2 if value.dtype.itemsize == 8 else 1 for value in alive))
    return most


def _power_of_two(width: int, share: int, most: int) -> int:
    """The least that gives `width` when each takes a `share`, up to `most`."""
    return min(most, 1 << (max(1, ceil_divide(width, share)) - 1).bit_length())
