"""`explain`, and the object that it returns."""

import os
from collections.abc import Iterable
from pathlib import Path

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError, check_choice, check_integer, check_number
from minigraph.graph.node import Node
from minigraph.viz.files import picture_file, suffix_of
from minigraph.viz.page.html_file import in_frame, walkthrough_page
from minigraph.viz.subject import Feeds, as_nodes, checked_feeds
from minigraph.viz.walkthrough.documents import as_latex, as_markdown, as_text
from minigraph.viz.walkthrough.figures import figure_of
from minigraph.viz.walkthrough.steps import Step
from minigraph.viz.walkthrough.story import Story
from minigraph.viz.walkthrough.table import Table, rows_of
from minigraph.viz.walkthrough.walk import Walk

MOST_DIGITS = 17  # all that a float64 has


class Explanation:
    """A walkthrough of the chain rule. Print it, save it, or leave it as the last line of a notebook's cell."""

    def __init__(self, walk: Story) -> None:
        self._story = walk
        self.steps: list[Step] = [walk.for_users(step) for step in walk.steps]
        self.gradients: list[Array] = [walk.walk.values[gradient].copy() for gradient in walk.gradients]

    def table(self) -> str:
        """One row for each value, with its formula, its number and its derivative."""
        return Table.of(rows_of(self._story))

    def save(self, path: "str | os.PathLike[str]", step: int | Step | None = None) -> None:
        """Write an .html page, a .md or .tex document, or a .svg, .pdf, .png or .tikz figure.

        `step` is one of `steps`, or its number as printed. A page opens there, and the others show only that step.
        """
        suffix = suffix_of(path, [".html", ".md", ".tex", ".svg", ".pdf", ".png", ".tikz"])
        number = self._number_of(step)
        if suffix == ".html":
            content = walkthrough_page(self._story, number or 0).encode()
        elif suffix in (".md", ".tex"):
            content = (as_markdown if suffix == ".md" else as_latex)(self._story, number).encode()
        else:
            content = picture_file(figure_of(self._story, number), suffix)
        Path(path).write_bytes(content)

    def _number_of(self, step: int | Step | None) -> int | None:
        if isinstance(step, Step) and step in self.steps:
            return self.steps.index(step) + 1
        if step is not None and check_integer("step", step, 0) > len(self.steps):
            raise OptionError(f"the steps have the numbers 1 to {len(self.steps)}, but got {step}")
        return None if step is None else check_integer("step", step) or None  # on the page too, 0 is the overview

    def __str__(self) -> str:
        return as_text(self._story)

    def __repr__(self) -> str:
        return f"<Explanation: {self._story.title}, in {len(self.steps)} steps>"

    def _repr_html_(self) -> str:
        return in_frame(walkthrough_page(self._story, 0), 680)


def explain(
    output: Node,
    wrt: Node | Iterable[Node],
    feed_dict: Feeds | None = None,
    mode: str = "reverse",
    digits: int = 4,
    learning_rate: float | None = None,
) -> Explanation:
    """Walk through the values, each use of the chain rule, and a check by finite differences.

    `mode="forward"` walks tangents, once for each of `wrt`. With a learning rate, the walk ends with one step of
    gradient descent. The graph is walked as it was written, on NumPy and in inference mode. No variable changes.
    """
    nodes = as_nodes(wrt)
    if not nodes:
        raise OptionError("explain needs at least one node in wrt")
    check_choice("mode", mode, ["reverse", "forward"])
    if check_integer("digits", digits, 1) > MOST_DIGITS:
        raise OptionError(f"digits must be at most {MOST_DIGITS}, but got {digits}")
    rate = None if learning_rate is None else check_number("learning_rate", learning_rate, 0)
    walk = Walk(output, nodes, {} if feed_dict is None else checked_feeds(feed_dict), int(digits))
    return Explanation(Story(walk, mode, rate))
