"""Holding the engines to AVX2 on a machine that has more, by settings that their processes inherit."""

import os

from benchmarks.worker import BenchmarkError
from minigraph.native.toolchain import CompilerError, find_compiler

SETTINGS = {
    "OPENBLAS_CORETYPE": "Haswell",  # NumPy's BLAS, which minigraph can call
    "ATEN_CPU_CAPABILITY": "avx2",  # PyTorch's own kernels, and the vectors of those that it compiles
    "TORCHINDUCTOR_CPP_MARCH": "haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
ADDED_FLAGS = {"MINIGRAPH_CFLAGS": "-march=haswell", "XLA_FLAGS": "--xla_cpu_max_isa=AVX2"}
# What no setting reaches. A peer that escapes only makes minigraph's ratio lower.
NOT_HELD = {
    "torch": "PyTorch's products go to MKL, whose setting is meant for Intel's processors only.",
    "jax": "XLA's flag holds the code that it generates, but not its libraries for products and convolutions.",
    "onnxruntime": "onnxruntime has no such setting, and is not held.",
}


def hold_to_avx2() -> None:
    try:
        if "__AVX2__" not in find_compiler().identity:
            raise BenchmarkError("--isa avx2 needs a processor that has AVX2, and C flags that allow it")
        os.environ.update(SETTINGS)
        for name, flag in ADDED_FLAGS.items():
            os.environ[name] = f"{os.environ.get(name, '')} {flag}".strip()
        if "__AVX512F__" in find_compiler().identity:
            raise BenchmarkError(f"the C compiler still uses AVX-512 with {os.environ['MINIGRAPH_CFLAGS']!r}")
    except CompilerError as error:
        raise BenchmarkError(str(error)) from None


def note(engines: list[str]) -> str:
    libraries = dict.fromkeys(name.removesuffix("-compile") for name in engines)
    return "\n".join(["Held to AVX2.", *(NOT_HELD[name] for name in libraries if name in NOT_HELD)])
