"""What all ops with a body share: checks of what a body returns, state, random numbers, and leaving gradients."""

from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import Dtype, is_float
from minigraph.graph.errors import DtypeError, OptionError, ShapeError
from minigraph.graph.function import FunctionOp, Trace, every_node
from minigraph.graph.leaves import as_node, is_loose
from minigraph.graph.node import Node, Op, describe, is_pure
from minigraph.graph.shapes import Shape, same_shape
from minigraph.graph.traversal import operands, substitute, topological_order
from minigraph.graph.trees import leaves_like, outline
from minigraph.graph.variable import Variable
from minigraph.ops.checks import Check
from minigraph.ops.dropout import counter_at
from minigraph.ops.elementwise import astype
from minigraph.ops.gather import RowGradient, row_gradients
from minigraph.ops.state import TrainOp, state_after, stateful_ops
from minigraph.transforms.forward import sweep_forward
from minigraph.transforms.reverse import sweep
from minigraph.transforms.shortcuts import StableForm, shortcuts_among


class Control(FunctionOp):
    """The state of the ops in its body enters as inputs, and leaves as results."""

    _state_places: Sequence[tuple[int, int]] = ()  # for each of `state_variables`: its input, and its result

    def hold_state(self, variables: Sequence[Variable], first_input: int, first_result: int) -> None:
        self.state_variables = tuple(variables)
        self._state_places = [(first_input + i, first_result + i) for i in range(len(variables))]

    def moved_state(self, *values: Node) -> list[Node]:
        inputs = list(self.inputs)
        for (place, _), value in zip(self._state_places, values):
            inputs[place] = value
        op = self if inputs == self.inputs else self.with_inputs(inputs)
        return [op.result(place) for _, place in self._state_places]


def state_in(trace: Trace, *bodies: Sequence[Node]) -> tuple[dict[Variable, Node], list[list[Node]]]:
    """A parameter for each variable that the ops of some body move, and for each body the values after it."""
    ops = [
        [op for op in stateful_ops(filter(trace.is_inside, trace.nodes(body))) if trace.is_inside(op)]
        for body in bodies
    ]
    variables = dict.fromkeys(variable for each in ops for op in each for variable in op.state_variables)
    before = {variable: trace.parameter(variable.name, variable.shape, variable.dtype) for variable in variables}
    after = [state_after(each, before) for each in ops]
    return before, [[astype(values[variable], variable.dtype) for variable in before] for values in after]


def drawing_anew(trace: Trace, results: Sequence[Node], position: Node) -> list[Node]:
    """Give the random ops of a body other numbers at each position. Its gradient then sees the same ones."""
    counters = [x for x in trace.nodes(results) if isinstance(x, Variable) and x._is_random_counter]
    own = {counter: counter_at(counter, position) for counter in counters if counter._serial > trace.start}
    outer = {node: node for node in trace.nodes(results) if not trace.is_inside(node)}
    return substitute(results, outer | own)


def as_result(value: Any, trace: Trace, dtype: Dtype | None = None) -> Node:
    """A bare number or array takes the float `dtype` that it must have."""
    node = as_node(value)
    if isinstance(node, TrainOp):
        raise DtypeError(f"the body of {trace} returns {describe(node)}, a train op, which has no value")
    fits = dtype is not None and is_loose(node) and (is_float(dtype) or node.dtype.kind == dtype.kind)
    return astype(value, dtype) if fits else node


def matching_leaves(tree: Any, like: Any, trace: Trace, sides: tuple[str, str]) -> list[Any]:
    found = leaves_like(tree, like)
    if found is None:
        raise OptionError(f"in {trace}, {sides[0]} {outline(like)}, but {sides[1]} {outline(tree)}")
    return found


def agreed_type(op: Op, a: Node, b: Node, sides: tuple[str, str]) -> tuple[Shape | None, Dtype]:
    """The shape and dtype that two nodes must share."""

    def both(kind: str) -> str:
        return ", but ".join(f"{side} {describe(x)} of {kind} {getattr(x, kind)}" for side, x in zip(sides, (a, b)))

    if a.dtype != b.dtype:
        raise DtypeError(f"{describe(op)}: {both('dtype')}. Cast one of them with astype")
    if a.shape is None or b.shape is None:
        return b.shape if a.shape is None else a.shape, a.dtype
    try:
        return same_shape(a.shape, b.shape, ""), a.dtype
    except ShapeError:
        raise ShapeError(both("shape")) from None


def has_effect(node: Node) -> bool:
    """Whether it matters that a node is computed when its value is not used: it may raise, or never end."""
    if isinstance(node, FunctionOp):
        return node.may_not_end or any(map(has_effect, topological_order(node.body.results, operands)))
    return isinstance(node, Check) or (isinstance(node, Op) and not is_pure(node))


def ops_with_saved_state(results: Sequence[Node]) -> set[Op]:
    """Users' ops that save something in `compute` for a gradient op among these nodes."""
    return {x._reads_state_of for x in every_node(results) if isinstance(x, Op) and x._reads_state_of is not None}


def float_inputs(node: Node) -> list[Node]:
    """The edges that a derivative can follow."""
    return node.value_inputs if is_float(node.dtype) else []


def gradients_in(
    seeds: Sequence[tuple[Node, Node]], parameters: Sequence[Node], stable: StableForm
) -> dict[Node, Node]:
    shortcuts = shortcuts_among(topological_order(result for result, _ in seeds), stable)
    return sweep(seeds, parameters, shortcuts, stable)


def tangents_in(results: Sequence[Node], given: dict[Node, Node], stable: StableForm) -> list[Node | None]:
    return sweep_forward(results, given, shortcuts_among(topological_order(results), stable), stable)


def rows_and_values(gradient: Node) -> list[Node]:
    """A sparse table's gradient leaves a body as rows and their values, in turn. A dense one gives nothing."""
    return [node for term in row_gradients(gradient) for node in term.inputs[:2]]


def sparse_gradient(parts: Sequence[Node], table: Node) -> Node:
    """Undo `rows_and_values`, outside the body."""
    terms: list[Node] = [RowGradient(rows, values, table) for rows, values in zip(parts[::2], parts[1::2])]
    return sum(terms[1:], terms[0])
