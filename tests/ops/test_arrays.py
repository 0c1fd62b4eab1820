"""The corners of the Array API's functions, of updates and of sorting. The op table has their ordinary cases."""

import inspect

import array_api_strict as strict
import numpy as np
import pytest
from einops import array_api as einops
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg

INF, NAN = np.inf, np.nan


def variable(value, dtype="float32"):
    return mg.Variable("x", value, dtype=dtype)


def check(executor, *pairs, feeds=None):
    """Each node has exactly the value beside it."""
    for got, (node, expected) in zip(executor([node for node, _ in pairs]).run(feed_dict=feeds), pairs):
        assert np.shape(got) == np.shape(expected), node
        assert_array_equal(np.asarray(got), expected, err_msg=f"{node._origin.location}")


def slope(output, x):
    return mg.gradients(output, [x])[0]


def test_the_namespace_has_the_standards_functions_and_their_arguments():
    """array-api-strict has the standard, and no more."""
    xp = variable(1).__array_namespace__()
    functions = {name for name in strict.__all__ if inspect.isfunction(getattr(strict, name)) and "array_" not in name}
    by_values = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"}
    later = {"broadcast_shapes", "isin"}  # than 2024.12
    assert {name for name in functions - later if not hasattr(xp, name)} == by_values
    assert len(functions - later) == 133
    for name in functions - later - by_values:
        ours = inspect.signature(getattr(xp, name)).parameters
        named = [x for x in inspect.signature(getattr(strict, name)).parameters.values() if x.kind != x.POSITIONAL_ONLY]
        assert {x.name for x in named if x.kind != x.VAR_POSITIONAL} <= ours.keys(), name
        assert name == "empty" or getattr(xp, name) is getattr(mg, name)
    assert isinstance(xp.empty(2), mg.Node) and isinstance(mg.empty(2), np.ndarray)
    with pytest.raises(AttributeError, match="would depend on values"):
        _ = xp.nonzero


def test_a_star_import_hides_no_further_builtin():
    assert not {"all", "any", "pow", "round"} & set(mg.__all__)


def test_a_users_op_may_keep_attributes_with_the_new_names():
    op = mg.Op("Mine", [mg.placeholder("x")])
    op.size, op.device, op.at = 1, 2, 3
    assert (op.size, op.device, op.at, variable(np.ones((2, 3))).size) == (1, 2, 3, 6)


def test_einops_works_on_nodes(random):
    array = random.normal(size=(2, 6, 4))
    x = variable(array, "float64")
    for call in [
        lambda x: einops.rearrange(x, "b (h p) w -> b h (w p)", p=2),
        lambda x: einops.reduce(x, "b (h p) w -> h b", "max", p=3),
        lambda x: einops.repeat(x, "b h w -> h (b r) w c", r=2, c=3),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * w"), "b * w")[1],
    ]:
        assert_array_equal(mg.evaluate(call(x)), call(array))


def test_numpys_functions_give_nodes_or_say_what_is_missing():
    array = np.array([[4.0, 1], [1, 3]])
    x = variable(array, "float64")
    for call in [
        *(np.arctan, np.rint, np.cumprod, np.ravel, np.diag, np.argsort, np.linalg.inv, np.linalg.norm),
        *(lambda x: np.roll(x, 1), lambda x: np.dot(x, array), lambda x: np.sum(x, 0, dtype="float64")),
    ]:
        assert_allclose(mg.evaluate(call(x)), call(array), 1e-14)
    for call, name in [
        (np.median, "median"),
        (np.linalg.svd, "linalg.svd"),
        (np.fft.fft, "fft.fft"),
        (np.cbrt, "cbrt"),
    ]:
        with pytest.raises(mg.DtypeError, match=f"numpy.{name} cannot take a node: minigraph has no such op"):
            call(x)
    with pytest.raises(AttributeError, match="NumPy's median has no counterpart"):
        _ = mg.median


def test_dtype_questions():
    assert mg.result_type("int32", variable(1, "float16"), 2.5) == "float16"
    assert mg.result_type("float16", "bfloat16") == "float32"
    assert [mg.can_cast(a, b) for a, b in [("int32", "int64"), ("float64", "float32"), ("int32", "float64")]] == [
        1,
        0,
        0,
    ]
    assert mg.isdtype("bfloat16", ("bool", "real floating")) and not mg.isdtype("bool", "numeric")
    assert (mg.finfo("bfloat16").eps, mg.iinfo(variable(1, "int32")).max) == (2**-7, 2**31 - 1)


