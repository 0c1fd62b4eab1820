"""The benchmarks give a figure only for results that agree."""

import os
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks import calls_minigraph, features, growth, isa, limits, probes, problems, workloads
from benchmarks.harness import Schedule, check_agreement, measure
from benchmarks.worker import ENGINES, BenchmarkError, Engine
from minigraph.graph.node import serials
from minigraph.native.toolchain import find_compiler

ROWS = {row.kind: row for row in workloads.tiny(workloads.MAIN)}


class LocalWorker:
    """A worker without a process, which notes what it is asked."""

    def __init__(self, name):
        self.name, self.engine, self.asked = name, Engine(), []
        if name in ENGINES:
            self.engine.start(name, "cpu")

    def ask(self, method, *arguments):
        self.asked.append(method)
        self.reply = getattr(self.engine, method)(*arguments)
        return self

    def answer(self):
        return self.reply


@pytest.fixture
def rows_of(monkeypatch):
    """The rows of a section at tiny sizes, without the seconds that new processes take."""

    def here(probe, *arguments):
        with mock.patch.dict(os.environ):  # probes choose their own cache
            return probe(*arguments)

    monkeypatch.setattr(features, "fresh", here)
    monkeypatch.setattr(features, "workers_named", lambda names: nullcontext(list(map(LocalWorker, names))))
    return lambda name: list(features.SECTIONS[name](Schedule(rounds=1, turn=0, pause=0), quick=True))


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, timeout=300)


SLOW = {"minilm", "mobilenet"}  # the first downloads its model


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[pytest.mark.slow] if x in SLOW else []) for x in ROWS])
def test_minigraph_and_pytorch_do_the_same_work(kind):
    workers = [LocalWorker("minigraph"), LocalWorker("torch")]
    seconds = measure(workers, ROWS[kind], Schedule(rounds=2, turn=0, pause=0))
    assert list(seconds) == ["minigraph", "torch"] and min(seconds.values()) > 0
    assert workers[1].asked == ["prepare", "take_turn", "take_turn"]


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("sigmoid_focal", "FOCAL_ALPHA", 0.26, "the loss differs"),
        ("mlp", "RATES", {"adam": 1.1 * workloads.RATES["adam"]}, "the change of dense0.w differs"),
    ],
)
def test_an_engine_that_does_other_work_is_not_timed(monkeypatch, kind, name, value, message):
    monkeypatch.setattr(f"benchmarks.with_torch.{name}", value)
    workers = [LocalWorker("minigraph"), LocalWorker("torch")]
    with pytest.raises(BenchmarkError, match=f"minigraph and torch disagree on .*{message}"):
        measure(workers, ROWS[kind], Schedule(rounds=1, turn=0, pause=0))
    assert workers[0].asked == workers[1].asked == ["prepare"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"gradient": np.array([1e-9, 2.01e-9])},  # the gradient of a mean is tiny, so only a relative check sees this
        {"gradient": np.array([1e-9, np.nan])},
        {"gradient": np.array([[1e-9, 2e-9]])},
        {},
    ],
)
def test_each_engine_must_agree(wrong):
    right = {"gradient": np.array([1e-9, 2e-9])}
    with pytest.raises(BenchmarkError, match=r"first and third disagree.*gradient"):
        check_agreement("NLL", {"first": right, "second": right, "third": wrong})


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_command_prints_a_table(device):
    done = benchmarks("--engines", "minigraph", "--quick", "--device", device, "--only", "masked mse", "bce, sgd")
    assert done.returncode == 0, done.stderr
    header, rule, loss, model = (line for line in done.stdout.splitlines() if line.startswith("|"))
    assert header.count("|") == rule.count("|") == loss.count("|") == model.count("|")
    assert "Masked MSE" in loss and "MLP" in model and "%" in loss and "%" in model


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("fresh-length", 1, "; 0 new plans"),
        ("scan-start", 2, "the step itself adds"),
        ("scan-memory", 1, "KiB a step"),
        ("user-loss", 4, " and "),
    ],
)
def test_both_sides_of_a_feature_do_the_same_work(rows_of, name, count, words):
    if name not in features.possible_with(["minigraph"]):
        pytest.skip("this system cannot measure it")
    rows = rows_of(name)
    assert len(rows) == count and all(words in row.result for row in rows)


