"""Translations of reductions, softmax and einsum."""

import string

import numpy as np

from minigraph.graph.dtypes import BOOL, INT32, INT64
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import normal_axes
from minigraph.onnx.nodes import Onnx, integers, translates
from minigraph.ops.einsum import Einsum, Tensordot
from minigraph.ops.logic import equal, where
from minigraph.ops.reductions import Argmax, Argmin, Cumsum, Max, MaxSkippingNan, Mean, Min, OverAxes, Prod, Sum
from minigraph.ops.softmax import AlongAxis, LogSoftmax, Logsumexp, MaskedSoftmax, MinusMax, Softmax, softmax

REDUCTIONS: dict[type[Op], str] = {
    Sum: "ReduceSum",
    Prod: "ReduceProd",
    Max: "ReduceMax",
    MaxSkippingNan: "ReduceMax",
    Min: "ReduceMin",
    Mean: "ReduceMean",
    Logsumexp: "ReduceLogSumExp",
}


@translates(*REDUCTIONS)
def _reduce(op: OverAxes, x: Node) -> Node:
    x, axes = x.astype(op.dtype), normal_axes(op.axes, len(x.known_shape))
    if not axes:  # which to ONNX would mean all axes
        return x
    return Onnx(REDUCTIONS[type(op)], x, integers(axes), keepdims=int(op.keepdims))


@translates(Argmax, Argmin)
def _argmax(op: Argmax, x: Node) -> Node:
    if op.axes is None:
        first = type(op)(x.reshape(-1), 0)
        return first.reshape(op.shape) if op.keepdims else first
    numbers = x.astype(INT32) if x.dtype == BOOL else x
    operator = "ArgMin" if isinstance(op, Argmin) else "ArgMax"
    return Onnx(operator, numbers, dtype=INT64, axis=op.axes[0], keepdims=int(op.keepdims))


@translates(Cumsum)
def _cumsum(op: Cumsum, x: Node) -> Node:
    return Onnx("CumSum", x, constant(op.axis, INT64))


@translates(Softmax, LogSoftmax)
def _softmax(op: AlongAxis, x: Node) -> Node:
    return Onnx(op.op_type, x, axis=op.axis)


@translates(MaskedSoftmax)
def _masked_softmax(op: MaskedSoftmax, x: Node) -> Node:
    return where(equal(x.max(op.axis, keepdims=True), -np.inf), 0, softmax(x, op.axis))


@translates(MinusMax)
def _minus_max(op: Op, x: Node, largest: Node) -> Node:
    return where(equal(x, np.inf), 0, x - largest)


@translates(Einsum, Tensordot)
def _einsum(op: Einsum, *operands: Node) -> Node:
    """ONNX broadcasts less freely than NumPy, so ellipses become letters and stretched axes are dropped."""
    terms, result = op._labels([x.known_shape for x in operands])
    labels = dict.fromkeys(label for term in terms for label in term)
    spare = (letter for letter in string.ascii_letters if letter not in labels)
    letters = {label: label if label.isalpha() else next(spare) for label in labels}
    long = {label for term, x in zip(terms, operands) for label, size in zip(term, x.known_shape) if size != 1}
    inputs, subscripts = [], []
    for term, x in zip(terms, operands):
        stretched = [axis for axis, label in enumerate(term) if label in long and x.known_shape[axis] == 1]
        inputs.append(Onnx("Squeeze", x, integers(stretched)) if stretched else x)
        subscripts.append("".join(letters[label] for axis, label in enumerate(term) if axis not in stretched))
    equation = ",".join(subscripts) + "->" + "".join(letters[label] for label in result)
    return Onnx("Einsum", *inputs, equation=equation)
