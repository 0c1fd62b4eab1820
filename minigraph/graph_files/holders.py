"""How the ops are rebuilt that hold state or a body."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigraph.graph.dtypes import BOOL, INT64, is_float
from minigraph.graph.function import Function
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable
from minigraph.graph_files.builders import Build, on_inputs
from minigraph.graph_files.settings import integer, require
from minigraph.ops.control.bodies import Control
from minigraph.ops.control.branches import Call, Cond
from minigraph.ops.control.custom import CustomGradient, FromBackward
from minigraph.ops.control.loop import Carry, Loop, Output
from minigraph.ops.control.vmap import Vmap
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.losses.center import Center
from minigraph.ops.normalization import BatchNorm

# Builds a body whose parameters are like some nodes, or like a row of those whose numbers are in a range.
Body = Callable[[Sequence[Node], range], Function]


class State(NamedTuple):
    """The variables that an op moves. In a body, its inputs only stand for them."""

    variables: tuple[Variable, ...]
    outside: Callable[[Node], Node]  # a node of the op's body, in terms of the nodes around that

    def check(self, inputs: Sequence[Node]) -> None:
        fits = (x.dtype == own.dtype and x.shape in (own.shape, None) for x, own in zip(inputs, self.variables))
        require(len(inputs) == len(self.variables) and all(fits), "its state does not fit its inputs")


def random(build: Build) -> Build:
    def rebuilt(x: Node, counter: Node, *training: Node, state: State, **settings: Any) -> Node:
        state.check([counter])
        require(state.variables[0]._is_random_counter, "its state must be a counter")
        op: Any = build(x, **settings)
        op.counter, op.state_variables = state.variables[0], state.variables
        return on_inputs(op, [op.inputs[0], counter, *training])  # type: ignore[no-any-return]

    return rebuilt


def batch_norm(*inputs: Node, state: State, momentum: float, eps: float) -> Node:
    """Checkpoints know it by its scale. So in a body too, it is first made on the variables themselves."""
    state.check(inputs[3:5])
    op = BatchNorm(inputs[0], state.outside(inputs[1]), state.outside(inputs[2]), momentum, eps)
    op.statistics.variables = op.state_variables = state.variables  # type: ignore[assignment]
    on_inputs(op, [*op.inputs[:3], *state.variables, inputs[5]])
    return op if op.inputs == list(inputs) else op.with_inputs(inputs)


def center(features: Node, labels: Node, centers: Node, state: State, alpha: float, scale: float, tag: Any) -> Node:
    state.check([centers])
    require(is_float(centers.dtype) and is_float(features.dtype), "it needs floats")
    return on_inputs(Center(features, labels, state.variables[0], alpha, scale, tag), [features, labels, centers])  # type: ignore[no-any-return]


def _holding(op: Control, state: State, state_at: Sequence[int]) -> Control:
    if state.variables:
        first_input, first_result = state_at
        for nodes, first in ((op.inputs, first_input), (op.results, first_result)):
            state.check(nodes[first : first + len(state.variables)])
        op.hold_state(state.variables, first_input, first_result)
    return op


def _is_scalar(node: Node, dtype: object) -> bool:
    return (node.shape, node.dtype) == ((), dtype)


def call(kind: type[Call]) -> Build:
    def rebuilt(*inputs: Node, body: Body, state: State, state_at: Sequence[int]) -> Node:
        function = body(inputs, range(0))
        if kind is Cond:
            require(_is_scalar(inputs[0], BOOL), "its predicate must be one boolean")
            require(len(function.results) % 2 == 0, "its branches must have equally many results")
        return _holding(kind(function, inputs), state, state_at)

    return rebuilt


def custom_gradient(*inputs: Node, rule: Body, ruled: Sequence[int], arguments: int, **settings: Any) -> Node:
    op = call(CustomGradient)(*inputs, **settings)
    assert isinstance(op, CustomGradient)
    op.argument_count, op.ruled = integer(arguments, 0, len(inputs) + 1), [integer(i, 0, arguments) for i in ruled]
    op.rule = rule([op.results[0], *inputs, *op.results], range(0))
    require(len(op.rule.results) == len(ruled), "its rule must have a result for each input that it rules")
    for place, gradient in zip(ruled, op.rule.results):
        x = op.rule.parameters[1 + place]
        fits = type(gradient) is FromBackward and gradient.inputs[1] is x and gradient.dtype == x.dtype
        require(fits, "its rule must give each gradient the shape and dtype of its input")
    return op


def loop(kind: type[Loop]) -> Build:
    def rebuilt(
        *inputs: Node,
        body: Body,
        state: State,
        state_at: Sequence[int],
        carries: int,
        sequences: int = 0,
        summed: Sequence[bool] = (),
        reverse: bool = False,
    ) -> Node:
        end = integer(carries + sequences, 0, len(inputs) + 1)
        if kind is WhileLoop:
            fits = carries >= 2 and _is_scalar(inputs[0], BOOL) and _is_scalar(inputs[1], INT64)
            require(fits, "its first carries must be one boolean and one int64")
        else:
            require(sequences > 0 and not (kind is Vmap and carries), "it has no sequence, or is a vmap with a carry")
        function = body(inputs, range(carries, end))
        require(len(function.results) == carries + len(summed), "its body must give each carry and each output")
        outputs = list(map(Output, function.results[carries:], summed))
        require(all(is_float(x.dtype) or x.dtype == INT64 for x, is_summed in outputs if is_summed), "it cannot sum")
        pairs = list(zip(function.parameters, inputs))
        carried = [
            Carry(parameter, first, after) for (parameter, first), after in zip(pairs[:carries], function.results)
        ]
        return _holding(kind(carried, dict(pairs[carries:end]), dict(pairs[end:]), outputs, reverse), state, state_at)

    return rebuilt
