"""Ops that are written once, in terms of simpler ops.

A composite is one node in the user's graph. Once the feeds have fixed every shape, `expand` spells it out,
and that one formula serves NumPy, C and CUDA alike.
"""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array, Dtype, is_float
from minigraph.graph.interpreter import Interpreter, compute
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node, Op, PureOp, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Shape
from minigraph.ops.elementwise import Identity
from minigraph.ops.views import Reshaping


class Composite(PureOp):
    """A subclass defines `infer_shape` and `expand`, and gets `compute` and `gradient` from them."""

    _spelled_out: tuple[list[Node], Interpreter] | None = None  # kept while the shapes stay the same

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        if output_val.size == 0:
            return
        known = self._spelled_out
        if known is None or any(
            (x.shape, x.dtype) != (value.shape, value.dtype) for x, value in zip(known[0], input_vals)
        ):
            with building(standing_for(self)):
                stand_ins: list[Node] = [Placeholder("input", value.shape, value.dtype) for value in input_vals]
                expansion = self.expand(*stand_ins)
            assert expansion is not None
            known = self._spelled_out = stand_ins, Interpreter([expansion])
        output_val[...] = known[1](dict(zip(known[0], input_vals)), _without_copies)[0]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return gradients_of_expansion(self, output_grad)

    def expand_gradient(self, index: int, output_grad: Node, *inputs: Node) -> Node | None:
        """A hand-derived gradient by one input, where that beats differentiating the expansion."""
        return None


def _without_copies(op: Op, values: list[Array]) -> Array:
    """Reading a few rows of a large table must not cost a copy of it."""
    return values[0].reshape(op.known_shape) if isinstance(op, Reshaping) else compute(op, values)


class Gradient(Composite):
    """The gradient of an op by one of its inputs, from the op's inputs and the gradient by its output.

    It is a composite itself, so derivatives of any order follow.
    """

    def __init__(self, op: PureOp, index: int, output_grad: Node) -> None:
        super().__init__(*op.inputs, output_grad)
        self.op, self.index = op, index
        self.name = f"{op.name}_gradient"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[self.index]

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[self.index]

    def shape_without_ranks(self) -> Shape | None:
        return self.inputs[self.index].shape

    def expand(self, *nodes: Node) -> Node:
        *inputs, output_grad = nodes
        op = self.op.with_inputs(inputs)
        if 0 in op.known_shape:  # an op with an empty result is never spelled out, and need not know how to be
            return np.zeros_like(inputs[self.index])  # type: ignore[return-value]
        if isinstance(op, Composite):
            by_hand = op.expand_gradient(self.index, output_grad, *inputs)
            if by_hand is not None:
                return by_hand.astype(self.dtype)
        return differentiate(op, self.index, output_grad)


def differentiate(op: PureOp, index: int, output_grad: Node) -> Node:
    """The gradient of an op by one input, by the chain rule over its expansion."""
    from minigraph.transforms.reverse import pull_back  # the one upward import: the sweep is built from ops

    # Fresh nodes keep two inputs apart even if they are one node, or if one depends on the other.
    fresh: list[Node] = [Identity(node) for node in op.inputs]
    expansion = op.expand(*fresh)
    output = op.with_inputs(fresh) if expansion is None else expansion
    return pull_back(output, output_grad, fresh[index], fresh)


def gradients_of_expansion(op: PureOp, output_grad: Node) -> list[Node | None]:
    return [Gradient(op, i, output_grad) if is_float(x.dtype) else None for i, x in enumerate(op.inputs)]
