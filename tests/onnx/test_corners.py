"""Empty axes, ties, infinities and bad values, where ONNX's operators differ from NumPy's."""

import sys

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import minigraph as mg
from tests.onnx.helpers import against_numpy, assert_matches, check, exported, operators, run, weight


def test_slices_at_every_length(path):
    bounds = [None, -4, -1, 0, 2]
    keys = [slice(start, stop, step) for start in bounds for stop in bounds for step in (1, 2, -1, -2)]
    against_numpy([lambda m, x, key=key: x[key] for key in keys], [np.arange(n) for n in (0, 1, 3, 6)], path)


def test_mixed_indices(path, random):
    s, i, j = np.s_, np.array([[0], [-1]]), np.array([1, 0, 1])
    keys = [
        s[i, :, j],
        s[0, :, j],
        s[:, i, j],
        s[:, 1, ..., j],
        s[None, ..., None, -1],
        s[:, i, None, j],
        s[1, i, ::-1],
    ]
    against_numpy([lambda m, x, key=key: x[key] for key in keys], [random.normal(size=(2, 3, 4, 5))], path)


def test_padding_wider_than_the_axis(path):
    modes = ["constant", "edge", "reflect", "symmetric", "wrap"]
    pads = [lambda m, x, mode=mode: m.pad(x, (5, 7), mode) for mode in modes]
    against_numpy(pads, [np.arange(n) + 1 for n in (1, 2, 3, 9)], path)


def test_einsum_broadcasts(path, random):
    w, column = random.normal(size=(2, 1, 4)), random.normal(size=(3, 1))
    functions = [
        lambda m, x: m.einsum("...i,...i->...", w, x),
        lambda m, x: m.einsum("ij,ij->j", column, x),
        lambda m, x: m.einsum("aB,->Ba", x, x.sum()),
    ]
    against_numpy(functions, [random.normal(size=(3, 4))], path)


