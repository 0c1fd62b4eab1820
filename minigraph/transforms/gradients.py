"""`gradients` and `jvp`: the two sweeps, as users call them."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add
from typing import Any, cast

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import GradientError, OptionError, check_choice
from minigraph.graph.function import FunctionOp, every_node
from minigraph.graph.hetu_calls import hetus_keywords
from minigraph.graph.node import Node, Op, describe, innermost_trace
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import topological_order
from minigraph.ops.broadcast import Fill, SameShape, ones_like
from minigraph.ops.elementwise import Identity, astype
from minigraph.ops.matmul import is_sparse
from minigraph.ops.state import TrainOp
from minigraph.transforms.forward import sweep_forward
from minigraph.transforms.reverse import Link, sweep
from minigraph.transforms.shortcuts import derived_from, routes
from minigraph.transforms.stable import stable_form


@hetus_keywords(output_node="output", node_list="nodes")
def gradients(
    output: Node | list[Node],
    nodes: Iterable[Node],
    insert_grad: Any = None,
    unconnected: str = "error",
    stabilize: bool = True,
    *,
    return_all: bool = False,
) -> list[Node]:
    """The gradient of `output` by each of `nodes`, seeded with ones or with `insert_grad`.

    Of a list of outputs, each with its seed, it is the sum. `return_all`, which Hetu has in the fourth place, makes the
    result a triple: the gradients, and the two maps of `_lineage`.
    """
    if isinstance(unconnected, bool):
        unconnected, return_all = "error", unconnected
    targets = [nodes] if isinstance(nodes, Node) else list(nodes.values() if isinstance(nodes, Mapping) else nodes)
    whole = total_of(output) if isinstance(output, list) else output
    ancestors, stable = checked_ancestors(whole, targets, unconnected), stable_form if stabilize else None
    seeds = _seeds(output, insert_grad)
    found: dict[Node, Node] = {}
    links: list[Link] = []
    for group, shortcuts in routes(ancestors, targets, stable):
        found |= sweep(seeds, group, shortcuts, stable, links=links if return_all else None)
    for _, seed in seeds:
        seed._seed_for = tuple(found)
    for target, gradient in found.items():
        if gradient._gradient_by is not None:  # as in x + w. Each has a node of its own, which says whose it is.
            with building(derived_from(target)):
                gradient = found[target] = Identity(gradient)
        gradient._gradient_by = target
    results = [found[node] if node in found else _zeros(node, whole) for node in targets]
    return cast(Any, (results, *_lineage(results, ancestors, seeds, links))) if return_all else results


def total_of(outputs: list[Node]) -> Node:
    if not outputs or not all(isinstance(x, Node) and is_float(x.dtype) for x in outputs):
        raise GradientError(f"a list of outputs must hold one or more float nodes, but is {outputs!r:.80}")
    return reduce(add, [x.sum() for x in outputs])


def _seeds(output: Node | list[Node], insert_grad: Any) -> list[tuple[Node, Node]]:
    outputs, given = output if isinstance(output, list) else [output], [insert_grad]
    if isinstance(output, list) and (insert_grad is None or isinstance(insert_grad, list)):
        given = [None] * len(outputs) if insert_grad is None else insert_grad
    if len(given) != len(outputs):
        raise OptionError(f"insert_grad must be a list with a seed for each of the {len(outputs)} outputs")
    seeds: list[tuple[Node, Node]] = []
    for x, seed in zip(outputs, given):
        with building(derived_from(x)):
            seeds.append((x, ones_like(x) if seed is None else SameShape(astype(seed, x.dtype), x)))
    return seeds


def _lineage(
    results: list[Node], ancestors: list[Node], seeds: list[tuple[Node, Node]], links: list[Link]
) -> tuple[dict[Node, tuple[Node, int]], dict[Node | None, list[Node]]]:
    """For each backward node, its forward node and the input that it is the gradient by, or -1. Then the reverse."""
    places: dict[tuple[Node | None, Node], int] = {(link.contribution, link.op): link.place for link in links}
    backward: dict[Node, tuple[Node, int]] = {}
    forward: dict[Node | None, list[Node]] = {None: [seed for _, seed in seeds]}
    for node in topological_order(results, known=set(ancestors)):
        if (source := node.forward_node) is not None:
            backward[node] = source, places.get((node, source), -1)
            if node not in forward[None]:
                forward.setdefault(source, []).append(node)
    return backward, forward


def jvp(output: Node, nodes: Iterable[Node], tangents: Iterable[Any], unconnected: str = "error") -> Node:
    """How fast `output` changes as each of `nodes` moves along its tangent: J·t, in one forward sweep."""
    nodes, tangents = ([nodes], [tangents]) if isinstance(nodes, Node) else (list(nodes), list(tangents))
    if not nodes or len(nodes) != len(tangents):
        raise OptionError(f"jvp needs one tangent for each node, but got {len(tangents)} for {len(nodes)}")
    ancestors = checked_ancestors(output, nodes, unconnected)
    given: dict[Node, Node] = {}
    for node, tangent in zip(nodes, tangents):
        with building(derived_from(node)):
            checked = SameShape(astype(tangent, node.dtype), node)
            given[node] = given[node] + checked if node in given else checked
    parts = [
        sweep_forward([output], {node: given[node] for node in group}, shortcuts, stable_form)[0]
        for group, shortcuts in routes(ancestors, nodes, stable_form)
    ]
    terms = [part for part in parts if part is not None]
    # The last input ties the result to every placeholder that it was asked about, so that all may be fed.
    return SameShape(
        reduce(add, terms) if terms else _zeros(output, output), Fill(0, output.dtype, output, *given.values())
    )


def checked_ancestors(output: Node, targets: list[Node], unconnected: str) -> list[Node]:
    """All that `output` depends on, once it is known that it can be differentiated by the targets."""
    check_choice("unconnected", unconnected, ["error", "zero"])
    for node in [output, *targets]:
        if not isinstance(node, Node):
            raise GradientError(f"gradients takes nodes, but got a {type(node).__name__}")
        if isinstance(node, (TrainOp, MultiOp)) or not is_float(node.dtype):
            kind = (
                "a train op"
                if isinstance(node, TrainOp)
                else "an op with `results`"
                if isinstance(node, MultiOp)
                else node.dtype
            )
            raise GradientError(f"only float values have gradients, but {describe(node)} is {kind}")
    for node in filter(is_sparse, targets):
        raise GradientError(
            f"{describe(node)} is sparse, and has no gradient: to learn a weight for each entry, write the product as "
            "segment_sum(weights[:, None] * x[columns], rows, n)"
        )
    ancestors = topological_order([output])
    missing = set(targets).difference(ancestors)
    _refuse_those_in_bodies([node for node in targets if node in missing], ancestors)
    if missing and unconnected == "error":
        names = ", ".join(describe(node) for node in targets if node in missing)
        raise GradientError(f"{describe(output)} does not depend on {names}: for zeros, pass unconnected='zero'")
    return ancestors


def _refuse_those_in_bodies(missing: list[Node], ancestors: list[Node]) -> None:
    """A body holds copies of the nodes that were made in it. They would seem unconnected, and 0 would be wrong."""
    innermost_trace(missing)
    made = {node._original: node for node in missing if isinstance(node, Op)}
    for op in (x for x in ancestors if made and isinstance(x, FunctionOp)):
        for node in (x for x in every_node(op.body.results) if isinstance(x, Op) and x._original in made):
            raise GradientError(
                f"{describe(made[node._original])} was made in the body of {describe(op)}, so there is no gradient "
                "by it from outside. Make it before the body, and use it there"
            )


def _zeros(node: Node, output: Node) -> Node:
    with building(derived_from(node)):
        return Fill(0, node.dtype, node, output)