def test_corners_of_elementwise_functions(executor):
    halves = np.array([-2.5, -0.5, -0.0, 0.5, 1.5, 2.5, 3e38, INF, NAN], "float32")
    x, zero, ends = variable(halves), variable([0, 0]), variable([-INF, INF])
    narrow = np.array([0, 1, -1, 2, 65504, INF, 6e-8, 0.3], "float16")
    check(
        executor,
        *((getattr(mg, name)(x), getattr(np, name)(halves)) for name in ["round", "ceil", "trunc", "signbit", "isinf"]),
        (mg.round(x, 3)[-3:], halves[-3:]),
        (mg.log2(variable([8, 2.0**-140])), [3, -140]),
        *((mg.nextafter(variable(narrow, "float16"), y), np.nextafter(narrow, np.float16(y))) for y in (-INF, 0, 7)),
        (mg.logaddexp(ends, ends), [-INF, INF]),
        (slope(mg.logaddexp(ends, [-INF, INF]), ends), [0.5, 0.5]),
        *((f(ends), [0, INF]) for f in (mg.silu, lambda x: mg.gelu(x, True))),
        *((slope(f(ends), ends), [0, 1]) for f in (mg.silu, mg.elu, lambda x: mg.gelu(x, True))),
        *((slope(f(zero), zero), [0, 0]) for f in (mg.std, mg.linalg.norm, lambda x: mg.linalg.norm(x, 3))),
        *((slope(f(zero, 0), zero), [0, 0]) for f in (mg.hypot, mg.atan2)),
        *((mg.linalg.norm(variable([3 * unit, 4 * unit])), 5 * unit) for unit in (2.0**100, 2.0**-100)),
        *((mg.std(variable([-unit, unit])), unit) for unit in (2.0**100, 2.0**-100)),
        (mg.rms_norm(variable([2.0**100, -(2.0**100)]), 1), [1, -1]),
        (slope(mg.cumulative_prod(factors := variable([2, 0, 3, 0])), factors), [1, 8, 0, 0]),
    )


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sorting_is_stable_at_any_length(executor, dtype, random):
    x = mg.placeholder("x", (None, None), dtype)
    steps = executor([mg.argsort(x), mg.argsort(x, descending=True), mg.top_k(x, 3)[1]])
    special = [NAN, -NAN, INF, -INF, -0.0, 0, 1e-45] if dtype == "float32" else [2**63 - 1, -(2**63), 2**53 + 1, 2**53]
    for shape in [(2, 3), (3, 700), (0, 5)]:
        array = random.choice(np.array([*special, *range(-9, 9)], dtype), shape)
        rising, falling, top = map(np.asarray, steps.run(feed_dict={x: array}))
        assert_array_equal(rising, np.argsort(array, kind="stable"))
        assert_array_equal(falling, shape[1] - 1 - np.argsort(array[:, ::-1], kind="stable")[:, ::-1])
        assert_array_equal(top, falling[:, :3])


def test_searching(executor):
    table, values = np.array([-INF, 0, 0, 0.1, INF, NAN], "float32"), np.array([NAN, INF, -0.0, 0.1, -INF], "float32")
    pairs = [
        (mg.searchsorted(variable(table), values, side), table.searchsorted(values, side)) for side in ("left", "right")
    ]
    check(executor, *pairs, (mg.searchsorted(variable(table), 0.1), 3), (mg.searchsorted(variable([]), [1.0]), [0]))


def test_updates(executor):
    x, v, places = variable([1, 5, 3]), variable([5, 5, NAN]), np.array([1, -2, 2])
    replaced, raised = x.at[places].set(v * [1, 2, 1]), x.at[places[:2]].max(v[:2])
    big = variable([2**60, 0], "int64")
    check(
        executor,
        (replaced, [1, 10, NAN]),
        (slope(replaced[:2], v), [0, 2, 0]),
        (slope(replaced, x), [1, 0, 0]),
        (slope(3 * raised, v), [1, 1, 0]),
        (x.at[places].max(v), [1, 5, NAN]),
        (v.at[2].set(0), [5, 5, 0]),
        (x.at[np.array([True, False, True])].add(1), [2, 5, 4]),
        (x.at[None, 3:].set(0), [1, 5, 3]),
        (big.at[[0, 0]].add(1), [2**60 + 2, 0]),
        (big.at[:].min(-(2**63)), [-(2**63)] * 2),
        ((x > 2).at[0].set(True), [True] * 3),
        (mg.segment_sum(x > 2, [1, 1, 1], mg.size(x) - 1), [0, 2]),
    )


def test_a_loop_fills_a_buffer(executor):
    def step(rows, i):
        return rows.at[i].set(rows[i - 1] * 2 + mg.arange(2)), None

    check(executor, (mg.scan(step, variable(np.ones((3, 2))), mg.arange(1, 3))[0], [[1, 1], [2, 3], [4, 7]]))


