"""The steps of reverse mode, told from the nodes that the reverse sweep really built."""

from collections import Counter, defaultdict
from itertools import accumulate

from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node
from minigraph.graph.origin import building
from minigraph.graph.results import results_of
from minigraph.ops.broadcast import Unbroadcast, ones_like, zeros_like
from minigraph.ops.gather import RowGradient
from minigraph.ops.losses.base import Loss
from minigraph.transforms.reverse import Link, sweep
from minigraph.transforms.shortcuts import derived_from
from minigraph.viz.pictures.labels import op_name, title_of
from minigraph.viz.text import count_text, shape_text
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.bodies import backward_note
from minigraph.viz.walkthrough.formulas import summed_axes
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.rules import remind, tell_loss, tell_rule
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.textbook import Form, chain_rule
from minigraph.viz.walkthrough.walk import Walk

MOST_TERMS = 6  # of a sum of contributions; the others are taken together


class ReverseMode:
    def __init__(self, walk: Walk) -> None:
        self.walk, self.values = walk, walk.values
        with building(derived_from(walk.output)):
            self.seed = ones_like(walk.output)
        self.links: list[Link] = []
        totals = sweep([(walk.output, self.seed)], walk.wrt, links=self.links)
        self.gradients = [totals[x] if x in totals else zeros_like(x) for x in walk.wrt]
        self.totals = totals | {node: gradient for link in self.links for node, gradient in _incoming(link).items()}
        self.ends = [walk.output, self.seed, *self.totals.values()]  # of the graph that the page's second tab shows
        walk.include([link.op.inputs[link.place] for link in self.links])
        self.values.add([*walk.nodes, *self.ends, *self.gradients])

    def steps(self) -> list[Told]:
        position = {node: index for index, node in enumerate(self.walk.nodes)}
        links = sorted(self.links, key=lambda link: -position[link.op])  # the forward pass, from its end
        self.arriving: dict[Node, list[Link]] = defaultdict(list)
        for link in (x for x in links if x.contribution is not None):
            self.arriving[link.op.inputs[link.place]].append(link)
        self.sums = {node: self._running_sums(node) for node in self.arriving}
        forms = [self._form(link) for link in links]
        self.values.add([*(x for each in self.sums.values() for x in each), *(x.root for x in forms if x)])

        steps, arrived = [self._seed()], Counter[Node]()
        for link, form in zip(links, forms):
            steps.append(self._step(link, form))
            if form is not None:
                arrived[link.op.inputs[link.place]] += 1
                self._add_up(steps[-1], link.op.inputs[link.place], arrived[link.op.inputs[link.place]])
        unreached = {x: zero for x, zero in zip(self.walk.wrt, self.gradients) if x not in self.totals}
        return steps + [self._unreached(node, zero) for node, zero in unreached.items()]

    def _running_sums(self, node: Node) -> list[Node]:
        contributions = [link.contribution for link in self.arriving[node] if link.contribution is not None]
        return [*accumulate(contributions[:-1]), self.totals.get(node, contributions[-1])]

    def _form(self, link: Link) -> Form | None:
        if link.contribution is None:
            return None
        plain = None if link.incoming[0] is None else chain_rule(link.op, link.place, link.incoming[0], self.walk)
        return plain or Form(link.contribution, {}, {})

    def _seed(self) -> Told:
        output, name = self.walk.output, self.walk.name(self.walk.output)
        step = Told(
            "backward", f"Start at {name}", output, output, self.seed, {output: self.seed}, rule=n.words("seed")
        )
        step.lines.append(("seed", n.equation(self.walk.slope(output), self.values.shown(self.seed))))
        if self.values[self.seed].ndim == 0:
            step.notes.append(f"{name} changes by 1 for each unit of itself. The rest follows by the chain rule.")
        else:
            step.notes.append(f"{name} is no scalar. A seed of ones gives the gradients of the sum of its elements.")
        return step

    def _unreached(self, node: Node, zero: Node) -> Told:
        walk = self.walk
        step = Told("backward", f"Nothing reaches {walk.name(node)}", node, node, zero, {node: zero})
        step.lines.append(("no path", n.equation(walk.slope(node), self.values.shown(zero))))
        step.notes.append(f"No gradient goes from {walk.name(walk.output)} to {walk.name(node)}, so it is zero.")
        return step

    def _step(self, link: Link, form: Form | None) -> Told:
        walk, op, source = self.walk, link.op, link.op.inputs[link.place]
        title = f"Back through {op_name(op)}, from {walk.name(op)} to {walk.name(source)}"
        side = f", its {_side(link)} input" * bool(_side(link))
        step = Told("backward", title + side + walk.place(op), op, source, link.contribution)
        step.lines.append(("forward", walk.definition(op)))
        remind(step, walk)
        incoming = _incoming(link)
        for result, gradient in incoming.items():
            step.lines.append(("incoming", n.equation(walk.slope(result), self.values.shown(gradient))))
            step.show(walk.slope(result), gradient, self.values[gradient])
        if isinstance(op, Loss) and (form is None or form.root is link.contribution):
            tell_loss(step, walk, op)
        if form is None:
            step.notes.append(f"The rule of {op_name(op)} passes no gradient to this input.")
            return step
        left = walk.slope(source) if len(self.arriving[source]) == 1 else n.words("contribution")
        if isinstance(op, FunctionOp):
            self._through_body(step, op, incoming, left, form.root)
            return step
        given = {gradient: walk.slope(x) for x, gradient in incoming.items()}
        for node in tell_rule(step, walk, left, form, given).inner:
            if isinstance(node, Unbroadcast) and node.inputs[1] is source:
                self._mention_broadcast(step, node)
            if isinstance(node, RowGradient):
                step.notes.append("Only the rows that were looked up get a gradient, and an optimizer gets only those.")
        return step

    def _through_body(self, step: Told, op: FunctionOp, incoming: dict[Node, Node], left: Formula, value: Node) -> None:
        """The rule is a whole body, so it is written as one call."""
        walk, name, inputs = self.walk, f"{title_of(op)}_gradient", self.walk.outline.inputs_of(op)
        step.rule = n.call(name, [*map(walk.slope, incoming), *map(walk.name, inputs)])
        numbers = n.call(name, [self.values.shown(x) for x in [*incoming.values(), *inputs]])
        step.lines.append(("rule", n.equation(left, step.rule)))
        step.lines.append(("numbers", n.equation(left, numbers, self.values.shown(value))))
        step.notes.append(backward_note(op))
        step.show(left, value, self.values[value])

    def _mention_broadcast(self, step: Told, node: Unbroadcast) -> None:
        before, after = (self.values[x].shape for x in node.inputs)
        if axes := summed_axes(before, after):
            along = f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"
            is_shared = axes[0] == 0 and self.values.is_batch(*node.inputs)
            step.notes.append(
                f"{self.walk.name(node.inputs[1])} was broadcast from {shape_text(after)} to {shape_text(before)}. "
                f"Each copy has a gradient, so they are summed back over {along}."
                + f" Axis 0 is the batch: all {before[0]} samples share it."
                * is_shared
            )

    def _add_up(self, step: Told, node: Node, count: int) -> None:
        """After `count` contributions."""
        walk, links, total = self.walk, self.arriving[node], self.sums[node][count - 1]
        step.derivatives, step.is_partial = {node: total}, count < len(links)
        if len(links) == 1:
            return
        first, last = (0, len(links)) if len(links) <= MOST_TERMS else (max(0, count - 3), min(len(links), count + 2))
        terms = (
            [n.labelled(self.values.shown(self.sums[node][first - 1]), n.words(f"{first} earlier"))] if first else []
        )
        for index, link in enumerate(links[first:last], first):
            assert link.contribution is not None
            source = n.phrase("from ", walk.name(link.op), *[f", {_side(link)}"] * bool(_side(link)))
            terms.append(n.labelled(self.values.shown(link.contribution) if index < count else n.words("?"), source))
            if index < count:
                step.show(source, link.contribution, self.values[link.contribution])
        terms += [n.labelled(n.words("?"), n.words(f"{len(links) - last} more"))] * (last < len(links))
        step.arrays.pop(n.words("contribution"), None)  # it now stands under the name of its source
        sides = [walk.slope(node), n.joined(terms, "+", n.SUM)]
        name = walk.name(node)
        if step.is_partial:
            step.lines.append(("sum so far", n.equation(*sides)))
            step.notes.append(
                f"{name} is used {len(links)} times, and its gradient is the sum of one contribution from each use. It "
                f"waits for {count_text(len(links) - count, 'more contribution')}, and until then cannot be passed on."
            )
        else:
            step.lines.append(("sum", n.equation(*sides, self.values.shown(total))))
            step.show(walk.slope(node), total, self.values[total])
            step.notes.append(f"All {len(links)} contributions have arrived, so the gradient by {name} is complete.")


def _incoming(link: Link) -> dict[Node, Node]:
    """The results of the link's op that have a gradient, each with that gradient."""
    return {x: gradient for x, gradient in zip(results_of(link.op), link.incoming) if gradient is not None}


def _side(link: Link) -> str:
    """Which input it is, if the op takes the same node twice."""
    inputs = link.op.inputs
    if sum(x is inputs[link.place] for x in inputs) == 1:
        return ""
    return ["left", "right"][link.place] if len(inputs) == 2 else f"no. {link.place + 1}"
