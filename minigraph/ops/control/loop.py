"""What `scan`, `while_loop` and `vmap` have in common: a body that runs once for each step.

Values enter a loop in three ways, and leave it in three. The gradient of a loop is a loop that swaps them.

    a carry, from step to step                 ↔  the last carry
    a sequence, of which each step gets a row  ↔  an output that is stacked
    a value that all steps share               ↔  an output that is summed
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from minigraph.graph.dtypes import INT32, Array, Dtype, is_float
from minigraph.graph.errors import ShapeError, add_place
from minigraph.graph.function import Function, Prune, parameter_like
from minigraph.graph.node import Node, describe
from minigraph.graph.operators import answers
from minigraph.graph.shapes import Shape, same_size
from minigraph.graph.traversal import Edges, dependents, operands, topological_order
from minigraph.ops.broadcast import all_batched, zeros_like
from minigraph.ops.composite import Composite
from minigraph.ops.control.bodies import Control, agreed_type, float_inputs, tangents_in
from minigraph.ops.size import count_along
from minigraph.ops.views import moveaxis
from minigraph.transforms.batching import Batch
from minigraph.transforms.shortcuts import StableForm

Item = TypeVar("Item")
NO_AXIS = "a scalar has no axis to go along. A list is a tree: to go along its numbers, pass np.array(list)"


class Carry(NamedTuple):
    parameter: Node
    first: Node  # outside the body
    next: Node  # inside it


class Output(NamedTuple):
    node: Node
    is_summed: bool = False  # over the steps; otherwise it is stacked


class Positions(Composite):
    """0, 1, 2, ... for each row of x."""

    value_input_count = 0

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT32

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        if not input_shapes[0]:
            raise ShapeError(NO_AXIS)
        return input_shapes[0][:1]

    def shape_without_ranks(self) -> Shape:
        return (None,)

    def expand(self, x: Node) -> Node:
        return count_along(x.known_shape[0])


answers(positions=Positions)


class Loop(Control):
    """`sequences` and `shared` map parameters to outer nodes. The first sequence, if any, is the positions."""

    what_must_agree = "the sequences must have the same length"

    def __init__(
        self,
        carries: Sequence[Carry],
        sequences: Mapping[Node, Node],
        shared: Mapping[Node, Node],
        outputs: Sequence[Output] = (),
        reverse: bool = False,
    ) -> None:
        parameters = [*(carry.parameter for carry in carries), *sequences, *shared]
        body = Function(parameters, [*(carry.next for carry in carries), *(output.node for output in outputs)])
        super().__init__(body, [*(carry.first for carry in carries), *sequences.values(), *shared.values()])
        self.carry_count, self.sequence_count = len(carries), len(sequences)
        self.summed, self.reverse = [output.is_summed for output in outputs], reverse

    def split(self, items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """From an item for each input: those for the carries, for the sequences, and for the shared values."""
        end = self.carry_count + self.sequence_count
        return items[: self.carry_count], items[self.carry_count : end], items[end:]

    @property
    def carries(self) -> list[Carry]:
        return list(map(Carry, self.body.parameters[: self.carry_count], self.inputs, self.body.results))

    @property
    def sequences(self) -> dict[Node, Node]:
        return dict(zip(self.split(self.body.parameters)[1], self.split(self.inputs)[1]))

    @property
    def shared(self) -> dict[Node, Node]:
        return dict(zip(self.split(self.body.parameters)[2], self.split(self.inputs)[2]))

    @property
    def outputs(self) -> list[Output]:
        return list(map(Output, self.body.results[self.carry_count :], self.summed))

    @property
    def length(self) -> Any:
        """The number of steps, or None if it is not known."""
        known = [x for x in self.split(self.inputs)[1][::-1] if x.shape and x.shape[0] is not None]
        length = None
        for x in known:
            if x.known_shape[0] != known[0].known_shape[0]:
                sides = (f"{describe(each)} has {each.known_shape[0]}" for each in (x, known[0]))
                raise ShapeError(f"{self.what_must_agree}, but {' and '.join(sides)}")
            length = same_size(length, x.known_shape[0], "lengths")
        return length

    def parameter_shapes(self, shapes: list[Shape | None]) -> list[Shape | None]:
        carries, sequences, shared = self.split(shapes)
        if () in sequences:
            raise ShapeError(NO_AXIS)
        self.length  # noqa: B018 (it checks the sequences before the body meets them)
        return [*carries, *(None if shape is None else shape[1:] for shape in sequences), *shared]

    def _result_types(self) -> list[tuple[Shape | None, Dtype]]:
        sides = ("a carry must not change: it begins as", "the body returns")
        types, length = [agreed_type(self, carry.first, carry.next, sides) for carry in self.carries], self.length
        for node, is_summed in self.outputs:
            types.append((node.shape if is_summed or node.shape is None else (length, *node.shape), node.dtype))
        return types

    def run_step(self, position: int, values: Sequence[Array]) -> list[Array]:
        try:
            return self.body.run(values)
        except Exception as error:
            self.name_step(error, position)
            raise

    def name_step(self, error: Exception, position: int) -> None:
        add_place(error, f"in step {position} of {describe(self)}")

    def reached_from(self, parameters: Iterable[Node], edges: Edges) -> set[Node]:
        """The body's nodes that depend on some parameters, in the same step or by way of the carries."""
        order, sources = topological_order(self.body.results, operands), set(parameters)
        while True:
            found = dependents(order, sources, edges)
            further = {carry.parameter for carry in self.carries if carry.next in found} - sources
            if not further:
                return found
            sources |= further

    def forward(self, tangents: Sequence[Node | None], stable: StableForm) -> list[Node | None]:
        """The same loop, with a tangent beside each value that has one."""
        given = {x: tangent for x, tangent in zip(self.body.parameters, tangents) if tangent is not None}
        moving = self.reached_from(given, float_inputs)
        inner = {x: parameter_like(x) for x in self.body.parameters if x in moving and is_float(x.dtype)}
        found = dict(zip(self.body.results, tangents_in(self.body.results, inner, stable)))
        carries, places = self.carries, {}
        outputs: list[Output] = []
        for index, (parameter, first, result) in enumerate(self.carries):
            if parameter in inner:
                places[index], tangent = len(carries), found[result]
                first = given[parameter] if parameter in given else zeros_like(first)
                carries.append(Carry(inner[parameter], first, zeros_like(result) if tangent is None else tangent))
        for index, (node, is_summed) in enumerate(self.outputs, self.carry_count):
            if (tangent := found[node]) is not None:
                places[index] = len(carries) + len(outputs)
                outputs.append(Output(tangent, is_summed))
        sequences, shared = (
            each | {inner[x]: given[x] for x in each if x in given} for each in (self.sequences, self.shared)
        )
        loop = type(self)(carries, sequences, shared, outputs, self.reverse)
        return [loop.result(places[index]) if index in places else None for index in range(len(self.body.results))]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Any:
        """One loop, whose body works on the whole batch."""
        count = inputs[batched.index(True)].known_shape[0]
        moving = self.reached_from((x for x, is_batch in zip(self.body.parameters, batched) if is_batch), operands)
        own = {x: parameter_like(x, (count, *x.known_shape)) if x in moving else x for x in self.body.parameters}
        batch = Batch(self.body.results, {x: own[x] for x in own if x in moving}, {}, count)
        given, every = dict(zip(own, inputs)), dict(zip(own, all_batched(inputs, batched)))
        carries = [
            Carry(own[x], every[x], batch.of(result)) if x in moving else Carry(x, given[x], batch.copy(result))
            for x, _, result in self.carries
        ]
        sequences = {own[x]: moveaxis(given[x], 0, 1) if x in moving else given[x] for x in self.sequences}
        outputs = [Output(batch.of(node), is_summed) for node, is_summed in self.outputs]
        loop = type(self)(carries, sequences, {own[x]: given[x] for x in self.shared}, outputs, self.reverse)
        last, others = loop.results[: self.carry_count], loop.results[self.carry_count :]
        last = all_batched(
            [*last, every[self.body.parameters[0]]], [*(x.parameter in moving for x in self.carries), True]
        )
        return [*last[:-1], *(x if is_summed else moveaxis(x, 1, 0) for x, is_summed in zip(others, self.summed))]

    def only(self, used: Sequence[int], prune: Prune) -> tuple[Loop, list[int]]:
        parameters, kept = self.body.parameters, set(used)
        while True:  # a carry that is read must be computed too
            order = sorted(kept)
            results = dict(zip(order, prune([self.body.results[index] for index in order])))
            read = set(topological_order(results.values(), operands))
            further = {index for index in range(self.carry_count) if parameters[index] in read} - kept
            if not further:
                break
            kept |= further
        carries = [x._replace(next=results[index]) for index, x in enumerate(self.carries) if index in kept]
        outputs = [x._replace(node=results[i]) for i, x in enumerate(self.outputs, self.carry_count) if i in kept]
        sequences = {x: node for i, (x, node) in enumerate(self.sequences.items()) if x in read or i == 0}
        shared = {x: node for x, node in self.shared.items() if x in read}
        return type(self)(carries, sequences, shared, outputs, self.reverse), [order.index(index) for index in used]
