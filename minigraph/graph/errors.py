"""The errors that minigraph raises. Each is also the built-in that a caller would try to catch."""

import numbers
from collections.abc import Sequence
from math import inf
from typing import cast

import numpy as np
from numpy.linalg import LinAlgError


class MinigraphError(Exception):
    """The base of every error below."""


class ShapeError(MinigraphError, ValueError):
    """Shapes that do not fit together."""


class DtypeError(MinigraphError, TypeError):
    """A dtype, or a kind of object, that an operation cannot take."""


class OptionError(MinigraphError, ValueError):
    """An argument that has no meaning, such as a negative gamma."""


class FeedError(MinigraphError, ValueError):
    """A feed that is missing, unknown, or not convertible to its placeholder's dtype."""


class FeedShapeError(FeedError, ShapeError):
    """A feed of the wrong shape, which is both kinds of error."""


class LabelError(MinigraphError, ValueError, IndexError):
    """A label or index that is out of range or not whole."""


class GradientError(MinigraphError, ValueError):
    """A gradient that cannot be built, or that fails its check."""


class MissingRuleError(GradientError, NotImplementedError):
    """A derivative through an op that has no gradient rule."""


class RuleShapeError(GradientError, ShapeError):
    """A gradient rule whose result has the wrong shape, which is both kinds of error."""


class NoValueError(GradientError, AttributeError):
    """A gradient rule that takes a node for an array, as with `.asnumpy()`."""


class NumericsError(MinigraphError, FloatingPointError, ValueError):
    """A NaN, an infinity, or a value outside a function's domain."""


class MatrixError(NumericsError, LinAlgError):
    """A matrix that is singular, or not positive definite."""


class DeviceError(MinigraphError, RuntimeError):
    """A compiler, driver or device that is missing or has failed."""


class OutOfMemoryError(DeviceError, MemoryError):
    """Arrays that are too large for the machine or the GPU."""


class CheckpointError(MinigraphError, ValueError):
    """Saved state that cannot be read, or that does not fit the graph."""


def check_number(name: str, value: object, low: float = -inf, high: float = inf, *, ends: str = "[]") -> float:
    """Return an option as a finite float within an interval; `ends` says which ends are open."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        above = number > low if ends[0] == "(" else number >= low
        below = number < high if ends[1] == ")" else number <= high
        if above and below and abs(number) < inf:
            return number
    raise OptionError(f"{name} must be a finite number in {ends[0]}{low}, {high}{ends[1]}, but got {value!r}")


def check_integer(name: str, value: object, low: float = -inf) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and not value < low:
        return int(value) if isinstance(value, np.integer) else cast(int, value)
    wanted = "an integer" if low == -inf else f"an integer of at least {low}"
    raise OptionError(f"{name} must be {wanted}, but got {value!r}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}")


def add_note(error: Exception, note: str) -> None:
    """As `error.add_note`, which Python 3.10 lacks."""
    error.__notes__ = [*getattr(error, "__notes__", []), note]


def add_place(error: Exception, place: str) -> None:
    """Say where an error happened: in the message of one of ours, and in a note on any other."""
    if isinstance(error, MinigraphError) and len(error.args) == 1:
        error.args = (f"{error.args[0]}\n  {place}",)
    else:
        add_note(error, place)
