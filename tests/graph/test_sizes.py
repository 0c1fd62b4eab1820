"""Plans that are made once and bound to each new shape."""

import tracemalloc

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph.graph.sizes import SizeTrace, now
from minigraph.runtime.programs import Programs

SIZES = st.lists(st.integers(0, 12), min_size=2, max_size=2)
OPERATIONS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b if b else a,
    "%": lambda a, b: a % b if b else a,
    "max": max,
    "==": lambda a, b: a + 1 if a == b else b,
    "range": lambda a, b: len(range(a % 3)) * b,
}


@hypothesis.seed(0)
@hypothesis.settings(max_examples=300, database=None, deadline=None)
@hypothesis.given(
    SIZES, SIZES, st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(), st.integers()), max_size=8)
)
def test_sizes_that_pass_the_guards_give_what_plain_integers_do(first, second, program):
    def calculate(sizes):
        known = [*sizes, 1, 2, 6]
        for name, i, j in program:
            known.append(OPERATIONS[name](known[i % len(known)], known[j % len(known)]))
        return known

    trace = SizeTrace(first)
    symbolic = calculate(trace.sizes)
    trace.is_recording = False
    assert trace.values_for(first) == trace.values
    if (values := trace.values_for(second)) is not None:
        trace.values = values
        assert list(map(now, symbolic)) == calculate(second)


def test_products_cancel():
    batch, time = SizeTrace([5, 7]).sizes
    assert type(batch * time * 64 // (time * batch)) is int and 3 * batch - batch * 2 is batch


@pytest.fixture
def plans(monkeypatch):
    """The plans that executors have made."""
    made, new = [], Programs._new
    monkeypatch.setattr(Programs, "_new", lambda self, *args: made.append(self) or new(self, *args))
    return made


def test_a_transformer_with_a_growing_cache_is_planned_once(executor, backend, plans, random):
    x, cache = mg.placeholder("x", (1, 2, 1, 8)), mg.placeholder("cache", (1, 2, None, 8))
    keys = mg.concatenate([cache, x @ mg.Variable("w", random.normal(size=(8, 8)))], 2)
    nodes = [mg.layer_norm(mg.attention(x, keys, keys), np.ones(8), np.zeros(8)), keys[:, :, 1:].mean(2), keys]
    runner, feeds = executor(nodes), {cache: random.normal(size=(1, 2, 33, 8))}
    for _ in range(25):
        feeds[x] = random.normal(size=(1, 2, 1, 8))
        results = [np.asarray(each) for each in runner.run(feed_dict=feeds)]
        for got, expected in zip(results, mg.evaluate(nodes, feeds)):
            assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
        feeds[cache] = results[-1]
    assert plans.count(plans[0]) <= (3 if backend == "gpu" else 1)  # its loads are as wide as the length allows


def test_sizes_that_coincide_at_first_are_told_apart(executor):
    a, b = mg.placeholder("a", (None,)), mg.placeholder("b", (None, 3))
    runner = executor([mg.exp(a).sum() + b.sum(), b.T @ b, a[:3], a[:, None] * b[:, 0]])
    for first, second in [(3, 3), (5, 3), (5, 5), (2, 7), (3, 3)]:
        feeds = {a: np.zeros(first), b: np.ones((second, 3))}
        total, product, head, outer = map(np.asarray, runner.run(feed_dict=feeds))
        assert (total, product.max(), len(head), outer.shape) == (
            first + 3 * second,
            second,
            min(first, 3),
            (first, second),
        )


def test_a_shape_that_does_not_fit_is_refused_after_others_have(executor):
    a, b = mg.placeholder("a", (None,)), mg.placeholder("b", (None,))
    runner = executor([(a + b).reshape(2, -1)])
    runner.run(feed_dict={a: np.ones(6), b: np.ones(6)})
    for first, second in [(6, 4), (7, 7)]:
        with pytest.raises(mg.ShapeError):
            runner.run(feed_dict={a: np.ones(first), b: np.ones(second)})
    assert runner.run(feed_dict={a: np.ones(1), b: np.ones(4)})[0].shape == (2, 2)


def test_memory_kept_for_old_shapes_is_bounded():
    x = mg.placeholder("x", (None, 8))
    runner = mg.Executor([mg.tanh(x @ np.ones((8, 500)))], backend="compiled")
    runner.run(feed_dict={x: np.ones((20, 8), "f4")})
    tracemalloc.start()
    try:
        for rows in [*range(21, 400), *range(400, 21, -3)]:
            runner.run(feed_dict={x: np.ones((rows, 8), "f4")})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * (400 * 500 * 4)
