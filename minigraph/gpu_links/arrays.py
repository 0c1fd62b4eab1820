"""Reading a caller's device arrays and streams, whichever library made them."""

import ctypes
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from minigraph.gpu.device import Gpu, call_driver, driver, open_gpu
from minigraph.graph.dtypes import Dtype, as_dtype
from minigraph.graph.errors import DeviceError, DtypeError, OptionError, ShapeError
from minigraph.graph.shapes import Sizes, c_strides

_CONTEXT, _MEMORY_TYPE, _DEVICE_ORDINAL = 1, 2, 9  # CU_POINTER_ATTRIBUTE_...
_HOST_MEMORY = 1  # CU_MEMORYTYPE_HOST
_HANDLE_NAMES = ("handle", "ptr", "cuda_stream")  # of a stream in PyCUDA, CuPy and PyTorch


class Borrowed(NamedTuple):
    """An array in C order that belongs to the caller."""

    shape: Sizes
    dtype: Dtype
    address: int
    stream: int | None  # on which its library may still be working on it

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def overlaps(self, other: "Borrowed") -> bool:
        return max(self.address, other.address) < min(self.address + self.nbytes, other.address + other.nbytes)


def borrow(name: str, value: Any, is_written: bool) -> Borrowed:
    if getattr(value, "requires_grad", False):  # PyTorch will not share such a tensor
        if is_written:
            raise OptionError(f"{name} requires a gradient, and PyTorch would not see it change: pass {name}.detach()")
        value = value.detach()
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        raise DeviceError(
            f"{name} must be an array on a GPU, but this {type(value).__name__} has no __cuda_array_interface__. "
            "minigraph.array(values, minigraph.gpu(0)) makes one"
        )
    if interface.get("mask") is not None:
        raise DtypeError(f"{name} is a masked array, and would lose its mask")
    shape, (address, is_read_only) = tuple(map(int, interface["shape"])), interface["data"]
    dtype = _dtype_of(name, value, interface["typestr"])
    dense = [stride * dtype.itemsize for stride in c_strides(shape)]
    strides = interface.get("strides") or dense
    if 0 not in shape and any(size > 1 and a != b for size, a, b in zip(shape, strides, dense)):
        raise ShapeError(f"{name} must be contiguous in C order, but has shape {shape} and strides {tuple(strides)}")
    if address % dtype.itemsize:
        raise ShapeError(f"{name} must start on a multiple of its {dtype.itemsize} bytes, but starts at {address:#x}")
    if is_written and is_read_only:
        raise OptionError(f"{name} is read-only")
    return Borrowed(shape, dtype, int(address), interface.get("stream"))


def _dtype_of(name: str, value: Any, typestr: str) -> Dtype:
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")  # which the interface cannot express
    try:
        return as_dtype("bfloat16" if is_bfloat16 else np.dtype(typestr))
    except DtypeError as error:
        raise DtypeError(f"{name}: {error}") from None


def gpu_of(arrays: dict[str, Borrowed]) -> Gpu:
    """The one that holds them all. An empty array lies nowhere."""
    addresses = {name: array.address for name, array in arrays.items() if array.nbytes}
    numbers = {name: _gpu_number(name, address) for name, address in addresses.items()}
    if len(set(numbers.values())) > 1:
        places = ", ".join(f"{name} is on gpu({number})" for name, number in numbers.items())
        raise DeviceError(f"all arrays must be on one GPU, but {places}")
    gpu = open_gpu(numbers["out"])
    for name, address in addresses.items():
        if _attribute(_CONTEXT, address) not in (0, gpu.context.handle):  # memory from a pool has none
            raise DeviceError(
                f"{name} belongs to another CUDA context than the primary one. "
                "With PyCUDA, import pycuda.autoprimaryctx in place of pycuda.autoinit"
            )
    return gpu


def _gpu_number(name: str, address: int) -> int:
    driver()
    try:
        number, kind = _attribute(_DEVICE_ORDINAL, address), _attribute(_MEMORY_TYPE, address)
    except DeviceError as error:
        raise DeviceError(f"the __cuda_array_interface__ of {name} points to no CUDA memory ({error})") from None
    if kind == _HOST_MEMORY:
        raise DeviceError(f"{name} must be an array on a GPU, but lies in the host's pinned memory")
    return number


def _attribute(which: int, address: int) -> int:
    value = ctypes.c_void_p() if which == _CONTEXT else ctypes.c_int()
    call_driver("cuPointerGetAttribute", ctypes.byref(value), which, ctypes.c_uint64(address))
    return value.value or 0


def handle_of(stream: Any) -> int | None:
    if stream is None:
        return None
    handle = next((getattr(stream, name) for name in _HANDLE_NAMES if hasattr(stream, name)), stream)
    is_array = hasattr(stream, "shape") and stream.shape != ()  # PyCUDA's arrays have a `ptr` too
    if is_array or isinstance(handle, bool) or not isinstance(handle, numbers.Integral) or int(handle) < 0:
        raise DtypeError(
            "stream must be None, a stream of PyCUDA, CuPy or PyTorch, or an integer handle, "
            f"but got {stream if isinstance(stream, numbers.Real) else type(stream).__name__}"
        )
    return int(handle)


def wait_for(handle: int) -> None:
    """Call it inside `with gpu:`."""
    is_capturing = ctypes.c_int()
    call_driver("cuStreamIsCapturing", ctypes.c_void_p(handle), ctypes.byref(is_capturing))
    if is_capturing.value:  # waiting would spoil the capture
        raise DeviceError("a link waits for its result, so it cannot run on a stream that is capturing a CUDA graph")
    call_driver("cuStreamSynchronize", ctypes.c_void_p(handle))
