"""Hetu's explicit gradient ops. Most are `gradient_of` the op. The rest are given its result in place of its input."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from minigraph.graph.errors import OptionError, ShapeError, check_integer, check_number
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp
from minigraph.graph.shapes import Shape, is_concrete
from minigraph.hetu import arithmetic, indexing, losses, network, reductions, shapes
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import Formula, gradient_of, shaped_like
from minigraph.ops.broadcast import SameShape, Unbroadcast
from minigraph.ops.composite import Composite, Gradient
from minigraph.ops.creation import zeros
from minigraph.ops.dropout import Dropout
from minigraph.ops.elementwise import astype, promote
from minigraph.ops.indexing import along
from minigraph.ops.normalization import BatchNorm, LayerNorm
from minigraph.ops.rearranging import tile
from minigraph.ops.size import size
from minigraph.ops.transcendental import exp
from minigraph.ops.views import Reshaping

# Functions of each element


def abs_gradient_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(arithmetic.abs_op, node_A, node_B))


def relu_gradient_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(arithmetic.relu_op, node_A, node_B))


def gelu_gradient_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(arithmetic.gelu_op, node_A, node_B))


def leaky_relu_gradient_op(node_A: Any, node_B: Any, alpha: float, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: arithmetic.leaky_relu_op(x, alpha), node_A, node_B))


def pow_gradient_op(node_A: Any, node_B: Any, eps: float, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: x**eps, node_A, node_B))


def log_grad_op(output_grad: Any, input: Any, eps: float = 1e-7, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: arithmetic.log_op(x, eps=eps), input, output_grad))


def const_pow_gradient_op(input_node: Any, grad_node: Any, val: float, ctx: Ctx = None) -> Node:
    """`input_node` is the op's result, as is the first argument of the next three."""
    return on(ctx, as_node(input_node) * grad_node * math.log(check_number("val", val, 0, ends="(]")))


def tanh_gradient_op(forward_node: Any, output_grad: Any, ctx: Ctx = None) -> Node:
    y = as_node(forward_node)
    return on(ctx, (1 - y * y) * output_grad)


def softmax_gradient_op(node_y: Any, grad: Any, ctx: Ctx = None) -> Node:
    y, g = promote(node_y, grad)
    return on(ctx, y * (g - (g * y).sum(-1, keepdims=True)))


def log_softmax_gradient_op(node_y: Any, grad: Any, ctx: Ctx = None) -> Node:
    y, g = promote(node_y, grad)
    return on(ctx, g - exp(y) * g.sum(-1, keepdims=True))


# Sums and shapes


def addmm_gradient_op(node_input: Any, node_grad: Any, beta: float = 1.0, ctx: Ctx = None) -> Node:
    """By the term that is added."""
    return on(ctx, Unbroadcast(beta * as_node(node_grad), as_node(node_input)))


def norm_gradient_op(node: Any, node_y: Any, grad_y: Any, axis: int, p: float, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: shaped_like(reductions.norm_op(x, axis, p), node_y), node, grad_y))


def array_reshape_gradient_op(node_in: Any, node_out: Any, ctx: Ctx = None) -> Node:
    """`node_out` is the gradient. `node_in` is the op's input or, as in later releases of Hetu, the op itself."""
    if isinstance(node_in, Reshaping):
        return on(ctx, Formula("array_reshape_gradient", _reshaped_back, node_out, node_in, node_in.inputs[0]))
    return on(ctx, shaped_like(node_out, node_in))


def _reshaped_back(grad: Node, given: Node, its_input: Node) -> Node:
    if not is_concrete(grad.shape) or not is_concrete(given.shape):
        raise OptionError("array_reshape_gradient_op needs every size, to tell the op from its input")
    return shaped_like(grad, its_input if grad.shape == given.shape else given)


def concat_gradient_op(grad_node: Any, input_node: Any, axis: int, idx: int, ctx: Ctx = None) -> Node:
    """`idx` is 0 if `input_node` was the first of the two, and 1 if it was the second."""
    if idx not in (0, 1):
        raise OptionError(f"idx must be 0 or 1, but got {idx!r}")
    length = size(input_node, axis)
    part = slice(size(grad_node, axis) - length, None) if idx else slice(length)
    return on(ctx, SameShape(as_node(grad_node)[along(axis, part)], as_node(input_node)))


class JoinedPart(Composite):
    """The gradient by one of several joined arrays. As in Hetu, `offset` may be set once the node is made."""

    def __init__(self, grad: Any, part: Any, axis: int, offset: int | None) -> None:
        super().__init__(grad, part)
        self.name, self.axis, self.offset = "concatenate_gradient", check_integer("axis", axis), offset

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[1]

    def expand(self, grad: Node, part: Node) -> Node:
        if self.offset is None:
            raise OptionError("concatenate_gradient_op must know where its input begins on the axis: pass offset=")
        start = check_integer("offset", self.offset, 0)
        return SameShape(grad[along(self.axis, slice(start, start + size(part, self.axis)))], part)


