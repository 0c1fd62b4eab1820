"""The pieces of source text that are the same in C and in CUDA C."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.compiler.kernel import Access, Kernel, Output, Value
from minigraph.graph.dtypes import BOOL, FLOAT64, INT64, Dtype, is_float, is_narrow
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import Varying

_STORED = {
    "float16": "mg_half",
    "bfloat16": "mg_bfloat",
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "int64",
    "bool": "unsigned char",
}


def shared_formulas() -> str:
    """formulas.h, with its float part once for each float type."""
    common, for_each_type = Path(__file__).with_name("formulas.h").read_text().split("#ifdef real\n")
    copies = (f"#define real {name}\n#ifdef real\n{for_each_type}#undef real\n" for name in ("float", "double"))
    return common + "".join(copies)


def stored_type(dtype: Dtype) -> str:
    return _STORED[dtype.name]


def local_type(dtype: Dtype) -> str:
    return "float" if is_narrow(dtype) else "int" if dtype == BOOL else stored_type(dtype)


def accumulator_type(combine: str, dtype: Dtype) -> str:
    """Long sums and products of floats are finished in double."""
    return "double" if is_float(dtype) and combine in ("sum", "prod") else local_type(dtype)


def number_text(number: Any, dtype: Dtype) -> str:
    if not is_float(dtype):
        number, suffix = int(number), "LL" if dtype == INT64 else ""
        return f"({number + 1}{suffix} - 1)" if number in (-(2**31), -(2**63)) else f"{number}{suffix}"
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return repr(float(number)) if dtype == FLOAT64 else f"{np.float32(number)!s}f"


def identity_text(combine: str, dtype: Dtype) -> str:
    """What a reduction starts from."""
    if combine in ("sum", "prod"):
        return "0" if combine == "sum" else "1"
    if is_float(dtype):
        return "INFINITY" if combine == "min" else "-INFINITY"
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return number_text(high if combine == "min" else low, dtype)


def rounded(text: str, dtype: Dtype) -> str:
    """A narrow float is computed in float, and rounded after each op as NumPy does."""
    return loaded(storable(text, dtype), dtype) if is_narrow(dtype) else text


def loaded(text: str, dtype: Dtype) -> str:
    """As in NumPy, any byte but 0 is true."""
    if is_narrow(dtype):
        return f"{stored_type(dtype).replace('mg_', 'mg_from_')}({text})"
    return f"({text} != 0)" if dtype == BOOL else text


def storable(text: str, dtype: Dtype) -> str:
    return f"{stored_type(dtype).replace('mg_', 'mg_to_')}({text})" if is_narrow(dtype) else text


def typical(size: int) -> int:
    """The size to choose loops by. It must not depend on a varying size, or each value would need a compile."""
    return 1024 if isinstance(size, Varying) else size


class KernelWriter:
    """Collects the lines of one kernel, and the pointers and sizes that it must be called with."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.depth = 1
        self.pointers = list(kernel.arrays)
        self.restart()

    def restart(self) -> None:
        """Begin another function over the same pointers."""
        self.lines: list[str] = []
        self.sizes: dict[str, int] = {}  # the arguments, by name
        self._size_names: dict[int, str] = {}

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def size(self, size: int) -> str:
        """A fixed size as a literal, and a varying one as an argument."""
        if not isinstance(size, Varying):
            return str(size) if abs(size) < 2**31 else f"{size}LL"
        if size.slot not in self._size_names:
            kernel = self.kernel
            is_rows, is_width = size is math.prod(kernel.rows), size is math.prod(kernel.columns)
            name = "width" if is_width else ("rows" if kernel.columns else "length") if is_rows else ""
            self._size_names[size.slot] = self.argument(size, name)
        return self._size_names[size.slot]

    def argument(self, number: int, name: str = "") -> str:
        name = name or f"n{len(self.sizes)}"
        self.sizes[name] = number
        return name

    def pointer(self, access: Access) -> str:
        assert access.buffer is not None
        return self.kernel.arrays[access.buffer, access.offset]

    def total_name(self, total: Output, stage: str = "running") -> str:
        assert total.access is not None
        return f"{self.pointer(total.access).replace('_out', '')}_{stage}"

    def index(self, access: Access, rows: Sequence[str], columns: Sequence[str] = ()) -> str:
        """An access's index, given the names of 64-bit loop counters."""
        pairs = [*zip(rows, access.row_strides), *zip(columns, access.column_strides)]
        terms = [name if stride == 1 else f"{name} * {self.size(stride)}" for name, stride in pairs if stride]
        return " + ".join(terms) or "0"

    def unravel(self, flat: str, names: Sequence[str], sizes: Sizes, kind: str = "int64") -> None:
        """Declare the counters of nested loops from the number of an iteration."""
        for axis, name in enumerate(names):
            inner = math.prod(sizes[axis + 1 :])
            text = flat if len(names) == 1 else f"({kind})({flat})"
            text += "" if axis == len(names) - 1 else f" / ({kind}){self.size(inner)}"
            self.line(f"const int64 {name} = {text}{f' % ({kind}){self.size(sizes[axis])}' if axis else ''};")

    def expression(self, value: Value, rows: Sequence[str], columns: Sequence[str] = ()) -> str:
        """The text that computes a formula or a load."""
        if value.access is None:
            return rounded(value.code if value.size is None else self.size(value.size), value.dtype)
        index = self.index(value.access, rows, columns)
        if value.access.buffer is None:
            return index
        for argument in value.arguments:
            index += f" + (int64){argument.name} * {self.size(value.index_stride)}"
        return loaded(f"{self.pointer(value.access)}[{index}]", value.dtype)

    def declare(self, value: Value, text: str) -> None:
        if not value.is_inline:
            self.line(f"const {local_type(value.dtype)} {value.name} = {text};")


def function_names(texts: Iterable[str]) -> dict[str, str]:
    """A name for each different text, which has its title between two @ wherever its name belongs."""
    return {text: f"{text.split('@')[1]}_{number}" for number, text in enumerate(dict.fromkeys(texts))}


def with_name(text: str, name: str = "") -> str:
    """Without a name, the title alone."""
    return re.sub(r"@(\w+)@", lambda title: name or title[1], text)
