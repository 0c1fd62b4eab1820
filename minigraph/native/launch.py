"""One call of a C function, as the launcher needs to know it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minigraph.compiler.plan import Buffer, Call
from minigraph.graph.sizes import at_least, computed

MAX_TASKS = 256
PRODUCT_PER_THREAD = 150_000  # multiply-adds that repay waking a thread
BYTES_PER_THREAD = 100_000
FLAG_BYTES = 64  # the workspace begins with the error flag


class Launch(NamedTuple):
    function: str  # the name of a routine, or the body of a generated kernel
    pointers: list[tuple[Buffer | None, int]]  # each with an offset in elements; None is the workspace, in bytes
    sizes: Sequence[Any]  # a list, or one of the structs
    tasks: int = 1
    scratch_bytes: int = 0  # for each thread
    is_generated: bool = False
    workspace_bytes: int = 0
    uses_blas: bool = False


class Machine(NamedTuple):
    """What the choice of routines and tasks depends on, besides the sizes."""

    threads: int
    lanes: int  # floats in a vector
    controls_blas: bool  # if not, BLAS runs whole products on its own threads


def launch_of(name: str, call: Call, struct: tuple[Any, ...], tasks: int = 1, scratch_bytes: int = 0) -> Launch:
    """A routine's launch, with pointers to the inputs and then the results."""
    return Launch(name, [(x.buffer, x.offset) for x in call.reads + call.writes], struct, tasks, scratch_bytes)


def between(low: int, size: int, high: int) -> int:
    return at_least(low, computed(min, size, high))
