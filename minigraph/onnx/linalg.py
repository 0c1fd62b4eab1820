"""The translation of `linalg.norm`. The rest of `linalg` needs factorings, and ONNX has none."""

from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import refusal, translates
from minigraph.ops.arithmetic import square
from minigraph.ops.elementwise import widen
from minigraph.ops.linalg import Cholesky, Eigh, Slogdet, Solve, SolveMatrices
from minigraph.ops.logic import where
from minigraph.ops.moments import scale_of
from minigraph.ops.norms import Norm, _of_matrices, _of_vectors
from minigraph.ops.size import size
from minigraph.ops.transcendental import sqrt
from minigraph.ops.views import squeeze

ADVICE = "Compute it with mg.evaluate and use the array in its place, or feed it to a placeholder of its own"


@translates(Cholesky, Eigh, Slogdet, Solve, SolveMatrices)
def _factoring(op: Op, *inputs: Node) -> Node:
    raise refusal(op, f"ONNX has no operator that factors, inverts or solves with a matrix. {ADVICE}")


@translates(Norm)
def _norm(op: Norm, x: Node) -> Node:
    """As the op's own formula, but the sizes may be free."""
    axes, x = tuple(range(len(x.known_shape))) if op.axes is None else op.axes, widen(x)
    if op.order == 2 and len(axes) == 2:
        raise refusal(op, f"ONNX has no operator for the singular values of a matrix. {ADVICE}")
    if op.order in (None, "fro", 2):
        scale = scale_of(x, axes, scales_up=True)
        found = sqrt(square(x * scale).sum(axes, keepdims=True)) / scale
    else:
        found = (_of_vectors if len(axes) == 1 else _of_matrices)(x, op.order, *axes)
        found = where(size(x, axes) > 0, found, 0)
    return (found if op.keepdims else squeeze(found, axes)).astype(op.dtype)
