"""`scan`, the loop whose number of steps the shapes decide. Its gradient is a scan in the other direction."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT32, Array, is_float, working_dtype
from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.function import Function, Trace, parameter_like
from minigraph.graph.leaves import as_node, is_loose
from minigraph.graph.node import Node, Op, describe, is_pure
from minigraph.graph.operators import answers
from minigraph.graph.results import Bundle, MultiOp, Result
from minigraph.graph.traversal import dependents, substitute, topological_order
from minigraph.graph.trees import leaves, leaves_by_path, outline, with_leaves
from minigraph.ops.broadcast import broadcast_to, zeros_like
from minigraph.ops.control.bodies import (
    as_result,
    drawing_anew,
    float_inputs,
    gradients_in,
    matching_leaves,
    ops_with_saved_state,
    rows_and_values,
    sparse_gradient,
    state_in,
)
from minigraph.ops.control.loop import Carry, Loop, Output, Positions
from minigraph.ops.elementwise import astype
from minigraph.transforms.shortcuts import StableForm


class Scan(Loop):
    def compute(self, input_vals: list[Array], output_val: Any, stream_handle: Any = None) -> None:
        carry, sequences, shared = self.split(input_vals)
        outputs = output_val[self.carry_count :]
        sums = {i: np.zeros(x.shape, np.promote_types(x.dtype, "f4")) for i, x in enumerate(outputs) if self.summed[i]}
        for position in range(len(sequences[0]))[:: -1 if self.reverse else 1]:
            results = self.run_step(position, [*carry, *(x[position, ...] for x in sequences), *shared])
            carry = results[: self.carry_count]
            for i, value in enumerate(results[self.carry_count :]):
                if i in sums:
                    sums[i] += value
                else:
                    outputs[i][position] = value
        for output, value in [*zip(output_val, carry), *((outputs[i], total) for i, total in sums.items())]:
            output[...] = value

    def expand(self, *inputs: Node) -> Node | None:
        return (
            Bundle([*inputs[: self.carry_count], *map(zeros_like, self.results[self.carry_count :])])
            if self.length == 0
            else None
        )

    def histories(self, nodes: Sequence[Node]) -> list[Node]:
        """Nodes of the body in every step. The loop gains results, which cost nothing unless they are used."""
        places = {output: index for index, output in enumerate(self.outputs, self.carry_count)}
        new = [node for node in nodes if Output(node) not in places]
        places |= {Output(node): index for index, node in enumerate(new, len(self.body.results))}
        self.body = Function(self.body.parameters, [*self.body.results, *new])
        self.summed = [*self.summed, *[False] * len(new)]
        self._types = self._result_types()
        return [self.result(places[Output(node)]) for node in nodes]

    def backward(self, grads: Sequence[Node | None], wanted: Sequence[bool], stable: StableForm) -> list[Node | None]:
        parameters, results = self.body.parameters, self.body.results
        targets = [x for x, is_wanted in zip(parameters, wanted) if is_wanted and is_float(x.dtype)]
        flowing = self._carries_between(targets, [x for x, grad in zip(results, grads) if grad is not None])
        seeded = [*flowing, *(i for i in range(self.carry_count, len(results)) if grads[i] is not None)]
        seeds = {index: parameter_like(results[index]) for index in seeded}
        carried = [parameters[index] for index in flowing]
        found = gradients_in([(results[index], seed) for index, seed in seeds.items()], [*carried, *targets], stable)

        # What leaves the backward body: the carries' gradients, then those by the sequences and the shared values.
        leaving = {x: [found[x] if x in found else zeros_like(x)] for x in carried}
        sparse = {x: rows_and_values(found[x]) for x in self.shared if x in found}
        leaving |= {x: sparse.get(x) or [found[x]] for x in parameters[self.carry_count :] if x in found}
        is_summed = [x in self.shared and not sparse[x] for x, nodes in leaving.items() for _ in nodes]
        inside, histories = self._with_histories([node for nodes in leaving.values() for node in nodes])

        sequences, shared, carries = self.sequences | histories, self.shared, []
        for (index, seed), result in zip(seeds.items(), [*inside[: len(flowing)], *[None] * len(seeds)]):
            grad = zeros_like(self.result(index)) if (given := grads[index]) is None else given
            if result is not None:
                carries.append(Carry(seed, grad, result))
            else:
                (shared if self.summed[index - self.carry_count] else sequences)[seed] = grad
        outputs = list(map(Output, inside, is_summed))[len(flowing) :]
        left = iter(type(self)(carries, sequences, shared, outputs, not self.reverse).results)
        outside = {x: [next(left) for _ in nodes] for x, nodes in leaving.items()}
        return [
            None if x not in outside else sparse_gradient(outside[x], node) if sparse.get(x) else outside[x][0]
            for x, node in zip(parameters, self.inputs)
        ]

    def _carries_between(self, targets: list[Node], seeded: list[Node]) -> list[int]:
        """Those that lie on a path from a target to a seeded result. A zero on another could meet an infinity."""
        moving = self.reached_from(targets, float_inputs)
        while True:
            read = set(topological_order(seeded, float_inputs))
            further = [x.next for x in self.carries if x.parameter in read and x.next not in seeded]
            if not further:
                return [
                    i
                    for i, x in enumerate(self.carries)
                    if x.next in seeded and x.parameter in moving and is_float(x.next.dtype)
                ]
            seeded = seeded + further

    def _with_histories(self, backward: list[Node]) -> tuple[list[Node], dict[Node, Node]]:
        """The backward body, reading what the forward loop has saved; and those parameters with their sequences."""
        order = topological_order(self.body.results)
        carried = [carry.parameter for carry in self.carries]
        changing = dependents(
            order, [*carried, *self.sequences, *(x for x in order if isinstance(x, Op) and not is_pure(x))]
        )
        again = ops_with_saved_state(backward)  # they must run just before their gradient ops

        def is_saved(node: Node) -> bool:
            op = node.op if isinstance(node, Result) else node
            if node not in changing or not isinstance(op, Op) or isinstance(node, MultiOp) or op._original in again:
                return False
            return not (is_pure(node) and node.is_cheap and len(changing.intersection(node.value_inputs)) < 2)

        read = topological_order(backward, lambda node: [] if is_saved(node) else node.value_inputs)
        saved = {node: parameter_like(node) for node in [*carried, *filter(is_saved, read)]}
        return substitute(backward, saved), dict(zip(saved.values(), self.histories(list(saved))))


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """For each x along axis 0 of `xs`: `carry, y = step(carry, x)`. Returns the last carry and the stacked ys.

    `init`, `xs` and each y are trees of nodes. `step` is called once, to build the body.
    """
    sequences = {f"x{path}": as_node(x) for path, x in leaves_by_path(xs)}
    if length is None and not sequences:
        raise OptionError("scan needs xs or a length, to know its number of steps")
    if length is None:
        positions = Positions(next(iter(sequences.values())))
    elif isinstance(length, Node) and not length._is_from_shapes:
        raise OptionError(f"length must be a number or a size(), but values decide {describe(length)}: use while_loop")
    else:
        positions = Positions(
            broadcast_to(0, [length if isinstance(length, Node) else check_integer("length", length, 0)])
        )
        positions.name = "length"
    firsts = first_carries(init, "carry", [x for x in leaves(xs) if isinstance(x, Node)])
    with Trace("scan") as trace:
        carry = [trace.parameter(name, first.shape, first.dtype) for name, first in firsts.items()]
        position = trace.parameter("position", (), INT32)
        rows = [trace.parameter(name, x.shape and x.shape[1:], x.dtype) for name, x in sequences.items()]
        returned = step(with_leaves(init, carry), with_leaves(xs, rows))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise OptionError(f"the step of {trace} must return a pair (carry, y), but returned {outline(returned)}")
        nexts = matching_leaves(returned[0], init, trace, ("the carry begins as", "the step returns"))
        nexts = [as_result(value, trace, old.dtype) for value, old in zip(nexts, carry)]
        ys = [as_result(y, trace) for y in leaves(returned[1])]
        loop = close_loop(
            Scan,
            trace,
            list(map(Carry, carry, firsts.values(), nexts)),
            position,
            ys,
            bool(reverse),
            dict(zip([position, *rows], [positions, *sequences.values()])),
        )
    return with_leaves(init, loop.results), with_leaves(returned[1], loop.results[loop.carry_count :])


answers(scan=scan)


def first_carries(init: Any, name: str, partners: Sequence[Node] = ()) -> dict[str, Node]:
    """By name. A bare float or array of floats takes the precision of the nodes that it will meet."""
    floats = [working_dtype(x.dtype) for x in partners if is_float(x.dtype)]
    firsts = {}
    for path, value in leaves_by_path(init):
        node = as_node(value)
        adapts = floats and is_loose(node) and is_float(node.dtype)
        firsts[name + path] = astype(value, max(floats, key=lambda dtype: dtype.itemsize)) if adapts else node
    return firsts


def close_loop(
    kind: type[Loop],
    trace: Trace,
    carries: list[Carry],
    position: Node,
    ys: Sequence[Node] = (),
    reverse: bool = False,
    sequences: dict[Node, Node] | None = None,
) -> Loop:
    """The op for a traced body. The state of its ops becomes further carries."""
    state, (moved,) = state_in(trace, [*(carry.next for carry in carries), *ys])
    carries, sequences = [*carries, *map(Carry, state.values(), state, moved)], sequences or {}
    results = drawing_anew(trace, [*(carry.next for carry in carries), *ys], position)
    body, captured = trace.function([*(carry.parameter for carry in carries), *sequences], results)
    count, own = len(carries), iter(body.parameters)
    closed = [Carry(next(own), carry.first, result) for carry, result in zip(carries, body.results)]
    rows, shared = ({next(own): node for node in nodes} for nodes in (sequences.values(), captured))
    loop = kind(closed, rows, shared, list(map(Output, body.results[count:])), reverse)
    loop.hold_state(list(state), count - len(state), count - len(state))
    return loop
