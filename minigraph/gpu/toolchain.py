"""Building CUDA source into a module."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from minigraph.compiler.c_text import shared_formulas
from minigraph.compiler.cache import cached
from minigraph.gpu.device import Gpu
from minigraph.graph.errors import DeviceError

# Without contraction, a value that two passes compute has the same bits in both. -w: unused names are common.
OPTIONS = ["-std=c++17", "--fmad=false", "-w"]


@cache
def source_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def prelude() -> str:
    return source_file("elementary.cuh") + shared_formulas() + source_file("threads.cuh")


def find_nvcc() -> tuple[str, str]:
    """Its path, and its version text."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [os.environ.get("PATH", ""), *(os.path.join(home, "bin") for home in homes if home)]
    path = shutil.which("nvcc", path=os.pathsep.join(folders))
    if path is None:
        raise DeviceError("nvcc was not found: install the CUDA toolkit, and put nvcc on PATH or set CUDA_HOME")
    return path, _version(path)


@cache
def _version(nvcc: str) -> str:
    try:
        return subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise DeviceError(f"{nvcc} does not run ({error}): reinstall the CUDA toolkit") from None


def load_module(gpu: Gpu, source: str) -> Any:
    """The two halves of PyCUDA's SourceModule, with our cache between them: PyCUDA's own writes are not atomic."""
    from pycuda.compiler import compile

    nvcc, version = find_nvcc()
    architecture = "sm_{}{}".format(*gpu.device.compute_capability())

    def build() -> bytes:
        try:
            return bytes(compile(source, nvcc, OPTIONS, no_extern_c=True, arch=architecture, cache_dir=False))
        except gpu.cuda.CompileError as error:
            raise DeviceError(f"nvcc failed:\n{str(error)[:3000]}") from None

    if source not in gpu.keep:
        cubin = cached(repr((version, architecture, OPTIONS)) + source, build)
        gpu.keep[source] = gpu.cuda.module_from_buffer(cubin)
    return gpu.keep[source]
