"""Where a step's time and memory go."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Nested, Plan, Stage
from minigraph.compiler.traffic import stage_bytes
from minigraph.graph.errors import check_integer
from minigraph.graph.node import Node, users_node

TOP = 20  # the lines of a table that are shown unless more are asked for
NAME_WIDTH = 100


@dataclass
class ProfileRow:
    """One kernel, library call or `compute`."""

    kind: str  # "kernel", "library" or "python"
    nodes: list[Node]  # the user's nodes that it does work for
    seconds: float  # over all of its runs
    bytes: int  # read and written, over all of its runs, or in one if their number is not known
    source: str = ""  # of a generated kernel
    _stage: Stage | None = field(default=None, repr=False)
    runs: int | None = 1  # in one step. None where values decide: in a while_loop, or in a branch within a loop
    routine: str = ""  # what a library call calls

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(node.full_name for node in self.nodes))

    @property
    def scope(self) -> str:
        """A kernel can do work for several scopes. It belongs to the one that has most of its nodes."""
        return "/".join(self._scope)

    @property
    def _scope(self) -> tuple[str, ...]:
        return Counter(tuple(node.scope) for node in self.nodes).most_common(1)[0][0]

    def _label(self) -> str:
        """Its scope is spelled only once, so that more of its nodes fit on a line."""
        scope = self._scope
        own = dict.fromkeys(node.name for node in self.nodes if tuple(node.scope) == scope)
        others = dict.fromkeys(node.full_name for node in self.nodes if tuple(node.scope) != scope)
        label = "; ".join(["/".join([*scope, ", ".join(own)]), *others])
        return label if any(node.forward_node is None for node in self.nodes) else f"(backward) {label}"


class _Table(NamedTuple):
    titles: list[str]
    lines: list[list[str]]
    numbers: int  # so many columns at the left hold numbers


@dataclass(repr=False)
class Profile:
    rows: list[ProfileRow]  # in the order in which they run
    peak_bytes: int  # of temporaries and results; variables and feeds are not counted
    _plan: Plan | None = field(default=None, repr=False)

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def by_scope(self) -> dict[str, float]:
        """Each scope's seconds with those of the scopes inside it, the slowest first. "" has the rows of no scope."""
        totals: dict[str, float] = defaultdict(float)
        for row in self.rows:
            scope = row._scope
            for path in ["/".join(scope[: depth + 1]) for depth in range(len(scope))] or [""]:
                totals[path] += row.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def table(self, top: int | None = TOP) -> str:
        """The slowest rows and scopes as text, or with None all of them."""
        tables = self._tables(None if top is None else check_integer("top", top, 1))
        return "\n\n".join([self._summary(), *map(_as_text, tables)])

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return f"<p>{self._summary()}</p>" + "".join(map(_as_html, self._tables(TOP)))

    def _summary(self) -> str:
        parts = f"{len(self.rows)} part{'s' * (len(self.rows) != 1)}"
        return f"{self.seconds * 1e6:,.1f} µs in {parts}, with {self.peak_bytes / 1e3:,.1f} kB at the peak"

    def _tables(self, top: int | None) -> Iterator[_Table]:
        total = self.seconds or 1

        def cost(seconds: float) -> list[str]:
            return [f"{seconds * 1e6:,.1f}", f"{seconds / total:.0%}"]

        rows, lines = sorted(self.rows, key=lambda row: -row.seconds), []
        for row in rows[:top]:
            runs = "?" if row.runs is None else f"{row.runs:,}"
            lines.append([*cost(row.seconds), f"{row.bytes / 1e3:,.1f}", runs, row.kind, _printable(row._label())])
        if rest := rows[len(lines) :]:
            lines.append([*cost(sum(row.seconds for row in rest)), "", "", "", f"and {len(rest)} more"])
        yield _Table(["µs", "share", "kB moved", "runs", "kind", "nodes"], lines, numbers=4)

        scopes = list(self.by_scope.items())
        if any(scope for scope, _ in scopes):
            lines = [[*cost(seconds), _printable(scope) or "(no scope)"] for scope, seconds in scopes[:top]]
            if len(lines) < len(scopes):
                lines.append(["", "", f"and {len(scopes) - len(lines)} more"])
            yield _Table(["µs", "share", "scope"], lines, numbers=2)


def _printable(name: str) -> str:
    """On one line, and without codes that a terminal would obey."""
    name = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
    return name if len(name) <= NAME_WIDTH else name[: NAME_WIDTH - 1] + "…"


def _as_text(table: _Table) -> str:
    lines = [table.titles, *table.lines]
    widths = [max(map(len, column)) for column in zip(*lines)]
    forms = [f"{'>' if i < table.numbers else '<'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, forms)).rstrip() for line in lines)


def _as_html(table: _Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        sides = ["right" if i < table.numbers else "left" for i in range(len(cells))]
        tagged = (f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>' for cell, side in zip(cells, sides))
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(line("td", cells) for cells in table.lines)
    # The classes keep a notebook from reading the $ in a name as the start of a formula.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<thead>{line('th', table.titles)}</thead><tbody>{body}</tbody></table>"


class Code(Protocol):
    """What a backend has made of a plan."""

    in_python: set[Stage]

    def source_of(self, stage: Stage) -> str: ...

    def routine_of(self, stage: Stage) -> str: ...


def profile_of(plan: Plan, seconds: dict[Stage, float], code: Code) -> Profile:
    rows = []
    for stage, runs in _with_runs(plan, seconds, 1):
        kind = "kernel" if isinstance(stage, Kernel) else "python" if stage in code.in_python else "library"
        moved = stage_bytes(stage) * (1 if runs is None else runs)
        nodes = list(dict.fromkeys(map(users_node, stage.nodes)))
        rows.append(
            ProfileRow(kind, nodes, seconds[stage], moved, code.source_of(stage), stage, runs, code.routine_of(stage))
        )
    return Profile(rows, int(plan.arena_bytes + sum(result.buffer.nbytes for result in plan.results)), plan)


def _with_runs(plan: Plan, seconds: dict[Stage, float], runs: int | None) -> Iterator[tuple[Stage, int | None]]:
    """`plan.every_stage()`, with how often each runs if the plan runs `runs` times."""
    for stage in plan.stages:
        if not isinstance(stage, Nested):
            yield stage, runs
            continue
        for body in stage.bodies:
            inner: int | None
            if body.runs == "counted":
                inner = None if runs is None else runs * int(body.length)
            elif not any(seconds[each] for each in body.plan.every_stage()):  # it was never entered
                inner = 0
            else:
                inner = 1 if runs == 1 and body.runs != "while" else None
            yield from _with_runs(body.plan, seconds, inner)
