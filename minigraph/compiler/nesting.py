"""The stage for a loop or a branch: a plan for each body, and where its parameters and results lie."""

from collections.abc import Callable, Sequence

from minigraph.compiler.plan import Body, Buffer, Nested, Plan, Relay, Tensor, Window
from minigraph.graph.dtypes import BOOL, Dtype
from minigraph.graph.function import FunctionOp, Parameter
from minigraph.graph.node import Node, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Sizes, c_strides
from minigraph.graph.sizes import at_least
from minigraph.ops.control.branches import Call, Cond
from minigraph.ops.control.loop import Loop

PlanBody = Callable[[Sequence[Node], Sequence[Node]], Plan]  # from parameters and results


def nested_stage(op: FunctionOp, reads: list[Tensor], writes: list[Tensor], plan_body: PlanBody) -> Nested:
    with building(standing_for(op)):
        if isinstance(op, Loop):
            bodies = [_loop(op, reads, writes, plan_body(op.body.parameters, op.body.results))]
        else:
            assert isinstance(op, Call)
            plans = [plan_body(op.body.parameters, results) for results in op.branches]
            bodies = [Body(plan, "counted", list(map(Window, _borders(plan), reads + writes))) for plan in plans]
        if isinstance(op, Cond):
            bodies[0].runs, bodies[1].runs = "if", "unless"
            bodies[0].predicate = bodies[1].predicate = reads[0]
        arena = _temporary((at_least(*(body.plan.arena_bytes for body in bodies)),), BOOL)
    for body in bodies:
        for inner, outer, stride in body.windows:
            inner.within += [(outer.buffer, outer.offset), (outer.buffer, stride // inner.dtype.itemsize)]
        for relay in body.relays:
            relay.now.within += [(relay.first.buffer, relay.first.offset), (relay.last.buffer, 0)]
            relay.next.within.append((relay.last.buffer, 0))
    spares = [relay.spare for body in bodies for relay in body.relays if relay.spare is not relay.last]
    return Nested([op], reads, [*writes, *spares, arena], bodies, arena.buffer)


def _borders(plan: Plan) -> list[Buffer]:
    return [*plan.feeds, *(tensor.buffer for tensor in plan.results)]


def _temporary(sizes: Sizes, dtype: Dtype) -> Tensor:
    return Tensor(Buffer("temporary", Parameter("workspace", sizes, dtype)), sizes, c_strides(sizes))


def _loop(op: Loop, reads: list[Tensor], writes: list[Tensor], plan: Plan) -> Body:
    (now, rows, shared), (firsts, sequences, wholes) = op.split(plan.feeds), op.split(reads)
    results, count = [tensor.buffer for tensor in plan.results], op.carry_count
    # A carry that begins where it ends is changed in place.
    spares = [
        x if x.buffer is first.buffer else _temporary(x.sizes, x.buffer.dtype) for first, x in zip(firsts, writes)
    ]
    windows = list(map(Window, shared, wholes))
    for row, stack in [*zip(rows, sequences), *zip(results[count:], writes[count:])]:
        windows.append(Window(row, stack, row.nbytes))
    relays = list(map(Relay, now, results, firsts, writes, spares))
    return (
        Body(plan, "counted", windows, relays, op.length, op.reverse)
        if sequences
        else Body(plan, "while", windows, relays)
    )
