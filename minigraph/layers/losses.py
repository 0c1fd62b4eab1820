"""Hetu's losses as layers."""

from collections.abc import Callable
from typing import Any

from minigraph import losses
from minigraph.graph.errors import check_choice
from minigraph.graph.node import Node
from minigraph.layers.module import Module
from minigraph.ops.hetu_shapes import reduced
from minigraph.ops.losses.hetu import as_labels
from minigraph.ops.reductions import mean, sum


class _Loss(Module):
    """As in Hetu, only axis 0 is reduced, and a full reduction has shape (1,)."""

    def __init__(self, reduction: str | None = "mean") -> None:
        self._reduction = check_choice("reduction", reduction or "none", ["mean", "sum", "none"])

    def _reduced(self, loss: Callable[..., Node], inputs: Any, targets: Any, **options: Any) -> Node:
        terms = loss(inputs, targets, reduction="none", **options)
        return terms if self._reduction == "none" else reduced(mean if self._reduction == "mean" else sum, terms, 0)


class MSELoss(_Loss):
    def forward(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.mse, inputs, targets)


class MAELoss(_Loss):
    def forward(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.l1, inputs, targets)


class BCELoss(_Loss):
    def forward(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.binary_cross_entropy, inputs, as_labels(targets, inputs))


class BCEWithLogitsLoss(_Loss):
    def forward(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.binary_cross_entropy_with_logits, inputs, as_labels(targets, inputs))


class SoftmaxCrossEntropyLoss(_Loss):
    """Its targets are class numbers, of which −1 costs nothing, or with `sparse=False` distributions."""

    def __init__(self, reduction: str | None = "mean", sparse: bool = True) -> None:
        super().__init__(reduction)
        self._sparse = sparse

    def forward(self, inputs: Any, targets: Any) -> Node:
        if self._sparse:
            return self._reduced(losses.sparse_softmax_cross_entropy, inputs, targets, ignore_index=-1)
        return self._reduced(losses.softmax_cross_entropy, inputs, as_labels(targets, inputs))
