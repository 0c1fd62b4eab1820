"""Grouping nodes into kernels, and putting the groups in order.

Groups are formed from the outputs backwards. A node is ready once all of its users are placed, and an open
group takes every ready node that fits its loops. So no group can ever depend on itself.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minigraph.compiler.layouts import base_of, is_fusable
from minigraph.graph.leaves import VaryingNumber
from minigraph.graph.node import Node, Op, users_node
from minigraph.graph.shapes import Sizes
from minigraph.graph.traversal import operands, topological_order
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.checks import Check
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.gather import Gather
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Reduce
from minigraph.ops.regions import Assemble
from minigraph.ops.size import Iota
from minigraph.ops.state import Assign, Update

MAX_GROUP = 128  # nodes in a kernel; compile time grows faster than its length
MAX_REDUCTIONS = 8  # in a kernel; each may need a loop of its own, and compile time grows faster than their number
MAX_PRODUCTS = 8  # that one kernel reads, and so keeps alive together, as the gradients of a weight that is used often
MAX_REPEATED = 10  # cheap ops in a row that each user computes again
MAX_OF_SIZES = 12  # the same, for arithmetic on sizes, which a kernel does only once


class Space(NamedTuple):
    """A kernel's loops: over rows, and within each row over `axes`. A map has no axes."""

    sizes: Sizes
    axes: tuple[int, ...] = ()

    @property
    def row_sizes(self) -> Sizes:
        return trimmed(tuple(1 if axis in self.axes else size for axis, size in enumerate(self.sizes)))


@dataclass
class Group:
    nodes: list[Node]  # each after its inputs
    space: Space | None = None  # None for a node that is not fusable


@dataclass
class Schedule:
    groups: list[Group] = field(default_factory=list)
    repeated: set[Node] = field(default_factory=set)  # never stored: each kernel that needs one computes it
    stored: set[Node] = field(default_factory=set)
    pieces: dict[Node, Assemble] = field(default_factory=dict)  # stored straight into their places in a larger array


def trimmed(sizes: Sizes) -> Sizes:
    """Leading sizes of 1 make no difference to broadcasting."""
    return sizes[next((axis for axis, size in enumerate(sizes) if size != 1), len(sizes)) :]


def is_total(node: Node) -> bool:
    """A reduction to one number. Every thread has a part in it, so only a later kernel can use it."""
    return isinstance(node, Reduce) and math.prod(node.known_shape) == 1


def loop_sizes(node: Node) -> Sizes:
    return trimmed((node.inputs[0] if isinstance(node, (Reduce, Assign)) else node).known_shape)


def row_space(node: Node) -> Space | None:
    """The rows that a node turns into one number each, if it does that."""
    if isinstance(node, (Reduce, Gather)) and math.prod(node.known_shape) > 1:
        sizes = trimmed(node.inputs[0].known_shape)
        pairs = zip(sizes, node.known_shape[len(node.known_shape) - len(sizes) :])
        space = Space(sizes, tuple(axis for axis, (before, after) in enumerate(pairs) if after == 1 != before))
        if space.axes and space.row_sizes == trimmed(node.known_shape):
            return space
    return None


def _fits(node: Node, space: Space) -> bool:
    if isinstance(node, Reduce) and row_space(node) is not None:
        return row_space(node) == space
    return loop_sizes(node) in (space.sizes, space.row_sizes)


def _sums_columns(node: Node) -> bool:
    space = row_space(node) if isinstance(node, Reduce) else None
    return space is not None and space.axes[-1] < len(space.sizes) - 1


def _read_from_memory(node: Node) -> list[Node]:
    """The operands that must be complete in memory before `node` starts."""
    return node.value_inputs[:1] if isinstance(node, Gather) else [] if is_fusable(node) else node.value_inputs


def _position(node: Node, index: int) -> tuple[int, ...]:
    """Sorts the node that the user's code made last to the front."""
    return -users_node(node)._serial, -index


