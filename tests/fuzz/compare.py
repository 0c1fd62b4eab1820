"""Running many graphs in one executor, and comparing it with NumPy and NumPy with PyTorch."""

import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from typing import NamedTuple
from unittest import mock

import numpy as np

import minigraph as mg
from minigraph.compiler import blocks
from minigraph.graph.traversal import topological_order
from tests.fuzz.recipes import build
from tests.fuzz.rounding import TRIALS, differing, disturbance


class Setting(NamedTuple):
    backend: str = "compiled"  # or "gpu", or "numpy" to compare with PyTorch alone
    without: tuple[str, ...] = ()
    runs: int = 2  # each with shapes of its own


class _Case:
    def __init__(self, recipe, runs):
        self.recipe, self.graph = recipe, build(recipe, runs)
        self.values = [node for node, _ in self.graph.outputs]
        self.updates = list(self.graph.updates.values())
        self.state = [node for node in topological_order(self.updates) if isinstance(node, mg.Variable)]
        self.numpy = mg.Executor(self.values + self.updates, backend="numpy")

    def reset(self, state):
        for variable, value in zip(self.state, state):
            variable.assign(value)

    def by_numpy(self, run, state, seed=None):
        """The results, and then the new state."""
        self.reset(state)
        with nullcontext() if seed is None else disturbance(seed):
            results = self.numpy.run(feed_dict=self.graph.feeds[run])[: len(self.values)]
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

    def counted(region):
        counts["products in blocks"] += 1
        return in_blocks(region)

    with (
        mock.patch.object(blocks, "_block_rows", lambda product: max(2, int(product.known_shape[0]) // 3)),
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
        states = [[variable.value for variable in case.state] for case in cases]
        with _small_blocks(counts):
            results = iter(executor.run(feed_dict={k: v for case in cases for k, v in case.graph.feeds[run].items()}))
        for case, state in zip(cases, states):
            got = [np.asarray(next(results)) for _ in case.values] + [variable.value for variable in case.state]
            try:
                case.check(run, state, got, counts)
            except AssertionError as error:
                faults.setdefault(case.recipe, str(error))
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
        faults = faults_of(shorter, setting) if len(shorter) > 1 else {}
        if not faults:
            return recipe
        recipe = next(iter(faults))
