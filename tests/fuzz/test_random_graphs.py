"""A seeded, quick hunt."""

from collections import Counter

import pytest

from minigraph.compiler.pipeline import OPTIONAL
from tests.fuzz.compare import Setting, faults_of
from tests.fuzz.moves import MOVES
from tests.fuzz.recipes import Recipe, draw

BODIES = ["scan", "while_loop", "cond", "vmap", "recompute", "jvp"]


def faults_one_by_one(recipes, setting, counts):
    """Each graph has plans of its own, so that no other graph's guards stand in for those that it lacks."""
    return {recipe: report for x in recipes for recipe, report in faults_of([x], setting, counts).items()}


def test_every_move_agrees_with_pytorch():
    recipes = [Recipe(seed, ((name, seed), (name, seed + 1))) for seed, name in enumerate(2 * list(MOVES))]
    counts = Counter()
    assert faults_one_by_one(recipes, Setting("numpy"), counts) == {}
    assert counts["arrays from PyTorch"] >= 300
    assert counts["shapes served by an earlier plan"] >= 40


def test_random_graphs(backend):
    count, runs = {"numpy": (40, 4), "compiled": (6, 2), "gpu": (8, 2)}[backend]
    counts = Counter()
    assert faults_of(draw(count, backend, most_moves=6), Setting(backend, runs=runs), counts) == {}
    assert counts["graphs"] >= 0.6 * count


def test_bodies_with_changing_sizes(backend):
    names = {"numpy": 4 * BODIES, "compiled": BODIES, "gpu": BODIES}[backend]
    recipes, counts = [Recipe(seed, ((name, seed),)) for seed, name in enumerate(names, 1)], Counter()
    assert faults_one_by_one(recipes, Setting(backend), counts) == {}
    assert counts["bodies"] >= len(names)
    assert counts["shapes served by an earlier plan"] >= len(names) / 2


@pytest.mark.parametrize("without", [*zip(OPTIONAL), OPTIONAL], ids="+".join)
def test_random_graphs_without_a_pass(without):
    assert faults_of(draw(4, str(without), most_moves=5), Setting("compiled", without, runs=1)) == {}
