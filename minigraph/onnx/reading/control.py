"""If, Loop and Scan. Each body comes as a function from nodes to nodes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import entries_of, is_true, larger, sizes
from minigraph.onnx.reading.table import reads, unsupported

Body = Callable[..., list[Node]]


class _MayStop(Exception):
    """The body of a loop computes its condition, so the loop is not a scan."""


@reads("If")
def branch(condition: Node, *, then_branch: Body, else_branch: Body) -> Any:
    if isinstance(condition, Constant):  # the other branch need not even fit the shapes
        return then_branch() if is_true(condition) else else_branch()
    return ops.cond(condition.reshape(()), then_branch, else_branch)


@reads("Loop")
def loop(count: Node | None, condition: Node | None, *firsts: Node, body: Body, outputs: int) -> list[Node]:
    stacks = outputs > len(firsts)
    if count is not None and (condition is None or is_true(condition)) and (stacks or entries_of(count)):
        with suppress(_MayStop):
            return _counted(sizes(count, "the trip count")[0], condition is not None, firsts, body)
    if stacks:
        if count is not None and condition is not None and not isinstance(condition, Constant):
            sizes(condition, "the condition")  # for its advice
        raise unsupported("scan outputs of a Loop that a condition can end, since values would decide their length")
    if count is None and condition is None:
        raise unsupported("a Loop with neither a trip count nor a condition")

    def goes_on(state: list[Node]) -> Node:
        return state[1] if count is None else state[1] & (state[0] < count.reshape(()))

    def step(state: list[Node]) -> list[Node]:
        holds, *carried = body(*state)[: 1 + len(firsts)]
        return [state[0] + 1, state[1] if condition is None else holds.reshape(()), *carried]

    holds = ops.constant(True) if condition is None else condition.reshape(())
    return list(ops.while_loop(goes_on, step, [ops.constant(0, "int64"), holds, *firsts])[2:])


def _counted(count: Any, has_condition: bool, firsts: tuple[Node, ...], body: Body) -> list[Node]:
    def step(carried: list[Node], position: Node) -> tuple[list[Node], list[Node]]:
        holds, *results = body(position, ops.constant(True), *carried)
        if has_condition and not is_true(holds):
            raise _MayStop
        return results[: len(firsts)], results[len(firsts) :]

    lasts, stacked = ops.scan(step, list(firsts), ops.arange(larger(count, 0), dtype="int64"))
    return [*lasts, *stacked]


@reads("Scan")
def scan(
    *inputs: Node,
    body: Body,
    num_scan_inputs: int,
    version: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> list[Node]:
    if version < 9:
        raise unsupported("the Scan of opset 8, which has a batch axis")
    count = len(inputs) - num_scan_inputs

    def step(carried: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        results = body(*carried, *rows)
        return results[:count], results[count:]

    xs = [ops.moveaxis(x, axis, 0) if axis else x for x, axis in _paired(inputs[count:], scan_input_axes)]
    xs = [x[::-1] if is_reversed else x for x, is_reversed in _paired(xs, scan_input_directions)]
    lasts, ys = ops.scan(step, list(inputs[:count]), xs)
    ys = [y[::-1] if is_reversed else y for y, is_reversed in _paired(ys, scan_output_directions)]
    return [*lasts, *(ops.moveaxis(y, 0, axis) if axis else y for y, axis in _paired(ys, scan_output_axes))]


def _paired(nodes: Any, settings: list[int] | None) -> list[tuple[Node, int]]:
    return list(zip(nodes, settings or [0] * len(nodes), strict=True))
