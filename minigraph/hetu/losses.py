"""Hetu's spellings of losses. They are not reduced, and their labels get no gradient."""

from typing import Any

from minigraph import losses
from minigraph.graph.errors import check_integer
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.ops.losses.hetu import as_labels, cross_entropy, sparse_cross_entropy
from minigraph.ops.views import reshape


def binarycrossentropy_op(node_A: Any, node_B: Any, ctx: Ctx = None) -> Node:
    """Of probabilities and labels."""
    return on(ctx, losses.binary_cross_entropy(node_A, as_labels(node_B, node_A), reduction="none"))


def binarycrossentropywithlogits_op(inputs: Any, targets: Any, ctx: Ctx = None) -> Node:
    return on(ctx, losses.binary_cross_entropy_with_logits(inputs, as_labels(targets, inputs), reduction="none"))


def softmaxcrossentropy_op(node_A: Any, node_B: Any, use_cudnn: bool = True, ctx: Ctx = None) -> Node:
    """Of logits and one-hot or soft labels. `use_cudnn` changes nothing."""
    return on(ctx, losses.softmax_cross_entropy(node_A, as_labels(node_B, node_A), reduction="none"))


def softmaxcrossentropy_sparse_op(node_A: Any, node_B: Any, ignored_index: int = -1, ctx: Ctx = None) -> Node:
    """Of logits and class numbers."""
    return on(ctx, losses.sparse_softmax_cross_entropy(node_A, node_B, ignore_index=ignored_index, reduction="none"))


def crossentropy_op(node_y: Any, node_y_: Any, ctx: Ctx = None) -> Node:
    """Of probabilities and one-hot or soft labels."""
    return on(ctx, cross_entropy(node_y, node_y_))


def crossentropy_sparse_op(node_y: Any, node_y_: Any, ignored_index: int = -1, ctx: Ctx = None) -> Node:
    """Of probabilities and class numbers."""
    return on(ctx, sparse_cross_entropy(node_y, node_y_, ignored_index))


def nll_loss_op(input: Any, target: Any, cols: int, ctx: Ctx = None) -> Node:
    """The mean of −input[target] over rows of `cols` log probabilities, in shape (1,)."""
    rows = reshape(input, (-1, check_integer("cols", cols, 1)))
    return on(ctx, losses.nll(rows, reshape(target, -1)).reshape(1))
