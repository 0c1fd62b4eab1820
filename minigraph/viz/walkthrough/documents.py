"""A walkthrough as terminal text, Markdown and LaTeX."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.viz.arrays import heat_map, is_small, summary
from minigraph.viz.tex import tex_text
from minigraph.viz.text import number_text
from minigraph.viz.walkthrough.notation import Formula, latex_matrix
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.story import Story

PHASES = {
    "forward": "Forward pass",
    "backward": "Backward pass",
    "tangent": "Tangents",
    "check": "Check",
    "update": "Update",
}
SHADES = " ░▒▓█"
COLUMNS = 8  # of an array, side by side; further ones follow below


def as_text(story: Story, only: int | None = None) -> str:
    """`only` is the number of a step."""
    lines = [story.title, "", *(f"  {formula}" for formula in story.statement)]
    for heading, numbered in _by_phase(story, only):
        lines += ["", heading, "-" * len(heading)]
        for number, step in numbered:
            lines += [f"{number}. {step.title}", *(f"     {line}" for line in [*_lines(story, step), *step.notes])]
    return "\n".join([*lines, *["", "Signs", "-----"] * bool(story.signs), *_signs(story)])


def as_markdown(story: Story, only: int | None = None) -> str:
    """Formulas are in code blocks, where every viewer shows them and no name can be read as markup."""
    blocks = [f"# {_markdown(story.title)}", _fenced(map(str, story.statement))]
    for heading, numbered in _by_phase(story, only):
        blocks.append(f"## {heading}")
        for number, step in numbered:
            blocks += [f"### {number}. {_markdown(step.title)}", _fenced(_lines(story, step))]
            blocks += map(_markdown, step.notes)
    return "\n\n".join([*blocks, *["## Signs", _fenced(_signs(story))] * bool(story.signs)]) + "\n"


def as_latex(story: Story, only: int | None = None) -> str:
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{amsmath,color,graphicx}",
        r"\setlength{\parindent}{0pt}",
        # A formula that is wider than the page is shrunk to fit.
        r"\newlength{\room}\setlength{\room}{\dimexpr\linewidth-7.5em}",
        r"\newcommand{\fitted}[1]{\sbox0{#1}\ifdim\wd0>\room\resizebox{\room}{!}{\usebox0}\else\usebox0\fi}",
        r"\newcommand{\formula}[2]{\par\smallskip\makebox[7em][l]{\itshape #1}\fitted{$\displaystyle #2$}\par}",
        r"\newcommand{\cell}[1]{\textcolor[rgb]{#1}{\rule{6pt}{6pt}}}",
    ]
    lines = [r"\begin{document}\raggedright", rf"{{\Large {tex_text(story.title)}\par}}"]
    lines += [rf"\formula{{}}{{{formula.latex}}}" for formula in story.statement]
    digits = story.walk.values.digits
    for heading, numbered in _by_phase(story, only):
        lines.append(rf"\section*{{{heading}}}")
        for number, step in numbered:
            lines.append(rf"\subsubsection*{{{number}. {tex_text(step.title)}}}")
            lines += [rf"\formula{{{label}}}{{{formula.latex}}}" for label, formula in step.lines]
            for name, array in _arrays(story, step):
                lines.append(rf"\formula{{}}{{{name.latex}\colon\ \text{{{tex_text(summary(array, digits))}}}}}")
                if is_small(array):
                    lines += [rf"\formula{{{x}}}{{{latex_matrix(part, digits)}}}" for x, part in _parts(array)]
                elif array.size:
                    lines.append(rf"\formula{{}}{{{_latex_heat(array)}}}")
            lines += [rf"\smallskip {tex_text(note)}\par" for note in step.notes]
    lines += [r"\section*{Signs}"] * bool(story.signs)
    lines += [rf"\formula{{}}{{{sign.latex}\colon\ \text{{{tex_text(meaning)}}}}}" for sign, meaning in story.signs]
    return "\n".join([*preamble, *lines, r"\end{document}", ""])


def _by_phase(story: Story, only: int | None) -> Iterator[tuple[str, Iterator[tuple[int, Told]]]]:
    numbered = [(number, step) for number, step in enumerate(story.steps, 1) if only in (None, number)]
    return itertools.groupby(numbered, lambda pair: PHASES[pair[1].phase])


def _arrays(story: Story, step: Told) -> list[tuple[Formula, Array]]:
    return [(name, story.walk.values[node]) for name, node in step.arrays.items()]


def _lines(story: Story, step: Told) -> list[str]:
    lines, digits = [f"{label:<12} {formula}" for label, formula in step.lines], story.walk.values.digits
    for name, array in _arrays(story, step):
        lines += [f"{name}: {summary(array, digits)}", *(f"  {row}" for row in _rows(array, digits))]
    return lines


def _signs(story: Story) -> list[str]:
    return [f"{sign}: {meaning}" for sign, meaning in story.signs]


def _fenced(lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~$!]", lambda match: "\\" + match[0], text)


def _parts(array: Array) -> list[tuple[str, Array]]:
    """A matrix in stretches of columns, each with a label if there are several."""
    width = array.shape[-1] if array.size else 0
    labels = {x: f"columns {x}-{min(x + COLUMNS, width) - 1}" * (width > COLUMNS) for x in range(0, width, COLUMNS)}
    return [(label, array.reshape(-1, width)[:, start : start + COLUMNS]) for start, label in labels.items()]


def _rows(array: Array, digits: int) -> list[str]:
    """A small array whole, and a large one as shades: the darker, the further from 0."""
    if is_small(array) or array.size == 0:
        width = max((len(number_text(x, digits)) for x in array.ravel().tolist()), default=0)
        return [
            "  ".join(number_text(x, digits).rjust(width) for x in row) + f"   ({label})" * bool(label and index == 0)
            for label, part in _parts(array)
            for index, row in enumerate(part.tolist())
        ]
    heat = np.abs(heat_map(array, 4, 48)) * (len(SHADES) - 1)
    return ["|" + "".join("!" if np.isnan(x) else SHADES[round(x)] for x in row) + "|" for row in heat.tolist()]


def _latex_heat(array: Array) -> str:
    def cell(x: float) -> str:
        pale = 1 - abs(x)
        colour = (0, 0, 0) if np.isnan(x) else (1, (1 + pale) / 2, pale) if x > 0 else (pale, (1 + 2 * pale) / 3, 1)
        return rf"\cell{{{','.join(f'{part:.2f}' for part in colour)}}}"

    rows = [rf"\hbox{{{''.join(map(cell, row))}}}" for row in heat_map(array, 8, 32).tolist()]
    return r"\fbox{\vbox{\offinterlineskip" + "%\n".join(rows) + "}}"
