"""The end of a walkthrough: its gradients beside finite differences in float64."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import NumericsError
from minigraph.graph.node import Node
from minigraph.transforms.gradient_check import STEPS, in_float64
from minigraph.viz.subject import Feeds, Probe

EACH_ELEMENT = 12  # a larger gradient is compared along one random direction


class Comparison(NamedTuple):
    symbolic: Array
    numeric: Array
    projected: bool  # whether both are slopes along a random direction
    agrees: bool


def compare(output: Node, wrt: Sequence[Node], gradients: Sequence[Array], feeds: Feeds) -> list[Comparison]:
    """The differences are taken of the stable form, so they stay right where the graph as written overflows."""
    wide, nudges = in_float64(output, wrt)
    probe = Probe([wide], stabilize=True)
    at_rest = {**feeds, **{nudge: np.zeros(gradient.shape) for nudge, gradient in zip(nudges, gradients)}}
    largest = max(min(_largest(probe(at_rest)[0]), 1), *map(_largest, gradients))
    random = np.random.default_rng(0)

    def slope(nudge: Node, direction: Array, step: float) -> tuple[float, float]:
        """The central difference, and how much of it may be rounding error."""
        try:
            above, below = (probe({**at_rest, nudge: sign * step * direction})[0] for sign in (1, -1))
        except NumericsError:  # the step left the function's domain
            return np.nan, 0
        return float(np.sum(above - below)) / (2 * step), 1e-15 * float(np.sum(abs(above) + abs(below))) / step

    def comparison(nudge: Node, gradient: Array) -> Comparison:
        projected = gradient.size > EACH_ELEMENT
        if projected:
            direction = random.normal(size=gradient.shape)
            directions = [direction / np.linalg.norm(direction)]
            terms = gradient * directions[0]
            symbolic, scale = np.array(terms.sum()), np.linalg.norm(terms)
        else:
            directions = list(np.eye(gradient.size).reshape(gradient.size, *gradient.shape))
            symbolic, scale = gradient, np.abs(gradient).max(initial=0).astype(np.float64)
        # A gradient that should be 0 is left with the rounding errors of larger numbers.
        precision = float(np.finfo(gradient.dtype).eps)
        allowed = max(precision**0.5, 1e-6) * scale + precision * largest
        attempts = []
        for step in STEPS:
            slopes = np.array([slope(nudge, direction, step) for direction in directions]).reshape(-1, 2)
            numeric, noise = (column.reshape(symbolic.shape) for column in slopes.T)
            error = np.abs(symbolic - numeric)
            agrees = bool(np.all(np.isfinite(error) & (error <= allowed + noise)))
            attempts.append(Comparison(symbolic, numeric, projected, agrees))
            if agrees:
                return attempts[-1]
        return attempts[0]

    with np.errstate(all="ignore"):
        return [comparison(nudge, gradient) for nudge, gradient in zip(nudges, gradients)]


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
