"""Nodes that pass their input on unchanged, and tell the runtime something about it."""

from typing import Any

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import ShapeError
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
