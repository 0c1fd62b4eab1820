"""Formulas, built in plain text, LaTeX and MathML at once."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from minigraph.graph.dtypes import Array
from minigraph.viz.tex import tex_text
from minigraph.viz.text import array_text, number_text

COMPARISON, SUM, PRODUCT, FRACTION, POWER, ATOM = range(6)  # how tightly a formula holds together
INLINE_ELEMENTS = 4  # a larger array stands in a formula by its shape

# A MathML element: its tag, then its children. The page makes elements of these, so a name is never read as markup.
# ("value", number, is_operand) is a gap, which the page fills with that array as it is now.
Math = tuple[Any, ...]

_SIGNS = {"−": "-", "·": r"\cdot", "@": r"\mathbin{@}", "≤": r"\le", "≥": r"\ge", "≠": r"\ne"}


class Formula(NamedTuple):
    text: str
    latex: str
    binding: int = ATOM
    math: Math = ()

    def __str__(self) -> str:
        return self.text

    def enclosed(self, binding: int) -> "Formula":
        """In parentheses, unless it binds at least this tightly."""
        shown = self if self.binding >= binding else between("(", self, ")")
        if self.math[0] == "value":  # an edit may make it negative, so the page decides
            return shown._replace(math=(*self.math[:2], binding > SUM))
        return shown


def between(left: str, a: Formula, right: str) -> Formula:
    math = ("mrow", ("mo", left), a.math, ("mo", right))
    return Formula(f"{left}{a.text}{right}", rf"\left{left}{a.latex}\right{right}", ATOM, math)


def symbol(name: str) -> Formula:
    """A name of the user's. It is quoted unless it is a plain word, so that "a+b" is not read as a sum."""
    if len(name) == 1 and name.isalpha():
        return Formula(name, name if name.isascii() else words(name).latex, ATOM, ("mi", name))
    if match := re.fullmatch(r"([A-Za-z](?=[0-9])|[A-Za-z]+(?=_))_?([0-9]+)", name):
        base = symbol(match[1])
        return Formula(name, f"{base.latex}_{{{match[2]}}}", ATOM, ("msub", base.math, ("mn", match[2])))
    return words(name if re.fullmatch(r"[^\W\d][\w./#]*", name) else f"‘{name}’")


def words(text: str) -> Formula:
    return Formula(text, rf"\text{{{tex_text(text)}}}", ATOM, ("mtext", text))


def number(value: float, digits: int = 4) -> Formula:
    text = number_text(value, digits)
    latex = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", text).replace("inf", r"\infty")
    latex = rf"\text{{{latex}}}" if latex in ("nan", "True", "False") else latex
    return Formula(text, latex, SUM if text.startswith("-") or "e+" in text or "e-" in text else ATOM, ("number", text))


def is_inline(array: Array) -> bool:
    return array.ndim <= 2 and 0 < array.size <= INLINE_ELEMENTS


def value_of(array: Array, digits: int = 4) -> Formula:
    if array.ndim == 0:
        return number(array.item(), digits)
    if is_inline(array):
        return words(array_text(array, digits))._replace(latex=latex_matrix(array, digits))
    sizes = [str(size) for size in array.shape]
    return words(f"⟨{'×'.join(sizes)}⟩")._replace(latex=r"\langle " + r"{\times}".join(sizes) + r"\rangle")


def latex_matrix(array: Array, digits: int) -> str:
    rows = [" & ".join(number(x, digits).latex for x in row) for row in array.reshape(-1, array.shape[-1]).tolist()]
    return r"\begin{bmatrix}" + r" \\ ".join(rows) + r"\end{bmatrix}"


def joined(parts: Sequence[Formula], sign: str, binding: int) -> Formula:
    """With a sign between each two."""
    before, latex = "" if sign == "," else " ", _SIGNS.get(sign, sign)
    math = [each for part in parts for each in (("mo", sign), part.math)][1:]
    texts, latexes = [x.text for x in parts], [x.latex for x in parts]
    return Formula(f"{before}{sign} ".join(texts), f"{before}{latex} ".join(latexes), binding, ("mrow", *math))


def infix(a: Formula, sign: str, binding: int, b: Formula) -> Formula:
    return joined([a.enclosed(binding), b.enclosed(binding + 1)], sign, binding)


def plus(a: Formula, b: Formula) -> Formula:
    if len(b.math) == 3 and b.math[1] == ("mo", "−"):  # a + (−b) is written a − b
        return minus(a, Formula(b.text[1:], b.latex[1:], PRODUCT, b.math[2]))
    return infix(a, "+", SUM, b)


def minus(a: Formula, b: Formula) -> Formula:
    return infix(a, "−", SUM, b)


def times(a: Formula, b: Formula) -> Formula:
    """a · (b · c) needs no parentheses, but a · (b @ c) does."""
    return joined([a.enclosed(PRODUCT), b.enclosed(PRODUCT + (" @ " in b.text))], "·", PRODUCT)


