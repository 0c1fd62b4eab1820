"""minigraph as a stranger gets it: installed outside the checkout, on the oldest and newest Python that we support."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Fast, and free of PyTorch.
CORE_TESTS = ["graph/test_graph.py", "transforms/test_autodiff.py", "ops/test_user_ops.py", "training/test_data.py"]
FIRST_USE = """
import sys
from pathlib import Path
import numpy as np
import minigraph as mg

assert Path(mg.__file__).is_relative_to(sys.prefix)
random = np.random.default_rng(0)
images = random.normal(size=(64, 1, 6, 6))
x, y = mg.placeholder("x", (None, 1, 6, 6)), mg.placeholder("y", (None,), "int32")
features = mg.max_pool2d(mg.layers.Conv2d(1, 4, 3)(x), 2).reshape(-1, 16)
loss = mg.losses.sparse_softmax_cross_entropy(mg.layers.Linear(16, 2)(features), y)
executor = mg.Executor([loss, mg.optim.AdamOptimizer(0.05).minimize(loss)], seed=0, backend="compiled")
feeds = {x: images, y: images[:, 0, 2, 2] > 0}
losses = [float(executor.run(feed_dict=feeds)[0]) for _ in range(100)]
assert losses[-1] < losses[0] / 4, losses

executor.save(".", "model.safetensors")
expected = executor.run(feed_dict=feeds)[0]
executor.load(".", "model.safetensors")
assert executor.run(feed_dict=feeds)[0] == expected

mg.viz.export(executor, "graph.dot")
assert "digraph" in Path("graph.dot").read_text("utf-8")
mg.viz.export(executor, "graph.html")
assert "dagre" in Path("graph.html").read_text("utf-8")
a = mg.placeholder("a", ())
explanation = mg.explain(a * a, [a], {a: 3})
assert explanation.gradients == [6] and "∂" in str(explanation)
try:
    mg.onnx.export([features], "model.onnx")
except ImportError as error:
    assert 'pip install ".[onnx]"' in str(error)
else:
    raise AssertionError("an extra is installed")
"""


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def skip_unless_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pip(*arguments):
    try:
        run(sys.executable, "-m", "pip", *arguments)
    except AssertionError as error:
        if "from versions: none" not in str(error):
            raise
        skip_unless_in_ci(f"pip cannot reach its index: {error}")


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = [shutil.which(f"python{version}", path=folder) for folder in os.get_exec_path()]
    for path in [*on_path, *pyenv.glob(f"versions/{version}.*/bin/python")]:
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:  # a shim may lead nowhere
            return path
    skip_unless_in_ci(f"Python {version} is neither on PATH nor in pyenv")


def oldest_dependencies():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup["options"]["install_requires"].replace(">=", "==").split()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree, without what git ignores."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message=Copy"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", folder, clone)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_the_whole_package_and_nothing_else(clone, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == set(run("git", "ls-files", "minigraph", cwd=clone).split())
    assert {Path(name).suffix for name in names} >= {".c", ".h", ".cu", ".cuh", ".js", ".css", ".html", ".typed"}
    assert "minigraph/viz/page/third_party/dagre/LICENSE" in names
    assert any(name.endswith("/LICENSE") for name in metadata)


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_an_installed_copy_works(version, clone, request, tmp_path):
    """The oldest Python gets the wheel and the oldest dependencies, and the newest a git URL and the newest."""
    run(find_python(version), "-m", "venv", "--without-pip", tmp_path / "an environment")
    python = tmp_path / "an environment/bin/python"
    install = ["--python", python, "install", "--no-compile"]
    if version == "3.10":
        pip(*install, request.getfixturevalue("wheel"), *oldest_dependencies())
    else:
        pip(*install, f"git+{clone.as_uri()}")
    run(python, "-W", "error", "-c", FIRST_USE, cwd=tmp_path)
    assert "compiled  works" in run(python, "-m", "minigraph", "info", cwd=tmp_path)

    pip(*install, "pytest")
    shutil.copytree(clone / "tests", tmp_path / "tests")
    run(python, "-m", "pytest", "-q", *(f"tests/{name}" for name in CORE_TESTS), cwd=tmp_path)
