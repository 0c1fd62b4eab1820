"""One call of a C function, as the launcher needs to know it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minigraph.compiler.plan import Buffer

MAX_TASKS = 256
FLAG_BYTES = 64  # the workspace begins with the error flag


class Launch(NamedTuple):
    function: str  # the name of a routine, or the body of a generated kernel
    pointers: list[tuple[Buffer | None, int]]  # each with an offset in elements; None is the workspace, in bytes
    sizes: Sequence[Any]  # a list, or one of the structs
    tasks: int = 1
    scratch_bytes: int = 0  # for each thread
    is_generated: bool = False
    workspace_bytes: int = 0
    uses_blas: int = 0  # in this run, if it is not 0