def test_division_rounds_down(path):
    functions = [lambda m, x, y=y: x // y for y in (0.1, -3.0, 0.0, np.inf)] + [lambda m, x: x % -0.3]
    against_numpy(functions, [np.array([1.0, -1.0, 0.0, 6.0, -7.5])], path)


def test_tiny_and_infinite_values(path):
    values = np.array([1e-20, -1e-9, 1e-4, -0.3, -1, 30, np.inf, -np.inf, np.nan], "float32")
    functions = [lambda m, x: m.expm1(x), lambda m, x: m.log1p(x), lambda m, x: np.isfinite(x)]
    against_numpy(functions, [values], path)


def test_sinh_and_cosh_over_all_of_float64(path):
    values = np.array([0, 1e-20, -3, 710.2, -710.2, -np.inf, np.nan])
    against_numpy([lambda m, x: m.sinh(x), lambda m, x: m.cosh(x)], [values], path, 1e-13)


def test_stable_forms(path):
    x = mg.placeholder("x", (None, 2))
    outputs = [mg.log(mg.softmax(x)), mg.log(mg.sigmoid(x)), mg.log(1 + mg.exp(x)), mg.logsumexp(x, 1)]
    got = run(exported(outputs, path), {x: [[-500, 500]]})
    for value, expected in zip(got, [[[-1000, 0]], [[-500, 0]], [[0, 500]], [500]]):
        np.testing.assert_allclose(value, expected, atol=1e-5)


def test_masks_hide_everything(path):
    x, mask = mg.placeholder("x", (None, 2)), mg.placeholder("mask", (None, 1), "bool")
    ones = mg.ones_like(x)
    session = exported([mg.losses.mse(x, ones, mask=mask), mg.attention(ones, ones, ones, mask)], path)
    loss, mixed = run(session, {x: [[3, 3], [np.nan, np.inf]], mask: [[True], [False]]})
    assert (loss, mixed.tolist()) == (4, [[1, 1], [0, 0]])
    assert run(session, {x: [[3, 3]], mask: [[False]]})[0] == 0


@pytest.mark.parametrize("bad", [3, -1, 0.5])
def test_a_bad_label_fails_in_the_runtime_too(bad, path):
    x, labels = mg.placeholder("x", (None, 3)), mg.placeholder("labels", (None,))
    session = exported(mg.losses.sparse_softmax_cross_entropy(x, labels), path)
    assert run(session, {x: np.zeros((2, 3)), labels: [2, -100]})[0] == pytest.approx(np.log(3))
    with pytest.raises(InvalidArgument, match="sparse_softmax_cross_entropy"):
        run(session, {x: np.zeros((2, 3)), labels: [2, bad]})


def test_free_sizes_are_independent(path):
    a, b = mg.placeholder("a", (None, 2)), mg.placeholder("b", (None, None))
    outputs = [mg.exp(mg.exp(a)).sum(0), mg.exp(mg.exp(b)).sum(0)]
    session = exported(outputs, path)
    assert [each.shape for each in session.get_inputs()] == [["a_batch", 2], ["b_batch", "b_axis1"]]
    assert_matches(session, outputs, {a: np.zeros((3, 2)), b: np.ones((5, 4))})


def test_a_deep_graph(path):
    y = x = mg.placeholder("x", ())
    for _ in range(sys.getrecursionlimit() + 1):
        y = -y
    mg.onnx.export(y, path)
    assert operators(path) == ["Neg"] * (sys.getrecursionlimit() + 1)
    assert onnx.load(path).graph.input[0].name == x.name


def test_sigmoid_keeps_its_tail(path):
    x, points = mg.placeholder("x", (None,)), np.array([-50, 0, 25, 200], np.float32)
    (got,) = run(exported(mg.sigmoid(x - 25), path), {x: points})
    np.testing.assert_allclose(got, 1 / (1 + np.exp(25 - points.astype(float))), 1e-6)


def specials(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        2.1 * limits.smallest_normal,
        1e-9,
        0.3,
        1 - limits.epsneg,
        1,
        1 + limits.eps,
    ]
    sizes = np.array([*sizes, 8, 1000, 1e20, limits.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float64", 1e-14)])
def test_functions_of_special_values(dtype, rtol, path):
    values = specials(dtype)
    inverses = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]
    unary = [getattr(np, name) for name in [*inverses, "log2", "log10", "ceil", "trunc"]]
    against_numpy([lambda m, x, f=f: f(x) for f in unary], [values[abs(values) != values[1]]], path, rtol)
    binary = [np.hypot, np.arctan2, np.logaddexp]
    against_numpy([lambda m, x, f=f: f(x[:, None], x) for f in binary], [values[abs(values) != values[1]]], path, rtol)
    exact = [lambda m, x, f=f: f(x[:, None], x) for f in (np.nextafter, np.copysign)]
    against_numpy([*exact, lambda m, x: m.signbit(x)], [values], path, 0)


def test_logarithms_are_exact_at_whole_powers(path):
    against_numpy([lambda m, x: m.log2(x)], [2.0 ** np.arange(-60, 60)], path, 0)
    against_numpy([lambda m, x: m.log10(x)], [10.0 ** np.arange(20)], path, 0)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_shifts_of_large_integers(dtype, path):
    x, distances = mg.placeholder("x", (None, 1), dtype), np.array([-1, 0, 1, 31, 32, 63, 64], dtype)
    outputs, values = (
        [x << distances, x >> distances],
        np.array([[np.iinfo(dtype).min], [-3], [np.iinfo(dtype).max]], dtype),
    )
    got = run(exported(outputs, path), {x: values})
    np.testing.assert_array_equal(got, [values << distances, values >> distances])


def test_sorting_and_searching_with_ties_and_nan(path):
    x = mg.placeholder("x", (None,))
    searches = [mg.searchsorted(mg.sort(x), [np.nan, np.inf, 1, 0, -np.inf], side) for side in ("left", "right")]
    outputs = [mg.argsort(x), mg.argsort(x, descending=True), mg.argsort(x > 0), *searches]
    values = np.tile([np.nan, 1, np.inf, 0, -0.0, -np.inf, 1], 6)
    check(outputs, path, None, *({x: values[:count]} for count in (0, 1, 2, 7, 42)))


def test_slices_by_sizes(path, random):
    x, y = mg.placeholder("x", (None,)), mg.placeholder("y", (None,))
    n = mg.size(y)
    outputs = [x[n:], x[:-n], x[n::-2], x[: n - 2 : -1], x[-n : n + 1 : 2]]
    check(outputs, path, random, *({x: (a,), y: (b,)} for a in (0, 1, 5) for b in (0, 1, 3, 7)))


def test_an_empty_batch(path, random):
    x = mg.placeholder("x", (None, 2, 4))
    ids, w = mg.zeros_like(x[:, 0, 0], "int32"), np.ones((2, 2, 2), "float32")
    outputs = [
        *(x.at[:, [1, 1]].set(3), x.at[:, 0].add(1), mg.segment_sum(x, ids, 2), mg.top_k(x, 2)[0], mg.sort(x, 0)),
        *(mg.top_k(x, 0)[1], mg.linalg.norm(x, np.inf, 0)),
        *(mg.repeat(x, 2, 0), mg.diagonal(x, 1), mg.roll(x, 1, 0), mg.group_norm(x, 2, [1, 2], [3, 4])),
        *(mg.interpolate(x, 7, mode="linear"), mg.adaptive_avg_pool1d(x, 3), mg.conv_transpose1d(x, w, 2)),
    ]
    check(outputs, path, random, {x: (0, 2, 4)})


def test_resizing_at_many_sizes(path, random):
    x = mg.placeholder("x", (1, 2, None, None))
    outputs = [mg.adaptive_avg_pool2d(x, (1, 5)), mg.interpolate(x, (mg.size(x, 3), 1), mode="bilinear")]
    for mode, corners in [
        ("nearest", False),
        ("bilinear", False),
        ("bilinear", True),
        ("bicubic", False),
        ("bicubic", True),
    ]:
        options = [{"scale": 2}, {"scale": (1.1, 3)}, {"size": (1, 41)}]
        outputs += [mg.interpolate(x, mode=mode, align_corners=corners, **each) for each in options]
    check(outputs, path, random, *({x: (1, 2, *sizes)} for sizes in [(1, 1), (2, 3), (10, 7)]))
    assert operators(path).count("Resize") == 12


def test_output_padding_beyond_the_cropped_part(path, random):
    x, w = mg.placeholder("x", (None, 2, None, 3)), weight(random, "w", 2, 1, 2, 3)
    check([mg.conv_transpose2d(x, w, (3, 1), (1, 0), 2, (1, 3), 2)], path, random, {x: (2, 2, 4, 3)})


@pytest.mark.parametrize("bad", [2, -1, 0.5])
def test_a_bad_segment_fails_in_the_runtime_too(bad, path):
    ids = mg.placeholder("ids", (2,))
    session = exported(mg.segment_sum([1.0, 2.0], ids, 2), path)
    assert run(session, {ids: [1, 1]})[0].tolist() == [0, 3]
    with pytest.raises(InvalidArgument, match="segment_sum"):
        run(session, {ids: [1, bad]})


def test_print_value_is_left_out(path):
    x = mg.placeholder("x", ())
    assert run(exported(-mg.print_value(x, "x"), path), {x: 2}) == [-2]
    assert operators(path) == ["Neg"]


def test_ctc_at_other_lengths_and_with_a_bad_label(path, random):
    x, labels = mg.placeholder("x", (None, None, 3)), mg.placeholder("labels", (None, None), "int32")
    steps, counts = (mg.placeholder(name, (None,), "int32") for name in ("steps", "counts"))
    outputs = [mg.losses.ctc(x, labels, steps, counts, **each) for each in ({"reduction": "none"}, {"divisor": 3})]
    cases = [
        {x: (30, 2, 3), labels: [[1, 1, 2, 1], [2, 9, 9, 9]], steps: [30, 4], counts: [4, 1]},
        {x: (2, 1, 3), labels: [[1, 1]], steps: [2], counts: [2]},  # no path
        {x: (0, 1, 3), labels: np.zeros((1, 0), int), steps: [0], counts: [0]},
    ]
    session = check(outputs, path, random, *cases)
    for label, length in [(0, 2), (3, 2), (1, 3)]:
        with pytest.raises(InvalidArgument, match="ctc"):
            run(session, {x: np.zeros((2, 1, 3)), labels: [[label]], steps: [length], counts: [1]})
