"""One group of nodes in one mode, from the user's graph to a program that is bound to the feeds' shapes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.compiler.profile import Profile
from minigraph.gpu.array import is_on_gpu
from minigraph.graph.dtypes import as_numbers, is_float, rounded_integer
from minigraph.graph.errors import DtypeError, FeedError, FeedShapeError, OptionError, ShapeError
from minigraph.graph.leaves import Part, Placeholder, Source, fed_as
from minigraph.graph.locks import StateLock, joined
from minigraph.graph.node import Node, describe, innermost_trace, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.shapes import Sizes
from minigraph.graph.signals import uninterrupted
from minigraph.graph.sizes import SizeTrace
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.graph.variable import Variable
from minigraph.ops.control.while_loop import NeedsRoom, with_room
from minigraph.ops.state import Group, TrainOp, Update, state_updates, stateful_ops
from minigraph.runtime.backends import Backend, Program
from minigraph.runtime.feeds import check_shape, keys_for
from minigraph.runtime.logs import Log, tagged_values
from minigraph.runtime.numerics import with_numerics_checks
from minigraph.runtime.programs import Programs
from minigraph.transforms.expansion import expand, prune
from minigraph.transforms.modes import in_mode
from minigraph.transforms.stable import stable_form


@dataclass(frozen=True)
class Options:
    backend: Backend
    stabilize: bool = True
    check_numerics: bool = False
    log: Log | None = None
    runs_once: bool = False  # if so, no size is taken to vary


class PreparedStep:
    shard = (0, 1)  # this process's rank, and the number of ranks
    unsharded: Collection[Node] = ()  # the inputs that every rank reads whole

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
        innermost_trace(outputs)
        for node in topological_order(outputs):
            for source in node.inputs:
                if isinstance(source, TrainOp) or (isinstance(source, MultiOp) and not isinstance(node, Result)):
                    raise DtypeError(f"{describe(node)} uses {_without_value(source)}")
        for node in (node for node in results if isinstance(node, MultiOp)):
            raise DtypeError(f"cannot run {_without_value(node)}")
        self.nodes, self.frozen = nodes, frozen_in(nodes)
        self.stable = stable_form if options.stabilize else None
        self.outputs = in_mode(outputs, training, self.stable)
        self.placeholders: list[Node] = [
            node for node in topological_order([*nodes, *outputs]) if isinstance(node, Placeholder)
        ]
        self.known = dict.fromkeys([*self.placeholders, *others])
        self.routes: dict[tuple[Any, ...], tuple[list[tuple[Any, Any]], list[Source]]] = {}
        self.programs = Programs()
        self.first_shapes: dict[tuple[int, int], Sizes] = {}  # by the number of a placeholder, and its rank
        self.varying: set[tuple[int, int]] = set()  # the axes that have been seen to vary, each with its placeholder
        self.bound: tuple[list[Sizes] | None, Any] = None, None  # the last shapes, and their program

    def run(self, feed_dict: Mapping[Any, Any]) -> list[Any]:
        program, arrays, sources = self.prepare(feed_dict)
        for source in sources:
            source._follow(self.group, self.options.backend.finished)
        try:
            results = program.run(arrays)
        except NeedsRoom as error:
            results = self._with_more_room(error, arrays)
        finally:
            for source in sources:
                source._follow(self.group, None)
        return self._finish(results)

    def values(self, feed_dict: Mapping[Any, Any]) -> list[Any]:
        """As `run`, but no data loader moves on, and nothing is logged."""
        program, arrays, _ = self.prepare(feed_dict)
        try:
            return program.run(arrays)
        except NeedsRoom as error:
            return self._with_more_room(error, arrays)

    def _with_more_room(self, error: NeedsRoom, arrays: list[Any]) -> list[Any]:
        while True:
            self.programs.make_room(error)
            try:
                return self.bind([array.shape for array in arrays], arrays).run(arrays)
            except NeedsRoom as again:
                error = again

    def _finish(self, results: list[Any]) -> list[Any]:
        if self.tags and self.options.log is not None:
            results, logged = results[: -len(self.tags)], results[-len(self.tags) :]
            self.options.log.add(self.group, dict(zip(self.tags, map(float, logged))))
        for place in self.train_op_places:
            results.insert(place, None)
        return results

    def profile(self, feed_dict: Mapping[Any, Any], repeats: int) -> Profile:
        """Each part's best time over a few runs. Each is undone, so that all do the same work."""
        before = {node.variable: node.variable.value for node in self.outputs if isinstance(node, Update)}

        def undone(run: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return run(*arguments)
            finally:
                with uninterrupted():
                    for variable, value in before.items():
                        variable.assign(value)

        undone(self.values, feed_dict)  # finds the room that loops need
        program, arrays = self.prepare(feed_dict)[:2]
        profiles: list[Profile] = []
        for _ in range(repeats):
            with uninterrupted():  # or a handler could save what is about to be undone
                profiles.append(undone(program.profile, arrays))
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
            value = (
                node._read(self.group, (0, 1) if node in self.unsharded else self.shard)
                if key is None
                else feed_dict[key]
            )
            if type(value) is not np.ndarray or value.dtype is not node.dtype or not value.flags.carray:
                value = self._converted(node, value)
            arrays.append(value)
            shapes.append(value.shape)
        return self.bound[1] if shapes == self.bound[0] else self.bind(shapes, arrays), arrays, sources

    def _converted(self, node: Node, value: Any) -> Any:
        try:
            value = node._taken_from(value) if isinstance(node, Part) else value
            if is_float(node.dtype) and not is_on_gpu(value):
                value = as_numbers(value)
                if loss := rounded_integer(value, node.dtype):
                    raise DtypeError(f"{loss}. Declare an integer placeholder, or feed floats if rounding is harmless")
            return self.options.backend.convert(value, node.dtype)
        except DtypeError as error:
            raise FeedError(f"cannot feed {describe(fed_as(node))}, which is {fed_as(node).dtype}: {error}") from None
        except ShapeError as error:
            raise FeedShapeError(f"cannot feed {describe(fed_as(node))}: {error}") from None

    def _route(self, feed_dict: Mapping[Any, Any]) -> tuple[list[tuple[Any, Any]], list[Source]]:
        route = list(zip(self.placeholders, keys_for(list(self.placeholders), feed_dict, self.known)))
        sources = [node for node, key in route if key is None and isinstance(node, Source) and node._advances]
        return self.routes.setdefault(tuple(feed_dict), (route, sources))

    def bind(self, shapes: list[Sizes], feeds: Sequence[Any] = ()) -> Program:
        self.bound = None, None
        self._note_shapes(shapes)
        program = self.programs.bound_to(shapes, lambda trace: self._plan(shapes, trace))
        self.bound = shapes, program
        return program

    def _note_shapes(self, shapes: Sequence[Sizes]) -> None:
        for number, (node, sizes) in enumerate(zip(self.placeholders, shapes)):
            check_shape(node, sizes)
            if node.shape is None:
                first = self.first_shapes.setdefault((number, len(sizes)), sizes)
                self.varying.update((number, axis) for axis, size in enumerate(sizes) if size != first[axis])

    def _plan(self, shapes: Sequence[Sizes], trace: SizeTrace) -> Program:
        outputs, sizes = with_room(self.outputs), iter(trace.sizes)
        feeds = self._feeds({x: tuple(next(sizes) for _ in own) for x, own in zip(self.placeholders, shapes)})
        sized = with_feeds(outputs, feeds)
        return self._program(list(feeds.values()), self._checked([sized[x] for x in outputs]), trace)

    def _feeds(self, shapes: dict[Node, Sizes]) -> dict[Node, Node]:
        """A copy of each placeholder, with the fed shape."""
        return {
            node: leaf_like(node, tuple(self._marked(number, axis, size) for axis, size in enumerate(shape)))
            for number, (node, shape) in enumerate(shapes.items())
        }

    def _marked(self, number: int, axis: int, size: int) -> int:
        """A size stays varying if it may vary. Sizes of 0 and 1 change the loops, so they get code of their own."""
        shape = self.placeholders[number].shape
        # With no declared shape, the first axis is taken to vary, and others once they have been seen to.
        varies = axis == 0 or (number, axis) in self.varying if shape is None else shape[axis] is None
        return size if varies and not self.options.runs_once and size > 1 else int(size)

    def _checked(self, outputs: list[Node]) -> list[Node]:
        return with_numerics_checks(outputs) if self.options.check_numerics else outputs

    def _program(self, feeds: list[Node], outputs: list[Node], trace: SizeTrace) -> Program:
        backend = self.options.backend
        spelled_out = prune(expand(outputs, backend.own_form, self.stable))
        with trace.optimizing():
            return backend.program(feeds, spelled_out)


def leaf_like(node: Node, shape: Sizes) -> Node:
    with building(standing_for(node)):
        return Placeholder(node.name, shape, node.dtype)


def with_feeds(outputs: list[Node], feeds: dict[Node, Node]) -> dict[Node, Node]:
    """Each node's copy on other placeholders. Making them runs every `infer_shape`."""
    copies = dict(feeds)
    rewrite(outputs, lambda node: None, copies)
    return copies


def lock_of(nodes: Sequence[Node]) -> StateLock:
    """One lock for all the state among these nodes."""
    return joined(node._lock for node in nodes if isinstance(node, (Variable, Source)))


def _without_value(node: Node) -> str:
    return "a train op, which has no value" if isinstance(node, TrainOp) else f"{describe(node)}: use its `results`"


def _train_ops(nodes: Sequence[Node]) -> list[Node]:
    return topological_order(nodes, lambda node: node.inputs if isinstance(node, Group) else [])


def frozen_in(nodes: Sequence[Node]) -> set[Node]:
    """The optimizers' variables that have ceased to be trainable, and the updates that stop for that."""
    groups = [node for node in _train_ops(nodes) if isinstance(node, Group)]
    stopped = {x for group in groups for variable, own in group.trained.items() if not variable.trainable for x in own}
    return stopped.union(variable for group in groups for variable in group.listed if not variable.trainable)


def updates_of(nodes: Sequence[Node], training: bool) -> list[Update]:
    """The train ops' updates and those of the stateful ops that the step uses. In inference, only random ops move."""
    frozen = frozen_in(nodes)
    updates = [node for node in _train_ops(nodes) if isinstance(node, Update) and node not in frozen]
    order = topological_order(nodes)
    moving = [op for op in stateful_ops(order) if any(x._moves_in_inference for x in op.state_variables)]
    updates += [x for x in state_updates(order if training else moving) if training or x.variable._moves_in_inference]
    first: dict[Variable, Update] = {}
    for update in updates:
        if first.setdefault(update.variable, update) is not update:
            raise OptionError(
                f"{describe(update.variable)} would be changed twice in one step, by "
                f"{describe(first[update.variable])} and {describe(update)}: run them in separate groups"
            )
    return updates