def concatenate_gradient_op(
    grad_node: Any, input_node: Any, axis: int, ctx: Ctx = None, *, offset: int | None = None
) -> Node:
    return on(ctx, JoinedPart(grad_node, input_node, axis, offset))


def pad_gradient_op(node_A: Any, paddings: Any, mode: str = "CONSTANT", ctx: Ctx = None) -> Node:
    grad = as_node(node_A)
    inside = grad[(..., *(slice(before, -after or None) for before, after in paddings))]
    return on(ctx, gradient_of(lambda x: shapes.pad_op(x, paddings, mode), inside, grad))


def slice_gradient_op(node: Any, begin: Sequence[int], size: Sequence[int] | None = None, ctx: Ctx = None) -> Node:
    """`size` is the shape of what was sliced."""
    if size is None:
        raise OptionError("slice_gradient_op must know the shape of what was sliced: pass it as size")
    return on(ctx, Formula("slice_gradient", partial(_unsliced, tuple(begin), tuple(size)), promote(node)[0]))


def _unsliced(begin: tuple[int, ...], shape: tuple[int, ...], grad: Node) -> Node:
    return gradient_of(lambda x: shapes.slice_op(x, begin, grad.known_shape), zeros(shape, grad.dtype), grad)


def split_gradient_op(
    node: Any, axes: Sequence[int], indices: Sequence[int], splits: Sequence[int], ctx: Ctx = None
) -> Node:
    """For parts of equal size, since one part does not tell more."""
    whole = as_node(node)
    for axis, _, count in shapes.checked_splits(axes, indices, splits):
        whole = shapes.concatenate_op([whole] * count, axis)
    return on(ctx, gradient_of(lambda x: shapes.split_op(x, axes, indices, splits), whole, node))


def repeat_gradient_op(node_input: Any, node_grad: Any, ctx: Ctx = None) -> Node:
    return on(ctx, Formula("repeat_gradient", _untiled, *promote(node_input, node_grad)))


def _untiled(x: Node, grad: Node) -> Node:
    sizes = (1,) * (len(grad.known_shape) - len(x.known_shape)) + x.known_shape
    if len(sizes) != len(grad.known_shape) or any(whole % max(one, 1) for whole, one in zip(grad.known_shape, sizes)):
        raise ShapeError("the gradient's shape is no repetition of the input's")
    return gradient_of(
        lambda x: tile(x, [whole // max(one, 1) for whole, one in zip(grad.known_shape, sizes)]), x, grad
    )


# Indices


def gather_gradient_op(input: Any, grad: Any, dim: int, index: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: indexing.gather_op(x, dim, index), input, grad))


def slice_by_matrix_gradient_op(input: Any, grad: Any, index1: Any, index2: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: indexing.slice_by_matrix_op(x, index1, index2), input, grad))


def indexing_grad_op(output_grad: Any, index: Any, ctx: Ctx = None) -> Node:
    """For an input with as many rows as the result."""
    return on(ctx, gradient_of(lambda x: indexing.indexing_op(x, index), output_grad, output_grad))


def scatter1d_grad_op(output_grad_mat: Any, index_mat: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda x: indexing.scatter1d_op(x, index_mat), output_grad_mat, output_grad_mat))


def embedding_lookup_gradient_op(vectors: Any, index: Any, embed_shape: Sequence[int], ctx: Ctx = None) -> Node:
    """As a dense table."""
    table = zeros(embed_shape, as_node(vectors).dtype)
    return on(ctx, gradient_of(lambda x: indexing.indexing_op(x, index), table, vectors))


# Networks


def conv2d_gradient_of_data_op(
    node_A: Any, node_B: Any, node_C: Any, padding: Any = 0, stride: Any = 1, ctx: Ctx = None
) -> Node:
    """From the filters, the gradient and the images."""
    return on(ctx, gradient_of(lambda x: network.conv2d_op(x, node_A, padding, stride), node_C, node_B))


def conv2d_gradient_of_filter_op(
    input_X: Any, gradient_Y: Any, input_filter: Any, padding: Any = 0, stride: Any = 1, ctx: Ctx = None
) -> Node:
    return on(ctx, gradient_of(lambda w: network.conv2d_op(input_X, w, padding, stride), input_filter, gradient_Y))


def max_pool2d_gradient_op(
    node_out: Any,
    node_out_gradient: Any,
    node_in: Any,
    kernel_H: int,
    kernel_W: int,
    padding: Any,
    stride: Any,
    ctx: Ctx = None,
) -> Node:
    def pooled(x: Node) -> Node:
        return SameShape(network.max_pool2d_op(x, kernel_H, kernel_W, padding, stride), as_node(node_out))

    return on(ctx, gradient_of(pooled, node_in, node_out_gradient))


def avg_pool2d_gradient_op(
    node_out: Any,
    node_out_gradient: Any,
    node_in: Any,
    kernel_H: int,
    kernel_W: int,
    padding: Any,
    stride: Any,
    ctx: Ctx = None,
) -> Node:
    def pooled(x: Node) -> Node:
        return SameShape(network.avg_pool2d_op(x, kernel_H, kernel_W, padding, stride), as_node(node_out))

    return on(ctx, gradient_of(pooled, node_in, node_out_gradient))


