"""`scan`, against the same loop unrolled and against PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph.graph.trees import leaves
from tests.ops.control.helpers import Square, assert_same, derivatives, double, unrolled, values


def recurrent(scan, w, u, h, xs):
    return scan(lambda h, x: (mg.tanh(h @ w + x @ u), h.sum(1)), h, xs)


def backwards_with_trees(scan, w, u, h, xs):
    def step(carry, x):
        new = mg.softmax(carry["h"] @ w) * x[0][:, :1]
        return {"total": carry["total"] + new.mean() * x[1].max(), "h": new}, [new, None, (carry["h"],)]

    return scan(step, {"h": h, "total": w.sum()}, (xs @ u, xs), reverse=True)


def nested(scan, w, u, h, xs):
    def outer(h, x):
        return scan(lambda inner, row: (mg.tanh(inner @ w + row @ u) + h, inner[0] * row[0]), h, x)

    return scan(outer, h, xs)


def swapping(scan, w, u, h, xs):
    return scan(lambda pair, _: ((pair[1], mg.sin(pair[0] @ (w * w)), pair[2]), w), (h, 2 * h, u), length=3)


def with_a_loss(scan, w, u, h, xs):
    def step(h, x):
        loss = mg.losses.sparse_softmax_cross_entropy(h @ w, mg.argmax(x, 1))
        return mg.layer_norm(h + mg.embedding(u, mg.argmax(x, 1), sparse=True), w[0], w[1]), loss

    return scan(step, h, xs)


def with_a_gradient(scan, w, u, h, xs):
    return scan(lambda v, x: (v - 0.1 * mg.gradients(mg.tanh(x @ u @ v).sum(), [v])[0], None), w + h.sum(), xs)


@pytest.mark.parametrize("model", [recurrent, backwards_with_trees, nested, swapping, with_a_loss, with_a_gradient])
def test_values_and_derivatives_are_those_of_the_unrolled_loop(executor, random, model):
    wrt = double(random, 4, 4), double(random, 3, 4), double(random, 2, 4), double(random, 3, 2, 3)
    order = 3 if model is recurrent else 2
    assert_same(executor, *(derivatives(model(loop, *wrt), wrt, order) for loop in (mg.scan, unrolled)))


@pytest.mark.parametrize("shape", [(None, None, 3), None])
def test_an_lstm_matches_pytorch_at_every_length(executor, random, shape):
    torch.manual_seed(0)
    theirs = torch.nn.LSTM(3, 5)
    u, w, b = (
        mg.Variable("v", x.detach().T) for x in (theirs.weight_ih_l0, theirs.weight_hh_l0, theirs.bias_ih_l0[None])
    )
    torch.nn.init.zeros_(theirs.bias_hh_l0)
    xs = mg.placeholder("xs", shape)

    def step(state, x):
        i, f, g, o = mg.split(x @ u + state[0] @ w + b[:, 0], 4, -1)
        c = mg.sigmoid(f) * state[1] + mg.sigmoid(i) * mg.tanh(g)
        h = mg.sigmoid(o) * mg.tanh(c)
        return (h, c), h

    zeros = mg.broadcast_to(0.0, (mg.size(xs, 1), 5))
    hs = mg.scan(step, (zeros, zeros), xs)[1]
    runner = executor([hs, *mg.gradients((hs * hs).sum(), [u, w, xs])])
    for length, batch in [(7, 2), (1, 3), (23, 6), (2, 1)]:
        x = torch.tensor(random.normal(size=(length, batch, 3)), dtype=torch.float32, requires_grad=True)
        out = theirs(x)[0]
        by_u, by_w, by_x = torch.autograd.grad((out * out).sum(), [theirs.weight_ih_l0, theirs.weight_hh_l0, x])
        for got, expected in zip(runner.run(feed_dict={xs: x.detach()}), [out.detach(), by_u.T, by_w.T, by_x]):
            assert_allclose(np.asarray(got), expected, rtol=1e-4, atol=1e-6)


def test_rows_that_start_at_odd_places_reach_inner_bodies(executor, random):
    xs = mg.Variable("xs", random.normal(size=(3, 19)))

    def model(scan):
        return scan(
            lambda c, x: (c, scan(lambda c, _: (c + mg.exp(x[1:17].reshape(2, 8)).sum(1), c), x[:2], length=2)),
            None,
            xs,
        )

    assert_same(executor, leaves(model(mg.scan)), leaves(model(unrolled)), rtol=1e-5)


def test_a_wide_batch_adds_its_weights_gradients_in_place(executor, random):
    w, v, h = double(random, 3, 3), double(random, 3, 3), double(random, 50, 3)
    loops = (loop(lambda h, _: (mg.tanh(mg.tanh(h @ w) @ v), None), h, length=3)[0] for loop in (mg.scan, unrolled))
    assert_same(executor, *(derivatives(last, [w, v]) for last in loops))


def test_no_steps_give_the_first_carry(executor):
    xs, w = mg.placeholder("xs", (None, 2)), mg.Variable("w", [2, 3])
    last, ys = mg.scan(lambda c, x: (c * x * w, c), w, xs)
    runner = executor([last, ys, *mg.gradients(last.sum() + ys.sum(), [w, xs])])
    assert values(runner, {xs: np.zeros((0, 2))}) == [[2, 3], [], [1, 1], []]
    assert values(runner, {xs: [[1, 2]]}) == [[4, 18], [[2, 3]], [5, 13], [[4, 9]]]


def test_a_length_may_be_a_size_and_a_carry_an_integer(executor):
    x = mg.placeholder("x", (None,))
    (_, last), ys = mg.scan(lambda c, _: ((c[1], c[0] + c[1]), c[0] > 1), (0, 1), length=2 * mg.size(x, 0) - 1)
    assert values(executor([last, ys]), {x: [0, 0, 0]}) == [8, [False, False, False, True, True]]


def test_a_bare_number_takes_the_precision_of_the_sequences():
    assert mg.scan(lambda c, x: (c + x, None), 0.0, mg.placeholder("xs", (3,), "float64"))[0].dtype == "float64"
    assert mg.scan(lambda c, x: (c + x, None), np.zeros(2), mg.placeholder("xs", (3,)))[0].dtype == "float32"


def test_an_unused_carry_sends_no_nan_back(executor):
    xs = mg.Variable("xs", [0, 4])
    (total, _), _ = mg.scan(lambda c, x: ((c[0] + x, c[1] + mg.sqrt(x)), None), (0.0, 0.0), xs)
    assert values(executor(mg.gradients(total, [xs]))) == [[1, 1]]


def test_stable_forms_hold_in_a_body(executor):
    xs = mg.Variable("xs", [-200, 0])
    ys = mg.scan(lambda c, x: (c, mg.log(mg.sigmoid(x))), None, xs)[1]
    assert values(executor([ys[0], *mg.gradients(ys, [xs])])) == [-200, [1, 0.5]]


def test_dropout_draws_anew_in_each_step_and_the_gradient_sees_the_same(executor):
    x = mg.Variable("x", np.ones(400))
    ys = mg.scan(lambda c, _: mg.scan(lambda c, _: (c, mg.dropout(x, 0.5)), c, length=3), None, length=3)[1]
    runner = executor([ys, *mg.gradients(ys, [x])], seed=0)
    (first, gradient), (second, _) = (map(np.asarray, runner.run(inference=False)) for _ in range(2))
    masks = np.concatenate([first, second]).reshape(18, 400)
    assert set(masks.ravel()) == {0, 2} and np.abs(np.corrcoef(masks) - np.eye(18)).max() < 0.2
    assert_allclose(gradient, first.sum((0, 1)))
    assert np.asarray(runner.run()[0]).min() == 1


def test_batch_norm_moves_in_each_step_and_its_state_is_saved(executor, random):
    data, states = random.normal(2, 3, size=(4, 5, 3)), []
    for loop in (mg.scan, unrolled):
        norm, xs = mg.layers.BatchNorm(3), mg.constant(data, "float32")
        ys = loop(lambda c, x, norm=norm: (c, norm(x)), None, xs)[1]
        runner = executor([mg.optim.SGDOptimizer(0.1).minimize(mg.sin(ys).sum() + norm(xs[0]).max())])
        runner.run(), runner.run()
        states.append(runner.state_dict())
    assert states[0].keys() == states[1].keys() and len(states[0]) == 4
    for key, value in states[0].items():
        assert_allclose(value, states[1][key], rtol=1e-4, err_msg=key)


def test_centers_move_in_each_step(executor):
    centers = mg.init.zeros((2, 1))
    losses = mg.scan(lambda c, x: (c, mg.losses.center(x, [0], centers, alpha=1)), None, np.full((2, 1, 1), 8.0))[1]
    assert values(executor([losses]), inference=False) == [[32, 32]] and centers.value.tolist() == [[6], [0]]


def test_a_sparse_table_moves_only_in_the_rows_that_were_looked_up(executor):
    tables = []
    for loop in (mg.scan, unrolled):
        table, ids = mg.Variable("table", np.arange(12.0).reshape(6, 2)), mg.placeholder("ids", (3, 1), "int32")
        last, _ = loop(
            lambda c, i, t=table: (mg.sin(c + mg.embedding(t, i, sparse=True)), None), np.ones((1, 2), "f4"), ids
        )
        runner = executor([mg.optim.AdamOptimizer(0.1, l2reg=0.1).minimize(last.sum())])
        for fed in ([[1], [4], [1]], [[2], [2], [4]]):
            runner.run(feed_dict={ids: fed})
        tables.append(table.value)
    assert_allclose(*tables, rtol=1e-5)
    assert tables[0][[0, 3, 5]].tolist() == [[0, 1], [6, 7], [10, 11]]


def test_a_users_op_runs_in_each_step_and_its_gradient_reads_that_steps_state(executor):
    x = mg.Variable("x", 1.5)
    last, _ = mg.scan(lambda c, _: (Square(c), None), x, length=3)
    assert values(executor([last, *mg.gradients(last, [x])])) == [1.5**8, 8 * 1.5**7]


def test_an_error_names_the_step_and_changes_nothing(executor):
    table, ids = mg.Variable("table", np.ones((3, 2))), mg.placeholder("ids", (None, 2), "int32")
    last, _ = mg.scan(lambda c, row: mg.scan(lambda c, i: (c + table[i], None), c, row), np.zeros(2, "f4"), ids)
    runner = executor([last, mg.optim.SGDOptimizer(1).minimize(last.sum())])
    with pytest.raises(mg.LabelError, match=r"index 7(?s:.*)step 1 of 'scan'.*test_scan.py.*\n.*step 2 of 'scan'"):
        runner.run(feed_dict={ids: [[0, 1], [1, 2], [0, 7], [9, 9]]})
    assert values(runner, {ids: [[0, 1]]}) == [[2, 2], None] and table.value[:, 0].tolist() == [0, 0, 1]


def test_check_numerics_names_the_op_and_the_step(executor):
    ys = mg.scan(lambda c, x: (c, mg.log(x)), None, mg.Variable("xs", [1, 2, -1]))[1]
    with pytest.raises(mg.NumericsError, match=r"'log'.*made nan(?s:.*)step 2 of"):
        executor([ys], check_numerics=True).run()


@pytest.mark.parametrize(
    ("step", "kind", "message"),
    [
        (lambda c, x: (c[:1], None), mg.ShapeError, r"begins as 'c'.* shape \(2,\), but the body returns .* \(1,\)"),
        (lambda c, x: (c.astype("int32"), None), mg.DtypeError, "dtype float32, but the body returns .* int32"),
        (lambda c, x: ((c, c), None), mg.OptionError, r"begins as node, but the step returns \(node, node\)"),
        (lambda c, x: c, mg.OptionError, r"must return a pair \(carry, y\), but returned node"),
    ],
)
def test_a_carry_that_changes_is_refused_when_it_is_built(step, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mg.scan(step, mg.placeholder("c", (2,)), length=3)
    assert "test_scan.py" in str(caught.value)


def test_shapes_that_only_the_feeds_decide_are_refused_then(executor):
    a, b = mg.placeholder("a", (None, None)), mg.placeholder("b", (None,))
    runner = executor([mg.scan(lambda c, x: (c + x[0], x[1]), mg.constant([0.0]), (a, b))[0]])
    with pytest.raises(mg.ShapeError, match=r"same length, but 'a'.* has 2 and 'b'.* has 3"):
        runner.run(feed_dict={a: np.ones((2, 1)), b: np.ones(3)})
    with pytest.raises(mg.ShapeError, match=r"a carry must not change.*\(1,\).*\(4,\)"):
        runner.run(feed_dict={a: np.ones((2, 4)), b: np.ones(2)})
    assert values(runner, {a: np.ones((2, 1)), b: np.ones(2)}) == [[2]]


def test_sequences_of_unequal_length_are_refused():
    with pytest.raises(mg.ShapeError, match=r"same length, but 'a'.* has 2 and 'b'.* has 3"):
        mg.scan(lambda c, x: (c, x), None, [mg.placeholder("a", (2,)), mg.placeholder("b", (3,))])
    with pytest.raises(mg.ShapeError, match=r"'length'.* has 5 and 'a'.* has 2"):
        mg.scan(lambda c, x: (c, x), None, mg.placeholder("a", (2,)), length=5)


@pytest.mark.parametrize("use", [lambda x: x + 1, mg.evaluate, lambda x: mg.scan(lambda c, _: (c, x), None, length=1)])
def test_a_node_that_leaks_is_refused(use):
    leaked = []
    mg.scan(lambda c, x: (c, leaked.append(mg.exp(x))), None, np.ones(3))
    with pytest.raises(mg.OptionError, match=r"'exp' \(made at .*test_scan.py.*body of the scan at .*test_scan.py"):
        use(leaked[0])


@pytest.mark.parametrize("unconnected", ["error", "zero"])
def test_there_is_no_gradient_by_a_node_of_a_body(unconnected):
    a, inside = mg.placeholder("a", ()), []

    def squared(x):
        inside.append(2 * x)
        return inside[-1] ** 2

    total = mg.recompute(squared)(a) + mg.cond(a > 0, lambda: squared(a), lambda: a)
    total += mg.scan(lambda c, _: (c + squared(a) + squared(c), None), a, length=2)[0]
    for node in inside:
        with pytest.raises(mg.MinigraphError, match=r"'multiply'.* the body of"):
            mg.gradients(total, [node], unconnected=unconnected)


def test_check_gradients_looks_inside(random):
    w, xs = mg.Variable("w", random.normal(size=(2, 2))), mg.placeholder("xs", (None, 2))
    last, _ = mg.scan(lambda c, x: (mg.tanh(c @ w + x) * (x > 0).astype("float32"), None), np.ones(2), xs)
    assert mg.check_gradients(last, [w, xs], {xs: random.uniform(0.1, 1, size=(4, 2))}, order=3)
