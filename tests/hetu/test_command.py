"""`python -m minigraph hetu`, and scripts in the manner of Hetu's larger examples."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.emulator import PROJECT

SCRIPTS = Path(__file__).with_name("scripts")


def hetu(*arguments):
    command = [sys.executable, "-m", "minigraph", "hetu", *map(str, arguments)]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=280)


def numbers_of(done):
    """The losses, and the accuracy on samples that were held out."""
    assert (done.returncode, done.stderr) == (0, "")
    *losses, accuracy = (float(line.split()[1]) for line in done.stdout.splitlines())
    return losses, accuracy


@pytest.mark.parametrize("script", ["transformer", "bert", "graph_convolution", "experts"])
def test_a_script_learns(script):
    losses, accuracy = numbers_of(hetu("--cpu", SCRIPTS / f"{script}.py"))
    assert np.mean(losses[-5:]) < losses[0] / 3 and accuracy >= 0.9


@pytest.mark.gpu
@pytest.mark.parametrize(
    "script", ["graph_convolution", *(pytest.param(x, marks=pytest.mark.slow) for x in ["bert", "experts"])]
)
def test_a_script_takes_the_same_steps_on_a_gpu(script):
    on_cpu, on_gpu = (numbers_of(hetu(*flag, SCRIPTS / f"{script}.py", "-s", 3))[0] for flag in (["--cpu"], []))
    assert len(on_gpu) == 3
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-4)


LOOKS_AROUND = """
import sys
import hetu, hetu.layers, hetu.gpu_ops.executor, hetu.lr_scheduler, minigraph
from hetu import *
from hetu.context import context
from hetu.dataloader import Dataloader
from hetu.gpu_ops.Node import Op
from hetu.optimizer import SGDOptimizer
assert hetu is minigraph and hetu.lr_scheduler is minigraph.lr and hetu.gpu_ops.executor.Executor is Executor
assert issubclass(Op, minigraph.Op) and SGDOptimizer is optim.SGDOptimizer and hetu.context is context and cos_op
print(__name__, sys.argv[1:], gpu(2), hetu.ndarray.gpu(0))
for line in [
    "from hetu import alltoall_op", "import hetu.communicator", "from hetu.gpu_links import relu",
    "from hetu.dataloader import GNNDataLoaderOp", "from hetu.context import get_current_context",
    "from hetu.gpu_ops.Variable import PlaceholderOp", "import hetu.stream",
]:
    try:
        exec(line)
    except ImportError as error:
        print(error)
sys.exit(7)
"""


def test_a_script_gets_its_arguments_modules_and_exit_status(tmp_path):
    (tmp_path / "script.py").write_text(LOOKS_AROUND)
    done = hetu("--cpu", tmp_path / "script.py", "-h", "--", "--cpu", "-x", "-1")
    assert done.returncode == 7, done.stderr
    seen, *refusals = done.stdout.splitlines()
    assert seen == "__main__ ['-h', '--', '--cpu', '-x', '-1'] cpu(0) cpu(0)"
    causes = ["alltoall_op is Hetu's", "no counterpart of hetu.communicator", "only the links of losses"]
    causes += [f"{name} is Hetu's" for name in ("GNNDataLoaderOp", "get_current_context", "PlaceholderOp", "stream")]
    assert all(cause in line for cause, line in zip(causes, refusals, strict=True))


def test_a_script_sees_its_path_as_under_python(tmp_path):
    script = os.path.relpath(tmp_path / "script.py", PROJECT)
    (tmp_path / "script.py").write_text("import sys, __main__\nprint(__main__.__file__, sys.argv[0], sep='\\n')")
    assert hetu(script).stdout.splitlines() == [str(tmp_path / "script.py"), script]


def test_a_gpu_never_becomes_the_cpu_unasked(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import hetu as ht\nprint(ht.gpu(99))\nht.array([1], ctx=ht.gpu(99))\n")
    done = hetu(script, "--cpu")  # which is the script's own argument
    assert (done.returncode, done.stdout) == (1, "gpu(99)\n")
    assert 'script.py", line 3' in done.stderr and f"hetu --cpu {script}" in done.stderr


def test_a_missing_script_is_named(capsys):
    from minigraph.__main__ import main

    with pytest.raises(SystemExit, match="2"):
        main(["hetu", "nowhere.py"])
    assert capsys.readouterr().err == "minigraph: there is no file 'nowhere.py'\n"
