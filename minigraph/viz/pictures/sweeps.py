"""The calls of `gradients` that built a graph: what each differentiates, and which nodes are its gradients."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from minigraph.graph.node import Node
from minigraph.viz.pictures.labels import has_own_name, title_of


@dataclass(eq=False)
class Sweep:
    seed: Node
    name: str = ""  # of the output; no other sweep's output has the same
    gradients: dict[Node, Node] = field(default_factory=dict)  # by each node that was asked for

    @property
    def output(self) -> Node:
        return self.seed.inputs[-1]  # a seed has the shape of its last input


class Sweeps:
    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are in topological order."""
        self.all: list[Sweep] = []
        # A second derivative depends on two sweeps, and belongs to the later one.
        self.latest: dict[Node, Sweep] = {}
        for node in nodes:
            if node._seed_for:
                self.all.append(Sweep(node))
                self.latest[node] = self.all[-1]
            elif earlier := [self.latest[x] for x in node.inputs if x in self.latest]:
                self.latest[node] = max(earlier, key=lambda sweep: sweep.seed._serial)
            if node._gradient_by is not None and node in self.latest:
                self.latest[node].gradients[node._gradient_by] = node
        self.all.sort(key=lambda sweep: sweep.seed._serial)
        self.titles: dict[Node, str] = {}  # for the nodes whose ops do not tell what they are
        self._name_outputs_and_gradients()

    def _name_outputs_and_gradients(self) -> None:
        outputs = dict.fromkeys(sweep.output for sweep in self.all)
        counts, numbers = Counter(map(title_of, outputs)), Counter[str]()
        for sweep in self.all:
            title = title_of(sweep.output)
            if counts[title] > 1 and sweep.output not in self.titles:
                numbers[title] += 1
                self.titles[sweep.output] = f"{title} #{numbers[title]}"
            sweep.name = self.titles.get(sweep.output, title)
            is_obvious = len(outputs) == 1 and not has_own_name(sweep.output)
            above = "" if is_obvious else f"∂({sweep.name})/" if sweep.name.startswith("∂") else f"∂{sweep.name}/"
            for node, gradient in sweep.gradients.items():
                if not has_own_name(gradient):
                    self.titles[gradient] = f"{above}∂{title_of(node)}"
