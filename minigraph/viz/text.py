"""Names, shapes and numbers as short text."""

import re

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.shapes import Shape

MAX_NAME = 500  # characters; Graphviz refuses very long labels
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def printable(name: str) -> str:
    """A name on one line, with control characters spelled as Python spells them. No format can hold them."""
    shown = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], name)
    return cut_short(shown, MAX_NAME)


def cut_short(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def shape_text(shape: Shape | None) -> str:
    if shape is None:
        return "any shape"
    sizes = ["?" if size is None else str(int(size)) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})" if sizes else "scalar"


def number_text(number: float, digits: int = 4) -> str:
    return str(number) if isinstance(number, int) else f"{number + 0.0:.{digits}g}"  # adding 0.0 turns -0 into 0


def array_text(array: Array, digits: int = 4) -> str:
    """Every element, on one line."""
    if array.ndim == 0:
        return number_text(array.item(), digits)
    return "[" + ", ".join(array_text(np.asarray(row), digits) for row in array) + "]"


def range_text(array: Array, digits: int = 4) -> str:
    """The range of the finite elements, and the number of the others."""
    finite = array[np.isfinite(array)]
    parts = []
    if finite.size:
        low, high = (number_text(end.item(), digits) for end in (finite.min(), finite.max()))
        parts.append(f"all {low}" if finite.min() == finite.max() and finite.size == array.size else f"{low} … {high}")
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    return ", ".join(parts) or "empty"


def brief_text(array: Array, digits: int = 4) -> str:
    """A value that fits into a box."""
    digits = max(1, digits - 1) if array.ndim else digits
    return array_text(array, digits) if 0 < array.size <= 4 else range_text(array, digits)


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def time_text(seconds: float, total: float) -> str:
    return f"{seconds * 1e6:,.1f} µs, {seconds / (total or 1):.0%}"
