"""The C code that all plans share, connected to Python and to NumPy's BLAS."""

import ctypes
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from minigraph.compiler.c_text import shared_formulas
from minigraph.graph.errors import DeviceError, OptionError, check_integer
from minigraph.native.toolchain import Compiler, find_compiler, load_libraries, load_library

_PYTHON = [
    "PyList_GetItem",
    "PyObject_GetBuffer",
    "PyBuffer_Release",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyObject_CallFunction",
    "Py_DecRef",
    "PyErr_CheckSignals",
]
# How builds of BLAS spell a function's name, and whether they take 64-bit integers.
_BLAS_SPELLINGS = [
    ("scipy_{}64_", True),
    ("{}64_", True),
    ("{}$NEWLAPACK$ILP64", True),
    ("scipy_{}", False),
    ("{}$NEWLAPACK", False),
    ("{}", False),
]
_CORE = ["pool.c", "vectors.h", "product.h", "blas.c", "launcher.c"]
# The other routines are compiled when a plan first needs them.
_ROUTINES = {
    "products": ["vectors.h", "tiles.h", "product.h", "matmul.c"],
    "images": ["vectors.h", "tiles.h", "convolution.c", "pooling.c"],
    "attention": ["vectors.h", "tiles.h", "attention.c"],
    "depthwise": ["vectors.h", "depthwise.c"],
    "winograd": ["vectors.h", "tiles.h", "winograd.c"],
    "rows": ["routines.c"],
}
_PIECE_LENGTH = 40_000  # characters of kernels, which take half a second to compile
_chosen_threads: int | None = None
_sharers = 1


@cache
def source_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


@cache
def prelude() -> str:
    return source_file("elementary.h") + shared_formulas()


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def set_num_threads(count: int) -> None:
    """Set how many threads the compiled backend uses, in executors made from now on."""
    global _chosen_threads
    _chosen_threads = check_integer("the number of threads", count, 1)


def get_num_threads() -> int:
    """What was set, or else MINIGRAPH_THREADS or OMP_NUM_THREADS, or else the cores that this process may use."""
    if _chosen_threads is not None:
        return _chosen_threads
    for name in ("MINIGRAPH_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(name, "").split(",")[0].strip()
        if setting:
            if not setting.isdecimal() or int(setting) < 1:
                raise OptionError(f"{name} must be a positive whole number, but is {setting!r}")
            return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // _sharers)


def share_cores(processes: int) -> None:
    """Take only a fair part of the cores by default, since other ranks of this job use the same ones."""
    global _sharers
    _sharers = processes


class Library:
    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self.c = load_library(*self._recipe(_CORE))
        self.c.mg_run.argtypes = [ctypes.c_void_p, ctypes.py_object, ctypes.py_object]
        self.c.mg_connect_python(_table([address(getattr(ctypes.pythonapi, name)) for name in _PYTHON]))
        blas = _find_blas()
        self.c.mg_connect_blas(_table(blas))
        self.controls_blas = bool(blas[3])  # if not, BLAS runs whole products on its own threads
        self.lanes: int = self.c.mg_vector_lanes()

    def _recipe(self, files: list[str]) -> tuple[str, Compiler]:
        fused = self.compiler._replace(command=(*self.compiler.command, "-ffp-contract=fast"))
        return prelude() + "".join(map(source_file, files)), fused

    def addresses(self, routines: Iterable[str], kernels: Mapping[str, str]) -> dict[str, int]:
        """Of routines, whose names begin with their family and a dot unless they are in the core, and of kernels.

        `kernels` has their texts by name. They are compiled in several pieces at once.
        """
        recipes = {name: self._recipe(_ROUTINES.get(name.rpartition(".")[0], _CORE)) for name in routines}
        pieces: dict[int, list[str]] = defaultdict(list)
        for name, end in zip(kernels, accumulate(map(len, kernels.values()))):
            pieces[end // _PIECE_LENGTH].append(name)
        for names in pieces.values():
            recipes |= dict.fromkeys(names, (prelude() + "".join(kernels[name] for name in names), self.compiler))
        loaded = load_libraries(dict.fromkeys(recipes.values()), get_num_threads())
        return {name: address(getattr(loaded[recipe], name.rpartition(".")[2])) for name, recipe in recipes.items()}


def shared_library() -> Library:
    """Raises DeviceError, with the reason, if the compiled backend cannot work here."""
    if os.name != "posix":
        raise DeviceError("the compiled backend needs Linux or macOS; on Windows, use WSL")
    with _loading:  # or two threads could each make a pool
        return _library(find_compiler())


_library, _loading = cache(Library), threading.Lock()


def _table(values: list[int]) -> Any:
    return (ctypes.c_void_p * len(values))(*values)


def _find_blas() -> list[int]:
    """Looking a name up in NumPy's own extension also searches the libraries that it links."""
    module = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
    numpy = ctypes.CDLL(module.__file__)
    names = ["cblas_sgemm", "cblas_dgemm", "openblas_get_num_threads", "openblas_set_num_threads"]
    for spelling, wide in _BLAS_SPELLINGS:
        found = [address(getattr(numpy, spelling.format(name), None)) for name in names]
        if found[0] and found[1]:
            return [*found, wide]
    raise DeviceError("this NumPy has no BLAS that minigraph can call: install NumPy from PyPI or conda-forge")
