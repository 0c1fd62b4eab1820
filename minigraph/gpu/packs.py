"""Which arrays a thread can load and store 128 bits at a time. Such a run of neighbouring elements is a pack.

Nothing here reads the value of a size that varies, so the answers hold for every batch and length.
"""

import math
from typing import NamedTuple

from minigraph.compiler.kernel import Access, Kernel
from minigraph.graph.shapes import Sizes, c_strides
from minigraph.graph.sizes import Varying, is_multiple

RAGGED_FROM = 64  # elements; a shorter line would be mostly ends


class Packs(NamedTuple):
    """How a kernel's innermost loops, which are the columns or else the rows, are cut up."""

    size: int = 1
    is_ragged: bool = False  # packs run on across axes, and those at the two ends may be partly outside

    def suit(self, kernel: Kernel, access: Access) -> bool:
        """Whether the elements of each pack are neighbours in that array."""
        line, strides = _line(kernel), access.column_strides or access.row_strides
        wanted = zip(strides, c_strides(line)) if self.is_ragged else [(strides[-1], 1)]
        return self.size > 1 and access.buffer is not None and all(_is_same(a, b) for a, b in wanted)

    def are_aligned(self, access: Access) -> bool:
        """Whether that is known beforehand. Whole buffers start on 16 bytes."""
        outer = (*access.row_strides, *access.column_strides)[:-1]
        is_regular = not self.is_ragged and all(is_multiple(n, self.size) for n in (*outer, access.offset))
        return is_regular and access.buffer is not None and access.buffer.starts_on(self.size)


def choose_packs(kernel: Kernel, for_any_size: bool = False) -> Packs:
    """As many elements as make 128 bits of the narrowest float."""
    line = _line(kernel)
    sizes = [x.buffer.dtype.itemsize for x in kernel.accesses if x.buffer is not None and Packs(2).suit(kernel, x)]
    widest = 16 // min((size for size in sizes if size > 1), default=4)
    even = [Packs(size) for size in (8, 4, 2) if size <= widest and is_multiple(line[-1], size)]
    is_long = for_any_size or isinstance(math.prod(line), Varying) or math.prod(line) >= RAGGED_FROM
    fits = bool(even) and even[0].size == widest and not (for_any_size and len(line) == 1)
    choices = even if fits or not is_long else [Packs(widest, True), *even]
    return next((x for x in choices if any(x.suit(kernel, access) for access in kernel.accesses)), Packs())


def _line(kernel: Kernel) -> Sizes:
    return kernel.columns or kernel.rows


def _is_same(a: int, b: int) -> bool:
    return a is b if isinstance(a, Varying) or isinstance(b, Varying) else a == b
