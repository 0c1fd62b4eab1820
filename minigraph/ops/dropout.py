"""Dropout, from a generator that is a pure function of a position and a counter."""

from __future__ import annotations  # or they would load numpy.random

import math
from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT32, INT64, Array, Dtype
from minigraph.graph.errors import check_number
from minigraph.graph.leaves import Training
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape
from minigraph.graph.variable import Initializer, Variable
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import Elementwise, promote, widen
from minigraph.ops.logic import where
from minigraph.ops.size import Iota


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> np.uint32(16)))


class RandomBits(Elementwise):
    """24 bits for each position x and counter y, the same on every backend."""

    kernel = "mg_random_bits(x, y)"
    keeps_integers = True

    @staticmethod
    def numpy(position: Array, counter: Array) -> Array:
        low, high = counter.astype(np.uint32), (counter >> 32).astype(np.uint32)
        key = _mix(low ^ _mix(high))
        bits = _mix(position.astype(np.uint32) ^ key) + _mix(key + high)
        return _mix(bits + (position >> 32).astype(np.uint32)) >> np.uint32(8)

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT32


def _first_count(generator: np.random.Generator, sizes: Shape) -> Any:
    return generator.integers(2**62)


def new_counter(name: str) -> Variable:
    counter = Variable(name, None, Initializer((), _first_count), False, INT64)
    counter._only_for_training = counter._is_random_counter = True
    return counter


class RandomOp(Composite):
    """Its second input is a counter, which starts at a number drawn from the seed, and goes up by one in each step."""

    def __init__(self, x: Node, counter_name: str, *others: Node) -> None:
        self.counter = new_counter(counter_name)
        super().__init__(x, self.counter, *others)
        self.state_variables = (self.counter,)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def moved_state(self, *values: Node) -> list[Node]:
        return [values[0] + 1]


def random_bits(like: Node, counter: Node, stream: int = 0) -> Node:
    """24 bits for each element. The streams of one counter are independent."""
    position: Node = Iota(like.known_shape, INT64)
    if counter.ndim == 1:  # for a shard, it comes with the number of elements that lower ranks hold
        counter, position = counter[0], position + counter[1]
    return RandomBits(position, counter ^ (stream << 56) if stream else counter)


class Dropout(RandomOp):
    """It draws, and its counter moves, only in training."""

    setting_names = ("rate",)

    def __init__(self, x: Any, rate: float) -> None:
        super().__init__(promote(x)[0], "dropout_counter", Training())
        self.rate = check_number("rate", rate, 0, 1)

    def expand(self, x: Node, counter: Node, training: Node) -> Node:
        kept = random_bits(x, counter) >= math.ceil(self.rate * 2**24)
        dropped = where(kept, widen(x) * (1 / (1 - self.rate) if self.rate < 1 else 0), 0)
        return where(training, dropped.astype(x.dtype), x)


def counter_at(counter: Node, position: Node) -> Node:
    """The counter for one step of a loop, or one sample of a vmap. The product wraps, and spreads them apart."""
    return counter * 0x2545F4914F6CDD1D + position


def dropout(x: Any, rate: float) -> Node:
    """In training, zeroes each element with probability `rate`, and scales the others by 1/(1 − rate)."""
    return Dropout(x, rate)