def test_functions_of_sizes_follow_each_feed(executor):
    x, table = mg.placeholder("x", (None,)), variable(np.arange(50))

    def functions(xp, x, table):
        n = xp.size(x)
        return [
            table[2:n],
            table[-n::2],
            xp.arange(3, 2 * n, 2),
            xp.tril(xp.ones((n, n))),
            xp.roll(x, 2),
            xp.repeat(x, n),
        ]

    steps = executor(functions(mg, x, table))
    for length in (7, 12, 9, 2, 1, 0):
        array = np.arange(length, dtype="float32")
        for got, expected in zip(steps.run(feed_dict={x: array}), functions(np, array, table.value)):
            assert np.shape(got) == expected.shape
            assert_array_equal(np.asarray(got), expected)


def test_print_value_prints_each_time_that_it_is_computed(executor, capsys):
    x = variable([1, 2])
    last, _ = mg.scan(lambda total, item: (mg.print_value(total * item, "total"), None), 3.0, x)
    check(executor, (last, 6), (mg.jvp(last, [x], [[1, 0]]), 6))
    assert capsys.readouterr().out.startswith("total: 3.\ntotal: 6.\n")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: x.at[2].set(0), mg.ShapeError, "index 2 is out of range"),
        (lambda x: x.at[[0, 2]].add(1), mg.LabelError, "index 2 at position 1"),
        (lambda x: x.at[0].set([1, 2]), mg.ShapeError, r"cannot broadcast \(2,\) to \(3,\)"),
        (lambda x: x.astype("int32").at[0].set(x[0]), mg.DtypeError, "cannot hold"),
        (lambda x: x.astype("int32").at[0].set(0.5), mg.DtypeError, "0.5"),
        (lambda x: mg.segment_sum(x, [0, -1], 2), mg.LabelError, "id -1 at position 1"),
        (lambda x: x[mg.argmax(x) :], mg.OptionError, r"index with start \+ arange\(n\)"),
        (lambda x: mg.arange(mg.argmax(x)), mg.OptionError, r"arithmetic on size\(\)"),
        (lambda x: mg.repeat(x, [1, 2, 3], 0), mg.ShapeError, "size 3 does not fit an axis of 2"),
        (lambda x: mg.top_k(x, 4)[0], mg.ShapeError, "cannot choose 4 of 3"),
        (lambda x: mg.squeeze(x, 0), mg.ShapeError, "size is not 1"),
        (lambda x: mg.tensordot(x, x[:1], (0, 0)), mg.ShapeError, "summed over must be equal"),
        (lambda x: x << 1, mg.DtypeError, "booleans or integers"),
        (lambda x: mg.conv1d(x[None], np.ones((3, 1, 1)), groups=2), mg.ShapeError, "2 groups do not divide 3"),
        (lambda x: mg.group_norm(x, 2, x[0], x[0]), mg.ShapeError, "2 groups do not divide 3 channels"),
        (lambda x: mg.conv1d(x[None], x[None], 2, "same"), mg.OptionError, "needs a stride of 1"),
        (lambda x: mg.interpolate(x[None], 4, mode="bilinear"), mg.ShapeError, r"must be \(N, C, H, W\)"),
        (lambda x: mg.interpolate(x[None], scale=0.1), mg.ShapeError, "cannot resize"),
        (lambda x: mg.gelu(x, "none"), mg.OptionError, "True or False"),
    ],
)
def test_bad_input(build, error, message):
    with pytest.raises(error, match=message):
        mg.evaluate(build(variable(np.ones((2, 3)))))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_and_rolling_by_sizes(mode, random):
    x = mg.placeholder("x", (None, 2), "float64")
    rows = mg.size(x, 0)
    y = mg.roll(mg.pad(x, ((1, -rows % 4), (0, 0)), mode), rows // 2, 0)
    for count in (3, 4, 6):
        array = random.normal(size=(count, 2))
        expected = np.roll(np.pad(array, ((1, -count % 4), (0, 0)), mode), count // 2, 0)
        assert_array_equal(mg.evaluate(y, {x: array}), expected)
    assert mg.check_gradients(mg.sin(y), [x], {x: array})
    with pytest.raises(mg.ShapeError):
        mg.evaluate(mg.pad(x, (0, rows - 7), mode), {x: array})


def test_the_gradient_of_lookups_in_a_loop_is_one_scatter_after_it():
    x = mg.placeholder("x", (None, 4))
    total = mg.scan(lambda so_far, i: (so_far / 2 + x[i], None), mg.zeros(4), mg.arange(mg.size(x, 0)))[0]
    executor, feeds = mg.Executor(mg.gradients(total, [x]), backend="compiled"), {x: np.ones((500, 4))}
    assert executor.run(feed_dict=feeds)[0][-3:, 0].tolist() == [0.25, 0.5, 1]
    assert sum(row.bytes for row in executor.profile(feed_dict=feeds).rows) < 50 * 500 * 4 * 4
