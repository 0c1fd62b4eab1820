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
_resting: list[int] = []  # the threads that are in the middle of a step, but in code of the user's


class StateLock:
    """Held for each step and each access to state, so that no thread, and no forked child, sees half a step.

    Each variable starts with its own. An executor joins those of its variables into one.
    """

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.successor: StateLock | None = None  # the lock that has taken this one's place
        self.members = 1
        self.holder: int | None = None  # the thread that is in a step
        with _registry:
            _every.add(self)

    def __reduce__(self) -> tuple[type[StateLock], tuple[()]]:
        """A copy of some state shares nothing with the original, and so has a new lock."""
        return StateLock, ()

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
        before, lock.holder = lock.holder, threading.get_ident()
        try:
            yield
        finally:
            lock.holder = before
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


@contextmanager
def state_at_rest() -> Iterator[None]:
    """For the user's code within a step, which runs before any write. It may wait for another thread that forks."""
    _resting.append(threading.get_ident())
    try:
        yield
    finally:
        with _registry:  # which a thread that forks holds
            _resting.remove(threading.get_ident())


def _before_fork() -> None:
    awaited = None
    while True:
        _registry.acquire()
        locks = {lock.current() for lock in _every}
        taken = [lock for lock in locks if lock.mutex.acquire(blocking=False)]
        busy = [lock for lock in locks.difference(taken) if lock.holder not in _resting]
        _held_for_fork[:] = taken + ([] if awaited is None else [awaited])
        if not busy:
            return
        _after_fork()
        awaited = busy[0].acquire(timeout=0.01)


def _after_fork() -> None:
    held = _held_for_fork[:]
    _registry.release()
    for lock in held:
        lock.mutex.release()


def _in_child() -> None:
    """Its one thread is a copy of the one that took the locks. Those that other threads held are made anew."""
    for lock in set(_every).difference(_held_for_fork):
        if lock.holder is not None:
            lock.mutex, lock.holder = threading.RLock(), None
    _resting[:] = [thread for thread in _resting if thread == threading.get_ident()]
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
