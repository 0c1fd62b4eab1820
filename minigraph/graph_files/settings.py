"""The kinds of plain data that an op's settings can be. Each is a check of what a file holds."""

import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.dtypes import as_dtype
from minigraph.graph.errors import CheckpointError

Check = Callable[[Any], Any]  # from what JSON gave to what a constructor takes
MOST_AXES = 64


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise CheckpointError(complaint)


def expect(holds: object, wanted: str, found: object) -> Any:
    if not holds:
        raise CheckpointError(f"expected {wanted}, but found {reprlib.repr(found)}")
    return found


def integer(value: Any, low: int = -(2**63), end: int = 2**63) -> Any:
    return expect(type(value) is int and low <= value < end, f"an integer in [{low}, {end})", value)


def count(value: Any) -> Any:
    return integer(value, 0)


def number(value: Any) -> Any:
    if value in ("inf", "-inf", "nan"):
        return float(value)
    return expect(type(value) in (int, float), "a number", value)


def flag(value: Any) -> Any:
    return expect(type(value) is bool, "true or false", value)


def text(value: Any) -> Any:
    return expect(type(value) is str, "a string", value)


def choice(*choices: object) -> Check:
    return lambda value: expect(any(type(value) is type(x) and value == x for x in choices), f"one of {choices}", value)


def dtype(value: Any) -> Any:
    return as_dtype(choice("bfloat16", "float16", "float32", "float64", "int32", "int64", "bool")(value))


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def text_or(check: Check) -> Check:
    return lambda value: value if type(value) is str and value not in ("inf", "-inf") else check(value)


def several(check: Check, most: float = MOST_AXES) -> Check:
    def checked(value: Any) -> tuple[Any, ...]:
        wanted = "a list" if most == math.inf else f"a list of at most {most} items"
        return tuple(map(check, expect(type(value) is list and len(value) <= most, wanted, value)))

    return checked


def fields(value: Any, required: set[str], allowed: set[str] | frozenset[str] = frozenset()) -> Any:
    """An unknown field is refused, since it may change the meaning."""
    expect(type(value) is dict, "an object", value)
    require(required <= value.keys(), f"it lacks {sorted(required - value.keys())}")
    unknown = sorted(value.keys() - required - allowed)
    require(not unknown, f"it has the unknown {reprlib.repr(unknown)}. If a newer minigraph wrote it, upgrade")
    return value


def key_entry(value: Any) -> Any:
    """One entry of an index: an integer, null, "...", "array", or a slice as [start, stop, step]."""
    if type(value) is list:
        return slice(*several(optional(integer))(expect(len(value) == 3 and value[2] != 0, "a slice", value)))
    if type(value) is str:
        return ... if choice("...", "array")(value) == "..." else value
    return optional(integer)(value)


def plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if isinstance(value, slice):
        return plain([value.start, value.stop, value.step])
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, np.dtype) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return "..." if value is ... else value


class Setting(NamedTuple):
    """`check` may instead name what only the whole file can give: "array", "body", "loop", "op" or "state"."""

    check: Check | str
    source: str | Callable[[Any], Any] | None = None  # the op's attribute, if that is not the setting's name

    def of(self, source: str | Callable[[Any], Any]) -> "Setting":
        return Setting(self.check, source)

    def value_in(self, op: object, name: str) -> Any:
        return self.source(op) if callable(self.source) else getattr(op, self.source or name)
