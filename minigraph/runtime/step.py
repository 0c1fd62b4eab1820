"""One group of nodes in one mode, from the user's graph to a program for each set of feed shapes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.compiler.profile import Profile
from minigraph.graph.dtypes import as_numbers, is_float
from minigraph.graph.errors import DtypeError, FeedError, OptionError
from minigraph.graph.leaves import Placeholder, Source, Training, constant
from minigraph.graph.node import Node, describe, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Sizes, Varying
from minigraph.graph.signals import uninterrupted
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.graph.variable import Variable
from minigraph.ops.state import Group, Stateful, TrainOp, Update
from minigraph.runtime.backends import Backend, Program
from minigraph.runtime.feeds import check_integers_survive, check_shape, keys_for
from minigraph.runtime.logs import Log, tagged_values
from minigraph.runtime.numerics import with_numerics_checks
from minigraph.transforms.stable import stable_form

MAX_PROGRAMS = 256  # sets of feed shapes that a step remembers


@dataclass(frozen=True)
class Options:
    backend: Backend
    stabilize: bool = True
    check_numerics: bool = False
    log: Log | None = None


class PreparedStep:
    shard = (0, 1)  # this process's rank, and the number of ranks

    def __init__(
        self,
        nodes: Sequence[Node],
        group: str,
        inference: bool | None,
        options: Options,
        others: Collection[Node],
    ) -> None:
        """`others` are further placeholders that may be fed, although this step does not use them."""
        self.group, self.options = group, options
        self.train_op_places = [i for i, node in enumerate(nodes) if isinstance(node, TrainOp)]
        self.training = training = bool(self.train_op_places) if inference is None else not inference
        self.tags = {} if options.log is None else tagged_values(nodes)
        results = [node for node in nodes if not isinstance(node, TrainOp)]
        outputs = [*results, *self.tags.values(), *updates_of(nodes, training)]

        def rule(node: Node) -> Node | None:
            if isinstance(node, Training):
                return constant(training)
            if any(isinstance(x, TrainOp) for x in node.inputs):
                raise DtypeError(f"{describe(node)} uses a train op, which has no value")
            return stable_form(node) if options.stabilize else None

        self.outputs = rewrite(outputs, rule)
        self.placeholders = [node for node in topological_order([*nodes, *outputs]) if isinstance(node, Placeholder)]
        self.known = dict.fromkeys([*self.placeholders, *others])
        self.routes: dict[tuple[Any, ...], tuple[list[tuple[Any, Any]], list[Source]]] = {}
        self.programs: dict[tuple[Sizes, ...], Program] = {}

    def run(self, feed_dict: Mapping[Any, Any]) -> list[Any]:
        program, arrays, sources = self.prepare(feed_dict)
        return self._finish(program.run(arrays), sources)

    def _finish(self, results: list[Any], sources: list[Source]) -> list[Any]:
        for source in sources:
            source._advance(self.group)
        if self.tags and self.options.log is not None:
            results, logged = results[: -len(self.tags)], results[-len(self.tags) :]
            self.options.log.add(self.group, dict(zip(self.tags, map(float, logged))))
        for place in self.train_op_places:
            results.insert(place, None)
        return results

    def profile(self, feed_dict: Mapping[Any, Any], repeats: int) -> Profile:
        """Each part's best time over a few runs, which are then undone."""
        program, arrays = self.prepare(feed_dict)[:2]
        before = {node.variable: node.variable.value for node in self.outputs if isinstance(node, Update)}
        profiles = []
        try:
            for _ in range(repeats):
                profiles.append(program.profile(arrays))
        finally:
            with uninterrupted():
                for variable, value in before.items():
                    variable.assign(value)
        for rows in zip(*(profile.rows for profile in profiles)):
            rows[0].seconds = min(row.seconds for row in rows)
        return profiles[0]

    def prepare(self, feed_dict: Mapping[Any, Any]) -> tuple[Program, list[Any], list[Source]]:
        """This is on the path of every step, so what depends only on keys or on shapes is looked up."""
        if type(feed_dict) is not dict and not isinstance(feed_dict, Mapping):
            raise FeedError(f"feed_dict must be a dictionary, but is a {type(feed_dict).__name__}")
        route, sources = self.routes.get(tuple(feed_dict)) or self._route(feed_dict)
        arrays, shapes = [], []
        for node, key in route:
            value = node._read(self.group, self.shard) if key is None else feed_dict[key]
            if type(value) is not np.ndarray or value.dtype is not node.dtype or not value.flags.carray:
                value = self._converted(node, value)
            arrays.append(value)
            shapes.append(value.shape)
        return self.programs.get(tuple(shapes)) or self._specialize(tuple(shapes)), arrays, sources

    def _converted(self, node: Node, value: Any) -> Any:
        try:
            if is_float(node.dtype) and not hasattr(value, "__cuda_array_interface__"):
                value = as_numbers(value)
                check_integers_survive(value, node.dtype)
            return self.options.backend.convert(value, node.dtype)
        except DtypeError as error:
            raise FeedError(f"cannot feed {describe(node)}, which is {node.dtype}: {error}") from None

    def _route(self, feed_dict: Mapping[Any, Any]) -> tuple[list[tuple[Any, Any]], list[Source]]:
        route = list(zip(self.placeholders, keys_for(list(self.placeholders), feed_dict, self.known)))
        sources = [node for node, key in route if key is None and isinstance(node, Source) and node._advances]
        return self.routes.setdefault(tuple(feed_dict), (route, sources))

    def _specialize(self, shapes: tuple[Sizes, ...]) -> Program:
        self._check_shapes(shapes)
        sized = self._with_shapes(shapes)
        program = self._program([sized[x] for x in self.placeholders], [sized[x] for x in self.outputs])
        return remember(self.programs, shapes, program)

    def _check_shapes(self, shapes: tuple[Sizes, ...]) -> None:
        for node, sizes in zip(self.placeholders, shapes):
            check_shape(node, sizes)

    def _with_shapes(self, shapes: tuple[Sizes, ...]) -> dict[Node, Node]:
        """A copy of each node with the fed shapes. Making it runs every `infer_shape`."""
        sized: dict[Node, Node] = {
            node: self._stand_in(number, shapes[number]) for number, node in enumerate(self.placeholders)
        }
        rewrite(self.outputs, lambda node: None, sized)
        return sized

    def _program(self, feeds: list[Node], outputs: list[Node]) -> Program:
        checked = with_numerics_checks(outputs) if self.options.check_numerics else outputs
        return self.options.backend.program(feeds, checked)

    def _stand_in(self, number: int, sizes: Sizes) -> Node:
        node = self.placeholders[number]
        if node.shape is not None:
            varies = [size is None for size in node.shape]
        else:  # with no declared shape, the first axis is taken to vary, and others once they have been seen to
            earlier = [shapes[number] for shapes in self.programs if len(shapes[number]) == len(sizes)]
            varies = [axis == 0 or any(old[axis] != size for old in earlier) for axis, size in enumerate(sizes)]
        # Sizes of 0 and 1 change the loops, so they get code of their own.
        marked = [Varying(n, (number, axis)) if varies[axis] and n > 1 else n for axis, n in enumerate(sizes)]
        with building(standing_for(node)):
            return Placeholder(node.name, tuple(marked), node.dtype)


