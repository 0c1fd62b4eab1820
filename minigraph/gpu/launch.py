"""One launch of a CUDA kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from minigraph.compiler.plan import Buffer
from minigraph.graph.sizes import at_least, ceil_divide, computed

BLOCK = 256
MAX_BLOCKS = 8192  # enough to fill any GPU; beyond it, blocks loop

# A buffer with an offset in elements, or the step's status, or the workspace with an offset in bytes.
Pointer: TypeAlias = tuple[Buffer | Literal["status", "workspace"], int]


class Launch(NamedTuple):
    function: str  # the name of a routine, or the text of a generated kernel
    pointers: list[Pointer]
    sizes: list[int]
    blocks: int  # 0 if the sizes of this run call for another of the stage's kernels
    threads: int = BLOCK
    workspace_bytes: int = 0
    is_generated: bool = False
    shared_bytes: int = 0  # of dynamic shared memory
    members: Sequence[Launch] = ()  # if it does the work of several, whose arguments it reads from a table

    @property
    def words(self) -> int:
        """The number of its 64-bit arguments."""
        return 2 if self.members else 2 * len(self.pointers) + len(self.sizes)


def blocks_for(count: int, per_block: int = BLOCK, times: int = 1) -> int:
    """For `count` items, of which each is worked on by `times` blocks."""
    return at_least(1, computed(min, MAX_BLOCKS // times, ceil_divide(count, per_block))) * times
