"""One call of a C function, as the launcher needs to know it."""

from typing import NamedTuple

from minigraph.compiler.plan import Buffer

MAX_TASKS = 256


class Launch(NamedTuple):
    function: str  # the name of a routine, or the body of a generated kernel
    pointers: list[tuple[Buffer | None, int]]  # each with an offset in elements; None is the workspace
    sizes: list[int]
    tasks: int = 1
    scratch_bytes: int = 0  # for each thread
    is_generated: bool = False


def ceil_divide(a: int, b: int) -> int:
    return -(-int(a) // int(b))
