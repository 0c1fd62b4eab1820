"""Train ops: the only nodes that change variables. A step runs them last, once nothing can refuse it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.graph.dtypes import INT64, Array
from minigraph.graph.errors import DtypeError
from minigraph.graph.node import Node, Op, PureOp, describe, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Shape, same_shape
from minigraph.graph.variable import Variable
from minigraph.ops.elementwise import astype


class TrainOp(PureOp):
    """A node that is run for its effect. It has no value."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()


class Group(TrainOp):
    """Several train ops as one."""

    def __init__(self, name: str, members: Sequence[Node], optimizer: Any = None) -> None:
        super().__init__(*members)
        self.name, self.optimizer = name, optimizer
        # For checkpoints: the role of each of the optimizer's variables, and the parameter that it serves.
        self.slots: dict[Variable, tuple[str, Variable | None]] = {}
        self.trained: dict[Variable, list[Node]] = {}  # the members that stop if a variable is frozen later
        self.listed: list[Variable] = []  # trainable ones that the user named, which are trained in any case


class Update(TrainOp):
    """Changes the variable that is its last input. `compute` gets that variable's buffer as its output."""

    value_input_count = -1

    @property
    def variable(self) -> Variable:
        assert isinstance(self.inputs[-1], Variable)
        return self.inputs[-1]


class Assign(Update):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return same_shape(input_shapes[0], input_shapes[1], "a variable and its new value")

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        output_val[...] = input_vals[0]


class UpdateRows(Update):
    """Sets row rows[i] of a variable to values[i], or adds that to it. A negative row is skipped.

    It costs time only for those rows. Rows that are set must differ from each other.
    """

    combine = "sum"

    def __init__(self, values: Node, rows: Node, variable: Variable, adds: bool) -> None:
        super().__init__(astype(values, variable.dtype), astype(rows, INT64), variable)
        self.adds = adds

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        values, rows = input_vals[:2]
        values, rows = values[rows >= 0], rows[rows >= 0]
        if self.adds:
            np.add.at(output_val, rows, values)
        else:
            output_val[rows] = values


class RowState(PureOp):
    """An op whose state is a table, of which a step moves only some rows."""

    @classmethod
    def row_update(cls, ops: Sequence[Any]) -> Update:
        """What one training step does to the table, given all of its ops that share it."""
        raise NotImplementedError


def stateful_ops(nodes: Iterable[Node]) -> list[Op]:
    """In order of creation. An op counts as used if its gradient is."""
    used = {each: None for node in nodes for each in (node, node.forward_node)}
    return sorted((op for op in used if isinstance(op, Op) and op.state_variables), key=lambda op: op._serial)


def state_after(ops: Iterable[Op], before: Mapping[Variable, Node]) -> dict[Variable, Node]:
    """Each op moves its state on from where the one before left it."""
    values = dict(before)
    for op in ops:
        with building(standing_for(op)):
            values.update(zip(op.state_variables, op.moved_state(*(values.get(x, x) for x in op.state_variables))))
    return values


def state_updates(nodes: Iterable[Node]) -> list[Update]:
    """What a training step does to the state of the ops among `nodes`."""
    ops = stateful_ops(nodes)
    whole = {variable for op in ops if not isinstance(op, RowState) for variable in op.state_variables}
    by_table: dict[Variable, list[RowState]] = defaultdict(list)
    for op in ops:
        if isinstance(op, RowState) and op.state_variables[0] not in whole:
            by_table[op.state_variables[0]].append(op)
    updates: list[Update] = []
    for sharers in by_table.values():
        with building(standing_for(sharers[0])):
            updates.append(sharers[0].row_update(sharers))
    for variable, value in state_after((op for op in ops if op.state_variables[0] in whole), {}).items():
        with building(standing_for(value)):
            updates.append(Assign(astype(value, variable.dtype), variable))
    return updates


def assign(variable: Variable, node: Any) -> Node:
    """A train op that sets `variable` to the value of `node` at the end of the step."""
    if not isinstance(variable, Variable):
        got = describe(variable) if isinstance(variable, Node) else f"a {type(variable).__name__}"
        raise DtypeError(f"only a Variable with a value can be assigned, but got {got}")
    return Assign(astype(node, variable.dtype), variable)
