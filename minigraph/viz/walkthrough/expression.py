"""Arithmetic from the command line, parsed into nodes. It is never evaluated as Python.

sum     = product {("+" | "-") product}
product = signed {("*" | "/" | "@") signed}
signed  = ("+" | "-") signed | atom [("**" | "^") signed]
atom    = number | name | name "(" sum {"," sum} ")" | "(" sum ")"
"""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import NoReturn

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.ops import activations, arithmetic, elementwise, reductions, softmax, transcendental, trigonometry
from minigraph.ops.losses.regression import mse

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
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "@": operator.matmul}
NAME = r"[^\W\d]\w*"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"{_NUMBER}|{NAME}|\*\*|\S")


def parse(text: str, names: Mapping[str, Node]) -> Node:
    if len(text) > MAX_LENGTH:
        raise OptionError(f"an expression may have {MAX_LENGTH} characters, but this one has {len(text)}")
    parser = _Parser(text, names)
    node = parser.sum()
    parser.expect("")
    return node


def parse_value(assignment: str) -> tuple[str, Array]:
    """From "x=2" or "x=[[1, 2], [3, 4]]"."""
    name, _, text = (part.strip() for part in assignment.partition("="))
    problem = OptionError(f"expected a value such as x=2 or x=[1,2], in finite numbers, but got {assignment!r:.80}")
    if not re.fullmatch(NAME, name) or len(text) > MAX_LENGTH or text.count("[") > 4 * MAX_DEPTH:
        raise problem
    try:  # each number is read by float, which takes "+1" and ".5" too, and the brackets by the JSON parser
        spelled = re.sub(r"[^\s\[\],]+", lambda match: repr(float(match[0])), text)
        value = np.array(json.loads(spelled), np.float64)
    except ValueError:
        raise problem from None
    return name, value


class _Parser:
    def __init__(self, text: str, names: Mapping[str, Node]) -> None:
        self.names = names
        self.tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text)] + [("", len(text))]
        self.at = self.depth = 0

    def sum(self) -> Node:
        node = self.product()
        while sign := self.take("+", "-"):
            node = _OPERATORS[sign](node, self.product())
        return node

    def product(self) -> Node:
        node = self.signed()
        while sign := self.take("*", "/", "@"):
            node = _OPERATORS[sign](node, self.signed())
        return node

    def signed(self) -> Node:
        if self.depth > MAX_DEPTH:
            self.fail(f"an expression may nest {MAX_DEPTH} deep, but this one goes deeper")
        self.depth += 1
        if sign := self.take("+", "-"):
            node = self.signed() if sign == "+" else -self.signed()
        else:
            node = self.atom()
            if self.take("**", "^"):
                node = node ** self.signed()
        self.depth -= 1
        return node

    def atom(self) -> Node:
        token = self.tokens[self.at][0]
        if self.take("("):
            node = self.sum()
            self.expect(")")
            return node
        if re.fullmatch(_NUMBER, token):
            if not math.isfinite(float(token)):
                self.fail("this number is too large")
            return constant(float(self.take(token)))
        if not re.fullmatch(NAME, token):
            self.fail("expected a number, a name or '('")
        if self.tokens[self.at + 1][0] == "(":
            return self.call(token)
        if token not in self.names:
            self.fail(f"give this name a value, as in {token}=2")
        return self.names[self.take(token)]

    def call(self, name: str) -> Node:
        if name not in FUNCTIONS:
            self.fail(f"the functions are {', '.join(sorted(FUNCTIONS))}")
        function, count = FUNCTIONS[name]
        self.at += 2
        arguments = [self.sum()]
        while len(arguments) < count:
            self.expect(",")
            arguments.append(self.sum())
        self.expect(")")
        return function(*arguments)

    def take(self, *choices: str) -> str:
        token = self.tokens[self.at][0]
        self.at += token in choices
        return token if token in choices else ""

    def expect(self, token: str) -> None:
        if self.tokens[self.at][0] != token:
            self.fail(f"expected {token!r}" if token else "expected an operator")
        self.at += 1

    def fail(self, message: str) -> NoReturn:
        token, place = self.tokens[self.at]
        raise OptionError(f"at {f'{token!r} (character {place + 1})' if token else 'the end'}: {message}")
