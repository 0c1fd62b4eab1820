"""Giving each temporary a place in one arena, which it shares with those that are not alive at the same time."""

import bisect

from minigraph.compiler.plan import Buffer, Plan

ALIGNMENT = 256  # suits both cache lines and GPU transactions


def share_arena(plan: Plan, reuse: bool = True) -> None:
    born: dict[Buffer, int] = {}
    dies: dict[Buffer, int] = {}
    for time, stage in enumerate(plan.stages):
        for tensor in stage.reads + stage.writes:
            if tensor.buffer.kind == "temporary":
                born.setdefault(tensor.buffer, time)
                dies[tensor.buffer] = time
    for check in plan.checks:
        for tensor in check.inputs:
            dies.pop(tensor.buffer, None)
    # Small buffers get a part of their own, or they would break up the gaps that large ones need.
    limit = max((buffer.nbytes for buffer in born), default=0) / 16
    for is_large in (True, False):
        chosen = {buffer: time for buffer, time in born.items() if (buffer.nbytes > limit) == is_large}
        plan.arena_bytes += _place(chosen, dies if reuse else {}, plan.arena_bytes)


def _place(born: dict[Buffer, int], dies: dict[Buffer, int], start: int) -> int:
    """Place buffers from `start` on, in their order of birth. Returns the bytes that they span."""
    deaths = sorted((buffer for buffer in born if buffer in dies), key=lambda buffer: -dies[buffer])
    arena = _Arena()
    for buffer, time in born.items():
        while deaths and dies[deaths[-1]] < time:
            dead = deaths.pop()
            arena.release(dead.place - start, _padded(dead))
        buffer.place = start + arena.take(_padded(buffer))
    return arena.size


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
