"""Who may touch state now. Executors that share no state have different locks, and so run at the same time."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakSet

_every: WeakSet[StateLock] = WeakSet()
_registry = threading.RLock()
_held_for_fork: list[StateLock] = []


class StateLock:
    """Held for each step and each access to state, so that no thread, and no forked child, sees half a step.

    Each variable starts with its own. An executor joins those of its variables into one.
    """

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.successor: StateLock | None = None  # the lock that has taken this one's place
        self.members = 1
        with _registry:
            _every.add(self)

    def current(self) -> StateLock:
        lock = self
        while lock.successor is not None:
            lock = lock.successor
        return lock

    def acquire(self, timeout: float = -1) -> StateLock | None:
        """Returns the lock whose mutex is now held, or None if the time ran out."""
        while (lock := self.current()).mutex.acquire(True, timeout):
            if lock.successor is None:
                return lock
            lock.mutex.release()
        return None

    @contextmanager
    def held(self) -> Iterator[None]:
        lock = self.acquire()
        assert lock is not None
        try:
            yield
        finally:
            lock.mutex.release()


def _acquire_all(locks: Sequence[StateLock]) -> list[StateLock]:
    """It never waits while it holds one, so that two callers cannot wait for each other."""
    busy = locks[:1]
    while True:
        held = [lock.acquire() for lock in busy] + [lock.acquire(timeout=0) for lock in locks]
        taken = [lock for lock in held if lock is not None]
        if len(taken) == len(held):
            return taken
        for lock in taken:
            lock.mutex.release()
        busy = [locks[held.index(None) - 1]]


def joined(locks: Iterable[StateLock]) -> StateLock:
    """One lock that stands for all of these from now on."""
    held = _acquire_all(list(locks) or [StateLock()])
    largest = max(held, key=lambda lock: lock.members)
    for lock in held:
        if lock is not largest and lock.successor is None:
            lock.successor, largest.members = largest, largest.members + lock.members
    for lock in held:
        lock.mutex.release()
    return largest


def _before_fork() -> None:
    with _registry:
        locks = list(_every)
    held = _acquire_all(locks)
    _registry.acquire()
    _held_for_fork[:] = held


def _after_fork() -> None:
    """The child's one thread is a copy of the one that took the locks, so it may release them too."""
    held = _held_for_fork[:]
    _registry.release()
    for lock in held:
        lock.mutex.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
