"""Memory for results, which belong to the caller."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from minigraph.compiler.plan import Tensor
from minigraph.graph.array import NDArray
from minigraph.graph.dtypes import Array

RECYCLED_FROM = 16_384  # bytes; for less, fresh memory is as fast
KEPT = 3


class ResultMemory:
    """Fresh pages cost more than the arithmetic that fills them. So a block is used again once the caller has
    dropped the result and every view of it, all of which refer to the block.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.varies = tensor, type(tensor.nbytes) is not int
        self.blocks: list[tuple[Array, int]] = [(np.empty(0), 0)]
        self.unused = sys.getrefcount(self.blocks[0][0])

    def maker(self) -> Callable[[], Array]:
        """For the sizes that are bound now."""
        sizes, dtype = tuple(map(int, self.tensor.sizes)), self.tensor.buffer.dtype
        needed = math.prod(sizes) * dtype.itemsize
        if needed < RECYCLED_FROM:
            return partial(NDArray, sizes, dtype)
        blocks, unused = self.blocks, self.unused
        blocks[:] = [block for block in blocks if needed + 64 <= block[0].size <= 2 * needed]

        def make() -> Array:
            for block in blocks:
                if sys.getrefcount(block[0]) == unused:
                    break
            else:
                memory = np.empty(needed + needed // 4 * self.varies + 64, np.uint8)  # the next may be a little larger
                block = (memory, -memory.ctypes.data % 64)
                blocks[:] = [*blocks[1 - KEPT :], block]
            return NDArray(sizes, dtype, block[0], block[1])

        return make
