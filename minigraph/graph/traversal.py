"""Walking and rewriting graphs. Nothing recurses along edges, so a graph may be of any depth."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import is_not
from typing import Any

from minigraph.graph.errors import DtypeError
from minigraph.graph.node import Node, Op, standing_for
from minigraph.graph.origin import building

Edges = Callable[[Node], Sequence[Node]]


def as_nodes(nodes: Any) -> list[Node]:
    nodes = nodes.values() if isinstance(nodes, Mapping) else nodes
    listed = list(nodes) if isinstance(nodes, Iterable) and not isinstance(nodes, Node) else [nodes]
    for node in listed:
        if not isinstance(node, Node):
            raise DtypeError(f"expected nodes to run, but got a {type(node).__name__}")
    return listed


def all_inputs(node: Node) -> list[Node]:
    return node.inputs


def operands(node: Node) -> list[Node]:
    """Only the inputs whose values are needed."""
    return node.value_inputs


def topological_order(outputs: Iterable[Node], edges: Edges = all_inputs, known: Container[Node] = ()) -> list[Node]:
    """The outputs and all that they depend on, each after its inputs. The walk stops at `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            for source in reversed(edges(node)):
                if source not in seen:
                    stack.append((source, False))
    return order


def rewrite(
    outputs: Sequence[Node],
    rule: Callable[[Node], Node | None],
    done: dict[Node, Node] | None = None,
    edges: Edges = all_inputs,
) -> list[Node]:
    """Rebuild a graph from its leaves up, with `rule(node)` in place of each node for which it gives one.

    The rule sees a node after its inputs have been rewritten, and then also sees the nodes that it returned.
    `done` maps old nodes to new ones: entries given beforehand are substitutions, and the rest is filled in.
    """
    done = {} if done is None else done
    for replacement in list(done.values()):
        done.setdefault(replacement, replacement)

    def visit(roots: Sequence[Node]) -> list[Node]:
        for old in topological_order(roots, edges, done):
            node = _on_inputs(old, [done.get(source, source) for source in old.inputs])
            with building(standing_for(node)):
                better = rule(node)
            done[old] = done[node] = node
            if better is not None:  # this nests only as deep as rules lead to further rules
                done[old] = done[node] = visit([better])[0]
        return [done[root] for root in roots]

    return visit(outputs)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node], edges: Edges = all_inputs) -> list[Node]:
    """The graph with other nodes in some places."""
    return rewrite(outputs, lambda node: None, dict(replacements), edges)


def replace_within(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """As `substitute`, for replacements that are built on the old graph, and so may need replacements too."""
    new: dict[Node, Node] = {}
    for node in topological_order(outputs, lambda x: [replacements[x]] if x in replacements else x.value_inputs):
        if node in replacements:
            new[node] = new[replacements[node]]
        else:
            new[node] = _on_inputs(node, [new.get(source, source) for source in node.inputs])
    return [new[output] for output in outputs]


def _on_inputs(node: Node, inputs: list[Node]) -> Node:
    is_changed = any(map(is_not, inputs, node.inputs))
    return node.with_inputs(inputs) if is_changed and isinstance(node, Op) else node


def dependents(order: Iterable[Node], sources: Iterable[Node], edges: Edges = operands) -> set[Node]:
    """The sources, and the nodes of `order` that depend on one."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(edges(node)):
            found.add(node)
    return found
