"""Reverse-mode differentiation. It runs nothing: it builds the backward graph out of ordinary nodes."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import GradientError, check_choice
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node, Op, PureOp, describe, is_ours, users_node
from minigraph.graph.origin import Origin, building
from minigraph.graph.traversal import topological_order
from minigraph.ops.arithmetic import Add
from minigraph.ops.broadcast import Broadcast, BroadcastLike, Fill, SameShape, Unbroadcast, ones_like
from minigraph.ops.elementwise import Elementwise, astype
from minigraph.ops.gather import Embedding
from minigraph.ops.logic import Not, Or, Where, where
from minigraph.ops.markers import After
from minigraph.ops.matmul import Matmul
from minigraph.ops.state import TrainOp
from minigraph.transforms.stable import stable_form


class Contribution(NamedTuple):
    """What one user of a node adds to that node's gradient."""

    gradient: Node
    live: Node | None = None  # inside a branch of `where`: true for the entries that were selected


class Link(NamedTuple):
    """One use of the chain rule, recorded for `explain`: from `op` to its input number `place`."""

    op: Op
    place: int
    incoming: Node  # the gradient by `op`
    contribution: Node | None  # None where the rule passes nothing on


def gradients(
    output: Node,
    nodes: Iterable[Node],
    insert_grad: Any = None,
    unconnected: str = "error",
    stabilize: bool = True,
) -> list[Node]:
    """The gradient of `output` by each of `nodes`, seeded with ones or with `insert_grad`."""
    check_choice("unconnected", unconnected, ["error", "zero"])
    targets = [nodes] if isinstance(nodes, Node) else list(nodes)
    for node in [output, *targets]:
        _check_differentiable(node)
    ancestors = topological_order([output])
    missing = set(targets).difference(ancestors)
    if missing and unconnected == "error":
        names = ", ".join(describe(node) for node in targets if node in missing)
        raise GradientError(f"{describe(output)} does not depend on {names}: for zeros, pass unconnected='zero'")

    with building(backward_of(output)):
        seed = ones_like(output) if insert_grad is None else SameShape(astype(insert_grad, output.dtype), output)
    shortcuts = _stable_shortcuts(ancestors) if stabilize else {}
    written = set(ancestors)
    skipped = {node: _skipped_by(node, form, written) for node, form in shortcuts.items()}
    all_skipped = set().union(*skipped.values())
    found = sweep(output, seed, [node for node in targets if node not in all_skipped], shortcuts)
    for target in all_skipped.intersection(targets):  # a stable form would jump over it
        usable = {node: form for node, form in shortcuts.items() if target not in skipped[node]}
        found |= sweep(output, seed, [target], usable)
    _mark_for_ranks(seed, found, ancestors)
    return [found[node] if node in found else _zeros(node, output) for node in targets]


def _mark_for_ranks(seed: Node, found: dict[Node, Node], ancestors: list[Node]) -> None:
    """A gradient by a variable, or by anything else that no feed reaches, is summed in a data-parallel step."""
    fed: set[Node] = set()
    for node in ancestors:
        if isinstance(node, Placeholder) or not fed.isdisjoint(node.inputs):
            fed.add(node)
    for target, gradient in found.items():
        if target not in fed:
            gradient._is_variable_gradient = True
        if target not in fed or (isinstance(target, Embedding) and target.sparse):
            seed._is_training_seed = True


def sweep(
    output: Node,
    seed: Node,
    targets: Sequence[Node],
    shortcuts: dict[Node, Node],
    below: Container[Node] = (),
    links: list[Link] | None = None,
) -> dict[Node, Node]:
    """The chain rule, from `output` down to the targets that it reaches. Nodes in `below` count as leaves."""

    def inputs_of(node: Node) -> list[Node]:
        return [] if node in below else [shortcuts[node]] if node in shortcuts else node.inputs

    order = topological_order([output], inputs_of)
    needed = set(targets)
    for node in order:
        if is_float(node.dtype) and not needed.isdisjoint(inputs_of(node)):
            needed.add(node)

    # In reverse order a node comes after all of its users, so its gradient is complete when it is reached.
    pending: dict[Node, list[Contribution]] = defaultdict(list, {output: [Contribution(seed)]})
    totals: dict[Node, Node] = {}
    for node in reversed(order):
        if node not in pending:
            continue
        parts = pending.pop(node)
        with building(backward_of(node)):
            totals[node] = reduce(Add, [part.gradient for part in parts])
            if node in shortcuts:
                pending[shortcuts[node]] += parts
            elif isinstance(node, Op) and not needed.isdisjoint(inputs_of(node)):
                live = _either([part.live for part in parts]) if _is_entrywise(node) else None
                for index, local in enumerate(_apply_rule(node, totals[node])):
                    source = node.inputs[index]
                    if local is not None and source in needed:
                        pending[source].append(_contribution(node, index, local, live))
                    if links is not None and source in needed:
                        passed = None if local is None else pending[source][-1].gradient
                        links.append(Link(node, index, totals[node], passed))
    return {node: totals[node] for node in targets if node in totals}