class _Scheduler:
    def __init__(self, outputs: Sequence[Node], fuse: bool) -> None:
        self.limit = MAX_GROUP if fuse else 1
        self.outputs, order = set(outputs), topological_order(outputs, operands)
        self.result = Schedule(stored={node for node in outputs if not isinstance(node, Update)})
        for node in order:
            self.result.stored.update(node.value_inputs if isinstance(node, Check) else _read_from_memory(node))
        self.sources = self._find_sources(order)
        self.nodes: list[Node] = [node for node in order if isinstance(node, Op) and node not in self.result.repeated]
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in self.sources[node]:
                self.users[source].append(node)
        self.family = self._find_families()
        self.spaces: dict[Node, dict[Space, None]] = defaultdict(dict)  # by family
        for node in self.nodes:
            if (space := row_space(node)) is not None:
                self.spaces[self.family[node]][space] = None

        self.position = {node: _position(node, i) for i, node in enumerate(self.nodes)}
        self.waits_for = {node: len(self.users[node]) for node in self.nodes}
        self.family_waits_for = Counter(
            self.family[node] for node in self.nodes for user in self.users[node] if not self._related(node, user)
        )
        self.unwritten = {node.variable for node in self.nodes if isinstance(node, Update)}
        self.placed: set[Node] = set()
        self.queue: list[tuple[int, tuple[int, ...], Node]] = []
        self.ready: dict[Node, dict[Node, None]] = defaultdict(dict)  # by family

    def _find_sources(self, order: list[Node]) -> dict[Node, list[Node]]:
        """What each node reads, looking through the nodes that are cheaper to repeat than to store."""
        sources: dict[Node, list[Node]] = {}
        depth: dict[Node, int] = {}  # of each repeated node
        assigned = {node.inputs[0] for node in order if isinstance(node, Assign)}
        for node in order:
            found = (sources[x] if x in depth else [x] for x in node.value_inputs)
            sources[node] = list(dict.fromkeys(source for each in found for source in each))
            if node in self.result.stored or node in assigned:
                continue
            arrays = [x for x in sources[node] if trimmed(x.known_shape) == loop_sizes(node)]  # not stretched
            steps = 1 + max((depth.get(x, 0) for x in node.value_inputs), default=0)
            cheap = isinstance(node, Elementwise) and node.is_cheap and steps <= MAX_REPEATED
            one_load = len(arrays) <= 1 and not any(map(is_fusable, arrays)) and loop_sizes(node)
            is_arithmetic = isinstance(node, (Elementwise, VaryingNumber))
            of_sizes = is_arithmetic and node._is_from_shapes and steps <= MAX_OF_SIZES
            if isinstance(node, (BroadcastTo, Iota)) or of_sizes or (cheap and one_load):
                depth[node] = steps
        self.result.repeated = set(depth)
        return sources

    def _find_families(self) -> dict[Node, Node]:
        """Nodes that gain from one loop, because one feeds the other or both read one array. All scalars do."""
        parent = {node: node for node in self.nodes}

        def root(node: Node) -> Node:
            while parent[node] is not node:
                parent[node] = node = parent[parent[node]]
            return node

        def join(nodes: list[Node]) -> None:
            for node in nodes[1:]:
                parent[root(node)] = root(nodes[0])

        join([node for node in self.nodes if is_fusable(node) and not loop_sizes(node)])
        for source, users in self.users.items():
            if isinstance(source, Variable):  # sharing a small bias is no reason to share a loop
                users = [user for user in users if loop_sizes(user) == loop_sizes(source)]
            if math.prod(source.known_shape) > 1:
                join([node for node in [source, *users] if is_fusable(node)])
        return {node: root(node) for node in self.nodes}

    def _related(self, a: Node, b: Node) -> bool:
        return self.family[a] is self.family[b]

    def run(self) -> Schedule:
        for node in self.nodes:
            if not self.users[node]:
                self._make_ready(node)
        while self.queue:
            node = heapq.heappop(self.queue)[2]
            if node not in self.placed:
                self._place(node)
                self.result.groups.append(self._grow(node) if is_fusable(node) else Group([node]))
        self.result.groups.reverse()
        return self.result

    def _make_ready(self, node: Node) -> None:
        # Updates run last. Next come the scalars and sums that finish a loss, since placing them lets the
        # loss's terms join its gradient. All else keeps the order of the user's code, which keeps few arrays alive.
        scalar = not loop_sizes(node)
        finishes = is_total(node) and self.family_waits_for[self.family[node]] == 0
        rank = 0 if isinstance(node, Update) else 1 if scalar or finishes or base_of(node) is not node else 2
        heapq.heappush(self.queue, (rank, self.position[node], node))
        self.ready[self.family[node]][node] = None

    def _place(self, node: Node) -> None:
        self.placed.add(node)
        del self.ready[self.family[node]][node]
        if isinstance(node, Update):
            self.unwritten.discard(node.variable)
        for source in self.sources[node]:
            if source in self.waits_for:
                self.waits_for[source] -= 1
                self.family_waits_for[self.family[source]] -= not self._related(source, node)
                if self.waits_for[source] == 0:
                    self._make_ready(source)

    def _grow(self, first: Node) -> Group:
        members = {first: None}
        spaces = [Space(loop_sizes(first))]
        if not isinstance(first, Assign):
            spaces = [space for space in [*spaces, *self.spaces[self.family[first]]] if _fits(first, space)]
        refused: set[Node] = set()
        products, reductions = self._products_read_by(first), int(isinstance(first, Reduce))
        ready = self.ready[self.family[first]]
        while len(members) < self.limit and len(refused) < MAX_GROUP:
            node = next((node for node in reversed(ready) if node not in refused), None)
            if node is None:
                break
            remaining = [space for space in spaces if _fits(node, space)]
            more = products | self._products_read_by(node)
            has_room = len(more) <= MAX_PRODUCTS and reductions + isinstance(node, Reduce) <= MAX_REDUCTIONS
            if remaining and has_room and self._may_join(node, first, members):
                members[node], spaces, products = None, remaining, more
                reductions += isinstance(node, Reduce)
                self._place(node)
            else:
                refused.add(node)
        for node in members:
            outside = [user for user in self.users[node] if user not in members]
            if outside:
                self.result.stored.add(node)
            whole = outside[0] if len(outside) == 1 and node not in self.outputs else None
            if isinstance(whole, Assemble) and whole.fill is None and not whole.adds:
                self.result.pieces[node] = whole
        return Group(list(reversed(members)), spaces[0])

    def _products_read_by(self, node: Node) -> set[Node]:
        return {base_of(x) for x in self.sources[node] if isinstance(base_of(x), (Matmul, Composite))}

    def _may_join(self, node: Node, first: Node, members: dict[Node, None]) -> bool:
        inside = [user for user in self.users[node] if user in members]
        if (inside and is_total(node)) or any(node in _read_from_memory(user) for user in inside):
            return False
        if isinstance(first, Assign):
            return not isinstance(node, (Check, Reduce)) and self._reads_old_state(node, members)
        # A sum down columns, such as a bias's gradient, must not force its loops on a kernel that works by rows.
        if _sums_columns(first):
            return _sums_columns(node) or (len(inside) == len(self.users[node]) > 0)
        return bool(inside) or not _sums_columns(node)

    def _reads_old_state(self, node: Node, members: dict[Node, None]) -> bool:
        """Among the updates, a variable may be read only before it is written, or in the very same place."""
        written_here = {member.variable for member in members if isinstance(member, Assign)}
        for source in self.sources[node]:
            elsewhere = source is not base_of(source) or source in _read_from_memory(node)
            if base_of(source) in self.unwritten or (base_of(source) in written_here and elsewhere):
                return False
        return True


def schedule(outputs: Sequence[Node], fuse: bool = True) -> Schedule:
    return _Scheduler(outputs, fuse).run()
