"""The second table: new lengths, loops, transforms and users' losses, each against what it should match."""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import sequences
from benchmarks.harness import Schedule, check_agreement, measure_calls
from benchmarks.markdown import duration, mib
from benchmarks.problems import Problem, jacobian_problem, make_problem
from benchmarks.worker import fresh, workers_named
from benchmarks.workloads import RATES, Arrays, Workload

OURS, JAX = "benchmarks.calls_minigraph", "benchmarks.calls_jax"
NOISE = 1.2  # the most that "the same" may mean for two processes' start-up or memory
# For each loss: its name in `mg.losses`, the kind of workload that lends its arrays, and those that it takes.
LOSSES = {
    "MSE": ("mse", "masked_mse", ["x", "target"]),
    "masked MSE": ("mse", "masked_mse", ["x", "target", "mask"]),
    "Huber": ("huber", "masked_mse", ["x", "target"]),
    "BCE with logits": ("binary_cross_entropy_with_logits", "bce_with_logits", ["x", "target"]),
}


@dataclass(frozen=True)
class Row:
    title: str
    result: str
    ratio: float
    target: float
    at_least: bool = False  # otherwise the target is the most that the ratio may be

    @property
    def verdict(self) -> str:
        met = self.ratio >= self.target if self.at_least else self.ratio <= self.target
        return f"at {'least' if self.at_least else 'most'} {self.target}{'' if met else ', missed'}"


def _train(workload: Workload, lengths: list[int], rate: float, backend: str) -> sequences.Lengths:
    with TemporaryDirectory() as cache:  # empty, so that a compile would show
        return fresh(sequences.train_at_lengths, workload, lengths, rate, backend, cache)


def fresh_length(schedule: Schedule, quick: bool) -> Iterator[Row]:
    first, reach, model = (6, 2, (1, 8, 2, 7)) if quick else (100, 20, (4, 64, 4, 256))
    others = [length for length in range(first - reach, first + reach + 1) if length != first]
    lengths = np.random.default_rng(0).permutation(others).tolist()
    for batch in (2,) if quick else (1, 8):
        title = (
            f"Transformer, Adam, {model[0]} blocks, width {model[1]}, batch {batch}: "
            f"a step at each of {len(lengths)} fresh lengths from {min(lengths)} to {max(lengths)}, over its repeats"
        )
        workload = Workload("transformer", (batch, max(lengths), *model))
        few = [first, max(lengths), min(lengths)]  # NumPy is too slow for all
        check_agreement(title, {x: _train(workload, few, RATES["adam"], x).results for x in ("numpy", "compiled")})
        # At a rate of 0 Adam does the same work but nothing moves, so a repeat must give the same loss.
        found = _train(workload, [first, *lengths], 0, "compiled")
        losses = found.results["loss"]
        check_agreement(title, {"a fresh length": {"loss": losses[:, 0]}, "its repeat": {"loss": losses[:, -1]}})
        ratios = np.divide(found.fresh, found.known)
        worst = ratios.argmax()
        result = (
            f"{duration(statistics.median(found.fresh))} and {duration(statistics.median(found.known))}; "
            f"at worst {ratios[worst]:.2f} times ({duration(found.fresh[worst])}, length {lengths[worst]}); "
            f"{found.plans} new plans"
        )
        yield Row(title, result, float(np.median(ratios)), 2)


def _lstm(steps: int, quick: bool) -> tuple[int, ...]:
    """Steps, batch, inputs and width."""
    return (steps, 2, 3, 4) if quick else (steps, 32, 64, 128)


def _lstm_title(quick: bool) -> str:
    return "LSTM with `scan`, Adam, batch {1}, {2} inputs, width {3}".format(*_lstm(0, quick))


def _lstm_on_numpy(steps: int, quick: bool) -> Arrays:
    with TemporaryDirectory() as cache:
        return fresh(sequences.lstm_start, _lstm(steps, quick), "numpy", cache).results


