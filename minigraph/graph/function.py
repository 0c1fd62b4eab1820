"""Function, the one way to hold a subgraph, and how a Python function becomes one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from minigraph.graph.copying import serials
from minigraph.graph.dtypes import Array, Dtype, is_float
from minigraph.graph.interpreter import Interpreter
from minigraph.graph.leaves import Constant, Training
from minigraph.graph.node import Node, Op, PureOp, innermost_trace, is_pure, standing_for
from minigraph.graph.origin import building, current_origin
from minigraph.graph.results import MultiOp
from minigraph.graph.shapes import Shape
from minigraph.graph.traversal import Edges, all_inputs, operands, rewrite, substitute, topological_order

Prune = Callable[[Sequence[Node]], list[Node]]  # drops what is not needed from the ops in a body


class Parameter(Node):
    """What a function is given."""


def parameter_like(node: Node, shape: Any = ...) -> Node:
    with building(standing_for(node)):
        return Parameter(node.name, node.shape if shape is ... else shape, node.dtype)


@dataclass(frozen=True, eq=False)
class Function:
    """Its results depend on nothing but its parameters and constants."""

    parameters: Sequence[Node]
    results: Sequence[Node]

    def apply(self, arguments: Sequence[Node]) -> list[Node]:
        """A copy of the subgraph on other nodes."""
        return substitute(self.results, dict(zip(self.parameters, arguments)))

    def run(self, values: Sequence[Array]) -> list[Array]:
        return self._interpreter(dict(zip(self.parameters, values)))

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.results)

    def __getstate__(self) -> dict[str, Any]:
        return {"parameters": self.parameters, "results": self.results}


class FunctionOp(MultiOp, PureOp):
    """An op that runs a subgraph, its `body`. Each of its inputs has a parameter, in the same order."""

    batches_body = False  # whether `expand` turns the body into batched ops
    may_not_end = False

    def __init__(self, body: Function, inputs: Iterable[Node]) -> None:
        PureOp.__init__(self, *inputs)
        self.body = body

    @property
    def is_pure(self) -> bool:  # type: ignore[override]
        return all(is_pure(x) for x in topological_order(self.body.results, operands) if isinstance(x, Op))

    def parameter_shapes(self, shapes: list[Shape | None]) -> list[Shape | None]:
        """The shapes that the body sees, given the inputs'."""
        return shapes

    def backward(self, grads: Sequence[Node | None], wanted: Sequence[bool], stable: Any) -> list[Node | None]:
        """The gradients by the `wanted` inputs, from those by the results. `stable` finds stable forms, or is None."""
        raise NotImplementedError

    def forward(self, tangents: Sequence[Node | None], stable: Any) -> list[Node | None]:
        """The tangent of each result, from those of the inputs."""
        raise NotImplementedError

    def only(self, used: Sequence[int], prune: Prune) -> tuple[FunctionOp, list[int]]:
        """An op that does no more than some results need, and their numbers in it."""
        raise NotImplementedError

    def gradient(self, output_grad: Any) -> list[Node | None]:
        return self.backward(output_grad, [is_float(node.dtype) for node in self.inputs], None)

    def with_body(self, body: Function, inputs: Sequence[Node] | None = None) -> FunctionOp:
        copy = self._copy(self.inputs if inputs is None else inputs)
        copy.body = body
        copy._infer()
        return copy

    def _infer_type(self) -> None:
        """The body follows its inputs, as their sizes become known."""
        old, shapes = self.body.parameters, self.parameter_shapes([node.shape for node in self.inputs])
        new = [_retyped(*each) for each in zip(old, shapes, (node.dtype for node in self.inputs))]
        if any(a is not b for a, b in zip(old, new)):
            self.body = Function(new, self.body.apply(new))
        MultiOp._infer_type(self)


def _retyped(parameter: Node, shape: Shape | None, dtype: Dtype) -> Node:
    if (parameter.shape, parameter.dtype) == (shape, dtype):
        return parameter
    with building(standing_for(parameter)):
        return Parameter(parameter.name, shape, dtype)


class Trace:
    """Watches a Python function build a body. What it makes is inside; what was there before is captured."""

    def __init__(self, kind: str) -> None:
        self.kind, self.location = kind, current_origin().location
        self.start, self.is_open = next(serials), True

    def __str__(self) -> str:
        return f"the {self.kind} at {self.location}"

    def parameter(self, name: str, shape: Shape | None, dtype: Dtype) -> Node:
        node = Parameter(name, shape, dtype)
        node._traced_in = self
        return node

    def is_inside(self, node: Node) -> bool:
        if isinstance(node, Training) or (node._is_from_shapes and not is_float(node.dtype)):
            return True  # a size comes inside so that `reshape` can read it
        return node._traced_in is self or (isinstance(node, (Op, Constant)) and node._serial > self.start)

    def nodes(self, results: Sequence[Node]) -> list[Node]:
        """The body in order, with the nodes that it captures."""
        innermost_trace(results)
        return topological_order(results, lambda node: node.inputs if self.is_inside(node) else [])

    def function(self, parameters: Sequence[Node], results: Sequence[Node]) -> tuple[Function, list[Node]]:
        """A function of `parameters` and then of the captured nodes, and those nodes."""
        given = set(parameters)
        captured = [node for node in self.nodes(results) if not self.is_inside(node) and node not in given]
        own = {node: parameter_like(node) for node in [*parameters, *captured]}
        return Function(list(own.values()), substitute(results, own)), captured

    def __enter__(self) -> Trace:
        return self

    def __exit__(self, *error: object) -> None:
        self.is_open = False


def every_node(outputs: Iterable[Node], edges: Edges = all_inputs) -> Iterator[Node]:
    """A graph's nodes, and those of all bodies in it."""
    for node in topological_order(outputs, edges):
        if isinstance(node, FunctionOp):
            yield from every_node(node.body.results, edges)
        yield node


def rewrite_everywhere(
    outputs: Sequence[Node], rule: Callable[[Node], Node | None], edges: Edges = all_inputs
) -> list[Node]:
    """As `rewrite`, in bodies too. The rule sees an op after its body."""
    finished: set[Function] = set()

    def inside_first(node: Node) -> Node | None:
        if not isinstance(node, FunctionOp) or node.body in finished:
            return rule(node)
        body = Function(node.body.parameters, rewrite_everywhere(node.body.results, rule, edges))
        finished.add(body)
        return node.with_body(body)

    return rewrite(outputs, inside_first, edges=edges)
