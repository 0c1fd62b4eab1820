"""Every row of the op table: shapes, values, first and second derivatives, and each backend against NumPy."""

import functools
import inspect
import sys
import warnings

import numpy as np
import pytest

import minigraph as mg
from tests.op_table import BATCH, ROWS
from tests.ops.cancellation import CANCELLATION, allowance

every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3}  # as a share of each element
ROWS_PER_EXECUTOR = 12


def run(executor, row, nodes, feeds):
    """The second group lets the executor accept the feeds that `nodes` do not need."""
    steps = executor({"default": nodes, "fed": list(feeds)})
    before = {node: node.value for node in steps.topo_order if isinstance(node, mg.Variable)}
    results = steps.run(feed_dict=feeds, inference=not row.training)
    for variable, value in before.items():  # so that the next run of these nodes has the same dropout mask
        variable.assign(value)
    return results


on_numpy = functools.partial(run, functools.partial(mg.Executor, backend="numpy"))


def reference(row, feeds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's about the mean of nothing
        return np.asarray(row.reference(*(x.astype(float) if x.dtype.kind == "f" else x for x in feeds.values())))


def assert_close(got, expected, relative, absolute, what):
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, what
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected, what)
    else:
        absolute += float(np.finfo(got.dtype).smallest_subnormal)  # the spacing of the numbers near 0
        np.testing.assert_allclose(got.astype(float), expected.astype(float), relative, absolute, err_msg=what)


def derivatives(row, built):
    """The gradients of L = Σ (w·y + y²/2), and those of their product with vectors v. The square gives even a
    linear op a second derivative. Returns both lists, w, the vectors, and the feeds with all of these in them."""
    random, feeds = np.random.default_rng(1), dict(built.feeds)

    def fed(like, sizes):
        node = mg.placeholder("direction", like.shape, like.dtype)
        feeds[node] = random.normal(size=sizes).astype(like.dtype)
        return node

    w = fed(built.output, reference(row, built.feeds).shape)
    first = mg.gradients(built.output, built.wrt, w + built.output)
    vectors = [fed(x, feeds[x].shape) for x in built.wrt]
    second = mg.gradients(sum((g * v).sum() for g, v in zip(first, vectors)), built.wrt)
    return first, second, w, vectors, feeds


def test_names_are_distinct():
    assert len({row.name for row in ROWS}) == len(ROWS)


def test_each_allowance_belongs_to_a_row():
    assert set(CANCELLATION) <= {row.name for row in ROWS}


def test_every_public_op_and_loss_has_a_row():
    called = set()

    def note_call(frame, event, argument):
        if frame.f_back and "op_table" in frame.f_back.f_code.co_filename:  # one op's use of another is no row
            called.add(frame.f_code)

    sys.setprofile(note_call)
    try:
        for row in ROWS:
            row.build()
    finally:
        sys.setprofile(None)
    public = [getattr(module, name) for module in (mg, mg.losses, mg.linalg) for name in vars(module) if name[0] != "_"]
    ops = [x for x in public if inspect.isfunction(x) and x.__module__.startswith("minigraph.ops.")]
    assert len(ops) > 60
    no_array_functions = {
        "assign",
        "print_value",
        "sparse_placeholder",
        "can_cast",
        "finfo",
        "iinfo",
        "isdtype",
        "result_type",
    }
    assert {x.__name__ for x in ops if x.__code__ not in called} == no_array_functions


@every_row
def test_shapes_and_values(row):
    for shapes in ["known", "batch", "rank", "none"]:
        built = row.build("float64", shapes=shapes)
        expected, shape = reference(row, built.feeds), built.output.shape
        if shapes == "known":
            assert shape == expected.shape
        elif shapes != "none" or shape is not None:
            assert len(shape) == expected.ndim
            assert all(size in (None, real) for size, real in zip(shape, expected.shape))
        if shapes == "batch":  # a size is unknown only if the batch size may change it
            other = reference(row, row.build("float64", BATCH + 1).feeds).shape
            assert shape == tuple(a if a == b else None for a, b in zip(expected.shape, other))
        (value,) = on_numpy(row, [built.output], built.feeds)
        assert value.dtype == built.output.dtype
        assert_close(value, expected, 1e-12, allowance(row, "float64"), shapes)


