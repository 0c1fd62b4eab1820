"""One row of the table: check that the engines agree, then time them in turns."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.worker import BenchmarkError, Worker
from benchmarks.workloads import Arrays, Workload

TOLERANCE = 1e-4  # of an array's norm
# A small change is the difference of two rounded numbers, and Adam magnifies the rounding of gradients near zero.
CHANGE_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Schedule:
    rounds: int
    turn: float  # seconds
    pause: float  # before each turn, so that the last engine's threads stop spinning and go to sleep


def measure(workers: list[Worker], workload: Workload, schedule: Schedule) -> dict[str, float]:
    """Each engine's median seconds for a step."""
    for worker in workers:
        worker.ask("prepare", workload)
    return _check_and_time(workers, workload.label, schedule)


def measure_calls(workers: list[Worker], label: str, schedule: Schedule, *arguments: Any) -> dict[str, float]:
    """The same, for workers that are each named after a function: see `Engine.prepare_call`."""
    for worker in workers:
        worker.ask("prepare_call", worker.name, *arguments)
    return _check_and_time(workers, label, schedule)


def _check_and_time(workers: list[Worker], label: str, schedule: Schedule) -> dict[str, float]:
    check_agreement(label, {worker.name: worker.answer() for worker in workers})
    seconds: dict[str, list[float]] = {worker.name: [] for worker in workers}
    for number in range(schedule.rounds):
        first = number % len(workers)  # the engines take turns at going first
        for worker in workers[first:] + workers[:first]:
            time.sleep(schedule.pause)
            seconds[worker.name] += worker.ask("take_turn", schedule.turn).answer()
    return {name: statistics.median(times) for name, times in seconds.items()}


def check_agreement(label: str, results: dict[str, Arrays]) -> None:
    """Compare each engine with the first."""
    (first, expected), *others = results.items()
    for engine, found in others:
        problem = _disagreement(expected, found)
        if problem:
            raise BenchmarkError(f"{first} and {engine} disagree on {label}: {problem}")


def _disagreement(expected: Arrays, found: Arrays) -> str | None:
    if expected.keys() != found.keys():
        return f"only one gives {', '.join(sorted(expected.keys() ^ found.keys()))}"
    for name, a in expected.items():
        b = found[name]
        if a.shape != b.shape:
            return f"the {name} has shapes {a.shape} and {b.shape}"
        error, size = _norm(a - b), _norm(a)
        tolerance = CHANGE_TOLERANCE if name.startswith("change") else TOLERANCE
        if not (np.isfinite(error) and error <= tolerance * size):
            return f"the {name} differs by {error:.3g}, and its norm is {size:.3g}"
    return None


def _norm(array: np.ndarray) -> float:
    return float(np.sqrt(np.square(array).sum(dtype=np.float64)))
