"""The seven dtypes, and the conversion of outside data to them."""

from collections import deque
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from minigraph.graph.errors import DtypeError

Array: TypeAlias = npt.NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]

FLOAT16: Dtype = np.dtype("float16")
FLOAT32: Dtype = np.dtype("float32")
FLOAT64: Dtype = np.dtype("float64")
INT32: Dtype = np.dtype("int32")
INT64: Dtype = np.dtype("int64")
BOOL: Dtype = np.dtype("bool")
ALL = (FLOAT16, FLOAT32, FLOAT64, INT32, INT64, BOOL)
_OURS = {dtype: dtype for dtype in ALL}  # an equal dtype may be another object


@cache
def bfloat16() -> Dtype:
    """NumPy lacks it, and the package that adds it is slow to import."""
    import ml_dtypes

    dtype: Dtype = np.dtype(ml_dtypes.bfloat16)
    return dtype


def as_dtype(dtype: Any) -> Dtype:
    try:
        if dtype is not None:
            found = bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
            return bfloat16() if is_bfloat16(found) else _OURS[found]
    except (TypeError, KeyError):
        pass
    raise DtypeError(f"dtype must be one of bfloat16, {', '.join(map(str, ALL))}, but got {dtype!r}")


def is_float(dtype: Dtype) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_bfloat16(dtype: Dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_narrow(dtype: Dtype) -> bool:
    """float16 and bfloat16 are only stored. Arithmetic on them is in float32."""
    return dtype.itemsize == 2 and is_float(dtype)


def widened(array: Array) -> Array:
    return array.astype(FLOAT32) if is_narrow(array.dtype) else array


def float_limits(dtype: Dtype) -> Any:
    return (import_module("ml_dtypes") if is_bfloat16(dtype) else np).finfo(dtype)


def working_dtype(dtype: Dtype) -> Dtype:
    """The float dtype in which formulas on `dtype` are computed."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def as_numbers(value: Any) -> Array:
    """Read anything array-like as a NumPy array of real numbers, without a copy where possible."""
    if value is None:
        raise DtypeError("expected real numbers, but got None. If it came from a shape, use size(x, axis)")
    if _has_masked_part(value):
        raise DtypeError("a masked array would lose its mask: pass array.filled(...) and a mask of its own")
    try:
        if getattr(value, "requires_grad", False):  # PyTorch will not share such a tensor
            value = value.detach()
        if type(value) is not np.ndarray and str(getattr(value, "dtype", "")) == "torch.bfloat16":
            value = value.float()  # which is exact, and which NumPy can read
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
        if array.dtype == object and array.size:  # as from a data frame with columns of several dtypes
            array = np.array(array.tolist())
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise DtypeError(f"cannot read a {type(value).__name__} as an array: {error}") from error
    if hasattr(value, "tocoo"):
        raise DtypeError("expected a dense array, but got a sparse matrix: use sparse_matmul and sparse_placeholder")
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise DtypeError(f"expected real numbers, but got a {type(value).__name__} of {array.dtype}")
    return array


def _has_masked_part(value: Any) -> bool:
    parts, seen = [] if type(value) in (int, float) else [value], set()
    while parts:
        part = parts.pop()
        if isinstance(part, np.ma.MaskedArray) and np.ma.getmaskarray(part).any():
            return True
        holds_objects = isinstance(part, np.ndarray) and part.dtype == object
        if (holds_objects or isinstance(part, (list, tuple, deque))) and id(part) not in seen:
            seen.add(id(part))
            items = list(part.flat) if holds_objects else part
            parts += () if set(map(type, items)) <= {int, float, bool} else items
    return False


def rounded_integer(array: Array, dtype: Dtype) -> str | None:
    """Says which integer a float dtype would change, if any. As an id, 16,777,217 would become its neighbour."""
    if array.dtype.kind not in "iu" or array.size == 0 or not is_float(dtype):
        return None
    if max(int(array.max()), -int(array.min())) <= 2 ** (float_limits(dtype).nmant + 1):
        return None
    with np.errstate(all="ignore"):
        floats = array.astype(dtype)
        changed = np.asarray((floats.astype(array.dtype) != array) | (floats >= float(np.iinfo(array.dtype).max + 1)))
    at = first_position(changed)
    return f"the integer {array[at]} at position {at} would be rounded" if changed.any() else None


def convert(value: Any, dtype: Dtype) -> Array:
    """Return `value` as an aligned C-order array of `dtype`. Floats may round; integers may not change."""
    array = as_numbers(value)
    with np.errstate(all="ignore"):
        result: Array = np.require(array, dtype, ["C", "A", "E"])
    if not is_float(dtype) and not np.can_cast(array.dtype, dtype):
        changed = result != array
        if changed.any():
            at = first_position(changed)
            raise DtypeError(f"the value {array[at]} at position {at} is not a value of {dtype}")
    return result


def first_position(flags: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(flags), flags.shape))
