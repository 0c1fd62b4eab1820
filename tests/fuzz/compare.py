"""Running many graphs in one executor, and comparing it with NumPy and NumPy with PyTorch."""

import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

import minigraph as mg
from minigraph.compiler import blocks
from minigraph.graph.function import FunctionOp, every_node
from minigraph.graph.traversal import topological_order
from tests.fuzz.recipes import build
from tests.fuzz.rounding import TRIALS, differing, disturbance


class Setting(NamedTuple):
    backend: str = "compiled"  # or "gpu" or "numpy"
    without: tuple[str, ...] = ()
    runs: int = 4  # each with shapes of its own
    small_blocks: bool = True


class _Case:
    def __init__(self, recipe, runs):
        self.recipe, self.graph = recipe, build(recipe, runs)
        self.values = [node for node, _ in self.graph.outputs]
        self.updates = list(self.graph.updates.values())
        order = topological_order(self.values + self.updates)
        moved = [variable for op in order if isinstance(op, mg.Op) for variable in op.state_variables]
        assigned = [node for node in topological_order(self.updates) if isinstance(node, mg.Variable)]
        self.state = list(dict.fromkeys(moved + assigned))
        self.counters = {x: x.value for x in self.state if x._is_random_counter}

    def begin_run(self):
        """Returns the state. PyTorch's dropout masks are those of the counters' first values."""
        for counter, first in self.counters.items():
            counter.assign(first)
        self.reference = mg.Executor(self.values + self.updates, backend="numpy")
        # NumPy's plans serve many shapes too. The reference must not, so it is new, and plans with plain numbers.
        self.reference._options = replace(self.reference._options, runs_once=True)
        return [variable.value for variable in self.state]

    def reset(self, state):
        for variable, value in zip(self.state, state):
            variable.assign(value)

    def by_numpy(self, run, state, seed=None):
        """The results, and then the new state."""
        self.reset(state)
        with nullcontext() if seed is None else disturbance(seed):
            results = self.reference.run(feed_dict=self.graph.feeds[run], inference=False)[: len(self.values)]
        return [np.asarray(x) for x in results] + [variable.value for variable in self.state]

    def check(self, run, state, got, counts):
        """Raises AssertionError at the first wrong result."""
        expected, disturbed = self.by_numpy(run, state), []
        pairs = [("the backend", i, value) for i, value in enumerate(got)]
        for i, (_, twins) in enumerate(self.graph.outputs):
            if twins is not None and (run == 0 or not self.updates) and twins[run].isfinite().all():
                pairs.append(("PyTorch", i, twins[run].numpy(force=True).astype(expected[i].dtype)))
        for who, i, value in pairs:
            where = f"run {run}, result {i}: {who} gave"
            kinds = [(x.shape, x.dtype) for x in (value, expected[i])]
            assert kinds[0] == kinds[1], f"{where} {kinds[0]}, NumPy {kinds[1]}"
            counts[f"arrays from {who}"] += 1
            if who == "PyTorch" and np.allclose(value, expected[i], rtol=1e-9, atol=1e-10):
                continue  # its formulas are not ours, and some of them cancel
            if differing(value, expected[i]).any():
                counts["arrays judged by disturbed runs"] += 1
                while (wrong := differing(value, expected[i], [each[i] for each in disturbed])).any():
                    assert len(disturbed) < TRIALS, (
                        f"{where} {value[wrong][:4]}, NumPy {expected[i][wrong][:4]}, in {wrong.sum()} of {wrong.size}"
                    )
                    disturbed += [self.by_numpy(run, state, len(disturbed) + k) for k in range(2)]
        self.reset(expected[len(self.values) :])


@contextmanager
def _small_blocks(counts):
    """Makes the compiler split small products as it does huge ones."""
    in_blocks = blocks._RowWork.in_blocks

    def counted(region, size):
        counts["products in blocks"] += 1
        return in_blocks(region, size)

    with (
        mock.patch.object(blocks, "_block_rows", lambda product, _: max(2, int(product.known_shape[0]) // 3)),
        mock.patch.object(blocks._RowWork, "in_blocks", counted),
    ):
        yield


def _run_together(recipes, setting, counts):
    cases, faults = [_Case(recipe, setting.runs) for recipe in recipes], {}
    nodes = [x for case in cases for x in case.values] + [x for case in cases for x in case.updates]
    executor = mg.Executor(nodes, **({"ctx": mg.gpu(0)} if setting.backend == "gpu" else {"backend": setting.backend}))
    executor._options.backend.without = setting.without
    for run in range(setting.runs):
        used = set(executor.topo_order)
        for case in cases:
            case.graph.feeds[run] = {x: value for x, value in case.graph.feeds[run].items() if x in used}
        states = [case.begin_run() for case in cases]
        feeds = {x: value for case in cases for x, value in case.graph.feeds[run].items()}
        with _small_blocks(counts) if setting.small_blocks else nullcontext():
            results = iter(executor.run(feed_dict=feeds, inference=False))
        for case, state in zip(cases, states):
            got = [np.asarray(next(results)) for _ in case.values] + [variable.value for variable in case.state]
            try:
                case.check(run, state, got, counts)
            except AssertionError as error:
                faults.setdefault(case.recipe, str(error))
    programs = executor._steps["default", False].programs
    counts["shapes served by an earlier plan"] += len(programs.known) - len({id(x) for x, _ in programs.known.values()})
    counts["bodies"] += sum(isinstance(node, FunctionOp) for node in every_node(nodes))
    counts["graphs"] += sum(bool(case.values or case.updates) for case in cases)
    counts["nodes"] += len(executor.topo_order)
    return faults


def faults_of(recipes, setting, counts=None):
    """What is wrong, by recipe. A batch that raises is halved until the graph that does it is alone."""
    counts = Counter() if counts is None else counts
    try:
        return _run_together(recipes, setting, counts)
    except Exception:
        report = traceback.format_exc(-4)
    if len(recipes) == 1:
        return {recipes[0]: report}
    half = len(recipes) // 2
    faults = faults_of(recipes[:half], setting, counts) | faults_of(recipes[half:], setting, counts)
    return faults or {recipes[0]: f"only together with {recipes[1:]}:\n{report}"}


def smallest(recipe, setting):
    """Take moves out for as long as something stays wrong."""
    while True:
        shorter = [recipe._replace(moves=recipe.moves[:i] + recipe.moves[i + 1 :]) for i in range(len(recipe.moves))]
        wrong = next((x for x in shorter if x.moves and faults_of([x], setting)), None)  # alone, for its own guards
        if wrong is None:
            return recipe
        recipe = wrong
