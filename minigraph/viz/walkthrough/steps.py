"""The steps of a walkthrough, told from the nodes that the reverse sweep really built."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp, Result, results_of
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.broadcast import Unbroadcast, ones_like
from minigraph.ops.composite import Gradient
from minigraph.ops.gather import RowGradient
from minigraph.ops.losses.base import Loss
from minigraph.ops.random import Draw
from minigraph.transforms.gradients import gradients
from minigraph.transforms.reverse import Link, sweep
from minigraph.transforms.shortcuts import derived_from
from minigraph.transforms.stable import stable_form
from minigraph.viz.pictures.labels import kind_of, op_name, result_role, title_of
from minigraph.viz.pictures.outline import outline_of
from minigraph.viz.subject import Feeds, Probe
from minigraph.viz.text import array_text, count_text, shape_text
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.bodies import backward_note, forward_note
from minigraph.viz.walkthrough.differences import EACH_NODE, compare, compare_together
from minigraph.viz.walkthrough.formulas import Reading, name_nodes, spell, spell_out, spell_term, summed_axes
from minigraph.viz.walkthrough.notation import Formula


@dataclass(eq=False)
class Step:
    """One step. A backward step goes from `node` to its input `target`."""

    phase: str  # "forward", "backward" or "check"
    title: str
    node: Node
    target: Node | None = None
    value: Array | None = None  # the node's value, or its first result's; in a backward step, the contribution
    total: Array | None = None  # the target's gradient so far
    lines: list[tuple[str, Formula]] = field(default_factory=list)  # formulas, each with a label
    notes: list[str] = field(default_factory=list)
    _arrays: dict[Formula, Array] = field(default_factory=dict, repr=False)  # too large to stand in a formula
    _awaited: int = field(default=0, repr=False)  # contributions that the target still waits for

    def _show(self, name: Formula, array: Array) -> None:
        if array.ndim > 2 or array.size > n.INLINE_ELEMENTS:
            self._arrays[name] = array


# Users get steps, so what only the documents and the page need is a function here, and no attribute.
def large_arrays(step: Step) -> dict[Formula, Array]:
    """The arrays to show below the step's formulas, by name."""
    return step._arrays


def awaits_more(step: Step) -> bool:
    """Whether the target's gradient still lacks a contribution."""
    return step._awaited > 0


