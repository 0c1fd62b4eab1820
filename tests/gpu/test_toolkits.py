"""CUDA 12 and 13: which cuBLAS is loaded, and what a part that is too new for the driver says."""

import ctypes.util
import shutil
from pathlib import Path

import pytest

import minigraph as mg
from minigraph.gpu.cublas import open_cublas
from minigraph.gpu.device import open_gpu
from minigraph.gpu.toolchain import find_nvcc
from tests.gpu.helpers import GPU, emulator_only
from tests.gpu.test_processes import output_of, toolkit

pytestmark = pytest.mark.gpu

PRODUCT = """
m = mg.placeholder("m", (2, 2))
def product():
    assert float(mg.Executor([(m @ m).sum()], mg.gpu(0)).run(feed_dict={m: [[1, 2], [3, 4]]})[0]) == 54
    print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcublas.so" in line})
"""


def host(folder, *, driver, nvcc, own=None, wheel=None):
    """A machine with these major versions: of the driver, of nvcc, of the toolkit's cuBLAS, and of pip's."""
    if ctypes.util.find_library("cublas"):
        pytest.skip("this machine's linker would find a real cuBLAS first")
    emulated = Path(find_nvcc()[0]).parent.parent / "lib"

    def install(place, *names):
        (folder / place).mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copy(emulated / name, folder / place)

    install("driver", "libcuda.so.1")
    for major, place in [(own, "lib64"), (wheel, "site/nvidia/cu13/lib" if wheel == 13 else "site/nvidia/cublas/lib")]:
        if major:
            install(place, f"libcublas.so.{major}", f"libcublasLt.so.{major}")
    script = f"import site; site.getsitepackages = lambda: [{str(folder / 'site')!r}]\n" + PRODUCT
    settings = {"LD_LIBRARY_PATH": str(folder / "driver"), "EMULATOR_DRIVER_VERSION": f"{driver}000"}
    return script, toolkit(folder, nvcc) | settings


@emulator_only
@pytest.mark.parametrize(
    ("versions", "chosen"),
    [
        ({"driver": 12, "nvcc": 12, "own": 12, "wheel": 13}, "lib64/libcublas.so.12"),
        ({"driver": 12, "nvcc": 12, "wheel": 12}, "site/nvidia/cublas/lib/libcublas.so.12"),
        ({"driver": 13, "nvcc": 13, "wheel": 13}, "site/nvidia/cu13/lib/libcublas.so.13"),
    ],
)
def test_the_toolkits_cublas_comes_before_pips(tmp_path, versions, chosen):
    script, settings = host(tmp_path, **versions)
    assert output_of(script + "product()", **settings).split() == [str(tmp_path / chosen)]


@emulator_only
@pytest.mark.parametrize(
    ("versions", "part", "remedy"),
    [({"nvcc": 12, "wheel": 13}, "libcublas.so.13", "gpu-cu12"), ({"nvcc": 13, "own": 13}, "nvcc", "older toolkit")],
)
def test_a_part_that_is_too_new_for_the_driver_is_named(tmp_path, versions, part, remedy):
    script, settings = host(tmp_path, driver=12, **versions)
    message = output_of(script + "print(refusal(product))", **settings)
    assert f"{part} is from CUDA 13, but the driver runs only CUDA 12" in message and remedy in message


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [
        (3, MemoryError, "ALLOC_FAILED: .*smaller batch"),
        (15, mg.DeviceError, "NOT_SUPPORTED: .*use float32"),
        (99, mg.DeviceError, "99: see cuBLAS's manual"),
    ],
)
def test_a_status_is_named_with_advice(monkeypatch, status, kind, message):
    with open_gpu(0) as gpu:
        library = open_cublas(gpu).library
    monkeypatch.setattr(library, "cublasGemmEx", lambda *arguments: status)
    m = mg.placeholder("m", (2, 2))
    with pytest.raises(kind, match=f"cublasGemmEx failed with CUBLAS_STATUS_{message}"):
        mg.Executor([m @ m], GPU).run(feed_dict={m: [[1, 2], [3, 4]]})
