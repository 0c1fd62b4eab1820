"""The links. Each writes into `out`, and each gradient is by the first argument, times the `upstream` gradient."""

from typing import Any

from minigraph import losses
from minigraph.gpu_links.launching import launch
from minigraph.graph.errors import check_integer, check_number
from minigraph.graph.node import Node
from minigraph.ops.gather import as_indices
from minigraph.ops.losses import hetu
from minigraph.ops.losses.center import Center


def binary_cross_entropy(prediction: Any, label: Any, out: Any, stream: Any = None) -> None:
    """−t·log p − (1 − t)·log(1 − p), for each probability."""
    launch(losses.binary_cross_entropy, stream, {"reduction": "none"}, prediction=prediction, label=label, out=out)


def binary_cross_entropy_gradient(prediction: Any, label: Any, upstream: Any, out: Any, stream: Any = None) -> None:
    arrays = dict(prediction=prediction, label=label, upstream=upstream, out=out)
    launch(losses.binary_cross_entropy, stream, {"reduction": "none"}, **arrays)


def binary_cross_entropy_with_logits(logits: Any, label: Any, out: Any, stream: Any = None) -> None:
    """t·softplus(−x) + (1 − t)·softplus(x), for each logit."""
    launch(losses.binary_cross_entropy_with_logits, stream, {"reduction": "none"}, logits=logits, label=label, out=out)


def binary_cross_entropy_with_logits_gradient(
    logits: Any, label: Any, upstream: Any, out: Any, stream: Any = None
) -> None:
    arrays = dict(logits=logits, label=label, upstream=upstream, out=out)
    launch(losses.binary_cross_entropy_with_logits, stream, {"reduction": "none"}, **arrays)


def softmax_cross_entropy(logits: Any, target: Any, out: Any, stream: Any = None) -> None:
    """−Σ t·log softmax(z), for each row along the last axis."""
    launch(losses.softmax_cross_entropy, stream, {"reduction": "none"}, logits=logits, target=target, out=out)


def softmax_cross_entropy_gradient(logits: Any, target: Any, upstream: Any, out: Any, stream: Any = None) -> None:
    arrays = dict(logits=logits, target=target, upstream=upstream, out=out)
    launch(losses.softmax_cross_entropy, stream, {"reduction": "none"}, **arrays)


CuDNN_softmax_cross_entropy = softmax_cross_entropy  # Hetu has a second kernel for it, and we have one


def CuDNN_softmax_cross_entropy_gradient(upstream: Any, logits: Any, target: Any, out: Any, stream: Any = None) -> None:
    softmax_cross_entropy_gradient(logits, target, upstream, out, stream)


def softmax_cross_entropy_sparse(logits: Any, labels: Any, ignored_index: int, out: Any, stream: Any = None) -> None:
    """logsumexp(z) − z[y], for each row along the last axis. It is 0 where the label is `ignored_index`."""
    launch(losses.sparse_softmax_cross_entropy, stream, _ignoring(ignored_index), logits=logits, labels=labels, out=out)


def softmax_cross_entropy_sparse_gradient(
    logits: Any, labels: Any, upstream: Any, ignored_index: int, out: Any, stream: Any = None
) -> None:
    arrays = dict(logits=logits, labels=labels, upstream=upstream, out=out)
    launch(losses.sparse_softmax_cross_entropy, stream, _ignoring(ignored_index), **arrays)


def _ignoring(index: int) -> dict[str, Any]:
    return {"ignore_index": check_integer("ignored_index", index), "reduction": "none"}


def cross_entropy(prediction: Any, target: Any, out: Any, stream: Any = None) -> None:
    """−Σ t·log p, for each row of probabilities along the last axis."""
    launch(hetu.cross_entropy, stream, {}, prediction=prediction, target=target, out=out)


def cross_entropy_gradient(upstream: Any, prediction: Any, target: Any, out: Any, stream: Any = None) -> None:
    launch(hetu.cross_entropy, stream, {}, prediction=prediction, target=target, upstream=upstream, out=out)


def cross_entropy_sparse(prediction: Any, labels: Any, ignored_index: int, out: Any, stream: Any = None) -> None:
    """−log p[y], for each row of probabilities along the last axis. It is 0 where the label is `ignored_index`."""
    settings = {"ignore_index": check_integer("ignored_index", ignored_index)}
    launch(hetu.sparse_cross_entropy, stream, settings, prediction=prediction, labels=labels, out=out)