def pull_back(output: Node, output_grad: Node, target: Node, leaves: Sequence[Node]) -> Node:
    """The gradient through a small graph that ends at `leaves`."""
    found = sweep(output, output_grad, [target], {}, set(leaves))
    return found[target] if found else _zeros(target, output)


def _apply_rule(op: Op, output_grad: Node) -> list[Node | None]:
    local = op.gradient(output_grad)
    if local is None:
        return [None] * len(op.inputs)
    fits = isinstance(local, (list, tuple)) and len(local) == len(op.inputs)
    if not fits or not all(each is None or isinstance(each, Node) for each in local):
        expected = f"a list with a node or None for each of its {len(op.inputs)} inputs"
        raise GradientError(f"the gradient of {describe(op)} must be {expected}, but is {local!r}")
    if not isinstance(op, PureOp):
        _wait_for_forward(op, [node for node in local if node is not None])
    return local


def _wait_for_forward(op: Op, local: list[Node]) -> None:
    """A user's gradient op may keep the forward op as an attribute, to read what its `compute` has saved."""
    for node in topological_order(local, lambda node: node.inputs if node._serial > op._serial else []):
        if isinstance(node, PureOp) or not node.inputs or op in node.inputs or node.forward_node is not op:
            continue
        if any(attribute is op for attribute in vars(node).values()):
            node.inputs[0] = After(node.inputs[0], op)


def _contribution(op: Op, index: int, gradient: Node, live: Node | None) -> Contribution:
    source = op.inputs[index]
    if live is not None:  # the gradient coming in was 0 there, but 0 times an infinite slope is NaN
        gradient = where(live, gradient, 0)
    if isinstance(op, Where):
        selected = op.inputs[0] if index == 1 else ~op.inputs[0]
        live = selected if live is None else live & selected
    if not _is_entrywise(source):
        live = None
    if _may_be_stretched(op, source):
        gradient = Unbroadcast(gradient, source)
        live = None if live is None else Unbroadcast(BroadcastLike(live, op), source)
    return Contribution(astype(gradient, source.dtype), live)


def _is_entrywise(node: Node) -> bool:
    return isinstance(node, (Elementwise, Broadcast, Unbroadcast))


def _either(masks: list[Node | None]) -> Node | None:
    """An entry is live if any user selected it. None stands for all entries."""
    distinct = {mask: None for mask in masks if mask is not None}
    if None in masks or any(isinstance(mask, Not) and mask.inputs[0] in distinct for mask in distinct):
        return None
    return reduce(Or, distinct)


def _may_be_stretched(op: Op, source: Node) -> bool:
    """Whether `op` might broadcast this input, as far as the shapes known now can tell."""
    if isinstance(op, Elementwise):
        shape, partners = source.shape, [other.shape for other in op.inputs if other is not source]
    elif isinstance(op, Broadcast) and not isinstance(op, SameShape):
        shape, partners = source.shape, [op.shape]
    elif isinstance(op, Matmul) and all(x.shape is not None for x in op.inputs):
        shape, partners = source.known_shape[:-2], [x.known_shape[:-2] for x in op.inputs if x is not source]
        if len(source.known_shape) == 1 or op.inputs[1].ndim == 2:
            return False  # the rule has summed already
    else:
        return not is_ours(op)
    for partner in partners:
        if partner != () and (shape is None or partner is None or len(partner) > len(shape)):
            return True
        if any(mine in (1, None) and theirs != 1 for mine, theirs in zip((shape or ())[::-1], (partner or ())[::-1])):
            return True
    return False


def backward_of(node: Node) -> Origin:
    """Backward nodes remember their forward node, and keep its scope and line."""
    return node._origin._replace(forward=users_node(node))


def _zeros(node: Node, output: Node) -> Node:
    with building(backward_of(node)):
        return Fill(0, node.dtype, node, output)


def _stable_shortcuts(nodes: list[Node]) -> dict[Node, Node]:
    shortcuts = {}
    for node in nodes:
        with building(backward_of(node)):
            form = stable_form(node)
        if form is not None:
            shortcuts[node] = form
    return shortcuts


def _skipped_by(node: Node, form: Node, written: set[Node]) -> set[Node]:
    """The nodes between `node` and those of the written graph that its stable form is built from."""
    used = set(topological_order([form], lambda each: [] if each in written else each.inputs))
    first = node.inputs[0]  # skipped even if the form uses it too, as the target in binary_cross_entropy(p, p)
    return set(topological_order([first], known=used - {first}))


def _check_differentiable(node: object) -> None:
    if not isinstance(node, Node):
        raise GradientError(f"gradients takes nodes, but got a {type(node).__name__}")
    if isinstance(node, TrainOp) or not is_float(node.dtype):
        kind = "a train op" if isinstance(node, TrainOp) else node.dtype
        raise GradientError(f"only float values have gradients, but {describe(node)} is {kind}")
