"""Arrays for the eye: small ones whole, large ones by shape, range and heat map."""

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.viz.text import range_text, shape_text


def is_small(array: Array) -> bool:
    return array.ndim == 0 or (array.size <= 100 and array.size // max(1, array.shape[-1]) <= 16)


def summary(array: Array, digits: int = 4) -> str:
    return f"{shape_text(array.shape)}, {range_text(array, digits)}"


def heat_map(array: Array, rows: int, columns: int) -> Array:
    """At most rows × columns cells between −1 and 1, with the last axis across and the others down.

    A cell shows the element of its block that is furthest from 0, so no outlier is averaged away. It is NaN if
    the block holds a NaN or an infinity.
    """
    cells = array.reshape(-1, array.shape[-1]).astype(np.float64)
    cells[~np.isfinite(cells)] = np.nan
    for axis, limit in enumerate((rows, columns)):
        count = min(limit, cells.shape[axis])
        starts = np.arange(count) * cells.shape[axis] // count
        low, high = np.minimum.reduceat(cells, starts, axis), np.maximum.reduceat(cells, starts, axis)
        cells = np.where(-low > high, low, high)
    return np.asarray(cells / (np.abs(cells[np.isfinite(cells)]).max(initial=0) or 1))
