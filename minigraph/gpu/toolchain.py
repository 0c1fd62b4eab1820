"""Finding the CUDA toolkit, and building source into a module."""

import ctypes
import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from minigraph.compiler.c_text import shared_formulas
from minigraph.compiler.cache import cached
from minigraph.gpu.device import INSTALL, Gpu
from minigraph.graph.errors import DeviceError

# Without contraction, a value that two passes compute has the same bits in both. -w: unused names are common.
OPTIONS = ["-std=c++17", "--fmad=false", "-w"]


@cache
def source_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def prelude() -> str:
    return source_file("elementary.cuh") + shared_formulas() + source_file("threads.cuh")


def _homes() -> list[Path]:
    return [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]


def find_nvcc() -> tuple[str, str]:
    """Its path, and its version text."""
    folders = [os.environ.get("PATH", ""), *(str(home / "bin") for home in _homes())]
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


def _major(version: str) -> int:
    """0 if nvcc's version text does not say."""
    found = re.search(r"release (\d+)\.", version)
    return int(found[1]) if found else 0


def _check_driver(gpu: Gpu, part: str, major: int, remedy: str) -> None:
    """A driver runs what its own major version of CUDA made, or an older one."""
    newest = gpu.cuda.get_driver_version() // 1000
    if major > newest:
        raise DeviceError(
            f"{part} is from CUDA {major}, but the driver runs only CUDA {newest}: update the driver, or {remedy}"
        )


def load_cublas(gpu: Gpu) -> ctypes.CDLL:
    """The toolkit's own if it has one, since that suits the driver as nvcc does. Otherwise one from pip."""
    nvcc, version = find_nvcc()
    name, homes = f"libcublas.so.{_major(version)}", [Path(nvcc).resolve().parent.parent, *_homes()]
    # The bare name comes first: it finds the copy that PyTorch has loaded, and two copies would clash.
    for path in [name, *(home / folder / name for home in homes for folder in ("lib64", "lib"))]:
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib("cublas").abs_path
        library = ctypes.CDLL(str(path))
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(f"cuBLAS was not found ({error}): {INSTALL}") from None
    major = ctypes.c_int()
    library.cublasGetProperty(0, ctypes.byref(major))  # MAJOR_VERSION
    _check_driver(gpu, str(path), major.value, '`pip uninstall nvidia-cublas` and `pip install ".[gpu-cu12]"`')
    return library


def load_module(gpu: Gpu, source: str) -> Any:
    """The two halves of PyCUDA's SourceModule, with our cache between them: PyCUDA's own writes are not atomic."""
    from pycuda.compiler import compile

    nvcc, version = find_nvcc()
    _check_driver(gpu, nvcc, _major(version), "put an older toolkit's nvcc on PATH")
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
