"""Arrays on a GPU: results, feeds, and the copies of variables."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from minigraph.gpu import dlpack
from minigraph.gpu.device import Gpu, Memory, call_driver, open_gpu
from minigraph.graph import dtypes
from minigraph.graph.array import as_result
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.errors import DeviceError, DtypeError
from minigraph.graph.shapes import Sizes, c_strides

_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


class DeviceArray:
    """A C-order array in a GPU's memory. `gpudata` is its address, so PyCUDA kernels take it as an argument."""

    def __init__(self, gpu: Gpu, shape: Sizes, dtype: Dtype, gpudata: int, owner: object) -> None:
        self.shape, self.dtype, self.gpudata = shape, dtype, gpudata
        self._gpu, self._owner = gpu, owner

    @property
    def ctx(self) -> Device:
        return Device("gpu", self._gpu.number)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.gpudata if self.size else 0, False)
        # A result is complete when `run` returns, so there is no stream to wait for.
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "strides": None, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._gpu.number

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        here = self.__dlpack_device__()
        device = here if dl_device is None else tuple(dl_device)
        if device == (dlpack.CPU, 0) and copy is not False:
            host = self.asnumpy()
            return dlpack.lend(host.ctypes.data, host, (dlpack.CPU, 0), max_version, is_copy=True)
        if device != here:
            raise BufferError(f"an array on {self.ctx} cannot be lent to DLPack's device {device} with {copy=}")
        with self._gpu as gpu:
            lent = empty(gpu, self.shape, self.dtype) if copy else self
            if copy and self.size:
                gpu.cuda.memcpy_dtod_async(lent.gpudata, self.gpudata, self.nbytes, gpu.stream)
            if copy or stream not in (-1, gpu.stream.handle):  # with -1, the borrower asks us not to wait
                gpu.stream.synchronize()
        return dlpack.lend(lent.gpudata, lent, here, max_version, is_copy=bool(copy))

    def asnumpy(self) -> Array:
        host = np.empty(self.shape, self.dtype)
        self.download(host)
        return as_result(host)

    def download(self, into: Array) -> None:
        if into.size:
            with self._gpu as gpu:
                gpu.stream.synchronize()
                gpu.cuda.memcpy_dtoh(into.reshape(-1).view(np.uint8), self.gpudata)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is not ... and (not isinstance(key, slice) or key != slice(None)):
            raise IndexError("a GPU array can only be set as a whole: array[:] = values")
        host = np.ascontiguousarray(np.broadcast_to(dtypes.convert(value, self.dtype), self.shape))
        if host.size:
            with self._gpu as gpu:
                gpu.stream.synchronize()
                gpu.cuda.memcpy_htod(self.gpudata, host.reshape(-1).view(np.uint8))
                gpu.context.synchronize()  # the copy returns before its last bytes have arrived

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a GPU array cannot be read on the host without a copy")
        return self.asnumpy() if dtype is None else self.asnumpy().astype(dtype)

    def item(self) -> Any:
        return self.asnumpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.asnumpy())

    def __eq__(self, other: object) -> Any:
        return self.asnumpy() == np.asarray(other)

    def __ne__(self, other: object) -> Any:
        return self.asnumpy() != np.asarray(other)

    __hash__ = object.__hash__

    def __format__(self, spec: str) -> str:
        return format(self.asnumpy(), spec)

    def __repr__(self) -> str:
        return f"DeviceArray({np.array2string(self.asnumpy(), prefix='DeviceArray(')}, {self.dtype}, {self.ctx})"


def empty(gpu: Gpu, shape: Sizes, dtype: Dtype) -> DeviceArray:
    """Call it inside `with gpu:`."""
    memory = Memory(gpu, math.prod(shape) * dtype.itemsize)
    return DeviceArray(gpu, shape, dtype, memory.address, memory)


def to_device(array: Array, ctx: Device) -> DeviceArray:
    with open_gpu(ctx.device_id) as gpu:
        copy = empty(gpu, array.shape, dtypes.as_dtype(array.dtype))
        copy[:] = array
    return copy


def _detached(value: Any) -> Any:
    """PyTorch raises an error if a tensor that requires a gradient is so much as asked for its memory."""
    return value.detach() if getattr(value, "requires_grad", False) else value


def is_on_gpu(value: Any) -> bool:
    return dlpack.gpu_of(value) is not None or hasattr(_detached(value), "__cuda_array_interface__")


def as_feed(gpu: Gpu, value: Any, dtype: Dtype) -> Array | DeviceArray:
    """A device array is used where it lies if kernels can read it. Everything else is converted on the host."""
    if isinstance(value, DeviceArray):
        is_readable = value._gpu is gpu and value.dtype == dtype and value.gpudata % 16 == 0
        return value if is_readable else dtypes.convert(value.asnumpy(), dtype)
    if not is_on_gpu(value):
        return dtypes.convert(value, dtype)
    home, (address, shape, strides, found, owner) = borrow(gpu, value)
    if 0 in shape:
        return np.empty(shape, dtype)
    in_order = all(size == 1 or a == b * found.itemsize for size, a, b in zip(shape, strides, c_strides(shape)))
    if in_order and found == dtype and address % 16 == 0 and home is gpu:
        return DeviceArray(gpu, shape, dtype, address, owner)
    before, length = _span(shape, strides, found.itemsize)
    raw = DeviceArray(home, (length,), np.dtype(np.uint8), address - before, owner).asnumpy()
    return dtypes.convert(np.ndarray(shape, found, raw, before, strides), dtype)


def borrow(gpu: Gpu, value: Any) -> tuple[Gpu, dlpack.Borrowed]:
    """Another library's device array, and the GPU that it is on. That GPU's stream will find it complete.

    DLPack comes first, since the array interfaces of JAX and PyTorch do not say which stream is still writing.
    """
    value = _detached(value)
    if (number := dlpack.gpu_of(value)) is not None:
        with open_gpu(number) as home:  # PyTorch lends only from the current device
            return home, dlpack.borrow(value, home.stream.handle)
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise DtypeError("a masked device array would lose its mask")
    shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface["data"][0]
    strides = interface.get("strides") or [stride * dtype.itemsize for stride in c_strides(shape)]
    ordinal = ctypes.c_int(gpu.number)
    with gpu:
        if interface.get("stream") is not None:
            call_driver("cuStreamSynchronize", ctypes.c_void_p(interface["stream"]))
        try:
            if 0 not in shape:
                call_driver("cuPointerGetAttribute", ctypes.byref(ordinal), _DEVICE_ORDINAL, ctypes.c_uint64(address))
        except DeviceError as error:
            raise DtypeError(f"its __cuda_array_interface__ points to no CUDA memory ({error})") from None
    return open_gpu(ordinal.value), dlpack.Borrowed(address, shape, tuple(strides), dtype, value)


def _span(shape: Sizes, strides: Any, itemsize: int) -> tuple[int, int]:
    """How many of a strided array's bytes lie before its first element, and how many it spans in all."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + itemsize
