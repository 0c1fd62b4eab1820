"""Real mpiexec jobs on this machine. The scenarios are in job.py."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import minigraph as mg
from tests.emulator import PROJECT, is_emulated, skip_or_fail


def launch(folder, ranks, *arguments, **settings):
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, found in [("mpiexec", mpiexec), ("mpi4py", importlib.util.find_spec("mpi4py"))]:
        if found is None:
            skip_or_fail(f"{name} is not installed")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "tests.runtime.parallel.job", *arguments]
    environment = os.environ | {"JOB_FOLDER": str(folder), "MPIR_CVAR_POLLS_BEFORE_YIELD": "1"} | settings
    return subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True, timeout=400)


def assert_finished(job, ranks):
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("finished") == ranks


@pytest.mark.parametrize(
    ("ranks", "scenario", "kind"),
    [
        *[(3, "right", "numpy"), (2, "kernels", "compiled"), (2, "random", "numpy")],
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [(2, "right", "compiled"), (1, "random", "numpy"), (3, "random", "numpy")]
        ),
    ],
)
def test_ranks_follow_one_process_and_fail_together(tmp_path, ranks, scenario, kind):
    assert_finished(launch(tmp_path, ranks, scenario, kind), ranks)


@pytest.mark.gpu
def test_ranks_on_gpus(tmp_path):
    assert_finished(launch(tmp_path, 2, "kernels", "gpu"), 2)


@pytest.mark.gpu
def test_each_rank_takes_its_own_card_and_can_hand_mpi_its_memory(tmp_path):
    if not is_emulated():
        pytest.skip("needs two cards and a CUDA-aware MPI; the emulator's memory is the host's")
    assert_finished(launch(tmp_path, 2, "own_card", "gpu", EMULATOR_DEVICES="2"), 2)
    assert_finished(launch(tmp_path, 2, "direct", "gpu-direct"), 2)


def test_one_rank_writes_and_any_number_loads(tmp_path):
    for ranks in (2, 3, 1):
        assert_finished(launch(tmp_path, ranks, "files"), ranks)
    assert {path.name for path in tmp_path.iterdir()} == {"from0", "log0", "model"}
    (steps,) = (value for key, value in load_file(tmp_path / "model").items() if key.endswith("steps"))
    assert steps == 3


@pytest.mark.parametrize(
    ("how", "message"), [("raises", "ZeroDivisionError"), ("exits", "rank 1 wants to exit"), ("killed", "")]
)
def test_a_rank_that_stops_ends_the_job(tmp_path, how, message):
    job = launch(tmp_path, 2, how)
    assert job.returncode != 0
    assert message in job.stderr
    assert "finished" not in job.stdout


def test_the_same_script_runs_alone():
    script = (
        "import minigraph as mg; w = mg.Variable('w', 3.0); step = mg.optim.SGDOptimizer(1.0).minimize(w * w); "
        "e = mg.Executor([step], backend='numpy', dist_strategy=mg.dist.DataParallel()); "
        "e.run(); print(e.rank, w.value)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["None", "-3.0"]


def test_a_strategy_must_be_data_parallel():
    with pytest.raises(mg.OptionError, match="DataParallel"):
        mg.Executor([mg.constant(np.ones(1))], dist_strategy="mpi")
