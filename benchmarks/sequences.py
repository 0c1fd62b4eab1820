"""Models on sequences of different lengths. Each measurement is meant to run in a fresh process."""

import os
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import minigraph as mg
from benchmarks.calls_minigraph import leaves_of
from benchmarks.probes import peak_growth, seconds_of
from benchmarks.problems import Problem, lstm_problem, make_problem
from benchmarks.with_minigraph import Nodes, linear, transformer
from benchmarks.worker import time_calls
from benchmarks.workloads import RATES, Arrays, Workload
from minigraph.runtime.programs import Programs

REPEATS = 3  # of each length, after its first step


class Lengths(NamedTuple):
    results: Arrays  # the loss has a row for each length, and a column for each step at it
    fresh: list[float]  # the seconds of the first step at each length
    known: list[float]  # and of the steps that repeat it
    plans: int  # made for those lengths


class Start(NamedTuple):
    results: Arrays
    first: float  # seconds from building the graph to the end of the first step
    step: float  # those of a later step


def _changes(variables: Nodes, problem: Problem) -> Arrays:
    return {f"change of {name}": variable.value - problem.state[name] for name, variable in variables.items()}


def train_at_lengths(workload: Workload, lengths: list[int], rate: float, backend: str, cache: str) -> Lengths:
    """Train a transformer at each length in turn. The first is not timed, and the workload has the longest."""
    os.environ["MINIGRAPH_CACHE"] = cache
    problem, (batch, _, *others) = make_problem(workload), workload.sizes
    _, p = leaves_of(problem)
    x, y = (mg.placeholder(name, (batch, None), "int32") for name in "xy")
    places = mg.placeholder("places", (None,), "int32")
    loss = transformer(p | {"positions": mg.embedding(p["positions"], places)}, x, y, (batch, mg.size(x, 1), *others))
    executor = mg.Executor([loss, mg.optim.AdamOptimizer(rate).minimize(loss)], backend=backend)
    losses = []

    def steps_at(length: int) -> list[float]:
        feeds = {name: array[:, :length].copy() for name, array in problem.feeds.items()}
        step = partial(executor.run, feed_dict=feeds | {"places": np.arange(length, dtype=np.int32)})
        timed = [seconds_of(step) for _ in range(1 + REPEATS)]
        losses.append([float(results[0]) for _, results in timed])
        return [seconds for seconds, _ in timed]

    steps_at(lengths[0])
    # No public name counts plans, and a new plan need not leave a file in the cache.
    with mock.patch.object(Programs, "_new", autospec=True, side_effect=Programs._new) as plan:
        times = [steps_at(length) for length in lengths[1:]]
    fresh, known = [each[0] for each in times], [statistics.median(each[1:]) for each in times]
    return Lengths({"loss": np.array(losses)} | _changes(p, problem), fresh, known, plan.call_count)


def _lstm_step(problem: Problem, backend: str) -> tuple[Callable[[], Any], Nodes]:
    """A training step, and the variables. The length is declared, so only `scan` keeps the graph from growing."""
    inputs, p = leaves_of(problem)

    def cell(state: tuple[mg.Node, mg.Node], x: mg.Node) -> Any:
        h, memory = state
        write, forget, show, news = mg.split(linear(p, "input", x) + linear(p, "state", h), 4, axis=-1)
        memory = mg.sigmoid(forget) * memory + mg.sigmoid(write) * mg.tanh(news)
        h = mg.sigmoid(show) * mg.tanh(memory)
        return (h, memory), h

    zeros = np.zeros_like(problem.feeds["y"][0])
    loss = mg.losses.mse(mg.scan(cell, (zeros, zeros), inputs["x"])[1], inputs["y"])
    executor = mg.Executor([loss, mg.optim.AdamOptimizer(RATES["adam"]).minimize(loss)], backend=backend)
    return partial(executor.run, feed_dict=problem.feeds), p


def lstm_start(sizes: tuple[int, ...], backend: str, cache: str) -> Start:
    os.environ["MINIGRAPH_CACHE"] = cache
    problem = lstm_problem(*sizes)
    building, (step, p) = seconds_of(lambda: _lstm_step(problem, backend))
    running, (loss, _) = seconds_of(step)
    results = {"loss": np.array(loss)} | _changes(p, problem)
    return Start(results, building + running, statistics.median(time_calls(step, 0, least=REPEATS)))


def lstm_peak(sizes: tuple[int, ...]) -> tuple[Arrays, int]:
    """The results of one step, and the memory that the model and that step take beyond the feeds."""
    _lstm_step(lstm_problem(2, 2, 2, 2), "compiled")[0]()  # loads minigraph's own code, which is not counted
    problem, results = lstm_problem(*sizes), {}

    def train() -> None:
        step, p = _lstm_step(problem, "compiled")
        results.update({"loss": np.array(step()[0])} | _changes(p, problem))

    return results, peak_growth(train)
