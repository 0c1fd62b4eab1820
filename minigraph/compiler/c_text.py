"""The pieces of source text that are the same in C and in CUDA C."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.compiler.kernel import Access, Kernel, Value
from minigraph.compiler.plan import Buffer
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
        self.lines: list[str] = []
        self.depth = 1
        self.sizes: list[int] = []
        self._size_names: dict[object, str] = {}
        self.pointers: list[tuple[Buffer, int]] = list(
            dict.fromkeys((access.buffer, access.offset) for access in kernel.accesses if access.buffer)
        )

    def restart(self) -> None:
        """Begin another function over the same pointers."""
        self.lines, self.sizes, self._size_names = [], [], {}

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
            self._size_names[size.slot] = self.argument(size)
        return self._size_names[size.slot]

    def argument(self, number: int) -> str:
        self.sizes.append(number)
        return f"n{len(self.sizes) - 1}"

    def pointer(self, access: Access) -> str:
        assert access.buffer is not None
        return f"p{self.pointers.index((access.buffer, access.offset))}"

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
            return rounded(value.text if value.size is None else self.size(value.size), value.dtype)
        index = self.index(value.access, rows, columns)
        if value.access.buffer is None:
            return index
        for argument in value.arguments:
            index += f" + (int64){argument.name} * {self.size(value.index_stride)}"
        return loaded(f"{self.pointer(value.access)}[{index}]", value.dtype)

    def declare(self, value: Value, text: str) -> None:
        self.line(f"const {local_type(value.dtype)} {value.name} = {text};")
