"""Hetu's spellings of arrays that are made from numbers, or drawn anew at each run."""

import math
from typing import Any

from minigraph import random
from minigraph.graph.dtypes import FLOAT32, INT32
from minigraph.graph.errors import check_number
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.ops.arithmetic import clip, square
from minigraph.ops.broadcast import ones_like, zeros_like
from minigraph.ops.creation import arange, full, full_like
from minigraph.ops.elementwise import promote
from minigraph.ops.transcendental import erf, exp


def oneslike_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, ones_like(node))


def zeroslike_op(node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, zeros_like(node))


def full_op(size: Any, fill_value: float, ctx: Ctx = None) -> Node:
    return on(ctx, full(size, fill_value, FLOAT32))


def full_like_op(node: Any, fill_value: float, ctx: Ctx = None) -> Node:
    """It holds floats, whatever the node holds."""
    return on(ctx, full_like(promote(node)[0], fill_value))


def arange_op(start: float, end: float, step: float = 1.0, ctx: Ctx = None) -> Node:
    return on(ctx, arange(start, end, step, FLOAT32))


def rand_op(size: Any, ctx: Ctx = None) -> Node:
    return on(ctx, random.uniform(size))


def uniform_sample_op(shape: Any, low: float, high: float, ctx: Ctx = None) -> Node:
    return on(ctx, random.uniform(shape, low, high))


def normal_sample_op(shape: Any, mean: float, stddev: float, ctx: Ctx = None) -> Node:
    return on(ctx, mean + check_number("stddev", stddev, 0) * random.normal(shape))


def truncated_normal_sample_op(shape: Any, mean: float, stddev: float, ctx: Ctx = None) -> Node:
    """Within two standard deviations. It is √2·z, where erf(z) is uniform."""
    limit, half_root_pi = math.erf(math.sqrt(2)), math.sqrt(math.pi) / 2
    wanted = random.uniform(shape, -limit, limit)
    z = wanted * half_root_pi
    for _ in range(5):  # Newton's method, which reaches float32's precision in as many steps
        z = z + (wanted - erf(z)) * half_root_pi * exp(square(z))
    return on(ctx, mean + check_number("stddev", stddev, 0) * clip(math.sqrt(2) * z, -2, 2))


def gumbel_sample_op(shape: Any, ctx: Ctx = None) -> Node:
    return on(ctx, random.gumbel(shape))


def randint_sample_op(shape: Any, low: int, high: int, ctx: Ctx = None) -> Node:
    return on(ctx, random.randint(shape, low, high).astype(INT32))
