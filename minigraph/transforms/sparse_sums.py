"""The gradients of many slices of one array, or of many lookups in it, go into one array of zeros and not one each."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from minigraph.graph.node import Node, Op, settings_of, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Sizes, replaced
from minigraph.graph.traversal import operands, replace_within, topological_order
from minigraph.ops.arithmetic import Add
from minigraph.ops.gather import ScatterAdd
from minigraph.ops.regions import Assemble, Region
from minigraph.ops.views import Reshaping, Transpose


def join_sparse_sums(outputs: Sequence[Node]) -> list[Node]:
    order = topological_order(outputs, operands)
    sums: list[Node] = [node for node in order if type(node) is Add]
    uses = Counter([*outputs, *(source for node in order for source in node.value_inputs)])
    inner = {x for node in sums for x in node.inputs if type(x) is Add and uses[x] == 1}
    joined: dict[Node, Node] = {}
    for root in (node for node in sums if node not in inner):
        terms, waiting = [], [root]
        while waiting:
            node = waiting.pop()
            if node is root or node in inner:
                waiting += reversed(node.inputs)
            else:
                terms.append(node)
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for place, term in enumerate(terms):
            alike[_kind_of(term) or place].append(term)
        if len(alike) < len(terms):
            with building(standing_for(root)):
                joined[root] = reduce(Add, map(_as_one, alike.values()))
    return replace_within(outputs, joined) if joined else list(outputs)


def _under_views(node: Node) -> tuple[Any, list[Op]]:
    views: list[Op] = []
    while isinstance(node, (Reshaping, Transpose)):
        views.append(node)
        node = node.inputs[0]
    return node, views


def _kind_of(term: Node) -> Hashable:
    base, views = _under_views(term)
    if not (isinstance(base, ScatterAdd) or (isinstance(base, Assemble) and base.fill == 0)):
        return None
    changing = (x for x in views if isinstance(x, Transpose) or x.shape != x.inputs[0].shape)
    return type(base), base.shape, *((x.shape, *settings_of(x).values()) for x in changing)


def _as_one(terms: list[Node]) -> Node:
    if len(terms) == 1:
        return terms[0]
    bases, (first, views) = [_under_views(term)[0] for term in terms], _under_views(terms[0])
    if isinstance(first, Assemble):
        pieces, regions = [x for base in bases for x in base.inputs], [x for base in bases for x in base.regions]
        covers = _fit_together(regions, first.sizes)  # as the gradients of a `split` do
        whole: Node = Assemble(first.sizes, pieces, regions, fill=None if covers else 0, adds=not covers)
    else:
        whole = ScatterAdd(_stacked([x.inputs[0] for x in bases]), _stacked([x.inputs[1] for x in bases]), first.count)
    for view in reversed(views):
        whole = view.with_inputs([whole, *view.inputs[1:]])
    return whole


def _fit_together(regions: list[Region], sizes: Sizes) -> bool:
    """Whether they are stretches of one axis of fixed size, with no gap and no overlap."""
    for axis in range(len(sizes)):
        stretches = [(x.starts[axis], x.sizes[axis]) for x in regions]
        if all(type(number) is int for pair in [*stretches, sizes[axis : axis + 1]] for number in pair):
            starts, counts = zip(*sorted(stretches))
            if (*starts, sizes[axis]) == (0, *accumulate(counts)):
                return all(x == Region.along(sizes, axis, *pair) for x, pair in zip(regions, stretches))
    return False


def _stacked(pieces: list[Node]) -> Node:
    regions, end = [], 0
    for piece in pieces:
        regions.append(Region.along(piece.known_shape, 0, end, piece.known_shape[0]))
        end = end + piece.known_shape[0]
    return Assemble(replaced(pieces[0].known_shape, 0, end), pieces, regions)
