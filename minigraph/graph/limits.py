"""Refusing what cannot fit in memory, before any of it is allocated."""

import math
import os
from collections.abc import Iterable
from functools import cache

from minigraph.graph.errors import OutOfMemoryError
from minigraph.graph.node import Node, describe
from minigraph.graph.sizes import now


def byte_count(node: Node) -> int:
    return math.prod(node.known_shape) * node.dtype.itemsize


@cache
def physical_memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return math.inf


def check_countable(nodes: Iterable[Node]) -> None:
    """An array that is never stored must still be counted through, with 64-bit integers."""
    check_fits(node for node in nodes if math.prod(map(now, node.known_shape)) >= 2**63)


def check_fits(
    nodes: Iterable[Node], total: int = 0, capacity: float | None = None, place: str = "this machine"
) -> None:
    """`nodes` will each be stored whole, and `total` bytes will be needed at once."""
    capacity = physical_memory() if capacity is None else capacity
    largest = max(nodes, key=lambda node: int(byte_count(node)), default=None)
    if largest is not None and max(total, byte_count(largest)) > capacity:
        raise OutOfMemoryError(
            f"out of memory: {max(total, byte_count(largest)) / 2**30:.3g} GiB are needed, and {place} has "
            f"{capacity / 2**30:.3g} GiB. The largest array is {describe(largest)}, of shape {largest.shape} and "
            f"{byte_count(largest) / 2**30:.3g} GiB. Use a smaller batch or model"
        )
