"""Measurements of memory and latency. Each is meant to run in a fresh process."""

import ctypes
import gc
import itertools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import minigraph as mg
from benchmarks import with_minigraph
from benchmarks.problems import make_problem
from benchmarks.worker import make_step, time_calls
from benchmarks.workloads import Arrays, Workload, tiny


def resident_bytes(field: str = "VmRSS") -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def peak_growth(work: Callable[[], Any]) -> int:
    """How far above its present size the process gets during `work`."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_bytes()
    work()
    return resident_bytes("VmHWM") - before


def seconds_of(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def wide_logits(engine: str, tokens: int, width: int, classes: int, keep_logits: bool = False) -> tuple[int, float]:
    """The peak beyond inputs and gradients, and the seconds, of a product that feeds a softmax loss."""
    generator = np.random.default_rng(0)
    x, w = (generator.standard_normal(shape, np.float32) / 4 for shape in [(tokens, width), (width, classes)])
    labels = generator.integers(classes, size=tokens)
    if engine == "minigraph":
        features, weights = mg.placeholder("x", x.shape), mg.Variable("w", value=w)
        y = mg.placeholder("y", labels.shape, "int64")
        logits = features @ weights
        loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
        nodes = [loss, *mg.gradients(loss, [features, weights])]
        executor = mg.Executor([*nodes, logits] if keep_logits else nodes, backend="compiled")  # a result is whole

        def step() -> None:
            executor.run(feed_dict={features: x, y: labels})
    else:
        import torch

        inputs = [torch.from_numpy(array).requires_grad_() for array in (x, w)]

        def step() -> None:
            loss = torch.nn.functional.cross_entropy(inputs[0] @ inputs[1], torch.from_numpy(labels))
            torch.autograd.grad(loss, inputs)

    extra = peak_growth(step) - x.nbytes - w.nbytes
    return extra, statistics.median(time_calls(step, 0, least=3))


def release_free_memory() -> None:
    """Or later work would use it again without making the process grow."""
    gc.collect()
    library = ctypes.CDLL(None)
    if hasattr(library, "malloc_trim"):  # only glibc has it
        library.malloc_trim(0)


def attention_peak(engine: str, shape: tuple[int, ...]) -> tuple[Arrays, int]:
    """The gradients of causal attention, and the memory that they and the work take beyond the inputs."""

    def gradients(q: np.ndarray, k: np.ndarray, v: np.ndarray, weights: np.ndarray) -> list[Any]:
        if engine == "minigraph":
            arrays = (q, k, v, weights)
            *inputs, w = nodes = [mg.placeholder(name, x.shape) for name, x in zip("qkvw", arrays)]
            wanted = mg.gradients((mg.attention(*inputs, causal=True) * w).sum(), inputs)
            return mg.Executor(wanted, backend="compiled").run(feed_dict=dict(zip(nodes, arrays)))
        import torch

        inputs = [torch.from_numpy(x).requires_grad_() for x in (q, k, v)]
        seen = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        return [x.numpy() for x in torch.autograd.grad((seen * torch.from_numpy(weights)).sum(), inputs)]

    gradients(*np.ones((4, 1, 1, 2, 2), np.float32))  # loads the engine's own code, which is not counted
    arrays, found = np.random.default_rng(0).standard_normal((4, *shape), np.float32), []
    release_free_memory()
    peak = peak_growth(lambda: found.extend(gradients(*arrays)))
    return {f"gradient of {name}": np.array(x) for name, x in zip("qkv", found)}, peak


def model_peak(engine: str, workload: Workload) -> int:
    """The memory of a model, its optimizer if it has one, and ten steps."""

    def train(workload: Workload, problem: Any) -> None:
        time_calls(make_step(engine, "cpu", workload, problem).run, 0, least=10)

    (small,), problem = tiny([workload]), make_problem(workload)
    train(small, make_problem(small))  # loads the engine's own code, which is not counted
    release_free_memory()
    return peak_growth(lambda: train(workload, problem))


def growth_over(workload: Workload, steps: int) -> int:
    """What the process gains in this many steps, after the first hundred."""
    step = with_minigraph.Step("minigraph", "cpu", workload, make_problem(workload))
    time_calls(step.run, 0, least=100)
    before = resident_bytes()
    for _ in range(steps):
        step.run()
    return resident_bytes() - before


def step_seconds(workload: Workload, duration: float) -> float:
    """The mean, since a median would hide the steps that wait for a core."""
    step = with_minigraph.Step("minigraph", "cpu", workload, make_problem(workload))
    time_calls(step.run, 0, least=10)
    return statistics.mean(time_calls(step.run, duration, least=3))


def first_step_seconds(workload: Workload, cache: str) -> float:
    """From building the graph to having the first result."""
    os.environ["MINIGRAPH_CACHE"] = cache
    problem = make_problem(workload)
    return seconds_of(lambda: make_step("minigraph", "cpu", workload, problem).run())[0]


def compiles_for_batches(workload: Workload, largest: int, cache: str) -> int:
    """Each compile leaves one file in the cache, which must be empty at first."""
    os.environ["MINIGRAPH_CACHE"] = cache
    problem = make_problem(workload)
    inputs = [mg.placeholder(name, (None, *x.shape[1:]), x.dtype) for name, x in problem.feeds.items()]
    weights = {name: mg.Variable(name, value=array) for name, array in problem.state.items()}
    loss = with_minigraph.mlp(weights, *inputs, workload.sizes)
    executor = mg.Executor([loss, mg.optim.AdamOptimizer().minimize(loss)], backend="compiled")
    shared = len(os.listdir(cache))  # the thread pool and other code that all models use
    for batch in range(1, largest + 1):
        executor.run(feed_dict={node: x[:batch] for node, x in zip(inputs, problem.feeds.values())})
    return len(os.listdir(cache)) - shared


def stage_seconds(nodes: int, cache: str) -> list[float]:
    """Building, differentiating and compiling a chain of layers with about this many forward nodes."""
    os.environ["MINIGRAPH_CACHE"] = cache
    x, weights = mg.placeholder("x", (8, 16)), []
    mg.Executor([x], backend="compiled")  # compiles the code that all models use

    def build() -> mg.Node:
        h = x
        for _ in range(nodes // 5):
            weights.extend([mg.init.xavier_uniform((16, 16)), mg.init.zeros((16,))])
            h = mg.tanh(h @ weights[-2] + weights[-1])
        return h.sum()

    building, loss = seconds_of(build)
    differentiating, gradients = seconds_of(lambda: mg.gradients(loss, weights))
    feed_dict = {x: np.ones(x.shape, np.float32)}
    compiling, _ = seconds_of(lambda: mg.Executor([loss, *gradients], backend="compiled").run(feed_dict=feed_dict))
    return [building, differentiating, compiling]


def embedding_seconds(rows: int, width: int, batch: int, batches: int) -> float:
    """An Adam step on a sparse table. The ids differ from step to step, so a large table is not in the cache."""
    ids, y = mg.placeholder("ids", (batch,), "int32"), mg.placeholder("y", (batch, 1))
    found = mg.embedding(mg.init.random_uniform((rows, width)), ids, sparse=True)
    loss = mg.losses.binary_cross_entropy_with_logits(found @ mg.init.xavier_uniform((width, 1)), y)
    executor = mg.Executor([loss, mg.optim.AdamOptimizer().minimize(loss)], backend="compiled")
    generator = np.random.default_rng(0)
    clicks = generator.random((batch, 1), np.float32).round()
    stream = itertools.cycle(generator.integers(rows, size=(batches, batch), dtype=np.int32))

    def step() -> None:
        executor.run(feed_dict={ids: next(stream), y: clicks})

    time_calls(step, 0, least=batches)  # the first write to a page is slow
    return statistics.median(time_calls(step, 0, least=batches))
