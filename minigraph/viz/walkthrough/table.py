"""The compact trace: one row for each value, with its formula, its number and its derivative."""

import html
import unicodedata
from collections import defaultdict

from minigraph.graph.node import Node, Op
from minigraph.graph.results import Result
from minigraph.viz.pictures.labels import kind_of, result_role
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.story import Story

Row = list[Formula]
EMPTY = n.words("")
MOST_TERMS = 4


def rows_of(story: Story) -> list[Row]:
    """The heading comes first. Forward mode has a column of numbers for each pass."""
    walk = story.walk
    rules: dict[Node, list[Formula]] = defaultdict(list)
    columns: dict[Node | None, dict[Node, Node]] = defaultdict(dict)
    for step in (x for x in story.steps if x.derivatives):
        columns[step.by] |= step.derivatives
        for node in step.derivatives:
            if step.rule is not None and not (story.is_forward and rules[node]):  # each pass has the same rule
                rules[node].append(step.rule)
    value, output = n.words("value"), walk.name(walk.output)
    titles = [n.derivative(output, value) if x is None else n.derivative(value, walk.first_element(x)) for x in columns]
    rows = [[*map(n.words, ["value", "formula", "number", "tangent" if story.is_forward else "chain rule"]), *titles]]
    for node in (x for x in walk.nodes if x in walk.symbols):
        terms = rules[node] if len(rules[node]) <= MOST_TERMS else [*rules[node][: MOST_TERMS - 1], n.words("…")]
        rule = terms[0] if len(terms) == 1 else n.joined([x.enclosed(n.PRODUCT) for x in terms], "+", n.SUM)
        numbers = [walk.values.with_range(column[node]) if node in column else EMPTY for column in columns.values()]
        rows.append([walk.name(node), _formula(story, node), walk.values.with_range(node), rule, *numbers])
    return rows


def _formula(story: Story, node: Node) -> Formula:
    if isinstance(node, Result):
        return n.phrase(f"{result_role(node)} of ", story.walk.formula(node.op))
    return story.walk.formula(node) if isinstance(node, Op) else n.words(kind_of(node))


class Table(str):
    """Text in columns, which a notebook shows as a table."""

    _cells: list[list[str]]

    @classmethod
    def of(cls, rows: list[Row]) -> "Table":
        cells = [[cell.text for cell in row] for row in rows]
        widths = [max(map(_width, column)) for column in zip(*cells)]
        lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
        padded = ("  ".join(x + " " * (width - _width(x)) for x, width in zip(line, widths)) for line in lines)
        table = cls("\n".join(line.rstrip() for line in padded))
        table._cells = cells
        return table

    def __repr__(self) -> str:
        return str.__str__(self)

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(x)}</{tag}>' for x in cells) + "</tr>"

        body = row(self._cells[0], "th") + "".join(row(cells, "td") for cells in self._cells[1:])
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'  # or a $ in a name would start a formula


def _width(text: str) -> int:
    """In a terminal's columns."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
