"""Nodes that pass their input on unchanged, and tell the runtime something about it."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, PureOp
from minigraph.graph.shapes import Shape, product
from minigraph.ops.elementwise import Identity
from minigraph.ops.views import Reshaping


class Marker(Identity):
    def expand(self, x: Node) -> Node:
        return x


class Summary(Marker):
    """Logged under `tag`, if the executor has a `log_path`."""

    def __init__(self, x: Any, tag: str) -> None:
        super().__init__(x)
        self.tag = tag

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        if product(input_shapes[0]) not in (1, None):
            raise ShapeError("a scalar summary takes one number: reduce it first")
        return input_shapes[0]


class WholeBatch(Reshaping):
    """In a data-parallel step, the rows of every rank. They differ by rank if any of its inputs does."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]


class After(PureOp):
    """Its first input, once the second has been computed."""

    is_pure = False  # so that the compiler keeps it

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = input_vals[0]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad, None]


class PrintValue(PureOp):
    """Its input, which it prints."""

    is_pure = False

    def __init__(self, x: Any, label: str | None) -> None:
        super().__init__(as_node(x))
        self.label = self.inputs[0].full_name if label is None else str(label)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = input_vals[0]
        print(f"{self.label}: {np.array2string(np.asarray(input_vals[0]), prefix=self.label + ': ')}", flush=True)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return self.with_inputs(inputs)


def print_value(node: Any, label: str | None = None) -> Node:
    """The node, which is printed whenever this one is computed. So use the result in its place."""
    return PrintValue(node, label)
