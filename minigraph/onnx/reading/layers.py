"""Products, normalizations, dropout and attention."""

import math
from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL
from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import axis_of, frozen, is_number, numbers, rank, shape_of
from minigraph.onnx.reading.shapes import padded
from minigraph.onnx.reading.table import TRANSLATIONS, reads, unsupported
from minigraph.ops.elementwise import widen

TRANSLATIONS.update(
    MatMul=lambda a, b: a @ b,
    Einsum=lambda *xs, equation: ops.einsum(equation.replace(" ", ""), *xs),
    InstanceNormalization=lambda x, scale, bias, *, epsilon: ops.group_norm(
        x, numbers(shape_of(scale), "the number of channels")[0], scale, bias, epsilon
    ),
)


def by_channel(vector: Node, x: Node) -> Node:
    return ops.expand_dims(vector, range(1, rank(x) - 1)) if rank(x) > 2 else vector


@reads("Gemm")
def gemm(a: Node, b: Node, c: Node | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Node:
    y = (ops.matrix_transpose(a) if transA and rank(a) > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else alpha * y
    return y if c is None or beta == 0 else y + (c if beta == 1 else beta * c)


@reads("Det")
def determinant(x: Node) -> Node:
    sign, logarithm = ops.linalg.slogdet(x)
    return sign * ops.exp(logarithm)


@reads("BatchNormalization")
def batch_normalization(
    x: Node, scale: Node, bias: Node, mean: Node, var: Node, *, epsilon: float, momentum: float, training_mode: int = 0
) -> list[Node]:
    """Not `batch_norm`, which would switch to the batch's statistics in training: the file says which to use."""
    mean, var, moved = frozen(mean), frozen(var), []
    if training_mode:
        axes = (0, *range(2, rank(x)))
        batch = ops.mean(widen(x), axes), ops.var(widen(x), axes)
        moved = [old * momentum + new * (1 - momentum) for old, new in zip((mean, var), batch)]
        mean, var = batch
    factor = scale * ops.rsqrt(widen(var) + epsilon)
    return [(widen(x) - by_channel(mean, x)) * by_channel(factor, x) + by_channel(bias, x), *moved]


def _is_along_last(x: Node, axis: int, *weights: Node) -> bool:
    return axis_of(x, axis) == rank(x) - 1 and all(w.shape == x.known_shape[-1:] for w in weights)


@reads("LayerNormalization")
def layer_normalization(x: Node, scale: Node, bias: Node | None = None, *, axis: int, epsilon: float) -> list[Node]:
    axes = tuple(range(axis_of(x, axis), rank(x)))
    bias = ops.zeros_like(scale) if bias is None else bias
    mean, inverse = ops.mean(widen(x), axes, True), ops.rsqrt(ops.var(widen(x), axes, keepdims=True) + epsilon)
    is_fused = _is_along_last(x, axis, scale, bias)
    y = ops.layer_norm(x, scale, bias, epsilon) if is_fused else (widen(x) - mean) * inverse * scale + bias
    return [y, mean.astype("float32"), inverse.astype("float32")]


@reads("RMSNormalization")
def rms_normalization(x: Node, scale: Node, *, axis: int, epsilon: float) -> Node | None:
    return ops.rms_norm(x, scale, epsilon) if _is_along_last(x, axis, scale) else None


@reads("GroupNormalization")
def group_normalization(x: Node, scale: Node, bias: Node, *, epsilon: float, num_groups: int, version: int) -> Node:
    if version < 21:  # which had one scale and bias for each group
        scale, bias = (ops.repeat(each, shape_of(x)[1] // num_groups) for each in (scale, bias))
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@reads("Dropout")
def dropout(x: Node, ratio: Any = None, training_mode: Node | None = None, *, seed: int = 0) -> list[Node]:
    is_training = training_mode is not None and numbers(training_mode, "training_mode")[0]
    if is_training and (ratio is None or numbers(ratio, "ratio")[0]):
        raise unsupported("training_mode=True, which drops at every run: export the model for inference")
    return [x, ops.ones_like(x, BOOL)]


@reads("Attention")
def attention(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None = None,
    *,
    is_causal: int,
    version: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
) -> Node | None:
    """Caches, windows and the like are left to ONNX's own definition."""
    is_flat = rank(q) == 3
    if is_flat:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    (batch, heads, time, width), (_, shared, keys, _) = shape_of(q), shape_of(k)
    if any(isinstance(size, Node) for size in (heads, shared, width)):
        return None
    if heads != shared:
        k, v = ops.repeat(k, heads // shared, 1), ops.repeat(v, heads // shared, 1)
    if mask is not None and mask.dtype != BOOL:
        mask = mask.astype(q.dtype)
    if mask is not None and version >= 24 and not is_number(short := keys - shape_of(mask)[-1], 0):
        mask = padded(mask, [(0, short)], False if mask.dtype == BOOL else -np.inf)
    y = ops.attention(q if scale is None else q * (scale * math.sqrt(width)), k, v, mask, bool(is_causal))
    return ops.swapaxes(y, 1, 2).reshape(batch, time, heads * shape_of(v)[3]) if is_flat else y


def _heads(x: Node, count: Any) -> Node:
    batch, time, width = shape_of(x)
    return ops.swapaxes(x.reshape(batch, time, count, width // count), 1, 2)
