"""Linear algebra on the last two axes, with NumPy's names. The axes before them are a batch."""

from typing import Any

from minigraph.graph.node import Node
from minigraph.graph.operators import answers
from minigraph.ops import rearranging
from minigraph.ops.linalg import cholesky, eigh, inv, slogdet, solve, solve_triangular
from minigraph.ops.norms import norm
from minigraph.ops.rearranging import diag

__all__ = ["cholesky", "diag", "diagonal", "eigh", "inv", "norm", "slogdet", "solve", "solve_triangular", "trace"]


def diagonal(x: Any, offset: int = 0) -> Node:
    return rearranging.diagonal(x, offset, -2, -1)


def trace(x: Any, offset: int = 0) -> Node:
    return rearranging.trace(x, offset, -2, -1)


answers(**{f"linalg.{name}": globals()[name] for name in __all__})
