"""Evaluating a graph with NumPy, one `compute` after another. This is what every backend must agree with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from minigraph.graph.array import NDArray
from minigraph.graph.dtypes import Array
from minigraph.graph.errors import DtypeError, add_note
from minigraph.graph.leaves import Constant
from minigraph.graph.locks import state_at_rest
from minigraph.graph.node import Node, Op, PureOp, describe, is_pure
from minigraph.graph.results import MultiOp, Result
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

    def __call__(self, given: Mapping[Node, Array], run: Callable[[Op, list[Array]], Any] | None = None) -> list[Array]:
        """`run` takes the place of `compute`, for a caller that wants to watch."""
        values: dict[Node, Any] = {}
        for node in self.order:
            if node in given:
                values[node] = given[node]
            elif isinstance(node, Constant):
                values[node] = node._array
            elif isinstance(node, Variable):
                values[node] = node._read()
            elif isinstance(node, Result):
                values[node] = values[node.op][node.index]
            else:
                values[node] = (run or compute)(cast(Op, node), [values[source] for source in node.value_inputs])
            for source in node.value_inputs:
                if self.last_user.get(source) is node:
                    values.pop(source, None)
        return [values[output] for output in self.outputs]


def compute(op: Op, values: list[Array], output: Any = None) -> Any:
    """Run one op on the values of its operands. A MultiOp's output is a list of arrays."""
    has_several = isinstance(op, MultiOp)
    if output is None and getattr(op, "only_reshapes", False):  # a few rows of a large table must not cost a copy of it
        return values[0].reshape(op.known_shape)
    if output is None:
        arrays = [np.empty(x.known_shape, x.dtype) for x in (op.results if isinstance(op, MultiOp) else [op])]
        output = arrays if has_several else arrays[0]
    if isinstance(op, PureOp) and (has_several or is_pure(op)):
        shape_only = [np.broadcast_to(np.zeros((), x.dtype), x.known_shape) for x in op.inputs[len(values) :]]
        with np.errstate(all="ignore"):  # NaN and infinity are values here; check_numerics finds them
            op.compute(values + shape_only, output)
        return output
    views = [array.view(NDArray) for array in (output if has_several else [output])]
    for view in views:
        view[...] = 0
    call_users_op(op, [_read_only(value) for value in values], views if has_several else views[0])
    return output


def call_users_op(op: Op, inputs: list[Any], output: Any, stream: Any = None) -> None:
    """Call `compute` on the object that the user made, since it may keep state, and name it if it fails."""
    original = op if isinstance(op, PureOp) else op._original
    original.on_cpu, original.on_gpu = stream is None, stream is not None
    try:
        shapes = [tuple(map(int, node.known_shape)) for node in op.inputs]
        if original._last_shapes not in (None, shapes):  # Hetu's ops remember shapes in `infer_shape`
            original._ask_shape([len(shape) for shape in shapes], *(size for shape in shapes for size in shape))
        with state_at_rest():
            returned = cast(Any, original).compute(inputs, output, stream)
    except Exception as error:
        add_note(error, f"while computing {describe(op)}")
        raise
    if stream is None and isinstance(returned, (np.ndarray, np.generic)) and returned.any() and not np.any(output):
        raise DtypeError(f"compute of {describe(op)} returned its result: write it with `output_val[:] = ...`")


def _read_only(value: Array) -> Array:
    view = value.view(NDArray)
    view.flags.writeable = False
    return view
