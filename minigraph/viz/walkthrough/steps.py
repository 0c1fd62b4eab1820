"""One step of a walkthrough."""

from __future__ import annotations

from dataclasses import dataclass, field

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node
from minigraph.viz.walkthrough.notation import Formula, is_inline


@dataclass(eq=False)
class Step:
    """What users get. A backward step goes from `node` to its input `target`."""

    phase: str  # "forward", then "backward" or "tangent", then "check", and with a learning rate "update"
    title: str
    node: Node
    target: Node | None = None
    value: Array | None = None  # the node's value, or its first result's; or the contribution, tangent or new value
    total: Array | None = None  # the target's gradient so far
    lines: list[tuple[str, Formula]] = field(default_factory=list)  # formulas, each with a label
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Told:
    """A step in terms of the walk's nodes, whose values a page can compute again."""

    phase: str
    title: str
    node: Node
    target: Node | None = None
    value: Node | None = None
    derivatives: dict[Node, Node] = field(default_factory=dict)  # the gradient so far or the tangent, for each box
    is_partial: bool = False  # whether the target still waits for a contribution
    by: Node | None = None  # what a tangent is the derivative by
    rule: Formula | None = None  # for the table
    lines: list[tuple[str, Formula]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    arrays: dict[Formula, Node] = field(default_factory=dict)  # too large to stand in a formula

    def show(self, name: Formula, node: Node, value: Array) -> None:
        if value.ndim and not is_inline(value):
            self.arrays[name] = node
