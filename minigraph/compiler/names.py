"""Making generated code read as if a person had written it: names, longer expressions, and a header.

No name that a user chose reaches the code. It would have to be made safe, and equal layers would get different kernels.
"""

import re
import textwrap
import unicodedata
from collections import Counter

from minigraph.compiler.kernel import Kernel, Value
from minigraph.compiler.layouts import base_of
from minigraph.graph.dtypes import BOOL, FLOAT32, FLOAT64
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op, snake_case, users_node
from minigraph.graph.variable import Variable
from minigraph.ops.checks import Check
from minigraph.ops.composite import Derivative
from minigraph.ops.losses.base import Loss
from minigraph.ops.matmul import Matmul

# The formulas that may stand inside another: how tightly each binds, and a name for its value where it needs one.
_OPERATORS = {
    "-x": (5, "negated"),
    **{"x * y": (4, "product"), "x * x": (4, "squared"), "x / y": (4, "quotient")},
    **{"x + y": (3, "sum"), "x - y": (3, "difference")},
    **{"x < y": (2, "is_below"), "x <= y": (2, "is_at_most"), "x == y": (2, "is_equal")},
    **{"x > y": (2, "is_above"), "x >= y": (2, "is_at_least"), "x != y": (2, "differs")},
    **{"x & y": (1, "both"), "x | y": (1, "either"), "x ^ 1": (1, "is_not")},
    "x ? y : z": (0, "chosen"),
}
_LONGEST_PART = 48  # characters of an expression that stands inside another
_OPERAND = re.compile(r"\b[xyzw]\b")
_IN_ASCII = str.maketrans({"−": "-", "·": "*", "²": "^2", "Σ": "sum", "‖": "||", "α": "alpha_"})


def name_values(kernel: Kernel) -> None:
    """Give each value its name and code, and each array its name. What is simple and used once needs no variable."""
    taken: set[str] = set()

    def unique(name: str) -> str:
        numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
        taken.add(name := next(x for x in numbered if x not in taken) if name in taken else name)
        return name

    uses = Counter(output.value for output in kernel.outputs)
    user: dict[Value, Value] = {}
    for value in kernel.values:
        for letter, argument in zip("xyzw", value.arguments):
            uses[argument] += _OPERAND.findall(value.text).count(letter) if value.kind == "formula" else 1
            user[argument] = value
    for value in kernel.values:
        value.code = _code(value)
        value.is_inline = _is_literal(value) or (uses[value] == 1 and value in user and _fits_in(value, user[value]))
        if value.is_inline:
            value.name = value.code if re.fullmatch(r"[\w.]+", value.code) else f"({value.code})"
        else:
            value.name = unique(_role(value))

    read = {(x.access.buffer, x.access.offset): x for x in kernel.values if x.access and x.access.buffer}
    written = {(x.access.buffer, x.access.offset): x for x in kernel.outputs if x.access and x.access.buffer}
    for buffer, offset in read | written:
        end = "_out" if (buffer, offset) not in read else "_at" if (buffer, offset) in written else "_in"
        kernel.arrays[buffer, offset] = unique(_stored_role(buffer.node) + end)


def _is_literal(value: Value) -> bool:
    return value.kind == "formula" and not value.arguments and value.size is None


def _fits_in(value: Value, user: Value) -> bool:
    """Whether the expression has the value's type without a declaration, and would be computed no more often."""
    if value.kind != "formula" or user.kind != "formula" or value.text not in _OPERATORS or value.node is None:
        return False
    operands = value.arguments[1:] if "?" in value.text else value.arguments
    is_typed = value.dtype in (FLOAT32, FLOAT64) and all(x.dtype == value.dtype for x in operands)
    is_truth = value.dtype == BOOL and _OPERATORS[value.text][0] in (1, 2)
    is_beside = (value.level, value.passes_before) == (user.level, user.passes_before)
    is_minor = value.is_cheap and not value.node._role and len(value.code) <= _LONGEST_PART
    return (is_typed or is_truth) and is_beside and is_minor


