"""What all losses share: masks, reductions and divisors."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from minigraph.graph.dtypes import Dtype, working_dtype
from minigraph.graph.errors import OptionError, ShapeError, check_choice, check_number
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, check_rank, check_stretches, product, same_shape
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import astype, promote
from minigraph.ops.logic import equal, not_equal, where


@dataclass
class Terms:
    """A loss before its reduction, and its derivative, side by side."""

    value: Node  # each term; a class axis stays, with size 1
    slope: Node  # the derivative of each term by the prediction
    mask: Node | None = None  # what each term is multiplied by; 0 leaves it out
    class_weight: Node | None = None  # already in value and slope; a mean also divides by it
    divisor: Node | None = None  # for a loss that has one of its own


class Loss(Composite):
    """One node for a whole loss. A subclass writes `_terms`, whose arguments are its inputs by name."""

    formula: ClassVar[str]  # one term, for people to read
    _constant_inputs: ClassVar[tuple[str, ...]] = ("mask", "labels")  # these get no gradient

    def __init__(
        self,
        inputs: dict[str, Any],
        mask: Any = None,
        reduction: str = "mean",
        divisor: Any = "weight",
        tag: str | None = None,
    ) -> None:
        self.reduction = check_choice("reduction", reduction, ["mean", "sum", "none"])
        if tag is not None and not (isinstance(tag, str) and tag):
            raise OptionError(f"tag must be a non-empty string, but got {tag!r}")
        self.tag = tag
        self.divisor = "given"
        if isinstance(divisor, str):
            self.divisor, divisor = check_choice("divisor", divisor, ["weight", "count", "all"]), None
        elif not isinstance(divisor, Node):
            divisor = check_number("divisor", divisor, 0)
        if divisor is not None and reduction != "mean":
            raise OptionError(f"a divisor needs reduction='mean', but got reduction={reduction!r}")

        given = {role: x for role, x in (inputs | {"mask": mask, "divisor": divisor}).items() if x is not None}
        first, *others = given
        if "target" in given:
            given["prediction"], given["target"] = promote(given["prediction"], given["target"])
        (given[first],) = promote(given[first])
        for role in others:  # bare numbers get the loss's precision; nodes are cast inside the kernel
            if role != "labels" and not isinstance(given[role], Node):
                given[role] = astype(given[role], working_dtype(given[first].dtype))
        self.roles = tuple(given)
        super().__init__(*map(as_node, given.values()))

    def _terms(self, *args: Any, **inputs: Any) -> Terms:
        raise NotImplementedError

    def _terms_shape(self, shapes: dict[str, Shape]) -> Shape:
        return same_shape(shapes["prediction"], shapes["target"], "prediction and target")

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return working_dtype(input_dtypes[0])

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shapes = dict(zip(self.roles, input_shapes))
        terms = self._terms_shape(shapes)
        if "mask" in shapes:
            check_rank(shapes["mask"], len(terms), "the mask")
            check_stretches(shapes["mask"], terms)
        check_one_element(shapes.get("divisor", ()), "the divisor")
        return terms if self.reduction == "none" else ()

    def shape_without_ranks(self) -> Shape | None:
        return None if self.reduction == "none" else ()

    def gradient(self, output_grad: Node) -> list[Node | None]:
        gradients = zip(self.roles, super().gradient(output_grad))
        return [None if role in self._constant_inputs else gradient for role, gradient in gradients]

    def expand(self, *inputs: Node) -> Node:
        terms = self._prepared_terms(inputs)
        value = _masked(terms.value, terms.mask)
        if self.reduction == "none":
            return value.reshape(self.infer_shape([node.known_shape for node in inputs]))
        return self._divided(value.sum(), terms)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        if index != 0:
            return None
        terms = self._prepared_terms(inputs)
        if self.reduction == "none":
            scale = output_grad.reshape(terms.value.shape)
        else:
            scale = self._divided(output_grad, terms)
        return (terms.slope * _masked(scale, terms.mask)).reshape(inputs[0].shape)

    def _prepared_terms(self, inputs: tuple[Node, ...]) -> Terms:
        given = dict(zip(self.roles, inputs))
        for role, node in given.items():
            if role not in ("labels", "mask", "centers"):
                given[role] = node.astype(self.dtype)
        divisor = given.pop("divisor", None)
        terms = self._terms(**given)
        if divisor is not None:
            terms.divisor = divisor.reshape(())
        return terms

    def _divided(self, total: Node, terms: Terms) -> Node:
        if self.reduction == "sum":
            return total
        return self._over(total, self._counted(terms) if terms.divisor is None else terms.divisor)

    def _over(self, total: Node, divisor: Node) -> Node:
        return where(equal(divisor, 0), 0, total / divisor)  # when nothing counts, the loss is 0

    def _counts(self, terms: Terms) -> Node:
        """What each term adds to the divisor, in a shape that broadcasts to the terms'."""
        counts = constant(1, self.dtype)
        if terms.mask is not None and self.divisor != "all":
            counts = (not_equal(terms.mask, 0) if self.divisor == "count" else terms.mask).astype(self.dtype)
        if terms.class_weight is not None and self.divisor == "weight":
            counts = MultiplyOrZero(counts, terms.class_weight)
        return counts

    def _counted(self, terms: Terms) -> Node:
        counts = self._counts(terms)
        # Each count stands for as many terms as it is broadcast to.
        return counts.sum() * (math.prod(terms.value.known_shape) // (math.prod(counts.known_shape) or 1))


class Divisor(Composite):
    """What a loss's mean divides by, as a node of its own, so that it can be summed over ranks."""

    def __init__(self, loss: Loss) -> None:
        super().__init__(*loss.inputs)
        self.loss = loss

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return self.loss.dtype

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def expand(self, *inputs: Node) -> Node:
        terms = self.loss._prepared_terms(inputs)
        return self.loss._counted(terms) if terms.divisor is None else terms.divisor


def _masked(x: Node, mask: Node | None) -> Node:
    if mask is None:
        return x
    return MultiplyOrZero(mask.astype(x.dtype), x) if mask.dtype != bool else where(mask, x, 0)


def left_out(x: Node, mask: Node | None) -> Node:
    """x with 0 wherever the mask is 0, so that no arithmetic ever sees what was there."""
    return x if mask is None else where(mask, x, 0)


def check_one_element(shape: Shape, what: str) -> None:
    if product(shape) not in (1, None):
        raise ShapeError(f"{what} must have one element, but has shape {shape}")
