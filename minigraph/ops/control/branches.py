"""`cond` and `recompute`: bodies that run at most once. Their gradients compute the body again, and keep nothing."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from minigraph.graph.dtypes import BOOL, Array, Dtype, is_float
from minigraph.graph.errors import DtypeError, ShapeError
from minigraph.graph.function import Function, Prune, Trace, parameter_like
from minigraph.graph.leaves import as_node, literal
from minigraph.graph.node import Node, describe
from minigraph.graph.results import Bundle
from minigraph.graph.shapes import Shape, product
from minigraph.graph.traversal import operands, topological_order
from minigraph.graph.trees import leaves, with_leaves
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.control.bodies import (
    Control,
    agreed_type,
    as_result,
    gradients_in,
    has_effect,
    matching_leaves,
    rows_and_values,
    sparse_gradient,
    state_in,
    tangents_in,
)
from minigraph.ops.elementwise import astype, lined_up
from minigraph.ops.logic import where
from minigraph.ops.views import Reshaping
from minigraph.transforms.batching import Batch
from minigraph.transforms.shortcuts import StableForm


class Call(Control):
    """Runs its body as a unit, so that nothing inside it is merged with what is outside, or outlives it."""

    @property
    def branches(self) -> list[Sequence[Node]]:
        """The results of each way that it can go."""
        return [self.body.results]

    def like(self, given: dict[Node, Node], branches: Sequence[Sequence[Node]]) -> "Call":
        """An op of this kind, from each parameter with its input, and the results of each branch."""
        return type(self)(Function(list(given), [node for results in branches for node in results]), given.values())

    def _result_types(self) -> list[tuple[Shape | None, Dtype]]:
        return [(node.shape, node.dtype) for node in self.body.results]

    def compute(self, input_vals: list[Array], output_val: Any, stream_handle: Any = None) -> None:
        for output, value in zip(output_val, self.body.run(input_vals)):
            output[...] = value

    def backward(self, grads: Sequence[Node | None], wanted: Sequence[bool], stable: StableForm) -> list[Node | None]:
        given = dict(zip(self.body.parameters, self.inputs))
        targets = [x for x, is_wanted in zip(given, wanted) if is_wanted and is_float(x.dtype)]
        seeds = {i: (parameter_like(grad), grad) for i, grad in enumerate(grads) if grad is not None}
        found = [gradients_in([(x[i], seed) for i, (seed, _) in seeds.items()], targets, stable) for x in self.branches]
        leaving = {
            x: _side_by_side([each.get(x) for each in found], x) for x in targets if any(x in each for each in found)
        }
        branches = [[node for parts, _ in leaving.values() for node in parts[i]] for i in range(len(found))]
        left = iter(self.like(given | dict(seeds.values()), branches).results)
        outside = {}
        for x, (parts, is_sparse) in leaving.items():
            nodes = [next(left) for _ in parts[0]]
            outside[x] = sparse_gradient(nodes, given[x]) if is_sparse else nodes[0]
        return [outside.get(x) for x in given]

    def forward(self, tangents: Sequence[Node | None], stable: StableForm) -> list[Node | None]:
        given = dict(zip(self.body.parameters, self.inputs))
        moving = {x: (parameter_like(x), tangent) for x, tangent in zip(given, tangents) if tangent is not None}
        found = [
            tangents_in(results, {x: inner for x, (inner, _) in moving.items()}, stable) for results in self.branches
        ]
        places = [index for index, column in enumerate(zip(*found)) if any(each is not None for each in column)]
        branches = [
            [zeros_like(results[i]) if (tangent := own[i]) is None else tangent for i in places]
            for results, own in zip(self.branches, found)
        ]
        outside = dict(zip(places, self.like(given | dict(moving.values()), branches).results))
        return [outside.get(index) for index in range(len(self.branches[0]))]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Any:
        count, parameters = inputs[batched.index(True)].known_shape[0], self.body.parameters
        samples = {x: parameter_like(node) for x, node, is_batch in zip(parameters, inputs, batched) if is_batch}
        batch = Batch(self.body.results, samples, {}, count)
        given = {samples.get(x, x): node for x, node in zip(parameters, inputs)}
        return self.like(given, [[batch.of(node) for node in results] for results in self.branches]).results

    def only(self, used: Sequence[int], prune: Prune) -> tuple["Call", list[int]]:
        branches = [prune([results[index] for index in used]) for results in self.branches]
        read = set(topological_order((node for results in branches for node in results), operands))
        read.update(self.body.parameters[: len(branches) - 1])  # the predicate
        given = {x: node for x, node in zip(self.body.parameters, self.inputs) if x in read}
        return self.like(given, branches), list(range(len(used)))


def _side_by_side(gradients: list[Node | None], parameter: Node) -> tuple[list[list[Node]], bool]:
    """Each branch's gradient by one parameter, as nodes of equal shapes; and whether they are rows and values."""
    sparse = [[] if gradient is None else rows_and_values(gradient) for gradient in gradients]
    if not all(parts or gradient is None for parts, gradient in zip(sparse, gradients)):
        return [[zeros_like(parameter) if gradient is None else gradient] for gradient in gradients], False
    skipped = [
        [zeros_like(node) if i % 2 else zeros_like(node) - 1 for i, node in enumerate(parts)] for parts in sparse
    ]
    numbers = range(len(gradients))
    return [
        [node for other in numbers for node in (sparse if other == own else skipped)[other]] for own in numbers
    ], True


