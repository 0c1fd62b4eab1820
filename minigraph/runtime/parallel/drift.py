"""Noticing values that differ between the ranks, although the step takes them to be the same."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.graph.errors import OptionError
from minigraph.graph.function import every_node
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, describe
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.hetu_shapes import Box
from minigraph.ops.indexing import Index
from minigraph.ops.state import Update
from minigraph.ops.views import Reshape
from minigraph.runtime.parallel.ranks import Ranks

STEPS_BETWEEN_AUDITS = 256
ROUNDING = 1e-4  # of a variable's largest element: what processors of different kinds may drift by in that time
_SIZED = (Reshape, BroadcastTo, Index, Box)  # into which a rank may have written the size of its own shard


def checksum(array: Any) -> tuple[tuple[int, ...], int]:
    host = np.asarray(array)
    return host.shape, zlib.crc32(host.tobytes())


def _summary(node: Node) -> object:
    if isinstance(node, (Variable, Constant)):
        return checksum(node._read() if isinstance(node, Variable) else node._array)
    return repr([getattr(node, name, None) for name in ("numbers", "key", "counts")])


class Audit:
    """Compares a step's variables and constants: at first, after an `assign` or a load, and now and then."""

    def __init__(self, ranks: Ranks, outputs: Sequence[Node]) -> None:
        self.ranks, self.steps, self.since = ranks, 0, -1
        self.leaves = [node for node in every_node(outputs) if isinstance(node, (Variable, Constant, *_SIZED))]
        self.written = {node.variable for node in outputs if isinstance(node, Update)}
        self.unequal: dict[int, Node] = {}  # among those that the step only reads

    def suspects(self) -> list[int]:
        """The numbers of the leaves that may have changed on this rank alone."""
        if self.since == Variable._last_assigned[0]:
            return []
        return [i for i, x in enumerate(self.leaves) if getattr(x, "_assigned_at", 0) > self.since]

    def compare(self, everyones_suspects: Sequence[list[int]]) -> None:
        changed = set().union(*everyones_suspects)
        is_due, self.steps = (self.steps + 1) % STEPS_BETWEEN_AUDITS == 0, self.steps + 1
        numbers = changed.union(i for i, x in enumerate(self.leaves if is_due else ()) if isinstance(x, Variable))
        leaves = {i: self.leaves[i] for i in sorted(numbers) if i < len(self.leaves)}
        if numbers:
            own = list(map(_summary, leaves.values()))
            for (number, leaf), sums in zip(leaves.items(), zip(*self.ranks.meet("compare state", own))):
                self.unequal.pop(number, None)
                if len(set(sums)) > 1 and isinstance(leaf, Variable) and leaf in self.written:
                    self._mend(leaf, may_be_rounding=number not in changed)
                elif len(set(sums)) > 1:
                    self.unequal[number] = leaf
        self.since = Variable._last_assigned[0]

    def _mend(self, variable: Variable, may_be_rounding: bool) -> None:
        own, first = variable.value, variable.value
        self.ranks.broadcast(first)
        is_close = may_be_rounding and np.allclose(own, first, 0, ROUNDING * float(np.abs(first).max()), equal_nan=True)
        if not all(self.ranks.meet("compare state", is_close)):
            self.since = -1  # so the next step looks again
            self.ranks.all_know = OptionError(
                f"{describe(variable)} differs between the ranks, which would never agree again. "
                "Call load, load_dict and assign on every rank, and with the same values"
            )
            raise self.ranks.all_know
        variable.assign(first)
