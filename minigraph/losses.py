"""The losses. All but `sigmoid_focal` and `center` take `mask`, `reduction` and `divisor`."""

from minigraph.ops.losses.base import Loss
from minigraph.ops.losses.binary import binary_cross_entropy, binary_cross_entropy_with_logits
from minigraph.ops.losses.center import center
from minigraph.ops.losses.classes import nll, sparse_softmax_cross_entropy
from minigraph.ops.losses.ctc import ctc
from minigraph.ops.losses.dice import dice
from minigraph.ops.losses.distributions import kl_div, softmax_cross_entropy
from minigraph.ops.losses.embeddings import cosine, info_nce, triplet
from minigraph.ops.losses.focal import binary_focal, sigmoid_focal, softmax_focal
from minigraph.ops.losses.hinge import hinge
from minigraph.ops.losses.regression import huber, l1, mse

__all__ = [
    "Loss",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "binary_focal",
    "center",
    "cosine",
    "ctc",
    "dice",
    "hinge",
    "huber",
    "info_nce",
    "kl_div",
    "l1",
    "mse",
    "nll",
    "sigmoid_focal",
    "softmax_cross_entropy",
    "softmax_focal",
    "sparse_softmax_cross_entropy",
    "triplet",
]
