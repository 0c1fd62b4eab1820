"""What Hetu's losses need beyond minigraph's own."""

from typing import Any

from minigraph.graph.node import Node
from minigraph.ops.elementwise import promote, stop_gradient
from minigraph.ops.logic import equal, where
from minigraph.ops.losses.classes import nll
from minigraph.ops.losses.distributions import CrossEntropy
from minigraph.ops.transcendental import Log


class LogProbability(Log):
    """y = log x, where a probability of 0 that the loss does not use gets a gradient of 0, and not 0/0."""

    def gradient(self, output_grad: Node) -> list[Node | None]:
        x = self.inputs[0]
        return [output_grad / where(equal(x, 0) & equal(output_grad, 0), 1, x)]


def as_labels(labels: Any, prediction: Any) -> Any:
    """Labels get no gradient. They never widen the prediction, since a cast would hide its stable form."""
    return stop_gradient(labels).astype(promote(prediction)[0].dtype) if isinstance(labels, Node) else labels


def cross_entropy(probabilities: Any, target: Any) -> Node:
    """−Σ t·log p, for each row along the last axis."""
    return CrossEntropy(LogProbability(probabilities), as_labels(target, probabilities), -1, reduction="none")


def sparse_cross_entropy(probabilities: Any, labels: Any, ignore_index: int) -> Node:
    """−log p[y], for each row along the last axis."""
    return nll(LogProbability(probabilities), labels, ignore_index=ignore_index, reduction="none")
