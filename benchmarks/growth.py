"""Time and memory at a size and at ten times that, for each way in which a job can grow. Linux only."""

import argparse
import os
from collections.abc import Callable
from tempfile import TemporaryDirectory

import numpy as np

import minigraph as mg
from benchmarks import machine
from benchmarks.markdown import duration, mib, print_header, print_row
from benchmarks.probes import peak_growth, seconds_of
from benchmarks.worker import fresh

LIMIT = 14  # times as much for ten times the size: linear, with room for noise and for caches that overflow
FLOOR = 4 * 2**20  # bytes; less than this is the allocator's noise


def _step(loss: mg.Node, backend: str, feeds: dict | None = None) -> None:
    mg.Executor([loss, mg.optim.AdamOptimizer().minimize(loss)], backend=backend).run(feed_dict=feeds)


def depth(count: int, backend: str) -> None:
    h = mg.init.random_normal((8, 16))
    for _ in range(count):
        h = mg.layers.Linear(16, 16, activation="tanh")(h)
    _step(h.sum(), backend)


def normalized_depth(count: int, backend: str) -> None:
    h = x = mg.placeholder("x", (None, 8))
    for _ in range(count):
        h = mg.dropout(mg.layers.BatchNorm(8)(h), 0.1)
    _step(mg.square(h).mean(), backend, {x: np.eye(8)})


def width(count: int, backend: str) -> None:
    x = mg.init.random_normal((64, 64))
    _step(mg.concatenate([mg.tanh(x * (1 + i / count)) for i in range(count)]).sum(), backend)


def slices(count: int, backend: str) -> None:
    x, h = mg.tanh(mg.init.random_normal((32, count, 32))), 0
    for t in range(count):
        h = mg.tanh(h + x[:, t])
    _step(h.sum(), backend)


def lookups(count: int, backend: str) -> None:
    table, h = mg.init.random_normal((100 * count, 32)), 0
    for t in range(count):
        h = mg.tanh(h + mg.embedding(table, [t, t + 1]))
    _step(h.sum(), backend)


def shared_weight(count: int, backend: str) -> None:
    w, h = mg.init.xavier_uniform((512, 512)), mg.constant(np.ones((4, 512), np.float32))
    for _ in range(count):
        h = mg.tanh(h @ w)
    _step(h.sum(), backend)


def variables(count: int, backend: str) -> None:
    loss = sum(mg.square(mg.init.random_normal(8)).sum() for _ in range(count))
    executor = mg.Executor([mg.optim.AdamOptimizer().minimize(loss)], backend=backend)
    executor.run()
    executor.load_dict(executor.state_dict())


def feeds(count: int, backend: str) -> None:
    total = sum(mg.placeholder(f"x{i}", (None,)) for i in range(count))
    mg.Executor([total], backend=backend).run(feed_dict={f"x{i}": np.ones(4) for i in range(count)})


def shapes(count: int, backend: str) -> None:
    x = mg.placeholder("x", (None, 8))
    executor = mg.Executor([x @ np.ones((8, 2000))], backend=backend)
    for rows in np.random.default_rng(0).permutation(250)[:count]:
        executor.run(feed_dict={x: np.ones((1000 + rows, 8), np.float32)})


def walkthrough(count: int, backend: str) -> None:
    weights = [mg.Variable(f"w{i}", 1 / (1 + i)) for i in range(count)]
    str(mg.explain(sum(mg.tanh(w) * w for w in weights), weights))


# Each job with its title, and its smaller size.
JOBS: dict[Callable[[int, str], None], tuple[str, int]] = {
    depth: ("Dense layers", 30),
    normalized_depth: ("Batch norms with dropout", 4),
    width: ("Branches side by side", 100),
    slices: ("Slices of one array", 100),
    lookups: ("Lookups in one table", 30),
    shared_weight: ("Uses of one 512 × 512 weight", 30),
    variables: ("Variables, saved and loaded too", 50),
    feeds: ("Feeds by name", 300),
    shapes: ("Distinct shapes", 25),
    walkthrough: ("Variables in a walkthrough", 20),
}


def cost(job: Callable[[int, str], None], count: int, backend: str, cache: str) -> tuple[float, int]:
    """Of building, compiling and running once."""
    os.environ["MINIGRAPH_CACHE"] = cache
    depth(1, backend)  # loads and compiles the code that all models use
    return seconds_of(lambda: peak_growth(lambda: job(count, backend)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[job.__name__ for job in JOBS])
    parser.add_argument("--backends", nargs="+", choices=["compiled", "numpy"], default=["compiled", "numpy"])
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a measurement")
    options = parser.parse_args()
    print(f"{machine.describe()}. Each job is built, compiled and run once, in a process of its own.")
    print_header("What grows", "Sizes", "Backend", "Time", "Peak memory", f"Within {LIMIT} times")
    for job, (title, count) in JOBS.items():
        counts = (1, 2) if options.quick else (count, 10 * count)
        for backend in ["numpy"] if job is walkthrough else options.backends:
            if job.__name__ in (options.only or [job.__name__]):
                with TemporaryDirectory() as cache:
                    (short, small), (long, large) = (fresh(cost, job, each, backend, cache) for each in counts)
                is_linear = long <= LIMIT * short and large <= LIMIT * max(small, FLOOR)
                cells = [f"{duration(short)}, {duration(long)}", f"{mib(small)}, {mib(large)}"]
                print_row(title, f"{counts[0]:,} and {counts[1]:,}", backend, *cells, "yes" if is_linear else "no")


if __name__ == "__main__":
    main()
