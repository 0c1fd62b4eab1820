"""The array that CPU results and users' ops get."""

from typing import Any

import numpy as np

from minigraph.graph.device import Device, cpu
from minigraph.graph.dtypes import Array


class NDArray(np.ndarray[Any, Any]):
    """A NumPy array that also answers to the calls that a GPU result needs."""

    @property
    def ctx(self) -> Device:
        return cpu()

    def asnumpy(self) -> Array:
        return as_result(np.array(self))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.ndim == 0 and isinstance(key, slice):  # lets `output_val[:] = ...` fill a scalar too
            self.reshape(1)[key] = value
        else:
            super().__setitem__(key, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic on a result gives what it would on a plain array."""
        if array is self:
            return self
        plain = np.asarray(array)
        return plain[()] if plain.ndim == 0 else plain

    def __float__(self) -> float:
        """Also for shape (1,), which Hetu's losses have, and which NumPy no longer converts."""
        return float(self.item()) if self.size == 1 else super().__float__()

    def __round__(self, digits: int | None = None) -> float:
        return round(self.item(), digits)  # type: ignore[no-any-return]


class OneNumber(np.ndarray[Any, Any]):
    """An array such as a loss of shape (1,). Hetu's scripts format it with "%f", also after adding several up."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return self
        plain = np.asarray(array)
        return plain[()] if plain.ndim == 0 else as_result(plain)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def as_result(array: Array) -> Array:
    """What `asnumpy` returns."""
    return array.view(OneNumber) if array.size == 1 and array.ndim else array
