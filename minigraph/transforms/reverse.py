"""Reverse mode: the chain rule, from outputs back to inputs. It runs nothing, but builds the backward graph."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from minigraph.graph.dtypes import is_float
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import building
from minigraph.graph.results import Result, results_of
from minigraph.graph.traversal import dependents, topological_order
from minigraph.transforms.contributions import Mask, contribution, joined_mask, masks_for_inputs, wanting_masks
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
    wanting = wanting_masks(order, needed, inputs_of)
    totals: dict[Node, Node] = {}
    masks: dict[Node, list[Mask]] = defaultdict(list)  # one from each user

    def pass_to(node: Node, gradient: Node, mask: Mask = None) -> None:
        masks[node].append(mask)
        with building(derived_from(node)):
            totals[node] = totals[node] + gradient if node in totals else gradient

    for output, seed in seeds:
        pass_to(output, seed)

    # In reverse order a node comes after all of its users, so its gradient is complete when it is reached.
    for node in reversed(order):
        incoming = [totals.get(result) for result in results_of(node)]
        if all(gradient is None for gradient in incoming) or isinstance(node, Result):  # a Result's op comes later
            continue
        with building(derived_from(node)):
            selected = joined_mask(masks.pop(node, []))
            if node in jumps:
                pass_to(jumps[node], totals[node], selected)
            elif isinstance(node, Op) and not needed.isdisjoint(inputs_of(node)):
                wanted = [source in needed for source in node.inputs]
                rule = zip(gradient_rule(node, incoming, wanted, stable), masks_for_inputs(node, selected, wanting))
                for index, (local, mask) in enumerate(rule):
                    passed = contribution(node, index, local, selected) if local is not None and wanted[index] else None
                    if passed is not None:
                        pass_to(node.inputs[index], passed, mask)
                    if links is not None and wanted[index]:
                        links.append(Link(node, index, incoming, passed))
    return {node: totals[node] for node in targets if node in totals}
