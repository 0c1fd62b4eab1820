"""Asking an op for a rule, and checking what a user's op answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigraph.graph.errors import GradientError, MissingRuleError, NoValueError, add_place
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node, Op, PureOp, describe, missing_rule
from minigraph.graph.origin import Location
from minigraph.graph.results import MultiOp, results_of
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.markers import After
from minigraph.transforms.shortcuts import StableForm

_ON_NODES = (
    "A rule runs once, while the graph is built, so it gets nodes, which have no values yet. Write it with "
    "minigraph's ops, as in `output_grad * mg.cos(x)`, and choose with `mg.where`. If it needs NumPy, put that into "
    "the `compute` of a second op, and return that op"
)


def gradient_rule(op: Op, incoming: Sequence[Node | None], wanted: list[bool], stable: StableForm) -> list[Node | None]:
    """The gradient by each input, from that by each result."""
    if isinstance(op, FunctionOp):
        return op.backward(incoming, wanted, stable)
    filled: Any = [zeros_like(x) if each is None else each for x, each in zip(results_of(op), incoming)]
    with _as_original(op) as original, in_rule_of(op):
        local = original.gradient(filled if isinstance(op, MultiOp) else filled[0])
    if local is None:
        return [None] * len(op.inputs)
    fits = isinstance(local, (list, tuple)) and len(local) == len(op.inputs)
    if not fits or not all(each is None or isinstance(each, Node) for each in local):
        expected = f"a list with a node or None for each of its {len(op.inputs)} inputs"
        raise GradientError(f"the gradient of {describe(op)} must be {expected}, but is {local!r:.200}{_mend(local)}")
    if isinstance(op, PureOp):
        return local
    given = {x: x for x in [*op.inputs, *filled]} | {original: op}
    local = [None if each is None else rewrite([each], lambda node: None, given)[0] for each in local]
    _wait_for_forward(op, topological_order((each for each in local if each is not None), known={*op.inputs, *filled}))
    return local


def _mend(returned: object) -> str:
    if isinstance(returned, Node):
        return ". Put it in a list: `return [...]`"
    items = returned if isinstance(returned, (list, tuple)) else [returned]
    if any(isinstance(each, (int, float, np.ndarray, np.generic)) for each in items):
        return ". A slope becomes a gradient when it is multiplied by `output_grad`"
    return ""


def written_at(op: Node, method: str) -> Location | None:
    """Where a user wrote this method of the op. None if it is minigraph's own."""
    code = getattr(getattr(op, method, None), "__code__", None)
    location = None if code is None else Location(code.co_filename, code.co_firstlineno)
    return location if location and location.is_users else None


def users_method(op: Node) -> str | None:
    """The name of the method that holds the op's rule, if a user wrote that."""
    return next((name for name in ("slope", "expand_gradient", "gradient") if written_at(op, name)), None)


@contextmanager
def in_rule_of(owner: object) -> Iterator[None]:
    """Say whose rule an error comes from, and how to mend the usual ones. `owner` is an op, or a body's trace."""
    try:
        yield
    except Exception as error:
        if isinstance(owner, Op) and type(error) is NotImplementedError:
            raise missing_rule(owner) from error
        if isinstance(error, MissingRuleError) or (isinstance(owner, Op) and not users_method(owner)):
            raise
        place = f"the gradient rule of {describe(owner) if isinstance(owner, Op) else owner}"
        if type(error) is AttributeError and isinstance(error.obj, Node) and _arrays_have(error.name):
            slip = f"{place} uses `.{error.name}` of a node, as if it were an array"
            raise NoValueError(f"{slip}. {_ON_NODES}") from error
        # A TypeError comes from math.exp(node), np.asarray(node) or `if node > 0`.
        add_place(error, f"in {place}. {_ON_NODES}" if isinstance(error, TypeError) else f"in {place}")
        raise


def _arrays_have(name: str | None) -> bool:
    return name in ("asnumpy", "numpy", "value") or hasattr(np.ndarray, name or "")


@contextmanager
def _as_original(op: Op) -> Iterator[Op]:
    """A user's op may keep state on the object that the user made. In a body, that object stands in for its copy."""
    original = op._original
    if isinstance(op, PureOp) or original is op:
        yield op
        return
    own = vars(original)
    inputs = dict(zip(map(id, original.inputs), op.inputs))
    borrowed = {name: inputs[id(value)] for name, value in own.items() if id(value) in inputs}
    borrowed |= {
        name: getattr(op, name) for name in ("inputs", "shape", "_traced_in", "_types", "_results") if name in own
    }
    before = {name: own[name] for name in borrowed}
    own.update(borrowed)
    try:
        yield original
    finally:
        own.update(before)


def _wait_for_forward(op: Op, built: list[Node]) -> None:
    """A user's gradient op may keep the forward op as an attribute, to read what its `compute` has saved."""
    for node in built:
        if isinstance(node, PureOp) or not isinstance(node, Op) or not node.inputs or node._serial <= op._serial:
            continue
        if node._reads_state_of is None and any(attribute is op._original for attribute in vars(node).values()):
            node._reads_state_of = op._original
            if op not in node.inputs:
                node.inputs[0] = After(node.inputs[0], results_of(op)[0])
