"""`cond`, `while_loop`, `recompute` and `custom_gradient`."""

import os
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from tests.ops.control.helpers import Square, assert_same, derivatives, double, unrolled, values


@pytest.mark.parametrize("taken", [True, False])
def test_cond_has_the_derivatives_of_the_branch_taken(executor, random, taken):
    w, x = double(random, 3, 3), double(random, 3)
    branches = (lambda: {"a": mg.tanh(w @ x), "b": x.sum()}), (lambda: {"a": x * x, "b": mg.exp(x).mean()})
    chosen = mg.cond((w * w).sum() > (0 if taken else 1e9), *branches)
    assert_same(executor, derivatives(chosen, [w, x]), derivatives(branches[not taken](), [w, x]))


def test_only_the_branch_taken_runs_raises_or_moves_state(executor):
    p, i = mg.placeholder("p", (), "bool"), mg.placeholder("i", (), "int32")
    x, norm, made = mg.Variable("x", [[0.0], [4.0]]), mg.layers.BatchNorm(1), []

    def risky():
        made.append(Square(norm(x)))
        return made[0][i] + mg.sqrt(x).sum() + mg.dropout(x, 0.5).sum()

    y = mg.cond(p, risky, lambda: 3 * x[1])
    runner = executor([y, *mg.gradients(y, [x]), mg.assign(x, x)])
    before = runner.state_dict()
    assert values(runner, {p: False, i: 9}) == [[12], [[0], [3]], None] and made[0].calls == 0
    assert all(np.array_equal(value, before[key]) for key, value in runner.state_dict().items())
    with pytest.raises(mg.LabelError, match="index 9"):
        runner.run(feed_dict={p: True, i: 9})
    runner.run(feed_dict={p: True, i: 1})
    moved = [key for key, value in runner.state_dict().items() if not np.array_equal(value, before[key])]
    assert sorted(key.rpartition("/")[2] for key in moved) == ["counter", "mean", "variance"]


def test_a_sparse_lookup_in_a_branch_not_taken_touches_no_row(executor):
    table, p = mg.Variable("table", np.ones((3, 1))), mg.placeholder("p", (), "bool")
    y = mg.cond(p, lambda: mg.embedding(table, [2], sparse=True), lambda: mg.constant([[1.0]]))
    runner = executor([mg.optim.SGDOptimizer(0.25, l2reg=1).minimize(y.sum())])
    for taken, expected in [(False, [1, 1, 1]), (True, [1, 1, 0.5])]:
        runner.run(feed_dict={p: taken})
        assert table.value.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("other", "kind", "message"),
    [
        (lambda x: x[:1], mg.ShapeError, r"if_true returns .* shape \(2,\), but if_false returns .* shape \(1,\)"),
        (lambda x: x > 0, mg.DtypeError, "dtype float32, but if_false returns .* dtype bool"),
        (lambda x: [x], mg.OptionError, r"if_true returns node, but if_false returns \[node\]"),
    ],
)
def test_branches_that_disagree_are_refused(other, kind, message):
    x = mg.placeholder("x", (2,))
    with pytest.raises(kind, match=message) as caught:
        mg.cond(x.sum() > 0, lambda: x, lambda: other(x))
    assert "test_branches.py" in str(caught.value)


def test_a_predicate_must_be_one_boolean():
    x = mg.placeholder("x", (2,))
    with pytest.raises(mg.ShapeError, match=r"one boolean.*\(2,\).*where"):
        mg.cond(x > 0, lambda: x, lambda: x)


