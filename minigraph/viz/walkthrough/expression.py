"""A formula as a textbook prints it, parsed into nodes. It is never evaluated as Python.

formula = {name ["(" names ")"] "="} sum
sum     = product {("+" | "-") product}
product = signed {("*" | "/" | "@") signed | power}                  so 2x is a product
signed  = ("+" | "-") signed | power
power   = atom ["^" signed]
atom    = number | name | "(" sum ")" | "|" sum "|" | "√" signed | function ["^" number] arguments

Where readers would disagree, as on 1/2x, the formula is refused, and both readings are shown.
"""

import json
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, NoReturn

import numpy as np

from minigraph.graph.dtypes import FLOAT64, Array
from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op
from minigraph.ops import activations, arithmetic, elementwise, reductions, softmax, transcendental, trigonometry
from minigraph.ops.losses.regression import mse
from minigraph.runtime.executor import evaluate

MAX_LENGTH = 1000  # characters
MAX_DEPTH = 50  # of parentheses, calls, signs and powers

_UNARY = {
    activations: "elu gelu relu sigmoid silu softplus",
    arithmetic: "abs sign square",
    elementwise: "stop_gradient",
    reductions: "max mean min prod sum",
    softmax: "log_softmax logsumexp softmax",
    transcendental: "erf exp expm1 log log10 log1p log2 rsqrt sqrt tanh",
    trigonometry: "acos acosh asin asinh atan atanh cos cosh sin sinh tan",
}
_BINARY = arithmetic.maximum, arithmetic.minimum, activations.logaddexp, trigonometry.atan2, trigonometry.hypot, mse
FUNCTIONS: dict[str, tuple[Callable[..., Node], int]] = {
    **{name: (getattr(module, name), 1) for module, names in _UNARY.items() for name in names.split()},
    **{function.__name__: (function, 2) for function in _BINARY},
}
FUNCTIONS |= {
    "sec": (lambda x: 1 / trigonometry.cos(x), 1),
    "csc": (lambda x: 1 / trigonometry.sin(x), 1),
    "cot": (lambda x: 1 / trigonometry.tan(x), 1),
    "sech": (lambda x: 1 / trigonometry.cosh(x), 1),
    "coth": (lambda x: 1 / transcendental.tanh(x), 1),
    "pow": (operator.pow, 2),
}
_INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SYNONYMS = {"ln": "log", "log_e": "log", "log_2": "log2", "log_10": "log10", "sgn": "sign", "σ": "sigmoid"}
_SYNONYMS |= {prefix + name: f"a{name}" for name in _INVERTIBLE for prefix in ("arc", "ar")}
FUNCTIONS |= {name: FUNCTIONS[_SYNONYMS[name]] for name in ("ln", "arcsin", "arccos", "arctan")}
_CONSTANTS = {"e": math.e, "π": math.pi, "pi": math.pi, "Pi": math.pi, "PI": math.pi}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "@": operator.matmul}
_BRACKETS = {"(": ")", "[": "]", "{": "}", "|": "|", "‖": "‖"}
_SIGNS = {"-": "−–—‐‑‒", "*": "∗⊙", "·": "⋅∙•", "×": "✕⨯", "/": "÷∕⁄", "|": "∣", "‖": "∥", "=": "≔", "^": "ˆ"}
_PLAIN_SIGN = {sign: plain for plain, signs in _SIGNS.items() for sign in signs}
NAME = r"[^\W\d]\w*"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<word>{NAME})|\*\*|\S")
_LEFT_SIDE = re.compile(rf"(?:\s*({NAME})\s*(?:\([\w\s,;]*\)\s*)?:?=)*")


def parse(text: str, names: Mapping[str, Node]) -> Node:
    if len(text) > MAX_LENGTH:
        raise OptionError(f"an expression may have {MAX_LENGTH} characters, but this one has {len(text)}")
    return _Parser(text, names, any(node.dtype == FLOAT64 for node in names.values())).formula()


def parse_value(assignment: str) -> tuple[str, Array]:
    """From "x=2", "x=π/2" or "x=[[1, 2], [3, 4]]"."""
    name, _, text = (part.strip() for part in assignment.partition("="))
    problem = OptionError(f"expected a value such as x=2 or x=[1,2], in finite numbers, but got {assignment!r:.80}")
    if not re.fullmatch(NAME, _plain(name)[0]) or "=" in text:
        raise problem
    if len(text) > MAX_LENGTH or text.count("[") > 4 * MAX_DEPTH:
        raise problem
    try:  # the JSON parser reads the brackets, and refuses what is not finite
        spelled = re.sub(r"[^\s\[\],][^\[\],]*", lambda match: repr(_number(match[0])), text)
        value = np.array(json.loads(spelled), np.float64)
    except ValueError:
        raise problem from None
    return name, value


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float(evaluate(_Parser(text, {}, in_float64=True).formula()))


