"""Giving each temporary a place in one arena, which it shares with those that are not alive at the same time."""

import bisect
from collections import defaultdict

from minigraph.compiler.plan import Buffer, Plan

ALIGNMENT = 256  # suits both cache lines and GPU transactions


def share_arena(plan: Plan, reuse: bool = True) -> None:
    born: dict[Buffer, int] = {}
    dies: dict[Buffer, int] = {}
    for time, step in enumerate(plan.steps):
        for tensor in step.reads + step.writes:
            if tensor.buffer.kind == "temporary":
                born.setdefault(tensor.buffer, time)
                dies[tensor.buffer] = time
    for check in plan.checks:
        for tensor in check.inputs:
            dies.pop(tensor.buffer, None)
    deaths: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, time in dies.items() if reuse else ():
        deaths[time].append(buffer)

    arena, now = _Arena(), 0
    for buffer, time in born.items():
        for earlier in range(now, time):
            for dead in deaths[earlier]:
                arena.release(dead.place, _padded(dead))
        buffer.place, now = arena.take(_padded(buffer)), time
    plan.arena_bytes = arena.size


def _padded(buffer: Buffer) -> int:
    return -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT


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
