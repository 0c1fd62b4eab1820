"""The picture of a plan: which kernel hands what to which, and in which loop or branch each runs."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from minigraph.compiler.plan import Buffer, Nested, Plan, Stage, Tensor
from minigraph.compiler.profile import Profile, ProfileRow
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable
from minigraph.viz.pictures.folding import heading
from minigraph.viz.pictures.labels import kind_of, lines_of, title_of
from minigraph.viz.pictures.outline import Home, Scope
from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture
from minigraph.viz.pictures.scopes import Scopes
from minigraph.viz.text import cut_short, printable, shape_text

_KINDS = {"kernel": "kernel", "library": "library call", "python": "Python call"}
_BRANCHES = {"if": "if true", "unless": "if false"}


class Flow:
    """A box for each kernel, a frame for each scope, loop or branch, and an arrow for each buffer that they hand on."""

    def __init__(self, profile: Profile, plan: Plan, optimizers: set[Scope]) -> None:
        self.rows = dict(zip(plan.every_stage(), profile.rows))
        self.picture = Picture(Frame("root", ""), [])
        self.scopes = Scopes(optimizers)
        self.homes: dict[Stage, Home] = {}
        self.boxes: dict[Stage, Box] = {}
        self.frame_numbers = itertools.count()
        self.leaves: dict[str, Node] = {}
        self.inside: dict[Stage, list[str]] = {}  # the loops and branches around each kernel
        self.writers: dict[Buffer, list[str]] = defaultdict(list)
        self.readers: dict[Buffer, list[str]] = defaultdict(list)
        self.outer: dict[Buffer, Buffer] = {}  # where a body's parameters and results lie
        self._add_plan(plan, [self.picture.root], [])
        self.picture.arrows = list(dict.fromkeys(self.picture.arrows))

    def _add_plan(self, plan: Plan, frames: list[Frame], predicates: Sequence[Tensor]) -> None:
        for stage in plan.stages:
            if isinstance(stage, Nested):
                self._add_bodies(stage, frames, predicates)
            else:
                self._add_kernel(stage, frames, predicates)
            predicates = []  # an arrow to the first kernel is enough

    def _add_bodies(self, stage: Nested, frames: list[Frame], predicates: Sequence[Tensor]) -> None:
        backward = stage.op.forward_node is not None
        self.homes[stage] = Home(stage.op.scope if len(frames) == 1 else (), backward)
        for body in stage.bodies:
            line = _BRANCHES.get(body.runs) or lines_of(stage.op, {})[0]
            frame = Frame(f"f{next(self.frame_numbers)}", title_of(stage.op), backward, lines=[line])
            self.outer |= {window.inner: window.outer.buffer for window in body.windows}
            for relay in body.relays:
                self.outer |= {relay.now: relay.first.buffer, relay.next: relay.last.buffer}
            self._add_plan(body.plan, [*frames, frame], [*predicates, *filter(None, [body.predicate])])
            if frame.members:
                self.scopes.frame_of(self.homes[stage], frames[-1]).members.append(frame)
            for relay in body.relays:
                pairs = itertools.product(self.writers[relay.next], self.readers[relay.now])
                self.picture.arrows += [Arrow(writer, reader, "carry") for writer, reader in pairs if writer != reader]

    def _add_kernel(self, stage: Stage, frames: list[Frame], predicates: Sequence[Tensor]) -> None:
        row, number = self.rows[stage], len(self.boxes)
        id = f"k{number}"
        backward = not stage.commits and all(node.forward_node is not None for node in row.nodes)
        home = self.homes[stage] = Home(self._scope_of(stage, row) if len(frames) == 1 else (), backward)
        for tensor in [*predicates, *stage.reads]:
            *_, buffer = nested = self._outwards(tensor.buffer)
            # Arrows from every weight to its update would hide the rest.
            if buffer.kind == "variable" and stage.commits:
                continue
            if not self.writers[buffer] and buffer.kind in ("feed", "variable") and not is_slot(buffer.node):
                self._add_leaf(buffer, home if buffer.kind == "variable" else Home())
            is_gradient, is_later = buffer.node.forward_node is not None, backward or stage.commits
            kind = "backward" if is_gradient else "saved" if is_later else "forward"
            self.picture.arrows += [Arrow(writer, id, kind) for writer in self.writers[buffer]]
            for each in nested:
                self.readers[each].append(id)
        names = list(dict.fromkeys(printable(node.name) for node in row.nodes))
        if stage.commits:
            written = sorted((x.buffer.node for x in stage.writes if x.buffer.kind == "variable"), key=is_slot)
            names = [f"updates {printable(written[0].name)}" + ", …" * (len(written) > 1)]
        lines = [cut_short(", ".join(names), 28), *filter(None, [row.routine]), cost_text(row)]
        box = Box(id, f"{_KINDS[row.kind]} {number + 1}", lines, "update" if stage.commits else "op", backward)
        self.scopes.frame_of(home, frames[-1]).members.append(box)
        self.boxes[stage], self.inside[stage] = box, [heading(frame) for frame in frames[1:]]
        for tensor in stage.writes:
            for buffer in self._outwards(tensor.buffer):
                self.writers[buffer].append(id)

    def _scope_of(self, stage: Stage, row: ProfileRow) -> Scope:
        """A kernel that does more than an optimizer's work stays outside it, unless it is an update."""
        own = [node.scope for node in row.nodes if node.scope in self.scopes.optimizers]
        return row._scope if not own else own[0] if stage.commits or len(own) == len(row.nodes) else ()

    def _add_leaf(self, buffer: Buffer, home: Home) -> None:
        id, node = f"b{len(self.leaves)}", buffer.node
        box = Box(id, printable(node.name), [shape_text(node.shape)], kind_of(node))
        self.scopes.frame_of(home, self.picture.root).members.append(box)
        self.writers[buffer], self.leaves[id] = [id], node

    def _outwards(self, buffer: Buffer) -> list[Buffer]:
        """A buffer, and those that it is part of in the plans around it."""
        return [buffer, *(self._outwards(self.outer[buffer]) if buffer in self.outer else [])]


def is_slot(node: Node) -> bool:
    return isinstance(node, Variable) and node._only_for_training


def cost_text(row: ProfileRow) -> str:
    return f"{row.seconds * 1e6:.1f} µs, {row.bytes / 1e3:,.1f} kB"
