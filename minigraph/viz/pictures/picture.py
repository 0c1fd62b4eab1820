"""A graph as boxes, arrows and nested frames. Every format draws this one model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minigraph.graph.dtypes import FLOAT32, Array
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import Fill
from minigraph.ops.composite import Gradient
from minigraph.ops.state import Group, TrainOp, Update
from minigraph.viz.text import brief_text, printable, shape_text


@dataclass(eq=False)
class Box:
    id: str  # by position, never by name: names repeat, and may look like syntax
    title: str
    lines: list[str]
    kind: str  # "input", "variable", "constant", "op", "update", or "folded" for a frame
    backward: bool = False


@dataclass(eq=False)
class Frame:
    """A scope's forward or backward nodes. They are kept apart, so that folding makes no loops."""

    id: str
    title: str
    backward: bool = False
    kind: str = "scope"  # or "optimizer", or one that folding adds: "repeats" and "part"
    members: "list[Box | Frame]" = field(default_factory=list)
    folded: bool = False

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
    kind: str  # "forward", "backward", "saved" (a forward value that is used later) or "shape" (no value is read)


@dataclass
class Picture:
    root: Frame
    arrows: list[Arrow]
    boxes: dict[Node, Box] = field(default_factory=dict)


def picture_of(
    nodes: Sequence[Node], values: Mapping[Node, Array], scopes: Mapping[Node, tuple[str, ...]] | None = None
) -> Picture:
    """`nodes` are in topological order. `scopes` groups them otherwise than by their own scopes."""
    root = Frame("root", "")
    frames: dict[tuple[Frame, str, bool], Frame] = {}
    boxes = {node: _box(f"n{number}", node, values.get(node)) for number, node in enumerate(nodes)}
    optimizers = {node.scope for node in nodes if isinstance(node, Group) and node.scope[-1:] == (node.name,)}
    for node, box in boxes.items():
        frame, backward = root, box.backward and scopes is None
        for name in node.scope if scopes is None else scopes.get(node, ()):
            key = (frame, name, backward)
            if key not in frames:
                frames[key] = Frame(f"s{len(frames)}", printable(name), backward)
                frame.members.append(frames[key])
            frame = frames[key]
        frame.members.append(box)
        if node.scope in optimizers and scopes is None:
            frame.kind = "optimizer"
    arrows = [
        Arrow(boxes[source].id, boxes[node].id, _arrow_kind(node, index, optimizers))
        for node in nodes
        for index, source in enumerate(node.inputs)
        if source in boxes
    ]
    return Picture(root, arrows, boxes)


def kind_of(node: Node) -> str:
    if isinstance(node, Op):
        return "update" if isinstance(node, TrainOp) else "op"
    return "variable" if isinstance(node, Variable) else "constant" if isinstance(node, Constant) else "input"


def op_name(node: Node) -> str:
    """What a node does, whatever the user has named it."""
    if not isinstance(node, Op):
        return kind_of(node)
    if isinstance(node, Gradient):
        return f"{op_name(node.op)}_gradient"
    if isinstance(node, Fill):
        return "ones_like" if node.number else "zeros_like"
    return printable(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", node.op_type).lower())


def _box(id: str, node: Node, value: Array | None) -> Box:
    title, kind = printable(node.name), kind_of(node)
    lines = []
    if isinstance(node, Update):
        title += f" {printable(node.variable.name)}"
    elif kind != "update" and not (kind == "constant" and node.shape == ()):
        role = "" if op_name(node) == title else op_name(node)
        dtype = "" if node.dtype == FLOAT32 else str(node.dtype)
        lines.append(" ".join(filter(None, [role, dtype, shape_text(node.shape if value is None else value.shape)])))
        if value is not None:
            lines.append(brief_text(value))
    return Box(id, title, lines, kind, node.forward_node is not None)


def _arrow_kind(node: Node, index: int, optimizers: set[tuple[str, ...]]) -> str:
    updates_it = node.scope in optimizers and node.inputs[index].scope != node.scope
    if index >= len(node.value_inputs):
        return "shape"
    if node.inputs[index].forward_node is not None:
        return "backward"
    return "forward" if node.forward_node is None and not updates_it else "saved"
