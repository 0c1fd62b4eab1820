"""Where a node comes from: its scope, the user's line, and the node it was derived from."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from minigraph.graph.errors import OptionError

if TYPE_CHECKING:
    from minigraph.graph.node import Node

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Location(NamedTuple):
    file: str
    line: int

    @property
    def cell(self) -> str | None:
        """In a notebook, what its tracebacks call the cell. The file is then only a temporary name."""
        ipython = sys.modules.get("IPython")
        compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
        words = getattr(compiler, "format_code_name", lambda file: None)(self.file)
        return " ".join(words) if words else None

    @property
    def is_users(self) -> bool:
        return not self.file.startswith(_PACKAGE)

    def __str__(self) -> str:
        return f"{self.cell}, line {self.line}" if self.cell else f"{self.file}:{self.line}"


class Origin(NamedTuple):
    scope: tuple[str, ...] = ()
    location: Location | None = None
    forward: Node | None = None  # for a backward node: the node whose gradient rule built it
    source: Node | None = None  # for a node that a rewrite made: the user's node that it stands for


class CallScope(str):
    """The scope of one call of a module. State is not named by it, since keys and seeds depend on those names."""


def outside_calls(origin: Origin) -> Origin:
    return origin._replace(scope=tuple(name for name in origin.scope if not isinstance(name, CallScope)))


_current: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039 (immutable)


def current_origin() -> Origin:
    origin = _current.get()
    return origin if origin.location else origin._replace(location=users_line())


def users_line() -> Location:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and (frame.f_code.co_filename.startswith(_PACKAGE) or _constructs_op(frame)):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def _constructs_op(frame: FrameType) -> bool:
    """A user's op is made at the line that uses it. Its `super().__init__` is the same line for every use."""
    return frame.f_code.co_name == "__init__" and hasattr(type(frame.f_locals.get("self")), "infer_shape")


class building:
    """Gives this origin to every node that is made inside the block. Rewrites enter one for each node."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    def __enter__(self) -> None:
        self.token = _current.set(self.origin)

    def __exit__(self, *error: object) -> None:
        _current.reset(self.token)


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Group the nodes made inside the block, for names, errors and pictures. Scopes nest."""
    if not isinstance(name, str) or not name:
        raise OptionError(f"a scope's name must be a non-empty string, but got {name!r}")
    origin = _current.get()
    with building(origin._replace(scope=(*origin.scope, name))):
        yield


def warn(message: str) -> None:
    """A warning that points to the user's line."""
    warnings.warn_explicit(message, RuntimeWarning, *users_line())
