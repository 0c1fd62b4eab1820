"""The backend that calls each op's `compute`."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from minigraph.compiler.profile import Profile, ProfileRow
from minigraph.compiler.traffic import compute_bytes
from minigraph.graph.array import NDArray
from minigraph.graph.dtypes import Array, convert
from minigraph.graph.function import every_node
from minigraph.graph.interpreter import Interpreter, compute
from minigraph.graph.limits import byte_count, check_fits, physical_memory
from minigraph.graph.node import Node, Op, users_node
from minigraph.graph.results import Result, results_of
from minigraph.graph.signals import uninterrupted
from minigraph.graph.sizes import at_least
from minigraph.graph.traversal import operands
from minigraph.ops.composite import Composite
from minigraph.ops.state import Update
from minigraph.ops.views import Reshaping


class NumpyBackend:
    name = "numpy"
    convert = staticmethod(convert)

    def __init__(self) -> None:
        self.finished = np.zeros(1, np.int64)

    def own_form(self, node: Node) -> Node | None:
        return None if isinstance(node, Composite) else node

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> "NumpyProgram":
        return NumpyProgram(self.finished, feeds, outputs)


class NumpyProgram:
    def __init__(self, finished: Array, feeds: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.finished, self.feeds = finished, feeds
        self.results = [node for node in outputs if not isinstance(node, Update)]
        self.updates = [node for node in outputs if isinstance(node, Update)]
        self.wanted = self.results + [node for update in self.updates for node in update.value_inputs]
        self.interpreter = Interpreter(self.wanted)
        self.nodes = list(every_node(self.wanted, operands))
        self.largest = at_least(*map(byte_count, self.nodes))

    def bind(self, values: list[Any]) -> None:
        if self.largest > physical_memory():
            check_fits(self.nodes)

    def run(self, feeds: list[Array]) -> list[Array]:
        values = self.interpreter(dict(zip(self.feeds, feeds)))
        # A leaf's array is someone else's, and so is a view's. A node that is asked for twice needs two arrays.
        fresh = {node for node in self.wanted if isinstance(node, Op)}
        for i, node in enumerate(self.wanted):
            values[i] = values[i] if node in fresh and values[i].base is None else values[i].copy()
            fresh.discard(node)
        new = iter(values[len(self.results) :])
        with uninterrupted() if self.updates else nullcontext():
            for update in self.updates:
                compute(update, [next(new) for _ in update.value_inputs], update.variable._write())
            self.finished += 1
        return [value.view(NDArray) for value in values[: len(self.results)]]

    def profile(self, feeds: list[Array]) -> Profile:
        """The updates only copy, so they are left out."""
        rows: dict[Node, ProfileRow] = {}  # the parts of a composite share one
        sizes: dict[Node, int] = {}
        peak = 0

        def timed(op: Op, values: list[Array]) -> Any:
            nonlocal peak
            start = time.perf_counter()
            output = compute(op, values)
            row = rows.setdefault(users_node(op), ProfileRow("python", [users_node(op)], 0, 0))
            row.seconds += time.perf_counter() - start
            is_view = isinstance(op, Reshaping)
            sizes[op] = 0 if is_view else sum(int(byte_count(x)) for x in results_of(op))
            row.bytes += 0 if is_view else compute_bytes(op, values, sizes[op])
            peak = max(peak, sum(sizes.values()))
            for source in op.value_inputs:
                if self.interpreter.last_user.get(source) is op:
                    sizes.pop(source.op if isinstance(source, Result) else source, None)
            return output

        self.interpreter(dict(zip(self.feeds, feeds)), timed)
        return Profile(list(rows.values()), peak)
