"""Spelling out composites, and dropping what no output needs from loops and branches."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from minigraph.graph.function import Function, FunctionOp
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op, is_pure, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import Bundle, Result
from minigraph.graph.traversal import operands, replace_within, rewrite, topological_order
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.composite import Composite
from minigraph.ops.gather import ScatterAdd
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Reduce
from minigraph.ops.size import Iota
from minigraph.ops.state import TrainOp
from minigraph.transforms.shortcuts import StableForm
from minigraph.transforms.sparse_sums import join_sparse_sums

OwnForm = Callable[[Node], Node | None]  # the node itself to keep it, other nodes in its place, or None for its formula


def keeping(test: Callable[[Node], bool]) -> OwnForm:
    return lambda node: node if test(node) else None


def expand(outputs: Sequence[Node], own_form: OwnForm = lambda node: None, stable: StableForm = None) -> list[Node]:
    """Spell out every op that the caller has no form of its own for, and take out empty arrays."""
    finished: set[Function] = set()

    def rule(node: Node) -> Node | None:
        if isinstance(node, FunctionOp) and node.body in finished:
            return node.expand(*node.inputs)
        if isinstance(node, FunctionOp):
            inside = expand(node.body.results, keeping(_has_batch_rule) if node.batches_body else own_form, stable)
            finished.add(body := Function(node.body.parameters, inside))
            return node.with_body(body)
        if not is_pure(node) or isinstance(node, TrainOp):
            return None
        if 0 in node.known_shape:
            return None if isinstance(node, Iota) else Iota(node.known_shape, node.dtype)  # any array with no elements
        if (own := own_form(node)) is not None:
            return None if own is node else own
        if isinstance(node, (Reduce, Matmul, ScatterAdd)) and 0 in node.inputs[0].known_shape:
            return BroadcastTo(constant(node.identity if isinstance(node, Reduce) else 0, node.dtype), node.shape)
        return node._spell_out(stable) if isinstance(node, Composite) else node.expand(*node.inputs)

    return join_sparse_sums(rewrite(outputs, rule, edges=operands))


def _has_batch_rule(node: Node) -> bool:
    return isinstance(node, Composite) and type(node).batch_rule is not Op.batch_rule


def prune(outputs: Sequence[Node]) -> list[Node]:
    """Let each op with a body compute only the results that are used, and take only the inputs that these need."""
    needed = set(outputs)
    used: dict[Node, set[int]] = defaultdict(set)
    smaller: dict[Node, Node] = {}
    for node in reversed(topological_order(outputs, operands)):
        if node not in needed:
            continue
        if isinstance(node, Result):
            used[node.op].add(node.index)
        if isinstance(node, FunctionOp):
            indices = sorted(used[node])
            with building(standing_for(node)):
                op, places = node.only(indices, prune)
                smaller[node] = Bundle({index: op.result(place) for index, place in zip(indices, places)})
            needed.update(op.inputs)
        else:
            needed.update(node.value_inputs)
    return replace_within(outputs, smaller) if smaller else list(outputs)
