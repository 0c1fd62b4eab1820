"""Memory for results, which belong to the caller."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from minigraph.compiler.plan import Tensor
from minigraph.graph.array import NDArray
from minigraph.graph.dtypes import Array

RECYCLED_FROM = 16_384  # bytes; for less, fresh memory is as fast
KEPT = 3


def result_maker(tensor: Tensor) -> Callable[[], Array]:
    sizes, buffer = tuple(map(int, tensor.sizes)), tensor.buffer
    if buffer.nbytes < RECYCLED_FROM:
        return partial(NDArray, sizes, buffer.dtype)

    # Fresh pages cost more than the arithmetic that fills them. So a block is used again once the caller has
    # dropped the result and every view of it, all of which refer to the block.
    blocks: list[tuple[Array, int]] = [(np.empty(0), 0)]
    unused = sys.getrefcount(blocks[0][0])
    blocks.clear()

    def make() -> Array:
        for block in blocks:
            if sys.getrefcount(block[0]) == unused:
                break
        else:
            memory = np.empty(buffer.nbytes + 64, np.uint8)
            block = (memory, -memory.ctypes.data % 64)
            blocks[:] = [*blocks[1 - KEPT :], block]
        return NDArray(sizes, buffer.dtype, block[0], block[1])

    return make
