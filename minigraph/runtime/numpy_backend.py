"""The backend that calls each op's `compute`."""

import time
from collections.abc import Sequence

from minigraph.compiler.profile import Profile, ProfileRow
from minigraph.graph.array import NDArray
from minigraph.graph.dtypes import Array, convert
from minigraph.graph.interpreter import Interpreter, compute
from minigraph.graph.limits import byte_count, check_fits
from minigraph.graph.node import Node, Op, users_node
from minigraph.graph.signals import uninterrupted
from minigraph.ops.state import Update


class NumpyBackend:
    name = "numpy"
    convert = staticmethod(convert)

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> "NumpyProgram":
        return NumpyProgram(feeds, outputs)


class NumpyProgram:
    def __init__(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.feeds = feeds
        self.results = [node for node in outputs if not isinstance(node, Update)]
        self.updates = [node for node in outputs if isinstance(node, Update)]
        self.wanted = self.results + [node for update in self.updates for node in update.value_inputs]
        self.interpreter = Interpreter(self.wanted)
        check_fits(self.interpreter.order)

    def run(self, feeds: list[Array]) -> list[Array]:
        values = self.interpreter(dict(zip(self.feeds, feeds)))
        # A leaf's array is someone else's, and a node that is asked for twice needs two arrays.
        fresh = {node for node in self.wanted if isinstance(node, Op)}
        for i, node in enumerate(self.wanted):
            values[i] = values[i] if node in fresh else values[i].copy()
            fresh.discard(node)
        if self.updates:
            new = iter(values[len(self.results) :])
            with uninterrupted():
                for update in self.updates:
                    compute(update, [next(new) for _ in update.value_inputs], update.variable._write())
        return [value.view(NDArray) for value in values[: len(self.results)]]

    def profile(self, feeds: list[Array]) -> Profile:
        """The updates only copy, so they are left out."""
        profile, alive = Profile([], 0), 0

        def timed(op: Op, values: list[Array]) -> Array:
            nonlocal alive
            start = time.perf_counter()
            output = compute(op, values)
            moved = sum(value.nbytes for value in [*values, output])
            profile.rows.append(ProfileRow("python", [users_node(op)], time.perf_counter() - start, moved))
            alive += output.nbytes
            profile.peak_bytes = max(profile.peak_bytes, alive)
            dying = {x for x in op.value_inputs if isinstance(x, Op) and self.interpreter.last_user.get(x) is op}
            alive -= sum(map(byte_count, dying))
            return output

        self.interpreter(dict(zip(self.feeds, feeds)), timed)
        return profile
