"""What this machine is, and whether it is busy."""

import os
import platform
import time
from pathlib import Path

import numpy as np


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
