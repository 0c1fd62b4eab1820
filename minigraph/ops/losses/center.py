"""The center loss of Wen et al. (2016), and the update that moves its centers."""

from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import FLOAT16, is_float
from minigraph.graph.errors import DtypeError, OptionError, ShapeError, check_number
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_rank, same_size
from minigraph.graph.variable import Variable
from minigraph.ops.arithmetic import square
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import widen
from minigraph.ops.gather import CheckedRows, FirstEqual, ScatterAdd, as_indices, take_rows
from minigraph.ops.joining import concatenate
from minigraph.ops.losses.base import Loss, Terms
from minigraph.ops.markers import WholeBatch
from minigraph.ops.state import Stateful, Update, UpdateRows


class Center(Loss, Stateful):
    formula = "scale/2 · ‖x − centers[y]‖²"
    _constant_inputs = ("labels", "centers")

    def __init__(self, inputs: dict[str, Any], alpha: float, scale: float, tag: str | None) -> None:
        super().__init__(inputs, tag=tag)
        self.alpha = check_number("alpha", alpha, 0, 1)
        self.scale = check_number("scale", scale, 0)

    def _terms_shape(self, shapes: dict[str, Shape]) -> Shape:
        features, labels, centers = shapes.values()
        check_rank(features, 2, "the features")
        check_rank(labels, 1, "the labels")
        check_rank(centers, 2, "the centers")
        same_size(features[0], labels[0], "the numbers of features and labels")
        same_size(features[1], centers[1], "the widths of features and centers")
        if centers[0] == 0:
            raise ShapeError("there must be at least one center")
        return features

    def _terms(self, prediction: Node, labels: Node, centers: Node) -> Terms:
        offset = _offset(prediction, CheckedRows(labels, centers, "label"), centers)
        count = constant(prediction.known_shape[0], self.dtype)
        return Terms(self.scale / 2 * square(offset), self.scale * offset, divisor=count)

    @property
    def _state(self) -> tuple[Variable, ...]:
        assert isinstance(self.inputs[2], Variable)
        return (self.inputs[2],)

    @classmethod
    def _updates(cls, ops: Sequence["Center"]) -> list[Update]:
        first, (centers,) = ops[0], ops[0]._state
        for other in ops[1:]:
            if other.alpha != first.alpha:
                raise OptionError(f"{describe(first)} and {describe(other)} share centers, but differ in alpha")
        features = concatenate([WholeBatch(widen(op.inputs[0])) for op in ops])
        rows = concatenate([WholeBatch(CheckedRows(op.inputs[1], centers, "label")) for op in ops])
        return [UpdateRows(CenterPull(features, rows, centers, first.alpha), rows, centers, adds=True)]


class CenterPull(Composite):
    """How far each sample moves its center: alpha·(x − c) / (1 + the samples of its class)."""

    def __init__(self, features: Node, rows: Node, centers: Node, alpha: float) -> None:
        super().__init__(features, rows, centers)
        self.alpha = alpha

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, features: Node, rows: Node, centers: Node) -> Node:
        # Each class is counted at its first sample, so that absent classes cost nothing.
        count, first = features.known_shape[0], FirstEqual(rows)
        members = ScatterAdd(broadcast_to(constant(1, self.dtype), (count, 1)), first, count)
        pulls = _offset(features, rows, centers) * (self.alpha / (1 + take_rows(members, first)))
        # A float16 center would round each small pull away, so there the first sample carries the whole class's.
        return ScatterAdd(pulls, first, count) if centers.dtype == FLOAT16 else pulls


def _offset(features: Node, rows: Node, centers: Node) -> Node:
    return features - take_rows(centers, rows).astype(features.dtype)


def center(
    features: Any,
    labels: Any,
    centers: Variable,
    *,
    alpha: float = 0.5,
    scale: float = 1.0,
    tag: str | None = None,
) -> Node:
    """scale/(2N) · Σ‖xᵢ − c[yᵢ]‖², for a (classes, width) Variable of centers.

    The centers get no gradient. Each training step that uses the loss moves them once, over all calls on
    that table: c[j] += alpha · Σ(xᵢ − c[j]) / (1 + nⱼ), for the nⱼ samples of class j.
    """
    if not isinstance(centers, Variable) or not is_float(centers.dtype):
        raise DtypeError(f"centers must be a float Variable, such as init.zeros((classes, width)): got {centers!r}")
    return Center({"prediction": features, "labels": as_indices(labels), "centers": centers}, alpha, scale, tag)
