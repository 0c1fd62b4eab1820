"""A whole walkthrough: the function, and its steps in order."""

from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.viz.walkthrough.backward import ReverseMode
from minigraph.viz.walkthrough.check import check_step
from minigraph.viz.walkthrough.forward_pass import forward_steps, statement
from minigraph.viz.walkthrough.glossary import signs_in
from minigraph.viz.walkthrough.steps import Step, Told
from minigraph.viz.walkthrough.tangents import ForwardMode
from minigraph.viz.walkthrough.update import update_steps
from minigraph.viz.walkthrough.walk import Walk


class Story:
    def __init__(self, walk: Walk, mode: str, learning_rate: float | None) -> None:
        self.walk, self.is_forward = walk, mode == "forward"
        sweep = ForwardMode(walk) if self.is_forward else ReverseMode(walk)
        self.gradients, self.ends = sweep.gradients, sweep.ends
        self.steps = [*forward_steps(walk), *sweep.steps(), check_step(walk, self.gradients)]
        self.rate: Node | None = None
        if learning_rate is not None:
            self.rate = constant(learning_rate, "float64")
            self.steps += update_steps(walk, self.gradients, self.rate)

        names = [walk.name(node).text for node in walk.wrt]
        listed = ", ".join(names) if len(names) <= 4 else f"{len(names)} nodes"
        self.title = f"The gradient of {walk.name(walk.output)} by {listed}" + ", in forward mode" * self.is_forward
        self.statement = statement(walk)
        self.signs = signs_in([*self.statement, *(formula for step in self.steps for _, formula in step.lines)])
        self._users_nodes = {copy: node for node, copy in walk.unrolled.copies.items() if copy not in walk.ancestors}

    def for_users(self, step: Told) -> Step:
        """With arrays, and with the user's own nodes where there are such."""
        values, own = self.walk.values, self._users_nodes
        target = None if step.target is None else own.get(step.target, step.target)
        value = None if step.value is None else values[step.value].copy()
        total = values[step.derivatives[step.target]].copy() if step.target in step.derivatives else None
        return Step(step.phase, step.title, own.get(step.node, step.node), target, value, total, step.lines, step.notes)
