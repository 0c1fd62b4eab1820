"""How a training step speeds up from one single-threaded rank to two: `python -m benchmarks.ranks`."""

import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import minigraph as mg

WIDTHS = (784, 256, 256, 10)
BATCHES = (128, 1024, 8192)


def step_seconds(batch: int) -> float:
    """The median time of an Adam step on a joined batch of this size."""
    x, y = mg.placeholder("x", (None, WIDTHS[0])), mg.placeholder("y", (None,), "int32")
    layers = [mg.layers.Linear(a, b, activation=mg.relu) for a, b in pairwise(WIDTHS[:-1])]
    logits = mg.layers.Sequence(*layers, mg.layers.Linear(*WIDTHS[-2:]))(x)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
    step = mg.optim.AdamOptimizer().minimize(loss)
    executor = mg.Executor([loss, step], seed=0, backend="compiled", dist_strategy=mg.dist.DataParallel())
    random, shard = np.random.default_rng(executor.rank), batch // int(sys.argv[1])
    feeds = {x: random.random((shard, WIDTHS[0]), np.float32), y: random.integers(10, size=shard, dtype=np.int32)}
    times = []
    for _ in range(60):
        start = time.perf_counter()
        executor.run(feed_dict=feeds)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def job(ranks: int) -> list[float]:
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, "-m", __spec__.name]
    output = subprocess.check_output([*command, str(ranks)], env=os.environ | {"MINIGRAPH_THREADS": "1"}, text=True)
    return [float(word) for word in output.split()]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        from mpi4py import MPI

        seconds = [step_seconds(batch) for batch in BATCHES]
        if MPI.COMM_WORLD.rank == 0:
            print(*seconds)
    else:
        print("| Joined batch | One rank | Two ranks | Speed-up |\n|---|---|---|---|")
        for batch, one, two in zip(BATCHES, job(1), job(2)):
            print(f"| {batch} | {one * 1e3:.2f} ms | {two * 1e3:.2f} ms | {one / two:.2f} |")