def scan_start(schedule: Schedule, quick: bool) -> Iterator[Row]:
    counts = (2, 5) if quick else (10, 1000)
    expected = {steps: _lstm_on_numpy(steps, quick) for steps in counts}
    starts: dict[str, dict[int, list[sequences.Start]]] = {"an empty": {}, "a warm": {}}
    for steps in counts * schedule.rounds:
        with TemporaryDirectory() as cache:
            for by_steps in starts.values():  # the first process warms the cache for the second
                start = fresh(sequences.lstm_start, _lstm(steps, quick), "compiled", cache)
                check_agreement(f"an LSTM of {steps} steps", {"numpy": expected[steps], "compiled": start.results})
                by_steps.setdefault(steps, []).append(start)
    for state, by_steps in starts.items():
        short, long = (statistics.median(x.first - x.step for x in by_steps[steps]) for steps in counts)
        runs = (duration(statistics.median(x.step for x in by_steps[steps])) for steps in counts)
        title = f"{_lstm_title(quick)}: start-up at {counts[1]:,} steps over that at {counts[0]}, with {state} cache"
        result = f"{duration(short)} at {counts[0]} and {duration(long)} at {counts[1]:,}"
        yield Row(title, f"{result}; the step itself adds {' and '.join(runs)}", long / short, NOISE)


def scan_memory(schedule: Schedule, quick: bool) -> Iterator[Row]:
    counts, peaks = (2, 3, 5) if quick else (100, 400, 1000), []
    for steps in counts:
        results, peak = fresh(sequences.lstm_peak, _lstm(steps, quick))
        check_agreement(f"an LSTM of {steps} steps", {"numpy": _lstm_on_numpy(steps, quick), "compiled": results})
        peaks.append(peak)
    early, late = np.diff(peaks) / np.diff(counts)  # equal if memory is linear, whatever its constant part
    title = "{}: peak memory at {}, {} and {:,} steps, and its later slope over its earlier one"
    result = f"{', '.join(map(mib, peaks))}; {early / 1024:.0f} and {late / 1024:.0f} KiB a step"
    yield Row(title.format(_lstm_title(quick), *counts), result, late / early if early > 0 else np.nan, NOISE)


def _against_jax(title: str, ours: str, theirs: dict[str, str], problem: Problem, schedule: Schedule) -> Row:
    """`theirs` maps functions of `calls_jax` to the names to print. The fastest of them counts."""
    with workers_named([f"{OURS}:{ours}", *(f"{JAX}:{name}" for name in theirs)]) as workers:
        seconds, *peers = measure_calls(workers, title, schedule, problem).values()
    times = ", ".join(f"`{name}` {duration(each)}" for name, each in zip(theirs.values(), peers))
    result = f"{duration(seconds)}; JAX {version('jax')}: {times}"
    return Row(f"{title}: JAX's time over minigraph's", result, min(peers) / seconds, 1, at_least=True)


def jacobian(schedule: Schedule, quick: bool) -> Iterator[Row]:
    side, hidden = (7, 3) if quick else (2000, 128)
    title, theirs = f"Jacobian of a tanh network, {side}-{hidden}-{side}", {"jacrev": "jacrev", "jacfwd": "jacfwd"}
    yield _against_jax(title, "jacobian", theirs, jacobian_problem(side, hidden), schedule)


def per_sample(schedule: Schedule, quick: bool) -> Iterator[Row]:
    workload = Workload("lenet", (2, 12) if quick else (128, 28))
    title, theirs = f"Per-sample gradients of LeNet, {workload.size}", {"per_sample_gradients": "vmap(grad)"}
    yield _against_jax(title, "per_sample_gradients", theirs, make_problem(workload), schedule)


def user_loss(schedule: Schedule, quick: bool) -> Iterator[Row]:
    # At the large size, waiting for memory could hide slower arithmetic. The small one stays in the cache.
    with workers_named([f"{OURS}:built_in_loss", f"{OURS}:user_loss"]) as workers:
        for sizes in [(4, 11)] if quick else [(4096, 1024), (64, 1024)]:
            for loss, (name, kind, taken) in LOSSES.items():
                title = f"A user's {loss} over the built-in one, {sizes[0]} × {sizes[1]}"
                feeds = make_problem(Workload(kind, sizes)).feeds
                problem = Problem({key: feeds[key] for key in taken})
                built_in, own = measure_calls(workers, title, schedule, problem, name).values()
                yield Row(title, f"{duration(own)} and {duration(built_in)}", own / built_in, 1.1)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (fresh_length, scan_start, scan_memory, jacobian, per_sample, user_loss)
}


def possible_with(engines: list[str]) -> list[str]:
    """The sections that need no other engine, and that this system can measure."""
    left_out = set() if "jax" in engines else {"jacobian", "per-sample"}
    if sys.platform != "linux":
        left_out.add("scan-memory")  # it is read from /proc
    return [name for name in SECTIONS if name not in left_out] if "minigraph" in engines else []
