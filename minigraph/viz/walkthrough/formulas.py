"""Reading a formula off the nodes of a graph. No rule is written here, only how each op is spelled."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from minigraph.compiler.simplify import simplify
from minigraph.graph.dtypes import is_float
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import Constant, Placeholder, constant, literal
from minigraph.graph.node import Node, Op, settings_of
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops import arithmetic, logic
from minigraph.ops.activations import Logaddexp, Sigmoid
from minigraph.ops.broadcast import Broadcast, Fill, Unbroadcast
from minigraph.ops.composite import Derivative, Gradient
from minigraph.ops.control.loop import Positions
from minigraph.ops.convolutions import Filtering
from minigraph.ops.einsum import Einsum, Tensordot
from minigraph.ops.elementwise import Cast, Elementwise, Identity
from minigraph.ops.indexing import Index, SliceBySizes
from minigraph.ops.losses.base import Loss
from minigraph.ops.matmul import Matmul
from minigraph.ops.random import Draw
from minigraph.ops.reductions import Reduce, Sum
from minigraph.ops.size import Size
from minigraph.ops.softmax import SoftmaxGradient
from minigraph.ops.transcendental import Exp, Log, Power, Sqrt, TanhSlope
from minigraph.ops.trigonometry import Atan2, Hypot
from minigraph.ops.updates import Places
from minigraph.ops.views import Reshaping, Transpose
from minigraph.transforms.contributions import Selected
from minigraph.transforms.expansion import expand
from minigraph.viz.pictures.labels import has_own_name, op_name, settings_text, title_of
from minigraph.viz.pictures.public import public_settings
from minigraph.viz.text import printable, shape_text
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.glossary import loss_term
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.values import Values

SPELLED_OUT_OPS = 10
LONGEST = 90  # characters; a longer part of a formula gets a name and a line of its own

_INFIX: dict[type, tuple[str, int]] = {
    Matmul: ("@", n.PRODUCT),
    logic.Less: ("<", n.COMPARISON),
    logic.LessEqual: ("≤", n.COMPARISON),
    logic.Greater: (">", n.COMPARISON),
    logic.GreaterEqual: ("≥", n.COMPARISON),
    logic.Equal: ("==", n.COMPARISON),
    logic.NotEqual: ("≠", n.COMPARISON),
}
_OTHERS: dict[type, Callable[..., Formula]] = {
    arithmetic.Add: n.plus,
    arithmetic.Subtract: n.minus,
    arithmetic.Multiply: n.times,
    arithmetic.MultiplyOrZero: n.times,
    arithmetic.Divide: n.over,
    arithmetic.Negative: n.negated,
    arithmetic.Square: n.squared,
    Power: n.raised,
    Exp: n.exponential,
    Sqrt: n.root,
    Log: lambda x: n.call("ln", [x]),
    Sigmoid: lambda x: n.call("σ", [x]),
    arithmetic.Abs: lambda x: n.between("|", x, "|"),
    Identity: lambda x: x,
    TanhSlope: lambda x: n.minus(n.number(1), n.squared(n.call("tanh", [x]))),
}
_FAMILIAR = (Elementwise, Reduce, Matmul, Broadcast, Reshaping, Transpose)
_SHOWN_SETTINGS = ("axis", "axes", "stride", "padding", "rate", "causal")


def name_nodes(nodes: Sequence[Node], output: Node | None = None) -> dict[Node, Formula]:
    """A distinct symbol for each node: the user's name where there is one, and otherwise v1, v2, ..."""
    nodes = [x for x in nodes if not _is_number(x) and not isinstance(x, MultiOp)]
    roles = {x: role for loss in nodes if isinstance(loss, Loss) for role, x in zip(loss.roles, loss.inputs)}
    bare = [x for x in nodes if isinstance(x, Constant) and x.name == "constant"]
    own = {x: x.name for x in nodes if has_own_name(x)}
    own |= {x: roles.get(x, name) for x, name in zip(bare, fresh_names("c", own.values()))}
    namesakes = Counter(own.values())
    names: dict[Node, str] = {}
    taken: Counter[str] = Counter()
    for node, short in own.items():
        name = printable(short if namesakes[short] == 1 or short != node.name else node.full_name)
        taken[name] += 1
        names[node] = name if taken[name] == 1 else f"{name}#{taken[name]}"
    numbered = fresh_names("v", taken)
    letter = "L" if isinstance(output, Loss) else "f"
    for node in nodes:
        if node not in names:
            names[node] = letter if node is output and letter not in taken else next(numbered)
    return {node: n.symbol(name) for node, name in names.items()}


