"""Evaluating a graph with NumPy, one `compute` after another. This is what every backend must agree with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from minigraph.graph.array import NDArray
from minigraph.graph.dtypes import Array
from minigraph.graph.errors import DtypeError, add_note
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op, PureOp, describe, is_ours
from minigraph.graph.traversal import operands, topological_order
from minigraph.graph.variable import Variable


class Interpreter:
    """Computes the outputs of a graph in which every shape is known."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs = list(outputs)
        self.order = topological_order(outputs, operands)
        self.last_user = {source: node for node in self.order for source in node.value_inputs}
        for output in outputs:
            self.last_user.pop(output, None)

    def __call__(
        self, given: Mapping[Node, Array], run: Callable[[Op, list[Array]], Array] | None = None
    ) -> list[Array]:
        """`run` takes the place of `compute`, for a caller that wants to watch."""
        values: dict[Node, Array] = {}
        for node in self.order:
            if node in given:
                values[node] = given[node]
            elif isinstance(node, Constant):
                values[node] = node._array
            elif isinstance(node, Variable):
                values[node] = node._read()
            else:
                values[node] = (run or compute)(cast(Op, node), [values[source] for source in node.value_inputs])
            for source in node.value_inputs:
                if self.last_user.get(source) is node:
                    values.pop(source, None)
        return [values[output] for output in self.outputs]


def compute(op: Op, values: list[Array], output: Array | None = None) -> Array:
    """Run one op on the values of its operands."""
    if output is None:
        output = np.empty(op.known_shape, op.dtype)
    if is_ours(op):
        shape_only = [np.broadcast_to(np.zeros((), x.dtype), x.known_shape) for x in op.inputs[len(values) :]]
        with np.errstate(all="ignore"):  # NaN and infinity are values here; check_numerics finds them
            op.compute(values + shape_only, output)
    else:
        output[...] = 0
        call_users_op(op, [_read_only(value) for value in values], output.view(NDArray))
    return output


def call_users_op(op: Op, inputs: list[Any], output: Any, stream: Any = None) -> None:
    """Call `compute` on the object that the user made, since it may keep state, and name it if it fails."""
    original = op if isinstance(op, PureOp) else op._original
    original.on_cpu, original.on_gpu = stream is None, stream is not None
    try:
        shapes = [node.known_shape for node in op.inputs]
        if original._last_shapes not in (None, shapes):  # Hetu's ops remember shapes in `infer_shape`
            original._show_shapes(shapes)
        returned = cast(Any, original).compute(inputs, output, stream)
    except Exception as error:
        add_note(error, f"while computing {describe(op)}")
        raise
    if stream is None and isinstance(returned, (np.ndarray, np.generic)) and returned.any() and not output.any():
        raise DtypeError(f"compute of {describe(op)} returned its result: write it with `output_val[:] = ...`")


def _read_only(value: Array) -> Array:
    view = value.view(NDArray)
    view.flags.writeable = False
    return view
