"""Variables with their first values. A value is drawn when it is first needed, from the executor's seed.

Each `Gen*` function takes a distribution's arguments, and returns a function of the shape, for layers.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array
from minigraph.graph.errors import ShapeError, check_number
from minigraph.graph.hetu_calls import left_out
from minigraph.graph.shapes import Sizes, as_shape
from minigraph.graph.variable import Initializer, Variable

# fmt: off
__all__ = [
    "GenConstant",
    "GenEmpty",
    "GenHeNormal",
    "GenHeUniform",
    "GenLecunNormal",
    "GenLecunUniform",
    "GenNormal",
    "GenOnes",
    "GenTruncatedNormal",
    "GenUniform",
    "GenXavierNormal",
    "GenXavierUniform",
    "GenZeros",
    "Initializer",
    "constant",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "nulls",
    "ones",
    "random_normal",
    "random_uniform",
    "truncated_normal",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]
# fmt: on

Maker = Callable[..., Variable]


def _sizes(shape: Any) -> Sizes:
    sizes = as_shape(shape)
    if None in sizes:
        raise ShapeError(f"a variable needs every size, but got shape {sizes}")
    return tuple(size or 0 for size in sizes)


def constant(
    shape: Any,
    fill_value: float = 0.0,
    name: str | None = None,
    trainable: bool = True,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Variable:
    recipe = Initializer(_sizes(shape), lambda generator, sizes: fill_value, is_random=False)
    return Variable(name or "constant", None, recipe, trainable, dtype, ctx)


def zeros(
    shape: Any,
    name: str | None = None,
    trainable: bool = True,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Variable:
    return constant(shape, 0, name or "zeros", trainable, dtype, ctx)


def ones(
    shape: Any,
    name: str | None = None,
    trainable: bool = True,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Variable:
    return constant(shape, 1, name or "ones", trainable, dtype, ctx)


def random_uniform(
    shape: Any,
    minval: float = -1.0,
    maxval: float = 1.0,
    name: str | None = None,
    trainable: bool = True,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Variable:
    low = check_number("minval", minval)
    high = check_number("maxval", maxval, low)
    recipe = Initializer(_sizes(shape), lambda generator, sizes: generator.uniform(low, high, sizes))
    return Variable(name or "random_uniform", None, recipe, trainable, dtype, ctx)


def random_normal(
    shape: Any,
    mean: float = 0.0,
    stddev: float = 1.0,
    name: str | None = None,
    trainable: bool = True,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Variable:
    mean, stddev = check_number("mean", mean), check_number("stddev", stddev, 0)
    recipe = Initializer(_sizes(shape), lambda generator, sizes: generator.normal(mean, stddev, sizes))
    return Variable(name or "random_normal", None, recipe, trainable, dtype, ctx)


def truncated_normal(
    shape: Any,
    mean: float = 0.0,
    stddev: float = 1.0,
    name: str | None = None,
    trainable: bool = True,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Variable:
    """Normal, with whatever falls beyond two standard deviations drawn again."""
    mean, stddev = check_number("mean", mean), check_number("stddev", stddev, 0)

    def draw(generator: np.random.Generator, sizes: Sizes) -> Array:
        values = generator.standard_normal(sizes)
        while (outside := np.abs(values) > 2).any():
            values[outside] = generator.standard_normal(outside.sum())
        return mean + stddev * values

    return Variable(name or "truncated_normal", None, Initializer(_sizes(shape), draw), trainable, dtype, ctx)


def _fans(sizes: Sizes) -> tuple[int, int]:
    """How many inputs each output has, and the reverse, for an (in, out) matrix or an (out, in, ...) filter."""
    if len(sizes) < 2:
        raise ShapeError(f"an initializer that scales by fan-in needs a matrix or a filter, but got shape {sizes}")
    area = math.prod(sizes[2:])
    return (sizes[0], sizes[1]) if len(sizes) == 2 else (sizes[1] * area, sizes[0] * area)


def _scaled(default_name: str, gain: float, by_both_fans: bool = False) -> Maker:
    def make(
        shape: Any,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = np.float32,
        ctx: Device | None = None,
    ) -> Variable:
        fan_in, fan_out = _fans(_sizes(shape))
        stddev = math.sqrt(gain / max((fan_in + fan_out) / 2 if by_both_fans else fan_in, 1))
        options = (name or default_name, trainable, dtype, ctx)
        if default_name.endswith("normal"):
            return random_normal(shape, 0, stddev, *options)
        return random_uniform(shape, -math.sqrt(3) * stddev, math.sqrt(3) * stddev, *options)

    make.__name__ = make.__qualname__ = default_name
    make.__doc__ = f"Mean 0 and variance {gain} / {'the mean of fan-in and fan-out' if by_both_fans else 'fan-in'}."
    return make


xavier_normal = _scaled("xavier_normal", 1, by_both_fans=True)
xavier_uniform = _scaled("xavier_uniform", 1, by_both_fans=True)
he_normal, he_uniform = _scaled("he_normal", 2), _scaled("he_uniform", 2)
lecun_normal, lecun_uniform = _scaled("lecun_normal", 1), _scaled("lecun_uniform", 1)


def _with_arguments(make: Maker, *arguments: float) -> Maker:
    def with_shape(
        shape: Any,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = np.float32,
        ctx: Device | None = None,
    ) -> Variable:
        return make(shape, *arguments, name, trainable, dtype, ctx)

    return with_shape


def GenConstant(fill_value: float = 0.0) -> Maker:
    return _with_arguments(constant, fill_value)


def GenUniform(minval: float = -1.0, maxval: float = 1.0) -> Maker:
    return _with_arguments(random_uniform, minval, maxval)


def GenNormal(mean: float = 0.0, stddev: float = 1.0) -> Maker:
    return _with_arguments(random_normal, mean, stddev)


def GenTruncatedNormal(mean: float = 0.0, stddev: float = 1.0) -> Maker:
    return _with_arguments(truncated_normal, mean, stddev)


def GenZeros() -> Maker:
    return zeros


def GenOnes() -> Maker:
    return ones


def GenXavierNormal() -> Maker:
    return xavier_normal


def GenXavierUniform() -> Maker:
    return xavier_uniform


def GenHeNormal() -> Maker:
    return he_normal


def GenHeUniform() -> Maker:
    return he_uniform


def GenLecunNormal() -> Maker:
    return lecun_normal


def GenLecunUniform() -> Maker:
    return lecun_uniform


nulls, GenEmpty = zeros, GenZeros  # Hetu leaves these as it finds the memory, to be loaded later


if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(
        __name__,
        {
            "general_xavier_normal general_xavier_uniform GenGeneralXavierNormal GenGeneralXavierUniform": (
                "give random_normal a stddev, or random_uniform a limit, of √(gain / fan)"
            ),
            "reversed_truncated_normal GenReversedTruncatedNormal": "pass values from NumPy to Variable",
        },
    )
