"""Random arrays, drawn anew at each run. A shape may hold nodes made from `size`."""

import math
from typing import Any

from minigraph.graph.dtypes import INT64, as_dtype, float_limits, is_float
from minigraph.graph.errors import DtypeError, NumericsError, OptionError
from minigraph.graph.leaves import literal
from minigraph.graph.node import Node, describe
from minigraph.ops.arithmetic import minimum
from minigraph.ops.broadcast import BroadcastLike, zeros_like
from minigraph.ops.checks import Check, checked_indices
from minigraph.ops.creation import zeros
from minigraph.ops.dropout import RandomOp, random_bits
from minigraph.ops.elementwise import astype, promote, stop_gradient, widen
from minigraph.ops.logic import equal, where
from minigraph.ops.reductions import argmax
from minigraph.ops.softmax import Exponentials
from minigraph.ops.transcendental import log, log1p, sqrt
from minigraph.ops.trigonometry import cos


class Draw(RandomOp):
    """Random numbers in the shape and dtype of its first input."""

    setting_names = ()

    def __init__(self, like: Node) -> None:
        super().__init__(like, "random_counter")
        self.counter._moves_in_inference = True

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None, None]


def _between_0_and_1(like: Node, counter: Node, stream: int = 0) -> Node:
    """48 bits, so that small values are as finely spaced as a float allows. Neither end is ever reached."""
    coarse, fine = (random_bits(like, counter, 2 * stream + i).astype(widen(like).dtype) for i in range(2))
    return minimum((coarse + (fine + 0.5) * 2**-24) * 2**-24, 1 - float(float_limits(coarse.dtype).epsneg))


class Uniform(Draw):
    def expand(self, like: Node, counter: Node) -> Node:
        return _between_0_and_1(like, counter).astype(like.dtype)


class Normal(Draw):
    def expand(self, like: Node, counter: Node) -> Node:
        """The method of Box and Muller."""
        u, v = (_between_0_and_1(like, counter, stream) for stream in range(2))
        return (sqrt(-2 * log(u)) * cos(2 * math.pi * v)).astype(like.dtype)


class Gumbel(Draw):
    def expand(self, like: Node, counter: Node) -> Node:
        """−log(−log(1 − u)). With 1 − u, the finely spaced values become the long tail."""
        return (-log(-log1p(-_between_0_and_1(like, counter)))).astype(like.dtype)


class RandomInteger(Draw):
    """62 bits."""

    def expand(self, like: Node, counter: Node) -> Node:
        low, middle, high = (random_bits(like, counter, stream).astype(INT64) for stream in range(3))
        return low | middle << 24 | (high >> 10) << 48


class IsChance(Check):
    numpy = staticmethod(lambda x: (x >= 0) & (x <= 1))
    kernel = "(x >= 0) & (x <= 1)"

    def refusal(self, at: tuple[int, ...], value: Any) -> Exception:
        return NumericsError(f"{describe(self)}: expected probabilities in [0, 1], but got {value} at position {at}")


class HasChoice(Check):
    """x is the sum of a row's exponentials, after its largest logit was taken off."""

    numpy = staticmethod(lambda x: x > 0)
    kernel = "x > 0"

    def refusal(self, at: tuple[int, ...], value: Any) -> Exception:
        return NumericsError(f"{describe(self)}: the logits at position {at} hold a NaN, or nothing but -inf")


def _floats(shape: Any, dtype: Any) -> Node:
    if not is_float(as_dtype(dtype)):
        raise DtypeError(f"this distribution needs a float dtype, but got {as_dtype(dtype)}: use randint")
    return zeros(shape, dtype)


def normal(shape: Any = (), *, dtype: Any = "float32") -> Node:
    """Mean 0 and variance 1."""
    return Normal(_floats(shape, dtype))


def uniform(shape: Any = (), low: Any = 0, high: Any = 1, *, dtype: Any = "float32") -> Node:
    """From low up to, but without, high. Gradients reach both."""
    like = _floats(shape, dtype)
    low, high = (BroadcastLike(astype(end, like.dtype), like) for end in (low, high))
    values = (widen(low) + (widen(high) - widen(low)) * Uniform(widen(like))).astype(like.dtype)
    return where(equal(values, high), low, values)  # which only rounding brings about


def gumbel(shape: Any = (), *, dtype: Any = "float32") -> Node:
    return Gumbel(_floats(shape, dtype))


def bernoulli(p: Any) -> Node:
    """1 with probability p, and otherwise 0, in the shape and dtype of p."""
    (p,) = promote(p)
    return astype(IsChance(p) & (Uniform(zeros_like(widen(p))) < p), p.dtype)


def randint(shape: Any, low: Any, high: Any) -> Node:
    """Integers from low up to, but without, high."""
    low, high = promote(low, high, keep_integers=True)
    if is_float(low.dtype):
        raise DtypeError(f"the ends of randint must be integers, but are {low.dtype}")
    first, last = literal(low), literal(high)
    if first is not None and last is not None and first >= last:
        raise OptionError(f"randint needs low < high, but got {first} and {last}")
    like = zeros(shape, INT64)
    width = checked_indices(high.astype(INT64) - low, 1, 2**62, "the width high - low,")
    return astype(low + RandomInteger(like) % BroadcastLike(width, like), low.dtype)


def categorical(logits: Any, axis: int = -1) -> Node:
    """An index along an axis, with the probabilities softmax(logits)."""
    parts = Exponentials.of(widen(stop_gradient(promote(logits)[0])), axis)
    chosen = argmax(parts.shifted + Gumbel(zeros_like(parts.shifted)), axis)
    return where(HasChoice(parts.values.sum(axis)), chosen, 0)
