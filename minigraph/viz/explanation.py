"""`explain`, and the object that it returns."""

import os
from collections.abc import Iterable
from pathlib import Path

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError
from minigraph.graph.node import Node
from minigraph.viz.files import suffix_of
from minigraph.viz.page.html_file import in_frame, walkthrough_page
from minigraph.viz.subject import Feeds, as_nodes, checked_feeds
from minigraph.viz.walkthrough.documents import as_latex, as_markdown, as_text
from minigraph.viz.walkthrough.steps import Step, Walk


class Explanation:
    """A walkthrough of backpropagation. Print it, save it, or leave it as the last line of a notebook's cell."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.steps: list[Step] = walk.steps()
        self.gradients: list[Array] = [gradient.copy() for gradient in walk.gradients]
        names = [walk.name(node).text for node in walk.wrt]
        listed = ", ".join(names) if len(names) <= 4 else f"{len(names)} nodes"
        self._title = f"The gradient of {walk.name(walk.output)} by {listed}"

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write an .html page, or a .md or .tex document."""
        suffix = suffix_of(path, [".html", ".md", ".tex"])
        if suffix == ".html":
            text = walkthrough_page(self._title, self._walk, self.steps)
        else:
            text = (as_markdown if suffix == ".md" else as_latex)(self._title, self.steps)
        Path(path).write_bytes(text.encode())

    def __str__(self) -> str:
        return as_text(self._title, self.steps)

    def __repr__(self) -> str:
        return f"<Explanation: {self._title}, in {len(self.steps)} steps>"

    def _repr_html_(self) -> str:
        return in_frame(walkthrough_page(self._title, self._walk, self.steps), 680)


def explain(output: Node, wrt: Node | Iterable[Node], feed_dict: Feeds | None = None) -> Explanation:
    """Walk through the forward pass, each step of the backward pass, and a check by finite differences.

    The graph is walked as it was written, on NumPy and in inference mode. No variable changes.
    """
    nodes = as_nodes(wrt)
    if not nodes:
        raise OptionError("explain needs at least one node in wrt")
    return Explanation(Walk(output, nodes, {} if feed_dict is None else checked_feeds(feed_dict)))
