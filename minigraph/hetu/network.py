"""Hetu's spellings of lookups, convolution, pooling, dropout and normalization."""

from typing import Any

from minigraph.graph.errors import check_number
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.ops.convolutions import conv2d
from minigraph.ops.dropout import dropout
from minigraph.ops.gather import embedding as lookup
from minigraph.ops.gather import one_hot
from minigraph.ops.normalization import batch_norm, layer_norm
from minigraph.ops.views import reshape
from minigraph.ops.windows import avg_pool2d, max_pool2d


def embedding_lookup_op(embedding: Any, index: Any, ctx: Ctx = None) -> Node:
    return on(ctx, lookup(embedding, index, sparse=True))


def one_hot_op(node: Any, num_classes: int, ctx: Ctx = None) -> Node:
    return on(ctx, one_hot(node, num_classes))


def conv2d_op(node_A: Any, node_B: Any, padding: Any = 0, stride: Any = 1, ctx: Ctx = None) -> Node:
    return on(ctx, conv2d(node_A, node_B, stride, padding))


def conv2d_add_bias_op(node_A: Any, node_B: Any, bias: Any, padding: Any = 0, stride: Any = 1, ctx: Ctx = None) -> Node:
    return on(ctx, conv2d_op(node_A, node_B, padding, stride, ctx) + reshape(bias, (-1, 1, 1)))


def max_pool2d_op(node_A: Any, kernel_H: int, kernel_W: int, padding: Any, stride: Any, ctx: Ctx = None) -> Node:
    return on(ctx, max_pool2d(node_A, (kernel_H, kernel_W), stride, padding))


def avg_pool2d_op(node_A: Any, kernel_H: int, kernel_W: int, padding: Any, stride: Any, ctx: Ctx = None) -> Node:
    return on(ctx, avg_pool2d(node_A, (kernel_H, kernel_W), stride, padding))


def dropout_op(node_in: Any, keep_prob: float, ctx: Ctx = None) -> Node:
    return on(ctx, dropout(node_in, 1 - check_number("keep_prob", keep_prob, 0, 1)))


def batch_normalization_op(
    node_in: Any, bn_scale: Any, bn_bias: Any, momentum: float = 0.1, eps: float = 1e-5, ctx: Ctx = None
) -> Node:
    return on(ctx, batch_norm(node_in, bn_scale, bn_bias, momentum, eps))


def layer_normalization_op(node_in: Any, ln_scale: Any, ln_bias: Any, eps: float = 0.01, ctx: Ctx = None) -> Node:
    return on(ctx, layer_norm(node_in, ln_scale, ln_bias, eps))
