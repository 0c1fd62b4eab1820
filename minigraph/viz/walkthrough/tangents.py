"""The steps of forward mode: one pass for each of `wrt`, told from the nodes that the forward sweep built."""

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import dependents
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.elementwise import Identity
from minigraph.ops.losses.base import Loss
from minigraph.ops.views import ReshapeLike
from minigraph.transforms.forward import sweep_forward
from minigraph.transforms.gradients import gradients
from minigraph.transforms.shortcuts import derived_from
from minigraph.viz.pictures.labels import op_name, title_of
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.forward_pass import told_nodes
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.rules import remind, tell_loss, tell_rule
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.textbook import Form, chain_rule
from minigraph.viz.walkthrough.walk import Walk


class ForwardMode:
    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        reached = dependents(walk.nodes, walk.wrt, lambda x: walk.operands(x) if is_float(x.dtype) else [])
        self.moving = [x for x in walk.nodes if x in reached and not isinstance(x, MultiOp)]
        self.ops = [x for x in told_nodes(walk) if x in reached]
        self.passes = {by: _Pass(walk, by, self.moving) for by in dict.fromkeys(walk.wrt)}
        # A pass finds one element of a gradient. For an array, the others are taken from reverse mode.
        arrays = [x for x in walk.wrt if walk.values[x].size != 1]
        whole = dict(zip(arrays, gradients(walk.output, arrays, unconnected="zero", stabilize=False) if arrays else []))
        self.gradients = [
            whole[x] if x in whole else ReshapeLike(self.passes[x].total.astype(x.dtype), x) for x in walk.wrt
        ]
        self.ends = [walk.output, *(each.total for each in self.passes.values())]
        walk.values.add([*self.ends, *self.gradients])

    def steps(self) -> list[Told]:
        return [step for each in self.passes.values() for step in each.steps(self.ops)]


class _Pass:
    """Every value that some pass moves has a tangent here, if only zero, so that all passes have the same rules."""

    def __init__(self, walk: Walk, by: Node, moving: list[Node]) -> None:
        self.walk, self.values, self.by, self.moved = walk, walk.values, by, walk.first_element(by)
        first = np.zeros(self.values[by].shape, by.dtype)
        first.flat[:1] = 1
        with building(derived_from(by)):
            found = sweep_forward(moving, {by: constant(first, by.dtype)})
            self.tangents = {x: zeros_like(x) if each is None else each for x, each in zip(moving, found)}
            self.result = self.tangents[walk.output] if walk.output in self.tangents else zeros_like(walk.output)
            self.total = self.result if self.values[walk.output].ndim == 0 else self.result.sum()

    def steps(self, nodes: list[Node]) -> list[Told]:
        ruled = [x for x in nodes if isinstance(x, Op) and x is not self.by and self._moving_inputs(x)]
        rules = {op: self._rule(op) for op in ruled}
        self.values.add([*self.tangents.values(), *(x for form, given in rules.values() for x in [form.root, *given])])
        steps = [self._seed([x for x in nodes if x not in rules]), *(self._step(op, *rules[op]) for op in ruled)]
        return [*steps, self._end()]

    def _dot(self, node: Node) -> Formula:
        return n.dotted(self.walk.name(node))

    def _moving_inputs(self, op: Node) -> list[Node]:
        return [x for x in dict.fromkeys(self.walk.operands(op)) if x in self.tangents]

    def _rule(self, op: Op) -> tuple[Form, dict[Node, Formula]]:
        """The op's rule on a fresh node for each tangent, since the sweep may give two values the same one."""
        own: dict[Node, Node] = {x: Identity(self.tangents[x]) for x in self._moving_inputs(op)}
        given, result = {each: self._dot(x) for x, each in own.items()}, self._results(op)[0]
        if isinstance(op, MultiOp):
            return Form(self.tangents[result], {}, {}), given
        if list(own) == op.inputs[:1] and (plain := chain_rule(op, 0, own[op.inputs[0]], self.walk, is_tangent=True)):
            return plain, given
        (root,) = sweep_forward([op], own, below=set(op.inputs))
        return Form(zeros_like(op) if root is None else root, {}, {}), given

    def _results(self, op: Node) -> list[Node]:
        return [x for x in self.walk.results(op) if x in self.tangents] or list(self.walk.results(op))

    def _seed(self, starts: list[Node]) -> Told:
        seeds = {x: self.tangents[x] for x in [self.by, *starts] if x in self.tangents}
        step = Told("tangent", f"Start the pass for {self.moved}", self.by, None, seeds[self.by], seeds, by=self.by)
        for node, seed in seeds.items():
            step.lines.append(("seed", n.equation(self._dot(node), self.values.shown(seed))))
            step.show(self._dot(node), seed, self.values[seed])
        step.notes.append(
            f"{self.moved} moves at speed 1, and the other inputs stand still. Each value's tangent, written with a "
            "dot, is how fast it then changes."
        )
        return step

    def _step(self, op: Op, form: Form, given: dict[Node, Formula]) -> Told:
        walk, found = self.walk, {x: self.tangents[x] for x in self._results(op) if x in self.tangents}
        title = f"Tangent of {walk.name(op)} by {self.moved}, through {op_name(op)}{walk.place(op)}"
        step = Told("tangent", title, op, None, next(iter(found.values()), None), found, by=self.by)
        step.lines.append(("forward", walk.definition(op)))
        remind(step, walk)
        step.lines += [("incoming", n.equation(name, self.values.shown(x))) for x, name in given.items()]
        if isinstance(op, Loss) and not form.meanings:
            tell_loss(step, walk, op)
        if not isinstance(op, MultiOp):
            tell_rule(step, walk, self._dot(op), form, given)
            if not np.allclose(self.values[form.root], self.values[found[op]], 1e-2, 1e-6, equal_nan=True):
                step.notes.append("The sweep leaves out each term whose tangent is 0, so no infinite slope meets it.")
            return step
        step.rule = n.call(f"{title_of(op)}_tangent", [*map(walk.name, walk.operands(op)), *given.values()])
        left, right = n.together(list(map(self._dot, found))), n.together(list(map(self.values.shown, found.values())))
        step.lines += [("rule", n.equation(left, step.rule)), ("numbers", n.equation(left, right))]
        step.notes += ["The body runs with a tangent beside each value."] * isinstance(op, FunctionOp)
        for node, tangent in found.items():
            step.show(self._dot(node), tangent, self.values[tangent])
        return step

    def _end(self) -> Told:
        walk, output, size = self.walk, self.walk.output, self.values[self.by].size
        slope = n.derivative(walk.name(output), self.moved)
        step = Told("tangent", f"End of the pass for {self.moved}", output, None, self.result, by=self.by)
        step.lines.append(("result", n.equation(slope, self._dot(output), self.values.shown(self.result))))
        step.show(self._dot(output), self.result, self.values[self.result])
        if self.values[output].ndim:
            step.notes.append("One pass gives the derivative of every element. Their sum is the gradient of the sum.")
        if size > 1:
            step.notes.append(
                f"The rest of {walk.name(self.by)} would take one more pass for each of {size - 1} elements. "
                "Reverse mode finds them all in one pass, so training uses that, and so does the check below."
            )
        return step
