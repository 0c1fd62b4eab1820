"""`custom_gradient`: a function whose gradient is a function of your own."""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import compress, filterfalse
from typing import Any

from minigraph.graph.errors import GradientError, ShapeError
from minigraph.graph.function import Function, Trace
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.results import MultiOp
from minigraph.graph.shapes import Shape
from minigraph.graph.traversal import dependents, operands, substitute, topological_order
from minigraph.graph.trees import outline
from minigraph.ops.broadcast import Unbroadcast, ones_like
from minigraph.ops.control.bodies import as_result, state_in
from minigraph.ops.control.branches import Call, Inline
from minigraph.ops.elementwise import Elementwise, Identity, astype
from minigraph.ops.reductions import Reduce
from minigraph.transforms.forward import by_reverse_rule
from minigraph.transforms.rules import gradient_rule, in_rule_of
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
        if (bend := _first_nonlinear(self.rule)) is not None:
            raise NoForwardRule(
                f"{describe(self)} has no forward mode, since its backward function is not linear in the gradient: "
                f"it applies {describe(bend)}. Use gradients or jacobian"
            )
        return by_reverse_rule(self, list(tangents), stable)


class NoForwardRule(GradientError):
    """A derivative that exists only in reverse mode, such as a clipped gradient."""


def _first_nonlinear(rule: Function) -> Node | None:
    """Among the elementwise ops and reductions on the way from the first parameter. Other ops are trusted."""
    order = topological_order(rule.results, operands)
    moving = dependents(order, rule.parameters[:1])

    def is_linear(op: Op) -> bool:
        """If so, its slopes are the same everywhere. A step, such as a comparison, has none."""
        wanted = [x in moving for x in op.inputs]
        try:
            slopes = list(compress(gradient_rule(op, [ones_like(op)], wanted, None), wanted))
        except (GradientError, NotImplementedError):
            return True  # it has no rule to judge by
        return all(x is not None and moving.isdisjoint(topological_order([x], operands)) for x in slopes)

    judged = (x for x in order if x in moving and isinstance(x, (Elementwise, Reduce)) and not isinstance(x, Identity))
    return next(filterfalse(is_linear, judged), None)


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
            with in_rule_of(trace):
                given = returned[1](output_grad)
            gradients = _checked(given, arguments, trace)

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
    return {i: FromBackward(astype(gradient, x.dtype), x) for i, (gradient, x) in pairs if gradient is not None}


class FromBackward(Unbroadcast):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        try:
            return super().infer_shape(input_shapes)
        except ShapeError:
            raise ShapeError(
                "backward of custom_gradient must return the input's shape, or a larger one that the input stretches to"
            ) from None


def _read_from(forward: set[Node], gradients: list[Node], trace: Trace) -> list[Node]:
    """The forward values that the gradients use. An op with several results has no value, but its results do."""
    ops = {node for node in forward if node.inputs and not node._is_from_shapes and not isinstance(node, MultiOp)}
    order = topological_order(gradients, lambda node: node.inputs if trace.is_inside(node) and node not in ops else [])
    return [node for node in order if node in ops]
