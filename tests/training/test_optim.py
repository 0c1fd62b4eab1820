"""Each optimizer against PyTorch or its written formula; sparse tables, clipping and accumulation."""

import tracemalloc

import numpy as np
import pytest
import torch

import minigraph as mg
from minigraph import optim


class Lamb(torch.optim.Optimizer):
    def __init__(self, parameters, lr, weight_decay):
        super().__init__(parameters, {"lr": lr})
        self.decay, self.count = weight_decay, 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            state["m"] = 0.9 * state.get("m", 0) + 0.1 * p.grad
            state["v"] = 0.999 * state.get("v", 0) + 0.001 * p.grad**2
            m, v = state["m"] / (1 - 0.9**self.count), state["v"] / (1 - 0.999**self.count)
            r = m / (v.sqrt() + 1e-7) + self.decay * p
            p -= self.defaults["lr"] * (p.norm() / r.norm() if p.any() else 1) * r


PAIRS = {
    "sgd": (optim.SGDOptimizer(0.1, l2reg=0.2), torch.optim.SGD, {"weight_decay": 0.2}),
    "momentum": (optim.MomentumOptimizer(0.1, 0.8), torch.optim.SGD, {"momentum": 0.8}),
    "nesterov": (optim.MomentumOptimizer(0.1, 0.8, True), torch.optim.SGD, {"momentum": 0.8, "nesterov": True}),
    "adagrad": (
        optim.AdaGradOptimizer(0.1, 0.5, 0.01),
        torch.optim.Adagrad,
        {"initial_accumulator_value": 0.5, "eps": 0.01},
    ),
    "rmsprop": (optim.RMSpropOptimizer(0.1), torch.optim.RMSprop, {}),
    "centered": (
        optim.RMSpropOptimizer(0.1, 0.9, 0.01, momentum=0.5, centered=True, l2reg=0.2),
        torch.optim.RMSprop,
        {"alpha": 0.9, "eps": 0.01, "momentum": 0.5, "centered": True, "weight_decay": 0.2},
    ),
    "adam": (optim.AdamOptimizer(0.1, l2reg=0.2), torch.optim.Adam, {"weight_decay": 0.2}),
    "amsgrad": (
        optim.AMSGradOptimizer(0.1, 0, 0.5, 0.01),
        torch.optim.Adam,
        {"betas": (0.0, 0.5), "eps": 0.01, "amsgrad": True},
    ),
    "adamw": (optim.AdamWOptimizer(0.1, weight_decay=0.2), torch.optim.AdamW, {"eps": 1e-7, "weight_decay": 0.2}),
    "lamb": (optim.LambOptimizer(0.1, weight_decay=0.2), Lamb, {"weight_decay": 0.2}),
}


@pytest.mark.parametrize("name", PAIRS)
def test_each_optimizer_follows_its_formula(executor, name):
    ours, kind, options = PAIRS[name]
    random = np.random.default_rng(0)
    first = [random.normal(size=(3, 5)), np.zeros(5)]
    x, (w, b) = mg.placeholder("x", (4, 3), "float64"), (mg.Variable("p", each, dtype="float64") for each in first)
    run = executor([ours.minimize(mg.square(x @ w + b - 1).mean())]).run
    tensors = [torch.tensor(each, requires_grad=True) for each in first]
    theirs = kind(tensors, lr=0.1, **options)
    for batch in random.normal(size=(8, 4, 3)):
        run(feed_dict={x: batch})
        theirs.zero_grad()
        (torch.tensor(batch) @ tensors[0] + tensors[1] - 1).square().mean().backward()
        theirs.step()
    for variable, tensor in zip([w, b], tensors):
        np.testing.assert_allclose(variable.value, tensor.detach(), rtol=1e-10)


def test_the_rate_is_read_at_every_step(executor):
    w, optimizer = mg.Variable("w", 0), optim.SGDOptimizer(1)
    run = executor([optimizer.minimize(w)]).run
    run()
    optimizer.learning_rate = 0.25
    run()
    assert w.value == -1.25


def test_half_precision_weights_get_float32_slots(executor):
    w = mg.Variable("w", [1], dtype="float16")
    executor([optim.AdamOptimizer(0.25).minimize(w * 1e-4)]).run()  # the gradient's square is 0 in float16
    assert w.value.tolist() == [0.75]


def test_only_the_right_variables_move(executor):
    free, listed, held = (mg.Variable(name, 1) for name in ("free", "listed", "held"))
    frozen, count = mg.Variable("frozen", 1, trainable=False), mg.Variable("count", 1, dtype="int32")
    loss, optimizer = free * listed * frozen * count * mg.stop_gradient(held), optim.SGDOptimizer(0.25, l2reg=1)
    runner = executor({"all": [optimizer.minimize(loss)], "some": [optimizer.minimize(loss, [listed])]})
    runner.run("all")
    runner.run("some")
    assert [x.value for x in (free, listed, held, frozen, count)] == [0.5, 0.25, 1, 1, 1]


