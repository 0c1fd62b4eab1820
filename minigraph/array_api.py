"""The namespace of the Array API standard, 2024.12, which `node.__array_namespace__()` gives.

It has minigraph's own functions, but for `empty`, which at the top level makes an array and not a node.
"""

# ruff: noqa: F401

import sys as _sys
import typing as _typing
from math import e, inf, nan, pi

# fmt: off
from minigraph import (  # isort: skip
    abs, acos, acosh, add, all, any, arange, argmax, argmin, argsort, asarray, asin, asinh, astype, atan, atan2, atanh,
    bitwise_and, bitwise_invert, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, broadcast_arrays,
    broadcast_to, can_cast, ceil, clip, concat, conj, copysign, cos, cosh, count_nonzero, cumulative_prod,
    cumulative_sum, diff, divide, empty_like, equal, exp, expand_dims, expm1, eye, finfo, flip, floor, floor_divide,
    from_dlpack, full, full_like, greater, greater_equal, hypot, iinfo, imag, isdtype, isfinite, isinf, isnan, less,
    less_equal, linspace, log, log1p, log2, log10, logaddexp, logical_and, logical_not, logical_or, logical_xor, matmul,
    matrix_transpose, max, maximum, mean, meshgrid, min, minimum, moveaxis, multiply, negative, nextafter, not_equal,
    ones, ones_like, permute_dims, positive, pow, prod, real, reciprocal, remainder, repeat, reshape, result_type, roll,
    round, searchsorted, sign, signbit, sin, sinh, sort, sqrt, square, squeeze, stack, std, subtract, sum, take,
    take_along_axis, tan, tanh, tensordot, tile, tril, triu, trunc, unstack, var, vecdot, where, zeros, zeros_like,
    linalg,
)
# fmt: on
from minigraph.graph import device as _device
from minigraph.graph import dtypes as _dtypes
from minigraph.graph.errors import OptionError as _OptionError
from minigraph.graph.shapes import MAX_AXES as _MAX_AXES

__array_api_version__ = "2024.12"
float16, float32, float64, int32, int64, bool = _dtypes.ALL
newaxis, empty = None, zeros


class __array_namespace_info__:
    def capabilities(self) -> dict[str, _typing.Any]:
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": _MAX_AXES}

    def default_device(self) -> _device.Device:
        return _device.current_device() or _device.cpu()

    def devices(self) -> list[_device.Device]:
        return [self.default_device()]

    def default_dtypes(self, *, device: _typing.Any = None) -> dict[str, _dtypes.Dtype]:
        return {"real floating": float32, "integral": int32, "indexing": int64}

    def dtypes(self, *, device: _typing.Any = None, kind: _typing.Any = None) -> dict[str, _dtypes.Dtype]:
        return {x.name: x for x in _dtypes.ALL if x != float16 and (kind is None or isdtype(x, kind))}


def _namespace(version: str | None) -> _typing.Any:
    if version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
        raise _OptionError(f"minigraph has the Array API up to 2024.12, but was asked for {version!r}")
    return _sys.modules[__name__]


def __getattr__(name: str) -> _typing.Any:
    by_values = name == "nonzero" or name.startswith("unique_")
    reason = ", since the shape of its result would depend on values" if by_values else ""
    raise AttributeError(f"minigraph's array namespace has no {name!r}{reason}")