class Walk:
    """Runs the graph as it was written, forwards and backwards, and keeps every value."""

    def __init__(self, output: Node, wrt: Sequence[Node], feeds: Feeds) -> None:
        self.output, self.wrt, self.feeds = output, wrt, feeds
        self.stable_gradients = gradients(output, wrt)  # refuses what has no gradient
        with building(derived_from(output)):
            self.seed = ones_like(output)
        self.links: list[Link] = []
        self.totals = sweep([(output, self.seed)], wrt, links=self.links)
        self.totals |= {node: gradient for link in self.links for node, gradient in _incoming(link).items()}
        # Of a loop's inputs, those that its results do not need are left out, unless the walk goes there.
        self.outline = outline_of([output, *wrt, *(link.op.inputs[link.place] for link in self.links)])
        self.nodes = self.outline.nodes
        self.symbols = name_nodes(self.nodes, output)
        self.ends = [output, self.seed, *self.totals.values()]
        self.values = self._values_of(topological_order(self.ends))
        self.gradients = [
            self.values[self.totals[x]] if x in self.totals else np.zeros_like(self.values[x]) for x in wrt
        ]

        self.rewrites = {node: form for node in self.nodes if (form := stable_form(node)) is not None}
        self.arriving: dict[Node, list[Link]] = defaultdict(list)
        for link in self.links:
            if link.contribution is not None:
                self.arriving[link.op.inputs[link.place]].append(link)

    def steps(self) -> list[Step]:
        told = [x for x in self.nodes if isinstance(x, MultiOp) or (x in self.symbols and not isinstance(x, Result))]
        steps = list(map(self._forward, told))
        steps.append(self._seed())
        arrived: Counter[Node] = Counter()
        sums = {node: self._running_sums(node) for node in self.arriving}
        for link in self.links:
            step = self._backward(link)
            if step.target is not None and link.contribution is not None:
                arrived[step.target] += 1
                self._add_up(step, step.target, sums[step.target][: arrived[step.target]])
            steps.append(step)
        return [*steps, self._check()]

    def name(self, node: Node) -> Formula:
        return n.together([self.symbols.get(x) or n.value_of(self.values[x]) for x in self._results(node)])

    def slope(self, node: Node) -> Formula:
        return n.derivative(self.name(self.output), self.name(node))

    def _values_of(self, nodes: Sequence[Node]) -> dict[Node, Array]:
        nodes = [node for node in nodes if not isinstance(node, MultiOp)]
        return dict(zip(nodes, Probe(nodes, stabilize=False)(self.feeds)))

    def _results(self, node: Node) -> Sequence[Node]:
        return self.outline.results_of(node) if isinstance(node, MultiOp) else [node]

    def _formula(self, op: Op) -> Formula:
        inputs = self.outline.inputs_of(op, operands)
        return n.equation(self.name(op), spell(op, [self.name(x) for x in inputs], self.values))

    def _forward(self, node: Node) -> Step:
        name, results = self.name(node), self._results(node)
        value = n.together([n.value_of(self.values[x]) for x in results])
        verb = "Compute" if isinstance(node, Op) else "Read"
        step = Step("forward", f"{verb} {name}", node, value=self.values[results[0]])
        if isinstance(node, Op):
            inputs = self.outline.inputs_of(node, operands)
            numbers = spell(node, [n.value_of(self.values[x]) for x in inputs], self.values)
            step.lines = [("rule", self._formula(node)), ("numbers", n.equation(name, numbers, value))]
        else:
            step.lines = [(kind_of(node), n.equation(name, value))]
        if isinstance(node, FunctionOp):
            roles = ", ".join(f"{self.name(x)} ({result_role(x)})" for x in self.outline.results_of(node))
            step.notes.append(f"{forward_note(node, self.values)} It gives {roles}.")
        if isinstance(node, Draw):
            step.notes.append("An executor draws anew at each run. The whole walk, with its check, uses this one draw.")
        self._mention_loss(step, node)
        for result in results:
            step._show(self.name(result), self.values[result])
        if node in self.rewrites:
            form = self.rewrites[node]
            parts = topological_order([form], known=self.values)
            values = ChainMap(self._values_of(parts), self.values)
            stable = n.equation(name, Reading(form, self.symbols, values).formula, n.value_of(values[form]))
            step.lines.append(("stable form", stable))
            step.notes.append("An executor would use the stable form here, which neither overflows nor rounds to 0.")
        return step

    def _mention_loss(self, step: Step, node: Node) -> None:
        if isinstance(node, Loss):
            term, definitions = spell_term(node, self.values)
            whole = term if node.reduction == "none" else n.call(node.reduction, [term])
            step.lines[:0] = [("fused loss", n.equation(self.name(node), whole)), *(("with", x) for x in definitions)]
            roles = ", ".join(f"{role} = {self.name(x)}" for role, x in zip(node.roles, node.inputs))
            by_hand = type(node).slope is not Loss.slope or type(node).expand_gradient is not Loss.expand_gradient
            gradient = "a hand-derived gradient" if by_hand else "a gradient by the chain rule"
            step.notes.append(f"The loss is one node with {gradient}. Its inputs are {roles}.")

    def _seed(self) -> Step:
        name, ones = self.name(self.output), self.values[self.seed]
        step = Step("backward", f"Start at {name}", self.output, self.output, ones, ones)
        step.lines.append(("seed", n.equation(self.slope(self.output), n.value_of(ones))))
        if ones.ndim == 0:
            step.notes.append(f"{name} changes by 1 for each unit of itself. The rest follows by the chain rule.")
        else:
            step.notes.append(f"{name} is no scalar. A seed of ones gives the gradients of the sum of its elements.")
        return step

    def _backward(self, link: Link) -> Step:
        op, source = link.op, link.op.inputs[link.place]
        step = Step("backward", f"Back through {op_name(op)}, from {self.name(op)} to {self.name(source)}", op, source)
        step.lines.append(("forward", self._formula(op)))
        incoming = _incoming(link)
        for result, gradient in incoming.items():
            step.lines.append(("incoming", n.equation(self.slope(result), n.value_of(self.values[gradient]))))
            step._show(self.slope(result), self.values[gradient])
        self._mention_loss(step, op)
        if link.contribution is None:
            step.notes.append(f"The rule of {op_name(op)} passes no gradient to this input.")
            return step

        step.value = self.values[link.contribution]
        left = self.slope(source) if len(self.arriving[source]) == 1 else n.words("contribution")
        if isinstance(op, FunctionOp):
            self._through_body(step, op, incoming, left, step.value)
        else:
            self._read_rule(step, link.contribution, incoming, left)
        step._show(left, step.value)
        return step

    def _through_body(
        self, step: Step, op: FunctionOp, incoming: dict[Node, Node], left: Formula, value: Array
    ) -> None:
        """The rule is a whole body, so it is written as one call."""
        name, inputs = f"{title_of(op)}_gradient", self.outline.inputs_of(op)
        rule = n.call(name, [*map(self.slope, incoming), *map(self.name, inputs)])
        numbers = n.call(name, [n.value_of(self.values[x]) for x in [*incoming.values(), *inputs]])
        step.lines += [("rule", n.equation(left, rule)), ("numbers", n.equation(left, numbers, n.value_of(value)))]
        step.notes.append(backward_note(op))

    def _read_rule(self, step: Step, contribution: Node, incoming: dict[Node, Node], left: Formula) -> None:
        op = step.node
        symbols = ChainMap({gradient: self.slope(x) for x, gradient in incoming.items()}, self.symbols)
        reading = Reading(contribution, symbols, self.values)
        step.lines.append(("rule", n.equation(left, reading.formula)))
        step.lines += [("with", definition) for definition in reading.definitions]
        for node in reading.inner:
            if isinstance(node, Gradient):
                if simple := spell_out(node, symbols, self.values):
                    step.lines.append(("that is", n.equation(n.words(f"{op_name(node)}(…)"), simple)))
                elif not isinstance(op, Loss):
                    step.notes.append(f"{op_name(op)} is one node for many simple ops, and so is its gradient.")
            if isinstance(node, Unbroadcast):
                self._mention_broadcast(step, node)
            if isinstance(node, RowGradient):
                step.notes.append("Only the rows that were looked up get a gradient, and an optimizer gets only those.")
        step.lines.append(("numbers", n.equation(left, reading.numbers, n.value_of(self.values[contribution]))))
        for node in reading.operands:
            step._show(symbols[node], self.values[node])

    def _mention_broadcast(self, step: Step, node: Unbroadcast) -> None:
        before, after = (self.values[x].shape for x in node.inputs)
        if before != after and node.inputs[1] is step.target:
            axes = summed_axes(before, after)
            step.notes.append(
                f"{self.name(step.target)} was broadcast from {shape_text(after)} to {shape_text(before)}. Each copy "
                f"has a gradient, so they are summed back over {'axis' if len(axes) == 1 else 'axes'} "
                f"{', '.join(map(str, axes))}."
            )

    def _running_sums(self, node: Node) -> list[Node]:
        """The sweep adds contributions from left to right, so the partial sums hang below the total."""
        sums = [self.totals[node]]
        while len(sums) < len(self.arriving[node]):
            sums.append(sums[-1].inputs[0])
        return sums[::-1]

    def _add_up(self, step: Step, node: Node, sums: list[Node]) -> None:
        links, name = self.arriving[node], self.name(node)
        step.total, step._awaited = self.values[sums[-1]], len(links) - len(sums)
        if len(links) == 1:
            return
        parts = [n.value_of(self.values[x]) for x in (sums[-1].inputs if len(sums) > 1 else sums)]
        running = n.equation(self.slope(node), reduce(n.plus, parts), n.value_of(step.total))
        step.lines.append(("sum so far" if step._awaited else "sum", running))
        step._show(self.slope(node), step.total)
        if step._awaited:
            users = list(dict.fromkeys(self.name(link.op).text for link in links[len(sums) : len(sums) + 5]))
            step.notes.append(
                f"{name} is used {len(links)} times, and its gradient is the sum of one contribution from each use. It "
                f"waits for {count_text(step._awaited, 'more contribution')}, from {', '.join(users)}"
                f"{', …' * (step._awaited > 5)}: until then, its gradient is incomplete and cannot be used."
            )
        else:
            step.notes.append(f"All {len(links)} contributions have arrived, so the gradient by {name} is complete.")

    def _check(self) -> Step:
        step = Step("check", "Compare with finite differences", self.output)
        if (
            len(self.wrt) > EACH_NODE
            and (joint := compare_together(self.output, self.wrt, self.gradients, self.feeds)).agrees
        ):
            both = n.words(f"{array_text(joint.symbolic, 6)}, and by differences {array_text(joint.numeric, 6)}")
            step.lines.append(("agrees", n.equation(n.times(n.words("all gradients"), n.words("direction")), both)))
            step.notes.append(f"All {len(self.wrt)} values were nudged at once in float64, along one random direction.")
            return step
        comparisons = compare(self.output, self.wrt, self.gradients, self.feeds)
        all_agree = all(found.agrees for found in comparisons)
        of_executor = self.gradients if all_agree else Probe(self.stable_gradients, stabilize=True)(self.feeds)
        for node, gradient, stable, found in zip(self.wrt, self.gradients, of_executor, comparisons):
            left = n.times(self.slope(node), n.words("direction")) if found.projected else self.slope(node)
            both = n.words(f"{array_text(found.symbolic, 6)}, and by differences {array_text(found.numeric, 6)}")
            step.lines.append(("agrees" if found.agrees else "DIFFERS", n.equation(left, both)))
            if not found.agrees and not np.array_equal(stable, gradient, equal_nan=True):
                step.lines.append(("an executor", n.equation(self.slope(node), n.value_of(stable))))
        step.notes.append("Each value was nudged up and down in float64, and the change in the output was measured.")
        if any(found.projected for found in comparisons):
            step.notes.append("A large array is nudged along one random direction, which tests all of its elements.")
        if not all_agree:
            step.notes.append(
                "The two differ where a gradient rule is wrong, where the graph overflows or loses its digits, at a "
                "kink such as relu(0), and behind stop_gradient or a custom_gradient that is not the true one."
            )
        return step


def _incoming(link: Link) -> dict[Node, Node]:
    """The results of the link's op that have a gradient, each with that gradient."""
    return {x: gradient for x, gradient in zip(results_of(link.op), link.incoming) if gradient is not None}
