"""What Hypothesis draws, and the graph that it stands for. A recipe is plain data, so it can be printed and kept."""

import random
from contextlib import suppress
from typing import NamedTuple

import hypothesis
import numpy as np
from hypothesis import strategies as st

import minigraph as mg
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import settings_of
from minigraph.graph.traversal import topological_order
from tests.fuzz import array_moves, control_moves, network_moves, state_moves, user_moves  # noqa: F401 (they register)
from tests.fuzz.derivative_moves import slopes_of
from tests.fuzz.moves import MOVES, WEIGHTED
from tests.fuzz.terms import Graph, Unfit

INNER_MOVES = [name for name in WEIGHTED if name != "assign"]  # a body cannot hold a train op
OPTIMIZERS = [mg.optim.SGDOptimizer, mg.optim.MomentumOptimizer, mg.optim.AdamOptimizer, mg.optim.LambOptimizer]


class Recipe(NamedTuple):
    seed: int
    moves: tuple[tuple[str, int], ...]  # each with the seed of its own choices, so that others can be taken out


def recipes(most_moves, names):
    seeds = st.integers(0, 2**24)
    moves = st.lists(
        st.tuples(st.sampled_from(names or WEIGHTED), seeds), min_size=min(2, most_moves), max_size=most_moves
    )
    return st.builds(Recipe, seeds, moves.map(tuple))


def draw(count, seed, most_moves=14, names=()):
    """Different recipes. They are gathered before any is run, since one compile serves many graphs."""
    drawn = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(recipes(most_moves, names))
    def gather(recipe):
        # Hypothesis favours small and repeated seeds, which would make many graphs alike.
        spread = random.Random(f"{seed} {len(drawn)} {recipe}")
        moves = tuple((name, spread.getrandbits(24)) for name, _ in recipe.moves)
        drawn[Recipe(spread.getrandbits(24), moves)] = None

    gather()
    return list(drawn)


def build(recipe, runs):
    """The graph, with `outputs` as pairs of a node and its value in each run by PyTorch (or None)."""
    r = random.Random(recipe.seed)
    kind = r.choice(["exact", "exact", "float32", "mixed"])
    g = Graph(kind, runs, kind != "exact" and r.random() < 0.3, r, INNER_MOVES)
    for name, seed in recipe.moves:
        g.random = random.Random(seed)
        with suppress(Unfit):
            MOVES[name](g, g.random)
    g.random = r
    ends = [term for term in g.terms if term not in g.used and term.node.inputs]
    extras = r.choices(g.terms, k=r.choice([0, 0, 1, 3])) if g.terms else []  # leaves, views and duplicates too
    g.outputs = [(term.node, term.twins) for term in ends + extras]
    if r.random() < 0.6:
        _differentiate(g, [term for term in ends if term.is_float])
    if kind != "exact" or not g.is_finite:
        g.outputs = [(node, None) for node, _ in g.outputs]
    return g


def _differentiate(g, ends):
    r = g.random
    reached = set(topological_order([term.node for term in ends]))
    leaves = [leaf for leaf in g.leaves if leaf.node in reached]
    if not leaves:
        return
    squares = r.random() < 0.6  # otherwise every element's slope is 1, which would hide a misplaced one
    loss = sum((x.node * x.node if squares else x.node).sum() for x in ends)
    twins = [sum((x * x if squares else x).sum() for x in each) for each in zip(*(term.twins for term in ends))]

    wanted = r.sample(leaves, min(len(leaves), 3))
    for order in range(r.choice([1] * 9 + [2])):
        slopes = mg.gradients(loss, [leaf.node for leaf in wanted], unconnected="zero")
        by_run = [slopes_of(twin, [leaf.twins[run] for leaf in wanted]) for run, twin in enumerate(twins)]
        g.outputs += zip(slopes, zip(*by_run))
        trained = [leaf.node for leaf in wanted if isinstance(leaf.node, mg.Variable) and leaf.node not in g.updates]
        if order == 0 and trained and r.random() < 0.4:
            with suppress(mg.GradientError):  # the loss reaches a variable only through stop_gradient or a shape
                g.updates[trained[0]] = r.choice(OPTIMIZERS)(0.125).minimize(loss, trained)
        loss, twins = mg.square(slopes[0]).sum(), [each[0].square().sum() for each in by_run]


def listing(recipe, runs):
    """The graph as text, for a report."""
    g = build(recipe, runs)
    roots = [node for node, _ in g.outputs] + list(g.updates.values())
    return "\n".join(_lines(roots, g.feeds))


def _lines(roots, runs_feeds, parameters=()):
    names = {node: f"p{i}" for i, node in enumerate(parameters)}
    for i, node in enumerate(topological_order(roots)):
        name = names.setdefault(node, f"n{i}")
        fed = [np.shape(feeds[node]) for feeds in runs_feeds if node in feeds]
        settings = settings_of(node) if node.inputs else fed
        call = f"{type(node).__name__}({', '.join(names[x] for x in node.inputs)})"
        yield f"{name} = {call}  {node.dtype} {node.shape} {settings or ''!s:.100}"
        if isinstance(node, FunctionOp):
            yield from ("    " + line for line in _lines(node.body.results, (), node.body.parameters))
    yield "outputs: " + " ".join(names[node] for node in roots)
