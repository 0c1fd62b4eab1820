"""A kernel, described so that any backend can write its loops.

A kernel visits rows. Within a row it makes passes over the columns, and a pass may reduce them to one number
for that row, which later passes can use. A plain map has no columns: each of its elements is a row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from minigraph.compiler.plan import Buffer, Stage
from minigraph.graph.dtypes import Dtype
from minigraph.graph.node import Node
from minigraph.graph.shapes import Sizes


class Level(IntEnum):
    """How often a value changes."""

    UNIFORM = 0
    ROW = 1
    ELEMENT = 2


@dataclass(eq=False)
class Access:
    """An index as a function of the loop counters. Without a buffer, the index itself is the value."""

    buffer: Buffer | None
    offset: int
    row_strides: Sizes
    column_strides: Sizes

    @property
    def level(self) -> Level:
        return Level.ELEMENT if any(self.column_strides) else Level.ROW if any(self.row_strides) else Level.UNIFORM


@dataclass(eq=False)
class Value:
    """One variable of the generated code."""

    dtype: Dtype
    kind: Literal["formula", "load", "reduce"]
    level: Level
    arguments: list[Value] = field(default_factory=list)
    text: str = ""  # a formula's expression in x, y, z and w, or how a reduction combines
    access: Access | None = None
    index_stride: int = 0  # a load with an argument is a gather, and moves by this much for each unit of it
    size: int | None = None  # a formula may be just a size, which the kernel takes as an argument
    is_cheap: bool = True
    passes_before: int = 0  # how many passes must end before it is known
    node: Node | None = None  # whose value it is
    # names.py fills in the rest.
    name: str = ""
    code: str = ""  # the formula, on its arguments' names
    is_inline: bool = False  # then it has no variable, and its name is its code


class Output(NamedTuple):
    """What becomes of a value at each row or element: it is stored, totalled, or required to be true."""

    kind: Literal["store", "total", "check"]
    value: Value
    level: Level
    access: Access | None = None
    combine: str = ""


@dataclass(eq=False)
class Phase:
    """Straight-line code, for each row or for each element."""

    level: Level
    recalled: list[Value] = field(default_factory=list)  # from earlier phases
    computed: list[Value] = field(default_factory=list)
    remembered: list[Value] = field(default_factory=list)  # those of `computed` that later phases recall
    reductions: list[Value] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)


@dataclass(eq=False)
class Kernel(Stage):
    rows: Sizes = (1,)
    columns: Sizes = ()
    columns_are_inner: bool = False  # whether neighbours in a row are neighbours in the kernel's arrays
    values: list[Value] = field(default_factory=list)  # each after its arguments
    outputs: list[Output] = field(default_factory=list)
    arrays: dict[tuple[Buffer, int], str] = field(default_factory=dict)  # the name of each buffer at each offset

    @property
    def accesses(self) -> list[Access]:
        return [each.access for each in [*self.values, *self.outputs] if each.access is not None]  # type: ignore[attr-defined]

    @property
    def totals(self) -> list[Output]:
        return [output for output in self.outputs if output.kind == "total"]

    def phases(self, remembers: Callable[[Value], bool]) -> list[Phase]:
        """Row phases and passes in turn. A pass computes an earlier pass's value again unless it `remembers` it."""
        phases: list[Phase] = []
        home: dict[Value, Phase] = {}
        for done in range(1 + max(value.passes_before for value in self.values)):
            for level in (Level.ROW, Level.ELEMENT):
                phase = Phase(level)
                phase.outputs = [out for out in self.outputs if (out.level, out.value.passes_before) == (level, done)]
                due = [value for value in self.values if (value.level, value.passes_before) == (level, done)]
                needed = {output.value for output in phase.outputs}
                if level == Level.ROW:
                    needed.update(value for value in due if value.kind != "reduce")
                else:
                    phase.reductions = [x for x in self.values if x.kind == "reduce" and x.passes_before == done + 1]
                    needed.update(reduction.arguments[0] for reduction in phase.reductions)
                for value in reversed(self.values):
                    if value not in needed or value.level == Level.UNIFORM:
                        continue
                    if value in home and (value.level == Level.ROW or remembers(value)):
                        phase.recalled.insert(0, value)
                        if value in home[value].computed and value not in home[value].remembered:
                            home[value].remembered.append(value)
                    else:
                        phase.computed.insert(0, value)
                        needed.update(value.arguments)
                for value in phase.computed + phase.reductions:
                    home.setdefault(value, phase)
                if phase.computed or phase.outputs or phase.reductions:
                    phases.append(phase)
        return phases
