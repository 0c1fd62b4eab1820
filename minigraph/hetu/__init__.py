"""Hetu's `*_op` spellings: thin wrappers over minigraph's own functions, which the top level exports."""

from minigraph.graph.variable import Variable
from minigraph.hetu.arithmetic import (
    abs_op,
    add_op,
    addbyconst_op,
    batch_matmul_op,
    div_const_op,
    div_op,
    exp_op,
    gelu_op,
    leaky_relu_op,
    linear_op,
    log_op,
    log_softmax_op,
    matmul_op,
    minus_byconst_op,
    minus_op,
    mul_byconst_op,
    mul_op,
    oneslike_op,
    opposite_op,
    power_op,
    relu_op,
    rsqrt_op,
    sigmoid_op,
    softmax_op,
    sqrt_op,
    stop_gradient_op,
    sum_op,
    tanh_op,
    where_op,
    zeroslike_op,
)
from minigraph.hetu.losses import (
    binarycrossentropy_gradient_op,
    binarycrossentropy_op,
    binarycrossentropywithlogits_op,
    crossentropy_op,
    crossentropy_sparse_op,
    nll_loss_op,
    softmaxcrossentropy_op,
    softmaxcrossentropy_sparse_op,
)
from minigraph.hetu.network import (
    avg_pool2d_op,
    batch_normalization_op,
    conv2d_add_bias_op,
    conv2d_op,
    dropout_op,
    embedding_lookup_op,
    layer_normalization_op,
    max_pool2d_op,
    one_hot_op,
)
from minigraph.hetu.shapes import (
    array_reshape_op,
    broadcast_shape_op,
    broadcastto_op,
    concat_op,
    concatenate_op,
    pad_op,
    reduce_mean_op,
    reduce_mul_op,
    reduce_sum_op,
    reducesumaxiszero_op,
    slice_op,
    transpose_op,
)

placeholder_op = Variable

# fmt: off
__all__ = [
    "abs_op", "add_op", "addbyconst_op", "array_reshape_op", "avg_pool2d_op", "batch_matmul_op",
    "batch_normalization_op", "binarycrossentropy_gradient_op", "binarycrossentropy_op",
    "binarycrossentropywithlogits_op", "broadcast_shape_op", "broadcastto_op", "concat_op", "concatenate_op",
    "conv2d_add_bias_op", "conv2d_op", "crossentropy_op", "crossentropy_sparse_op", "div_const_op", "div_op",
    "dropout_op", "embedding_lookup_op", "exp_op", "gelu_op", "layer_normalization_op", "leaky_relu_op", "linear_op",
    "log_op", "log_softmax_op", "matmul_op", "max_pool2d_op", "minus_byconst_op", "minus_op", "mul_byconst_op",
    "mul_op", "nll_loss_op", "one_hot_op", "oneslike_op", "opposite_op", "pad_op", "placeholder_op", "power_op",
    "reduce_mean_op", "reduce_mul_op", "reduce_sum_op", "reducesumaxiszero_op", "relu_op", "rsqrt_op", "sigmoid_op",
    "slice_op", "softmax_op", "softmaxcrossentropy_op", "softmaxcrossentropy_sparse_op", "sqrt_op", "stop_gradient_op",
    "sum_op", "tanh_op", "transpose_op", "where_op", "zeroslike_op",
]
# fmt: on
