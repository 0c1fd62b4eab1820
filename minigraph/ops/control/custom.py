"""`custom_gradient`: a function whose gradient is a function of your own."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from minigraph.graph.errors import GradientError
from minigraph.graph.function import Function, Trace
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import substitute, topological_order
from minigraph.graph.trees import outline
from minigraph.ops.broadcast import Unbroadcast
from minigraph.ops.control.bodies import as_result, state_in
from minigraph.ops.control.branches import Call, Inline
from minigraph.ops.elementwise import astype
from minigraph.transforms.forward import by_reverse_rule
from minigraph.transforms.shortcuts import StableForm


class CustomGradient(Inline):
    """Its first result is the value, and the next are what `rule` reads of the body.

    `rule` takes the gradient by the value, then the op's inputs and results. It gives the gradients by the inputs
    numbered `ruled`. Those of the first `argument_count` inputs that are not among them get none.
    """

    rule: Function
    ruled: list[int]
    argument_count: int

    def like(self, given: dict[Node, Node], branches: Sequence[Sequence[Node]]) -> Call:
        return Inline(Function(list(given), branches[0]), given.values())

    def backward(self, grads: Sequence[Node | None], wanted: Sequence[bool], stable: StableForm) -> list[Node | None]:
        # The chain rule serves for outer nodes, and in higher derivatives for what the rule has read.
        count = self.argument_count
        found = super().backward([None, *grads[1:]], [*wanted[:count], *[False] * (len(wanted) - count)], stable)[
            :count
        ]
        found += super().backward(grads, [*[False] * count, *wanted[count:]], stable)[count:]
        if grads[0] is not None:
            for index, gradient in zip(self.ruled, Inline(self.rule, [grads[0], *self.inputs, *self.results]).results):
                found[index] = gradient if (so_far := found[index]) is None else so_far + gradient
        return found

    def forward(self, tangents: Sequence[Node | None], stable: StableForm) -> list[Node | None]:
        return by_reverse_rule(self, list(tangents), stable)


def custom_gradient(fn: Callable[..., tuple[Any, Callable[[Node], Any]]]) -> Callable[..., Node]:
    """`fn(*inputs)` returns `(value, backward)`, and `backward(output_grad)` a node or None for each input."""

    @wraps(fn, updated=())
    def call(*args: Any, **options: Any) -> Node:
        inputs = [as_node(value) for value in args]
        with Trace("custom_gradient") as trace:
            arguments = [trace.parameter(x.name, x.shape, x.dtype) for x in inputs]
            returned = fn(*arguments, **options)
            if not isinstance(returned, tuple) or len(returned) != 2 or not callable(returned[1]):
                raise GradientError(f"the function of {trace} must return (value, backward), not {outline(returned)}")
            value = as_result(returned[0], trace)
            output_grad = trace.parameter("output_grad", value.shape, value.dtype)
            gradients = _checked(returned[1](output_grad), arguments, trace)

            forward = {node for node in trace.nodes([value]) if trace.is_inside(node)}
            results = list(dict.fromkeys([value, *_read_from(forward, list(gradients.values()), trace)]))
            state, (moved,) = state_in(trace, [value])
            extra = [trace.parameter(x.name, x.shape, x.dtype) for x in [*results, *moved]]
            outer = {node: node for node in trace.nodes(list(gradients.values())) if not trace.is_inside(node)}
            ruled = substitute(list(gradients.values()), outer | dict(zip(results, extra)))

            own = [*arguments, *state.values()]
            captured = [node for node in trace.nodes([*results, *moved, *ruled]) if not trace.is_inside(node)]
            body = trace.function([*own, *captured], [*results, *moved])[0]
            op = CustomGradient(body, [*inputs, *state, *captured])
            op.rule = trace.function([output_grad, *own, *captured, *extra], ruled)[0]
        op.ruled, op.argument_count, op.name = list(gradients), len(inputs), getattr(fn, "__name__", op.name)
        op.hold_state(list(state), len(inputs), len(results))
        return op.result(0)

    return call


def _checked(returned: Any, arguments: list[Node], trace: Trace) -> dict[int, Node]:
    listed = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    if len(listed) != len(arguments):
        raise GradientError(
            f"backward of {trace} must return a node or None for each of its {len(arguments)} inputs, "
            f"but returned {outline(returned)}"
        )
    pairs = enumerate(zip(listed, arguments))
    return {i: Unbroadcast(astype(gradient, x.dtype), x) for i, (gradient, x) in pairs if gradient is not None}


def _read_from(forward: set[Node], gradients: list[Node], trace: Trace) -> list[Node]:
    """The forward values that the gradients use. An op with several results has no value, but its results do."""
    ops = {node for node in forward if node.inputs and not node._is_from_shapes and not isinstance(node, MultiOp)}
    order = topological_order(gradients, lambda node: node.inputs if trace.is_inside(node) and node not in ops else [])
    return [node for node in order if node in ops]
