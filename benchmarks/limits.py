"""The most that this machine can do, which each row's share is measured against."""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier

import numpy as np

from benchmarks.machine import cores
from minigraph.native.toolchain import build, find_compiler


@cache
def loops() -> ctypes.CDLL:
    """limits.c, built for the instruction set that minigraph uses. Its functions release the GIL."""
    compiler = find_compiler()
    fusing = compiler._replace(command=(*compiler.command, "-O2", "-ffp-contract=fast"))
    with TemporaryDirectory() as folder:
        path = Path(folder, "limits.so")
        path.write_bytes(build(Path(__file__).with_suffix(".c").read_text(), fusing))
        library = ctypes.CDLL(str(path))
    library.operations_per_round.restype = ctypes.c_long
    library.multiply_add.argtypes = [ctypes.c_long, ctypes.c_float, ctypes.c_float]
    library.read_all.argtypes = [np.ctypeslib.ndpointer(np.float32, flags="C"), ctypes.c_long]
    library.multiply_add.restype = library.read_all.restype = ctypes.c_float
    return library


def peak_flops() -> float:
    """The best rate of float32 multiply-adds on all cores, counting each as two operations."""
    rounds = 10_000_000
    seconds = _best_seconds([partial(loops().multiply_add, rounds, 0.5, 1)] * cores(), repeats=1, tries=5)
    return cores() * rounds * loops().operations_per_round() / seconds


def read_seconds(size: int) -> float:
    """The best time in which all cores read this many bytes."""
    shares = np.array_split(np.ones(size // 4, np.float32), cores())
    return _best_seconds([partial(loops().read_all, x, len(x)) for x in shares], _repeats(size), tries=3)


def copy_seconds(moved: int) -> float:
    """The best time of a copy that reads and writes this many bytes in all."""

    def on(threads: int) -> float:
        copies = [partial(np.copyto, *np.ones((2, moved // 2 // threads), np.uint8)) for _ in range(threads)]
        return _best_seconds(copies, _repeats(moved // 2), tries=3)

    return min(map(on, {1, cores()}))  # for a small copy, Python's threads cost more than they bring


def _repeats(size: int) -> int:
    return min(max(200_000_000 // size, 3), 2000)


def _best_seconds(jobs: Sequence[Callable[[], object]], repeats: int, tries: int) -> float:
    """The time of one round of the jobs. Each has a thread, and must release the GIL."""
    start = Barrier(len(jobs))

    def span_of(job: Callable[[], object]) -> tuple[float, float]:
        start.wait()
        began = time.perf_counter()
        for _ in range(repeats):
            job()
        return began, time.perf_counter()

    def one_try() -> float:
        beginnings, ends = zip(*team.map(span_of, jobs))
        return (max(ends) - min(beginnings)) / repeats

    with ThreadPoolExecutor(len(jobs)) as team:
        return min(one_try() for _ in range(tries))
