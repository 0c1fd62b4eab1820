"""A graph as boxes, arrows and nested frames. Every format draws this one model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from minigraph.graph.node import Node, Op, users_node
from minigraph.viz.pictures.outline import Outline


@dataclass(eq=False)
class Box:
    id: str  # by position, never by name: names repeat, and may look like syntax
    title: str
    lines: list[str]
    kind: str  # "input", "variable", "constant", "op", "update", a body's "port", or for a frame "folded" or "body"
    backward: bool = False
    highlighted: bool = False


@dataclass(eq=False)
class Frame:
    """An op's body, or a scope's forward or backward nodes. Those are kept apart, so that folding makes no loops."""

    id: str
    title: str
    backward: bool = False
    kind: str = "scope"  # or "optimizer", an op's "body", a "branch" in it, or from folding "repeats" and "part"
    members: "list[Box | Frame]" = field(default_factory=list)
    folded: bool = False
    lines: list[str] = field(default_factory=list)  # of a body: what kind of op it is, and then its results
    forward: "Frame | None" = None  # of a backward scope: the frame of its forward nodes

    def walk(self, skip_folded: bool = False) -> "Iterator[tuple[Box | Frame, Frame]]":
        """Everything inside, with the frame that holds it. A frame comes before its members."""
        stack = [(member, self) for member in reversed(self.members)]
        while stack:
            item, parent = stack.pop()
            yield item, parent
            if isinstance(item, Frame) and not (skip_folded and item.folded):
                stack += [(member, item) for member in reversed(item.members)]

    def boxes(self) -> list[Box]:
        return [item for item, _ in self.walk() if isinstance(item, Box)]


class Arrow(NamedTuple):
    source: str
    target: str
    kind: str  # "forward", "backward", "saved" (used later), "shape" (no value is read) or "carry" (to the next step)
    highlighted: bool = False


@dataclass
class Picture:
    root: Frame
    arrows: list[Arrow]
    # By place and node, since a forward body and its backward body may share nodes.
    items: dict[tuple[Outline, Node], Box | Frame] = field(default_factory=dict)
    caption: list[str] = field(default_factory=list)  # lines below the picture

    def standing_for(self, node: Node) -> list[Box | Frame]:
        """Wherever a node of the user's is drawn. A body holds copies of the nodes that the user made in it."""
        return self._by_users_node.get(node, [])

    @cached_property
    def _by_users_node(self) -> dict[Node, list[Box | Frame]]:
        found = defaultdict(list)
        for (_, node), item in self.items.items():
            if isinstance(node, Op) or item.kind != "port":  # a parameter only passes a node on
                found[users_node(node)].append(item)
        return found
