"""Finding the element at which a gradient is wrong, without one finite difference for every element."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array

TOLERANCE = 1e-5
EACH_ELEMENT = 24  # a larger array is searched by halving

Index = tuple[int, ...]


class Slope(NamedTuple):
    """A finite difference, on each side of a point."""

    left: float
    right: float
    noise: float  # how much of it may be rounding error

    @property
    def central(self) -> float:
        return (self.left + self.right) / 2

    @property
    def has_kink(self) -> bool:
        return abs(self.right - self.left) > 0.01 * max(abs(self.left), abs(self.right), 0.01) + 4 * self.noise

    def fits(self, claimed: float, doubt: float = 0) -> bool:
        error = abs(claimed - self.central)
        return bool(np.isfinite(error)) and error <= TOLERANCE * abs(self.central) + self.noise + doubt


class Slopes:
    """Finite differences of sum(weights · compute(x)), around one x. `at_rest` is compute(x)."""

    def __init__(self, compute: Callable[[Array], Array], x: Array, at_rest: Array, weights: Array) -> None:
        self.compute, self.x, self.at_rest, self.weights = compute, x, at_rest, weights
        self.sizes = np.maximum(np.abs(np.nan_to_num(x)), 1)  # a step must not drown in a large element
        self.direction = np.random.default_rng(0).uniform(-1, 1, x.shape) * self.sizes

    def agree_with(self, gradient: Array) -> bool:
        """Along one random direction, in which a wrong element shows almost surely. So does a kink."""
        claimed = float(np.sum(gradient * self.direction))
        return any(self.along(self.direction, step).fits(claimed) for step in self.steps)

    def mismatches(self, gradient: Array) -> Iterator[tuple[Index, Slope]]:
        """Some elements at which the gradient is not the central difference."""
        for position in self._suspects(gradient):
            index = tuple(map(int, np.unravel_index(position, self.x.shape)))
            if not (slope := self.at(index)).fits(gradient[index]):
                yield index, slope

    def refute(self, claimed: float, index: Index) -> bool:
        """Whether a slope is wrong beyond doubt. At a kink, a jump or a domain's edge, differences prove nothing."""
        long, short = (self.at(index, step) for step in self.steps)
        doubt = abs(long.right - long.left) + 2 * abs(long.central - short.central)
        if not np.isfinite(claimed):  # an infinite slope may be the true one, and NaN may come from a NaN elsewhere
            return bool(np.isfinite(self.at_rest).all()) and doubt <= 0.01 * max(abs(long.central), 1)
        if not np.isfinite(doubt) or long.fits(claimed, doubt):
            return False
        # Hidden rounding needs a far longer step. And one that grew with its element may span whole waves of a sine.
        others = (self.at(index, step).central for step in (2e-3, 1e-5 / self.sizes[index]))
        return not any(abs(claimed - other) < abs(claimed - long.central) / 2 for other in others)

    def at(self, index: Index, step: float | None = None) -> Slope:
        direction = np.zeros(self.x.shape)
        direction[index] = 1
        return self.along(direction, (step or self.steps[0]) * float(self.sizes[index]))

    def along(self, direction: Array, step: float) -> Slope:
        below, above = (self._moved(sign * step * direction) for sign in (-1, 1))
        counts = self.weights != 0
        left, right = (
            float(np.sum(self.weights * change, where=counts)) / step
            for change in (self.at_rest - below, above - self.at_rest)
        )
        # Only the results that changed add their rounding. Terms near 1 may have cancelled in them.
        terms, changed = np.abs(self.weights * self.at_rest), counts & (above != below)
        size = np.sum(terms, where=changed) if changed.any() else np.max(terms, where=counts, initial=0)
        return Slope(left, right, (2e-7 if self.is_coarse else 1e-15) * (1 + float(size)) / step)

    @cached_property
    def is_coarse(self) -> bool:
        """Whether `compute` rounds to float32, although it is given float64."""
        nearby = self._moved(1e-5 * self.direction)
        return np.array_equal(nearby, nearby.astype(np.float32))

    @property
    def steps(self) -> tuple[float, float]:
        return (2e-3, 5e-4) if self.is_coarse else (1e-5, 1e-7)

    def _moved(self, change: Array) -> Array:
        try:
            return self.compute(np.asarray(self.x + change))
        except Exception:  # it ran at x, so the step has left its domain, and there is no slope to measure
            return np.full(self.at_rest.shape, np.nan)

    def _suspects(self, gradient: Array) -> Iterator[int]:
        if self.x.size <= EACH_ELEMENT:
            yield from range(self.x.size)
            return
        yield 0
        yield from map(int, np.flatnonzero(~np.isfinite(gradient))[:1])
        yield self._by_halving(np.nan_to_num(gradient))
        yield from map(int, np.random.default_rng(0).integers(self.x.size, size=6))  # the halving may end at a kink

    def _by_halving(self, gradient: Array) -> int:
        """Always into the half with the larger error."""

        def error(start: int, stop: int) -> float:
            part = np.zeros(self.x.shape)
            part.flat[start:stop] = self.direction.flat[start:stop]
            return self.along(part, self.steps[0]).central - float(np.sum(gradient * part))

        start, stop, whole = 0, self.x.size, error(0, self.x.size)
        while stop - start > 1:
            middle = (start + stop) // 2
            first = error(start, middle)
            start, stop, whole = (
                (start, middle, first) if abs(first) >= abs(whole - first) else (middle, stop, whole - first)
            )
        return start
