"""Formulas, built in plain text and in LaTeX at once."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from minigraph.graph.dtypes import Array
from minigraph.viz.text import array_text, number_text

COMPARISON, SUM, PRODUCT, FRACTION, POWER, ATOM = range(6)  # how tightly a formula holds together
INLINE_ELEMENTS = 4  # a larger array stands in a formula by its shape


class Formula(NamedTuple):
    text: str
    latex: str
    binding: int = ATOM

    def __str__(self) -> str:
        return self.text

    def enclosed(self, binding: int) -> "Formula":
        """In parentheses, unless it binds at least this tightly."""
        return self if self.binding >= binding else Formula(f"({self.text})", rf"\left({self.latex}\right)")


def symbol(name: str) -> Formula:
    """A name of the user's. It is quoted unless it is a plain word, so that "a+b" is not read as a sum."""
    if match := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return Formula(name, f"{match[1]}_{{{match[2]}}}" if match[2] else name)
    return words(name if re.fullmatch(r"[^\W\d][\w./#]*", name) else f"‘{name}’")


def words(text: str) -> Formula:
    return Formula(text, rf"\text{{{latex_text(text)}}}")


def number(value: float) -> Formula:
    text = number_text(value)
    latex = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", text).replace("inf", r"\infty")
    latex = rf"\text{{{latex}}}" if latex in ("nan", "True", "False") else latex
    return Formula(text, latex, SUM if text.startswith("-") or "e+" in text or "e-" in text else ATOM)


def value_of(array: Array) -> Formula:
    if array.ndim == 0:
        return number(array.item())
    if array.ndim > 2 or not 0 < array.size <= INLINE_ELEMENTS:
        sizes = [str(size) for size in array.shape]
        return Formula(f"⟨{'×'.join(sizes)}⟩", r"\langle " + r"{\times}".join(sizes) + r"\rangle")
    return Formula(array_text(array), latex_matrix(array))


def latex_matrix(array: Array) -> str:
    rows = [" & ".join(number(x).latex for x in row) for row in array.reshape(-1, array.shape[-1]).tolist()]
    return r"\begin{bmatrix}" + r" \\ ".join(rows) + r"\end{bmatrix}"


def infix(a: Formula, text: str, latex: str, binding: int, b: Formula) -> Formula:
    a, b = a.enclosed(binding), b.enclosed(binding + 1)
    return Formula(f"{a.text} {text} {b.text}", f"{a.latex} {latex} {b.latex}", binding)


def plus(a: Formula, b: Formula) -> Formula:
    return infix(a, "+", "+", SUM, b)


def times(a: Formula, b: Formula) -> Formula:
    return infix(a, "·", r"\cdot", PRODUCT, b)


def over(a: Formula, b: Formula) -> Formula:
    above = a.enclosed(POWER if a.binding == FRACTION else PRODUCT)
    return Formula(f"{above} / {b.enclosed(POWER)}", rf"\frac{{{a.latex}}}{{{b.latex}}}", PRODUCT)


def raised(a: Formula, text: str, latex: str) -> Formula:
    a = a.enclosed(ATOM)
    return Formula(a.text + text, f"{a.latex}^{{{latex}}}", POWER)


def negated(a: Formula) -> Formula:
    a = a.enclosed(PRODUCT)
    return Formula(f"−{a.text}", f"-{a.latex}", SUM)


def call(name: str, arguments: Sequence[Formula]) -> Formula:
    text, latex = (", ".join(parts) for parts in ([x.text for x in arguments], [x.latex for x in arguments]))
    return Formula(f"{name}({text})", rf"{words(name).latex}\left({latex}\right)")


def together(items: Sequence[Formula]) -> Formula:
    """The results of one op: in parentheses, if there are several."""
    return items[0] if len(items) == 1 else call("", items)


def derivative(a: Formula, by: Formula) -> Formula:
    a = a.enclosed(POWER)
    return Formula(f"∂{a.text}/∂{by.text}", rf"\frac{{\partial {a.latex}}}{{\partial {by.latex}}}", FRACTION)


def equation(*sides: Formula) -> Formula:
    """The sides joined by =, without any that repeats the one before."""
    kept = [side for side, before in zip(sides, (None, *sides)) if before is None or side.text != before.text]
    return Formula(" = ".join(side.text for side in kept), " = ".join(side.latex for side in kept), COMPARISON)


_IN_MATH = {
    "−": "-", "·": r"\cdot", "×": r"\times", "∂": r"\partial", "Σ": r"\sum", "²": "^2", "ₜ": "_t",
    "‖": r"\|", "…": r"\ldots", "→": r"\rightarrow", "←": r"\leftarrow", "<": "<", ">": ">", "|": "|",
    "\\": r"\backslash", "~": r"\sim", "^": r"\hat{\ }", "{": r"\{", "}": r"\}", "_": r"\_", "#": r"\#", "%": r"\%",
    "&": r"\&", "$": r"\$", "`": r"\grave{\ }", "‘": r"\lq", "’": "'",
}  # fmt: skip
_GREEK = "alpha beta gamma delta epsilon zeta eta theta lambda mu nu xi pi rho sigma tau phi chi psi omega"
_IN_MATH |= {letter: f"\\{name}" for letter, name in zip("αβγδεζηθλμνξπρστφχψω", _GREEK.split())}


def latex_text(text: str) -> str:
    """Text that stays text. Signs are set in math mode, where the standard fonts have them."""
    escaped = (f"${{{_IN_MATH[c]}}}$" if c in _IN_MATH else c for c in unicodedata.normalize("NFC", text))
    return "".join(escaped).replace("}$${", "}{")
