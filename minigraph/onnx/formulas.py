"""Exporting an op by its formula. Where sizes are free, the formula must be the same for all of them.

A formula that reads a free size finds None. Mostly it then fails, but `x[: y.shape[0]]` does not: it becomes
another formula. So it is also built at some fixed sizes, and each must give the same ops.
"""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.graph.errors import OptionError, ShapeError
from minigraph.graph.function import Function, FunctionOp, every_node
from minigraph.graph.leaves import Constant
from minigraph.graph.node import AnyOp, Node, Op, users_node
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.onnx.nodes import refusal
from minigraph.onnx.trials import free_axes, with_size
from minigraph.transforms.stable import stable_form

TRIAL_SIZES = (0, 1, 2, 12)  # besides the fixed sizes in the formula, which a free size may have to equal


def subject(op: Op) -> str:
    return "it" if type(op) is type(users_node(op)) else f"its part {op.op_type}"


def needs_sizes(op: Op) -> OptionError:
    found = "".join(f", and an input has shape {x.shape}" for x, _ in free_axes(op)[:1])
    return refusal(op, f"{subject(op)} has no translation for free sizes{found}")


def stabilized(formula: Node, op: Op) -> Node:
    """With the stable form of each part that has one, as in an executor."""
    return rewrite([formula], stable_form, {x: x for x in op.inputs})[0]


def check_reads_no_size(op: AnyOp, build: Callable[[AnyOp], Sequence[Node]]) -> None:
    """Refuse an op unless the nodes that `build` makes for it serve for every size."""
    try:
        is_general = _is_general(op, build)
    except Exception as error:  # a formula may fail in any way on a None
        raise needs_sizes(op) from error
    if not is_general:
        raise needs_sizes(op)


def _is_general(op: AnyOp, build: Callable[[AnyOp], Sequence[Node]]) -> bool:
    formula, axes = build(op), free_axes(op)
    nodes = list(every_node(formula, lambda x: [] if x in op.inputs else x.inputs))
    if any(x.shape is None for x in nodes):
        return False
    wanted = _outline(formula, op.inputs)
    for size in {*TRIAL_SIZES, *(size for x in nodes for size in x.known_shape if size)}:
        for fixed in [axes, *([each] for each in axes)]:  # one by one too, since they may have to differ
            try:
                trial = with_size(op, fixed, size)
                if _outline(build(trial), trial.inputs) != wanted:
                    return False
            except ShapeError:  # the op cannot have this size
                continue
    return True


def _outline(results: Sequence[Node], inputs: Sequence[Node]) -> list[Any]:
    """All that there is to a formula but its shapes."""
    order = topological_order(results, known=set(inputs))
    number = {node: i for i, node in enumerate([*inputs, *order])}
    steps = [(type(x), [number[source] for source in x.inputs], _settings(x)) for x in order]
    return [steps, [number[x] for x in results]]


def _settings(node: Node) -> Any:
    if isinstance(node, Constant):
        return node.dtype, node.shape, node.value.tobytes()
    public = {name: x for name, x in vars(node).items() if name[0] != "_" and name not in ("inputs", "shape")}
    body = _outline(node.body.results, node.body.parameters) if isinstance(node, FunctionOp) else None
    return body, {name: repr(x) for name, x in public.items() if not isinstance(x, Function)}
