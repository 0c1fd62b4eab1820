"""Arrays on a chosen device. Feeds need none of this, but one that is already on the GPU is not copied."""

from typing import Any

import numpy as np

from minigraph.gpu.array import to_device
from minigraph.graph.array import NDArray
from minigraph.graph.device import Device, check_device, context, cpu, gpu, is_gpu_ctx
from minigraph.graph.dtypes import Array, as_dtype
from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import stored_as
from minigraph.graph.shapes import as_shape

__all__ = ["NDArray", "array", "context", "cpu", "empty", "gpu", "is_gpu_ctx"]


def array(arr: Any, ctx: Device | None = None, dtype: Any = np.float32, *, data_type: Any = None) -> Any:
    """A copy of anything array-like on `ctx`, by default the CPU. `data_type` is Hetu's older name for `dtype`."""
    values = stored_as(arr, as_dtype(dtype if data_type is None else data_type), "an array")
    return _placed(values if is_gpu_ctx(ctx) else values.copy(), ctx)


def empty(shape: Any, ctx: Device | None = None, dtype: Any = np.float32) -> Any:
    """An array to be filled, as with `a[:] = values`."""
    sizes: Any = as_shape(shape)
    if None in sizes:
        raise ShapeError(f"an array needs every size, but got shape {sizes}")
    return _placed(np.zeros(sizes, as_dtype(dtype)), ctx)


def _placed(values: Array, ctx: Device | None) -> Any:
    if ctx is None or not is_gpu_ctx(check_device(ctx)):
        return values.view(NDArray)
    return to_device(values, ctx)
