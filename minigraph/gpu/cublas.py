"""Matrix products through cuBLAS. The constants are those of cublas_api.h and library_types.h in CUDA 12 and 13."""

import ctypes
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

from minigraph.compiler.layouts import blas_form, product_batch
from minigraph.compiler.plan import Call
from minigraph.gpu.device import Gpu, Memory
from minigraph.gpu.toolchain import load_cublas
from minigraph.graph.dtypes import FLOAT32, FLOAT64
from minigraph.graph.errors import DeviceError, OutOfMemoryError
from minigraph.graph.node import describe
from minigraph.ops.matmul import AddProduct

WORKSPACE_BYTES = 32 * 2**20  # NVIDIA's advice for its largest GPUs

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
DEFAULT_ALGORITHM = -1
DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # or cuBLAS may cut a long sum into parts, and add those in float16

_FIND_THE_KERNEL = "an earlier kernel may have faulted: run under compute-sanitizer to find it"
STATUSES = {
    1: ("NOT_INITIALIZED", "check with nvidia-smi that the GPU has free memory, and a driver as new as cuBLAS"),
    3: ("ALLOC_FAILED", "the GPU has too little free memory: use a smaller batch or model"),
    7: ("INVALID_VALUE", "minigraph passed a bad size or address: please report this, with the shapes"),
    8: ("ARCH_MISMATCH", "this GPU lacks a feature that the product needs: use float32, or an older CUDA"),
    11: ("MAPPING_ERROR", _FIND_THE_KERNEL),
    13: ("EXECUTION_FAILED", _FIND_THE_KERNEL),
    14: ("INTERNAL_ERROR", _FIND_THE_KERNEL),
    15: ("NOT_SUPPORTED", "this cuBLAS has no such product for this GPU: use float32, or a newer CUDA"),
    16: ("LICENSE_ERROR", "reinstall cuBLAS"),
}


class Cublas:
    def __init__(self, gpu: Gpu) -> None:
        self.library = load_cublas(gpu)
        self.handle, self.stream = c_void_p(), None
        self.workspace = Memory(gpu, WORKSPACE_BYTES)
        self._call("cublasCreate_v2", ctypes.byref(self.handle))
        self._call("cublasSetMathMode", self.handle, DISALLOW_REDUCED_PRECISION_REDUCTION)

    def _use(self, stream: Any) -> None:
        """With a workspace of ours, cuBLAS allocates nothing during a capture. Setting the stream resets it."""
        self.stream = None  # in case we are interrupted
        self._call("cublasSetStream_v2", self.handle, c_void_p(stream.handle))
        self._call("cublasSetWorkspace_v2", self.handle, c_void_p(self.workspace.address), c_size_t(WORKSPACE_BYTES))
        self.stream = stream

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.library, function)(*arguments):
            name, advice = STATUSES.get(status, (status, "see cuBLAS's manual"))
            kind = OutOfMemoryError if name == "ALLOC_FAILED" else DeviceError
            raise kind(f"{function} failed with CUBLAS_STATUS_{name}: {advice}")

    def matmul(self, call: Call, addresses: list[int], stream: Any, allow_tf32: bool = False) -> None:
        """cuBLAS reads our row-major matrices as their transposes, so it is asked for cᵀ = bᵀ·aᵀ."""
        if stream is not self.stream:
            self._use(stream)
        rows, columns = call.writes[0].sizes[-2:]
        counts, batch_strides = product_batch(call)
        (flip_a, lead_a), (flip_b, lead_b) = (blas_form(x.sizes, x.strides) or (0, 0) for x in call.reads)
        sizes = [columns, rows, call.reads[0].sizes[-1]]
        if max(*sizes, *counts, lead_a, lead_b) >= 2**31:
            raise DeviceError(f"{describe(call.op)} has an axis of 2³¹ or more elements, which cuBLAS cannot take")

        dtype = call.op.dtype
        scalar, arithmetic = (ctypes.c_double, COMPUTE_64F) if dtype == FLOAT64 else (ctypes.c_float, COMPUTE_32F)
        if allow_tf32 and dtype == FLOAT32:
            arithmetic = COMPUTE_32F_FAST_TF32

        def matrix(address: int, leading: int, stride: tuple[int, ...]) -> list[Any]:
            return [c_void_p(address), c_int(DATA_TYPES[dtype.name]), c_int(leading), *map(c_longlong, stride)]

        self._call(
            "cublasGemmStridedBatchedEx" if counts else "cublasGemmEx",
            self.handle,
            *map(c_int, [flip_b, flip_a, *sizes]),
            ctypes.byref(scalar(1)),
            *matrix(addresses[1], lead_b, batch_strides[1]),
            *matrix(addresses[0], lead_a, batch_strides[0]),
            ctypes.byref(scalar(isinstance(call.op, AddProduct))),
            *matrix(addresses[2], columns, (rows * columns,) if counts else ()),
            *map(c_int, [*counts, arithmetic, DEFAULT_ALGORITHM]),
        )


open_cublas = cache(Cublas)
