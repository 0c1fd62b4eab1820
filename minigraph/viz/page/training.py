"""The gradients in the page's panel: what each is the gradient of, and which one trains a variable."""

from collections import defaultdict
from collections.abc import Mapping

from minigraph.graph.dtypes import Array, is_float
from minigraph.graph.errors import GradientError
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import dependents, topological_order
from minigraph.ops.broadcast import Fill, SameShape
from minigraph.ops.elementwise import Cast
from minigraph.ops.state import Update, UpdateRows
from minigraph.transforms.gradients import gradients
from minigraph.viz.pictures.sweeps import Sweep, Sweeps
from minigraph.viz.subject import Subject
from minigraph.viz.text import printable

MAX_SWEEPS = 4  # that are repeated for every node; each costs a backward pass


class PanelGradients:
    """A graph has only the gradients that were asked for. Those by the other nodes are built here."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.sweeps = subject, Sweeps(subject.nodes)
        self.notes: list[str] = []  # on gradients that the panel lacks
        self.by_sweep = {sweep: dict(sweep.gradients) for sweep in self.sweeps.all}
        self.trainers: dict[Node, list[Sweep]] = defaultdict(list)
        self.altered: dict[Node, list[tuple[str, Node]]] = defaultdict(list)  # as by clipping, or by adding two
        for update in subject.nodes:
            if isinstance(update, Update) and update.scope in subject.outline.optimizers:
                self._find_trainer(update)
        if subject.feeds is not None:
            self._extend()

    def by_seed(self) -> dict[Node, list[Node]]:
        return {sweep.seed: list(found.values()) for sweep, found in self.by_sweep.items()}

    def labelled(self, values: Mapping[Node, Array]) -> dict[Node, list[tuple[str, Array]]]:
        """Each node's gradients, and first the one that trains it."""
        first, others = defaultdict(list, self.altered), defaultdict(list)
        for sweep, found in self.by_sweep.items():
            label = _label(sweep, values)
            for node, gradient in found.items():
                if sweep in self.trainers.get(node, ()):
                    first[node] = [*first[node], (f"{label}, which trains it", gradient)]
                else:
                    others[node].append((label, gradient))
        return {
            node: [(label, values[gradient]) for label, gradient in first[node] + others[node] if gradient in values]
            for node in [*first, *others]
        }

    def _find_trainer(self, update: Update) -> None:
        variable, sweep = update.variable, self.sweeps.latest.get(update)
        if variable._only_for_training:
            return
        given = _given_to(update)
        if sweep and (isinstance(update, UpdateRows) or given == [sweep.gradients.get(variable)]):
            self.trainers[variable].append(sweep)
        elif len(given) == 1:
            self.altered[variable].append((f"gradient given to {printable(update.scope[-1])}", given[0]))

    def _extend(self) -> None:
        """A sweep inside a loss, as in a gradient penalty, is no gradient of that loss. It keeps what it has."""
        inner = set(topological_order(sweep.output for sweep in self.sweeps.all))
        training = {sweep for sweeps in self.trainers.values() for sweep in sweeps}
        outer = [sweep for sweep in self.sweeps.all if sweep in training or sweep.seed not in inner]
        outer.sort(key=lambda sweep: sweep not in training)
        for sweep in outer[:MAX_SWEEPS]:
            self.by_sweep[sweep] = self._by_every_node(sweep) | sweep.gradients
        if len(outer) > MAX_SWEEPS:
            self.notes.append(f"Of its {len(outer)} backward passes, {MAX_SWEEPS} show a gradient at every node.")

    def _by_every_node(self, sweep: Sweep) -> dict[Node, Node]:
        ancestors = topological_order([sweep.output])
        nodes = [x for x in ancestors if is_float(x.dtype) and not isinstance(x, (Constant, MultiOp))]
        seed, stabilize = None if isinstance(sweep.seed, Fill) else sweep.seed, self.subject.stabilize
        try:
            found = gradients(sweep.output, nodes, seed, stabilize=stabilize)
        except (GradientError, NotImplementedError):  # from an op that the user's own sweep never came to
            self.notes.append(f"An op has no gradient rule, so some nodes show no gradient of {sweep.name}.")
            reached = dependents(ancestors, sweep.seed._seed_for, lambda x: x.inputs if is_float(x.dtype) else [])
            nodes = [x for x in nodes if x in reached]
            found = gradients(sweep.output, nodes, seed, stabilize=stabilize)
        return dict(zip(nodes, found))


def _given_to(update: Update) -> list[Node]:
    """The ops outside an optimizer that one of its updates reads."""
    read = topological_order([update], lambda node: node.value_inputs if node.scope == update.scope else [])
    return [_without_checks(x) for x in read if isinstance(x, Op) and x.scope != update.scope]


def _without_checks(node: Node) -> Node:
    """An optimizer checks the shape of a gradient, and widens it."""
    while isinstance(node, (SameShape, Cast)) and node._gradient_by is None:
        node = node.inputs[0]
    return node


def _label(sweep: Sweep, values: Mapping[Node, Array]) -> str:
    if not isinstance(sweep.seed, Fill):
        return f"gradient of {sweep.name}, weighted by insert_grad"
    is_many = sweep.output in values and values[sweep.output].size != 1
    return f"gradient of {'the sum of ' * is_many}{sweep.name}"
