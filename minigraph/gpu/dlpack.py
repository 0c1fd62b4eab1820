"""DLPack, by which libraries lend each other arrays: a Python capsule that points to a description of the memory."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.dtypes import Dtype, bfloat16, is_bfloat16
from minigraph.graph.errors import DtypeError
from minigraph.graph.shapes import Sizes, c_strides

CPU, CUDA, CUDA_MANAGED = 1, 2, 13  # kinds of device
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}  # of NumPy's kinds of dtype
_BFLOAT = 4
_IS_COPIED = 2  # a flag


class _Tensor(ctypes.Structure):
    """DLTensor of dlpack.h, with which a capsule named "dltensor" begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),  # in elements, or null for C order
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, which is in a capsule from DLPack 1.0 on."""

    _fields_ = (
        ("version", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Borrowed(NamedTuple):
    """Another library's array. Its memory lasts as long as `owner`."""

    address: int
    shape: Sizes
    strides: Sizes  # in bytes
    dtype: Dtype
    owner: object


def gpu_of(value: Any) -> int | None:
    """The number of the GPU that an array says it is on."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    try:
        kind, number = value.__dlpack_device__()
    except (BufferError, ValueError, RuntimeError):  # on no one device, as a sharded array is: NumPy may yet read it
        return None
    return int(number) if kind in (CUDA, CUDA_MANAGED) else None


def borrow(value: Any, stream: int) -> Borrowed:
    """The lender makes `stream` wait until the array is complete. The capsule returns the loan when it is dropped."""
    try:
        capsule = value.__dlpack__(stream=stream)
        tensor = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise DtypeError(f"cannot read a {type(value).__name__} through DLPack: {error}") from error
    shape, dtype = tuple(tensor.shape[: tensor.ndim]), _dtype_of(tensor)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else c_strides(shape)
    address = (tensor.data or 0) + tensor.byte_offset
    return Borrowed(address, shape, tuple(stride * dtype.itemsize for stride in strides), dtype, capsule)


def _dtype_of(tensor: _Tensor) -> Dtype:
    if (tensor.code, tensor.bits, tensor.lanes) == (_BFLOAT, 16, 1):
        return bfloat16()
    for dtype in map(np.dtype, "?bhilqBHILQefdFD"):
        if (tensor.code, tensor.bits, tensor.lanes) == (_CODES[dtype.kind], 8 * dtype.itemsize, 1):
            return dtype
    raise DtypeError(f"NumPy has no dtype for DLPack's type {tensor.code} of {tensor.lanes} × {tensor.bits} bits")


def lend(address: int, array: Any, device: tuple[int, int], max_version: Any, is_copy: bool) -> Any:
    """A capsule of a C-order array, which keeps it alive until the borrower has finished.

    The borrower may finish on any thread, or while Python exits, which a ctypes callback would not survive. So NumPy
    makes the capsule, of an array that it takes for integers on the host but never reads, and we correct the labels.
    """
    interface = {"version": 3, "shape": array.shape, "typestr": f"u{array.dtype.itemsize}", "data": (address, False)}
    stand_in: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    if max_version is None or max_version[0] < 1:
        capsule = stand_in.__dlpack__()
        tensor = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    else:
        capsule = stand_in.__dlpack__(max_version=(1, 0))  # before NumPy 2.1 a TypeError, so the borrower asks anew
        versioned = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
        tensor, versioned.flags = versioned.tensor, _IS_COPIED * is_copy
    tensor.device_type, tensor.device_id = device
    tensor.code = _BFLOAT if is_bfloat16(array.dtype) else _CODES[array.dtype.kind]
    if array.size == 0:
        tensor.data = None
    return capsule
