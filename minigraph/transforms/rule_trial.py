"""One op, cut out of its graph and put in float64, so that its rule can be tried on any numbers."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from minigraph.graph.dtypes import FLOAT64, Array, is_float
from minigraph.graph.function import Function, Parameter, parameter_like, rewrite_everywhere
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import results_of
from minigraph.graph.traversal import substitute, topological_order
from minigraph.ops.control.custom import CustomGradient
from minigraph.ops.control.while_loop import room_for, with_room
from minigraph.ops.markers import PrintValue
from minigraph.transforms.contributions import may_be_stretched
from minigraph.transforms.float64 import op_in_float64
from minigraph.transforms.modes import in_mode
from minigraph.transforms.rules import gradient_rule
from minigraph.transforms.shortcuts import derived_from
from minigraph.transforms.slopes import Slopes

ROOM = 1024  # steps, for the gradient of a while_loop within a rule or a body


def runnable(parameters: Sequence[Node], results: Sequence[Node]) -> Function:
    """A function that the interpreter can run as it is: in inference mode, and without printing."""
    silent = rewrite_everywhere(results, lambda x: x.inputs[0] if isinstance(x, PrintValue) else None)
    token = room_for.set(lambda location: ROOM)
    try:
        return Function(parameters, with_room(in_mode(silent, False, None)))
    finally:
        room_for.reset(token)


class Trial:
    """`op` is the copy, and `point` has the values of its inputs. The `moving` inputs are those to be nudged.

    The op's results are laid end to end in one vector, and so is the gradient by them, the `upstream`.
    """

    def __init__(self, op: Op, values: Mapping[Node, Array], moving: Sequence[int]) -> None:
        self.written, self.values, self.moving = op, values, moving
        self.point = [np.array(values[x], FLOAT64 if is_float(x.dtype) else x.dtype) for x in op.inputs]
        self.inputs: list[Node] = []
        for index, (x, value) in enumerate(zip(op.inputs, self.point)):
            # A size or a constant stays one, so that a rule can read it.
            is_fixed = index not in moving and (isinstance(x, Constant) or not is_float(x.dtype))
            with building(standing_for(x)):
                self.inputs.append(Constant(value) if is_fixed else Parameter(x.name, value.shape, value.dtype))
        self.op = op_in_float64(op, self.inputs)
        results = results_of(self.op)[: 1 if isinstance(op, CustomGradient) else None]
        self.results = [x for x in results if is_float(x.dtype)]

    def compute(self, point: Sequence[Array]) -> Array:
        return np.concatenate([np.ravel(x) for x in self._forward.run(point)], dtype=FLOAT64)

    @cached_property
    def at_rest(self) -> Array:
        return self.compute(self.point)

    def upstream(self, numbers: Array | float | None = None) -> Array:
        """By default random, and never 1, which would hide a forgotten `output_grad`. 0 where a result is NaN."""
        if numbers is None:
            numbers = np.random.default_rng(1).uniform(1.25, 2.75, self.at_rest.shape)
        return np.where(np.isfinite(self.at_rest), numbers, 0)

    def slopes(self, index: int, upstream: Array, point: Sequence[Array] | None = None) -> Slopes:
        """The truth, by one input."""
        at, at_rest = (self.point, self.at_rest) if point is None else (point, self.compute(point))
        return Slopes(lambda x: self.compute([*at[:index], x, *at[index + 1 :]]), at[index], at_rest, upstream)

    def gradient(
        self, index: int, upstream: Array, point: Sequence[Array] | None = None, place: int | None = None
    ) -> Array:
        """What the rule says, by one input. It is summed over a broadcast only where the sweep would do that.

        With a `place`, that item of the rule's list is taken for this input's.
        """
        rule, shape = self.rules[index if place is None else place], self.point[index].shape
        if rule is None:
            return np.zeros(shape)
        parts = np.split(upstream, np.cumsum([x.size for x in self.results])[:-1])
        seeds = [part.reshape(x.known_shape).astype(x.dtype) for part, x in zip(parts, self.results)]
        found = np.asarray(rule.run([*(point or self.point), *seeds])[0], FLOAT64)
        axes = stretched_axes(shape, found.shape) if may_be_stretched(self.op, self.inputs[index]) else None
        return found if axes is None else np.asarray(found.sum(axes)).reshape(shape)

    @cached_property
    def rules(self) -> list[Function | None]:
        """For each input, a function of all inputs and the upstream. None if the rule passes nothing on."""
        seeds = {x: parameter_like(x) for x in self.results}
        wanted = [index in self.moving for index in range(len(self.inputs))]
        with building(derived_from(self.written)):
            found = gradient_rule(self.op, [seeds.get(x) for x in results_of(self.op)], wanted, None)
        parameters = [*self.inputs, *seeds.values()]
        return [None if x is None else runnable(parameters, self._cut_out(x)) for x in found]

    @cached_property
    def _forward(self) -> Function:
        return runnable(self.inputs, self.results)

    def _cut_out(self, gradient: Node) -> list[Node]:
        """A rule may reach into the user's graph, through a node that the op keeps as an attribute."""
        inside = dict(zip(self.written.inputs, self.inputs))
        inside |= zip(results_of(self.written), results_of(self.op))
        for node in topological_order([gradient], lambda x: [] if x in self.values else x.inputs):
            if node in self.values and node not in inside:
                inside[node] = Constant(np.array(self.values[node]))
        return substitute([gradient], inside)


def stretched_axes(small: Sequence[int], large: Sequence[int]) -> tuple[int, ...] | None:
    """The axes of `large` along which broadcasting repeats `small`. None if it cannot."""
    extra = len(large) - len(small)
    if extra < 0 or any(size not in (1, wanted) for size, wanted in zip(small, large[extra:])):
        return None
    return (*range(extra), *(extra + i for i, size in enumerate(small) if size != large[extra + i]))
