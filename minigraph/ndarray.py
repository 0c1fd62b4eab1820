"""Arrays on a chosen device. Feeds need none of this, but one that is already on the GPU is not copied."""

from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph.gpu.array import to_device
from minigraph.graph.array import NDArray
from minigraph.graph.device import Device, check_device, context, cpu, gpu, is_gpu_ctx
from minigraph.graph.dtypes import Array, Dtype, as_dtype
from minigraph.graph.errors import ShapeError, check_choice
from minigraph.graph.hetu_calls import hetus_order, left_out
from minigraph.graph.leaves import stored_as
from minigraph.graph.shapes import as_shape

__all__ = ["NDArray", "array", "context", "cpu", "empty", "gpu", "is_gpu_ctx", "sparse_array"]


def array(
    arr: Any, ctx: Device | None = None, dtype: Any = np.float32, force32: bool = False, *, data_type: Any = None
) -> Any:
    """A copy of anything array-like on `ctx`, by default the CPU. `data_type` is Hetu's older name for `dtype`."""
    values = stored_as(arr, _dtype(dtype if data_type is None else data_type, force32), "an array")
    return _placed(values if is_gpu_ctx(ctx) else values.copy(), ctx)


def empty(shape: Any, ctx: Device | None = None, dtype: Any = np.float32, force32: bool = False) -> Any:
    """An array to be filled, as with `a[:] = values`."""
    sizes: Any = as_shape(shape)
    if None in sizes:
        raise ShapeError(f"an array needs every size, but got shape {sizes}")
    return _placed(np.zeros(sizes, _dtype(dtype, force32)), ctx)


@hetus_order("ctx form", first_is=Device)  # as older releases of Hetu have it
def sparse_array(values: Any, indices: Any, shape: Any, form: str = "csr", ctx: Device | None = None) -> Any:
    """A SciPy matrix, from its entries and their (rows, columns). It stays on the host, and a run copies it over."""
    from scipy.sparse import coo_matrix  # here, since SciPy is slow to load

    check_choice("form", form, ["csr", "coo"])
    try:
        entries = coo_matrix((stored_as(values, as_dtype("float32"), "a sparse array"), tuple(indices)), tuple(shape))
    except ValueError as error:
        raise ShapeError(f"sparse_array needs a row and a column within {shape} for each value: {error}") from None
    return entries.asformat(form)


def _dtype(given: Any, force32: bool) -> Dtype:
    dtype = as_dtype(given)
    return as_dtype("int32" if dtype.kind == "i" else "float32") if force32 else dtype


def _placed(values: Array, ctx: Device | None) -> Any:
    if ctx is None or not is_gpu_ctx(check_device(ctx)):
        return values.view(NDArray)
    return to_device(values, ctx)


if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(
        __name__,
        {
            "rcpu rgpu": "start a process on each host with mpiexec, and use dist.DataParallel",
            "ND_Sparse_Array IndexedSlices csr_sparse_array coo_sparse_array dense_to_sparse": "use SciPy's matrices",
        },
    )