def _plain(text: str) -> tuple[str, list[int]]:
    """The text as it would be typed, with x^(2) for x² and x_1 for x₁. And where each character of that came from."""
    text = re.sub(r"_\{(\w+)\}", "\u200b\u200b_\\1", text)  # as long as before, so that places stay right
    kinds = ["", *(unicodedata.decomposition(character).partition(">")[0] for character in text), ""]
    parts: list[str] = []
    for before, kind, after, character in zip(kinds, kinds[1:], kinds[2:], text):
        part = "".join(_PLAIN_SIGN.get(x, x) for x in unicodedata.normalize("NFKC", character))
        if kind == "<super":
            part = "^(" * (before != kind) + part + ")" * (after != kind)
        elif kind == "<sub":
            part = "_" * (before != kind) + part
        elif kind == "<fraction":
            part = f" ({part})" if not parts or not parts[-1].isdigit() else character  # 1½ is no product
        elif unicodedata.category(character) == "Cf":  # invisible, and pasted along with typeset formulas
            part = " " * (character == "\N{INVISIBLE TIMES}")
        parts.append(part)
    return "".join(parts), [*(place for place, part in enumerate(parts) for _ in part), len(text)]


class _Token(NamedTuple):
    kind: str  # "number", "name", "constant", "function", "unknown" or "sign"
    text: str
    start: int
    end: int


class _Words:
    """What the letters of a formula mean. A word that is nothing itself may be several things, as `wx` or `sinx`."""

    def __init__(self, names: Mapping[str, Node]) -> None:
        spelled = {_plain(name)[0]: node for name, node in names.items()}
        loose = [name.replace("_", "") for name in spelled]  # x₁, x_1 and x1 are one name, unless two have values
        self.loose = {name: node for name, node in zip(loose, spelled.values()) if loose.count(name) == 1}
        self.spelled, self.longest = spelled, 2 * max([8, *map(len, spelled)])

    def node(self, word: str) -> Node | None:
        return self.spelled[word] if word in self.spelled else self.loose.get(word.replace("_", ""))

    def kind(self, word: str, is_called: bool = False) -> str | None:
        """A name with a value wins over all else, but for a call such as `max(x)`."""
        if self.node(word) is not None and not (is_called and word in FUNCTIONS):
            return "name"
        if word in _CONSTANTS:
            return "constant"
        known = word == "σ" or (word.isascii() and _SYNONYMS.get(word.lower(), word.lower()) in FUNCTIONS)
        return "function" if known or re.fullmatch(r"log_[0-9]{1,9}", word) else None

    def readings(self, word: str, follows: str) -> list[list[tuple[str, str]]]:
        """Up to two ways to cut a word into pieces, each with its kind."""
        if kind := self.kind(word, follows == "("):
            return [[(kind, word)]]
        found: list[list[list[tuple[str, str]]]] = [[[]], *([] for _ in word)]  # for each start of the word
        for end in range(1, len(word) + 1):
            for start in range(max(0, end - self.longest), end):
                piece, rest = word[start:end], word[end:] + follows
                if not found[start] or "_" in (piece[0], piece[-1]) or re.fullmatch(r"\d\d", word[end - 1 : end + 1]):
                    continue
                kind = "number" if re.fullmatch("[0-9]+", piece) else self.kind(piece)
                if kind is None or (kind == "constant" and piece == "e" and rest[:1] != "^"):  # `ex` may have been eˣ
                    continue
                for before in found[start]:
                    if kind != "number" or before[-1][0] == "function":  # and `x2` may have been x²
                        found[end] = [*found[end], [*before, (kind, piece)]][:2]
        return found[-1]


