"""How a sweep jumps over a formula that overflows, by way of its stable form."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from minigraph.graph.node import Node, users_node
from minigraph.graph.origin import Origin, building, current_origin
from minigraph.graph.traversal import topological_order

StableForm: TypeAlias = Callable[[Node], Node | None] | None  # finds a node's stable form; None to use none
Shortcuts: TypeAlias = dict[Node, Node]


def derived_from(node: Node) -> Origin:
    """The nodes of a derivative remember their forward node, and keep its scope and line."""
    return node._origin._replace(forward=users_node(node), source=current_origin().source)


def shortcuts_among(nodes: Sequence[Node], stable: StableForm) -> Shortcuts:
    shortcuts = {}
    for node in nodes:
        with building(derived_from(node)):
            form = stable(node) if stable else None
        if form is not None:
            shortcuts[node] = form
    return shortcuts


def routes(
    nodes: Sequence[Node], targets: Sequence[Node], stable: StableForm
) -> Iterator[tuple[list[Node], Shortcuts]]:
    """The targets in groups, each with the shortcuts that do not jump over it. Most often there is one group."""
    shortcuts, written = shortcuts_among(nodes, stable), set(nodes)
    skipped = {node: _skipped_by(node, form, written) for node, form in shortcuts.items()}
    all_skipped = set().union(*skipped.values())
    yield [target for target in targets if target not in all_skipped], shortcuts
    for target in dict.fromkeys(target for target in targets if target in all_skipped):
        yield [target], {node: form for node, form in shortcuts.items() if target not in skipped[node]}


def _skipped_by(node: Node, form: Node, written: set[Node]) -> set[Node]:
    """The nodes between `node` and those of the written graph that its stable form is built from."""
    used = set(topological_order([form], lambda each: [] if each in written else each.inputs))
    first = node.inputs[0]  # skipped even if the form uses it too, as the target in binary_cross_entropy(p, p)
    return set(topological_order([first], known=used - {first}))
