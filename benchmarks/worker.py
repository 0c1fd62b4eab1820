"""One engine in a process of its own, which lives for the whole table."""

import importlib
import multiprocessing
import pkgutil
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.problems import Problem, make_problem
from benchmarks.workloads import Arrays, Workload

# Each file has `version` and a class `Step`, whose `run` returns the loss, and its gradient or None.
ENGINES = {
    "minigraph": "benchmarks.with_minigraph",
    "torch": "benchmarks.with_torch",
    "torch-compile": "benchmarks.with_torch",
    "jax": "benchmarks.with_jax",
    "onnxruntime": "benchmarks.with_onnxruntime",
}
# For inference a `Step` has `run` to be timed, and `outputs`, which runs and gives NumPy arrays by name.
INFERENCE = {
    "minigraph": "benchmarks.inference_minigraph",
    "torch": "benchmarks.inference_torch",
    "torch-compile": "benchmarks.inference_torch",
    "onnxruntime": "benchmarks.with_onnxruntime",
}
CHECKED_STEPS = 3


class BenchmarkError(Exception):
    """No honest figure can be given."""


def make_step(engine: str, device: str, workload: Workload, problem: Problem) -> Any:
    module = importlib.import_module((INFERENCE if workload.is_inference else ENGINES)[engine])
    return module.Step(engine, device, workload, problem)


class Engine:
    """The methods that a worker runs on request."""

    device = "cpu"

    def start(self, name: str, device: str) -> str:
        self.name, self.device = name, device
        return importlib.import_module(ENGINES[name]).version(name, device)

    def prepare(self, workload: Workload) -> Arrays:
        """Build the step and run it a few times. Returns everything that the engines must agree on."""
        problem = make_problem(workload)
        self.step = self.run = None  # frees the last row's memory first
        self.step = step = make_step(self.name, self.device, workload, problem)
        if workload.is_inference:
            self.run = step.run
            return step.outputs()
        self.run = step.run if self.device == "cpu" else lambda: float(step.run()[0])  # reading waits for the GPU
        # In a deep network with batch norm, rounding switches a few ReLUs, and each later step then switches many
        # more. So its weights are compared after one step, which is all that plain SGD has to get right.
        compared_after = 1 if problem.statistics else CHECKED_STEPS
        losses = []
        for number in range(1, CHECKED_STEPS + 1):
            loss, gradient = step.run()
            losses.append(float(loss))
            if number == compared_after:
                changes = {f"change of {name}": now - problem.state[name] for name, now in step.state().items()}
        results = {"loss": np.array(losses)}
        if gradient is not None:
            results["gradient"] = step.to_numpy(gradient)
        return results | changes

    def prepare_call(self, function: str, *arguments: Any) -> Arrays:
        """`function` is "module:name". It returns the call to be timed, which returns its results by name."""
        self.run = pkgutil.resolve_name(function)(*arguments)
        return {name: np.array(value) for name, value in self.run().items()}

    def take_turn(self, duration: float) -> list[float]:
        """The seconds of each step in one turn, after a few that wake the threads and fill the caches."""
        time_calls(self.run, duration / 4, least=1)
        return time_calls(self.run, duration, least=3)

    def device_times(self) -> dict[str, float]:
        return self.step.device_times()


def time_calls(function: Any, duration: float, least: int) -> list[float]:
    clock, seconds = time.perf_counter, []
    deadline = clock() + duration
    while len(seconds) < least or clock() < deadline:
        start = clock()
        function()
        seconds.append(clock() - start)
    return seconds


class Worker:
    """The parent's end. Asking and waiting are separate, so that all engines can compile at once."""

    def __init__(self, name: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.name = name
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,))
        self.process.start()
        far_end.close()

    def ask(self, method: str, *arguments: Any) -> "Worker":
        self.connection.send((method, arguments))
        return self

    def answer(self) -> Any:
        try:
            value, failure = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            raise BenchmarkError(f"{self.name}'s process ended with status {self.process.exitcode}") from None
        if failure:
            raise BenchmarkError(f"{self.name} failed: {failure}")
        return value

    def close(self) -> None:
        self.connection.close()
        self.process.join(5)
        self.process.kill()


@contextmanager
def workers_named(names: Iterable[str]) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Worker(name))) for name in names]


def fresh(probe: Callable[..., Any], *arguments: Any) -> Any:
    """Run a probe in a new process, where nothing is loaded, compiled or allocated yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(probe, *arguments).result()


def _serve(connection: Connection) -> None:
    engine = Engine()
    try:
        while True:
            method, arguments = connection.recv()
            try:
                reply = getattr(engine, method)(*arguments), None
            except Exception as error:  # at the start, the message says what is missing
                reply = None, str(error) if method == "start" else traceback.format_exc()
            connection.send(reply)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass  # the parent has finished
