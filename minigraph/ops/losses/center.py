"""The center loss of Wen et al. (2016), and the update that moves its centers."""

from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import is_float, is_narrow
from minigraph.graph.errors import DtypeError, OptionError, ShapeError, check_number
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_rank, same_size
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite, named
from minigraph.ops.elementwise import widen
from minigraph.ops.gather import CheckedRows, FirstEqual, RowGradient, ScatterAdd, as_indices, take_rows
from minigraph.ops.joining import concatenate
from minigraph.ops.losses.base import Loss, Prepared
from minigraph.ops.markers import WholeBatch
from minigraph.ops.state import RowState, Update, UpdateRows


class Center(Loss, RowState):
    formula, _predicts = "scale/2 · ‖x − centers[y]‖²", "feature"
    constant_inputs = ("labels", "centers")
    setting_names = ("alpha", "scale")

    def __init__(self, features: Any, labels: Node, centers: Variable, alpha: float, scale: float, tag: Any) -> None:
        super().__init__(features, labels=labels, centers=centers, tag=tag)
        self.alpha = check_number("alpha", alpha, 0, 1)
        self.scale = check_number("scale", scale, 0)
        self.state_variables = (centers,)

    def term_shape(self, features: Shape, labels: Shape, centers: Shape) -> Shape:
        check_rank(features, 2, "the features")
        check_rank(labels, 1, "the labels")
        check_rank(centers, 2, "the centers")
        same_size(features[0], labels[0], "the numbers of features and labels")
        same_size(features[1], centers[1], "the widths of features and centers")
        if centers[0] == 0:
            raise ShapeError("there must be at least one center")
        return features

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        features, centers = inputs["prediction"], inputs["centers"]
        offset = _offset(features, CheckedRows(inputs["labels"], centers, "label"), centers)
        return Prepared({"offset": offset}, divisor=constant(features.known_shape[0], self.dtype))

    def term(self, offset: Node) -> Node:
        return self.scale / 2 * offset * offset

    def slope(self, offset: Node) -> Node:
        return self.scale * offset

    def moved_state(self, *values: Node) -> list[Node]:
        """In a loop or a branch, where the table passes from call to call."""
        (centers,), rows = values, CheckedRows(self.inputs[1], values[0], "label")
        pulls = CenterPull(widen(self.inputs[0]), rows, centers, self.alpha)
        return [centers + RowGradient(rows, pulls, centers).astype(centers.dtype)]

    @classmethod
    def row_update(cls, ops: Sequence["Center"]) -> Update:
        first, (centers,) = ops[0], ops[0].state_variables
        for other in ops[1:]:
            if other.alpha != first.alpha:
                raise OptionError(f"{describe(first)} and {describe(other)} share centers, but differ in alpha")
        features = concatenate([WholeBatch(widen(op.inputs[0]), op.inputs[1]) for op in ops])
        rows = concatenate([WholeBatch(CheckedRows(op.inputs[1], centers, "label"), op.inputs[0]) for op in ops])
        return UpdateRows(CenterPull(features, rows, centers, first.alpha), rows, centers, adds=True)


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
        return ScatterAdd(pulls, first, count) if is_narrow(centers.dtype) else pulls


def _offset(features: Node, rows: Node, centers: Node) -> Node:
    return named("offset", features - named("center", take_rows(centers, named("label", rows))).astype(features.dtype))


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
    return Center(features, as_indices(labels), centers, alpha, scale, tag)
