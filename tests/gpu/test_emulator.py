"""The GPU tests are only as good as the emulator, so show that it catches what it claims to."""

import subprocess
import sys

import pytest

from tests.emulator import RUN, UNAVAILABLE, run_emulated, skip_or_fail


def scenario(name, *args, **env):
    result = run_emulated([sys.executable, "-m", "tests.emulator.scenarios", name, *map(str, args)], **env)
    assert result.returncode == 0, result.stderr
    return result


def test_a_missing_barrier_shows_in_one_of_the_two_orders():
    scenario("missing_barrier")


@pytest.mark.parametrize(
    ("kernel", "good", "bad", "error", "explanation"),
    [
        ("read_at", 8, 12, "illegal memory access", "illegal access to address"),
        ("write_at", 8, 9, "illegal memory access", "wrote past the end of an allocation of 36 bytes"),
        ("write_shared_at", 7, 8, "illegal memory access", "out of bounds at kernel.cu:"),
        ("write_dynamic_shared_at", 7, 8, "illegal memory access", "32 bytes of dynamic shared memory"),
        ("load_vector_at", 4, 1, "misaligned address", "misaligned access"),
        ("store_pack_at", 4, 2, "misaligned address", "misaligned access"),
        ("split_barrier", 32, 16, "launch failure", "different __syncthreads()"),
        ("split_shuffle", 32, 16, "launch failure", "not reached by every lane"),
    ],
)
def test_a_fault_is_a_sticky_error_with_an_explanation(kernel, good, bad, error, explanation):
    result = scenario("fault", kernel, good, bad)
    assert error in result.stdout
    assert f"kernel {kernel}" in result.stderr
    assert explanation in result.stderr


@pytest.mark.parametrize(
    "name", ["thread_order", "reductions", "dynamic_shared_memory", "float16", "arithmetic", "compiling"]
)
def test_device_code(name):
    scenario(name)


def test_the_real_nvcc_accepts_the_same_kernels():
    scenario("real_nvcc")


def test_bad_launches_are_refused():
    scenario("bad_launches")


def test_memory_is_poisoned_and_limited():
    scenario("memory")


def test_a_missing_sync_gives_stale_data():
    scenario("missing_sync")


def test_streams_are_ordered_only_by_events():
    scenario("events")


def test_graphs_replay():
    scenario("graph_replay")


def test_allocating_or_waiting_spoils_a_capture():
    scenario("illegal_in_capture")


def test_a_context_is_per_thread_and_lost_in_a_fork():
    scenario("threads_and_fork")


def test_cublas_agrees_with_numpy():
    scenario("cublas_products")


def test_cublas_refuses_bad_arguments():
    assert "leading dimension of A is 2, but must be at least 3" in scenario("cublas_refusals").stderr


def test_devices_and_memory_can_be_set():
    scenario("two_small_devices", EMULATOR_DEVICES=2, EMULATOR_MEMORY=1000)
    result = run_emulated([sys.executable, "-c", "import pycuda.driver as d; d.init()"], EMULATOR_DEVICES=0)
    assert "no CUDA-capable device" in result.stderr


def test_without_nvcc_run_says_why(monkeypatch, tmp_path):
    monkeypatch.setenv("EMULATOR_REAL_NVCC", str(tmp_path / "nvcc"))
    result = subprocess.run([RUN, "true"], capture_output=True, text=True)
    assert result.returncode == UNAVAILABLE
    assert "nvcc was not found" in result.stderr


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_ci_fails_where_a_user_would_skip(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="the reason") as raised:
        skip_or_fail("the reason")
    assert raised.type is outcome
