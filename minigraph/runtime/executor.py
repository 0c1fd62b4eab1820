"""Executor, which runs named groups of nodes, and `evaluate`, which runs nodes once."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from threading import get_ident
from typing import Any, NoReturn

from minigraph.compiler.profile import Profile
from minigraph.gpu.device import GPU_LOCK
from minigraph.graph.device import Device, check_device, cpu, current_device, is_gpu_ctx
from minigraph.graph.dtypes import Array
from minigraph.graph.errors import DtypeError, FeedError, OptionError, check_integer
from minigraph.graph.hetu_calls import hetus_keywords
from minigraph.graph.leaves import Placeholder, placeholders_of
from minigraph.graph.locks import StateLock, joined
from minigraph.graph.node import Node, describe
from minigraph.graph.origin import warn
from minigraph.graph.traversal import as_nodes, topological_order
from minigraph.graph.variable import Variable
from minigraph.ops.state import TrainOp, Update
from minigraph.runtime import checkpoint_file
from minigraph.runtime.backends import choose_backend
from minigraph.runtime.checkpoint import LoadReport, restore, snapshot
from minigraph.runtime.checkpoint_file import State
from minigraph.runtime.checkpoint_keys import inventory
from minigraph.runtime.checkpoint_parts import given_variables, matched, snapshot_of
from minigraph.runtime.cursors import Batches, align, divisions
from minigraph.runtime.first_values import FirstValues
from minigraph.runtime.hetu_executor import HetuMethods, flattened, strategy_for
from minigraph.runtime.logs import Log
from minigraph.runtime.mode_warnings import warn_of_freezing, warn_of_mode, warn_of_statistics
from minigraph.runtime.numpy_backend import NumpyBackend
from minigraph.runtime.parallel.ranks import Ranks, join
from minigraph.runtime.parallel.start import broadcast_state, check_same_graph, own_device
from minigraph.runtime.parallel.step import ParallelStep
from minigraph.runtime.step import Options, PreparedStep, frozen_in, lock_of

MAX_STEPS = 64  # lists of nodes that an executor keeps prepared


class Executor(HetuMethods):
    """Runs a list of nodes, or named groups of them: `{"train": [loss, step], "test": [logits]}`."""

    @hetus_keywords(eval_node_dict="nodes_or_groups")
    def __init__(
        self,
        nodes_or_groups: Iterable[Node] | Mapping[str, Iterable[Node]],
        ctx: Device | None = None,
        seed: int | None = None,
        backend: str = "auto",
        check_numerics: bool = False,
        log_path: Any = None,
        dist_strategy: Any = None,
        stabilize: bool = True,
        *,
        allow_tf32: bool = False,
        comm_mode: str | None = None,
        timing: str | None = None,
        **hetus_options: Any,
    ) -> None:
        """The arguments from `comm_mode` on are Hetu's."""
        self._strategy = strategy_for(dist_strategy, comm_mode, hetus_options)
        self._timed_feeds = {} if timing else None
        self._ranks = ranks = join(self._strategy)
        self.rank = None if ranks is None else ranks.rank
        groups = nodes_or_groups if isinstance(nodes_or_groups, Mapping) else {"default": nodes_or_groups}
        self._groups = {name: as_nodes(flattened(nodes)) for name, nodes in groups.items()}
        self.ctx = check_device(ctx) if ctx is not None else current_device() or cpu()
        self._seed = None if seed is None else check_integer("seed", seed, 0)
        if ranks is not None:
            self.ctx = own_device(self.ctx, ranks)
        self._trained = trained = topological_order(
            node for nodes in self._groups.values() if _trains(nodes) for node in nodes
        )
        self._team = ranks if trained else None  # an executor that does not train never waits for other ranks
        if self._team is not None:  # only rank 0 writes, but all ranks compute what it logs
            log_path = self._team.meet("make an executor", log_path)[0]
        log = None if log_path is None else Log(log_path, writes=not self.rank)
        self._new_backend = partial(choose_backend, self.ctx, backend, allow_tf32)
        self._options = Options(self._new_backend(), bool(stabilize), bool(check_numerics), log)
        self._steps: dict[tuple[Any, ...], PreparedStep] = {}
        self._outsider: str | None = None  # a variable that an eval_node_list changes, but that no group has
        self._first_values, self._switches = FirstValues(self._seed), Variable._switches
        self._is_running = False
        self.topo_order = topological_order(node for nodes in self._groups.values() for node in nodes)
        self._lock = joined([lock_of(self.topo_order), *([GPU_LOCK] if is_gpu_ctx(self.ctx) else [])])
        self._initialize(self.topo_order)
        self._in_step: set[Node] = set()  # nodes whose state all ranks have taken from rank 0
        if self._team is not None:
            self._bring_into_step(self._team, trained)

    @property
    def backend(self) -> str:
        """The backend in use: "compiled", "numpy" or "gpu"."""
        return self._options.backend.name

    def run(
        self,
        name: str = "default",
        eval_node_list: Iterable[Node] | None = None,
        feed_dict: Mapping[Any, Any] | None = None,
        convert_to_numpy_ret_vals: bool = False,
        inference: bool | None = None,
    ) -> list[Any]:
        """One step. Returns a value for each node, computed from the state before it, and None for a train op."""
        key: tuple[Any, ...] = (name, inference)
        if eval_node_list is not None:
            key += tuple(as_nodes(eval_node_list))
        while True:  # `self._lock.held()`, without the cost of its generator
            lock = self._lock
            with lock.mutex:
                if self._is_running:
                    return self._inner.run(name, key[2:] or None, feed_dict, convert_to_numpy_ret_vals, inference)
                if self._switches != Variable._switches:
                    self._drop_outdated_steps()
                try:
                    step = self._steps.get(key)
                except TypeError:
                    step = None
                if step is not None and lock.successor is None:
                    holder, lock.holder, self._is_running = lock.holder, get_ident(), True
                    try:
                        results = step.run({} if feed_dict is None else feed_dict)
                    finally:
                        lock.holder, self._is_running = holder, False
                    break
            self._lock = lock.current()
            if step is None:
                self._prepare(*key)
        if self._timed_feeds is not None:
            self._timed_feeds[name] = feed_dict
        if convert_to_numpy_ret_vals:
            return [None if value is None else value.asnumpy() for value in results]
        return results

    def get_batch_num(self, name: str = "default") -> int | None:
        """The number of batches in an epoch of a group's data loaders, or None if it uses none."""
        if name not in self._groups:
            raise OptionError(f"get_batch_num takes one of the groups {list(self._groups)}, but got {name!r:.60}")
        loaders = [node for node in topological_order(self._groups[name]) if isinstance(node, Batches)]
        counts = {loader._division(name)[2] for loader in loaders}
        if len(counts) > 1:
            raise OptionError(f"the loaders of {name!r} differ in length: {divisions(loaders, name)}")
        return counts.pop() if counts else None

    def profile(self, name: str | None = None, feed_dict: Mapping[Any, Any] | None = None, repeats: int = 5) -> Profile:
        """Time each part of a step of one group, by default the first. No state changes. Print the result."""
        name = next(iter(self._groups)) if name is None else name
        self._drop_outdated_steps()
        step = self._steps.get((name, None)) or self._prepare(name, None)
        with self._lock.held():
            return step.profile({} if feed_dict is None else feed_dict, check_integer("repeats", repeats, 1))

    def state_dict(self) -> dict[str, Array]:
        """A copy of all that `save` would write."""
        with self._lock.held():
            state = self._snapshot()
            return State({key: array.copy() for key, array in state.items()}, state.places)

    @hetus_keywords(state_dict="state")
    def load_dict(self, state: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """As `load`, from named arrays, which are cast to the variables' dtypes."""
        with self._lock.held():
            return restore(inventory(self.topo_order), state, strict)

    @hetus_keywords(file_path="directory", file_name="name")
    def save(self, directory: str | os.PathLike[str], name: str, variables: Any = None) -> None:
        """Write the variables, and all that training needs to resume, to the file `name`, atomically.

        With `variables`, a list, a dict or a Module, only those. Of ranks that train together, only rank 0 writes.
        """
        chosen = None if variables is None else given_variables(variables)
        if self._team is not None and self.rank != 0:
            return
        with self._lock_with(chosen).held():
            state = self._snapshot() if chosen is None else snapshot_of(inventory(self.topo_order), chosen)
            checkpoint_file.write(os.path.join(directory, name), state)

    @hetus_keywords(file_path="directory", file_name="name")
    def load(
        self, directory: str | os.PathLike[str], name: str, strict: bool = True, variables: Any = None
    ) -> LoadReport:
        """Restore what `save` wrote, or raise CheckpointError and change nothing. `strict=False` loads what fits."""
        path, chosen = os.path.join(directory, name), None if variables is None else given_variables(variables)
        read = partial(checkpoint_file.read, path)
        state = read() if self._team is None else self._team.from_first_rank("load a checkpoint", read)
        with self._lock_with(chosen).held():
            return restore(*matched(inventory(self.topo_order), state, chosen), strict, path)

    def __reduce__(self) -> NoReturn:
        raise DtypeError("an executor cannot be pickled or copied: pickle its nodes, and make another from them")

    @cached_property
    def _inner(self) -> "Executor":
        """For a run within a run, as from a user's op: the same executor, with working memory of its own."""
        inner = object.__new__(Executor)
        options = replace(self._options, backend=self._new_backend())
        inner.__dict__.update(self.__dict__, _options=options, _steps={}, _is_running=False)
        return inner

    def _drop_outdated_steps(self) -> None:
        self._switches = Variable._switches
        self._steps = {key: step for key, step in self._steps.items() if step.frozen == frozen_in(step.nodes)}

    def _lock_with(self, chosen: Mapping[Any, Variable] | None) -> StateLock:
        """A module may have variables that no group uses."""
        return self._lock if chosen is None else joined([self._lock, *(x._lock for x in chosen.values())])

    def _snapshot(self) -> State:
        if self._outsider is not None:
            warn(f"{self._outsider} is not saved, since only an eval_node_list has it: put its train op in a group")
        return snapshot(inventory(self.topo_order))

    def _prepare(self, name: Any, inference: Any, *nodes: Node) -> PreparedStep:
        if not isinstance(name, str) or (name not in self._groups and not (nodes and name == "default")):
            hint = "" if isinstance(name, str) else ". Pass feeds as run(feed_dict=...)"
            raise OptionError(f"run takes one of the groups {list(self._groups)}, but got {name!r:.60}{hint}")
        if inference not in (None, True, False):
            raise OptionError(f"inference must be True, False or None, but got {inference!r}")
        outside = topological_order(nodes, known=set(self.topo_order))
        self._lock = joined([self._lock, lock_of(outside)])
        with self._lock.held():
            return self._steps.get((name, inference, *nodes)) or self._new_step(name, inference, nodes, outside)

    def _new_step(self, name: str, inference: Any, nodes: tuple[Node, ...], outside: list[Node]) -> PreparedStep:
        self._initialize(outside)
        for changed in {node.variable for node in outside if isinstance(node, Update)}.intersection(outside):
            self._outsider = describe(changed)
        placeholders = [node for node in self.topo_order if isinstance(node, Placeholder)]
        arguments = (nodes or self._groups[name], name, inference, self._options, placeholders)
        if self._ranks is not None and _trains(arguments[0]):
            order = topological_order(nodes)
            if any(isinstance(node, Variable) and node not in self._in_step for node in order):
                self._bring_into_step(self._ranks, order)
            step: PreparedStep = ParallelStep(self._ranks, self._strategy, *arguments)
        else:
            step = PreparedStep(*arguments)
        if inference is None:
            warn_of_mode(step.nodes, name)
        warn_of_freezing(step.nodes)
        warn_of_statistics(step.nodes, step.training, self._trained)
        if len(self._steps) >= MAX_STEPS:
            del self._steps[next(iter(self._steps))]
        return self._steps.setdefault((name, inference, *nodes), step)

    def _bring_into_step(self, ranks: Ranks, order: list[Node]) -> None:
        with self._lock.held():
            check_same_graph(ranks, order)
            broadcast_state(ranks, [node for node in order if node not in self._in_step])
            self._in_step.update(order)

    def _initialize(self, nodes: list[Node]) -> None:
        with self._lock.held():
            self._first_values.draw(nodes)
            align([*self.topo_order, *nodes], self._seed)


def evaluate(node_or_list: Any, feed_dict: Mapping[Any, Any] | None = None, stabilize: bool = True) -> Any:
    """The value of a node, or of each in a list or dict, on NumPy and in inference mode. Only random ops move on."""
    nodes = as_nodes(node_or_list)
    feed_dict = {} if feed_dict is None else feed_dict
    if not isinstance(feed_dict, Mapping):
        raise FeedError(f"feed_dict must be a dictionary, but is a {type(feed_dict).__name__}")
    # One feed_dict serves any part of a graph.
    spare = [x for key in feed_dict if isinstance(key, Node) for x in placeholders_of(key)]
    wanted = [node for node in nodes if not isinstance(node, TrainOp)]
    with lock_of(topological_order(wanted)).held():
        step = PreparedStep(wanted, "default", True, Options(NumpyBackend(), stabilize, runs_once=True), spare)
        align(step.placeholders, None)
        values = iter(step.values(feed_dict))
    results = [None if isinstance(node, TrainOp) else next(values) for node in nodes]
    if isinstance(node_or_list, Mapping):
        return dict(zip(node_or_list, results))
    return results[0] if isinstance(node_or_list, Node) else results


def _trains(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node, TrainOp) for node in nodes)
