"""Moving work out of loops: before them what no carry decides, and after them the products that they only sum."""

import math
from collections.abc import Sequence
from functools import partial

from minigraph.compiler.layouts import Accumulator
from minigraph.compiler.plan import Target
from minigraph.graph.dtypes import is_float, working_dtype
from minigraph.graph.function import Function, parameter_like, rewrite_everywhere
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op, PureOp, is_pure, standing_for
from minigraph.graph.origin import building
from minigraph.graph.results import Bundle, MultiOp
from minigraph.graph.traversal import dependents, operands, replace_within, substitute, topological_order
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.control.bodies import has_effect
from minigraph.ops.control.loop import Carry, Loop, Output
from minigraph.ops.control.scan import Scan
from minigraph.ops.matmul import AddProduct, Matmul
from minigraph.ops.views import View
from minigraph.transforms.batching import Batch, linear_parts

MAX_GROWTH = 16  # a value that is computed for all steps at once may be this many times as large as the sequences


class TileLoop(Scan):
    """A loop that is there to bound memory, so nothing is moved out of it."""


def move_out_of_loops(outputs: Sequence[Node], target: Target) -> list[Node]:
    def rule(node: Node) -> Node | None:
        if not isinstance(node, Loop) or isinstance(node, TileLoop):
            return None
        steps = (step(node) for step in (_hoist, _sink, partial(_prepare_weights, target=target)))
        return next((better for better in steps if better is not None), None)

    return rewrite_everywhere(outputs, rule, operands)


def sums_as_carries(outputs: Sequence[Node]) -> list[Node]:
    """Backends know no summed outputs: each becomes a carry that starts at 0."""

    def rule(loop: Node) -> Node | None:
        if not isinstance(loop, Loop) or not any(loop.summed):
            return None
        sums, stacked = {}, {}
        for index, (node, is_summed) in enumerate(loop.outputs, loop.carry_count):
            if is_summed:
                dtype = working_dtype(node.dtype) if is_float(node.dtype) else node.dtype
                sums[index] = running_sum(Accumulator(BroadcastTo(constant(0, dtype), node.shape)), node)
            else:
                stacked[index] = Output(node)
        new = type(loop)(
            [*loop.carries, *sums.values()], loop.sequences, loop.shared, [*stacked.values()], loop.reverse
        )
        places = [*range(loop.carry_count), *sums, *stacked]
        return Bundle({index: x.astype(loop.result(index).dtype) for index, x in zip(places, new.results)})

    return rewrite_everywhere(outputs, rule, operands)


def running_sum(first: Node, term: Node) -> Carry:
    """Nothing else may use `first`: a product is added to it in place."""
    so_far = parameter_like(first)
    is_product = type(term) is Matmul and term.ndim == 2 and term.dtype == first.dtype
    return Carry(so_far, first, AddProduct(*term.inputs, so_far) if is_product else so_far + term)


def beneath_views(node: Node) -> Node:
    while isinstance(node, (View, BroadcastTo)):
        node = node.inputs[0]
    return node


def _elements(nodes: Sequence[Node]) -> int:
    return sum(math.prod(node.known_shape) for node in nodes)


def _hoist(loop: Loop) -> Node | None:
    """What is the same in every step is computed once, and a product of a sequence's rows is one tall product."""
    order = topological_order(loop.body.results, operands)
    bound = dependents(order, [*(carry.parameter for carry in loop.carries), *filter(has_effect, order)])
    changing = dependents(order, [*bound, *loop.sequences])
    read = [*loop.body.results, *(x for node in order if node in changing for x in node.value_inputs)]
    fixed = [x for x in dict.fromkeys(map(beneath_views, read)) if x not in changing and x.value_inputs]
    fixed = [x for x in fixed if not x._is_from_shapes and not isinstance(x, MultiOp)]

    def suits_all_steps(node: Node) -> bool:
        if type(node) is not Matmul or node in bound or node.inputs[0] not in changing or node.inputs[1] in changing:
            return False
        needed = [x for x in topological_order([node], operands) if x in changing]
        rows = _elements([x for x in needed if not isinstance(x, Op)])
        return all(not isinstance(x, MultiOp) and _elements([x]) <= MAX_GROWTH * rows for x in needed)

    products = [] if fixed else list(filter(suits_all_steps, order))
    if not fixed and not products:
        return None
    own = {node: parameter_like(node) for node in [*fixed, *products]}
    batch = Batch(list(own), loop.sequences, loop.shared, loop.length)
    results = substitute(loop.body.results, own, operands)
    carries = [carry._replace(next=result) for carry, result in zip(loop.carries, results)]
    sequences = loop.sequences | {own[node]: batch.of(node) for node in products}
    shared = loop.shared | {own[node]: batch.copy(node) for node in fixed}
    outputs = list(map(Output, results[loop.carry_count :], loop.summed))
    return Bundle(type(loop)(carries, sequences, shared, outputs, loop.reverse).results)


def _sink(loop: Loop) -> Node | None:
    """A weight's gradient is a sum of thin products. Keeping their factors makes it one product, after the loop."""
    order = topological_order(loop.body.results, operands)
    changing = dependents(order, [*(carry.parameter for carry in loop.carries), *loop.sequences])
    sunk: dict[int, list[Node]] = {}
    for index, (node, is_summed) in enumerate(loop.outputs):
        terms = [x for x in topological_order([node], linear_parts) if not linear_parts(x)]
        if is_summed and all(_has_total_rule(x) and changing.issuperset(x.value_inputs) for x in terms):
            factors = list(dict.fromkeys(beneath_views(x) for term in terms for x in term.value_inputs))
            if _elements([x for x in factors if x not in loop.sequences]) <= 2 * _elements(terms):
                sunk[index] = factors
    if not sunk:
        return None
    kept = {index: output for index, output in enumerate(loop.outputs) if index not in sunk}
    outputs = [*kept.values()]
    stacked = dict.fromkeys(x for factors in sunk.values() for x in factors if x not in loop.sequences)
    places = {node: place for place, (node, is_summed) in enumerate(outputs) if not is_summed}
    for node in (x for x in stacked if x not in places):
        places[node] = len(outputs)
        outputs.append(Output(node))
    new = type(loop)(loop.carries, loop.sequences, loop.shared, outputs, loop.reverse)
    results = dict(zip([*range(loop.carry_count), *(loop.carry_count + index for index in kept)], new.results))
    samples = loop.sequences | {node: new.result(loop.carry_count + places[node]) for node in stacked}
    batch = Batch([loop.outputs[index].node for index in sunk], samples, loop.shared, loop.length)
    return Bundle(results | {loop.carry_count + index: batch.total(loop.outputs[index].node) for index in sunk})


def _prepare_weights(loop: Loop, target: Target) -> Node | None:
    """A backend may lay a weight out for its products. That is the same in every step, so it is hoisted next."""
    order = topological_order(loop.body.results, operands)
    products: list[Node] = [x for x in order if type(x) is Matmul and beneath_views(x.inputs[1]) in loop.shared]
    forms = {}
    for product in products:
        with building(standing_for(product)):  # or a profile would name the loop
            if (form := target.form_in_loops(product)) is not None:
                forms[product] = form
    return loop.with_body(Function(loop.body.parameters, replace_within(loop.body.results, forms))) if forms else None


def _has_total_rule(node: Node) -> bool:
    is_plain = not isinstance(node, Matmul) or node.ndim == 2
    return is_pure(node) and type(node).total_rule is not PureOp.total_rule and is_plain
