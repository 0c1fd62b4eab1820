"""The losses' kernels, launched directly on device arrays. Where Hetu has a link, the name and the order are its."""

from minigraph.gpu_links.losses import (
    binary_cross_entropy,
    binary_cross_entropy_gradient,
    binary_cross_entropy_with_logits,
    binary_cross_entropy_with_logits_gradient,
    center_loss,
    center_loss_gradient,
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

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_gradient",
    "binary_cross_entropy_with_logits",
    "binary_cross_entropy_with_logits_gradient",
    "center_loss",
    "center_loss_gradient",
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
