"""How many launches and modules a step takes. Most of this is read from plans, and so needs no GPU."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.gpu.codegen import CudaCode
from tests.emulator import counters
from tests.gpu.helpers import GPU, H100_SHARED, assert_close, emulator_only, on_numpy
from tests.gpu.loss_cases import CASES
from tests.gpu.plans import plan_for

OPTIMIZERS = [getattr(mg.optim, x) for x in dir(mg.optim) if x.endswith("Optimizer") and x != "Optimizer"]


def launch_count(nodes, shapes=None):
    code = CudaCode(plan_for(nodes, shapes), H100_SHARED)
    return sum(1 for launch in code.every if launch.blocks) + len(code.products)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("rows", "width"), [(32, 1001), (1024, 32_000)])
def test_a_mean_loss_with_its_gradient_is_at_most_three_launches(name, rows, width):
    loss, inputs = CASES[name].build(rows, width)
    assert launch_count([loss, *mg.gradients(loss, inputs[:1])]) <= 3


@pytest.mark.parametrize("name", CASES)
def test_the_batch_size_does_not_change_a_losss_source(name):
    loss, inputs = CASES[name].build(None, 137)
    nodes = [loss, *mg.gradients(loss, inputs[:1])]

    def source(rows):
        return mg.kernel_source(nodes, "cuda", {x: np.broadcast_to(0, [n or rows for n in x.shape]) for x in inputs})

    assert len({source(rows) for rows in [2, 3, 32, 33, 1000, 4096, 100_003]}) == 1


@pytest.mark.parametrize(("loss", "count"), [(mg.losses.cosine, 2), (mg.losses.triplet, 3)])
def test_a_loss_on_vectors_with_all_its_gradients_is_at_most_three_launches(loss, count):
    inputs = [mg.placeholder("x", (1024, 384)) for _ in range(count)]
    assert launch_count([loss(*inputs), *mg.gradients(loss(*inputs), inputs)]) <= 3


def updates(optimizer, count):
    """Variables of as many sizes and ranks, whose gradients are fed."""
    random = np.random.default_rng(0)
    shapes = [(3 + 67 * i, *(2,) * (i % 3)) for i in range(count)]
    variables = [mg.Variable("w", random.normal(size=shape)) for shape in shapes]
    feeds = {mg.placeholder("slope", shape): random.normal(size=shape) for shape in shapes}
    return variables, feeds, optimizer(0.1).apply_gradients(list(zip(feeds, variables)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_optimizers_launches_do_not_grow_with_its_variables(optimizer):
    few, many = (launch_count([updates(optimizer, count)[2]]) for count in (6, 60))
    for_ratios = 4 if optimizer is mg.optim.LambOptimizer else 0  # a kernel holds those of only about 14 variables
    assert few == many - for_ratios <= 4


def trained_mlp(widths, **where):
    """With LAMB and clipping, whose norms read temporaries that would otherwise be free for the next norm to write."""
    x = h = mg.constant(np.random.default_rng(0).normal(size=(5, widths[0])))
    for width in widths[1:]:
        h = mg.tanh(h @ mg.init.he_normal((h.shape[1], width), dtype=x.dtype) + mg.init.ones(width, dtype=x.dtype))
    variables = mg.variables(h)
    clipped = mg.optim.clip_by_global_norm(mg.gradients(mg.square(h).sum(), variables), 0.1)
    executor = mg.Executor([mg.optim.LambOptimizer(0.1).apply_gradients(zip(clipped, variables))], seed=0, **where)
    for _ in range(3):
        executor.run()
    return np.concatenate([x.value.ravel() for x in variables])


@pytest.mark.gpu
@pytest.mark.parametrize("reverse", "01")
def test_norms_that_share_a_launch_keep_apart(reverse, monkeypatch):
    monkeypatch.setenv("EMULATOR_REVERSE", reverse)
    widths = [50, 60, 70, 80, 3]
    np.testing.assert_allclose(trained_mlp(widths, ctx=GPU), trained_mlp(widths, backend="numpy"), 1e-4, 1e-5)


def test_clipping_takes_no_launch_for_each_variable():
    def launches(count):
        gradients = list(updates(mg.optim.SGDOptimizer, count)[1])
        variables = [mg.init.zeros(x.shape) for x in gradients]
        clipped = mg.optim.clip_by_global_norm(gradients, 1)
        return launch_count([mg.optim.AdamOptimizer().apply_gradients(zip(clipped, variables))])

    assert launches(6) == launches(60) <= 4


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_variables_that_share_a_launch_each_get_their_own_update(optimizer):
    def trained(**where):
        variables, feeds, train = updates(optimizer, 9)
        executor = mg.Executor([train], **where)
        for _ in range(3):
            executor.run(feed_dict=feeds)
        return np.concatenate([x.value.ravel() for x in variables])

    assert_close(trained(ctx=GPU), trained(backend="numpy"))


@pytest.mark.gpu
@emulator_only
def test_a_scan_and_its_gradient_replay_as_one_graph():
    xs, w = mg.placeholder("xs", (30, 3, 8)), mg.Variable("w", np.random.default_rng(0).normal(size=(8, 8)) / 3)
    loss = mg.square(mg.scan(lambda h, x: (mg.tanh(h @ w + x), h), xs[0], xs)[1]).mean()
    nodes, feeds = [loss, *mg.gradients(loss, [w])], {xs: np.random.default_rng(1).normal(size=xs.shape)}
    executor = mg.Executor(nodes, GPU)
    for _ in range(4):
        executor.run(feed_dict=feeds)
    before = counters()
    results = executor.run(feed_dict=feeds)
    used = counters() - before
    assert (used.graph_launches, used.kernel_launches, used.cublas_calls) == (1, 0, 0)
    for got, expected in zip(results, on_numpy(nodes, feeds)):
        assert_close(got, expected)
