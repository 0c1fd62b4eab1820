"""The end of a walkthrough: its gradients beside finite differences in float64."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array, float_limits
from minigraph.graph.errors import NumericsError
from minigraph.graph.node import Node
from minigraph.transforms.gradient_check import differences, first_agreeing, in_float64
from minigraph.viz.subject import Feeds, Probe

EACH_ELEMENT = 12  # a larger gradient is compared along one random direction
EACH_NODE = 8  # more nodes are first nudged all at once, since each nudge runs the whole graph


class Comparison(NamedTuple):
    symbolic: Array
    numeric: Array
    projected: bool  # whether both are slopes along a random direction
    agrees: bool


def compare_together(output: Node, wrt: Sequence[Node], gradients: Sequence[Array], feeds: Feeds) -> Comparison:
    """Along one random direction through all the nodes."""
    wide, nudges = in_float64(output, wrt)
    random, probe = np.random.default_rng(0), Probe([wide], stabilize=True)
    directions = [random.normal(size=gradient.shape) for gradient in gradients]
    terms = np.concatenate([(gradient * each).ravel() for gradient, each in zip(gradients, directions)])

    def compute(distance: Feeds) -> Array:
        return _value(probe, {**feeds, **{x: distance[output] * each for x, each in zip(nudges, directions)}})

    with np.errstate(all="ignore"):
        precision = max(float(float_limits(gradient.dtype).eps) for gradient in gradients)
        allowed = float(np.nan_to_num(max(precision**0.5, 1e-6) * np.linalg.norm(terms), posinf=0))
        (numeric,), agrees = first_agreeing(differences(compute, {}, output, [np.ones(())]), terms.sum()[None], allowed)
    return Comparison(np.array(terms.sum()), np.array(numeric), True, agrees)


def _value(probe: Probe, feeds: Feeds) -> Array:
    try:
        return probe(feeds)[0]
    except NumericsError:  # the step left the function's domain
        return np.array(np.nan)


def compare(output: Node, wrt: Sequence[Node], gradients: Sequence[Array], feeds: Feeds) -> list[Comparison]:
    """The differences are taken of the stable form, so they stay right where the graph as written overflows."""
    wide, nudges = in_float64(output, wrt)
    probe = Probe([wide], stabilize=True)
    at_rest = {**feeds, **{nudge: np.zeros(gradient.shape) for nudge, gradient in zip(nudges, gradients)}}
    largest = max(min(_largest(probe(at_rest)[0]), 1), *map(_largest, gradients))
    random = np.random.default_rng(0)

    compute = partial(_value, probe)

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
        precision = float(float_limits(gradient.dtype).eps)
        allowed = max(precision**0.5, 1e-6) * scale + precision * largest
        if not np.isfinite(allowed):  # an infinite gradient would allow anything
            allowed = 0
        numeric, agrees = first_agreeing(differences(compute, at_rest, nudge, directions), symbolic.ravel(), allowed)
        return Comparison(symbolic, numeric.reshape(symbolic.shape), projected, agrees)

    with np.errstate(all="ignore"):
        return [comparison(nudge, gradient) for nudge, gradient in zip(nudges, gradients)]


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
