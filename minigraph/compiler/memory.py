"""Giving each temporary a place in one arena, which it shares with those that are not alive at the same time."""

import bisect
from collections.abc import Sequence

import numpy as np

from minigraph.compiler.plan import Buffer, Nested, Plan, Stage
from minigraph.graph.sizes import Varying, at_least, ceil_divide, now

ALIGNMENT = 256  # suits both cache lines and GPU transactions
REPLANNED_FROM = 64 * 2**20  # bytes


def share_arena(plan: Plan, side_by_side: Sequence[Sequence[Stage]], reuse: bool = True) -> None:
    times = {stage: time for time, stage in enumerate(plan.stages)}
    for stages in side_by_side:
        times.update(dict.fromkeys(stages, times[stages[0]]))
    born: dict[Buffer, int] = {}
    dies: dict[Buffer, int] = {}
    for stage, time in times.items():
        for tensor in stage.reads + stage.writes:
            if tensor.buffer.kind == "temporary":
                born.setdefault(tensor.buffer, time)
                dies[tensor.buffer] = time
    for check in plan.checks:
        for tensor in check.inputs:
            dies.pop(tensor.buffer, None)
    # The layout is chosen by the sizes of this run, and then restated so that it holds for any sizes.
    sizes = {buffer: now(_padded(buffer)) for buffer in born}
    # Small buffers get a part of their own, or they would break up the gaps that large ones need.
    limit, end = max(sizes.values(), default=0) / 16, 0
    for is_large in (True, False):
        chosen = {buffer: time for buffer, time in born.items() if (sizes[buffer] > limit) == is_large}
        end += _place(chosen, dies if reuse else {}, sizes, end)
    varies = any(isinstance(_padded(buffer), Varying) for buffer in born)
    plan.arena_bytes = _restack(born, dies if reuse else {}, len(plan.stages)) if varies else end
    # Arrays grow at different rates, so a layout that was chosen for far smaller ones may waste much.
    plan.arena_bytes <= max(REPLANNED_FROM, 4 * end)  # noqa: B015 (a comparison is a guard)
    for stage in plan.stages:
        for inner in (x for body in stage.bodies for x in body.plan.every_plan()) if isinstance(stage, Nested) else ():
            for buffer in inner.buffers:
                buffer.place = buffer.place + stage.arena.place  # type: ignore[attr-defined]


def _restack(born: dict[Buffer, int], dies: dict[Buffer, int], duration: int) -> int:
    """Each buffer comes to rest on the highest of those that lay beneath it while it was alive. Returns the top."""
    tops: list[int] = [0]
    skyline = np.zeros(duration, int)  # at each time, which of `tops` is that of the highest buffer so far
    for buffer in sorted(born, key=lambda buffer: buffer.place):
        alive = skyline[born[buffer] : dies.get(buffer, duration) + 1]
        buffer.place = at_least(*(tops[number] for number in np.unique(alive)))
        alive[:] = len(tops)
        tops.append(buffer.place + _padded(buffer))
    return at_least(*(tops[number] for number in np.unique(skyline)))


def _place(born: dict[Buffer, int], dies: dict[Buffer, int], sizes: dict[Buffer, int], start: int) -> int:
    """Place buffers from `start` on, in their order of birth. Returns the bytes that they span."""
    deaths = sorted((buffer for buffer in born if buffer in dies), key=lambda buffer: -dies[buffer])
    arena = _Arena()
    for buffer, time in born.items():
        while deaths and dies[deaths[-1]] < time:
            dead = deaths.pop()
            arena.release(dead.place - start, sizes[dead])
        buffer.place = start + arena.take(sizes[buffer])
    return arena.size


def _padded(buffer: Buffer) -> int:
    return ceil_divide(buffer.nbytes, ALIGNMENT) * ALIGNMENT


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # (start, end), in order

    def take(self, length: int) -> int:
        """Use the tightest gap that fits, or else grow at the end."""
        fitting = [gap for gap in self.gaps if gap[1] - gap[0] >= length]
        if fitting:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            self.gaps.remove((start, end))
            self.release(start + length, end - start - length)
        else:
            start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
            self.size = start + length
        return start

    def release(self, start: int, length: int) -> None:
        if length == 0:
            return
        end, at = start + length, bisect.bisect(self.gaps, (start, 0))
        if at < len(self.gaps) and self.gaps[at][0] == end:
            end = self.gaps.pop(at)[1]
        if at > 0 and self.gaps[at - 1][1] == start:
            at -= 1
            start = self.gaps.pop(at)[0]
        self.gaps.insert(at, (start, end))
