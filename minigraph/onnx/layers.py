"""Translations of convolution, pooling, normalization, dropout and attention, all in inference mode."""

import numpy as np

from minigraph.graph.dtypes import FLOAT64, is_float
from minigraph.graph.node import Node, Op
from minigraph.onnx.nodes import Onnx, arange, integers, lengths, translates
from minigraph.ops.attention import Attention
from minigraph.ops.convolutions import Convolution, TransposedConvolution
from minigraph.ops.dropout import Dropout
from minigraph.ops.elementwise import astype, widen
from minigraph.ops.logic import where
from minigraph.ops.moments import standardized
from minigraph.ops.normalization import BatchNorm, GroupNorm, LayerNorm
from minigraph.ops.size import size
from minigraph.ops.softmax import MaskedSoftmax, Softmax
from minigraph.ops.transcendental import sqrt
from minigraph.ops.views import expand_dims, moveaxis
from minigraph.ops.windows import AvgPool2d, Conv2d, MaxPool2d


@translates(Conv2d)
def _conv2d(op: Conv2d, x: Node, w: Node) -> Node:
    return Onnx("Conv", x, w, strides=op.stride, pads=op.padding * 2)


@translates(Convolution)
def _convolution(op: Convolution, x: Node, w: Node) -> Node:
    if isinstance(op.padding, str):  # onnxruntime's auto_pad takes no dilation
        reach = [(length - 1) * gap for length, gap in zip(lengths(w)[2:], op.dilation)]
        pads = [*(each // 2 for each in reach), *((each + 1) // 2 for each in reach)]
    else:
        pads = list(op.padding * 2)
    if any(isinstance(each, Node) for each in pads):
        x, pads = Onnx("Pad", x, integers([0, 0, *pads[: op.rank], 0, 0, *pads[op.rank :]])), [0] * len(pads)
    return Onnx("Conv", x, w, strides=op.stride, pads=pads, dilations=op.dilation, group=op.groups)


@translates(TransposedConvolution)
def _transposed_convolution(op: TransposedConvolution, x: Node, w: Node) -> Node:
    """onnxruntime takes no output_padding as large as the stride. So less is cropped, and zeros make up the rest."""
    ends = [cut - extra for cut, extra in zip(op.padding, op.output_padding)]
    pads = [*op.padding, *(max(end, 0) for end in ends)]
    y = Onnx("ConvTranspose", x, w, strides=op.stride, pads=pads, dilations=op.dilation, group=op.groups)
    return Onnx("Pad", y, integers([0] * (op.rank + 4) + [max(-end, 0) for end in ends])) if min(ends) < 0 else y


@translates(MaxPool2d)
def _max_pool2d(op: MaxPool2d, x: Node) -> Node:
    return Onnx("MaxPool", x, kernel_shape=op.window, strides=op.stride, pads=op.padding * 2)


@translates(AvgPool2d)
def _avg_pool2d(op: AvgPool2d, x: Node) -> Node:
    return Onnx("AveragePool", x, kernel_shape=op.window, strides=op.stride, pads=op.padding * 2, count_include_pad=1)


@translates(LayerNorm)
def _layer_norm(op: LayerNorm, x: Node, scale: Node, bias: Node) -> Node:
    # ONNX's operator takes its moments in float32, and not every runtime broadcasts its parameters.
    if op.dtype == FLOAT64 or None in scale.known_shape or not scale.shape == bias.shape == x.known_shape[-1:]:
        return op.expand(x, scale, bias)
    return Onnx("LayerNormalization", x, scale, bias, axis=-1, epsilon=op.eps)


@translates(GroupNorm)
def _group_norm(op: GroupNorm, x: Node, scale: Node, bias: Node) -> Node:
    """ONNX's operator has a scale for each channel only from opset 21 on."""
    shape = lengths(x)
    groups = widen(x).reshape(shape[0], op.groups, size(x, range(1, len(shape))) // op.groups)
    scale, bias = (widen(each).reshape(-1, *[1] * (len(shape) - 2)) for each in (scale, bias))
    return (standardized(groups, -1, op.eps)[0].reshape(shape) * scale + bias).astype(op.dtype)


@translates(BatchNorm)
def _batch_norm(op: BatchNorm, x: Node, scale: Node, bias: Node, mean: Node, variance: Node, training: Node) -> Node:
    x = widen(x)
    vectors = [(each if each.ndim == 1 else each.reshape(-1)).astype(x.dtype) for each in (scale, bias, mean, variance)]
    return Onnx("BatchNormalization", x, *vectors, epsilon=op.eps).astype(op.dtype)


@translates(Dropout)
def _dropout(op: Op, x: Node, counter: Node, training: Node) -> Node:
    return x


@translates(Attention)
def _attention(op: Attention, q: Node, k: Node, v: Node, mask: Node | None = None) -> Node:
    """As the op's own expansion, but the lengths may be free."""
    (queries, width), keys = lengths(q)[-2:], lengths(k)[-2]
    scores = widen(q) @ moveaxis(widen(k), -1, -2)
    scores = scores / (sqrt(astype(width, scores.dtype)) if isinstance(width, Node) else (width or 1) ** 0.5)
    if mask is not None:
        scores = scores + mask.astype(scores.dtype) if is_float(mask.dtype) else where(mask, scores, -np.inf)
    if op.causal:
        scores = where(arange(0, keys) <= expand_dims(arange(0, queries), 1), scores, -np.inf)
    weights = Softmax(scores, -1) if mask is None else MaskedSoftmax(scores, -1)  # only a mask can hide every key
    return (weights @ widen(v)).astype(op.dtype)
