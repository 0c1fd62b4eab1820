"""A loss as a function of one flat vector, for optimizers from outside, such as SciPy's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigraph.graph.dtypes import FLOAT64, Array, convert, is_float
from minigraph.graph.errors import DtypeError, ShapeError
from minigraph.graph.node import Node, describe
from minigraph.graph.signals import uninterrupted
from minigraph.runtime.checkpoint_parts import given_variables
from minigraph.runtime.executor import Executor
from minigraph.transforms.gradients import gradients


class FlatFunction:
    """`f(x)` is the loss and its gradient where the variables, laid end to end, are x. It leaves them as they were."""

    def __init__(self, loss: Node, variables: Any, feed_dict: Mapping[Any, Any] | None, **options: Any) -> None:
        if not isinstance(loss, Node):
            raise DtypeError(f"as_function takes a node, but got a {type(loss).__name__}")
        _check_scalar(loss, loss.shape or ())
        self._variables = list(dict.fromkeys(given_variables(variables, trainable=True).values()))
        for variable in self._variables:
            if not is_float(variable.dtype):
                raise DtypeError(f"an optimizer can only move float variables, but got {variable!r}")
        self._loss, self._feed_dict = loss, feed_dict
        self._executor = Executor([loss, *gradients(loss, self._variables)], **options)

    @property
    def x0(self) -> Array:
        """The variables' present values."""
        with self._executor._lock.held():
            return _flat([variable.value for variable in self._variables])

    def assign(self, x: Any) -> None:
        """Give the variables these values, as to keep a result."""
        x, ends = convert(x, FLOAT64), np.cumsum([math.prod(variable.known_shape) for variable in self._variables])
        if x.shape != (ends[-1],):
            raise ShapeError(f"the variables hold {ends[-1]} numbers, so x needs shape ({ends[-1]},), not {x.shape}")
        with self._executor._lock.held(), uninterrupted():
            for variable, part in zip(self._variables, np.split(x, ends[:-1])):
                variable.assign(part.reshape(variable.known_shape))

    def __call__(self, x: Any) -> tuple[float, Array]:
        with self._executor._lock.held():
            before = self.x0
            try:
                self.assign(x)
                value, *slopes = self._executor.run(feed_dict=self._feed_dict, convert_to_numpy_ret_vals=True)
            finally:
                self.assign(before)
        _check_scalar(self._loss, value.shape)
        return float(value.item()), _flat(slopes)


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([array.astype(FLOAT64).ravel() for array in arrays])


def _check_scalar(loss: Node, shape: tuple[int | None, ...]) -> None:
    if any(size not in (1, None) for size in shape):
        raise ShapeError(f"the loss must be one number, but {describe(loss)} has shape {shape}")


def as_function(loss: Node, variables: Any, feed_dict: Mapping[Any, Any] | None = None, **options: Any) -> FlatFunction:
    """For `scipy.optimize.minimize(f, f.x0, jac=True)`, and then `f.assign(result.x)`. Options go to its Executor."""
    return FlatFunction(loss, variables, feed_dict, **options)
