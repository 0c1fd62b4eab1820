"""Translations of the ops that have a body. Each gives a node for each of the op's results."""

from collections.abc import Sequence
from functools import reduce

from minigraph.graph.dtypes import INT64, is_float, working_dtype
from minigraph.graph.errors import MinigraphError
from minigraph.graph.function import Function, FunctionOp, every_node, parameter_like, rewrite_everywhere
from minigraph.graph.leaves import constant, literal
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import is_concrete
from minigraph.onnx.nodes import END, Length, Onnx, arange, asserted, integers, lengths, refusal, translates
from minigraph.onnx.subgraphs import Border, CarryPort, Nested, Port, Subgraph, leaving
from minigraph.onnx.trials import FreeAxis, free_axes, with_size
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.control.branches import Call, Cond
from minigraph.ops.control.loop import Loop, Positions
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.vmap import Vmap
from minigraph.ops.control.while_loop import Room, WhileLoop
from minigraph.ops.dropout import Dropout
from minigraph.ops.elementwise import astype
from minigraph.ops.logic import equal, where
from minigraph.ops.size import size
from minigraph.transforms.expansion import expand
from minigraph.transforms.stable import stable_form

UNUSUAL_SIZE = 1009  # if it comes out of a body, then that is because it went in


def translated_results(op: FunctionOp) -> list[Node]:
    if isinstance(op, Scan):
        return _scan(op)
    if isinstance(op, WhileLoop):
        return _while_loop(op)
    if isinstance(op, Cond):
        return _cond(op)
    if isinstance(op, Call):  # `recompute` and `custom_gradient` differ from a plain function only in the gradient
        return op.body.apply(op.inputs)
    raise refusal(op, "it has no translation")


def as_batched_ops(op: Vmap) -> Function | None:
    """What an executor makes of a vmap, as a function of its inputs. The batch rules need every size."""
    if not all(is_concrete(x.shape) for x in [*op.inputs, *every_node(op.body.results)]):
        return None
    parameters = [parameter_like(x) for x in op.inputs]
    results = op.with_inputs(parameters).results
    results = rewrite_everywhere(results, lambda x: x.inputs[0] if isinstance(x, Dropout) else None)
    return Function(parameters, expand(results, stable=stable_form))


@translates(Positions)
def _positions(op: Op, x: Node) -> Node:
    return arange(0, lengths(x)[0]).astype(op.dtype)


@translates(Room)
def _room(op: Op) -> Node:
    raise refusal(op, "the gradient of a while_loop has no translation. Use scan, or jvp")


def _cond(op: Cond) -> list[Node]:
    branches = [Function(op.body.parameters, results) for results in op.branches]
    if (known := literal(op.inputs[0])) is not None:
        return branches[0 if known else 1].apply(op.inputs)
    choice = Nested("If", op.inputs[0], then_branch=Subgraph(), else_branch=Subgraph())
    arguments = [choice.capture(x) for x in op.inputs]
    yes, no = (branch.apply(arguments) for branch in branches)
    return [Port(choice, result.shape, a, b) for result, a, b in zip(op.results, yes, no)]


def _loop(count: Length, goes_on: Node) -> tuple[Nested, Node]:
    """A Loop of at most `count` steps, and the number of the step in its body."""
    limit = astype(count, INT64)
    step = Border("step", (), limit)
    return Nested("Loop", limit, goes_on, body=Subgraph([step, Border("goes_on", (), goes_on)], [])), step


def _run_body(op: Loop, loop: Nested, rows: Sequence[Node], goes_on: int | None) -> tuple[list[Node], list[Node]]:
    """The last carries, and the outputs of one step. `goes_on` is the number of the carry that ends the loop."""
    firsts, _, shared = op.split(op.inputs)
    carried = [Border(x.name, x.shape, x) for x in op.split(op.body.parameters)[0]]
    results = op.body.apply([*carried, *rows, *map(loop.capture, shared)])
    condition = constant(True) if goes_on is None else results[goes_on]
    loop.subgraphs["body"] = loop.subgraphs["body"]._replace(results=[leaving(condition)])
    return [CarryPort(loop, *each) for each in zip(carried, firsts, results)], results[op.carry_count :]


def _while_loop(op: WhileLoop) -> list[Node]:
    return _run_body(op, _loop(END, op.inputs[0])[0], [], goes_on=0)[0]


def _scan(op: Scan) -> list[Node]:
    """A Loop that gathers its rows. ONNX's own Scan needs a sequence, and one that is not empty."""
    sequences = op.split(op.inputs)[1]
    measured = sequences[0].inputs[0] if isinstance(sequences[0], Positions) else sequences[0]
    count = size(measured, 0) if op.length is None else op.length
    loop, step = _loop(count, constant(True))
    position = loop.capture(astype(count - 1, INT64)) - step if op.reverse else step
    rows = []
    for x in sequences:
        is_sure = x.known_shape[0] is not None or (op.length is None and x in (measured, sequences[0]))
        whole = x if is_sure else x.reshape(count, *lengths(x)[1:])  # which fails if x has another length
        rows.append(Onnx("Gather", loop.capture(whole), position, shape=x.known_shape[1:], axis=0))
    results, outputs = _run_body(op, loop, rows, goes_on=None)

    # A Loop takes its carries before the outputs that it stacks.
    totals = {i: _total(loop, y) for i, y in enumerate(outputs) if op.summed[i] and is_concrete(y.shape)}
    for i, y in enumerate(outputs):
        if i in totals:
            results.append(totals[i])
            continue
        stacked: Node = Port(loop, (op.length, *y.known_shape), y)
        if not op.length and not is_concrete(y.shape):
            stacked = _shaped_when_empty(stacked, count, op, op.carry_count + i)
        results.append(stacked.sum(0).astype(y.dtype) if op.summed[i] else stacked[::-1] if op.reverse else stacked)
    return results


def _total(loop: Nested, y: Node) -> Node:
    zeros = broadcast_to(constant(0, working_dtype(y.dtype) if is_float(y.dtype) else y.dtype), y.shape)
    so_far = Border("total", y.shape, zeros)
    return CarryPort(loop, so_far, zeros, so_far + y).astype(y.dtype)


def _shaped_when_empty(stacked: Node, count: Length, op: Scan, index: int) -> Node:
    """After no steps, a runtime cannot know the free sizes of a step's output. Take them from the inputs, or fail."""
    has_run, sizes = astype(count, INT64) > 0, lengths(stacked)
    for axis, own in enumerate(sizes[1:], 1):
        if isinstance(own, Node):
            found = _size_from_inputs(op, index, axis - len(sizes))
            sizes[axis] = where(asserted(has_run), own, 0) if found is None else where(has_run, own, found)
    return Onnx("Reshape", stacked, integers(sizes), shape=stacked.shape, allowzero=1)


def _size_from_inputs(op: Scan, index: int, axis: int) -> Node | None:
    """A free size of a result, if it is that of some of the inputs' axes, broadcast with each other."""

    def follows(axes: Sequence[FreeAxis], number: int) -> bool:
        try:
            return with_size(op, axes, number).result(index).known_shape[axis] == number
        except MinigraphError:
            return False

    sources = [each for each in free_axes(op) if follows([each], UNUSUAL_SIZE)]
    if not sources or not follows(sources, 1):
        return None
    return reduce(lambda a, b: where(equal(a, 1), b, a), (size(*each) for each in sources))
