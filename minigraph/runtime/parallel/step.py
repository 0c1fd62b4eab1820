"""A training step that all ranks take together."""

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.compiler.profile import Profile
from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import Source
from minigraph.graph.node import describe
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import SizeTrace
from minigraph.ops.control.while_loop import NeedsRoom, with_room
from minigraph.ops.state import Update
from minigraph.runtime.backends import Program
from minigraph.runtime.parallel.collectives import connect
from minigraph.runtime.parallel.exact import ShardRewriter
from minigraph.runtime.parallel.ranks import Ranks
from minigraph.runtime.step import PreparedStep


class ParallelStep(PreparedStep):
    """The ranks first tell each other their feeds' shapes. Each then knows every shape on every rank."""

    def __init__(self, ranks: Ranks, cuda_aware: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ranks, self.cuda_aware = ranks, cuda_aware
        self.shard = ranks.rank, ranks.size
        self.rates = [node for node in self.placeholders if isinstance(node, Source) and node.shape == ()]
        values = sum(not isinstance(node, Update) for node in self.outputs) - len(self.tags)
        self.purpose = f"run {self.group!r} for {values} values" + ("" if self.training else " in inference mode")

    def run(self, feed_dict: Mapping[Any, Any]) -> list[Any]:
        while True:
            try:
                with self.ranks.sharing_errors():
                    program, arrays, sources = self.prepare(feed_dict)
                    *results, _gate = program.run(arrays)
                return self._finish(results, sources)
            except NeedsRoom as error:  # on any rank, so all of them run the step again
                self.programs.make_room(error)

    def profile(self, feed_dict: Mapping[Any, Any], repeats: int) -> Profile:
        with self.ranks.sharing_errors():
            return super().profile(feed_dict, repeats)

    def bind(self, shapes: list[Sizes]) -> Program:
        """Called at every step, since a program depends on the other ranks' shapes too."""
        self._note_shapes(shapes)  # only its own, since ranks may declare shards of different sizes
        own_rates = [float(node._read(self.group, self.shard)) for node in self.rates]
        everyones, rates = zip(*self.ranks.meet(self.purpose, (shapes, own_rates)))
        for node, on_ranks in zip(self.rates, zip(*rates)):
            if len(set(on_ranks)) > 1:  # the ranks' weights would drift apart
                raise OptionError(
                    f"{describe(node)} differs between the ranks: {list(on_ranks)}. "
                    "Step a scheduler on every rank, and with the same value"
                )
        return self.programs.bound_to(
            [x for each in everyones for x in each], lambda trace: self._plan_all(everyones, trace)
        )

    def _plan_all(self, everyones: Sequence[list[Sizes]], trace: SizeTrace) -> Program:
        sizes, rank, outputs = iter(trace.sizes), self.ranks.rank, with_room(self.outputs)
        sized = [self._with_shapes(outputs, shapes, sizes) for shapes in everyones]
        shards = [node for node, shape in zip(self.placeholders, everyones[rank]) if shape]
        outputs = ShardRewriter(shards, sized, rank).rewrite(outputs)
        results = [node for node in outputs if not isinstance(node, Update)]
        connected = connect(results, outputs[len(results) :], self.ranks, self.cuda_aware)
        return self._program([sized[rank][node] for node in self.placeholders], connected, trace)
