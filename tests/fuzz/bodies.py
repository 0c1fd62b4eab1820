"""A body, such as a loop's: moves that are made once on stand-ins, and then replayed by either framework."""

from contextlib import contextmanager, suppress

import torch

import minigraph as mg
from tests.fuzz.moves import MOVES
from tests.fuzz.terms import Term, Unfit, require

MAX_DEPTH = 3


class Body:
    """`ours` and `theirs` take a value for each parameter and then for each captured term, and return a list."""

    def __init__(self, g):
        self.g, self.parameters, self.results = g, [], []

    def parameter(self, like, skipped_axis=None):
        """A stand-in for a term, or for one slice of it."""
        axes = [axis for axis in range(like.rank) if axis != skipped_axis]
        shape = None if like.node.shape is None else [like.node.shape[axis] for axis in axes]
        twins = [torch.ones([twin.shape[axis] for axis in axes], dtype=twin.dtype) for twin in like.twins]
        term = Term(mg.placeholder("stand_in", shape, like.node.dtype), twins)
        self.parameters.append(term)
        self.g.terms.append(term)
        return term

    def make_moves(self, r, names=()):
        for _ in range(1 if names else r.randint(1, 3)):
            name = r.choice(names or self.g.inner_moves)
            with suppress(Unfit):
                MOVES[name](self.g, r)

    def close(self, steps):
        """Keep the steps that the results need. What they read from outside is captured."""
        needed, self.steps = dict.fromkeys(self.results), []
        for step in reversed(steps):
            if any(term in needed for term in step.results):
                self.steps.insert(0, step)
                needed |= dict.fromkeys(step.operands)
        inside = {*self.parameters, *(term for step in steps for term in step.results)}
        self.captured = [term for term in needed if term not in inside]

    def ours(self, *nodes):
        return self._replay(nodes, lambda step, operands: step.ours(*operands))

    def theirs(self, *tensors, position=None):
        """`position` is the number of a loop's step or of a sample, which dropout depends on."""
        outer = self.g.positions
        self.g.positions = outer if position is None else (*outer, position)
        try:
            return self._replay(tensors, lambda step, operands: self.g.by_pytorch(step.theirs, operands))
        finally:
            self.g.positions = outer

    def _replay(self, given, call):
        values = dict(zip([*self.parameters, *self.captured], given, strict=True))
        for step in self.steps:
            values.update(zip(step.results, call(step, [values[x] for x in step.operands])))
        return [values[term] for term in self.results]


@contextmanager
def drawing_body(g):
    """Terms that are added meanwhile belong to the body, except for new leaves. Set the body's `results`."""
    require(g.depth < MAX_DEPTH)
    body, outer_steps, g.steps = Body(g), g.steps, []
    g.depth += 1
    try:
        with g.values_ignored():
            yield body
        body.close(g.steps)
    finally:
        inside = {*body.parameters, *(term for step in g.steps for term in step.results)}
        g.terms, g.steps = [term for term in g.terms if term not in inside], outer_steps
        g.depth -= 1
