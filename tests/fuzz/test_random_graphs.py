"""A seeded, quick hunt, and proof that it notices faults."""

from collections import Counter

import pytest

from minigraph.compiler import fusion
from minigraph.compiler.pipeline import OPTIONAL
from minigraph.ops.arithmetic import Multiply, Subtract
from tests.fuzz.compare import Setting, faults_of
from tests.fuzz.recipes import Recipe, draw


def test_random_graphs(backend):
    count = {"numpy": 120, "compiled": 12, "gpu": 6}[backend]
    counts = Counter()
    assert faults_of(draw(count, backend, most_moves=8), Setting(backend), counts) == {}
    assert counts["graphs"] >= 0.8 * count
    assert counts["arrays from PyTorch"] >= 50 or backend != "numpy"


@pytest.fixture
def quick_compiles(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("without", [*zip(OPTIONAL), OPTIONAL], ids="+".join)
def test_random_graphs_without_a_pass(without):
    assert faults_of(draw(15, str(without), most_moves=8), Setting("compiled", without, runs=1)) == {}


def recipes_of(*names):
    """These do not depend on the version of Hypothesis."""
    return [Recipe(seed, tuple((name, 10 * seed + i) for i, name in enumerate(names))) for seed in range(20)]


def reports(recipes, backend):
    return " ".join(faults_of(recipes, Setting(backend, runs=1)).values())


@pytest.mark.usefixtures("quick_compiles")
def test_a_slightly_wrong_kernel_is_noticed(monkeypatch):
    monkeypatch.setattr(Subtract, "kernel", "x - y * 1.0001f")
    assert "the backend gave" in reports(recipes_of("binary", "binary"), "compiled")


@pytest.mark.usefixtures("quick_compiles")
def test_reading_a_variable_after_its_update_is_noticed(monkeypatch):
    monkeypatch.setattr(fusion._Scheduler, "_reads_old_state", lambda *_: True)
    assert "the backend gave" in reports(recipes_of("assign", "assign", "assign"), "compiled")


def test_a_wrong_gradient_is_noticed(monkeypatch):
    monkeypatch.setattr(Multiply, "gradient", lambda self, slope: [slope * self.inputs[1], slope])
    assert "PyTorch gave" in reports(recipes_of("binary", "binary"), "numpy")
