"""The matrix product."""

import math
from typing import Any

from minigraph.graph.dtypes import Array, is_float, is_narrow, widened
from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp
from minigraph.graph.operators import numpy_function, registered
from minigraph.graph.shapes import Shape, broadcast, might_stretch, same_size
from minigraph.ops.broadcast import Unbroadcast
from minigraph.ops.composite import gradients_of_expansion
from minigraph.ops.elementwise import lined_up, promote, widen, widening
from minigraph.ops.views import expand_dims, moveaxis

THIN = 16  # columns that do not fill a vector


class Matmul(PureOp):
    """a @ b. Leading axes broadcast, and a vector counts as a row on the left or a column on the right."""

    setting_names, linear_inputs = (), (0, 1)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        a, b = input_shapes
        if not a or not b:
            raise ShapeError("a matrix product cannot take a scalar: use *")
        same_size(a[-1], b[-2] if len(b) > 1 else b[0], "the inner sizes")
        return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        a, b = map(widened, input_vals)
        output_val[...] = a @ b

    def gradient(self, output_grad: Node) -> list[Node | None]:
        a, b = self.inputs
        if a.ndim is None or b.ndim is None or min(a.ndim, b.ndim) < 2 or a.ndim > b.ndim == 2:
            return gradients_of_expansion(self, output_grad)
        by_a, by_b = output_grad @ moveaxis(b, -1, -2), moveaxis(a, -1, -2) @ output_grad
        return [
            Unbroadcast(gradient, x) if might_stretch(x.known_shape[:-2], [other.known_shape[:-2]]) else gradient
            for gradient, x, other in [(by_a, a, b), (by_b, b, a)]
        ]

    @property
    def is_of_matrices(self) -> bool:
        """Whether `expand` would leave the shapes as they are."""
        a, b = (len(x.known_shape) for x in self.inputs)
        return a == b == 2 or (a >= 2 and b > 2)

    def expand(self, a: Node, b: Node) -> Node | None:
        """Backends see only float32 and float64 matrices, unless they ask to keep narrow ones."""
        shape = self.infer_shape([a.known_shape, b.known_shape])
        if a.ndim == 1:
            return (expand_dims(a, 0) @ b).reshape(shape)
        if b.ndim == 1:
            return (a @ expand_dims(b, 1)).reshape(shape)
        if b.ndim == 2 and a.ndim != 2:  # one tall product beats many short ones
            return (a.reshape(math.prod(a.known_shape[:-1]), a.known_shape[-1]) @ b).reshape(shape)
        if is_narrow(a.dtype):
            return (widen(a) @ widen(b)).astype(a.dtype)
        if not is_float(a.dtype):
            return (expand_dims(a, -1) * expand_dims(b, -3)).sum(-2).astype(a.dtype)
        return None

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        a, b = (lined_up(x, self) if is_batch else x for x, is_batch in zip(inputs, batched))
        if a.ndim == 2 and b.known_shape[-1] < THIN:  # (bᵀ·aᵀ)ᵀ is one tall product
            return moveaxis(moveaxis(b, -1, -2) @ a.T, -1, -2)
        return a @ b

    def total_rule(self, inputs: list[Node]) -> Node | None:
        """Σᵢ aᵢ·bᵢ is one product, of the a's side by side and the b's on top of each other."""
        if self.ndim != 2:
            return None
        count, rows, depth = inputs[0].known_shape
        side_by_side = moveaxis(inputs[0], 0, 1).reshape(rows, count * depth)
        return side_by_side @ inputs[1].reshape(count * depth, self.known_shape[1])


class AddProduct(Matmul):
    """a @ b + c, written over c, which is a loop's carry that nothing else reads. Only the compiler makes it."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[2]

    def expand(self, *inputs: Node) -> None:
        return None


def is_sparse(x: Any) -> bool:
    """Whether it is a SciPy sparse matrix, or a placeholder for one."""
    return hasattr(x, "tocoo") or getattr(x, "_is_sparse", False)


@numpy_function
def matmul(x1: Any, x2: Any) -> Node:
    if any(is_sparse(a) and as_node(b).ndim in (1, 2) for a, b in [(x1, x2), (x2, x1)]):
        return registered("sparse_product")(x1, x2)  # type: ignore[no-any-return]
    return widening(lambda a, b: Matmul(*promote(a, b, keep_integers=True)))(x1, x2)
