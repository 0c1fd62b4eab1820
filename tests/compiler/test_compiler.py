"""What the passes promise: few kernels, little memory, and few compiles for new batch sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph.compiler import blocks
from minigraph.gpu import program as gpu_program
from minigraph.native.library import Library

# For tests of generated code, which NumPy has none of.
on_cpu_and_gpu = pytest.mark.parametrize("ctx", [mg.cpu(), pytest.param(mg.gpu(0), marks=pytest.mark.gpu)], ids=str)


def kernels(nodes, feeds=None, ctx=None, without=()):
    executor = mg.Executor(nodes, ctx, backend="compiled")
    executor._options.backend.without = without
    return executor.profile(feed_dict=feeds, repeats=1).rows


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


@on_cpu_and_gpu
@pytest.mark.parametrize("name", LOSSES)
def test_one_kernel_reads_the_prediction_for_both_loss_and_gradient(name, ctx, variable, random):
    """Small kernels after it finish the loss. On the GPU, the first of them is part of its launch."""
    x = mg.placeholder("x", (40, 30))
    loss = LOSSES[name](x, variable)
    reader, *rest = kernels([loss, *mg.gradients(loss, [x])], {x: random.random((40, 30))}, ctx)
    assert any(tensor.buffer.kind == "feed" for tensor in reader._stage.reads)
    assert any(
        tensor.buffer.kind == "result" and tensor.buffer.nbytes == 4 * 40 * 30 for tensor in reader._stage.writes
    )
    assert len(rest) == (2 if name == "by hand" else 1)  # which sums the rows' losses, and then divides
    assert all(row.bytes <= 4 * 40 + 4 for row in rest)  # at most a number for each row, and the result
    if mg.is_gpu_ctx(ctx):
        assert sum(row.source.count("KERNEL(") for row in (reader, *rest)) == len(rest)


def calls(function, node, without=()):
    """How often the generated code calls a function."""
    return sum(row.source.count(f"mg_{function}(") for row in kernels([node], without=without))


def test_equal_nodes_are_computed_once(variable):
    x, w = variable(8, 8), variable(8, 8)
    twice = mg.exp(x @ w) + mg.exp(x @ w)
    assert calls("exp", twice) == 1
    assert calls("exp", twice, without=("simplify",)) == calls("exp", twice, without=("merge",)) == 1  # either does it
    assert calls("exp", twice, without=("simplify", "merge")) == 2


def test_equal_views_are_merged_once_they_are_strides(variable):
    x, w = variable(10, 8), variable(8, 8)
    twice = mg.exp(x[1:][1:] @ w) + mg.exp(x[2:] @ w)
    assert (calls("exp", twice), calls("exp", twice, without=("merge",))) == (1, 2)


def test_constants_are_folded(variable):
    y = variable(100) * mg.log(mg.constant(2.0) + 1)
    assert (calls("log", y), calls("log", y, without=("simplify",))) == (0, 1)


def test_a_branch_that_is_never_taken_costs_nothing(variable):
    x = variable(100)
    y = mg.where(mg.constant(2.0) > 1, x + 1, mg.sin(x))
    assert (calls("sin", y), calls("sin", y, without=("simplify",))) == (0, 1)


def test_adam_updates_a_variable_and_its_slots_in_one_kernel(variable):
    w, g = variable(50, 7), variable(50, 7)
    rows = kernels([mg.optim.AdamOptimizer().apply_gradients([(g, w)])])
    assert [len(row._stage.writes) for row in rows if row.bytes > 1000] == [3]


def test_memory_is_reused_by_lifetime(variable):
    x, w = variable(64, 64), variable(64, 64)
    for _ in range(30):
        x = mg.tanh(x @ w)
    assert mg.Executor([x.sum()], backend="compiled").profile(repeats=1).peak_bytes < 3 * 64 * 64 * 4


@on_cpu_and_gpu
def test_a_hundred_batch_sizes_need_few_compiles(ctx, monkeypatch, variable, random):
    first_batch = {}  # for each source
    addresses, load_module = Library.addresses, gpu_program.load_module

    def noted(source):
        first_batch.setdefault(source, batch)
        return source

    monkeypatch.setattr(Library, "addresses", lambda *given: noted(str(given[2])) and addresses(*given))
    monkeypatch.setattr(gpu_program, "load_module", lambda gpu, source: load_module(gpu, noted(source)))
    x, y = mg.placeholder("x", (None, 20)), mg.placeholder("y", (None,), "int32")
    logits = mg.relu(x @ variable(20, 16) + variable(16)) @ variable(16, 10) + variable(10)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
    executor = mg.Executor([loss, mg.optim.AdamOptimizer().minimize(loss)], ctx, backend="compiled")
    for batch in range(1, 101):
        feeds = {x: random.normal(size=(batch, 20)), y: random.integers(10, size=batch)}
        expected = mg.evaluate(loss, feeds)
        assert_allclose(executor.run(feed_dict=feeds)[0], expected, rtol=1e-5)
    assert list(first_batch.values()) == [1, 2]  # a size of 1 changes the loops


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
    monkeypatch.setattr(blocks, "_block_rows", lambda product, block_bytes: 16)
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
