"""`while_loop`, whose number of steps the values decide.

Its gradient needs the history of every step, and memory is planned before a run. So that is the gradient of a scan
with room for a number of steps, which skips those that it does not need. If the room is too small, the run is
refused before it changes anything, and the executor repeats it with more.
"""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, INT32, INT64, Array, Dtype
from minigraph.graph.errors import MinigraphError
from minigraph.graph.function import (
    Function,
    Parameter,
    Prune,
    Trace,
    parameter_like,
    rewrite_everywhere,
)
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape
from minigraph.graph.traversal import operands, substitute, topological_order
from minigraph.graph.trees import with_leaves
from minigraph.ops.broadcast import all_batched
from minigraph.ops.checks import Check
from minigraph.ops.composite import Composite
from minigraph.ops.control.bodies import as_result, has_effect, matching_leaves
from minigraph.ops.control.branches import Cond, as_predicate
from minigraph.ops.control.loop import Carry, Loop
from minigraph.ops.control.scan import Scan, close_loop, first_carries
from minigraph.ops.elementwise import lined_up
from minigraph.ops.logic import where
from minigraph.ops.size import count_along, size
from minigraph.transforms.batching import Batch
from minigraph.transforms.shortcuts import StableForm

# While a plan is made, this tells for how many steps of a loop there is room.
room_for: ContextVar[Callable[[Hashable], int] | None] = ContextVar("room_for", default=None)


class WhileLoop(Loop):
    """Its first carry says whether to go on, and its second counts the steps."""

    may_not_end = True

    def compute(self, input_vals: list[Array], output_val: Any, stream_handle: Any = None) -> None:
        carry, _, shared = self.split(input_vals)
        while carry[0]:
            carry = self.run_step(int(carry[1]), [*carry, *shared])
        for output, value in zip(output_val, carry):
            output[...] = value

    def backward(self, grads: Sequence[Node | None], wanted: Sequence[bool], stable: StableForm) -> list[Node | None]:
        room, count, parameters = Room(self._origin.location), self.result(1), self.body.parameters
        position, steps = Parameter("position", (), INT32), parameter_like(count)
        outer = [parameter_like(x) for x in parameters]
        either = Function(
            [Parameter("is_needed", (), BOOL), *parameters], [*self.body.results, *self.split(parameters)[0]]
        )
        nexts = Cond(either, [position < steps, *outer]).results
        shared = dict(zip(outer[self.carry_count :], self.inputs[self.carry_count :]))
        shared[steps] = where(HasRoom(count, room), count, 0)
        scan = Scan(list(map(Carry, outer, self.inputs, nexts)), {position: room}, shared)
        carried = self.carry_count
        found = scan.backward(grads, [*wanted[:carried], False, *wanted[carried:], False], stable)
        return [*found[:carried], *found[carried + 1 : -1]]

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Any:
        """Samples may stop at different steps. Those that have are held still, unless running them could be noticed."""
        parameters, count = self.body.parameters, inputs[batched.index(True)].known_shape[0]
        if parameters[0] not in self.reached_from(
            (x for x, is_batch in zip(parameters, batched) if is_batch), operands
        ):
            return super().batch_rule(inputs, batched)
        if any(map(has_effect, topological_order(self.body.results, operands))):
            return None
        carried, firsts = self.carry_count, all_batched(inputs, batched)
        own = {
            x: parameter_like(x, (count, *x.known_shape)) for i, x in enumerate(parameters) if i < carried or batched[i]
        }
        batch, goes_on = Batch(self.body.results, own, {}, count), own[parameters[0]]
        nexts = [where(lined_up(goes_on, x), batch.of(result), own[x]) for x, _, result in self.carries]
        any_goes_on, step = map(parameter_like, parameters[:2])
        carries = [Carry(any_goes_on, firsts[0].max(), nexts[0].max()), Carry(step, constant(0, INT64), step + 1)]
        shared = {own.get(x, x): node for x, node in zip(parameters[carried:], inputs[carried:])}
        return WhileLoop([*carries, *map(Carry, own.values(), firsts, nexts)], {}, shared).results[2:]

    def only(self, used: Sequence[int], prune: Prune) -> tuple[Loop, list[int]]:
        loop, places = super().only([0, 1, *used], prune)
        return loop, places[2:]


class Room(Composite):
    """The positions that the gradient of the loop at a `location` has room for."""

    def __init__(self, location: Hashable) -> None:
        super().__init__()
        self.location = location

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT32

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        steps = room_for.get()
        return (None if steps is None else steps(self.location),)

    def expand(self) -> Node:
        return count_along(self.known_shape[0])


def with_room(outputs: Sequence[Node]) -> list[Node]:
    """Give each Room its size. Having no inputs, it would not be asked again when the feeds' shapes are known."""
    return rewrite_everywhere(
        outputs, lambda x: x.with_inputs([]) if isinstance(x, Room) and None in x.known_shape else None
    )


class NeedsRoom(MinigraphError):
    """Never seen by users: the executor catches it."""

    location: Hashable = None
    steps = 0


class HasRoom(Check):
    numpy = np.less_equal
    kernel = "x <= y"
    setting_names = ("location",)

    def __init__(self, count: Node, room: Room) -> None:
        super().__init__(count, size(room))
        self.location = room.location

    def refusal(self, at: tuple[int, ...], count: int, room: int) -> Exception:
        error = NeedsRoom(f"a loop took {count} steps, and its gradient has room for {room}")
        error.location, error.steps = self.location, int(count)
        return error


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`state = body(state)` for as long as `condition(state)` holds. Returns the first state for which it does not.

    The state is a tree of nodes. Each function is called once, to build the loop.
    """
    firsts = first_carries(init, "state")
    with Trace("while_loop") as trace:
        state = [trace.parameter(name, first.shape, first.dtype) for name, first in firsts.items()]
        goes_on, count = trace.parameter("goes_on", (), BOOL), trace.parameter("step", (), INT64)
        holds = as_predicate(condition(with_leaves(init, state)), f"the condition of {trace}")
        nexts = matching_leaves(
            body(with_leaves(init, state)), init, trace, ("the state begins as", "the body returns")
        )
        nexts = [as_result(value, trace, old.dtype) for value, old in zip(nexts, state)]
        carries = list(map(Carry, state, firsts.values(), nexts))
        WhileLoop(carries, {}, {})  # refuses a state that changes, before the condition meets it
        outer = {node: node for node in trace.nodes([holds]) if not trace.is_inside(node)}
        at_first, afterwards = (
            substitute([holds], outer | dict(zip(state, each)))[0] for each in (firsts.values(), nexts)
        )
        own = [Carry(goes_on, at_first, afterwards), Carry(count, constant(0, INT64), count + 1)]
        loop = close_loop(WhileLoop, trace, own + carries, count + 1)
    return with_leaves(init, loop.results[2:])