@every_row
def test_other_dtypes_and_batch_sizes(row):
    cases = [(dtype, BATCH) for dtype in ("float32", *row.dtypes)] + [("float32", 1)]
    for dtype, batch in cases + [("float32", 0)] * row.takes_empty:
        built = row.build(dtype, batch, "batch")
        expected = reference(row, built.feeds)
        (value,) = on_numpy(row, [built.output], built.feeds)
        assert value.dtype == built.output.dtype
        assert value.dtype.kind == expected.dtype.kind
        tolerance = TOLERANCE.get(dtype, TOLERANCE["float32"])
        assert_close(value, expected, tolerance, allowance(row, dtype), f"{dtype}, batch of {batch}")


@pytest.mark.parametrize("row", [row for row in ROWS if row.build().wrt], ids=lambda row: row.name)
@pytest.mark.parametrize("shapes", ["known", "none"])
def test_derivatives_match_finite_differences(row, shapes):
    built = row.build("float64", shapes=shapes)
    first, second, w, vectors, feeds = derivatives(row, built)
    step = 1e-6

    def objective(x, change):
        y = reference(row, {**built.feeds, x: feeds[x] + change})
        return (feeds[w] * y + y * y / 2).sum()

    for x, gradient in zip(built.wrt, on_numpy(row, first, feeds)):
        assert gradient.shape == feeds[x].shape
        for direction in np.random.default_rng(2).normal(size=(3, *gradient.shape)):
            slope = (objective(x, step * direction) - objective(x, -step * direction)) / (2 * step)
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6), x.name

    moved = ({x: feeds[x] + side * step * feeds[v] for x, v in zip(built.wrt, vectors)} for side in (1, -1))
    above, below = (on_numpy(row, first, feeds | change) for change in moved)
    for x, got, high, low in zip(built.wrt, on_numpy(row, second, feeds), above, below):
        # The difference has the rounding errors of terms near 1, divided by the step.
        assert_close(got, (high - low) / (2 * step), 1e-6, np.finfo(float).eps / step, x.name)


def batches(dtype, rows):
    parts = [rows[i : i + ROWS_PER_EXECUTOR] for i in range(0, len(rows), ROWS_PER_EXECUTOR)]
    return [pytest.param(dtype, part, id=f"{dtype}: {part[0].name} to {part[-1].name}") for part in parts]


def rows_for(dtype, training):
    return [row for row in ROWS if dtype in ("float32", *row.dtypes) and row.training == training]


DTYPES = ["float32", "float64", "float16", "int32", "int64"]


def compare_with_numpy(executor, rows, dtype, batch, order):
    labelled, allowances, feeds = {}, {}, {}
    for row in rows:
        built = row.build(dtype, batch, "batch")
        labelled[f"{row.name}: value"] = built.output
        allowances[built.output] = allowance(row, dtype)
        feeds |= built.feeds
        if built.wrt and dtype.startswith("float"):
            first, second, _, _, all_feeds = derivatives(row, built)
            for level, nodes in enumerate([first, second][:order], 1):
                labelled |= {f"{row.name}: derivative {level} by {x.name}": g for x, g in zip(built.wrt, nodes)}
                allowances |= dict.fromkeys(nodes, allowance(row, dtype, level))
            feeds |= all_feeds
    nodes = list(labelled.values())
    results, expected = run(executor, rows[0], nodes, feeds), on_numpy(rows[0], nodes, feeds)
    failures = []
    for (what, node), got, wanted in zip(labelled.items(), results, expected):
        try:
            assert np.asarray(got).dtype == node.dtype, f"{what} is {np.asarray(got).dtype}"
            assert_close(got, wanted, TOLERANCE.get(dtype, TOLERANCE["float32"]), allowances[node], what)
        except AssertionError as error:
            failures.append(str(error))
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("dtype", "rows"), [x for dtype in DTYPES for mode in (False, True) for x in batches(dtype, rows_for(dtype, mode))]
)
def test_backend_agrees_with_numpy(executor, backend, dtype, rows, monkeypatch, request):
    if backend == "numpy":
        pytest.skip("it is the reference")
    if dtype != "float32" and not request.config.getoption("slow"):
        monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")
    compare_with_numpy(executor, rows, dtype, BATCH, order=2 if dtype == "float32" else 1)


@pytest.mark.parametrize("training", [False, True])
def test_backend_agrees_with_numpy_on_empty_batches(executor, backend, training):
    if backend == "numpy":
        pytest.skip("it is the reference")
    compare_with_numpy(executor, [row for row in rows_for("float32", training) if row.takes_empty], "float32", 0, 2)
