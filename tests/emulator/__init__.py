"""Helpers for tests that run CUDA code without a GPU. README.md says what is emulated."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

RUN = Path(__file__).resolve().with_name("run")
PROJECT = RUN.parents[2]
UNAVAILABLE = 77  # the exit status of `run` when a tool is missing


def is_emulated() -> bool:
    """Whether this process was started through `run`."""
    return "EMULATOR_ACTIVE" in os.environ


def skip_or_fail(reason: str) -> None:
    """Skip the calling test. In CI fail it, as a skip there would hide that nothing was checked."""
    import pytest  # not at the top, so that emulated scripts can import this module cheaply

    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


@functools.cache
def _set_up() -> subprocess.CompletedProcess[str]:
    return subprocess.run([RUN, "true"], capture_output=True, text=True)


def require_emulator() -> None:
    """Build the emulator if need be. Where it cannot run, skip or fail the calling test."""
    result = _set_up()
    if result.returncode == UNAVAILABLE:
        skip_or_fail(result.stderr.strip())
    if result.returncode != 0:
        raise RuntimeError(f"building the CUDA emulator failed:\n{result.stderr}")


def run_emulated(args: Sequence[str | Path], **env: object) -> subprocess.CompletedProcess[str]:
    """Run a command over the emulator, from the project's root, with extra environment variables.

    The caller checks the exit status. The output is captured as text.
    """
    require_emulator()
    environment = os.environ | {name: str(value) for name, value in env.items()}
    return subprocess.run([RUN, *args], cwd=PROJECT, env=environment, capture_output=True, text=True)


class Counters(ctypes.Structure):
    """The driver's `Counters`. Subtract two to learn what happened in between."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in [
            "allocations",
            "frees",
            "host_allocations",
            "modules_loaded",
            "kernel_launches",
            "cublas_calls",
            "graph_launches",
            "graphs_instantiated",
            "bytes_to_device",
            "bytes_to_host",
            "bytes_on_device",
        ]
    )

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(*(getattr(self, name) - getattr(earlier, name) for name, _ in self._fields_))

    def __repr__(self) -> str:
        return f"Counters({', '.join(f'{name}={getattr(self, name)}' for name, _ in self._fields_)})"


def counters() -> Counters:
    """A snapshot of what this process has asked of the driver so far. Works only under `run`."""
    return Counters.from_buffer_copy(Counters.in_dll(ctypes.CDLL("libcuda.so.1"), "emulator_counters"))
