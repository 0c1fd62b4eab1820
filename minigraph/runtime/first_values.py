"""Drawing variables' first values from an executor's seed, each from a stream of its own."""

from collections import Counter
from collections.abc import Iterable

from minigraph.graph.node import Node, describe
from minigraph.graph.origin import warn
from minigraph.graph.variable import Variable


class FirstValues:
    """A variable's stream depends on its name and on how many namesakes came before, and on no other variable."""

    def __init__(self, seed: int | None) -> None:
        self.seed, self.namesakes = seed, Counter[str]()
        self.taken: dict[tuple[str, int], Variable] = {}

    def draw(self, nodes: Iterable[Node]) -> None:
        variables = sorted((node for node in nodes if isinstance(node, Variable)), key=lambda node: node._serial)
        if self.seed is not None:
            self._note_earlier_draws(variables)
        for variable in variables:
            name = variable.full_name
            number = self.namesakes[name]
            while variable._host is None and (name, number) in self.taken:  # by one that another executor drew
                number += 1
            if variable._host is None:
                variable._initialize(self.seed, number)
                self.taken[name, number] = variable
            self.namesakes[name] = number + 1

    def _note_earlier_draws(self, variables: list[Variable]) -> None:
        late = [x for x in variables if x._stream is not None and x._stream[0] != self.seed]
        if late:
            warn(f"seed={self.seed} comes too late for {', '.join(map(describe, late))}, already initialized")
        twins = []
        for variable in variables:
            if variable._stream is not None and variable._stream[0] == self.seed:
                first = self.taken.setdefault((variable.full_name, variable._stream[1]), variable)
                twins += [(first, variable)] if first is not variable and first.shape == variable.shape else []
        for first, second in twins[:1]:
            warn(
                f"{describe(first)} and {describe(second)} began with the same values, since separate executors drew "
                f"them with seed={self.seed}. Give them distinct names, or the executors distinct seeds"
            )
