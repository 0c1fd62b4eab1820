"""One row for each op, or combination of options. tests/ops/test_ops.py checks every row in every way.

A row is a name, the op, a NumPy reference (None where the op's own lambda works on arrays), and its inputs.
An input is a shape, for normal numbers, or an `Input`. N in a shape is the batch size, which the tests vary.
"""

from tests.op_table import arrays, basics, losses, networks
from tests.op_table.rows import BATCH, N

__all__ = ["BATCH", "ROWS", "N"]
ROWS = [*basics.ROWS, *arrays.ROWS, *networks.ROWS, *losses.ROWS]
