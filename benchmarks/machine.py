"""What this machine is, and the most that it can do."""

import os
import platform
import threading
import time
from pathlib import Path

import numpy as np

from benchmarks.worker import time_calls


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    vectors = " with AVX-512" if any("avx512f" in line for line in lines) else ""
    return (
        f"{name} ({platform.machine()}{vectors}), {cores()} cores, {platform.system()}. "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )


def busy_cores(seconds: float = 0.25) -> float:
    """How many of our cores work while this process sleeps. 0 where the system does not tell."""
    if not Path("/proc/stat").exists():
        return 0

    def idle_seconds() -> float:
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        return sum(int(row[4]) + int(row[5]) for row in rows if row[0] in ours) / os.sysconf("SC_CLK_TCK")

    start, before = time.perf_counter(), idle_seconds()
    time.sleep(seconds)
    return cores() - (idle_seconds() - before) / (time.perf_counter() - start)


def is_busy() -> bool:
    """A lost core can slow a peer's threads a hundredfold, which would flatter minigraph."""
    return busy_cores() > max(0.5, cores() / 16)


def copy_seconds(moved: int) -> float:
    """The best time of a copy that reads and writes this many bytes in all."""
    # For a small copy, Python's threads cost more than they bring.
    return min(_copy_seconds(moved // 2, threads) for threads in {1, cores()} for _ in range(3))


def _copy_seconds(size: int, threads: int) -> float:
    repeats = min(max(200_000_000 // size, 3), 2000)
    start = threading.Barrier(threads + 1)

    def copy_share() -> None:
        source, target = np.ones(size // threads, np.uint8), np.ones(size // threads, np.uint8)
        start.wait()
        began = time.perf_counter()
        for _ in range(repeats):
            np.copyto(target, source)  # releases the GIL
        spans.append((began, time.perf_counter()))

    spans: list[tuple[float, float]] = []
    team = [threading.Thread(target=copy_share) for _ in range(threads)]
    for thread in team:
        thread.start()
    start.wait()
    for thread in team:
        thread.join()
    return (max(end for _, end in spans) - min(began for began, _ in spans)) / repeats


def peak_flops() -> float:
    """BLAS's best rate on all cores, in a large float32 product."""
    side = 2048
    a, b, out = np.ones((3, side, side), np.float32)
    return 2 * side**3 / min(time_calls(lambda: np.matmul(a, b, out=out), 0.5, least=3))
