"""Conditions on values, which refuse a step if they do not hold everywhere."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT32, Array, first_position, is_float
from minigraph.graph.errors import LabelError
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node, describe
from minigraph.ops.logic import Predicate, where


class Check(Predicate):
    """A kernel only raises a flag. The runtime then calls `compute`, so every backend gives the same error."""

    is_cheap, is_pure = False, True

    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        return [as_node(value) for value in inputs]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        super().compute(input_vals, output_val)
        if not output_val.all():
            at = first_position(~output_val)
            raise self.refusal(at, *(np.broadcast_to(value, output_val.shape)[at] for value in input_vals))

    def refusal(self, at: tuple[int, ...], *values: Any, **unused: Any) -> Exception:
        """The error for the first position that fails, given each input's value there."""
        raise NotImplementedError


class InRange(Check):
    """Unless w excuses it, x is a whole number with y ≤ x < z."""

    numpy = staticmethod(lambda x, y, z, w: w | ((x >= y) & (x < z) & (x == np.floor(x))))
    setting_names = ("kernel", "noun")

    def __init__(self, x: Node, low: int, high: int, excused: Node | bool, noun: str) -> None:
        bound_dtype = INT32 if high < 2**31 else None
        super().__init__(x, constant(low, bound_dtype), constant(high, bound_dtype), excused)
        self.kernel = "w | ((x >= y) & (x < z)" + (" & (x == mg_floor(x)))" if is_float(x.dtype) else ")")
        self.noun = noun

    def refusal(self, at: tuple[int, ...], value: Any, low: int, high: int, excused: bool) -> Exception:
        position = at[0] if len(at) == 1 else at
        return LabelError(
            f"{describe(self)}: {self.noun} {value} at position {position} "
            f"is not a whole number in the range [{low}, {high})"
        )


def checked_indices(x: Node, low: int, high: int, noun: str, excused: Node | None = None) -> Node:
    """x as integers that are safe to index with: 0 stands in wherever the check fails or is excused."""
    safe = InRange(x, low, high, False if excused is None else excused, noun)
    return where(safe if excused is None else safe & ~excused, x, 0).astype("int32" if high < 2**31 else "int64")