class Recompute(Call):
    """A Call by the name that users know."""


class Inline(Call):
    """One node in the graph, but part of its surroundings once it is compiled."""

    def expand(self, *inputs: Node) -> Node:
        return Bundle(self.body.apply(inputs))


class Cond(Call):
    """Its first input is the predicate. Its body gives the results if that holds, and then those if it does not."""

    @property
    def branches(self) -> list[Sequence[Node]]:
        half = len(self.body.results) // 2
        return [self.body.results[:half], self.body.results[half:]]

    def _result_types(self) -> list[tuple[Shape | None, Dtype]]:
        sides = ("the branches must agree: if_true returns", "if_false returns")
        return [agreed_type(self, a, b, sides) for a, b in zip(*self.branches)]

    def _infer_type(self) -> None:
        super()._infer_type()
        self._functions = [Function(self.body.parameters, results) for results in self.branches]

    def compute(self, input_vals: list[Array], output_val: Any, stream_handle: Any = None) -> None:
        for output, value in zip(output_val, self._functions[0 if input_vals[0] else 1].run(input_vals)):
            output[...] = value

    def expand(self, *inputs: Node) -> Node | None:
        known = literal(inputs[0])
        return None if known is None else Bundle(self._functions[0 if known else 1].apply(inputs))

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Any:
        """Samples may go different ways. Both branches then run on all of them, unless that could be noticed."""
        if not batched[0]:
            return super().batch_rule(inputs, batched)
        if has_effect(self):
            return None
        given = dict(zip(self.body.parameters, inputs))
        samples = {x: node for (x, node), is_batch in zip(given.items(), batched) if is_batch}
        batch = Batch(
            self.body.results, samples, {x: given[x] for x in given if x not in samples}, inputs[0].known_shape[0]
        )
        return [where(lined_up(inputs[0], a), batch.of(a), batch.of(b)) for a, b in zip(*self.branches)]


class OneBoolean(Reshaping):
    def __init__(self, x: Node, what: str) -> None:
        super().__init__(x)
        self.what = what

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        if product(input_shapes[0]) not in (1, None):
            raise ShapeError(
                f"{self.what} must be one boolean, but {describe(self.inputs[0])} has shape {input_shapes[0]}. "
                "Reduce it with max or min, or choose element by element with where"
            )
        return ()

    def shape_without_ranks(self) -> Shape:
        return ()


def as_predicate(value: Any, what: str) -> Node:
    if value is None or isinstance(value, (tuple, list, dict)):
        raise DtypeError(f"{what} must be one boolean, but is {value!r:.80}")
    node = as_node(value)
    return astype(node if node.shape == () else OneBoolean(node, what), BOOL)


def close_call(kind: type[Call], trace: Trace, predicates: list[Node], branches: list[list[Node]]) -> Call:
    """The op for a traced body. The state of its ops becomes further inputs and results."""
    state, moved = state_in(trace, *branches)
    own = [*(trace.parameter("predicate", (), BOOL) for _ in predicates), *state.values()]
    body, captured = trace.function(own, [node for results, after in zip(branches, moved) for node in results + after])
    call = kind(body, [*predicates, *state, *captured])
    call.hold_state(list(state), len(predicates), len(branches[0]))
    return call


def cond(predicate: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """What one of two functions returns, which is a tree of nodes. Only the branch that is taken runs."""
    chosen = as_predicate(predicate, "the predicate of cond")
    if not callable(if_true) or not callable(if_false):
        raise DtypeError("cond takes two functions without arguments, as in cond(p, lambda: a, lambda: b)")
    with Trace("cond") as trace:
        tree = if_true()
        others = matching_leaves(if_false(), tree, trace, ("if_true returns", "if_false returns"))
        pairs = list(zip(leaves(tree), others))
        yes = [as_result(a, trace, b.dtype if isinstance(b, Node) else None) for a, b in pairs]
        no = [as_result(b, trace, a.dtype) for a, b in zip(yes, others)]
        yes = [as_result(a, trace, b.dtype) for (a, _), b in zip(pairs, no)]
        op = close_call(Cond, trace, [chosen], [yes, no])
    return with_leaves(tree, op.results)


def recompute(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with the same values. The backward pass computes its insides again, so they take no memory meanwhile."""

    @wraps(fn, updated=())
    def call(*args: Any, **options: Any) -> Any:
        with Trace("recompute") as trace:
            tree = fn(*args, **options)
            op = close_call(Recompute, trace, [], [[as_result(x, trace) for x in leaves(tree)]])
        return with_leaves(tree, op.results)

    return call
