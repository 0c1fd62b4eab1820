"""What all optimizers share: finding the variables, their gradients, and the learning rate."""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np

from minigraph import init
from minigraph.graph.dtypes import FLOAT64, INT64, Array, is_float
from minigraph.graph.errors import DtypeError, GradientError, OptionError, check_number
from minigraph.graph.leaves import Source, as_node
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.origin import building, current_origin, scope
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Variable
from minigraph.graph.variable import variables as variables_of
from minigraph.ops.arithmetic import Add, maximum, square
from minigraph.ops.broadcast import Fill, SameShape
from minigraph.ops.elementwise import astype, widen
from minigraph.ops.gather import row_gradients
from minigraph.ops.state import Group, assign
from minigraph.ops.transcendental import sqrt
from minigraph.optim.parameters import Parameter, SparseParameter, only_looked_up
from minigraph.runtime.checkpoint_parts import given_variables
from minigraph.transforms.gradients import gradients, total_of


class LearningRate(Source):
    """Reads the optimizer's rate at every step."""

    def __init__(self, optimizer: "Optimizer") -> None:
        super().__init__("learning_rate", (), FLOAT64)
        self.optimizer = optimizer
        self._last: object = None
        self._array: Array = np.zeros(())

    def _read(self, group: str, shard: tuple[int, int]) -> Array:
        rate = self.optimizer.learning_rate
        if type(rate) is not float and hasattr(rate, "get"):
            rate = rate.get()
        if rate is not self._last:
            self._array, self._last = np.array(check_number("learning_rate", rate, 0)), rate
        return self._array


class Clock:
    """The scalars of one train op, in float64: the rate, and the number of the step, from 1."""

    def __init__(self, optimizer: "Optimizer") -> None:
        self.rate: Node = LearningRate(optimizer)
        self.updates: list[Node] = []
        self.slots: dict[Variable, tuple[str, Variable | None]] = {}

    @cached_property
    def step(self) -> Node:
        count = init.zeros((), "steps", trainable=False, dtype=INT64)
        count._only_for_training = True
        self.slots[count] = ("steps", None)
        self.updates.append(assign(count, count + 1))
        return (count + 1).astype(FLOAT64)


class Optimizer:
    """`learning_rate` is a number or a scheduler. It is read at every step, and may be set between steps."""

    _name = "optimizer"  # this and the names of slots are in the keys of checkpoints, so they never change
    _allows_sparse = True

    def __init__(self, learning_rate: Any, l2reg: float = 0) -> None:
        if isinstance(learning_rate, Mapping):
            raise OptionError("an optimizer takes its learning rate first: the variables go to minimize")
        self.learning_rate = (
            learning_rate if hasattr(learning_rate, "get") else check_number("learning_rate", learning_rate, 0)
        )
        self._l2reg = check_number("l2reg", l2reg, 0)

    @staticmethod
    def get_var_list(loss: Node | list[Node]) -> list[Variable]:
        """Hetu's name for `variables(loss, trainable=True)`, of which only floats can be trained."""
        return [x for x in variables_of(loss, trainable=True) if is_float(x.dtype)]

    def minimize(self, loss: Node | list[Node], var_list: Any = None) -> Node:
        """A train op that takes one step on `var_list`, or on every trainable variable that `loss` uses."""
        loss = total_of(loss) if isinstance(loss, list) else loss
        if not isinstance(loss, Node):
            raise DtypeError(f"minimize takes a node, but got a {type(loss).__name__}")
        graph = topological_order([loss])
        is_listed = var_list is not None
        if var_list is None:
            var_list = [x for x in graph if isinstance(x, Variable) and x.trainable and is_float(x.dtype)]
        elif isinstance(var_list, Mapping) or hasattr(var_list, "variables"):
            var_list = given_variables(var_list, trainable=True).values()
        given = dict.fromkeys([var_list] if isinstance(var_list, Node) else var_list)
        if is_listed and not given:  # Hetu trains everything then, which would hide a filter that matched nothing
            raise GradientError(
                f"var_list has no trainable variable for {describe(loss)}: list some, or pass None to train them all"
            )
        variables = _movable(given, graph)
        sparse = only_looked_up(graph, variables) if self._allows_sparse else set()

        parameters: list[Parameter] = []
        for variable, gradient in zip(variables, gradients(loss, variables)):
            if variable in sparse and (terms := row_gradients(gradient)):
                with scope(self._name):  # so that pictures fold these nodes with the rest of the optimizer
                    parameters.append(SparseParameter(variable, terms))
            elif not _is_zero(gradient):  # where no gradient arrives, as behind stop_gradient, no weight decays
                parameters.append(Parameter(variable, gradient))
        if not parameters:
            raise GradientError(f"{describe(loss)} has a gradient by no trainable variable")
        return self._train_op(parameters, is_listed)

    def apply_gradients(self, gradients_and_variables: Iterable[tuple[Any, Variable]]) -> Node:
        """A train op that takes one step with the given gradients."""
        pairs = list(gradients_and_variables)
        graph = topological_order(gradient for gradient, _ in pairs if isinstance(gradient, Node))
        movable = set(_movable([variable for _, variable in pairs], graph))
        checked = [(SameShape(astype(g, x.dtype), x), x) for g, x in pairs if x in movable and g is not None]
        if not checked:
            raise OptionError("apply_gradients needs at least one (gradient, variable) pair")
        return self._train_op([Parameter(variable, gradient) for gradient, variable in checked], is_listed=True)

    def _train_op(self, parameters: list[Parameter], is_listed: bool) -> Node:
        with building(current_origin()), scope(self._name):
            clock = Clock(self)
            updates: list[Node] = []
            for parameter in parameters:
                gradient = parameter.gradient + self._l2reg * parameter.value if self._l2reg else parameter.gradient
                parameter.set(parameter.value - self._descent(parameter, gradient, clock))
                updates += parameter.updates
            train_op = Group(self._name, updates + clock.updates, self)
        train_op.slots = {slot: (role, p.variable) for p in parameters for role, slot in p._slots.items()}
        train_op.slots |= clock.slots
        trained = {p.variable: p.updates for p in parameters if p.variable.trainable}
        train_op.trained, train_op.listed = ({}, list(trained)) if is_listed else (trained, [])
        return train_op

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        """What to subtract from the parameter."""
        raise NotImplementedError


def _movable(variables: Iterable[Any], graph: list[Node]) -> list[Variable]:
    """In order of creation, and without the state that ops move by themselves, such as centers."""
    for variable in variables:
        if not isinstance(variable, Variable) or not is_float(variable.dtype):
            raise DtypeError(f"an optimizer can only move float variables, but got {variable!r:.80}")
    owned = {variable for node in graph if isinstance(node, Op) for variable in node.state_variables}
    return sorted((x for x in variables if x not in owned), key=lambda variable: variable._serial)


def _is_zero(gradient: Node) -> bool:
    return isinstance(gradient, Fill) and gradient.number == 0


def clip_by_global_norm(gradients: Iterable[Any], limit: float) -> list[Node]:
    """The gradients, scaled down together if the norm of them all is above `limit`."""
    limit = check_number("limit", limit, 0, ends="(]")
    nodes = [as_node(gradient) for gradient in gradients]
    if not nodes:
        return []
    # The squares are summed in float64, since a gradient worth clipping may overflow float32 when squared.
    norm = sqrt(reduce(Add, [square(node.astype(FLOAT64)).sum() for node in nodes]))
    scale = limit / maximum(norm, limit)
    return [(widen(node) * scale.astype(widen(node).dtype)).astype(node.dtype) for node in nodes]