def over(a: Formula, b: Formula) -> Formula:
    text = f"{a.enclosed(POWER if a.binding == FRACTION else PRODUCT)} / {b.enclosed(POWER)}"
    if a.binding == FRACTION:  # a derivative over a line would be set too small
        return times(a, over(number(1), b))._replace(text=text)
    return Formula(text, rf"\frac{{{a.latex}}}{{{b.latex}}}", PRODUCT, ("mfrac", a.math, b.math))


def raised(a: Formula, exponent: Formula, text: str = "") -> Formula:
    """`text` is the exponent as plain text has it, such as ²."""
    a, text = a.enclosed(ATOM), text or f"^{exponent.enclosed(ATOM)}"
    return Formula(a.text + text, f"{a.latex}^{{{exponent.latex}}}", POWER, ("msup", a.math, exponent.math))


def squared(a: Formula) -> Formula:
    return raised(a, number(2), "²")


def transposed(a: Formula) -> Formula:
    return raised(a, Formula("T", r"\top", ATOM, ("mtext", "T")), "ᵀ")


def negated(a: Formula) -> Formula:
    a = a.enclosed(PRODUCT)
    return Formula(f"−{a.text}", f"-{a.latex}", SUM, ("mrow", ("mo", "−"), a.math))


def _followed(a: Formula, b: Formula) -> Formula:
    return Formula(a.text + b.text, a.latex + b.latex, ATOM, ("mrow", a.math, b.math))


def call(name: str, arguments: Sequence[Formula]) -> Formula:
    return applied(symbol(name) if len(name) == 1 else words(name), arguments)


def applied(function: Formula, arguments: Sequence[Formula]) -> Formula:
    return _followed(function, between("(", joined(arguments, ",", ATOM), ")"))


def indexed(a: Formula, entries: Sequence[Formula]) -> Formula:
    return _followed(a.enclosed(ATOM), between("[", joined(entries, ",", ATOM), "]"))


def exponential(a: Formula) -> Formula:
    return raised(symbol("e"), a)._replace(text=call("exp", [a]).text)


def root(a: Formula) -> Formula:
    return Formula(call("sqrt", [a]).text, rf"\sqrt{{{a.latex}}}", ATOM, ("msqrt", a.math))


def summed(a: Formula, along: str = "") -> Formula:
    """Σ, with what it runs along below it. Parentheses close it, so it binds like a call."""
    below, inside = words(along), between("(", a, ")")
    sign = Formula("", rf"\sum_{{{below.latex}}}", ATOM, ("munder", ("mo", "∑"), below.math))
    return _followed(sign, inside)._replace(text=call("sum", [a, *[below] * bool(along)]).text)


def labelled(a: Formula, label: Formula) -> Formula:
    """A term of a sum, with where it came from below it."""
    a = a.enclosed(PRODUCT)
    math = ("munder", ("munder", a.math, ("mo", "⏟")), label.math)
    return Formula(f"{a.text} [{label.text}]", rf"\underbrace{{{a.latex}}}_{{{label.latex}}}", ATOM, math)


def phrase(*parts: str | Formula) -> Formula:
    """Words and symbols in a row."""
    each = [words(x) if isinstance(x, str) else x for x in parts]
    math = ("mrow", *(x.math for x in each))
    return Formula("".join(x.text for x in each), "".join(x.latex for x in each), COMPARISON, math)


def together(items: Sequence[Formula]) -> Formula:
    """The results of one op: in parentheses, if there are several."""
    return items[0] if len(items) == 1 else between("(", joined(items, ",", ATOM), ")")


def derivative(a: Formula, by: Formula) -> Formula:
    a = a.enclosed(POWER)
    math = ("mfrac", *(("mrow", ("mi", "∂"), x.math) for x in (a, by)))
    return Formula(f"∂{a.text}/∂{by.text}", rf"\frac{{\partial {a.latex}}}{{\partial {by.latex}}}", FRACTION, math)


def dotted(a: Formula) -> Formula:
    """Newton's dot, for a tangent. It goes over the letter, and not over its subscript."""
    tag, *children = a.math
    base, after = (children[0], children[1:]) if tag == "msub" else (a.math, [])
    math: Math = ("mover", base, ("mo", "•"))  # a true accent is too faint to project
    head, bar, tail = a.latex.partition("_") if len(a.text.rstrip("0123456789_")) == 1 else (a.latex, "", "")
    text = unicodedata.normalize("NFC", f"{a.text[0]}\u0307{a.text[1:]}")
    return Formula(text, rf"\dot{{{head}}}{bar}{tail}", ATOM, ("msub", math, *after) if after else math)


def equation(*sides: Formula) -> Formula:
    """The sides joined by =, without any that repeats the one before."""
    kept = [side for side, before in zip(sides, (None, *sides)) if before is None or side.text != before.text]
    return joined(kept, "=", COMPARISON)