class _Parser:
    def __init__(self, text: str, names: Mapping[str, Node], in_float64: bool) -> None:
        self.text, self.places = _plain(text)
        self.words, self.dtype = _Words(names), FLOAT64 if in_float64 else None
        left = _LEFT_SIDE.match(self.text)
        assert left is not None
        self.title: str | None = left[1]
        self.at = self.depth = 0
        self.closers = [""]  # what ends each open bracket. It tells a closing bar from an opening one.
        self.transposed: set[Node] = set()
        self.tokens = list(self.cut(left.end()))

    def cut(self, start: int) -> Iterator[_Token]:
        end = len(re.sub(r"[.,;]?\s*$", "", self.text, count=1))  # a formula may end a sentence
        for match in _TOKEN.finditer(self.text, start, end):
            if match.lastgroup != "word":
                yield _Token(match.lastgroup or "sign", "^" if match[0] == "**" else match[0], *match.span())
                continue
            follows = self.text[match.end() :].lstrip().replace("**", "^")[:1]
            readings = self.words.readings(match[0], follows) or [[("unknown", match[0])]]
            if len(readings) > 1:
                spaced = (" ".join(piece for _, piece in reading) for reading in readings)
                self.refuse(*(self.text[: match.start()] + each + self.text[match.end() :] for each in spaced))
            place = match.start()
            for kind, piece in readings[0]:
                yield _Token(kind, piece, place, place := place + len(piece))
        yield _Token("sign", "", len(self.text), len(self.text))

    def formula(self) -> Node:
        node = self.sum()
        if self.next.text == "=":
            self.fail("only a name such as y or f(x) may stand to the left of '='")
        self.expect("")
        if self.title and isinstance(node, Op) and not self.is_given(self.title):
            node.name = self.title
        return node

    def sum(self) -> Node:
        node = self.product()
        while sign := self.take("+", "-"):
            node = _OPERATORS[sign](node, self.product())
        return node

    def product(self) -> Node:
        first, node = self.next.start, self.signed()
        while True:
            between = self.last.end
            if sign := self.take("*", "/", "@"):
                start, node = self.next.start, _OPERATORS[sign](node, self.signed())
                if sign == "/" and self.at_factor():
                    self.either(first, start)
            elif sign := self.take("·", "×"):
                node = self.times(node, between, self.signed)
            elif self.at_factor():
                node = self.times(node, between, self.power)
            else:
                return node

    def times(self, left: Node, between: int, read: Callable[[], Node]) -> Node:
        """A product without `*`. Of two arrays, a textbook may mean the matrix product by it."""
        start, right = self.next.start, read()
        if not left.ndim or not right.ndim:
            return left * right
        if left in self.transposed or right in self.transposed:
            return left @ right
        self.refuse(*(self.text[:between] + sign + self.text[start:] for sign in "@*"))

    def signed(self) -> Node:
        if sign := self.take("+", "-"):
            node = self.nested(self.signed)
            return node if sign == "+" else -node
        return self.power()

    def power(self) -> Node:
        first = self.next
        if self.at_exponential():
            self.at += 2
            return transcendental.exp(self.exponent(first.start))
        node = self.atom()
        if not self.take("^"):
            return node
        mark = re.match(r"[({]T[)}]|T\b", self.text[self.next.start :])
        if mark is None or self.is_given("T"):
            return node ** self.exponent(first.start)
        self.at += len(mark[0])
        self.transposed.add(node := node.T)
        return node

    def exponent(self, first: int) -> Node:
        start, node = self.next.start, self.nested(self.signed)
        if self.at_factor() and self.next.start == self.last.end and self.last.text not in ")]}":
            self.either(first, start)
        return node

    def atom(self) -> Node:
        token = self.next
        if token.kind == "unknown":
            self.fail(self.about_unknown())
        if token.kind == "sign" and token.text not in [*_BRACKETS, "√"]:
            self.fail("expected a number, a name or '('")
        if token.kind == "number" and not math.isfinite(float(token.text)):
            self.fail("this number is too large")
        self.at += 1
        if token.kind in ("number", "constant"):
            return constant(_CONSTANTS.get(token.text) or float(token.text), self.dtype)
        if token.kind == "name":
            node = self.words.node(token.text)
            assert node is not None
            return node
        if token.kind == "function":
            return self.call(token)
        if token.text == "√":
            start, node = self.next.start, self.nested(self.atom if self.next.text in _BRACKETS else self.signed)
            if self.at_factor() and self.last.text not in ")]}|" and self.next.text != "√":
                self.either(token.start, start)
            return transcendental.sqrt(node)
        (node,) = self.enclosed(token.text)
        if token.text == "|" and node.ndim and re.fullmatch(r"\|\|[^|]*\|\|", self.text[token.start : self.last.end]):
            self.fail("for the norm write ‖x‖ or sqrt(sum(x^2)), and for each element's size |x|", token)
        if token.text == "‖":
            return transcendental.sqrt(arithmetic.square(node).sum())
        return abs(node) if token.text == "|" else node

    def enclosed(self, opener: str, least: int = 1, most: int = 1) -> list[Node]:
        self.closers.append(_BRACKETS[opener])
        nodes = [self.nested(self.sum)]
        while len(nodes) < least or (len(nodes) < most and self.next.text == ","):
            self.expect(",")
            nodes.append(self.nested(self.sum))
        self.expect(self.closers.pop())
        return nodes

    def call(self, token: _Token) -> Node:
        name = _SYNONYMS.get(token.text.lower(), token.text.lower())
        exponent = self.whole_number() if self.take("^") else None  # as in sin²x
        if exponent == -1:
            if name not in _INVERTIBLE:
                self.fail(f"this may be the inverse function, or 1/{token.text}(…): write out which", token)
            name, exponent = f"a{name}", None
        function, count = FUNCTIONS.get(name, FUNCTIONS["log"])
        if count == 2 and self.next.text != "(":
            self.expect("(")
        if opener := self.take("(", "[", "{"):
            arguments = self.enclosed(opener, count, 2 if name in ("max", "min") else count)
        else:
            arguments = [self.nested(lambda: self.bare_argument(token.start))]
        node = (FUNCTIONS[f"{name}imum"][0] if len(arguments) > count else function)(*arguments)
        if name not in FUNCTIONS:  # as log₃
            node = node / transcendental.log(constant(float(name.removeprefix("log_")), self.dtype))
        return node if exponent is None else node ** constant(float(exponent), self.dtype)

    def whole_number(self) -> int:
        opener, sign = self.take("(", "{"), self.take("-")
        if not re.fullmatch("[0-9]{1,9}", self.next.text):
            self.fail("expected a whole number, as in sin^2(x)")
        number = int(sign + self.take(self.next.text))
        if opener:
            self.expect(_BRACKETS[opener])
        return number

    def bare_argument(self, first: int) -> Node:
        """In `sin 2x cos x`, an argument goes on up to the next function."""
        if self.next.text in ("+", "-", ""):
            self.fail("expected the function's argument, in parentheses")
        start, node = self.next.start, self.power()
        while self.next.kind in ("name", "constant") and not self.at_exponential():
            node = self.times(node, self.last.end, self.power)
        goes_on = self.next.text in ("*", "·", "×", "/", "@") and self.tokens[self.at + 1].kind != "function"
        if goes_on or (self.at_factor() and self.next.kind != "function"):
            self.either(first, start)
        return node

    def about_unknown(self) -> str:
        word = self.next.text
        if self.tokens[self.at + 1].text == "(":
            return f"the functions are {', '.join(sorted(FUNCTIONS))}"
        advice = f"give this name a value, as in {word}=2"
        if (parts := re.fullmatch(r"(.*?)([0-9]+)", word)) and self.words.kind(parts[1]) in ("name", "constant"):
            return f"{advice}, or write {parts[1]}^{parts[2]} or {parts[1]}*{parts[2]}"
        if word[0] == "e" and self.is_given(word[1:]):
            return f"{advice}, or write e^{word[1:]} or e*{word[1:]}"
        return f"{advice}. It is not the same as {word.swapcase()}" if self.is_given(word.swapcase()) else advice

    def is_given(self, word: str) -> bool:
        return self.words.node(word) is not None

    def at_exponential(self) -> bool:
        return self.next[:2] == ("constant", "e") and self.tokens[self.at + 1].text == "^"

    def at_factor(self) -> bool:
        """Whether a further factor follows, without a sign. A number is none: `2 3` and `x 2` are slips."""
        if self.next.kind != "sign":
            return self.next.kind != "number"
        if self.next.text == "[" and self.last.kind == "name" and self.last.end == self.next.start:
            self.fail("a formula cannot pick an element: give it a name of its own, such as x1")
        return self.next.text in [*_BRACKETS, "√"] and self.next.text != self.closers[-1]

    def either(self, first: int, start: int) -> NoReturn:
        """Refuse, since the next factor may belong to the operand that began at `start`, or to all since `first`."""
        text, middle = self.text, self.last.end
        self.take("*", "·", "×", "/", "@")
        self.nested(self.signed)
        while self.at_factor():
            self.nested(self.power)
        self.refuse(
            f"{text[:start].rstrip()}({text[start : self.last.end]}){text[self.last.end :]}",
            f"{text[:first]}({text[first:middle]}){text[middle:]}",
        )

    def refuse(self, *readings: str) -> NoReturn:
        raise OptionError(f"this can be read in two ways: write {readings[0].strip()} or {readings[1].strip()}")

    def nested(self, read: Callable[[], Node]) -> Node:
        if self.depth == MAX_DEPTH:
            self.fail(f"an expression may nest {MAX_DEPTH} deep, but this one goes deeper")
        self.depth += 1
        node = read()
        self.depth -= 1
        return node

    @property
    def next(self) -> _Token:
        return self.tokens[self.at]

    @property
    def last(self) -> _Token:
        return self.tokens[self.at - 1]

    def take(self, *choices: str) -> str:
        text = self.next.text
        self.at += text in choices
        return text if text in choices else ""

    def expect(self, text: str) -> None:
        if self.next.text != text:
            self.fail(f"expected {text!r}" if text else "expected an operator")
        self.at += 1

    def fail(self, message: str, token: _Token | None = None) -> NoReturn:
        _, text, start, _ = token or self.next
        raise OptionError(f"at {f'{text!r} (character {self.places[start] + 1})' if text else 'the end'}: {message}")
