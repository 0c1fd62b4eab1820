"""How an update rule reads and writes a variable and its slots: whole, or only in the rows that were looked up."""

from collections.abc import Sequence

from minigraph import init
from minigraph.graph.dtypes import INT64, working_dtype
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node
from minigraph.graph.origin import building, current_origin
from minigraph.graph.shapes import Shape
from minigraph.graph.variable import Variable
from minigraph.ops.arithmetic import maximum
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import widen
from minigraph.ops.gather import Embedding, FirstEqual, ScatterAdd
from minigraph.ops.joining import concatenate
from minigraph.ops.logic import equal, where
from minigraph.ops.markers import WholeBatch
from minigraph.ops.size import count_along, size
from minigraph.ops.state import UpdateRows, assign


class Parameter:
    def __init__(self, variable: Variable, gradient: Node) -> None:
        self.variable, self.dtype = variable, working_dtype(variable.dtype)
        self.gradient = widen(gradient)
        self.value = widen(self._read(variable))
        self.updates: list[Node] = []
        self._slots: dict[str, Variable] = {}

    def slot(self, name: str, first_value: float = 0) -> Node:
        """Make state of the variable's shape, which belongs to this train op, and return its old value."""
        origin = current_origin()
        with building(origin._replace(scope=(origin.scope[-1], *self.variable.scope))):
            slot = init.constant(self.variable.shape, first_value, f"{self.variable.name}.{name}", False, self.dtype)
        slot._only_for_training = True
        self._slots[name] = slot
        return self._read(slot)

    def set(self, value: Node, slot: str | None = None) -> Node:
        """Give the variable, or one of its slots, its new value."""
        self.updates.append(self._write(self.variable if slot is None else self._slots[slot], value))
        return value

    def scalar(self, node: Node) -> Node:
        """A float64 scalar in this parameter's precision, so that it does not widen the arithmetic."""
        return node.astype(self.dtype)

    def _read(self, variable: Variable) -> Node:
        return variable

    def _write(self, variable: Variable, value: Node) -> Node:
        return assign(variable, value)


class SparseParameter(Parameter):
    """One row for each id that was looked up. A repeated id's gradients are summed at its first appearance."""

    def __init__(self, table: Variable, terms: Sequence[Node]) -> None:
        """`terms` are the RowGradients that the table's gradient is the sum of."""
        rows, gradients = [term.inputs[0].reshape(-1) for term in terms], [term.inputs[1] for term in terms]
        self.rows = WholeBatch(concatenate(rows), *gradients)
        width = size(table, range(1, len(table.known_shape)))
        by_row = concatenate([widen(g).reshape(size(ids), width) for g, ids in zip(gradients, rows)])
        self.written_rows = DistinctRows(self.rows)
        super().__init__(
            table, SumByRow(WholeBatch(by_row, *rows), self.rows).reshape(size(self.rows), *table.known_shape[1:])
        )

    def _read(self, variable: Variable) -> Node:
        return Embedding(variable, maximum(self.rows, 0), sparse=False)  # row -1 is never written

    def _write(self, variable: Variable, value: Node) -> Node:
        return UpdateRows(value, self.written_rows, variable, adds=False)


class DistinctRows(Composite):
    """The rows, with -1 in place of each repeat."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, rows: Node) -> Node:
        return where(equal(FirstEqual(rows), count_along(rows.known_shape[0], dtype=INT64)), rows, -1)


class SumByRow(Composite):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return input_shapes[0]

    def expand(self, values: Node, rows: Node) -> Node:
        return ScatterAdd(values, FirstEqual(rows), rows.known_shape[0])


def only_looked_up(graph: list[Node], variables: list[Variable]) -> set[Node]:
    """The tables whose only use is as a sparse embedding. What a body does with one shows in its gradient."""
    tables: set[Node] = set(variables)
    for node in graph:
        is_lookup = isinstance(node, Embedding) and node.sparse
        if not isinstance(node, FunctionOp):
            tables.difference_update(node.value_inputs[is_lookup:])
    return tables