def _code(value: Value) -> str:
    def operand(letter: re.Match[str]) -> str:
        x = dict(zip("xyzw", value.arguments)).get(letter[0])
        if x is None or not x.is_inline:
            return letter[0] if x is None else x.name
        outer, inner = _OPERATORS.get(value.text, (9,))[0], _OPERATORS.get(x.text, (5,))[0]
        is_left_of_equal = letter[0] == "x" and inner == outer and outer in (3, 4)
        is_bare = (inner > outer != 1) or is_left_of_equal or re.fullmatch(r"mg_\w+\(x\)", value.text)
        return x.code if is_bare else x.name

    return _OPERAND.sub(operand, value.text)


def _role(value: Value) -> str:
    node = value.node
    if value.kind == "load" and value.access is not None:
        if value.access.buffer is None:
            return "position"
        return node._role if node is not None and node._role else _stored_role(value.access.buffer.node)
    if node is not None and node._role:
        return node._role
    if value.kind == "reduce":
        return "row_" + value.text.replace("fmax", "max")
    if value.size is not None:
        return "size"
    if isinstance(node, Check):
        return "is_valid"
    first = value.arguments[0]
    of = "value" if first.is_inline or len(first.name) > 16 else first.name
    if value.text == "x":
        return f"{of}_as_{value.dtype.name}"
    if value.text == "x ? y : z" and _is_literal(value.arguments[2]) and not value.arguments[1].is_inline:
        kept = value.arguments[1].name
        return kept.replace("masked_", "picked_") if kept.startswith("masked_") else f"masked_{kept}"[:32]
    if call := re.fullmatch(r"mg_([a-z0-9]+)\w*\(x\)", value.text):
        return f"{call[1]}_{of}"
    return _OPERATORS[value.text][1] if value.text in _OPERATORS else f"{_kind(node)}_value"


def _stored_role(node: Node) -> str:
    """For an array in memory."""
    node = base_of(node)
    if node._role:
        return node._role
    if isinstance(node, (Variable, Constant)):
        return "variable" if isinstance(node, Variable) else "table"
    if node.dtype == BOOL:
        return "condition"
    if node.forward_node is not None:
        return "grad"
    return "product" if isinstance(node, Matmul) else "value" if isinstance(node, Op) else "input"


def _kind(node: Node | None) -> str:
    """The name of a node's class, in letters that any compiler takes."""
    name = re.sub(r"[^a-z0-9]+", "_", snake_case(type(node).__name__)).strip("_")[:40]
    return name if name[:1].isalpha() else "op"


def header(kernel: Kernel) -> tuple[str, str]:
    """A name for the kernel's function, and a comment that says what it computes."""
    kinds: dict[str, None] = {}
    formulas: dict[str, str] = {}
    for node in map(users_node, kernel.nodes):
        op = node.op if isinstance(node, Derivative) else node
        kinds[_kind(op) + "_gradient" * isinstance(node, Derivative)] = None
        if isinstance(op, Loss):
            formulas[_kind(op)] = str(op.formula)
    gives = [x.removesuffix("_out") for x in kernel.arrays.values() if "_out" in x]
    lines = [f"Of {', '.join(kinds)}" + (f": {', '.join(gives)}." if gives and formulas else ".")]
    lines += [f"term = {formula}" for formula in formulas.values()]
    comment = "".join(f"// {part}\n" for line in lines for part in textwrap.wrap(_plain(line), 116))
    return next(iter(formulas), next(reversed(kinds))), comment


def _plain(text: str) -> str:
    """With nothing in it that could end a comment, or carry it on into the next line."""
    text = unicodedata.normalize("NFKD", text.translate(_IN_ASCII))
    return re.sub(r"[^\w ()\[\]+\-*/^|.,=<>:]+", " ", text, flags=re.ASCII)
