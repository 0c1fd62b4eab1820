"""What all losses share: masks, reductions and divisors."""

import math
from typing import Any, ClassVar, NamedTuple

from minigraph.graph.dtypes import Dtype, working_dtype
from minigraph.graph.errors import OptionError, RuleShapeError, ShapeError, check_choice, check_number
from minigraph.graph.function import Parameter
from minigraph.graph.leaves import as_node, constant, is_loose
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_rank, check_stretches, is_concrete, product, same_shape
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.broadcast import BroadcastLike, ones_like
from minigraph.ops.composite import Composite, named, tentatively
from minigraph.ops.elementwise import astype, promote
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.views import expand_dims
from minigraph.transforms.rules import written_at

_IN_CODE = {"target": "target", "labels": "label", "mask": "mask", "weight": "weight", "pos_weight": "pos_weight"}


class Prepared(NamedTuple):
    """A loss's inputs, made ready for its `term` and `slope`."""

    arguments: dict[str, Any]
    mask: Node | None = None  # what each term is multiplied by; 0 leaves it out
    class_weight: Node | None = None  # already in the terms; a mean also divides by it
    divisor: Node | None = None  # for a loss that has one of its own


class Loss(Composite):
    """One node for a whole loss. A subclass defines `term`, and may define `slope` and `term_shape`.

    All three take the prediction, the target if there is one, and by name any further inputs of the constructor.
    """

    formula: ClassVar[str] = "term(prediction, target)"  # one term, for people to read
    constant_inputs: ClassVar[tuple[str, ...]] = ("mask", "labels")  # these get no gradient
    index_inputs: ClassVar[tuple[str, ...]] = ("labels",)  # these keep their dtype
    masked_inputs: ClassVar[tuple[str, ...]] = ("prediction", "target")  # these are 0 where the mask is
    setting_names: ClassVar[tuple[str, ...] | None] = ("reduction", "divisor")
    _predicts: ClassVar[str] = "prediction"  # what generated code calls an element of the prediction

    def __init__(
        self,
        prediction: Any,
        target: Any = None,
        *,
        mask: Any = None,
        reduction: str = "mean",
        divisor: Any = "weight",
        tag: str | None = None,
        **inputs: Any,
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

        given = dict(zip(["prediction", "target"], promote(prediction, *([] if target is None else [target]))))
        dtype = working_dtype(given["prediction"].dtype)
        if target is not None and given["target"].dtype != dtype:  # float16 must not round it before the loss sees it
            given["target"] = target if isinstance(target, Node) and not is_loose(target) else astype(target, dtype)
        for role, x in (inputs | {"mask": mask, "divisor": divisor}).items():
            if x is not None:  # bare numbers get the loss's precision; nodes are cast inside the kernel
                given[role] = as_node(x) if isinstance(x, Node) or role in self.index_inputs else astype(x, dtype)
        self.roles = tuple(given)
        super().__init__(*given.values())

    def term(self, *args: Any, **inputs: Any) -> Node:
        """The loss of each element of the prediction, or of each row of it."""
        raise NotImplementedError(f"{describe(self)} does not define term")

    def slope(self, *args: Any, **inputs: Any) -> Node | None:
        """The derivative of the terms by the prediction. Without it, the chain rule is applied to `term`."""
        return None

    def term_shape(self, *args: Any, **shapes: Any) -> Shape:
        """The shape of the terms, from those of the inputs. Without it, `term` is tried on nodes of those shapes."""
        shapes = dict(zip(["prediction", "target"], args)) | shapes
        given = {role: Parameter(role, shape, self.dtype) for role, shape in shapes.items()}
        for role in given.keys() & self.index_inputs:
            given[role].dtype = self.inputs[self.roles.index(role)].dtype
        positional, by_name = _in_order(given)
        terms = tentatively(lambda: as_node(self.term(*positional, **by_name)), list(given.values()))
        prediction = shapes["prediction"]
        shape = prediction if terms is None or terms.shape is None else terms.shape
        if len(shape) >= len(prediction) and product(shape[len(prediction) - 1 :]) != 1 and "target" in shapes:
            same_shape(prediction, shapes["target"], "prediction and target")
        check_stretches(shape, prediction[: len(shape)])
        return shape

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        """Put 0 in what the mask leaves out, so that no arithmetic ever sees what was there."""
        for role in inputs.keys() & self.masked_inputs:
            inputs[role] = left_out(inputs[role], mask)
        return Prepared(inputs, mask)

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return working_dtype(input_dtypes[0])

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        shapes = dict(zip(self.roles, input_shapes))
        mask, divisor = shapes.pop("mask", None), shapes.pop("divisor", ())
        positional, by_name = _in_order(shapes)
        terms = self.term_shape(*positional, **by_name)
        if mask is not None:
            check_rank(mask, len(terms), "the mask")
            check_stretches(mask, terms)
        check_one_element(divisor, "the divisor")
        return terms if self.reduction == "none" else ()

    def shape_without_ranks(self) -> Shape | None:
        return None if self.reduction == "none" else ()

    def gradient(self, output_grad: Node) -> list[Node | None]:
        gradients = zip(self.roles, super().gradient(output_grad))
        return [None if role in self.constant_inputs else gradient for role, gradient in gradients]

    def picked(self) -> list[Node | None]:
        counted = Counted(self) if "mask" in self.roles or hasattr(self, "ignore_index") else None
        return [counted if role in self.masked_inputs else None for role in self.roles]

    def expand(self, *inputs: Node) -> Node:
        ready, terms = self._terms(inputs)
        masked = _masked(terms, ready.mask)
        if self.reduction == "none":
            return named("loss", masked.reshape(self.infer_shape([node.known_shape for node in inputs])))
        return named("loss", self._divided(named("total", masked.sum()), ready, terms))

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        if index != 0:
            return None
        ready, terms = self._terms(inputs)
        positional, by_name = _in_order(ready.arguments)
        slope = self.slope(*positional, **by_name)
        if slope is None:
            return None
        scale = (
            output_grad.reshape(terms.shape) if self.reduction == "none" else self._divided(output_grad, ready, terms)
        )
        try:
            gradient = named("slope", slope) * _for_each_element(_masked(named("scale", scale), ready.mask), slope)
            if written_at(self, "slope") and _is_transposed(gradient.known_shape, positional[0].known_shape):
                raise ShapeError  # the reshape would hide it
            gradient = left_out(gradient, ready.mask if "mask" in self.roles else None)
            return named("grad", gradient.reshape(inputs[0].shape))
        except ShapeError:
            wanted = f"must have the prediction's shape, {positional[0].shape}, but has {slope.shape}"
            raise RuleShapeError(f"{type(self).__name__}.slope {wanted}") from None

    def _terms(self, inputs: tuple[Node, ...]) -> tuple[Prepared, Node]:
        given = dict(zip(self.roles, inputs))
        for role, node in given.items():
            named(self._predicts if role == "prediction" else _IN_CODE.get(role, ""), node)
            if role not in (*self.index_inputs, "mask", "centers"):
                given[role] = node.astype(self.dtype)
        divisor = given.pop("divisor", None)
        ready = self.prepare(**given)
        positional, by_name = _in_order(ready.arguments)
        terms = named("term", astype(self.term(*positional, **by_name), self.dtype))
        return ready if divisor is None else ready._replace(divisor=divisor.reshape(())), terms

    def _divided(self, total: Node, ready: Prepared, terms: Node) -> Node:
        return total if self.reduction == "sum" else self._over(total, named("divisor", self._divisor(ready, terms)))

    def _over(self, total: Node, divisor: Node) -> Node:
        return where(equal(divisor, 0), 0, total / divisor)  # when nothing counts, the loss is 0

    def _divisor(self, ready: Prepared, terms: Node) -> Node:
        if ready.divisor is not None:
            return ready.divisor
        counts = constant(1, self.dtype)
        if ready.mask is not None and self.divisor != "all":
            counts = (not_equal(ready.mask, 0) if self.divisor == "count" else ready.mask).astype(self.dtype)
        if ready.class_weight is not None and self.divisor == "weight":
            counts = MultiplyOrZero(counts, ready.class_weight)
        if not (is_concrete(terms.shape) and is_concrete(counts.shape)):  # as in an export, where sizes stay free
            return BroadcastLike(counts, terms).sum()
        # Each count stands for as many terms as it is broadcast to.
        return named("counted", named("tally", counts).sum()) * (
            math.prod(terms.known_shape) // (math.prod(counts.known_shape) or 1)
        )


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
        return self.loss._divisor(*self.loss._terms(inputs))


class Counted(Divisor):
    """1 for each element of a loss's prediction that is neither masked out nor ignored."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, *inputs: Node) -> Node:
        return left_out(ones_like(inputs[0], self.dtype), self.loss._terms(inputs)[0].mask)


def _in_order(arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The prediction and the target go by position, so that a subclass may call them what it likes."""
    rest = dict(arguments)
    return [rest.pop(role) for role in ("prediction", "target") if role in rest], rest


def _is_transposed(found: Shape, wanted: Shape) -> bool:
    first, second = ([size for size in shape if size != 1] for shape in (found, wanted))
    return None not in (*first, *second) and len(first) == len(second) and first != second


def _for_each_element(x: Node, like: Node) -> Node:
    """A value for each row, with the axes that it lacks to meet each element of the row."""
    missing = len(like.known_shape) - len(x.known_shape)
    return expand_dims(x, range(-missing, 0)) if missing > 0 and x.ndim else x


def _masked(x: Node, mask: Node | None) -> Node:
    if mask is None:
        return x
    return where(mask, x if mask.dtype == bool else mask.astype(x.dtype) * x, 0)


def left_out(x: Node, mask: Node | None) -> Node:
    """x with 0 wherever the mask is 0."""
    return x if mask is None else where(_for_each_element(mask, x), x, 0)


def check_one_element(shape: Shape, what: str) -> None:
    if product(shape) not in (1, None):
        raise ShapeError(f"{what} must have one element, but has shape {shape}")
