"""Finding the ops whose gradient rules are wrong. Each rule is tried alone, so no other can hide or share its fault."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array, is_float
from minigraph.graph.errors import MissingRuleError
from minigraph.graph.function import Function, FunctionOp
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op, describe
from minigraph.graph.results import MultiOp, Result, results_of
from minigraph.graph.traversal import dependents, topological_order
from minigraph.ops.composite import Composite, Derivative
from minigraph.ops.control.bodies import float_inputs
from minigraph.ops.control.branches import Call, Cond
from minigraph.ops.control.custom import CustomGradient
from minigraph.ops.control.loop import Loop
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.linalg import Cholesky, Eigh
from minigraph.transforms.rule_slips import wrong_number, wrong_shape
from minigraph.transforms.rule_trial import Trial, runnable
from minigraph.transforms.rules import users_method


class RuleFault(NamedTuple):
    node: Node  # among those that were checked: the op with the wrong rule, or the loop or composite that holds it
    message: str  # one paragraph: the op, the element, both numbers, and how to mend it


def faulty_rules(
    nodes: Iterable[Node], values: Mapping[Node, Array], wrt: Collection[Node] | None = None, built_in: bool = False
) -> list[RuleFault]:
    """Compare each rule that a user wrote with finite differences, at the `values` of its op's inputs.

    `nodes` are in topological order. With `wrt`, only what a gradient by those nodes needs is checked, and a rule
    must then give a gradient for each input on the way. `built_in` checks minigraph's own rules too.
    """
    nodes, faults = list(nodes), []
    needed = None if wrt is None else dependents(nodes, wrt, float_inputs)
    for op in nodes:
        if not isinstance(op, Op) or isinstance(op, Result) or not (built_in or _has_users_code(op)):
            continue
        if isinstance(op, (Cholesky, Eigh)):  # their gradients are by a symmetric matrix, and a nudge is not symmetric
            continue
        moving = [
            index
            for index, x in enumerate(op.value_inputs)
            if is_float(x.dtype) and (not isinstance(x, Constant) if needed is None else x in needed)
        ]
        # A sparse matrix has no array to stand for it.
        if moving and any(is_float(x.dtype) for x in results_of(op)) and all(x in values for x in op.inputs):
            with np.errstate(all="ignore"):
                message = next(_faults_of(Trial(op, values, moving), needed is not None, built_in), None)
            faults += [RuleFault(op, message)] if message else []
    return faults


def _has_users_code(op: Node) -> bool:
    if isinstance(op, Derivative):
        return _has_users_code(op.op)
    if isinstance(op, FunctionOp):
        return isinstance(op, CustomGradient) or any(map(_has_users_code, topological_order(op.body.results)))
    return not type(op).__module__.startswith("minigraph.") or users_method(op) is not None


def _faults_of(trial: Trial, needs_all: bool, built_in: bool) -> Iterator[str]:
    """An op that holds others gets its gradients from their rules, except where it has one of its own."""
    op, method = trial.op, users_method(trial.op)
    if isinstance(op, FunctionOp):
        own = range(op.argument_count if isinstance(op, CustomGradient) else 0)
    elif isinstance(op, Composite) and _has_users_code(op) and method in (None, "slope"):
        own = range(method == "slope")
    else:
        own = range(len(op.inputs))
    yield from _faults_of_rule(trial, [index for index in trial.moving if index in own], needs_all)
    moving = [index for index in trial.moving if index not in own or isinstance(op, Composite)]
    if moving and (isinstance(op, FunctionOp) or (isinstance(op, Composite) and _has_users_code(op))):
        for place, body, arguments in _runs_inside(trial):
            order = topological_order(body.results)
            wrt = [body.parameters[index] for index in moving]
            if isinstance(op, Loop):
                wrt = [x for x in body.parameters if x in op.reached_from(wrt, float_inputs)]
            with_values = [x for x in order if not isinstance(x, MultiOp)]
            values = dict(zip(with_values, runnable(body.parameters, with_values).run(arguments)))
            for fault in faulty_rules(order, values, wrt if needs_all else None, built_in):
                yield f"{fault.message} This is in {place} {describe(op)}."


def _faults_of_rule(trial: Trial, moving: Sequence[int], needs_all: bool) -> Iterator[str]:
    for index in moving:
        upstream = trial.upstream()
        try:
            gradient = trial.gradient(index, upstream)
        except MissingRuleError:  # no rule is not a wrong rule, and a sweep that needs it says so
            return
        except Exception as error:
            problem = " ".join(str(error).split())
            yield f"The gradient rule of {describe(trial.written)} fails when it is tried alone: {problem}"
            return
        if trial.rules[index] is None and any(trial.rules) and not needs_all:  # as for a mask: none may be asked for
            continue
        if gradient.shape != trial.point[index].shape:
            yield wrong_shape(trial, index, gradient.shape)
        elif not (slopes := trial.slopes(index, upstream)).agree_with(gradient):
            wrong = (at for at, _ in slopes.mismatches(gradient) if slopes.refute(gradient[at], at))
            yield from (wrong_number(trial, index, at) for at in wrong)


def _runs_inside(trial: Trial) -> Iterator[tuple[str, Function, Sequence[Array]]]:
    """What the op runs, each with words for its place and with its arguments."""
    op = trial.op
    if isinstance(op, Composite) and 0 not in op.known_shape:
        yield "the formula of", Function(trial.inputs, [op._spell_out()]), trial.point
    elif isinstance(op, Call):
        taken = op.branches[1 if isinstance(op, Cond) and not trial.point[0] else 0]
        yield "the body of", Function(op.body.parameters, taken), trial.point
    elif isinstance(op, Loop):
        step = runnable(op.body.parameters, op.body.results[: op.carry_count])
        carry, sequences, shared = op.split(trial.point)
        positions = count() if isinstance(op, WhileLoop) else range(len(sequences[0]))[:: -1 if op.reverse else 1]
        for done, position in enumerate(positions):
            if isinstance(op, WhileLoop) and not carry[0]:
                return
            arguments = [*carry, *(x[position, ...] for x in sequences), *shared]
            # Not the first step alone, where a carry of 0 hides most slips. Later, ever fewer: 16, 32, 64, ...
            if done < 16 or done.bit_count() == 1:
                yield f"step {position} of", op.body, arguments
            carry = step.run(arguments)
