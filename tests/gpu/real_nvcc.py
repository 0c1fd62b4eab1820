"""NVIDIA's own compiler, for tests that are skipped where it is missing."""

from benchmarks.nvcc import NO_NVCC, compile_with, find_nvcc
from tests.emulator import skip_or_fail


def real_nvcc():
    return find_nvcc() or skip_or_fail(NO_NVCC)


def compile_launches(launches, architecture):
    """What became of each launch's function."""
    return compile_with(real_nvcc(), launches, architecture)