def remember(programs: dict[Any, Program], key: Any, program: Program) -> Program:
    if len(programs) >= MAX_PROGRAMS:
        del programs[next(iter(programs))]
    return programs.setdefault(key, program)


def updates_of(nodes: Sequence[Node], training: bool) -> list[Update]:
    """The train ops' updates and, in training mode, those of the stateful ops that the step uses."""
    train_ops = topological_order(nodes, lambda node: node.inputs if isinstance(node, Group) else [])
    updates = [node for node in train_ops if isinstance(node, Update)]
    if training:
        used = {each: None for node in topological_order(nodes) for each in (node, node.forward_node)}
        sharing: dict[tuple[type[Stateful], tuple[Variable, ...]], list[Stateful]] = defaultdict(list)
        for op in sorted((op for op in used if isinstance(op, Stateful)), key=lambda op: op._serial):
            sharing[type(op), op._state].append(op)
        for (kind, _), ops in sharing.items():
            with building(standing_for(ops[0])):
                updates += kind._updates(ops)
    first: dict[Variable, Update] = {}
    for update in updates:
        if first.setdefault(update.variable, update) is not update:
            raise OptionError(
                f"{describe(update.variable)} would be changed twice in one step, by "
                f"{describe(first[update.variable])} and {describe(update)}: run them in separate groups"
            )
    return updates
