"""Every way of sharing a kernel among threads, against NumPy and in both thread orders."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.compiler.kernel import Kernel
from minigraph.gpu import launch, teams
from minigraph.gpu.teams import teams_for
from tests import references
from tests.emulator import is_emulated
from tests.gpu.helpers import GPU, H100_SHARED, assert_close, on_gpu, placeholders_for
from tests.gpu.plans import kernels_reading, plan_for

pytestmark = pytest.mark.gpu


@pytest.fixture
def small_gpu(monkeypatch):
    """So that a few rows get the teams that many would."""
    monkeypatch.setattr(teams, "PROCESSORS", 3)
    monkeypatch.setattr(teams, "PACKED_FROM", 16_384)


def layout_of(kernel):
    (team,) = teams_for(kernel, H100_SHARED)
    home = "registers" if team.turns else "shared" if team.shared_slots else "memory"
    how = [
        home,
        *["ragged"] * team.packs.is_ragged,
        *["spread"] * bool(team.side_by_side),
        *["split"] * bool(team.parts),
    ]
    return team.size, team.packs.size, " ".join(how)


def check_cross_entropy(shape, axis, dtype, layout):
    random = np.random.default_rng(0)
    logits = (3 * random.normal(size=shape)).astype(dtype)
    labels = random.integers(0, shape[axis], np.delete(shape, axis))
    labels.flat[:2] = 0, shape[axis] - 1
    feeds = placeholders_for(logits=logits, labels=labels)
    terms = mg.losses.sparse_softmax_cross_entropy(*feeds, axis=axis, reduction="none")
    nodes = [terms, terms.sum(), *mg.gradients(terms.sum(), list(feeds)[:1])]
    assert {layout_of(x) for x in kernels_reading(plan_for(nodes), "logits")} == {layout}

    got_terms, got_total, got_gradient = on_gpu(nodes, feeds)
    softmax = references.softmax(logits.astype(float), axis)
    at = np.expand_dims(labels, axis)
    expected = -np.log(np.take_along_axis(softmax, at, axis)).squeeze(axis)
    wide = "float32" if dtype == "float16" else dtype  # float16 is accumulated in float32
    assert_close(got_terms, expected, wide)
    assert_close(got_total, expected.sum(), wide)
    np.put_along_axis(softmax, at, 0, axis)
    assert_close(np.take_along_axis(got_gradient, at, axis), np.exp(-np.expand_dims(expected, axis)) - 1, dtype)
    np.put_along_axis(got_gradient, at, 0, axis)  # the label's large entry would hide errors in the small ones
    assert_close(got_gradient, softmax, dtype)


@pytest.mark.parametrize(
    ("rows", "classes", "dtype", "layout"),
    [
        (800, 3, "float32", (1, 1, "registers")),
        (800, 10, "float32", (2, 2, "registers")),
        (100, 17, "float32", (8, 1, "registers")),
        (200, 64, "float32", (4, 4, "registers")),
        (50, 200, "float32", (16, 4, "registers")),
        (50, 127, "float32", (16, 4, "registers ragged")),
        (13, 1000, "float32", (64, 4, "registers")),
        (13, 1001, "float32", (64, 4, "registers ragged")),
        (7, 1022, "float32", (128, 4, "registers ragged")),
        (2, 16_001, "float32", (512, 4, "registers ragged")),
        (2, 32_000, "float32", (512, 4, "registers")),
        (2, 40_000, "float32", (512, 4, "shared")),
        (2, 50_257, "float32", (512, 4, "shared ragged")),
        (2, 100_003, "float32", (256, 4, "memory ragged split")),
        (3, 60_000, "float32", (512, 4, "memory")),
        (2, 256_000, "float32", (256, 4, "memory split")),
        (200, 11, "float16", (4, 1, "registers")),
        (25, 1000, "float16", (32, 8, "registers")),
        (2, 100_000, "float16", (512, 8, "shared")),
        (2, 256_000, "float16", (256, 8, "memory split")),
        (7, 1000, "float64", (128, 2, "registers")),
        (2, 16_001, "float64", (512, 2, "shared ragged")),
        (2, 32_000, "float64", (256, 2, "memory split")),
    ],
    ids=str,
)
def test_rows(small_gpu, rows, classes, dtype, layout):
    check_cross_entropy((rows, classes), 1, dtype, layout)


@pytest.mark.parametrize(
    ("rows", "classes", "layout"),
    [(70, 64, (16, 4, "registers")), (3, 1001, (256, 4, "registers ragged")), (3, 5000, (256, 4, "memory split"))],
    ids=str,
)
def test_few_rows_get_more_threads(rows, classes, layout):
    check_cross_entropy((rows, classes), 1, "float32", layout)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "layout"),
    [
        ((3, 10, 7, 13), 1, "float32", (1, 1, "registers")),
        ((3, 21, 37), 1, "float16", (2, 1, "registers spread")),
        ((2, 150, 19), 1, "float32", (16, 1, "registers spread")),
        ((250, 33), 0, "float32", (16, 1, "registers spread")),
        ((260, 4300), 0, "float32", (16, 1, "memory spread")),
        ((1100, 5), 0, "float64", (32, 1, "memory spread split")),
    ],
    ids=str,
)
def test_classes_on_an_outer_axis(shape, axis, dtype, layout):
    check_cross_entropy(shape, axis, dtype, layout)


@pytest.mark.parametrize(
    ("shape", "axis", "layout"),
    [
        ((900, 10), 1, (2, 2, "registers")),
        ((5, 4096), 1, (256, 4, "registers")),
        ((5, 40_000), 1, (512, 4, "shared")),
        ((40, 100), 0, (4, 1, "registers spread")),
    ],
    ids=str,
)
def test_blocks_loop_over_rows(small_gpu, monkeypatch, shape, axis, layout):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 2)
    check_cross_entropy(shape, axis, "float32", layout)


@pytest.mark.parametrize(
    ("shape", "dtype", "pack"),
    [
        ((5, 8), "float32", 1),
        ((130, 128), "float32", 4),
        ((130, 130), "float32", 4),
        ((130, 129), "float32", 4),
        ((130, 128), "float16", 8),
        ((130, 128), "float64", 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("most_blocks", [3, launch.MAX_BLOCKS], ids=["blocks loop", "one turn"])
def test_maps_and_totals(small_gpu, monkeypatch, shape, dtype, pack, most_blocks):
    """Small whole numbers, so that every result is exact."""
    monkeypatch.setattr(launch, "MAX_BLOCKS", most_blocks)
    random = np.random.default_rng(0)
    x, row, column = (random.integers(-3, 4, sizes).astype(dtype) for sizes in (shape, shape[1], (shape[0], 1)))
    mask = random.random(shape) < 0.5
    feeds = placeholders_for(x=x, row=row, column=column, mask=mask)

    def results(module, x, row, column, mask):
        y = module.where(mask, x * row, column)
        return [y, y > 0, y.astype("int64"), y.max(), y.astype("float32").sum()]

    nodes = results(mg, *feeds)
    home = "memory ragged" if shape[1] % 4 else "memory"
    assert {layout_of(kernel) for kernel in kernels_reading(plan_for(nodes), "x")} == {(1, pack, home)}
    for got, expected in zip(on_gpu(nodes, feeds), results(np, x, row, column, mask)):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.skipif(is_emulated(), reason="too slow on the emulator")
def test_offsets_beyond_signed_32_bits():
    rows, width = 2**16 + 3, 2**15
    row = np.arange(width) % 2
    feeds = placeholders_for(column=np.arange(rows)[:, None] % 7 == 0, row=row == 1)
    column_node, row_node = feeds
    (large,) = mg.Executor([column_node & row_node], GPU).run(feed_dict=feeds)  # just over 2 GiB
    x = mg.placeholder("x", large.shape, "bool")
    counts, total = on_gpu([x.sum(1), x.sum()], {x: large})
    np.testing.assert_array_equal(counts, (np.arange(rows) % 7 == 0) * row.sum())
    assert total == counts.sum()


def test_widths_that_share_a_kernel_but_not_their_shared_memory():
    x = mg.placeholder("x", (2, None))
    executor = mg.Executor([x - mg.max(x, 1, keepdims=True)], GPU)
    for width in [40_001, 20_001, 40_001]:
        array = np.arange(2 * width, dtype="float32").reshape(2, width)
        np.testing.assert_array_equal(executor.run(feed_dict={x: array})[0], array - array[:, -1:])


def test_a_view_off_the_alignment_is_not_loaded_in_packs():
    array = np.arange(130 * 136, dtype="float32").reshape(130, 136)
    feeds = placeholders_for(x=array)

    def results(x):
        return [x[:, 1:129] + x[:, 4:132], x[:, 2:130].max(1), x[:, ::-1] + x, x[:128, :128].T + x[:128, :128]]

    for got, expected in zip(on_gpu(results(*feeds), feeds), results(array)):
        np.testing.assert_array_equal(got, expected)


def test_each_reduction_in_each_kind_of_team():
    random = np.random.default_rng(0)
    floats = random.choice([-1, 1], (3, 700, 6)).astype("float32") * random.uniform(0.99, 1.01, (3, 700, 6))
    many = random.integers(-9, 10, (4200, 3)).astype("float32")  # whole numbers, whose sums are exact
    feeds = placeholders_for(x=floats, n=random.integers(-(2**40), 2**40, floats.shape), many=many)
    calls = [
        lambda module, x, n, many, axis=axis, name=name, whole=whole: getattr(module, name)(n if whole else x, axis)
        for axis in [None, 1, (1, 2), (0, 2)]
        for name, whole in [("sum", False), ("prod", False), ("min", False), ("sum", True), ("max", True)]
    ]
    calls += [lambda module, x, n, many: module.argmax(x, 1), lambda module, x, n, many: module.sum(many, 0)]
    nodes = [call(mg, *feeds) for call in calls]
    layouts = {layout_of(step)[2] for step in plan_for(nodes).stages if isinstance(step, Kernel)}
    assert layouts >= {"memory", "memory spread split"}
    for got, call in zip(on_gpu(nodes, feeds), calls):
        expected = call(np, *feeds.values())
        if expected.dtype.kind == "i":
            np.testing.assert_array_equal(got, expected)
        else:
            assert_close(got, expected, "float64")


def test_a_nan_reaches_the_maximum_from_any_thread():
    array = np.zeros((4, 3000), "float32")
    array[[0, 1, 2], [0, 1234, 2999]] = np.nan
    feeds = placeholders_for(x=array)
    (x,) = feeds
    for got, expected in zip(on_gpu([x.max(1), x.min(0), x.max()], feeds), [array.max(1), array.min(0), np.nan]):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_one_module_serves_every_shape(axis):
    """The shapes call for each team in turn: in registers, in shared memory, in memory, and split."""
    x = mg.placeholder("x", (None, None))
    shapes = [(5, 7), (3, 509), (3, 513), (2, 20_001), (2, 70_001), (9001, 3), (140, 130)]
    nodes = [mg.softmax(x, axis), x.mean(axis), (x * x).sum()]
    sources = {mg.kernel_source(nodes, "cuda", {x: np.empty(shape)}) for shape in shapes}
    assert len(sources) == 1
    executor = mg.Executor(nodes, GPU)
    for shape in shapes:
        array = np.random.default_rng(0).uniform(1, 3, shape).astype("float32")
        wide = array.astype(float)
        expected = [references.softmax(wide, axis), wide.mean(axis), (wide * wide).sum()]
        for got, wanted in zip(executor.run(feed_dict={x: array}), expected):
            assert_close(got, wanted)