def test_meaningless_requests_are_refused():
    w, x, sgd = mg.Variable("w", [1, 2]), mg.placeholder("x"), optim.SGDOptimizer()
    for request, error, message in [
        (lambda: optim.SGDOptimizer(-1), mg.OptionError, "learning_rate"),
        (lambda: optim.AdamOptimizer(beta2=1), mg.OptionError, "beta2"),
        (lambda: optim.clip_by_global_norm([w], 0), mg.OptionError, "limit"),
        (lambda: sgd.minimize(x), mg.GradientError, "no trainable variable"),
        (lambda: sgd.minimize(x, [w]), mg.GradientError, "does not depend on 'w'"),
        (lambda: sgd.minimize(x * w, [x]), mg.DtypeError, "float variables"),
        (lambda: sgd.apply_gradients([]), mg.OptionError, "at least one"),
        (lambda: sgd.apply_gradients([(None, w)]), mg.OptionError, "at least one"),
        (lambda: sgd.apply_gradients([(1.0, w)]), mg.ShapeError, "same shape"),
        (lambda: mg.assign(w, [1, 2, 3]), mg.ShapeError, "same shape"),
        (lambda: mg.assign(x, 1), mg.DtypeError, "Variable"),
    ]:
        with pytest.raises(error, match=message):
            request()


@pytest.mark.parametrize("shape", [(7,), (7, 3, 2)], ids=str)
def test_a_sparse_table_takes_lazy_adam_steps(executor, shape):
    first = np.random.default_rng(0).normal(size=shape)
    table, ids = mg.Variable("table", first, dtype="float64"), mg.placeholder("ids", (None, 2))
    loss = mg.square(mg.embedding(table, ids, sparse=True)).sum() + mg.embedding(table, [0], sparse=True).sum()
    run = executor([*mg.gradients(loss, [table]), optim.AdamOptimizer(0.1, l2reg=0.5).minimize(loss)]).run
    p, m, v = first.copy(), np.zeros(shape), np.zeros(shape)
    for step, batch in enumerate([[[1, 2], [2, 2]], [[3, 0], [3, 5]], np.zeros((0, 2), int), [[5, 1], [1, 0]]], 1):
        gradient = np.zeros(shape)
        np.add.at(gradient, np.ravel(batch), 2 * p[np.ravel(batch)])
        gradient[0] += 1
        np.testing.assert_allclose(run(feed_dict={ids: batch})[0], gradient, rtol=1e-10)
        for row in {0, *np.ravel(batch)}:
            g = gradient[row] + 0.5 * p[row]
            m[row], v[row] = 0.9 * m[row] + 0.1 * g, 0.999 * v[row] + 0.001 * g * g
            p[row] -= 0.1 * m[row] / (1 - 0.9**step) / (np.sqrt(v[row] / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(table.value, p, rtol=1e-10)
    np.testing.assert_array_equal(table.value[[4, 6]], first[[4, 6]])


def test_a_table_stays_dense_with_another_use_or_with_lamb(executor):
    tables = [mg.init.ones((2, 1)) for _ in range(4)]
    looked_up = [mg.embedding(table, [0], sparse=table is not tables[1]).sum() for table in tables]
    decaying = optim.AdamWOptimizer(0.5, weight_decay=1)
    steps = [decaying.minimize(loss) for loss in (*looked_up[:2], looked_up[2] + 0 * tables[2].sum())]
    executor([*steps, optim.LambOptimizer(0.5, weight_decay=1).minimize(looked_up[3])]).run()
    assert [table.value[1, 0] < 1 for table in tables] == [False, True, True, True]


def test_sparse_steps_need_no_memory_for_the_absent_rows(executor):
    table, centers = mg.init.zeros((200_000, 4)), mg.init.ones((200_000, 4))
    ids = mg.placeholder("ids", (None,), "int32")
    loss = mg.losses.center(mg.embedding(table, ids, sparse=True), ids, centers)
    runner = executor([optim.AdamOptimizer().minimize(loss)])
    runner.run(feed_dict={ids: [5, 199_999]})
    tracemalloc.start()
    try:
        runner.run(feed_dict={ids: [5, 199_999]})
        allocated = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(allocated, runner.profile(feed_dict={ids: [5, 199_999]}).peak_bytes) < 200_000
    assert np.flatnonzero(table.value[:, 0]).tolist() == [5, 199_999]


def test_clipping_by_the_global_norm(executor):
    a, b = mg.placeholder("a", (2,)), mg.placeholder("b", ())
    run = executor(optim.clip_by_global_norm([a, b], 2.5)).run
    for scale, expected in [(1, 0.5), (1e30, 0.5), (0.25, 0.25), (0, 0)]:
        clipped = run(feed_dict={a: [3.0 * scale, 0], b: -4.0 * scale})
        np.testing.assert_allclose(np.append(*clipped), np.array([3, 0, -4]) * expected, rtol=1e-6)


def test_accumulated_gradients_give_the_step_of_the_whole_batch(executor):
    x, w, total = mg.placeholder("x", (None, 2)), mg.Variable("w", [1, -1]), mg.init.zeros(2, trainable=False)
    (gradient,) = mg.gradients(mg.losses.mse(x @ w, mg.ones_like(x @ w), divisor=5), [w])
    apply = [optim.SGDOptimizer(0.1).apply_gradients([(total, w)]), mg.assign(total, mg.zeros_like(total))]
    runner = executor({"add": [mg.assign(total, total + gradient)], "apply": apply})
    batch = np.random.default_rng(0).normal(size=(5, 2))
    for part in (batch[:2], batch[2:]):
        runner.run("add", feed_dict={x: part})
    runner.run("apply")
    np.testing.assert_allclose(w.value, [1, -1] - 0.1 * 2 / 5 * batch.T @ (batch @ [1, -1] - 1), rtol=1e-5)
    assert not total.value.any()
