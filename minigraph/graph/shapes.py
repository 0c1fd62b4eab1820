"""Arithmetic on shapes whose sizes may be unknown (None)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigraph.graph.errors import ShapeError, check_integer
from minigraph.graph.sizes import Varying

Shape: TypeAlias = tuple[int | None, ...]
Sizes: TypeAlias = tuple[int, ...]  # a shape with every size known
Axes: TypeAlias = int | Sequence[int] | None
MAX_AXES = 32 if np.__version__.startswith("1.") else 64  # NumPy's limit


def as_shape(shape: Any) -> Shape:
    """A shape as users write it: an integer, or a sequence of integers and Nones."""
    sizes = shape if isinstance(shape, Iterable) else [shape]
    return check_limits(tuple(None if size is None else check_integer("a size", size, 0) for size in sizes))


def check_limits(shape: Shape) -> Shape:
    if len(shape) > MAX_AXES:
        raise ShapeError(f"an array can have at most {MAX_AXES} axes, but this one would have {len(shape)}")
    if any(type(size) is int and size >= 2**63 for size in shape):
        raise ShapeError(f"a size must be below 2⁶³, but the shape is {shape}")
    return shape


def is_concrete(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


def product(sizes: Iterable[int | None]) -> int | None:
    total = 1
    for size in sizes:
        if size is None:
            return None
        total = total * size
    return total


def same_size(a: int | None, b: int | None, what: str) -> int | None:
    """Check that two sizes can be equal, and return the one that says more."""
    if a is not None and b is not None and a != b:
        raise ShapeError(f"{what} must be equal, but are {a} and {b}")
    return b if a is None or (isinstance(a, Varying) and type(b) is int) else a


def same_shape(a: Shape, b: Shape, what: str) -> Shape:
    if len(a) != len(b) or any(None not in pair and pair[0] != pair[1] for pair in zip(a, b)):
        raise ShapeError(f"{what} must have the same shape, but have {a} and {b}")
    return tuple(same_size(m, n, what) for m, n in zip(a, b))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule: align to the right, and let sizes of 1 stretch."""
    result: list[int | None] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            so_far = result[axis]
            if size == 1:
                continue
            if so_far not in (1, None) and size not in (so_far, None):
                raise ShapeError(f"cannot broadcast {' with '.join(map(str, shapes))}")
            result[axis] = size if so_far == 1 else same_size(so_far, size, "sizes")
    return tuple(result)


def might_stretch(shape: Shape | None, partners: Iterable[Shape | None]) -> bool:
    """Whether broadcasting with the partners might stretch a shape, as far as the sizes known now can tell."""
    for partner in partners:
        if partner != () and (shape is None or partner is None or len(partner) > len(shape)):
            return True
        if any(mine in (1, None) and theirs != 1 for mine, theirs in zip((shape or ())[::-1], (partner or ())[::-1])):
            return True
    return False


def check_stretches(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target))
    if len(shape) > len(target) or any(m not in (1, n, None) and n is not None for m, n in pairs):
        raise ShapeError(f"cannot broadcast {shape} to {target}")


def check_rank(shape: Shape, rank: int, what: str) -> None:
    if len(shape) != rank:
        raise ShapeError(f"{what} must have {rank} axes, but has shape {shape}")


def as_axes(axis: Axes) -> tuple[int, ...] | None:
    if axis is None:
        return None
    return tuple(check_integer("axis", each) for each in (axis if isinstance(axis, Iterable) else [axis]))


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def normal_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted, non-negative axes; None means all."""
    if axes is None:
        return tuple(range(rank))
    normal = {normal_axis(axis, rank) for axis in axes}
    if len(normal) < len(axes):
        raise ShapeError(f"an axis is repeated in {tuple(axes)}")
    return tuple(sorted(normal))


def replaced(shape: tuple[Any, ...], axis: int, *sizes: int | None) -> tuple[Any, ...]:
    """`shape` with any number of sizes in the place of one axis."""
    axis = normal_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def c_strides(sizes: Sizes) -> Sizes:
    """The steps, in elements, between neighbours along each axis of a C-order array."""
    strides = [1] * len(sizes)
    for axis in range(len(sizes) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * sizes[axis]
    return tuple(strides)