def fresh_names(letter: str, taken: Iterable[str]) -> Iterator[str]:
    count, taken = 0, set(taken)
    while True:
        count += 1
        if f"{letter}{count}" not in taken:
            yield f"{letter}{count}"


def _is_number(node: Node) -> bool:
    return node.shape == () and literal(node) is not None


def _is_idle_guard(node: Node, values: Values) -> bool:
    """Some rules make an exception at the origin or at infinity. Where that does not apply, it only hides the rule."""
    is_guard = isinstance(node, logic.Where) and isinstance(node.forward_node, (Atan2, Hypot, Logaddexp))
    return is_guard and not isinstance(node, Selected) and not values[node.inputs[0]].any()


class Reading:
    """The formula of `root` in terms of the nodes that have symbols, and the same with their values."""

    def __init__(
        self, root: Node, symbols: Mapping[Node, Formula], values: Values, names: Mapping[Node, Formula] | None = None
    ) -> None:
        """`names` are for the parts that are too long to stand in the formula. Otherwise they are t1, t2, ..."""

        def reads(node: Node) -> list[Node]:
            if node not in symbols and _is_idle_guard(node, values):
                return node.inputs[2:]
            is_idle = isinstance(node, Selected) and np.array_equal(values[node], values[node.inputs[1]])
            return [] if node in symbols else node.inputs[1:2] if is_idle else node.value_inputs

        order = topological_order([root], reads)
        self.operands = [node for node in order if node in symbols]
        self.inner = [node for node in order if node not in symbols]
        self.definitions: list[Formula] = []
        uses = Counter(source for node in self.inner for source in reads(node))
        spare = fresh_names("t", (symbols[node].text for node in self.operands))
        formulas = {node: symbols[node] for node in self.operands}
        numbers = {node: values.shown(node) for node in self.operands}
        for node in self.inner:
            formulas[node] = spell(node, [formulas[x] for x in reads(node)], values)
            numbers[node] = spell(node, [numbers[x] for x in reads(node)], values)
            is_long = len(formulas[node].text) > (LONGEST if uses[node] == 1 else LONGEST // 4)
            if is_long and node is not root and not isinstance(node, MultiOp):
                name = names[node] if names and node in names else n.symbol(next(spare))
                self.definitions.append(n.equation(name, formulas[node]))
                formulas[node], numbers[node] = name, values.shown(node)
        self.formula, self.numbers = formulas[root], numbers[root]


def spell_out(node: Derivative, symbols: Mapping[Node, Formula], values: Values) -> Formula | None:
    """A fused derivative in the simple ops that compute it, if they are few and familiar."""
    stand_ins = _stand_ins(node, values)
    (root,) = simplify(expand([node.with_inputs(stand_ins)]))
    order = topological_order([root], operands)
    ops = [each for each in order if isinstance(each, Op)]
    if len(ops) > SPELLED_OUT_OPS or not all(isinstance(op, _FAMILIAR) for op in ops):
        return None
    inner = values.inside(order, stand_ins, node)
    names = {new: Reading(old, symbols, values).formula for new, old in zip(stand_ins, node.inputs)}
    reading = Reading(root, names, inner)
    return None if reading.definitions else reading.formula


def spell_term(loss: Loss, values: Values) -> tuple[Formula, list[Formula]]:
    """One term of a loss, and the definitions that it needs. Unless its class gives the text, `term` is read."""
    nearest = next(vars(kind) for kind in type(loss).__mro__ if vars(kind).keys() & {"formula", "term"})
    if "formula" in nearest:
        return n.words(printable(loss_term(loss)))._replace(binding=n.SUM), []
    stand_ins = _stand_ins(loss, values)
    ready, terms = loss.with_inputs(stand_ins)._terms(tuple(stand_ins))
    order = topological_order([terms])
    inner = values.inside(order, stand_ins, loss)
    reading = Reading(terms, {x: n.symbol(role) for role, x in ready.arguments.items() if isinstance(x, Node)}, inner)
    return reading.formula, reading.definitions


def _stand_ins(node: Node, values: Values) -> list[Node]:
    """Inputs whose shapes are all known."""

    def stand_in(x: Node) -> Node:
        if x._is_from_shapes and x.dtype.kind == "i" and x.shape == ():  # a size, which may decide a shape
            return constant(values[x], x.dtype)
        return x if _is_number(x) else Placeholder("input", values[x].shape, x.dtype)

    return list(map(stand_in, node.inputs))


def spell(node: Node, inputs: Sequence[Formula], values: Values) -> Formula:
    """One op, applied to the formulas of its operands."""
    kind: type = type(node)
    if not isinstance(node, Op) or isinstance(node, Size):
        return values.fixed(node)
    if kind in _INFIX:
        return n.infix(inputs[0], *_INFIX[kind], inputs[1])
    if kind in _OTHERS:
        return _OTHERS[kind](*inputs)
    if isinstance(node, SoftmaxGradient):
        y, g = inputs
        return n.times(y, n.minus(g, n.summed(n.times(g, y), f"axis={node.axis}")))
    if isinstance(node, Sum) and kind is Sum:
        return n.summed(inputs[0], "" if node.axes is None else _setting("axes", node.axes).text)
    if isinstance(node, (Selected, logic.Where)):
        return inputs[0] if len(inputs) == 1 else n.call("where", inputs)
    if isinstance(node, Gradient):
        *arguments, incoming = inputs
        is_clear = sum(is_float(x.dtype) and not _is_number(x) for x in node.inputs[:-1]) == 1
        return n.call(op_name(node), [incoming, *arguments, *[n.phrase("by ", inputs[node.index])] * (not is_clear)])
    if isinstance(node, Result):
        return n.indexed(inputs[0], [n.number(node.index)])
    if isinstance(node, FunctionOp):
        return n.call(title_of(node), inputs)
    if isinstance(node, Fill):
        return n.number(node.number)
    if isinstance(node, Cast):
        is_number = _is_number(node.inputs[0]) or isinstance(node.inputs[0], Size)
        return values.fixed(node) if is_number else n.call(str(node.dtype), inputs)
    if isinstance(node, (Broadcast, Unbroadcast, Reshaping, Transpose)):
        return _spell_rearranging(node, inputs[0], values)
    if isinstance(node, Index):
        return _spell_index(node, inputs)
    if isinstance(node, SliceBySizes):
        return _spell_slice(node, inputs)
    if isinstance(node, Positions):
        return n.call(op_name(node), [n.number(len(values[node]))])
    if isinstance(node, (Draw, Places)):
        return n.call(op_name(node), [n.words(f"shape={values[node].shape}")])
    if isinstance(node, Einsum) and not isinstance(node, Tensordot):
        return n.call("einsum", [n.words(f"'{','.join(node.terms)}->{node.result}'"), *inputs])
    settings = {} if isinstance(node, Loss) else settings_of(node)
    shown = [_setting(name, settings[name]) for name in _SHOWN_SETTINGS if settings.get(name) is not None]
    own = [n.words(text) for text in settings_text(public_settings(node))]
    return n.call(op_name(node), [*inputs, *(own if own or isinstance(node, Filtering) else shown)])


def summed_axes(before: tuple[int, ...], after: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that an Unbroadcast from one shape to the other sums over."""
    added = len(before) - len(after)
    return tuple(axis for axis, size in enumerate(before) if axis < added or size != after[axis - added])


def _spell_rearranging(node: Node, x: Formula, values: Values) -> Formula:
    before, after = values[node.inputs[0]].shape, values[node].shape
    if isinstance(node, Transpose):
        order, axes = node.permuted(range(len(before))), list(range(len(before)))
        if list(order) == axes:
            return x
        if len(axes) >= 2 and list(order) == axes[:-2] + axes[:-3:-1]:
            return n.transposed(x)
        return n.call("transpose", [x, n.words(str(order))])
    if before == after:
        return x
    if isinstance(node, Unbroadcast):
        summed = summed_axes(before, after)
        is_batch = summed == (0,) and values.is_batch(*node.inputs)
        return n.summed(x, "over the batch" if is_batch else _setting("axes", summed).text)
    return n.call("broadcast" if isinstance(node, Broadcast) else "reshape", [x, n.words(shape_text(after))])


def _spell_index(node: Index, inputs: Sequence[Formula]) -> Formula:
    arrays, entries = iter(inputs[1:]), []
    for entry in node.key[:-1] if node.key[-1] is ... and len(node.key) > 1 else node.key:
        if isinstance(entry, slice):
            ends = ["" if end is None else str(end) for end in (entry.start, entry.stop, entry.step)]
            entries.append(n.words(":".join(ends).removesuffix(":")))
        else:
            entries.append(next(arrays) if isinstance(entry, str) else n.words("…" if entry is ... else str(entry)))
    return n.indexed(inputs[0], entries)


def _spell_slice(node: SliceBySizes, inputs: Sequence[Formula]) -> Formula:
    sizes = iter(inputs[1:])
    ends = [next(sizes) if isinstance(end, str) else n.words(str(end)) for end in node.ends]
    return n.call("slice", [inputs[0], *ends, *map(n.words, settings_text(public_settings(node)))])


def _setting(name: str, value: object) -> Formula:
    if name == "axes" and isinstance(value, tuple) and len(value) == 1:
        name, value = "axis", value[0]
    return n.words(f"{name}={value}")
