"""Proof that the hunt notices faults: each test plants one."""

from minigraph.compiler import fusion, nesting
from minigraph.graph.sizes import Varying, now
from minigraph.ops.arithmetic import Multiply, Subtract
from minigraph.ops.control import scan
from minigraph.transforms.batching import Batch
from tests.fuzz.compare import Setting, faults_of
from tests.fuzz.recipes import Recipe


def is_noticed(by, backend, *names, runs=1, at_once=1):
    """Whether some graph of these moves gives a wrong result. An error would not show that results are compared."""
    recipes = [Recipe(seed, tuple((name, 10 * seed + i) for i, name in enumerate(names))) for seed in range(60)]
    batches = (recipes[start : start + at_once] for start in range(0, len(recipes), at_once))
    return any(f"{by} gave" in report for x in batches for report in faults_of(x, Setting(backend, runs=runs)).values())


def test_a_slightly_wrong_kernel_is_noticed(monkeypatch):
    monkeypatch.setattr(Subtract, "kernel", "x - y * 1.0001f")
    assert is_noticed("the backend", "compiled", "binary", "binary", at_once=5)


def test_reading_a_variable_after_its_update_is_noticed(monkeypatch):
    monkeypatch.setattr(fusion._Scheduler, "_reads_old_state", lambda *_: True)
    assert is_noticed("the backend", "compiled", "assign", "assign", "assign", at_once=5)


def test_a_wrong_gradient_is_noticed(monkeypatch):
    monkeypatch.setattr(Multiply, "gradient", lambda self, slope: [slope * self.inputs[1], slope])
    assert is_noticed("PyTorch", "numpy", "binary", "binary")


def test_a_compiled_loop_that_runs_the_wrong_way_is_noticed(monkeypatch):
    loop = nesting._loop

    def always_forward(*arguments):
        body = loop(*arguments)
        body.reverse = False
        return body

    monkeypatch.setattr(nesting, "_loop", always_forward)
    assert is_noticed("the backend", "compiled", "scan", at_once=3)


def test_one_dropout_mask_for_all_steps_is_noticed(monkeypatch):
    monkeypatch.setattr(scan, "drawing_anew", lambda trace, results, position: results)
    monkeypatch.setattr("tests.fuzz.recipes.INNER_MOVES", ["dropout"])
    assert is_noticed("PyTorch", "numpy", "scan")


def test_samples_that_change_places_are_noticed(monkeypatch):
    of = Batch.of
    monkeypatch.setattr(Batch, "of", lambda self, node: of(self, node)[::-1])
    assert is_noticed("PyTorch", "numpy", "vmap")


def test_a_missing_guard_is_noticed(monkeypatch):
    """Sizes that are equal by chance are taken to stay so. A reference that reused its plans would go wrong alike."""
    monkeypatch.setattr(Varying, "__eq__", lambda self, other: now(self) == now(other))
    assert is_noticed("the backend", "numpy", "index", "reduce", runs=4)
