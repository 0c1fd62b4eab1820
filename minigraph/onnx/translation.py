"""From the user's graph to one of only ONNX operators, placeholders, variables and constants."""

from collections.abc import Callable, Sequence

from minigraph.graph.node import Node, Op, PureOp, is_pure, standing_for, users_node
from minigraph.graph.origin import building
from minigraph.graph.shapes import is_concrete
from minigraph.graph.traversal import topological_order
from minigraph.onnx import elementwise, indexing, layers, losses, reductions, shapes  # noqa: F401 (they fill TABLE)
from minigraph.onnx.nodes import TABLE, refusal, translates
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.gather import OneHot
from minigraph.ops.hetu_shapes import Box, SwapLastAxes
from minigraph.ops.state import TrainOp


def check_exportable(node: Node) -> None:
    """Refuse what no shapes could make exportable."""
    if isinstance(node, TrainOp):
        raise refusal(node, "it is a train op, and only values can be exported")
    if isinstance(node, Op) and not is_pure(node):
        raise refusal(node, f"{type(node).__name__} is a custom op. Write it with built-in ops")


def translate(outputs: Sequence[Node]) -> dict[Node, Node]:
    """For each node that the outputs need, inputs first, the ONNX operator or the leaf that holds its value."""
    replacements: dict[Node, Node] = {}

    def needed(node: Node) -> list[Node]:
        if not isinstance(node, PureOp):
            return node.inputs
        with building(standing_for(node)):
            replacements[node] = _translation_of(type(node))(node, *node.inputs)
        return [replacements[node]]

    values: dict[Node, Node] = {}
    for node in topological_order(outputs, needed):
        values[node] = values[replacements[node]] if node in replacements else node
    return values


def _translation_of(kind: type[Op]) -> Callable[..., Node]:
    """A subclass may compute something else, as Minimum does. It inherits a translation only with the formula."""
    if kind in TABLE:
        return TABLE[kind]
    parent = kind.__bases__[0]
    if issubclass(parent, Elementwise) and not {"numpy", "compute", "infer_dtype"} & set(vars(kind)):
        return _translation_of(parent)
    return _expand_if_fixed


def _subject(op: Op) -> str:
    return "it" if type(op) is type(users_node(op)) else f"its part {op.op_type}"


@translates(OneHot, SwapLastAxes, Box)  # their expansions read no size
def _expand(op: PureOp, *inputs: Node) -> Node:
    expansion = op.expand(*inputs)
    if expansion is None:
        raise refusal(op, f"{_subject(op)} has no translation")
    return expansion


def _expand_if_fixed(op: PureOp, *inputs: Node) -> Node:
    free = [x.shape for x in inputs if not is_concrete(x.shape)]
    if free:
        raise refusal(op, f"{_subject(op)} has no translation for free sizes, and an input has shape {free[0]}")
    return _expand(op, *inputs)
