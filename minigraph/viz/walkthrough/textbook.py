"""Formulas as a textbook has them.

The ops' own rules are arranged not to overflow or cancel, which hides their shape. So the walk prints these, which are
graphs too, and takes each result from the op's own rule. The tests compare the two.
"""

from typing import NamedTuple

import numpy as np

from minigraph.graph.node import Node, Op
from minigraph.ops.activations import Sigmoid
from minigraph.ops.arithmetic import square
from minigraph.ops.composite import Composite
from minigraph.ops.gather import OneHot
from minigraph.ops.losses.base import Divisor, Loss
from minigraph.ops.losses.binary import BinaryCrossEntropy, BinaryCrossEntropyWithLogits
from minigraph.ops.losses.classes import SparseSoftmaxCrossEntropy
from minigraph.ops.losses.distributions import SoftmaxCrossEntropy
from minigraph.ops.losses.regression import Mse
from minigraph.ops.matmul import Matmul
from minigraph.ops.softmax import Softmax
from minigraph.ops.transcendental import log
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.formulas import fresh_names
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.walk import Walk


class Form(NamedTuple):
    root: Node
    symbols: dict[Node, Formula]  # for its own parts
    meanings: dict[Node, Formula]  # of those symbols that need one


def chain_rule(op: Op, place: int, incoming: Node, walk: Walk, is_tangent: bool = False) -> Form | None:
    """The gradient by one input, from that by the op. Or the op's tangent, from that of one input."""
    if type(op) is Sigmoid:
        return Form(incoming * (op * (1 - op)), {op: n.call("σ", [walk.name(op.inputs[0])])}, {})
    if type(op) is Matmul and not is_tangent and (root := _of_vectors(op, place, incoming, walk)) is not None:
        return Form(root, {}, {})
    if place == 0 and isinstance(op, Loss) and (plain := _PlainLoss.of(op, walk)):
        return plain.form(
            (plain.slope * incoming).sum() if is_tangent else plain.slope, None if is_tangent else incoming
        )
    return None


class Outer(Composite):
    def expand(self, a: Node, b: Node) -> Node:
        return a[:, None] * b


def _of_vectors(op: Op, place: int, incoming: Node, walk: Walk) -> Node | None:
    """Matmul's own rule makes matrices of them first."""
    (a, b), ranks = op.inputs, tuple(walk.values[x].ndim for x in op.inputs)
    if ranks == (1, 1):
        return incoming * op.inputs[1 - place]
    if ranks == (2, 1):
        return a.T @ incoming if place else Outer(incoming, b)
    if ranks == (1, 2):
        return Outer(a, incoming) if place else b @ incoming
    return None


def loss_value(op: Node, walk: Walk) -> Form | None:
    plain = _PlainLoss.of(op, walk) if isinstance(op, Loss) else None
    if plain is None:
        return None
    form = plain.form(plain.total, None)
    return form if isinstance(op, Mse) else form._replace(root=-form.root)


class _PlainLoss:
    """A familiar loss with no mask, weights or smoothing: the `slope` of its terms, and their `total` less its sign."""

    @classmethod
    def of(cls, loss: Loss, walk: Walk) -> "_PlainLoss | None":
        if len(loss.inputs) != 2 or loss.reduction == "none":
            return None
        x, t = (walk.values[node] for node in loss.inputs)
        if type(loss) is SparseSoftmaxCrossEntropy:
            is_plain = loss.axis in (-1, x.ndim - 1) and not loss.smoothing and not np.any(t == loss.ignore_index)
        else:
            is_plain = type(loss) in (SoftmaxCrossEntropy, Mse, BinaryCrossEntropy, BinaryCrossEntropyWithLogits)
        return cls(loss, walk) if is_plain and x.size and loss.inputs[0] is not loss.inputs[1] else None

    def __init__(self, loss: Loss, walk: Walk) -> None:
        self.loss, self.walk = loss, walk
        self.symbols: dict[Node, Formula] = {}
        self.meanings: dict[Node, Formula] = {}
        x, t = loss.inputs
        if isinstance(loss, Mse):
            self.total, self.slope = square(x - t).sum(), 2 * (x - t)
        elif isinstance(loss, BinaryCrossEntropy):
            self.total, self.slope = _binary(x, t), (x - t) / (x * (1 - x))
        elif isinstance(loss, BinaryCrossEntropyWithLogits):
            p = self._defined("p", Sigmoid(x), n.call("σ", [walk.name(x)]), "the probabilities")
            self.total, self.slope = _binary(p, t), p - t
        else:
            assert isinstance(loss, (SoftmaxCrossEntropy, SparseSoftmaxCrossEntropy))
            p = self._defined("p", Softmax(x, loss.axis), n.call("softmax", [walk.name(x)]), "the probabilities")
            if isinstance(loss, SparseSoftmaxCrossEntropy):
                t, labels = OneHot(t, walk.values[x].shape[-1], x.dtype), t
                self.symbols[t] = n.call("onehot", [walk.name(labels)])
                self.slope = p - t
            else:
                self.slope = p * t.sum(loss.axis, keepdims=True) - t
            self.total = (t * log(p)).sum()

    def form(self, part: Node, factor: Node | None) -> Form:
        if self.loss.reduction == "mean":
            part = part / self._defined("N", Divisor(self.loss), None, "the number of terms")
        return Form(part if factor is None else factor * part, self.symbols, self.meanings)

    def _defined(self, letter: str, node: Node, formula: Formula | None, words: str) -> Node:
        taken = {x.text for x in self.walk.symbols.values()}
        name = self.symbols[node] = n.symbol(next(fresh_names(letter, taken)) if letter in taken else letter)
        left = name if formula is None else n.equation(name, formula)
        self.meanings[node] = n.phrase(left, f", {words}" if formula else f" is {words}")
        return node


def _binary(p: Node, t: Node) -> Node:
    return (t * log(p) + (1 - t) * log(1 - p)).sum()
