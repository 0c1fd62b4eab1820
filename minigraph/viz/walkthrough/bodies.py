"""What a walkthrough says about an op with a body that it takes as one step."""

from collections.abc import Mapping

from minigraph.graph.dtypes import Array
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node
from minigraph.ops.control.branches import Cond
from minigraph.ops.control.custom import CustomGradient
from minigraph.ops.control.loop import Loop
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.vmap import Vmap
from minigraph.viz.text import count_text


def forward_note(op: FunctionOp, values: Mapping[Node, Array]) -> str:
    if isinstance(op, Scan):
        count = len(values[op.inputs[op.carry_count]])
        if isinstance(op, Vmap):
            return f"The body runs on {count_text(count, 'sample')}."
        return f"The body runs {count_text(count, 'time')}{', from the last row to the first' * op.reverse}."
    if isinstance(op, Loop):
        return "The body runs for as long as the condition holds."
    if isinstance(op, Cond):
        return f"The predicate is {'true' if values[op.inputs[0]] else 'false'}, and only that branch runs."
    return "The body runs once."


def backward_note(op: FunctionOp) -> str:
    if isinstance(op, Vmap):
        return "Each sample has its own gradient. Those by a value that all samples share are summed."
    if isinstance(op, Loop):
        return (
            "The gradient of a loop is a loop in the other direction. It carries the gradient by the carry from step "
            "to step, and sums the gradients by a value that all steps share."
        )
    if isinstance(op, Cond):
        return "The gradient goes back through the branch that was taken, and through no other."
    if isinstance(op, CustomGradient):
        return "The gradients by its arguments come from the function's own backward, not from the chain rule."
    return "The body is computed again, and the chain rule goes back through it."
