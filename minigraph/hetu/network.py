"""Hetu's spellings of convolution, pooling, resizing, dropout and normalization."""

from functools import partial
from typing import Any

from minigraph.graph.dtypes import FLOAT64, INT64
from minigraph.graph.errors import OptionError, check_number
from minigraph.graph.hetu_calls import hetus_order
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.shapes import check_rank
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import Formula
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.convolutions import conv2d
from minigraph.ops.dropout import dropout
from minigraph.ops.elementwise import promote
from minigraph.ops.normalization import batch_norm, layer_norm
from minigraph.ops.resampling import interpolate
from minigraph.ops.size import size
from minigraph.ops.views import ReshapeLike, reshape
from minigraph.ops.windows import avg_pool2d, max_pool2d


def conv2d_op(node_A: Any, node_B: Any, padding: Any = 0, stride: Any = 1, ctx: Ctx = None) -> Node:
    return on(ctx, conv2d(node_A, node_B, stride, padding))


def conv2d_add_bias_op(node_A: Any, node_B: Any, bias: Any, padding: Any = 0, stride: Any = 1, ctx: Ctx = None) -> Node:
    return on(ctx, conv2d_op(node_A, node_B, padding, stride, ctx) + reshape(bias, (-1, 1, 1)))


def conv2d_broadcastto_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    """A number for each channel, in the shape of the images node_B."""
    return on(ctx, BroadcastLike(reshape(node_A, (-1, 1, 1)), as_node(node_B)))


def max_pool2d_op(node_A: Any, kernel_H: int, kernel_W: int, padding: Any, stride: Any, ctx: Ctx = None) -> Node:
    return on(ctx, max_pool2d(node_A, (kernel_H, kernel_W), stride, padding))


def avg_pool2d_op(node_A: Any, kernel_H: int, kernel_W: int, padding: Any, stride: Any, ctx: Ctx = None) -> Node:
    return on(ctx, avg_pool2d(node_A, (kernel_H, kernel_W), stride, padding))


def interpolate_op(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "bicubic",
    align_corners: bool = False,
    ctx: Ctx = None,
) -> Node:
    """Resizes (N, C, H, W). Unlike in PyTorch, a factor only decides the new size, and `size` wins over it."""
    if size is None and scale_factor is None:
        raise OptionError("interpolate_op needs a size or a scale_factor")
    return on(
        ctx, interpolate(input, _scaled(input, scale_factor) if size is None else size, None, mode, align_corners)
    )


def _scaled(images: Any, factor: Any) -> list[Node]:
    factors = list(factor) if isinstance(factor, (list, tuple)) else [factor, factor]
    factors = [check_number("scale_factor", each, 0, ends="(]") for each in factors]
    return [(size(images, axis).astype(FLOAT64) * each).astype(INT64) for axis, each in enumerate(factors, 2)]


@hetus_order("recompute inplace ctx", first_is=int)
def dropout_op(
    node_in: Any, keep_prob: float, ctx: Ctx = None, *, recompute: bool = True, inplace: bool = False
) -> Node:
    """`recompute` and `inplace` save memory in Hetu. Here the compiler decides that, and they change nothing."""
    return on(ctx, dropout(node_in, 1 - check_number("keep_prob", keep_prob, 0, 1)))


def batch_normalization_op(
    node_in: Any, bn_scale: Any, bn_bias: Any, momentum: float = 0.1, eps: float = 1e-5, ctx: Ctx = None
) -> Node:
    return on(ctx, batch_norm(node_in, bn_scale, bn_bias, momentum, eps))


def layer_normalization_op(node_in: Any, ln_scale: Any, ln_bias: Any, eps: float = 0.01, ctx: Ctx = None) -> Node:
    return on(ctx, layer_norm(node_in, ln_scale, ln_bias, eps))


def instance_normalization2d_op(node_in: Any, eps: float = 0.01, ctx: Ctx = None) -> Node:
    """Brings each channel of each image to mean 0 and variance 1."""
    return on(ctx, Formula("instance_norm", partial(_by_image, check_number("eps", eps, 0)), promote(node_in)[0]))


def _by_image(eps: float, x: Node) -> Node:
    check_rank(x.known_shape, 4, "the images")
    return ReshapeLike(layer_norm(x.reshape(size(x, (0, 1)), size(x, (2, 3))), 1, 0, eps), x)
