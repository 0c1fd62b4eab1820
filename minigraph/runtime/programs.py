"""The programs of one step. Each is planned once, and then serves all the shapes that pass its guards."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from minigraph.graph.sizes import SizeTrace
from minigraph.ops.control.while_loop import NeedsRoom, room_for
from minigraph.runtime.backends import Program

MAX_PROGRAMS = 32
MAX_SHAPES = 64  # whose sizes are kept worked out
FIRST_ROOM = 16  # steps of a while_loop that its gradient has room for at first


class _Planned(NamedTuple):
    ranks: Hashable
    sizes: SizeTrace
    program: Program


class Programs:
    def __init__(self) -> None:
        self.planned: list[_Planned] = []  # the last used first
        self.known: dict[tuple[int, ...], tuple[_Planned, list[Any]]] = {}
        self.room: dict[Hashable, int] = {}  # for the gradient of each while_loop

    def bound_to(self, shapes: Sequence[Sequence[int]], plan: Callable[[SizeTrace], Program]) -> Program:
        """A program that is ready for these shapes. `plan` makes one from a trace of their sizes, in one list."""
        ranks, sizes = tuple(map(len, shapes)), [size for shape in shapes for size in shape]
        key = (*ranks, *sizes)
        found = self.known.pop(key) if key in self.known else self._fitting(ranks, sizes)
        planned, values = found or self._new(ranks, sizes, plan)
        self.planned = [planned, *(x for x in self.planned if x is not planned)][:MAX_PROGRAMS]
        self.known[key] = planned, values
        if len(self.known) > MAX_SHAPES:
            del self.known[next(iter(self.known))]
        planned.sizes.values = values
        planned.program.bind(values)
        return planned.program

    def make_room(self, error: NeedsRoom) -> None:
        self.room[error.location] = max(error.steps, 2 * self.room.get(error.location, FIRST_ROOM))
        self.known.clear()

    def _fitting(self, ranks: Hashable, sizes: list[int]) -> tuple[_Planned, list[Any]] | None:
        for planned in self.planned:
            if planned.ranks == ranks and (values := planned.sizes.values_for(sizes)) is not None:
                return planned, values
        return None

    def _new(
        self, ranks: Hashable, sizes: list[int], plan: Callable[[SizeTrace], Program]
    ) -> tuple[_Planned, list[Any]]:
        trace = SizeTrace(sizes)
        token = room_for.set(lambda location: trace.record(self.room.get, (location, FIRST_ROOM)))
        try:
            with _no_collection():
                program = plan(trace)
        finally:
            room_for.reset(token)
            trace.is_recording = False
        return _Planned(ranks, trace, program), trace.values


@contextmanager
def _no_collection() -> Iterator[None]:
    """Planning makes so many nodes that searching them for garbage would take a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
