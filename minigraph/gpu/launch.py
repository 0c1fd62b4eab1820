"""One launch of a CUDA kernel."""

from typing import Literal, NamedTuple, TypeAlias

from minigraph.compiler.plan import Buffer
from minigraph.graph.sizes import at_least, ceil_divide, computed

BLOCK = 256
MAX_BLOCKS = 8192  # enough to fill any GPU; beyond it, blocks loop

# A buffer with an offset in elements, or the error flag, or the workspace with an offset in bytes.
Pointer: TypeAlias = tuple[Buffer | Literal["flag", "workspace"], int]


class Launch(NamedTuple):
    function: str  # the name of a routine, or the text of a generated kernel with NAME for its name
    pointers: list[Pointer]
    sizes: list[int]
    blocks: int
    threads: int = BLOCK
    workspace_bytes: int = 0
    is_generated: bool = False
    shared_bytes: int = 0  # of dynamic shared memory


def blocks_for(count: int, per_block: int = BLOCK) -> int:
    return at_least(1, computed(min, MAX_BLOCKS, ceil_divide(count, per_block)))
