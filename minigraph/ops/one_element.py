"""Arrays with a single element that is not 0, such as the seed for one row of a Jacobian.

Scaling one leaves it so, and its product with a matrix is one row of that matrix. That saves a Jacobian its largest
product, and keeps an infinite slope from spreading NaN over the elements that it has nothing to do with.
"""

from collections.abc import Sequence

from minigraph.graph.dtypes import is_float
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape
from minigraph.graph.traversal import operands, rewrite
from minigraph.ops.arithmetic import Divide, Multiply, Negative
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import Cast, lined_up
from minigraph.ops.gather import Gather
from minigraph.ops.logic import equal, where
from minigraph.ops.matmul import Matmul
from minigraph.ops.size import Iota
from minigraph.ops.views import Reshaping


class OneElement(Composite):
    """The element of x at a position in C order, with zeros around it."""

    linear_inputs = (0,)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, x: Node, position: Node) -> Node:
        return where(equal(Iota(x.known_shape), position), x, 0)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        x, position = inputs
        return where(equal(Iota(self.known_shape), lined_up(position, self) if batched[1] else position), x, 0)


def with_one_element_kept(outputs: Sequence[Node]) -> list[Node]:
    return rewrite(outputs, _rule, edges=operands)


def _rule(node: Node) -> Node | None:
    place = next((i for i, x in enumerate(node.value_inputs) if isinstance(x, OneElement)), None)
    if place is None:
        return None
    single, inputs = node.inputs[place], list(node.inputs)
    inputs[place], position = single.inputs
    scales = isinstance(node, (Multiply, Negative, Cast)) or (isinstance(node, Divide) and place == 0)
    if isinstance(node, Reshaping) or (scales and node.shape == single.shape and is_float(node.dtype)):
        return OneElement(node.with_inputs(inputs), position)  # type: ignore[attr-defined]
    if type(node) is Matmul and all(x.ndim == 2 for x in inputs) and single.known_shape[place] == 1:
        a, b = Gather(inputs[0], position.reshape(1, 1), 1), Gather(inputs[1], position.reshape(1, 1), 0)
        return a * b
    return None
