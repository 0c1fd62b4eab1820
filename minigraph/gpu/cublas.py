"""Matrix products through cuBLAS."""

import ctypes
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

from minigraph.compiler.layouts import blas_form, product_batch
from minigraph.compiler.plan import Call
from minigraph.gpu.device import INSTALL, Gpu, Memory
from minigraph.graph.dtypes import FLOAT64
from minigraph.graph.errors import DeviceError, OutOfMemoryError
from minigraph.graph.node import describe
from minigraph.ops.matmul import AddProduct

WORKSPACE_BYTES = 32 * 2**20  # NVIDIA's advice for its largest GPUs


class Cublas:
    def __init__(self, gpu: Gpu) -> None:
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib

            self.library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except (ImportError, RuntimeError, OSError) as error:
            raise DeviceError(f"cuBLAS was not found ({error}): {INSTALL}") from None
        self.handle, self.stream = c_void_p(), None
        self.workspace = Memory(gpu, WORKSPACE_BYTES)
        self._call("cublasCreate_v2", ctypes.byref(self.handle))

    def _use(self, stream: Any) -> None:
        """With a workspace of ours, cuBLAS allocates nothing during a capture. Setting the stream resets it."""
        self.stream = None  # in case we are interrupted
        self._call("cublasSetStream_v2", self.handle, c_void_p(stream.handle))
        self._call("cublasSetWorkspace_v2", self.handle, c_void_p(self.workspace.address), c_size_t(WORKSPACE_BYTES))
        self.stream = stream

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, name)(*arguments)
        if status == 3:
            raise OutOfMemoryError(f"{name} found too little free memory on the GPU: use a smaller batch or model")
        if status != 0:
            raise DeviceError(f"{name} failed with cuBLAS status {status}")

    def matmul(self, call: Call, addresses: list[int], stream: Any) -> None:
        """cuBLAS reads our row-major matrices as their transposes, so it is asked for cᵀ = bᵀ·aᵀ."""
        if stream is not self.stream:
            self._use(stream)
        rows, columns = call.writes[0].sizes[-2:]
        counts, batch_strides = product_batch(call)
        (flip_a, lead_a), (flip_b, lead_b) = (blas_form(x.sizes, x.strides) or (0, 0) for x in call.reads)
        sizes = [columns, rows, call.reads[0].sizes[-1]]
        if max(*sizes, *counts, lead_a, lead_b) >= 2**31:
            raise DeviceError(f"{describe(call.op)} has an axis of 2³¹ or more elements, which cuBLAS cannot take")

        def matrix(address: int, leading: int, stride: tuple[int, ...]) -> list[Any]:
            return [c_void_p(address), c_int(leading), *map(c_longlong, stride)]

        letter, scalar = ("D", ctypes.c_double) if call.op.dtype == FLOAT64 else ("S", ctypes.c_float)
        self._call(
            f"cublas{letter}gemmStridedBatched" if counts else f"cublas{letter}gemm_v2",
            self.handle,
            *map(c_int, [flip_b, flip_a, *sizes]),
            ctypes.byref(scalar(1)),
            *matrix(addresses[1], lead_b, batch_strides[1]),
            *matrix(addresses[0], lead_a, batch_strides[0]),
            ctypes.byref(scalar(isinstance(call.op, AddProduct))),
            *matrix(addresses[2], columns, (rows * columns,) if counts else ()),
            *map(c_int, counts),
        )


open_cublas = cache(Cublas)