def cross_entropy_sparse_gradient(
    upstream: Any, prediction: Any, labels: Any, ignored_index: int, out: Any, stream: Any = None
) -> None:
    arrays = dict(prediction=prediction, labels=labels, upstream=upstream, out=out)
    launch(hetu.sparse_cross_entropy, stream, {"ignore_index": check_integer("ignored_index", ignored_index)}, **arrays)


def nll_loss_link(log_prob: Any, labels: Any, out: Any, stream: Any = None) -> None:
    """The mean of −log_prob[y] over the rows."""
    launch(losses.nll, stream, {}, log_prob=log_prob, labels=labels, out=out)


def nll_loss_grad_link(upstream: Any, labels: Any, out: Any, stream: Any = None) -> None:
    """This gradient needs only the shape of the log probabilities, so `out` stands in for them."""
    launch(losses.nll, stream, {}, out=out, labels=labels, upstream=upstream)


def masked_mse(prediction: Any, target: Any, mask: Any, out: Any, stream: Any = None) -> None:
    """Σ mask·(prediction − target)² / Σ mask."""
    launch(_masked_mse, stream, {}, prediction=prediction, target=target, mask=mask, out=out)


def masked_mse_gradient(prediction: Any, target: Any, mask: Any, upstream: Any, out: Any, stream: Any = None) -> None:
    launch(_masked_mse, stream, {}, prediction=prediction, target=target, mask=mask, upstream=upstream, out=out)


def _masked_mse(prediction: Node, target: Node, mask: Node) -> Node:
    return losses.mse(prediction, target, mask=mask)


def center_loss(features: Any, labels: Any, centers: Any, out: Any, stream: Any = None, *, scale: float = 1.0) -> None:
    """scale/(2N) · Σ‖xᵢ − centers[yᵢ]‖². The centers are only read."""
    arrays = dict(features=features, labels=labels, centers=centers, out=out)
    launch(_center, stream, {"scale": check_number("scale", scale, 0)}, **arrays)


def center_loss_gradient(
    features: Any, labels: Any, centers: Any, upstream: Any, out: Any, stream: Any = None, *, scale: float = 1.0
) -> None:
    arrays = dict(features=features, labels=labels, centers=centers, upstream=upstream, out=out)
    launch(_center, stream, {"scale": check_number("scale", scale, 0)}, **arrays)


def _center(features: Node, labels: Node, centers: Any, scale: float) -> Node:
    loss = Center(features, as_indices(labels), centers, alpha=0, scale=scale, tag=None)
    loss.state_variables = ()  # these centers are the caller's, and no variable that a step could move
    return loss


def sigmoid_focal_loss(
    logits: Any,
    labels: Any,
    num_positives: Any,
    out: Any,
    stream: Any = None,
    *,
    num_classes: int,
    gamma: float = 2.0,
    alpha: float = 0.25,
    scale: float = 1.0,
) -> None:
    """RetinaNet's loss, in the layout of `losses.sigmoid_focal`. With `num_positives=None`, they are counted."""
    arrays = dict(logits=logits, labels=labels, **_positives(num_positives), out=out)
    launch(_sigmoid_focal, stream, _focal_settings(num_classes, gamma, alpha, scale), **arrays)


def sigmoid_focal_loss_gradient(
    logits: Any,
    labels: Any,
    num_positives: Any,
    upstream: Any,
    out: Any,
    stream: Any = None,
    *,
    num_classes: int,
    gamma: float = 2.0,
    alpha: float = 0.25,
    scale: float = 1.0,
) -> None:
    arrays = dict(logits=logits, labels=labels, **_positives(num_positives), upstream=upstream, out=out)
    launch(_sigmoid_focal, stream, _focal_settings(num_classes, gamma, alpha, scale), **arrays)


def _positives(count: Any) -> dict[str, Any]:
    return {} if count is None else {"num_positives": count}


def _focal_settings(num_classes: int, gamma: float, alpha: float, scale: float) -> dict[str, Any]:
    return {
        "num_classes": check_integer("num_classes", num_classes, 1),
        "gamma": check_number("gamma", gamma, 0),
        "alpha": check_number("alpha", alpha, 0, 1),
        "scale": check_number("scale", scale, 0),
    }


def _sigmoid_focal(logits: Node, labels: Node, num_positives: Node | None = None, **settings: Any) -> Node:
    return losses.sigmoid_focal(logits, labels, num_positives, **settings)
