"""A walkthrough as terminal text, Markdown and LaTeX."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.viz.arrays import heat_map, is_small, summary
from minigraph.viz.text import number_text
from minigraph.viz.walkthrough.notation import latex_matrix, latex_text
from minigraph.viz.walkthrough.steps import Step, large_arrays

PHASES = {"forward": "Forward pass", "backward": "Backward pass", "check": "Check"}
SHADES = " ░▒▓█"


def as_text(title: str, steps: Sequence[Step]) -> str:
    lines = [title]
    for heading, numbered in _by_phase(steps):
        lines += ["", heading, "-" * len(heading)]
        for number, step in numbered:
            lines.append(f"{number}. {step.title}")
            lines += [f"     {label:<12} {formula}" for label, formula in step.lines]
            for name, array in large_arrays(step).items():
                lines += [f"     {name}: {summary(array)}", *(f"       {row}" for row in _rows(array))]
            lines += [f"     {note}" for note in step.notes]
    return "\n".join(lines)


def as_markdown(title: str, steps: Sequence[Step]) -> str:
    """Formulas are in code blocks, where every viewer shows them and no name can be read as markup."""
    blocks = [f"# {_markdown(title)}"]
    for heading, numbered in _by_phase(steps):
        blocks.append(f"## {heading}")
        for number, step in numbered:
            lines = [f"{label:<12} {formula}" for label, formula in step.lines]
            for name, array in large_arrays(step).items():
                lines += ["", f"{name}: {summary(array)}", *_rows(array)]
            body = "\n".join(lines)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
            blocks += [f"### {number}. {_markdown(step.title)}", f"{fence}text\n{body}\n{fence}"]
            blocks += map(_markdown, step.notes)
    return "\n\n".join(blocks) + "\n"


def as_latex(title: str, steps: Sequence[Step]) -> str:
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{amsmath,color}",
        r"\setlength{\parindent}{0pt}",
        r"\newcommand{\formula}[2]{\par\smallskip\hangindent=7em\makebox[7em][l]{\itshape #1}$\displaystyle #2$\par}",
        r"\newcommand{\cell}[1]{\textcolor[rgb]{#1}{\rule{6pt}{6pt}}}",
    ]
    lines = [r"\begin{document}\raggedright", rf"{{\Large {latex_text(title)}\par}}"]
    for heading, numbered in _by_phase(steps):
        lines.append(rf"\section*{{{heading}}}")
        for number, step in numbered:
            lines.append(rf"\subsubsection*{{{number}. {latex_text(step.title)}}}")
            lines += [rf"\formula{{{label}}}{{{formula.latex}}}" for label, formula in step.lines]
            for name, array in large_arrays(step).items():
                lines.append(rf"\formula{{}}{{{name.latex}\colon\ \text{{{latex_text(summary(array))}}}}}")
                if array.size:
                    lines.append(rf"\formula{{}}{{{latex_matrix(array) if is_small(array) else _latex_heat(array)}}}")
            lines += [rf"\smallskip {latex_text(note)}\par" for note in step.notes]
    # pdfLaTeX stops at a letter that it has no font for, so it is told to print that letter's number.
    for code in sorted({ord(letter) for line in lines for letter in line if not letter.isascii()}):
        if code > 0xFF or not unicodedata.normalize("NFD", chr(code))[0].isascii():
            preamble.append(rf"\ifdefined\pdftexversion\DeclareUnicodeCharacter{{{code:04X}}}{{[U+{code:04X}]}}\fi")
    return "\n".join([*preamble, *lines, r"\end{document}", ""])


def _by_phase(steps: Sequence[Step]) -> Iterator[tuple[str, Iterator[tuple[int, Step]]]]:
    return itertools.groupby(enumerate(steps, 1), lambda numbered: PHASES[numbered[1].phase])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~$!]", lambda match: "\\" + match[0], text)


def _rows(array: Array) -> list[str]:
    """A small array whole, and a large one as shades: the darker, the further from 0."""
    if array.size == 0:
        return []
    if is_small(array):
        cells = [[number_text(x) for x in row] for row in array.reshape(-1, array.shape[-1]).tolist()]
        width = max(len(cell) for row in cells for cell in row)
        return ["  ".join(cell.rjust(width) for cell in row) for row in cells]
    heat = np.abs(heat_map(array, 4, 48)) * (len(SHADES) - 1)
    return ["|" + "".join("!" if np.isnan(x) else SHADES[round(x)] for x in row) + "|" for row in heat.tolist()]


def _latex_heat(array: Array) -> str:
    def cell(x: float) -> str:
        pale = 1 - abs(x)
        colour = (0, 0, 0) if np.isnan(x) else (1, (1 + pale) / 2, pale) if x > 0 else (pale, (1 + 2 * pale) / 3, 1)
        return rf"\cell{{{','.join(f'{part:.2f}' for part in colour)}}}"

    rows = [rf"\hbox{{{''.join(map(cell, row))}}}" for row in heat_map(array, 8, 32).tolist()]
    return r"\fbox{\vbox{\offinterlineskip" + "%\n".join(rows) + "}}"
