"""How a kernel's work is shared among threads."""

import math
from typing import NamedTuple

from minigraph.compiler.kernel import Access, Kernel, Level, Value
from minigraph.gpu.launch import BLOCK
from minigraph.graph.dtypes import FLOAT64
from minigraph.graph.sizes import ceil_divide, computed

WORDS_PER_THREAD = 64  # registers that may hold a row: with 512 threads, a thread has 128 in all
REDUCTION_BYTES = 1024  # of shared memory that is left for reductions
PACKED_FROM = 16_384  # elements; a smaller map gains more from many threads than from wide loads


class Team(NamedTuple):
    """The threads that share one row."""

    size: int = 1
    pack: int = 1  # neighbouring elements that a thread takes at once
    turns: int = 0  # if the row stays in registers, how many packs each thread holds; otherwise 0
    is_spread: bool = False  # whether neighbouring threads have neighbouring rows, and not columns
    shared_slots: int = 0  # if the row stays in shared memory, its width rounded up to whole turns; otherwise 0
    is_heavy: bool = False  # whether a thread needs many registers

    @property
    def block(self) -> int:
        return 32 * self.size if self.is_spread else max(BLOCK, self.size)

    def keeps(self, value: Value) -> bool:
        """Whether a value stays on the chip for later passes. If not, they compute or load it again."""
        return is_worth_keeping(value) if self.turns else self.shared_slots > 0 and _is_read_once(value)


def is_worth_keeping(value: Value) -> bool:
    """Loads are kept too, so that a row is read once."""
    return not value.is_cheap or (value.access is not None and value.access.buffer is not None)


def _is_read_once(value: Value) -> bool:
    """A load that differs from row to row. What all rows read stays in the cache anyway."""
    return value.access is not None and value.access.buffer is not None and any(value.access.row_strides)


def can_pack(access: Access, pack: int) -> bool:
    """Whether each pack of the innermost loop is contiguous and aligned. Whole buffers start on 16 bytes."""
    *outer, inner = (*access.row_strides, *access.column_strides)
    if pack == 1 or access.buffer is None or inner != 1:
        return False
    return all(n % pack == 0 for n in (*outer, access.offset)) and access.buffer.starts_on(pack)


def choose_team(kernel: Kernel, shared_limit: int) -> Team:
    """`shared_limit` is the most bytes of shared memory that the GPU gives to one block."""
    team = _layout(kernel, shared_limit)
    holds_much = team.turns * team.pack > 16 or team.shared_slots > 0
    return team._replace(is_heavy=holds_much or _has_doubles(kernel) or (team.is_spread and team.size == 16))


def _layout(kernel: Kernel, shared_limit: int) -> Team:
    rows, width = math.prod(kernel.rows), math.prod(kernel.columns)
    if not kernel.columns:
        return Team(pack=_pack(kernel, kernel.rows[-1]) if rows >= PACKED_FROM else 1)
    held = _words_held(kernel)
    if not kernel.columns_are_inner:
        most = 16 if held or _has_doubles(kernel) else 32  # in a block of 32 × 32, a thread has only 64 registers
        size = _power_of_two(width, 16, most) if rows < 2**16 else 1
        turns = _power_of_two(width, size, 32)
        return Team(size, 1, turns if turns <= 16 and 0 < turns * held <= 32 else 0, is_spread=size > 1)
    pack = _pack(kernel, kernel.columns[-1])
    size = _power_of_two(width, 4 * pack, 512)
    turns = _power_of_two(width, pack * size, 2 * WORDS_PER_THREAD)
    if 0 < turns * pack * held <= WORDS_PER_THREAD // (1 if pack > 1 else 2):  # single loads need more addresses
        return Team(size, pack, turns)
    widest = 512 if _has_doubles(kernel) else 1024  # few blocks fit at once, so each needs many threads
    slots = ceil_divide(width, widest * pack) * widest * pack
    kept = [value for phase in kernel.phases(_is_read_once) for value in phase.remembered]
    needed = slots * sum(value.dtype.itemsize for value in kept if value.level == Level.ELEMENT)
    if size == 512 and 0 < needed <= shared_limit - REDUCTION_BYTES:
        return Team(widest, pack, shared_slots=int(slots))
    return Team(size, pack)


def _has_doubles(kernel: Kernel) -> bool:
    return any(value.dtype == FLOAT64 for value in kernel.values)


def _pack(kernel: Kernel, length: int) -> int:
    """As many elements as make 128 bits of the narrowest float, if the loop's length allows it."""
    sizes = [x.buffer.dtype.itemsize for x in kernel.accesses if x.buffer is not None and can_pack(x, 2)]
    pack = 16 // max(2, min((size for size in sizes if size > 1), default=4))
    while pack > 1 and (length % pack or not any(can_pack(access, pack) for access in kernel.accesses)):
        pack //= 2
    return pack


def _words_held(kernel: Kernel) -> int:
    """The most 32-bit words for each element that would have to live from one pass to the next."""
    passes = [phase for phase in kernel.phases(is_worth_keeping) if phase.level == Level.ELEMENT]
    most = 0
    for split in range(1, len(passes)):
        later = {value for phase in passes[split:] for value in phase.recalled}
        alive = [value for phase in passes[:split] for value in phase.remembered if value in later]
        most = max(most, sum(2 if value.dtype.itemsize == 8 else 1 for value in alive))
    return most


def _power_of_two(width: int, share: int, most: int) -> int:
    """The least that gives `width` when each takes a `share`, up to `most`. Widths with one answer share a plan."""
    return int(computed(min, most, computed(_round_up, ceil_divide(width, share))))


def _round_up(count: int) -> int:
    return 1 << (max(1, count) - 1).bit_length()
