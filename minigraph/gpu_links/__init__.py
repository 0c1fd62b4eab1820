"""The losses' kernels, launched directly on device arrays. Where Hetu has a link, the name and the order are its."""

from typing import TYPE_CHECKING

from minigraph.gpu_links.losses import (
    CuDNN_softmax_cross_entropy,
    CuDNN_softmax_cross_entropy_gradient,
    binary_cross_entropy,
    binary_cross_entropy_gradient,
    binary_cross_entropy_with_logits,
    binary_cross_entropy_with_logits_gradient,
    center_loss,
    center_loss_gradient,
    cross_entropy,
    cross_entropy_gradient,
    cross_entropy_sparse,
    cross_entropy_sparse_gradient,
    masked_mse,
    masked_mse_gradient,
    nll_loss_grad_link,
    nll_loss_link,
    sigmoid_focal_loss,
    sigmoid_focal_loss_gradient,
    softmax_cross_entropy,
    softmax_cross_entropy_gradient,
    softmax_cross_entropy_sparse,
    softmax_cross_entropy_sparse_gradient,
)
from minigraph.graph.hetu_calls import left_out

__all__ = [
    "CuDNN_softmax_cross_entropy",
    "CuDNN_softmax_cross_entropy_gradient",
    "binary_cross_entropy",
    "binary_cross_entropy_gradient",
    "binary_cross_entropy_with_logits",
    "binary_cross_entropy_with_logits_gradient",
    "center_loss",
    "center_loss_gradient",
    "cross_entropy",
    "cross_entropy_gradient",
    "cross_entropy_sparse",
    "cross_entropy_sparse_gradient",
    "masked_mse",
    "masked_mse_gradient",
    "nll_loss_grad_link",
    "nll_loss_link",
    "sigmoid_focal_loss",
    "sigmoid_focal_loss_gradient",
    "softmax_cross_entropy",
    "softmax_cross_entropy_gradient",
    "softmax_cross_entropy_sparse",
    "softmax_cross_entropy_sparse_gradient",
]

if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(__name__, {}, "minigraph has only the links of losses, so use the op, or NumPy")
