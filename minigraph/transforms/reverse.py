"""Reverse mode: the chain rule, from outputs back to inputs. It runs nothing, but builds the backward graph."""

from collections import defaultdict
from collections.abc import Container, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from minigraph.graph.dtypes import is_float
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.traversal import dependents, topological_order
from minigraph.transforms.contributions import Contribution, contribution, still_selected
from minigraph.transforms.rules import gradient_rule
from minigraph.transforms.shortcuts import Shortcuts, StableForm, derived_from


class Link(NamedTuple):
    """One use of the chain rule, recorded for `explain`: from `op` to its input number `place`."""

    op: Op
    place: int
    incoming: Sequence[Node | None]  # the gradient by each result of `op`; most ops have one
    contribution: Node | None  # None where the rule passes nothing on


def sweep(
    seeds: Sequence[tuple[Node, Node]],
    targets: Sequence[Node],
    shortcuts: Shortcuts | None = None,
    stable: StableForm = None,
    below: Container[Node] = (),
    links: list[Link] | None = None,
) -> dict[Node, Node]:
    """The gradient by each target that is reached, given that by some outputs. Nodes in `below` count as leaves.

    A node among the `shortcuts` hands its gradient to its stable form. `stable` finds those in the bodies of ops.
    """
    jumps = shortcuts or {}

    def inputs_of(node: Node) -> list[Node]:
        return [] if node in below else [jumps[node]] if node in jumps else node.inputs

    order = topological_order([output for output, _ in seeds], inputs_of)
    needed = dependents(order, targets, lambda node: inputs_of(node) if is_float(node.dtype) else [])
    pending: dict[Node, list[Contribution]] = defaultdict(list)
    for output, seed in seeds:
        pending[output].append(Contribution(seed))

    # In reverse order a node comes after all of its users, so its gradient is complete when it is reached.
    totals: dict[Node, Node] = {}
    for node in reversed(order):
        if node not in pending:
            continue
        parts = pending.pop(node)
        with building(derived_from(node)):
            if parts:
                totals[node] = reduce(add, [part.gradient for part in parts])
            if node in jumps:
                pending[jumps[node]] += parts
            elif not isinstance(node, Op) or needed.isdisjoint(inputs_of(node)):
                continue
            elif isinstance(node, Result):  # its op goes on once the gradients by all of its results are there
                pending[node.op] = []
            else:
                incoming = [totals.get(x) for x in node.results] if isinstance(node, MultiOp) else [totals[node]]
                wanted, selected = [x in needed for x in node.inputs], still_selected(node, parts)
                for index, local in enumerate(gradient_rule(node, incoming, wanted, stable)):
                    source = node.inputs[index]
                    if local is not None and wanted[index]:
                        pending[source].append(contribution(node, index, local, selected))
                    if links is not None and wanted[index]:
                        passed = None if local is None else pending[source][-1].gradient
                        links.append(Link(node, index, incoming, passed))
    return {node: totals[node] for node in targets if node in totals}
