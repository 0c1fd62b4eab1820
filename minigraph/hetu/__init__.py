"""Hetu's `*_op` spellings: thin wrappers over minigraph's own functions. The top level loads them on first use."""

# ruff: noqa: F401, I001 (these are the package's names, many to a line)

from minigraph.graph.variable import Variable

# fmt: off
from minigraph.hetu.arithmetic import (
    abs_op, add_op, addbyconst_op, const_pow_op, cos_op, div_const_op, div_handle_zero_op, div_op, exp_op, floor_op,
    gelu_op, leaky_relu_op, log_op, log_softmax_op, minus_byconst_op, minus_op, mul_byconst_op, mul_op, opposite_op,
    pow_op, power_op, relu_op, rsqrt_op, sigmoid_op, sign_op, sin_op, softmax_func, softmax_op, sqrt_op,
    stop_gradient_op, sum_op, tanh_op,
)
from minigraph.hetu.choices import (
    binary_step_gradient_op, binary_step_op, bool_op, clamp_op, mask_op, masked_fill_op, where_const_op, where_op,
)
from minigraph.hetu.creation import (
    arange_op, full_like_op, full_op, gumbel_sample_op, normal_sample_op, oneslike_op, rand_op, randint_sample_op,
    truncated_normal_sample_op, uniform_sample_op, zeroslike_op,
)
from minigraph.hetu.experts import (
    layout_transform_gradient_op, layout_transform_op, reverse_layout_transform_gradient_data_op,
    reverse_layout_transform_gradient_gate_op, reverse_layout_transform_no_gate_gradient_op,
    reverse_layout_transform_no_gate_op, reverse_layout_transform_op,
)
from minigraph.hetu.gradients import (
    abs_gradient_op, addmm_gradient_op, array_reshape_gradient_op, avg_pool2d_gradient_op,
    batch_normalization_gradient_of_bias_op, batch_normalization_gradient_of_data_op,
    batch_normalization_gradient_of_scale_op, batch_normalization_gradient_op, binarycrossentropy_gradient_op,
    binarycrossentropywithlogits_gradient_op, concat_gradient_op, concatenate_gradient_op, const_pow_gradient_op,
    conv2d_gradient_of_data_op, conv2d_gradient_of_filter_op, crossentropy_gradient_op, crossentropy_sparse_gradient_op,
    dropout_gradient_op, embedding_lookup_gradient_op, gather_gradient_op, gelu_gradient_op, indexing_grad_op,
    instance_normalization2d_gradient_op, interpolate_grad_op, layer_normalization_gradient_of_bias_op,
    layer_normalization_gradient_of_data_op, layer_normalization_gradient_of_scale_op, layer_normalization_gradient_op,
    leaky_relu_gradient_op, log_grad_op, log_softmax_gradient_op, max_pool2d_gradient_op, nll_loss_grad_op,
    norm_gradient_op, pad_gradient_op, pow_gradient_op, relu_gradient_op, repeat_gradient_op, scatter1d_grad_op,
    slice_by_matrix_gradient_op, slice_gradient_op, softmax_gradient_op, softmaxcrossentropy_gradient_op,
    softmaxcrossentropy_sparse_gradient_op, split_gradient_op, tanh_gradient_op,
)
from minigraph.hetu.indexing import (
    compo_hash_op, div_hash_op, embedding_lookup_op, gather_op, indexing_op, mod_hash_negative_op, mod_hash_op,
    one_hot_op, scatter1d_op, scatter_op, slice_assign_matrix_op, slice_assign_op, slice_by_matrix_op,
    tril_lookup_gradient_op, tril_lookup_op,
)
from minigraph.hetu.losses import (
    binarycrossentropy_op, binarycrossentropywithlogits_op, crossentropy_op, crossentropy_sparse_op, nll_loss_op,
    softmaxcrossentropy_op, softmaxcrossentropy_sparse_op,
)
from minigraph.hetu.network import (
    avg_pool2d_op, batch_normalization_op, conv2d_add_bias_op, conv2d_broadcastto_op, conv2d_op, dropout_op,
    instance_normalization2d_op, interpolate_op, layer_normalization_op, max_pool2d_op,
)
from minigraph.hetu.products import (
    addmm_op, baddbmm_op, batch_matmul_op, csrmm_op, csrmv_op, linear_op, matmul_op, matrix_dot_op,
)
from minigraph.hetu.reductions import (
    argmax_op, argsort_op, conv2d_reducesum_op, cumsum_with_bias_op, max_op, min_op, norm_op, reduce_mean_op,
    reduce_min_op, reduce_mul_op, reduce_norm1_op, reduce_norm2_op, reduce_sum_op, reducesumaxiszero_op, topk_idx_op,
    topk_val_op,
)
from minigraph.hetu.shapes import (
    array_reshape_op, broadcast_shape_op, broadcastto_op, concat_op, concatenate_op, pad_op, repeat_op, reshape_to_op,
    roll_op, slice_op, split_op, tile_op, transpose_op,
)
# fmt: on

placeholder_op = Variable

__all__ = sorted(name for name in dir() if name.endswith(("_op", "_func")))
