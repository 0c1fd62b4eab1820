"""Translations of losses. Each loss supplies its own terms, so only their reduction is written here."""

from minigraph.graph.node import Node
from minigraph.onnx.formulas import check_reads_no_size, needs_sizes, stabilized
from minigraph.onnx.nodes import Onnx, integers, refusal, translates
from minigraph.ops.losses.base import Loss, _masked
from minigraph.ops.losses.binary import BinaryCrossEntropy, BinaryCrossEntropyWithLogits
from minigraph.ops.losses.classes import ClassLoss, Nll, SparseSoftmaxCrossEntropy
from minigraph.ops.losses.distributions import CrossEntropy, DistributionLoss, KlDiv, SoftmaxCrossEntropy
from minigraph.ops.losses.embeddings import VectorLoss
from minigraph.ops.losses.focal import BinaryFocal, SoftmaxFocal
from minigraph.ops.losses.regression import L1, Huber, Mse


@translates(Mse, L1, Huber, BinaryCrossEntropy, BinaryCrossEntropyWithLogits, BinaryFocal)
@translates(SoftmaxCrossEntropy, CrossEntropy, KlDiv, Nll, SparseSoftmaxCrossEntropy, SoftmaxFocal)
def _loss(op: Loss, *inputs: Node) -> Node:
    if isinstance(op, ClassLoss) and inputs[0].known_shape[op.axis] is None:
        raise refusal(op, f"the number of classes must be fixed, but the prediction has shape {inputs[0].shape}")
    ready, terms = op._terms(inputs)
    value = _masked(terms, ready.mask)
    if op.reduction != "none":
        return stabilized(op._divided(value.sum(), ready, value), op)
    value = stabilized(value, op)
    if isinstance(op, (ClassLoss, DistributionLoss, VectorLoss)):
        return Onnx("Squeeze", value, integers([op.axis]))
    if value.ndim != op.ndim:
        raise needs_sizes(op)
    return value


def by_its_terms(op: Loss, *inputs: Node) -> Node:
    """For any other loss, whose terms might read a size that is free."""

    def parts(loss: Loss) -> list[Node]:
        ready, terms = loss._terms(tuple(loss.inputs))
        return [loss._closed(x) for x in (terms, ready.mask, ready.class_weight, ready.divisor) if x is not None]

    check_reads_no_size(op, parts)
    return _loss(op, *inputs)
