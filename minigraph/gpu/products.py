"""Matrix products of float16 and bfloat16 stay narrow on a GPU, whose tensor cores sum them in float32."""

from minigraph.compiler.hoisting import beneath_views
from minigraph.graph.dtypes import FLOAT32, Dtype, is_narrow
from minigraph.graph.node import Node
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.elementwise import Cast
from minigraph.ops.matmul import Matmul
from minigraph.ops.views import View


def own_form(node: Node) -> Node | None:
    if not is_narrow(node.dtype):
        return None
    if type(node) is Matmul:
        return node if node.is_of_matrices and 0 not in node.inputs[0].known_shape else None
    if type(node) is Cast and node.inputs[0].dtype == FLOAT32:
        return _narrow_product(node.inputs[0], node.dtype)
    return None


def _narrow_product(wide: Node, dtype: Dtype) -> Node | None:
    """`a @ b` for `(widen(a) @ widen(b)).astype(dtype)`, with any views between, as einsum and vmap spell it."""
    product = beneath_views(wide)
    if type(product) is not Matmul:
        return None
    casts = [beneath_views(x) for x in product.inputs]
    if not all(type(x) is Cast and x.inputs[0].dtype == dtype for x in casts):
        return None
    a, b = (_viewed_like(x, cast.inputs[0]) for x, cast in zip(product.inputs, casts))
    return _viewed_like(wide, Matmul(a, b))


def _viewed_like(x: Node, base: Node) -> Node:
    """The views that end in x, taken of another base."""
    if not isinstance(x, (View, BroadcastTo)):
        return base
    return x.with_inputs([_viewed_like(x.inputs[0], base), *x.inputs[1:]])
