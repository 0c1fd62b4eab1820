"""The ops that the CPU runs in a way of its own, and not by their formulas."""

from minigraph.compiler.plan import Target
from minigraph.graph.dtypes import FLOAT32
from minigraph.graph.node import Node
from minigraph.native import attention, convolutions, depthwise, products
from minigraph.ops.attention import Attention
from minigraph.ops.composite import Gradient
from minigraph.ops.convolutions import Convolution
from minigraph.ops.windows import Conv2d, FilterGradient, MaxPool2d, MaxPoolGradient

_HAVE_FORMS = (Attention, Conv2d, Convolution, FilterGradient, Gradient, MaxPool2d, MaxPoolGradient)


def own_form(node: Node) -> Node | None:
    if type(node) not in _HAVE_FORMS or any(0 in x.known_shape for x in node.inputs):
        return None
    if isinstance(node, Gradient):
        return _gradient(node) if type(node.op) in (Attention, Conv2d, Convolution) else None
    if isinstance(node, Attention):
        return attention.value(node) if attention.suits(node) else None
    if node.dtype != FLOAT32:
        return None
    if isinstance(node, Conv2d):
        return convolutions.value(node)
    if isinstance(node, FilterGradient):
        return convolutions.by_filters(node)
    if isinstance(node, Convolution):
        return depthwise.value(node) if depthwise.suits(node) else None
    assert isinstance(node, (MaxPool2d, MaxPoolGradient))
    is_even = all(size % 2 == 0 for size in node.inputs[0].known_shape[2:])
    return node if is_even and node.window == node.stride == (2, 2) and node.padding == (0, 0) else None


def _gradient(node: Gradient) -> Node | None:
    *inputs, output_grad = node.inputs
    op = node.op.with_inputs(inputs)
    if isinstance(op, Attention):
        return attention.gradient(op, node.index, output_grad) if node.index < 3 and attention.suits(op) else None
    if op.dtype != FLOAT32:
        return None
    if isinstance(op, Convolution):
        return depthwise.gradient(op, node.index, output_grad) if depthwise.suits(op) else None
    return convolutions.by_images(op, output_grad) if isinstance(op, Conv2d) and node.index == 0 else None


TARGET = Target(matmul_batch_axes=2, own_form=own_form, form_in_loops=products.with_packed_weight)
