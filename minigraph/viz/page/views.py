"""The data of the HTML page. Each tab is a view: boxes, arrows, details for the panel, and steps."""

import linecache
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.viz.arrays import heat_map, is_small, summary
from minigraph.viz.pictures.folding import (
    cut_into_parts,
    drop_shape_arrows,
    fold_to_depth,
    fold_to_fit,
    folded_box,
    heading,
    hides_saved_arrows,
)
from minigraph.viz.pictures.labels import kind_of, op_name, result_title
from minigraph.viz.pictures.outline import Outline
from minigraph.viz.pictures.picture import Frame, Picture
from minigraph.viz.text import brief_text, number_text, printable, range_text, shape_text, time_text

Json = dict[str, Any]
Gradients = Mapping[Node, Sequence[tuple[str, Array]]]  # each with a label that says what it is the gradient of
ROOM = 40  # boxes when a page opens
LONGEST = 150  # members of a frame that the browser lays out at once


class Timed(NamedTuple):
    id: str
    text: str
    seconds: float


class View:
    def __init__(self, name: str, picture: Picture, note: str, depth: int | None = None) -> None:
        self.name, self.picture, self.note = name, picture, note
        self.details: dict[str, Json] = defaultdict(lambda: {"facts": [], "arrays": [], "links": {}})
        self.extras: dict[str, Json] = {}  # further fields of a box
        self.fields: Json = {}  # further fields of the view
        self.steps: list[Json] = []
        self.rankings: list[Json] = []
        self.seconds: dict[str, float] = {}  # by id. A folded frame shows the sum of those in it.
        drop_shape_arrows(picture)
        if depth is None:
            fold_to_fit(picture, ROOM, LONGEST)
        else:
            fold_to_depth(picture, depth)
            cut_into_parts(picture, LONGEST)

    def id(self, place: Outline, node: Node) -> str:
        return self.picture.items[place, node].id

    def describe_nodes(self, values: Mapping[Node, Array], gradients: Gradients) -> None:
        for (place, node), item in self.picture.items.items():
            facts = {"name": printable(node.full_name), "op": op_name(node), "line": _source_line(node)}
            arrays = []
            if isinstance(node, MultiOp):  # it has no value of its own
                for result in (x for x in place.results_of(node) if not place.is_saved(x)):
                    name = f"[{result.index}] {result_title(result)}"
                    facts[name] = _type_text(result, values)
                    arrays += [(f"[{result.index}] value", values.get(result))]
                    arrays += [(f"[{result.index}] {label}", array) for label, array in gradients.get(result, ())]
            elif kind_of(node) != "update":
                facts["shape"] = _type_text(node, values)
                arrays = [("value", values.get(node)), *gradients.get(node, ())]
            self.details[item.id]["facts"] += [fact for fact in facts.items() if fact[1]]
            self.details[item.id]["arrays"] += [pair for pair in arrays if pair[1] is not None]

    def link(self, id: str, label: str, view: "View", target: str, text: str) -> None:
        """A button in the panel of box `id` that leads to a box of any view."""
        self.details[id]["links"].setdefault(label, []).append([view.name, target, printable(text)])

    def rank(self, title: str, parts: Sequence[Timed]) -> None:
        """A list in the panel, of the parts of a step with the slowest first."""
        total, parts = sum(part.seconds for part in parts), sorted(parts, key=lambda part: -part.seconds)
        rows = [[part.id, printable(part.text), time_text(part.seconds, total)] for part in parts]
        self.rankings.append({"title": title, "rows": rows})

    def as_json(self) -> Json:
        items = []
        for item, parent in self.picture.root.walk():
            entry = {"id": item.id, "parent": parent.id, "title": item.title, "backward": item.backward}
            if isinstance(item, Frame):
                box = folded_box(item)
                entry |= {"title": box.title, "lines": box.lines + self._time_lines(item), "heading": heading(item)}
                entry |= {"kind": "frame", "folded": item.folded, "hidesSaved": hides_saved_arrows(item)}
                if item.kind == "branch":  # it opens and folds with its op
                    entry["isBranch"] = True
                if item.kind == "body":
                    entry |= {"isBody": True, "details": self.details[item.id]}
            else:
                entry |= {"kind": item.kind, "lines": item.lines, "details": self.details[item.id]}
            items.append(entry | self.extras.get(item.id, {}))
        return {
            "name": self.name,
            "note": self.note,
            "items": items,
            "arrows": [[arrow.source, arrow.target, arrow.kind] for arrow in self.picture.arrows],
            "rankings": self.rankings,
            "steps": self.steps,
            **self.fields,
        }

    def _time_lines(self, frame: Frame) -> list[str]:
        if not self.seconds:
            return []
        inside = [self.seconds[x.id] for x in (frame, *(item for item, _ in frame.walk())) if x.id in self.seconds]
        return [time_text(sum(inside), sum(self.seconds.values()))] if inside else []


def array_json(array: Array, digits: int) -> Json:
    shown: Json = {"sizes": array.shape, "brief": brief_text(array, digits)}
    if array.ndim == 0:
        return shown | {"text": number_text(array.item(), max(7, digits))}
    if array.size == 0:
        return shown | {"text": summary(array)}
    heat = heat_map(array, *((array.size, array.size) if is_small(array) else (16, 40)))
    # One letter for each cell, from "a" for −1 to "y" for 1, and "z" for a cell that is not finite.
    letters = np.where(np.isnan(heat), 25, np.rint(12 + 12 * heat)).astype(np.uint8) + ord("a")
    shown |= {"shape": shape_text(array.shape), "text": range_text(array, digits)}
    shown["heat"] = [row.tobytes().decode() for row in letters]
    if is_small(array):
        shown["cells"] = [[number_text(x, digits) for x in row] for row in array.reshape(heat.shape).tolist()]
    return shown


def _type_text(node: Node, values: Mapping[Node, Array]) -> str:
    return f"{shape_text(values[node].shape if node in values else node.shape)}, {node.dtype}"


def _source_line(node: Node) -> str:
    """Only the file's name, so that a page does not depend on where it was made."""
    location = node._origin.location
    text = linecache.getline(*location).strip() if location else ""
    if location is None or (not text and location.file.startswith("<")):
        return ""
    return printable(f"{location.cell or os.path.basename(location.file)}:{location.line}  {text}")
