"""The hand-written parts of the CPU backend: elementary functions, products, convolutions and threads."""

import itertools

import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.native import library
from minigraph.ops.transcendental import ExpOfNegative, LogOfNormal

SPECIAL = [0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 88.72283, 88.72284, -87.33655, -103.97, -103.98]


def compiled(nodes, feeds=None):
    return mg.Executor(nodes, backend="compiled").run(feed_dict=feeds)


@pytest.mark.parametrize(
    ("function", "exact", "domain"),
    [
        (mg.exp, np.exp, None),
        (mg.expm1, np.expm1, None),
        (mg.log, np.log, None),
        (mg.log1p, np.log1p, None),
        (mg.sinh, np.sinh, None),
        (mg.cosh, np.cosh, None),
        (mg.tanh, np.tanh, None),
        (mg.erf, scipy.special.erf, None),
        (mg.sigmoid, scipy.special.expit, None),
        (mg.softplus, lambda x: np.logaddexp(0, x), None),
        (ExpOfNegative, np.exp, lambda x: ~(x > 0)),
        (LogOfNormal, np.log, lambda x: (x >= 2**-126) & (x < np.inf)),
    ],
)
def test_elementary_functions_are_within_4_ulp(function, exact, domain):
    every_binade = np.arange(0, 2**32, 1021, dtype=np.uint32).view(np.float32)
    x = np.concatenate([every_binade, np.array(SPECIAL, np.float32)])
    x = x if domain is None else x[domain(x)]
    feed = mg.placeholder("x", (None,))
    (got,) = compiled([function(feed)], {feed: x})
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
        rounded = expected.astype(np.float32)
        finite = np.isfinite(rounded)
        assert_array_equal(got[~finite], rounded[~finite])
        assert np.max(np.abs(got - expected)[finite] / np.spacing(np.abs(rounded[finite]))) <= 4


def test_float16_conversions_round_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        between = (halves[:-1].astype(np.float32) + halves[1:]) / 2
        floats = np.concatenate([between, np.nextafter(between, 0), np.nextafter(between, np.inf), [65520, 1e9]])
        floats = floats.astype(np.float32)
        a, b = mg.placeholder("a", (None,), "float16"), mg.placeholder("b", (None,))
        widened, narrowed = compiled([a.astype("float32"), b.astype("float16")], {a: halves, b: floats})
        assert_array_equal(widened, halves.astype(np.float32))
        assert_array_equal(narrowed, floats.astype(np.float16))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_every_edge_and_layout(dtype, random):
    sizes = [
        (1, 1, 1),
        (5, 3, 17),
        (7, 15, 33),
        (13, 16, 49),
        (6, 17, 64),
        (97, 530, 81),
        (3, 1100, 200),
        (1030, 520, 9),
    ]
    nodes, expected = [], []
    for (rows, depth, columns), flip_a, flip_b in itertools.product(sizes, (False, True), (False, True)):
        a, b = random.integers(-4, 5, (rows, depth)), random.integers(-4, 5, (depth, columns))  # so sums are exact
        left, right = (mg.Variable("m", x.T if flip else x, dtype=dtype) for x, flip in [(a, flip_a), (b, flip_b)])
        nodes.append((left.T if flip_a else left) @ (right.T if flip_b else right))
        expected.append(a @ b)
    for got, wanted in zip(compiled(nodes), expected):
        assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("images", "filters", "padding"),
    [
        ((37, 3, 12, 30), (7, 3, 5, 3), (2, 1)),
        ((2, 20, 7, 7), (33, 20, 2, 2), (0, 0)),
        ((1, 1, 4, 70), (1, 1, 1, 1), (1, 0)),
    ],
)
def test_direct_convolution_and_pooling_match_pytorch(images, filters, padding, random):
    arrays = random.normal(size=images), random.normal(size=filters)
    x, w = (mg.Variable("v", array) for array in arrays)
    y = mg.max_pool2d(mg.conv2d(x, w, padding=padding), 2)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = torch.max_pool2d(torch.conv2d(*tensors, padding=padding), 2)
    wanted = [expected.detach(), *torch.autograd.grad((expected**2).sum(), tensors)]
    for got, want in zip(compiled([y, *mg.gradients((y * y).sum(), [x, w])]), wanted):
        assert_allclose(got, want, rtol=1e-4, atol=1e-5 * float(want.abs().max()))


def test_pooling_shares_ties_and_keeps_nan():
    x = mg.Variable("x", [[[[1, 1, 0, np.nan], [0, 1, 5, 2]]]])
    y = mg.max_pool2d(x, 2)
    value, gradient = compiled([y, *mg.gradients(y, [x], [[[[3, 1]]]])])
    assert_array_equal(value, [[[[1, np.nan]]]])
    assert_array_equal(gradient, [[[[1, 1, 0, 1], [0, 1, 0, 0]]]])


def test_sums_have_the_same_bits_on_any_number_of_threads(monkeypatch, random):
    x = mg.Variable("x", random.normal(size=(999, 1001)))
    loss = mg.losses.sparse_softmax_cross_entropy(x, random.integers(1001, size=999))
    results = set()
    for threads in (1, 2, 7):
        monkeypatch.setattr(library, "_chosen_threads", threads)
        results.add(b"".join(value.tobytes() for value in compiled([loss, x.sum(), x.sum(0)])))
    assert len(results) == 1