def interpolate_grad_op(
    grad: Any, input: Any, mode: str = "bicubic", align_corners: bool = False, ctx: Ctx = None
) -> Node:
    sizes = size(grad, 2), size(grad, 3)
    return on(ctx, gradient_of(lambda x: network.interpolate_op(x, sizes, None, mode, align_corners), input, grad))


def _through(forward: Any, kind: type[PureOp], index: int, output_grad: Any) -> Node:
    """For the ops below. The forward node knows its own inputs, settings, mask and mode, so the rest is not read."""
    if not isinstance(forward, kind):
        raise OptionError(f"this gradient needs the node of the {kind.__name__} itself, but got {forward!r:.80}")
    return Gradient(forward, index, SameShape(astype(output_grad, forward.dtype), forward))


def _by_input(gradient: Any, kind: type[PureOp], index: int) -> Node:
    if not isinstance(gradient, Gradient):
        raise OptionError(f"expected the result of the normalization's gradient op, but got {gradient!r:.80}")
    return _through(gradient.op, kind, index, gradient.inputs[-1])


def dropout_gradient_op(node_in: Any, keep_prob: float, forward_node: Any, ctx: Ctx = None) -> Node:
    """`node_in` is the gradient."""
    return on(ctx, _through(forward_node, Dropout, 0, node_in))


def instance_normalization2d_gradient_op(out_gradient: Any, in_node: Any, forward_node: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _through(forward_node, Formula, 0, out_gradient))


def batch_normalization_gradient_op(
    out_gradient: Any, in_node: Any, bn_scale: Any, forward_node: Any, eps: float, ctx: Ctx = None
) -> Node:
    """The first argument of the next three."""
    return on(ctx, _through(forward_node, BatchNorm, 0, out_gradient))


def batch_normalization_gradient_of_data_op(bn_gradient: Any, in_arr: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _by_input(bn_gradient, BatchNorm, 0))


def batch_normalization_gradient_of_scale_op(bn_gradient: Any, in_scale: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _by_input(bn_gradient, BatchNorm, 1))


def batch_normalization_gradient_of_bias_op(bn_gradient: Any, in_bias: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _by_input(bn_gradient, BatchNorm, 2))


def layer_normalization_gradient_op(
    out_gradient: Any, in_node: Any, ln_scale: Any, forward_node: Any, eps: float, ctx: Ctx = None
) -> Node:
    return on(ctx, _through(forward_node, LayerNorm, 0, out_gradient))


def layer_normalization_gradient_of_data_op(ln_gradient: Any, in_arr: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _by_input(ln_gradient, LayerNorm, 0))


def layer_normalization_gradient_of_scale_op(ln_gradient: Any, in_scale: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _by_input(ln_gradient, LayerNorm, 1))


def layer_normalization_gradient_of_bias_op(ln_gradient: Any, in_bias: Any, ctx: Ctx = None) -> Node:
    return on(ctx, _by_input(ln_gradient, LayerNorm, 2))


# Losses. Unless they are named otherwise, the arguments are the prediction, the labels and the gradient.


def binarycrossentropy_gradient_op(node_A: Any, node_B: Any, node_C: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda p: losses.binarycrossentropy_op(p, node_B), node_A, node_C))


def binarycrossentropywithlogits_gradient_op(node_A: Any, node_B: Any, node_C: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda z: losses.binarycrossentropywithlogits_op(z, node_B), node_A, node_C))


def softmaxcrossentropy_gradient_op(
    node_A: Any, node_B: Any, node_C: Any, use_cudnn: bool = True, ctx: Ctx = None
) -> Node:
    return on(ctx, gradient_of(lambda z: losses.softmaxcrossentropy_op(z, node_B), node_A, node_C))


def softmaxcrossentropy_sparse_gradient_op(
    node_A: Any, node_B: Any, node_C: Any, ignored_index: int, ctx: Ctx = None
) -> Node:
    loss = partial(losses.softmaxcrossentropy_sparse_op, node_B=node_B, ignored_index=ignored_index)
    return on(ctx, gradient_of(loss, node_A, node_C))


def crossentropy_gradient_op(node_grad: Any, node_y: Any, node_y_: Any, ctx: Ctx = None) -> Node:
    return on(ctx, gradient_of(lambda p: losses.crossentropy_op(p, node_y_), node_y, node_grad))


def crossentropy_sparse_gradient_op(
    node_grad: Any, node_y: Any, node_y_: Any, ignored_index: int, ctx: Ctx = None
) -> Node:
    return on(ctx, gradient_of(lambda p: losses.crossentropy_sparse_op(p, node_y_, ignored_index), node_y, node_grad))


def nll_loss_grad_op(output_grad: Any, target: Any, cols: int, ctx: Ctx = None) -> Node:
    rows = zeros((size(target), cols), promote(output_grad)[0].dtype)
    return on(ctx, gradient_of(lambda x: losses.nll_loss_op(x, target, cols), rows, output_grad))
