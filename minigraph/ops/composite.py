"""Ops that are written once, in terms of simpler ops.

A composite is one node in the user's graph. Once the feeds have fixed every shape, `expand` spells it out, and that
one formula serves NumPy, C and CUDA alike. Its derivatives are composites too, so they exist to any order.
"""

from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import Array, Dtype, is_float
from minigraph.graph.errors import DtypeError, MinigraphError, OptionError, ShapeError
from minigraph.graph.function import Parameter
from minigraph.graph.interpreter import Interpreter
from minigraph.graph.leaves import Constant, as_node
from minigraph.graph.node import Node, Op, PureOp, describe, users_node
from minigraph.graph.shapes import Shape, is_concrete
from minigraph.graph.traversal import operands, rewrite, topological_order
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.elementwise import Identity
from minigraph.ops.views import View
from minigraph.transforms.forward import sweep_forward
from minigraph.transforms.reverse import sweep
from minigraph.transforms.rules import in_rule_of
from minigraph.transforms.shortcuts import StableForm


class Composite(PureOp):
    """A subclass defines `expand(self, *inputs)`. Its shape, value, derivatives and kernels follow from that.

    With an `infer_shape` of its own, `expand` is not called until every size is known.
    """

    def __init__(self, *inputs: Any) -> None:
        super().__init__(*map(as_node, inputs))

    def expand(self, *inputs: Any, **unused: Any) -> Node:
        raise NotImplementedError(f"{describe(self)} does not define expand")

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        """A hand-derived gradient by one input, where that beats differentiating the expansion."""
        return None

    def _spell_out(self, stable: StableForm = None) -> Node:
        """The expansion on this op's inputs, with the stable form of each part that has one."""
        expansion = self._closed(self.expand(*self.inputs))
        if expansion.shape != self.shape:
            raise ShapeError(f"{describe(self)} has shape {self.shape}, but its formula gives {expansion.shape}")
        if expansion.dtype != self.dtype:
            found = f"is {self.dtype}, but its formula gives {expansion.dtype}"
            raise DtypeError(f"{describe(self)} {found}: cast the result, or define infer_dtype")
        return expansion if stable is None else rewrite([expansion], stable, {x: x for x in self.inputs}, operands)[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        if output_val.size:
            given = [  # a size stays itself, so that a shape can hold it
                x if x._is_from_shapes and x.dtype.kind == "i" else Parameter("input", value.shape, value.dtype)
                for x, value in zip(self.inputs, input_vals)
            ]
            values: dict[Node, Array] = {x: value for x, value in zip(given, input_vals) if isinstance(x, Parameter)}
            output_val[...] = Interpreter([self.with_inputs(given)._spell_out()])(values)[0]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return gradients_of_expansion(self, output_grad)

    def forward_rule(self, tangents: list[Node | None]) -> Node | None:
        kind = type(self)
        # A gradient that was derived by hand is the better one, in forward mode too.
        is_by_hand = kind.gradient is not Composite.gradient or kind.expand_gradient is not Composite.expand_gradient
        return super().forward_rule(tangents) if self.linear_inputs or is_by_hand else Tangent(self, tangents)

    def _infer_type(self) -> None:
        if type(self).infer_shape is not Op.infer_shape:
            return super()._infer_type()
        expansion = tentatively(lambda: self._closed(self.expand(*self.inputs)), self.inputs)
        self.shape = None if expansion is None else expansion.shape
        self.dtype = self.infer_dtype([x.dtype for x in self.inputs]) if expansion is None else expansion.dtype

    def _closed(self, expansion: object) -> Node:
        if not isinstance(expansion, Node):
            raise OptionError(f"expand of {describe(self)} must return one node, but returned {expansion!r:.80}")
        for node in topological_order([expansion], operands, set(self.inputs)):
            if not isinstance(node, (Op, Constant)):  # no gradient would reach it, and no state would be kept
                raise OptionError(
                    f"the formula of {describe(self)} uses {describe(node)}, which is not among its inputs. "
                    "Pass it as an input; for dropout or batch norm, write a plain function"
                )
        return expansion


def named(role: str, node: Node) -> Node:
    """The node, which generated code will call `role`. The user's own nodes are left as they are."""
    inner = node
    while users_node(inner) is not inner:
        inner._role = inner._role or role
        if not isinstance(inner, View):
            break
        inner = inner.inputs[0]
    return node


def tentatively(build: Any, inputs: Sequence[Node]) -> Node | None:
    """A formula that calculates with a size that is still None is tried again when all sizes are known."""
    try:
        return build()  # type: ignore[no-any-return]
    except (TypeError, MinigraphError) as error:
        if isinstance(error, ShapeError) or all(is_concrete(x.shape) for x in inputs):
            raise
        return None


class Derivative(Composite):
    """A derivative of `op`, whose inputs come first among its own."""

    def __init__(self, op: PureOp, *others: Node) -> None:
        super().__init__(*op.inputs, *others)
        self.op = op

    def expand(self, *inputs: Node) -> Node:
        return self.with_inputs(inputs)._spell_out()


class Gradient(Derivative):
    """The gradient of an op by one of its inputs, from the op's inputs and the gradient by its output."""

    def __init__(self, op: PureOp, index: int, output_grad: Node) -> None:
        super().__init__(op, output_grad)
        self.index, self.name = index, f"{op.name}_gradient"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[self.index]

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[self.index]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[self.index].shape

    def gradient(self, output_grad: Node) -> list[Node | None]:
        found = super().gradient(output_grad)
        if self.index in self.op.linear_inputs:  # then that input only lends its shape
            found[self.index] = None
        return found

    def forward_rule(self, tangents: list[Node | None]) -> Node | None:
        return Tangent(self, tangents)

    def _spell_out(self, stable: StableForm = None) -> Node:
        *inputs, output_grad = self.inputs
        op = self.op.with_inputs(inputs)
        if 0 in op.known_shape:  # an op with an empty result is never spelled out, and need not know how to be
            return zeros_like(inputs[self.index])
        with in_rule_of(op):
            by_hand = op.expand_gradient(self.index, output_grad, *inputs) if isinstance(op, Composite) else None
        if by_hand is not None and by_hand.shape != self.shape:
            raise ShapeError(f"{describe(self)} must have shape {self.shape}, but its formula gives {by_hand.shape}")
        return differentiate(op, self.index, output_grad, stable) if by_hand is None else by_hand.astype(self.dtype)


class Tangent(Derivative):
    """The tangent of an op, from its inputs and the tangents of some of them."""

    def __init__(self, op: PureOp, tangents: Sequence[Node | None]) -> None:
        super().__init__(op, *(tangent for tangent in tangents if tangent is not None))
        self.moving = [index for index, tangent in enumerate(tangents) if tangent is not None]
        self.name = f"{op.name}_tangent"

    def _infer_type(self) -> None:
        op = self.op.with_inputs(self.inputs[: -len(self.moving)])
        self.shape, self.dtype = op.shape, op.dtype

    def _spell_out(self, stable: StableForm = None) -> Node:
        op = self.op.with_inputs(self.inputs[: -len(self.moving)])
        inputs, output = _opened(op, self.moving, stable)
        given = {inputs[index]: tangent for index, tangent in zip(self.moving, self.inputs[len(inputs) :])}
        (tangent,) = sweep_forward([output], given, stable=stable, below=set(inputs))
        return zeros_like(output) if tangent is None else tangent


def _opened(op: PureOp, moving: Sequence[int], stable: StableForm) -> tuple[list[Node], Node]:
    """An op's expansion on fresh nodes, which keep two inputs apart even if they are one node."""
    inputs: list[Node] = [
        x if isinstance(x, Constant) and i not in moving else Identity(x) for i, x in enumerate(op.inputs)
    ]
    op = op.with_inputs(inputs)
    expansion = op._spell_out(stable) if isinstance(op, Composite) else op.expand(*inputs)
    return inputs, op if expansion is None else expansion


def differentiate(op: PureOp, index: int, output_grad: Node, stable: StableForm = None) -> Node:
    """The gradient of an op by one input, by the chain rule over its expansion."""
    inputs, output = _opened(op, [index], stable)
    found = sweep([(output, output_grad)], [inputs[index]], stable=stable, below=set(inputs))
    return found[inputs[index]] if found else zeros_like(inputs[index])


def gradients_of_expansion(op: PureOp, output_grad: Node) -> list[Node | None]:
    return [Gradient(op, i, output_grad) if is_float(x.dtype) else None for i, x in enumerate(op.inputs)]
