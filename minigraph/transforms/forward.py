"""Forward mode: the chain rule, from inputs on to outputs. Each node gets a tangent, which is how fast it changes."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import add

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import GradientError
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op
from minigraph.graph.operators import registered
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp, Result, results_of
from minigraph.graph.traversal import topological_order
from minigraph.ops.broadcast import BroadcastLike, ones_like
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.views import ReshapeLike
from minigraph.transforms.contributions import contribution, may_be_stretched
from minigraph.transforms.reverse import sweep
from minigraph.transforms.rules import gradient_rule, written_at
from minigraph.transforms.shortcuts import Shortcuts, StableForm, derived_from

Tangents = list[Node | None]  # None for zero


def sweep_forward(
    outputs: Sequence[Node],
    given: Mapping[Node, Node],
    shortcuts: Shortcuts | None = None,
    stable: StableForm = None,
    below: Container[Node] = (),
) -> Tangents:
    """The tangent of each output, given those of some nodes. The other arguments are as in the reverse sweep."""
    jumps = shortcuts or {}

    def inputs_of(node: Node) -> list[Node]:
        return (
            [] if node in below or not is_float(node.dtype) else [jumps[node]] if node in jumps else node.value_inputs
        )

    tangents: dict[Node, Node | None] = {}
    for node in topological_order(outputs, inputs_of):
        incoming = [tangents.get(source) for source in inputs_of(node)]
        with building(derived_from(node)):
            if node in jumps:
                tangents[node] = incoming[0]
            elif isinstance(node, Op) and not isinstance(node, Result) and any(x is not None for x in incoming):
                incoming += [None] * (len(node.inputs) - len(incoming))
                for result, found in zip(results_of(node), _forward_rule(node, incoming, stable)):
                    tangents[result] = (
                        None if found is None or not is_float(result.dtype) else found.astype(result.dtype)
                    )
            if node in given:
                so_far = tangents.get(node)
                tangents[node] = given[node] if so_far is None else so_far + given[node]
    return [tangents.get(output) for output in outputs]


def _forward_rule(op: Op, tangents: Tangents, stable: StableForm) -> Tangents:
    if isinstance(op, FunctionOp):
        return op.forward(tangents, stable)
    if type(op).forward_rule is Elementwise.forward_rule and written_at(op, "gradient"):
        # Its forward rule trusts its `gradient`, so that is checked first, as in reverse mode.
        local = gradient_rule(op, [ones_like(op)], [True] * len(op.inputs), stable)
        if all(each is None for each in local):
            return [None]
    stretched = [
        BroadcastLike(each, op)
        if each is not None and isinstance(op, Elementwise) and may_be_stretched(op, x)
        else each
        for x, each in zip(op.inputs, tangents)
    ]
    found = op.forward_rule(stretched)
    if found is None:
        return by_reverse_rule(op, tangents, stable)
    return found if isinstance(op, MultiOp) else [found]  # type: ignore[return-value]


def by_reverse_rule(op: Op, tangents: Tangents, stable: StableForm) -> Tangents:
    """A gradient rule computes Jᵀ·u, which is linear in u. So its own gradient by u, seeded with t, is J·t."""
    results = results_of(op)
    seeds: Tangents = [ones_like(result) if is_float(result.dtype) else None for result in results]
    pairs = _gradients_and_tangents(op, seeds, tangents, stable)
    with suppress(GradientError, NotImplementedError):
        found = sweep(pairs, [seed for seed in seeds if seed is not None], below={*op.inputs, *results})
        if found or not pairs:
            return [None if seed is None else found.get(seed) for seed in seeds]
    return [None if seed is None else _row_by_row(op, i, tangents, stable) for i, seed in enumerate(seeds)]


def _gradients_and_tangents(op: Op, seeds: Tangents, tangents: Tangents, stable: StableForm) -> list[tuple[Node, Node]]:
    found = enumerate(zip(gradient_rule(op, seeds, [each is not None for each in tangents], stable), tangents))
    return [(contribution(op, i, g), t) for i, (g, t) in found if g is not None and t is not None]


def _row_by_row(op: Op, index: int, tangents: Tangents, stable: StableForm) -> Node:
    """For an op whose gradient has no gradient: each element of J·t is a row of J, times t."""
    result = results_of(op)[index]
    positions = registered("positions")(result.reshape(-1))

    def row(carry: None, position: Node) -> tuple[None, Node]:
        seeds: Tangents = [None] * len(results_of(op))
        seeds[index] = ReshapeLike(registered("equal")(positions, position), result).astype(result.dtype)
        products = [(g * t).sum().astype(result.dtype) for g, t in _gradients_and_tangents(op, seeds, tangents, stable)]
        return None, reduce(add, products) if products else constant(0, result.dtype)

    return ReshapeLike(registered("scan")(row, None, positions)[1], result)