def test_a_user_loss_that_does_other_work_is_not_timed(rows_of, monkeypatch):
    monkeypatch.setitem(calls_minigraph.USER_LOSSES, "huber", calls_minigraph.Mse)
    with pytest.raises(BenchmarkError, match=r"disagree on A user's Huber.*the loss differs"):
        rows_of("user-loss")


@pytest.mark.parametrize(
    ("ratio", "at_least", "verdict"),
    [
        (1.5, False, "at most 2"),
        (2.5, False, "at most 2, missed"),
        (1.5, True, "at least 2, missed"),
        (np.nan, False, "at most 2, missed"),
    ],
)
def test_a_missed_target_is_marked(ratio, at_least, verdict):
    assert features.Row("", "", ratio, 2, at_least).verdict == verdict


@pytest.mark.skipif(find_spec("jax") is None, reason="JAX comes with the bench extra")
def test_the_command_prints_only_the_features_named():
    done = benchmarks("--quick", "--only", "jacobian", "per-sample")
    assert done.returncode == 0, done.stderr
    _, _, jacobian, per_sample = (line for line in done.stdout.splitlines() if line.startswith("|"))
    assert "`jacfwd`" in jacobian and "`vmap(grad)`" in per_sample and "at least 1" in jacobian


@pytest.mark.skipif(torch.cuda.is_available(), reason="this PyTorch has CUDA")
def test_a_pytorch_without_cuda_is_named():
    done = benchmarks("--device", "gpu", "--engines", "torch", "--quick")
    assert done.returncode == 1 and "has no CUDA" in done.stderr and "Traceback" not in done.stderr


def test_a_row_is_found_by_words_that_only_it_has():
    assert workloads.find("RESNET").kind == "resnet"
    with pytest.raises(ValueError, match=r"3 rows contain 'transformer'(.|\n)*1 × 2048 tokens"):
        workloads.find("transformer")


def test_resnet_18_has_its_known_size():
    problem = problems.make_problem(workloads.find("resnet"))
    assert sum(array.size for array in problem.state.values()) == 11_173_962
    assert round(problem.flops / 1e9) == 53


def test_the_probes_do_the_work_that_they_count():
    loops = limits.loops()
    none, some = (loops.multiply_add(rounds, 1, 1) for rounds in (0, 5))  # each multiply-add adds 1
    assert 2 * (some - none) == 5 * loops.operations_per_round()
    assert loops.read_all(np.arange(640, dtype=np.float32), 640) == sum(range(640))


def test_avx2_is_held_or_refused():
    with mock.patch.dict(os.environ):
        if "__AVX2__" in find_compiler().identity:
            isa.hold_to_avx2()
            assert "__AVX512F__" not in find_compiler().identity and os.environ["ATEN_CPU_CAPABILITY"] == "avx2"
            assert os.environ["MINIGRAPH_CFLAGS"] == "-O0 -march=haswell"  # what was set stays
            os.environ["MINIGRAPH_CFLAGS"] = "-mno-avx2"
        with pytest.raises(BenchmarkError, match="needs a processor that has AVX2"):
            isa.hold_to_avx2()
    assert "onnxruntime has no such setting" in isa.note(["minigraph", "onnxruntime"])


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_both_sides_of_attentions_memory_give_the_same_gradients():
    results = {engine: probes.attention_peak(engine, (1, 1, 2, 2))[0] for engine in ("minigraph", "torch")}
    assert len(results["minigraph"]) == 3
    check_agreement("attention", results)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["jax", "onnxruntime"])
def test_the_other_peers_do_the_same_work(engine):
    pytest.importorskip(engine)
    for row in (row for row in ROWS.values() if engine in row.engines):
        seconds = measure([LocalWorker("minigraph"), LocalWorker(engine)], row, Schedule(rounds=1, turn=0, pause=0))
        assert list(seconds) == ["minigraph", engine]


@pytest.mark.slow
def test_the_command_prints_a_profile():
    done = benchmarks("--quick", "--profile", "--only", "distilgpt2")
    assert done.returncode == 0, done.stderr
    assert "0.qkv" in done.stdout and "|" not in done.stdout


@pytest.mark.parametrize("job", growth.JOBS, ids=lambda job: job.__name__)
def test_each_growing_job_runs(job):
    before = next(serials)
    job(2, "numpy")
    assert next(serials) > before + 5