def test_while_loop_gives_the_first_state_that_fails_the_condition(executor):
    n = mg.placeholder("n", (), "int32")
    step = lambda s: (mg.cond(mg.equal(s[0] % 2, 0), lambda: s[0] // 2, lambda: 3 * s[0] + 1), s[1] + 1)  # noqa: E731
    runner = executor(mg.while_loop(lambda s: s[0] > 1, step, (n, 0)))
    assert [values(runner, {n: start}) for start in (27, 1, 6)] == [[1, 111], [1, 0], [1, 8]]


def test_while_loop_differentiates_however_many_steps_it_takes(executor, random):
    w, x, n = double(random, 3, 3), double(random, 3), mg.placeholder("n", (), "int32")
    last, _ = mg.while_loop(lambda s: s[1] < n, lambda s: (s[0] + 0.1 * mg.sin(w @ s[0]), s[1] + 1), (x, 0))
    count = mg.Variable("count", 0)
    runner = executor([*derivatives(last, [w, x]), mg.assign(count, count + 1)])
    for steps in (3, 0, 37, 5):
        plain = unrolled(lambda c, _: (c + 0.1 * mg.sin(w @ c), c), x, length=steps)[0] if steps else x
        for got, expected in zip(runner.run(feed_dict={n: steps}), mg.evaluate(derivatives(plain, [w, x]))):
            assert_allclose(np.asarray(got), expected, rtol=1e-9)
    assert count.value == 4


def halved(x):
    """x over the least power of two that brings it down to 1."""
    return mg.while_loop(lambda x: x > 1, lambda x: x / 2, x)


class Halved(mg.Composite):
    expand = staticmethod(halved)


@pytest.mark.parametrize("each", [lambda xs: mg.scan(lambda c, x: (c, halved(x)), None, xs)[1], mg.vmap(Halved)])
def test_while_loops_of_different_lengths_inside_another(executor, each):
    xs = mg.Variable("xs", [0.5, 3, 2**40])
    assert values(executor([each(xs), *mg.gradients(each(xs), [xs])])) == [[0.5, 0.75, 1], [1, 0.25, 2**-40]]


def test_a_state_that_changes_is_refused():
    with pytest.raises(mg.DtypeError, match=r"begins as .* int32, but the body returns .* float32"):
        mg.while_loop(lambda x: x < 3, lambda x: x + 0.5, 0)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_ends_a_loop_that_does_not(executor):
    limit, count = mg.placeholder("limit", ()), mg.Variable("count", 0)
    runner = executor([mg.while_loop(lambda x: x < limit, lambda x: x + 1, 0.0), mg.assign(count, count + 1)])
    runner.run(feed_dict={limit: 3})
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        runner.run(feed_dict={limit: np.inf})
    assert count.value == 1 and values(runner, {limit: 5}) == [5, None]


def test_recompute_changes_no_value(executor, random):
    w, x = double(random, 3, 3), double(random, 2, 3)

    def block(x, times):
        return mg.tanh(x @ w) * times, x.sum()

    assert_same(executor, derivatives(mg.recompute(block)(x, times=2), [w, x]), derivatives(block(x, 2), [w, x]))


def test_recompute_keeps_no_insides_and_repeats_the_draws(executor, backend, random):
    x, up = mg.Variable("x", random.normal(size=(200, 4))), mg.Variable("up", random.normal(size=(4, 100)) / 10)

    def block(x):
        return mg.dropout(mg.tanh(x @ up), 0.5) @ up.T

    runners = []
    for wrap in (mg.recompute, lambda fn: fn):
        y = x
        for _ in range(12):
            y = y + wrap(block)(y)
        runners.append(executor(mg.gradients(y, [up]), seed=0))
    assert_allclose(*(np.asarray(runner.run(inference=False)[0]) for runner in runners), rtol=1e-4, atol=1e-3)
    small, large = (runner.profile(repeats=1).peak_bytes for runner in runners)
    assert small < large / 2


@mg.custom_gradient
def clipped_gradient(x, limit):
    return x, lambda g: (mg.clip(g, -limit, limit), None)


def test_a_custom_gradient_holds_in_loops_maps_and_both_modes(executor):
    x = mg.Variable("x", [1.0, 2.0])
    straight_through = mg.custom_gradient(lambda x: (mg.sign(x), lambda g: 2 * g))
    last, _ = mg.scan(lambda c, _: (3 * clipped_gradient(c, 4), None), x, length=3)
    nodes = [*mg.gradients(last, [x]), *mg.gradients(mg.vmap(straight_through)(x), [x])]
    assert values(executor([last, *nodes, mg.jvp(straight_through(x), [x], [x])])) == [[27, 54], [4, 4], [2, 2], [2, 4]]


def test_a_custom_gradient_reaches_outer_variables_and_differentiates_again(executor, random):
    w, x = double(random, 3), double(random, 3)

    @mg.custom_gradient
    def scaled(x):
        inner = mg.exp(x)
        y = w * mg.exp(inner)
        return y, lambda g: [g * y * inner]

    assert_same(executor, derivatives(scaled(x), [w, x]), derivatives(w * mg.exp(mg.exp(x)), [w, x]))
    assert mg.check_gradients(scaled(x), [w, x])


def test_a_custom_gradient_needs_no_gradient_from_the_ops_inside(executor):
    class Opaque(Square):
        gradient = mg.Op.gradient

    x = mg.Variable("x", 3.0)
    y = mg.custom_gradient(lambda x: (Opaque(x), lambda g: 2 * x * g))(x)
    (first,) = mg.gradients(y, [x])
    assert values(executor([y, first, *mg.gradients(first, [x])])) == [9, 6, 2]


def test_a_malformed_custom_gradient_is_refused():
    with pytest.raises(mg.GradientError, match=r"must return \(value, backward\)"):
        mg.custom_gradient(lambda x: x)(1.0)
    with pytest.raises(mg.GradientError, match="for each of its 2 inputs"):
        mg.custom_gradient(lambda x, y: (x, lambda g: g))(1.0, 2.0)


def test_profiling_repeats_the_same_step():
    seen = []

    class Watch(mg.Op):
        def __init__(self, x):
            super().__init__(Watch, [x])

        def infer_shape(self, input_shapes):
            return input_shapes[0]

        def compute(self, input_vals, output_val, stream_handle=None):
            seen.append(float(input_vals[0].asnumpy()))

    w = mg.Variable("w", 1.5)
    loss = mg.while_loop(lambda v: v < 5, lambda v: v * w, 1.0)
    mg.Executor([Watch(w), mg.optim.SGDOptimizer(0.001).minimize(loss)], backend="numpy").profile()
    assert len(seen) > 2 and set(seen) == {1.5}
