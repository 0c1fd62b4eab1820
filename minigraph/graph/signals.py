"""Keeping a signal's handler from seeing state half written, or from leaving it so."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Ctrl-C, and the ways in which a cluster or a timer asks for a checkpoint.
_NAMES = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGCONT"]
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Python's handlers until the block has ended."""
    if threading.current_thread() is not threading.main_thread():  # the only one in which they run
        yield
        return
    handlers: dict[int, Any] = {number: x for number in _SIGNALS if callable(x := signal.getsignal(number))}
    held: dict[int, Any] = {}
    is_holding = True

    def hold(number: int, frame: Any) -> None:
        if is_holding:
            held[number] = frame
        else:  # another handler has raised before this one was put back
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        is_holding = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        with ExitStack() as pending:  # each runs, even if another raises
            for number, frame in held.items():
                pending.callback(handlers[number], number, frame)
