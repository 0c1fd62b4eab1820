"""The steps of a walkthrough, told from the nodes that the reverse sweep really built."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import building
from minigraph.graph.traversal import topological_order
from minigraph.ops.broadcast import Unbroadcast, ones_like
from minigraph.ops.composite import Gradient
from minigraph.ops.losses.base import Loss
from minigraph.transforms.gradients import gradients
from minigraph.transforms.reverse import Link, sweep
from minigraph.transforms.shortcuts import derived_from
from minigraph.transforms.stable import stable_form
from minigraph.viz.pictures.picture import kind_of, op_name
from minigraph.viz.subject import Feeds, Probe
from minigraph.viz.text import array_text, count_text, shape_text
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.differences import compare
from minigraph.viz.walkthrough.formulas import Reading, name_nodes, spell, spell_out, summed_axes
from minigraph.viz.walkthrough.notation import Formula


@dataclass(eq=False)
class Step:
    """One step. A backward step goes from `node` to its input `target`."""

    phase: str  # "forward", "backward" or "check"
    title: str
    node: Node
    target: Node | None = None
    value: Array | None = None  # the node's value; in a backward step, the contribution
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
        stable_gradients = gradients(output, wrt)  # refuses what has no gradient
        self.nodes = topological_order([output])
        self.symbols = name_nodes(self.nodes, output)
        with building(derived_from(output)):
            self.seed = ones_like(output)
        self.links: list[Link] = []
        self.totals = sweep([(output, self.seed)], wrt, links=self.links)
        self.totals |= {link.op: link.incoming for link in self.links}
        self.with_backward = topological_order([output, self.seed, *self.totals.values()])
        self.values = dict(zip(self.with_backward, Probe(self.with_backward, stabilize=False)(feeds)))
        self.gradients = [
            self.values[self.totals[x]] if x in self.totals else np.zeros_like(self.values[x]) for x in wrt
        ]

        self.rewrites = {node: form for node in self.nodes if (form := stable_form(node)) is not None}
        self.stable_gradients = Probe(stable_gradients, stabilize=True)(feeds) if self.rewrites else self.gradients
        self.arriving: dict[Node, list[Link]] = defaultdict(list)
        for link in self.links:
            if link.contribution is not None:
                self.arriving[link.op.inputs[link.place]].append(link)

    def steps(self) -> list[Step]:
        steps = [self._forward(node) for node in self.nodes if node in self.symbols]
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
        return self.symbols.get(node) or n.value_of(self.values[node])

    def slope(self, node: Node) -> Formula:
        return n.derivative(self.name(self.output), self.name(node))

    def _forward(self, node: Node) -> Step:
        name, value = self.name(node), self.values[node]
        step = Step("forward", f"{'Compute' if isinstance(node, Op) else 'Read'} {name}", node, value=value)
        if isinstance(node, Op):
            formula = spell(node, [self.name(x) for x in node.value_inputs], self.values)
            numbers = spell(node, [n.value_of(self.values[x]) for x in node.value_inputs], self.values)
            step.lines = [
                ("rule", n.equation(name, formula)),
                ("numbers", n.equation(name, numbers, n.value_of(value))),
            ]
        else:
            step.lines = [(kind_of(node), n.equation(name, n.value_of(value)))]
        self._mention_loss(step, node)
        step._show(name, value)
        if node in self.rewrites:
            form = self.rewrites[node]
            parts = topological_order([form], known=self.values)
            values = ChainMap(dict(zip(parts, Probe(parts, stabilize=False)(self.feeds))), self.values)
            stable = n.equation(name, Reading(form, self.symbols, values).formula, n.value_of(values[form]))
            step.lines.append(("stable form", stable))
            step.notes.append("An executor would use the stable form here, which neither overflows nor rounds to 0.")
        return step

    def _mention_loss(self, step: Step, node: Node) -> None:
        if isinstance(node, Loss):
            term = n.words(node.formula)
            whole = term if node.reduction == "none" else n.call(node.reduction, [term])
            step.lines.insert(0, ("fused loss", n.equation(self.name(node), whole)))
            roles = ", ".join(f"{role} = {self.name(x)}" for role, x in zip(node.roles, node.inputs))
            step.notes.append(f"The loss is one node with a hand-derived gradient. Its inputs are {roles}.")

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
        forward = spell(op, [self.name(x) for x in op.value_inputs], self.values)
        step.lines.append(("forward", n.equation(self.name(op), forward)))
        step.lines.append(("incoming", n.equation(self.slope(op), n.value_of(self.values[link.incoming]))))
        self._mention_loss(step, op)
        step._show(self.slope(op), self.values[link.incoming])
        if link.contribution is None:
            step.notes.append(f"The rule of {op_name(op)} passes no gradient to this input.")
            return step

        symbols = ChainMap({link.incoming: self.slope(op)}, self.symbols)
        reading = Reading(link.contribution, symbols, self.values)
        step.value = self.values[link.contribution]
        left = self.slope(source) if len(self.arriving[source]) == 1 else n.words("contribution")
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
        step.lines.append(("numbers", n.equation(left, reading.numbers, n.value_of(step.value))))
        for node in reading.operands:
            step._show(symbols[node], self.values[node])
        step._show(left, step.value)
        return step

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
        comparisons = compare(self.output, self.wrt, self.gradients, self.feeds)
        for node, gradient, stable, found in zip(self.wrt, self.gradients, self.stable_gradients, comparisons):
            left = n.times(self.slope(node), n.words("direction")) if found.projected else self.slope(node)
            both = n.words(f"{array_text(found.symbolic, 6)}, and by differences {array_text(found.numeric, 6)}")
            step.lines.append(("agrees" if found.agrees else "DIFFERS", n.equation(left, both)))
            if not found.agrees and not np.array_equal(stable, gradient, equal_nan=True):
                step.lines.append(("an executor", n.equation(self.slope(node), n.value_of(stable))))
        step.notes.append("Each value was nudged up and down in float64, and the change in the output was measured.")
        if any(found.projected for found in comparisons):
            step.notes.append("A large array is nudged along one random direction, which tests all of its elements.")
        if not all(found.agrees for found in comparisons):
            step.notes.append(
                "The two differ where a gradient rule is wrong, where the graph overflows or loses its digits, at a "
                "kink such as relu(0), and behind stop_gradient."
            )
        return step
