"""Which nodes are worth drawing. A loop also holds results that nobody uses, and inputs that only those need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node, users_node
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.traversal import Edges, all_inputs, operands, topological_order
from minigraph.ops.control.branches import Call, Cond
from minigraph.ops.control.loop import Loop
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.state import Group

Scope = tuple[str, ...]


class Home(NamedTuple):
    """Where something is drawn: among the forward or the backward nodes of a scope."""

    scope: Scope = ()
    backward: bool = False


@dataclass(eq=False)
class Outline:
    """One place: the whole graph, a body, or a branch. One node may be in several places."""

    nodes: list[Node]  # in topological order
    results: dict[int, Node]  # by their numbers among the results of the op
    bodies: dict[Node, list[Outline]] = field(default_factory=dict)  # for each op with a body, one for each branch
    homes: dict[Node, Home] | None = None  # groups the nodes otherwise than by their own scopes
    optimizers: set[Scope] = field(default_factory=set)  # the scopes that optimizers made

    def arguments(self, op: FunctionOp) -> dict[Node, Node]:
        """The parameters that matter, each with its input."""
        read = {node for branch in self.bodies[op] for node in branch.nodes}
        if isinstance(op, (Cond, WhileLoop)):
            read.add(op.body.parameters[0])  # no node reads the condition: the op does
        elif isinstance(op, Scan) and self._needs_positions(op):
            read.add(op.body.parameters[op.carry_count])
        return {parameter: node for parameter, node in zip(op.body.parameters, op.inputs) if parameter in read}

    def inputs_of(self, node: Node, edges: Edges = all_inputs) -> list[Node]:
        if not isinstance(node, FunctionOp):
            return list(edges(node))
        arguments = self.arguments(node)
        if isinstance(node, Scan) and not self._needs_positions(node):
            arguments.pop(node.body.parameters[node.carry_count], None)
        return list(arguments.values())

    def results_of(self, op: MultiOp) -> list[Result]:
        """Those that are used."""
        return sorted((x for x in self._users[op] if isinstance(x, Result)), key=lambda result: result.index)

    def is_saved(self, result: Result) -> bool:
        """Whether a result is only there for the gradient of its op."""
        return result not in self.results.values() and all(_is_gradient(x, result.op) for x in self._users[result])

    def _needs_positions(self, op: Scan) -> bool:
        """They go without saying, unless nothing else tells the number of steps."""
        return op.length is None and set(list(op.sequences)[1:]).isdisjoint(self.bodies[op][0].nodes)

    @cached_property
    def _users(self) -> Mapping[Node, list[Node]]:
        users = defaultdict(list)
        for node in self.nodes:
            for source in self.inputs_of(node):
                users[source].append(node)
        return users


def outline_of(outputs: Iterable[Node]) -> Outline:
    return _needed_for(dict(enumerate(outputs)), all_inputs)


def _needed_for(results: dict[int, Node], edges: Edges) -> Outline:
    outline, order = Outline([], results), topological_order(results.values(), edges)
    needed = set(results.values())
    used: dict[Node, set[int]] = defaultdict(set)
    for node in reversed(order):
        if node in needed:
            if isinstance(node, Result):
                used[node.op].add(node.index)
            if isinstance(node, FunctionOp):
                outline.bodies[node] = _branches(node, used[node])
            needed.update(outline.inputs_of(node, edges))
    outline.nodes = [node for node in order if node in needed]
    outline.optimizers = {x.scope for x in outline.nodes if isinstance(x, Group) and x.scope[-1:] == (x.name,)}
    return outline


def _branches(op: FunctionOp, used: set[int]) -> list[Outline]:
    """Only values are followed, since a backward body borrows shapes from all of the forward one."""
    branches = op.branches if isinstance(op, Call) else [op.body.results]
    carried = [carry.parameter for carry in op.carries] if isinstance(op, Loop) else []
    if isinstance(op, WhileLoop):
        used = used | {0}
    while True:  # a carry that is read must be computed too
        outlines = [_needed_for({index: results[index] for index in sorted(used)}, operands) for results in branches]
        further = {index for index, parameter in enumerate(carried) if parameter in outlines[0].nodes} - used
        if not further:
            return outlines
        used = used | further


def _is_gradient(node: Node, op: Node) -> bool:
    forward = node.forward_node
    if isinstance(node, Scan) and forward is not None and forward is op.forward_node:
        return True  # the gradient of a while_loop is a scan that repeats it, and the gradient of that scan
    while forward is not None and forward is not users_node(op):
        forward = forward.forward_node
    return forward is not None
