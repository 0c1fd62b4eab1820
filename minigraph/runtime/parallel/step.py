"""A training step that all ranks take together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.compiler.profile import Profile
from minigraph.graph.errors import OptionError, ShapeError, add_place
from minigraph.graph.leaves import Part, Source, fed_as
from minigraph.graph.node import Node, describe
from minigraph.graph.origin import warn
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import SizeTrace, now
from minigraph.ops.control.while_loop import NeedsRoom, with_room
from minigraph.ops.state import Update
from minigraph.runtime.backends import Program
from minigraph.runtime.parallel.apart import ShardRewriter
from minigraph.runtime.parallel.collectives import connect
from minigraph.runtime.parallel.drift import Audit, checksum
from minigraph.runtime.parallel.joined import JoinedGraph, divisions_by, own_counts
from minigraph.runtime.parallel.partition import Partition, has_rule
from minigraph.runtime.parallel.ranks import DataParallel, Ranks
from minigraph.runtime.step import PreparedStep, with_feeds
from minigraph.transforms.expansion import expand, keeping, prune

Shapes = dict[Node, Sizes]  # of the feeds on one rank


class ParallelStep(PreparedStep):
    """The ranks first tell each other their feeds' shapes. Each then knows every shape on every rank."""

    def __init__(self, ranks: Ranks, strategy: DataParallel, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ranks, self.strategy, self.audit = ranks, strategy, Audit(ranks, self.outputs)
        self.shard = ranks.rank, ranks.size
        # A sparse matrix has no rows to share out.
        self.unsharded = {*strategy.replicated, *(x for x in self.placeholders if isinstance(x, Part))}
        updated = (node.variable for node in self.outputs if isinstance(node, Update))
        self.counters = [variable for variable in updated if variable._moves_in_inference]
        # At the first step these are compared too, since one that is alike may belong among the replicated.
        self.compared = set(self.placeholders) - self.unsharded
        self.alike: list[Node] = []
        self.unequal: list[Node] = []
        self.counting: list[Node] | None = None  # the feeds that were 0, 1, 2, ... on this rank at the first step
        self.warnings: set[str] = set()
        values = sum(not isinstance(node, Update) for node in self.outputs) - len(self.tags)
        self.purpose = f"run {self.group!r} for {values} values" + ("" if self.training else " in inference mode")

    def run(self, feed_dict: Mapping[Any, Any]) -> list[Any]:
        return self._together(super().run, feed_dict)  # type: ignore[no-any-return]

    def profile(self, feed_dict: Mapping[Any, Any], repeats: int) -> Profile:
        return self._together(super().profile, feed_dict, repeats)  # type: ignore[no-any-return]

    def _together(self, work: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                with self.ranks.sharing_errors():
                    return work(*arguments)
            except NeedsRoom as error:  # on any rank, so all of them run the step again
                self.programs.make_room(error)

    def _with_more_room(self, error: NeedsRoom, arrays: list[Any]) -> list[Any]:
        raise error

    def _finish(self, results: list[Any]) -> list[Any]:
        return super()._finish(results[:-1])  # the last is the gate

    def bind(self, shapes: list[Sizes], feeds: Sequence[Any] = ()) -> Program:
        """Called at every step, since a program depends on the other ranks' shapes too."""
        self._note_shapes(shapes)  # only its own, since ranks may declare shards of different sizes
        sums = [
            checksum(array) if node in self.unsharded or node in self.compared or not array.shape else None
            for node, array in zip(self.placeholders, feeds)
        ]
        own = shapes, sums, self.audit.suspects(), [int(counter._read()) for counter in self.counters]
        everyones, all_sums, suspects, counts = zip(*self.ranks.meet(self.purpose, own))
        for counter, first, *others in zip(self.counters, *counts):
            if set(others) - {first}:  # a rank has drawn on its own, as for a picture
                counter.assign(first)
        self.audit.compare(suspects)
        if self.counting is None:
            vectors = ((x, np.asarray(array)) for x, array in zip(self.placeholders, feeds) if len(array.shape) == 1)
            self.counting = [
                x for x, each in vectors if self.ranks.rank and np.array_equal(each, range(max(each.size, 2)))
            ]
        self.unequal = [*self._unequal_feeds(all_sums), *self.audit.unequal.values()]
        marks = [(x._serial,) for x in self.unequal]  # as further shapes, so that they pick the program too
        return self.programs.bound_to(
            [*(x for each in everyones for x in each), *marks], lambda trace: self._plan_all(everyones, trace)
        )

    def _unequal_feeds(self, all_sums: Sequence[list[Any]]) -> list[Node]:
        unequal = []
        for node, sums in zip(self.placeholders, zip(*all_sums)):
            differs = len(set(sums)) > 1 and None not in sums
            if differs and (node in self.unsharded or (isinstance(node, Source) and node.shape == ())):
                advice = "Step a scheduler" if isinstance(node, Source) else "It is declared replicated, so feed it"
                advice = "A sparse matrix cannot be a shard, so feed it" if isinstance(node, Part) else advice
                self.ranks.all_know = OptionError(
                    f"{describe(fed_as(node))} differs between the ranks. "
                    f"{advice} on every rank, and with the same value"
                )
                raise self.ranks.all_know
            if differs and sums[0][0] == ():
                unequal.append(node)
            elif node in self.compared and not differs and None not in sums and any(sums[0][0]):
                self.alike.append(node)
        self.compared = set()
        return unequal

    def _plan_all(self, everyones: Sequence[list[Sizes]], trace: SizeTrace) -> Program:
        sizes, rank, outputs = iter(trace.sizes), self.ranks.rank, with_room(self.outputs)
        shapes = [{x: tuple(next(sizes) for _ in own) for x, own in zip(self.placeholders, each)} for each in everyones]
        for size in sizes:
            int(size)  # the marks
        shards = [node for node, shape in shapes[rank].items() if shape and node not in self.unsharded]
        feeds = self._feeds(shapes[rank])
        joined = self._joined(outputs, shards, shapes, feeds)
        if joined is None:
            sized = [
                self._on_rank(outputs, feeds if r == rank else self._feeds(each), r) for r, each in enumerate(shapes)
            ]
            own = ShardRewriter(shards, self.unequal, self.unsharded, sized, rank, self._warn).rewrite(outputs)
            return self._program(list(feeds.values()), self._checked(self._connected(own)), trace)
        whole = prune(expand(self._checked([joined.copies[x] for x in outputs]), keeping(has_rule), self.stable))
        partition = Partition(joined.placed_feeds(), joined.batches, whole)
        return self._program(list(feeds.values()), self._connected(prune(list(map(partition.result, whole)))), trace)

    def _on_rank(self, outputs: list[Node], feeds: dict[Node, Node], rank: int) -> dict[Node, Node]:
        try:
            return with_feeds(outputs, feeds)
        except ShapeError as error:
            add_place(error, f"with the feeds of rank {rank}. If shards differ, write size(x, 0) or -1 for their size")
            raise

    def _joined(
        self, outputs: list[Node], shards: list[Node], shapes: list[Shapes], feeds: dict[Node, Node]
    ) -> JoinedGraph | None:
        counts = own_counts(outputs, shards)
        for node in (node for node in self.unequal if node not in counts):
            self._warn(
                f"{describe(node)} differs between the ranks, so no single process matches them, and what it changes "
                "is averaged. Make it the same on every rank, with size(x, 0) for the size of a shard"
            )
        sizes = {now(each[x][0]) for each in shapes for x in shards}
        for node in divisions_by(outputs, min(sizes)) if len(sizes) == 1 and sizes != {1} else ():
            self._warn(f"{describe(node)} divides a sum over all ranks by the size of one shard: divide by size(x, 0)")
        if self.unequal or counts:
            return None
        joined = JoinedGraph.of(
            outputs, feeds, {x: [each[x] for each in shapes] for x in shards}, self.ranks.rank, self._warn
        )
        # A feed with as many rows as one that differs may be a shard that is alike by chance, as a mask of ones is.
        batches = [[each[x][0] for each in shapes] for x in shards if x not in self.alike]
        for node in self.alike if joined is None else ():
            if node.shape and node.shape[0] is None and (not batches or [each[node][0] for each in shapes] in batches):
                continue
            self._warn(
                f"{describe(node)} is the same on every rank, but counts once for each. "
                "If it is no shard of the batch, list it in DataParallel(replicated=[...])"
            )
        for node in self.counting or () if joined is not None and joined.pairs_samples else ():
            self._warn(
                f"{describe(node)} counts from 0 on this rank, but positions are those in the joined batch. "
                "If it picks samples, add the number of rows that the lower ranks have"
            )
        return joined

    def _connected(self, outputs: list[Node]) -> list[Node]:
        results = [node for node in outputs if not isinstance(node, Update)]
        return connect(results, outputs[len(results) :], self.ranks, self.strategy.cuda_aware)

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            warn(message)
