"""The hand-written routines against PyTorch in float64, at sizes that end inside their tiles, blocks and bands."""

import platform

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.native import library, products
from minigraph.native.codegen import CCode
from minigraph.native.launch import Machine
from minigraph.runtime import source

NARROWER = ["-march=haswell", "-march=x86-64"] if platform.machine() == "x86_64" else []


@pytest.fixture(params=["", *(pytest.param(flags, marks=pytest.mark.slow) for flags in NARROWER)])
def any_vectors(request, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", request.param)


def ops_in(executor, feeds):
    stages = executor.profile(feed_dict=feeds, repeats=1)._plan.every_stage()
    return {type(node).__name__ for stage in stages for node in stage.nodes}


def compare(ours, theirs, runs, uses, bound=2e-6):
    """Value and gradients, within `bound` of each array's largest element. Sizes that differ between runs are None."""
    random = np.random.default_rng(0)
    shapes = [[each[0] if len(set(each)) == 1 else None for each in zip(*alike)] for alike in zip(*runs)]
    inputs = [mg.placeholder(f"x{i}", shape) for i, shape in enumerate(shapes)]
    output = ours(*inputs)
    seed = mg.placeholder("seed", output.shape)
    executor = mg.Executor([output, *mg.gradients(output, inputs, seed)], backend="compiled")
    for run in runs:
        arrays = [random.normal(size=shape).astype(np.float32) for shape in run]
        tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
        value = theirs(*tensors)
        feeds = {**dict(zip(inputs, arrays)), seed: random.normal(size=value.shape).astype(np.float32)}
        expected = [value.detach(), *torch.autograd.grad(value, tensors, torch.tensor(feeds[seed]).double())]
        for got, right in zip(executor.run(feed_dict=feeds), expected, strict=True):
            assert_allclose(got, right, rtol=0, atol=bound * float(right.abs().max()))
    assert uses in ops_in(executor, feeds)


def test_products_of_many_blocks_and_of_few_rows(any_vectors):
    sizes = [(101, 803, 531), (3, 4100, 37), (2, 37, 4100), (14, 5, 70), (53, 400, 2), (4, 9, 33), (8, 64, 64)]
    runs = [[(rows, depth), (depth, columns)] for rows, depth, columns in sizes]
    compare(mg.matmul, torch.matmul, runs, "Matmul")
    compare(mg.matmul, torch.matmul, [[(70, 45), (45, 1)], [(5, 4200), (4200, 1)]], "Matmul")
    compare(mg.matmul, torch.matmul, [[(3, 1, 45), (3, 45, 77)]], "Matmul")


def test_a_loop_packs_its_weight_once(any_vectors):
    def ours(xs, w):
        return mg.scan(lambda h, x: (mg.tanh(h @ w / 30 + x),) * 2, mg.zeros_like(xs[0]), xs)[1]

    def theirs(xs, w):
        states = [0 * xs[0]]
        for x in xs:
            states.append(torch.tanh(states[-1] @ w / 30 + x))
        return torch.stack(states[1:])

    compare(ours, theirs, [[(3, 7, 403), (403, 403)], [(4, 33, 403), (403, 403)]], "PackedProduct")


@pytest.mark.parametrize("threads", [8, 64])
def test_a_large_product_has_work_for_every_thread(threads):
    machine = Machine(threads, 16, True)
    for count, rows, columns in [(1, 1024, 1536), (1, 384, 384), (1, 4096, 64), (36, 256, 128), (1, 32, 4096)]:
        tasks, (matrices, tall, wide) = products.divide(products.BY_TILES, count, rows, columns, 1024, machine)
        assert -(-tasks // threads) * matrices * tall * wide <= 1.8 * count * rows * columns / threads


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_blocks(causal, any_vectors):
    runs = [[(2, 2, q, 19), (2, 1, k, 19), (1, 2, k, 70)] for q, k in [(333, 333), (30, 101), (130, 67), (64, 2)]]

    def theirs(q, k, v):
        return F.scaled_dot_product_attention(q, k.expand(2, 2, -1, -1), v.expand(2, 2, -1, -1), is_causal=causal)

    compare(lambda q, k, v: mg.attention(q, k, v, causal=causal), theirs, runs, "AttendBack")


def test_attention_on_heads_that_are_split_off_one_line(any_vectors):
    def ours(x):
        q, k, v = (mg.transpose(part, (0, 2, 1, 3)) for part in mg.split(x, 3, 2))
        return mg.transpose(mg.attention(q, k, v, causal=True), (0, 2, 1, 3))

    def theirs(x):
        return F.scaled_dot_product_attention(*x.transpose(1, 2).chunk(3, 1), is_causal=True).transpose(1, 2)

    compare(ours, theirs, [[(2, 270, 9, 8)]], "AttendBack")


@pytest.mark.parametrize("shape", [(2, 1, 1, 70), (70, 70), (3, 70, 1), (70,), (2, 3, 1, 1)])
def test_masked_attention_in_blocks_hides_what_the_formula_hides(shape, random):
    shown = random.random(shape) < 0.7
    q, k, v = random.normal(size=(3, 2, 3, 70, 8)).astype(np.float32)
    hidden = ~np.broadcast_to(shown, (2, 3, 70, 70))
    q[hidden.all(3)], k[hidden.all(2)], v[hidden.all(2)] = np.nan, np.inf, np.nan
    nodes = [mg.Variable("x", x) for x in (q, k, v)]
    outputs = [mg.attention(*nodes, shown), mg.attention(*nodes, np.where(shown, shown.cumsum(-1) / 9, -np.inf), True)]
    outputs += mg.gradients(mg.sin(outputs[0] + outputs[1]), nodes)
    executor = mg.Executor(outputs, backend="compiled")
    for got, right in zip(executor.run(), mg.evaluate(outputs)):
        assert np.isfinite(got).all()
        assert_allclose(got, right, atol=5e-6)
    assert "AttendBack" in ops_in(executor, {})


def test_saturated_attention_keeps_its_small_gradient(any_vectors):
    """The first key leads by 25, so each other one has a weight of e⁻²⁵, which 1 − the first's would lose."""
    k, v = np.zeros((2, 1, 1, 30, 1), np.float32)
    k[0, 0, 0], v[0, 0, 0] = 25, 1
    q = mg.Variable("q", np.ones((1, 1, 30, 1)))
    executor = mg.Executor(mg.gradients(mg.attention(q, k, v), [q]), backend="compiled")
    assert_allclose(executor.run()[0], 25 * 29 * np.exp(-25), rtol=1e-5)
    assert "AttendBack" in ops_in(executor, {})


MASKS = {
    "none": lambda column: None,
    "of keys": lambda column: column.mT > 0,
    "of queries": lambda column: column > 0,
    "a bias for each key": lambda column: mg.stop_gradient(column.mT[0, 0]),
    "stretched by the user": lambda column: mg.broadcast_arrays(column.mT > 0, column)[0],
}


@pytest.mark.parametrize("mask", MASKS)
def test_attentions_memory_is_linear_in_the_length(mask):
    q = mg.placeholder("q", (2, 2, None, 16))
    y = mg.attention(q, q, q, MASKS[mask](q[:, :1, :, :1]), causal=True)
    executor = mg.Executor([y, *mg.gradients(y, [q])], backend="compiled")
    short, long = (executor.profile(feed_dict={q: np.ones((2, 2, n, 16))}, repeats=1).peak_bytes for n in (512, 1024))
    assert long <= 2.1 * short


@pytest.mark.parametrize("padding", [0, 1, (2, 1)])
def test_winograd_keeps_its_bound(padding, any_vectors):
    runs = [[(*images, *plane), (37, 43, 3, 3)] for images, plane in [((3, 43), (37, 50)), ((30, 43), (4, 4))]]
    runs.append([(2, 43, 21, 18), (37, 43, 3, 3)])
    conv = {module: lambda x, w, module=module: module.conv2d(x, w, padding=padding) for module in (mg, F)}
    compare(conv[mg], conv[F], runs, "WinogradFilters", 1e-5)


def test_winograd_spreads_a_nan_over_a_tile_unless_it_is_switched_off(monkeypatch):
    images = np.ones((2, 64, 16, 16), np.float32)
    images[0, 0, 5, 5] = np.nan
    y = mg.conv2d(mg.Variable("x", images), mg.Variable("w", np.ones((64, 64, 3, 3))), padding=1)
    spread = np.isnan(mg.Executor([y], backend="compiled").run()[0])
    assert spread[0, :, 4:7, 4:7].all() and spread[0, :, 4:8, 4:8].sum() == spread.sum()
    monkeypatch.setenv("MINIGRAPH_WINOGRAD", "0")
    assert_array_equal(mg.Executor([y], backend="compiled").run()[0], mg.evaluate(y))
    monkeypatch.setenv("MINIGRAPH_WINOGRAD", "off")
    with pytest.raises(mg.OptionError, match="MINIGRAPH_WINOGRAD"):
        mg.Executor([y], backend="compiled").run()


@pytest.mark.parametrize(("window", "stride"), [(3, 2), (1, 1), (5, 1)])
def test_convolution_of_small_planes(window, stride):
    runs = [[(images, 33, 7, 6), (35, 33, window, window)] for images in (3, 5)]
    options = {"stride": stride, "padding": window // 2}
    compare(lambda x, w: mg.conv2d(x, w, **options), lambda x, w: F.conv2d(x, w, **options), runs, "Matmul")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("window", "options"),
    [((3, 3), {"padding": 1}), ((5, 2), {"stride": (2, 3), "dilation": 2, "padding": 3}), ((4,), {"padding": "same"})],
)
def test_depthwise_convolution(window, options, any_vectors):
    rank = len(window)
    runs = [[(images, 21, *plane[:rank]), (21, 1, *window)] for images, plane in [(2, (19, 23)), (3, (4, 5))]]
    ours, theirs = (getattr(module, f"conv{rank}d") for module in (mg, F))
    options = {**options, "groups": 21}
    compare(lambda x, w: ours(x, w, **options), lambda x, w: theirs(x, w, **options), runs, "Depthwise")


@pytest.mark.parametrize("threads", [8, 64])
@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((16, 64, 32, 32), (64, 64, 3, 3), {"padding": 1}),
        ((16, 512, 4, 4), (512, 512, 3, 3), {"padding": 1}),
        ((16, 128, 16, 16), (256, 128, 3, 3), {"padding": 1, "stride": 2}),
        ((1, 32, 128, 128), (256, 32, 5, 5), {}),
        ((16, 96, 32, 32), (96, 1, 3, 3), {"groups": 96}),
    ],
)
def test_a_large_convolution_has_work_for_many_threads(images, filters, options, threads, monkeypatch):
    plans = []
    monkeypatch.setattr(source, "CCode", lambda plan, machine: plans.append(plan) or CCode(plan, machine))
    x, w = mg.placeholder("x", images), mg.placeholder("w", filters)
    y = mg.conv2d(x, w, **options)
    mg.kernel_source([y, *mg.gradients(y, [x, w], y)])
    launches = CCode(plans[0], Machine(threads, 16, True)).every
    tasks = [x.tasks for x in launches if not x.is_generated and "add_parts" not in x.function]
    assert len(tasks) == 3 and min(tasks) >= min(threads, 8)


def test_threads_share_out_the_filters_of_few_images(monkeypatch):
    monkeypatch.setattr(library, "_chosen_threads", 7)
    compare(mg.conv2d, F.conv2d, [[(2, 5, 70, 61), (27, 5, 5, 5)]], "FilterGradient")
