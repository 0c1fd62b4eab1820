"""Tests that take `backend` or `executor` run on both CPU backends, or with `--device gpu` only on the GPU."""

import functools
import signal

import numpy as np
import pytest

import minigraph as mg
from tests.emulator import is_emulated

OF_KERNELS = ("tests/gpu/", "tests/ops/test_losses.py")
# These are about how graphs are built and run. The C optimizer would take most of their time, and others test it.
UNOPTIMIZED = (
    *("tests/ops/control/", "tests/ops/test_protocol.py", "tests/ops/test_user_ops.py", "tests/transforms/"),
    *("tests/graph/", "tests/runtime/", "tests/training/", "tests/hetu/", "tests/viz/", "tests/test_benchmarks.py"),
    *("tests/ops/test_losses.py::test_masks", "tests/ops/test_losses.py::test_o", "tests/ops/test_refusals.py"),
    *("tests/test_docs.py", "tests/ops/test_left_out.py::test_nothing", "tests/compiler/test_compiler.py::test_huge"),
)


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu")
    parser.addoption("--slow", action="store_true", help="also run the tests that are left out to keep CI short")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        has_two_orders = is_emulated() and metafunc.definition.nodeid.startswith(OF_KERNELS)
        gpus = ["gpu", "gpu-reversed"] if has_two_orders else ["gpu"]  # of the emulator's threads
        on_gpu = metafunc.config.getoption("device") == "gpu"
        metafunc.parametrize("backend", gpus if on_gpu else ["numpy", "compiled"], indirect=True)


def pytest_collection_modifyitems(config, items):
    def needs_gpu(item):
        return item.get_closest_marker("gpu") is not None

    items[:] = [item for item in items if config.getoption("slow") or not item.get_closest_marker("slow")]
    if config.getoption("device") == "gpu":
        items[:] = [item for item in items if needs_gpu(item) or "backend" in item.fixturenames]
    else:
        items[:] = [item for item in items if not needs_gpu(item)]


@pytest.fixture(autouse=True)
def quick_compiles(request, monkeypatch):
    if request.node.nodeid.startswith(UNOPTIMIZED):
        monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")


@pytest.fixture
def backend(request, monkeypatch):
    """ "numpy", "compiled" or "gpu"."""
    if request.param == "gpu-reversed":
        monkeypatch.setenv("EMULATOR_REVERSE", "1")
    return request.param.removesuffix("-reversed")


@pytest.fixture
def executor(backend):
    """Executor's constructor, for the backend under test."""
    return functools.partial(mg.Executor, **({"ctx": mg.gpu(0)} if backend == "gpu" else {"backend": backend}))


@pytest.fixture
def ctrl_c_raises():
    """SIGINT raises KeyboardInterrupt, even in a background job, which a shell starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def random():
    """A generator for one test, so that its numbers do not depend on which tests ran before."""
    return np.random.default_rng(0)
