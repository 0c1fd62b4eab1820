"""What the passes promise: few kernels, little memory, and no compile for a new batch size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph.compiler import blocks
from minigraph.native import program


def kernels(nodes, feeds=None):
    return mg.Executor(nodes, backend="compiled").profile(feed_dict=feeds, repeats=1).rows


@pytest.fixture
def variable(random):
    return lambda *shape: mg.Variable("v", random.uniform(0.1, 0.9, shape))


LABELS, MASK = np.arange(40) * 7 % 30, np.arange(40 * 30).reshape(40, 30) % 7 < 3
LOSSES = {
    "mse": lambda x, variable: mg.losses.mse(x, variable(40, 30), mask=MASK),
    "l1": lambda x, variable: mg.losses.l1(x, variable(40, 30)),
    "huber": lambda x, variable: mg.losses.huber(x, variable(40, 30)),
    "bce": lambda x, variable: mg.losses.binary_cross_entropy(x, variable(40, 30)),
    "bce with logits": lambda x, variable: mg.losses.binary_cross_entropy_with_logits(x, variable(40, 30)),
    "binary focal": lambda x, variable: mg.losses.binary_focal(x, variable(40, 30)),
    "nll": lambda x, variable: mg.losses.nll(x, LABELS),
    "sparse": lambda x, variable: mg.losses.sparse_softmax_cross_entropy(x, LABELS, label_smoothing=0.1),
    "dense": lambda x, variable: mg.losses.softmax_cross_entropy(x, variable(40, 30)),
    "kl": lambda x, variable: mg.losses.kl_div(x, variable(40, 30)),
    "softmax focal": lambda x, variable: mg.losses.softmax_focal(x, LABELS),
    "center": lambda x, variable: mg.losses.center(x, LABELS, variable(30, 30)),
    "focal": lambda x, variable: mg.losses.sigmoid_focal(
        x.reshape(4, 10, 5, 6), np.ones((4, 2, 5, 6)), None, num_classes=5
    ),
    "by hand": lambda x, variable: mg.reduce_mean_op(mg.softmaxcrossentropy_op(x, variable(40, 30)), [0]),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_and_its_gradient_are_one_kernel(name, variable, random):
    x = mg.placeholder("x", (40, 30))
    loss = LOSSES[name](x, variable)
    rows = kernels([loss, *mg.gradients(loss, [x])], {x: random.random((40, 30))})
    (reader,) = (row._stage for row in rows if any(tensor.buffer.kind == "feed" for tensor in row._stage.reads))
    assert any(tensor.buffer.kind == "result" and tensor.buffer.nbytes == 4 * 40 * 30 for tensor in reader.writes)


def test_equal_constant_and_dead_nodes_cost_nothing(variable):
    x = variable(100)
    mg.sin(x)
    (row,) = kernels([mg.exp(x) * mg.log(mg.constant(2.0) + 1) + mg.exp(x)])
    assert (row.source.count("mg_exp("), row.source.count("mg_log("), row.source.count("mg_sin(")) == (1, 0, 0)


def test_adam_updates_a_variable_and_its_slots_in_one_kernel(variable):
    w, g = variable(50, 7), variable(50, 7)
    rows = kernels([mg.optim.AdamOptimizer().apply_gradients([(g, w)])])
    assert [len(row._stage.writes) for row in rows if row.bytes > 1000] == [3]


def test_memory_is_reused_by_lifetime(variable):
    x, w = variable(64, 64), variable(64, 64)
    for _ in range(30):
        x = mg.tanh(x @ w)
    assert mg.Executor([x.sum()], backend="compiled").profile(repeats=1).peak_bytes < 3 * 64 * 64 * 4


def test_a_hundred_batch_sizes_need_at_most_three_compiles(monkeypatch, variable, random):
    sources, load = set(), program.load_library
    monkeypatch.setattr(program, "load_library", lambda source, *rest: sources.add(source) or load(source, *rest))
    x, y = mg.placeholder("x", (None, 20)), mg.placeholder("y", (None,), "int32")
    logits = mg.relu(x @ variable(20, 16) + variable(16)) @ variable(16, 10) + variable(10)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
    executor = mg.Executor([loss, mg.optim.AdamOptimizer().minimize(loss)], backend="compiled")
    for batch in range(1, 101):
        feeds = {x: random.normal(size=(batch, 20)), y: random.integers(10, size=batch)}
        expected = mg.evaluate(loss, feeds)
        assert_allclose(executor.run(feed_dict=feeds)[0], expected, rtol=1e-5)
    assert 1 <= len(sources) <= 3


def test_repeated_kernels_share_code(variable):
    def distinct_kernels(layers):
        x = variable(8, 8)
        for _ in range(layers):
            x = mg.tanh(x @ variable(8, 8) + variable(8))
        return len({row.source for row in kernels([mg.optim.SGDOptimizer().minimize(x.sum())])})

    assert distinct_kernels(40) == distinct_kernels(4)


def sparse(logits, labels):
    return mg.losses.sparse_softmax_cross_entropy(logits, labels, weight=np.linspace(1, 2, 300), ignore_index=0)


@pytest.mark.parametrize(
    "head",
    [
        lambda h, w, b, y: sparse(h @ w + b, y),
        lambda h, w, b, y: 3 * sparse((h @ w).reshape(-1, 300), y.reshape(-1)) + b.sum(),
        lambda h, w, b, y: mg.softmaxcrossentropy_sparse_op((h.reshape(-1, 8) @ w.T.T + b), y.reshape(-1)).mean(),
        lambda h, w, b, y: mg.log(sparse(h @ w + b, y)),
        lambda h, w, b, y: mg.losses.softmax_cross_entropy(h @ w + b, mg.one_hot(y, 300)),
    ],
)
def test_huge_logits_never_exist_whole(executor, backend, monkeypatch, head, variable, random):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16 * 300 * 4)
    monkeypatch.setattr(blocks, "MIN_BLOCK_ROWS", 16)
    x, y = mg.placeholder("x", (None, 25, 8)), mg.placeholder("y", (None, 25), "int32")
    w, b, scale = variable(8, 300), variable(300), variable(8)
    loss = head(mg.tanh(x * scale), w, b, y)
    feeds = {x: random.normal(size=(13, 25, 8)), y: random.integers(300, size=(13, 25))}
    for nodes in ([loss], [loss, *mg.gradients(loss, [w, b, scale])]):
        blocked = executor(nodes)
        for got, expected in zip(blocked.run(feed_dict=feeds), mg.evaluate(nodes, feeds)):
            assert_allclose(got, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
        if backend != "numpy":
            assert blocked.profile(feed_dict=feeds, repeats=1).peak_bytes < 13 * 25 * 300 * 4 / 2
