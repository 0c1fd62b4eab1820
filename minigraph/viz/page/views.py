"""The data of the HTML page. Each tab is a view: boxes, arrows, details for the panel, and steps."""

import linecache
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node, Op
from minigraph.viz.arrays import heat_map, is_small, summary
from minigraph.viz.pictures.folding import cut_into_parts, drop_shape_arrows, fold_to_depth, fold_to_fit, frame_title
from minigraph.viz.pictures.picture import Frame, Picture, kind_of, op_name, picture_of
from minigraph.viz.text import brief_text, count_text, number_text, printable, range_text, shape_text
from minigraph.viz.walkthrough.formulas import spell
from minigraph.viz.walkthrough.notation import Formula, symbol
from minigraph.viz.walkthrough.steps import Step, Walk, awaits_more, large_arrays

Json = dict[str, Any]
ROOM = 40  # boxes when a page opens
LONGEST = 150  # members of a frame that the browser lays out at once
MAX_LINKS = 24
WALKTHROUGH, GRAPH = "Walkthrough", "Graph"


class View:
    def __init__(self, name: str, picture: Picture, note: str, depth: int | None = None) -> None:
        self.name, self.picture, self.note = name, picture, note
        self.details: dict[str, Json] = defaultdict(lambda: {"facts": [], "arrays": [], "links": {}})
        self.extras: dict[str, Json] = {}  # further fields of a box
        self.steps: list[Json] = []
        drop_shape_arrows(picture)
        if depth is None:
            fold_to_fit(picture, ROOM, LONGEST)
        else:
            fold_to_depth(picture, depth)
            cut_into_parts(picture, LONGEST)

    def id(self, node: Node) -> str:
        return self.picture.boxes[node].id

    def describe(self, node: Node, value: Array | None, gradient: Array | None = None) -> None:
        details = self.details[self.id(node)]
        facts = {"name": printable(node.full_name), "op": op_name(node), "line": _source_line(node)}
        if kind_of(node) != "update":
            facts["shape"] = f"{shape_text(node.shape if value is None else value.shape)}, {node.dtype}"
        details["facts"] += [fact for fact in facts.items() if fact[1]]
        details["arrays"] += [pair for pair in [("value", value), ("gradient", gradient)] if pair[1] is not None]

    def link(self, id: str, label: str, view: "View", target: str, text: str) -> None:
        """A button in the panel of box `id` that leads to a box of any view."""
        links = self.details[id]["links"].setdefault(label, [])
        if len(links) < MAX_LINKS:
            links.append([view.name, target, printable(text)])

    def as_json(self) -> Json:
        items = []
        for item, parent in self.picture.root.walk():
            entry = {"id": item.id, "parent": parent.id, "title": item.title, "backward": item.backward}
            if isinstance(item, Frame):
                lines = [count_text(len(item.boxes()), "node")]
                entry |= {"title": frame_title(item), "kind": "frame", "folded": item.folded, "lines": lines}
            else:
                entry |= {"kind": item.kind, "lines": item.lines, "details": self.details[item.id]}
            items.append(entry | self.extras.get(item.id, {}))
        return {
            "name": self.name,
            "note": self.note,
            "items": items,
            "arrows": self.picture.arrows,
            "steps": self.steps,
        }


def graph_view(
    nodes: Sequence[Node], values: Mapping[Node, Array], gradients: Mapping[Node, Array], depth: int | None = None
) -> View:
    view = View(GRAPH, picture_of(nodes, values), "Every node of the graph, as it was written.", depth)
    for node in nodes:
        view.describe(node, values.get(node), gradients.get(node))
    link_partners(view, view)
    for node in sorted(nodes, key=lambda node: node._serial):  # forward, then backward, then the updates
        if isinstance(node, Op):
            phase = (
                "update" if kind_of(node) == "update" else "backward" if node.forward_node is not None else "forward"
            )
            view.steps.append({"phase": phase, "node": view.id(node)})
    return view


def link_partners(forward: View, backward: View) -> None:
    for node, box in backward.picture.boxes.items():
        partner = node.forward_node
        if partner is not None and partner in forward.picture.boxes and isinstance(node, Op):
            forward.link(forward.id(partner), "backward partners", backward, box.id, node.name)
            if forward is backward:
                backward.link(box.id, "forward partner", forward, forward.id(partner), partner.full_name)


def walkthrough_view(walk: Walk, steps: Sequence[Step], gradients: Mapping[Node, Array]) -> View:
    note = "The forward graph, with each node's value and gradient. Step through it with the arrow keys."
    view = View(WALKTHROUGH, picture_of(walk.nodes, {}), note)
    for node, box in view.picture.boxes.items():
        value = walk.values[node]
        view.describe(node, value, gradients.get(node))
        if node in walk.symbols:
            box.title, box.lines = _caption(node, walk), []
            shape = f"{shape_text(value.shape)}  " if value.size > 4 else ""
            view.extras[box.id] = {"value": shape + brief_text(value)}
    for step in steps:
        entry: Json = {"phase": step.phase, "title": step.title, "node": view.id(step.node), "notes": step.notes}
        entry |= {"lines": [[label, formula.text] for label, formula in step.lines]}
        entry |= {"arrays": [[name.text, array] for name, array in large_arrays(step).items()]}
        if step.target is not None:
            entry["target"] = view.id(step.target)
        if step.total is not None:  # "+ ?" stands for the contributions that are still to come
            entry["gradient"] = brief_text(step.total) + " + ?" * awaits_more(step)
        view.steps.append(entry)
    return view


def array_json(array: Array) -> Json:
    if array.ndim == 0:
        return {"text": number_text(array.item(), 7)}
    if array.size == 0:
        return {"text": summary(array)}
    heat = heat_map(array, *((array.size, array.size) if is_small(array) else (16, 40)))
    # One letter for each cell, from "a" for −1 to "y" for 1, and "z" for a cell that is not finite.
    letters = np.where(np.isnan(heat), 25, np.rint(12 + 12 * heat)).astype(np.uint8) + ord("a")
    shown: Json = {"shape": shape_text(array.shape), "text": range_text(array)}
    shown["heat"] = [row.tobytes().decode() for row in letters]
    if is_small(array):
        shown["cells"] = [[number_text(x) for x in row] for row in array.reshape(heat.shape).tolist()]
    return shown


def _caption(node: Node, walk: Walk) -> str:
    name = walk.name(node).text
    if not isinstance(node, Op):
        return printable(node.name) if name in (node.full_name, symbol(printable(node.name)).text) else name
    formula = spell(node, [_short_name(x, walk) for x in node.value_inputs], walk.values).text
    return f"{name} = {formula if len(formula) <= 22 else op_name(node)}"


def _short_name(node: Node, walk: Walk) -> Formula:
    """Without the scope, which the frames show."""
    is_full = node in walk.symbols and walk.name(node).text == node.full_name
    return symbol(node.name) if is_full else walk.name(node)


def _source_line(node: Node) -> str:
    """Only the file's name, so that a page does not depend on where it was made."""
    location = node._origin.location
    text = linecache.getline(*location).strip() if location else ""
    if location is None or (not text and location.file.startswith("<")):
        return ""
    return printable(f"{os.path.basename(location.file)}:{location.line}  {text}")
