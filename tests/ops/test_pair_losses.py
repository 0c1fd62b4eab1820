"""`dice`, `hinge`, `cosine`, `triplet` and `info_nce` against PyTorch, and in their corners."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional as F

import minigraph as mg
from minigraph import losses

SIGNS = np.array([1, -1, -1, 1])


def with_gradients(loss, *arrays, dtype="float64"):
    inputs = [mg.constant(x, dtype) for x in arrays]
    value = loss(*inputs)
    return [value, *mg.gradients(value, inputs)]


def fed(executor, loss, *arrays, dtype="float32"):
    """The value and the gradients, from placeholders, so that nothing is folded before the backend sees it."""
    feeds = {mg.placeholder("x", np.shape(x), dtype): x for x in arrays}
    value = loss(*feeds)
    return [np.asarray(x) for x in executor([value, *mg.gradients(value, list(feeds))]).run(feed_dict=feeds)]


def info_nce(query, key, temperature):
    return F.cross_entropy(F.normalize(query) @ F.normalize(key).T / temperature, torch.arange(len(key)))


SWAPPED = {"margin": 3.0, "p": math.inf, "eps": 0.1, "swap": True, "reduction": "sum"}
# Ours, PyTorch's, and the number of inputs.
PAIRS = {
    "triplet": (losses.triplet, F.triplet_margin_loss, 3),
    "swap": (lambda *x: losses.triplet(*x, **SWAPPED), lambda *x: F.triplet_margin_loss(*x, **SWAPPED), 3),
    "same": (lambda a, n: losses.triplet(a, a, n, 9), lambda a, n: F.triplet_margin_loss(a, a, n, 9), 2),
    "cosine": (lambda a, b: losses.cosine(a, a + b / 2), lambda a, b: 1 - F.cosine_similarity(a, a + b / 2).mean(), 2),
    "signs": (
        lambda a, b: losses.cosine(a, b, SIGNS, -0.2),
        lambda a, b: F.cosine_embedding_loss(a, b, torch.tensor(SIGNS), -0.2),
        2,
    ),
    "hinge": (
        lambda x: losses.hinge(x[:, 0], SIGNS > 0),
        lambda x: F.margin_ranking_loss(x[:, 0], torch.zeros(4), torch.tensor(SIGNS), 1),
        1,
    ),
    "info_nce": (losses.info_nce, lambda q, k: info_nce(q, k, 0.1), 2),
    "trained": (lambda q, k, t: losses.info_nce(q, k, t[0, :1] ** 2), lambda q, k, t: info_nce(q, k, t[0, 0] ** 2), 3),
}


@pytest.mark.parametrize("name", PAIRS)
def test_values_and_gradients_are_pytorchs(name, random):
    ours, theirs, count = PAIRS[name]
    arrays = random.normal(size=(count, 4, 6))
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    value = theirs(*tensors)
    for got, expected in zip(mg.evaluate(with_gradients(ours, *arrays)), [value, *torch.autograd.grad(value, tensors)]):
        assert_allclose(got, expected.detach(), 1e-12, 1e-14)


COUNTS = {"dice": 2, "hinge": 2, "cosine": 2, "triplet": 3, "info_nce": 2}


def arrays_for(name, random):
    arrays = random.uniform(0, 1, (COUNTS[name], 4, 6))
    return np.stack([arrays[0], arrays[1].round()]) if name == "hinge" else arrays


def only_trained(name, arrays, **options):
    """The loss as a function of the arrays that have a gradient, and those arrays."""
    count = 1 if name == "hinge" else len(arrays)
    return lambda *x: getattr(losses, name)(*x, *arrays[count:], **options), *arrays[:count]


@pytest.mark.parametrize("name", COUNTS)
def test_a_masked_row_is_as_if_it_were_not_there(name, random):
    arrays, kept = arrays_for(name, random), np.array([True, False, True, True])
    expected = mg.evaluate(with_gradients(*only_trained(name, arrays[:, kept])))
    arrays[:, 1] = [np.nan, np.inf, -np.inf, 0, 7, 1e300]
    loss, *trained = only_trained(name, arrays, mask=kept[:, None] if name == "hinge" else kept)
    # The square root has no finite slope in that row either.
    value, *gradients = mg.evaluate(with_gradients(lambda *x: loss(*(mg.sqrt(y) ** 2 for y in x)), *trained))
    assert value == pytest.approx(expected[0], 1e-13)
    for gradient, wanted in zip(gradients, expected[1:]):
        assert not gradient[1].any()
        assert_allclose(gradient[kept], wanted, 1e-12, 1e-15)


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize("dtype", [pytest.param("float16", marks=pytest.mark.slow), "bfloat16"])
def test_narrow_floats_give_a_float32_loss(name, dtype, random):
    arrays = np.round(arrays_for(name, random) * 64) / 64  # both hold these exactly
    value, *gradients = mg.evaluate(with_gradients(*only_trained(name, arrays), dtype=dtype))
    expected, *slopes = mg.evaluate(with_gradients(*only_trained(name, arrays)))
    assert value.dtype == "float32" and value == pytest.approx(expected, 1e-6)
    for gradient, slope in zip(gradients, slopes):
        assert gradient.dtype == dtype
        assert_allclose(gradient.astype(float), slope, 2**-8, 1e-7)


def test_vectors_of_any_length(executor):
    def terms(a, b):
        triplet = losses.triplet(a, b, a, margin=0, eps=0, reduction="none")
        return mg.stack([losses.cosine(a, b, reduction="none"), losses.info_nce(a, b, 1, reduction="none"), triplet])

    lengths = np.array([[1], [1e-36], [1e37], [0]])
    a, b = lengths * [3, 4], lengths * [3, 0]
    (cosine, nce, triplet), by_a, _ = fed(executor, terms, a, b)
    assert_allclose(cosine, [0.4, 0.4, 0.4, 1], 1e-6)
    assert_allclose(nce, [*[math.log(3 + math.exp(-0.6))] * 3, math.log(4)], 1e-6)
    assert_allclose(triplet, 4 * lengths[:, 0], 1e-6)
    # The slope of cos by a is (0.128, −0.096)/length, and that of the distance (0, 1).
    by_cos = -1 + (3 / (3 + math.exp(-0.6)) - 1)
    assert_allclose(by_a[:3], by_cos * np.array([0.128, -0.096]) / lengths[:3] + [0, 1], 2e-5)
    assert not by_a[3].any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cosine", "triplet", "info_nce"])
def test_zero_vectors_and_identical_points_have_finite_second_derivatives(name):
    inputs = [mg.constant([[0.0, 0.0], [1.0, 2.0]]) for _ in range(COUNTS[name])]
    loss = getattr(losses, name)(*inputs, **({"eps": 0} if name == "triplet" else {}))
    first = mg.gradients(loss, inputs)
    results = mg.evaluate([*first, *mg.gradients(first[0], inputs), mg.jvp(loss, inputs[:1], [np.ones((2, 2))])])
    assert all(np.isfinite(x).all() for x in results)


def test_tiny_losses_do_not_round_to_0():
    a, b = mg.constant([[1, 0], [-1, 0]], "float32"), mg.constant([[1, 1e-5], [-1, 1e-5]], "float32")
    overlap = losses.dice(mg.constant([[1, 1, 1e-9]], "float32"), [[1, 1, 0]])
    values = mg.evaluate([losses.cosine(a, b), losses.info_nce(a, a, 0.0625), overlap])
    assert_allclose(values, [5e-11, math.exp(-32), 2e-10], 1e-6)


def test_a_nan_that_is_not_masked_shows(random):
    for name in COUNTS:
        arrays = arrays_for(name, random)
        arrays[0, 0, 0] = np.nan
        assert np.isnan(mg.evaluate(getattr(losses, name)(*arrays))), name


def test_two_empty_masks_agree():
    for smooth, slope in [(0, 0), (2, 0.5)]:
        value, gradient = mg.evaluate(with_gradients(lambda p, s=smooth: losses.dice(p, [[0, 0]], s), [[0, 0]]))
        assert value == 0
        assert_array_equal(gradient, [[slope, slope]])


@pytest.mark.slow
def test_bad_values(executor):
    for loss, error, message in [
        (lambda x: losses.hinge(x, 2 * x), mg.LabelError, r"target 4.0 at position \(0, 1\)"),
        (lambda x: losses.cosine(x, x, x[:, 0] / 2), mg.LabelError, "target 0.25 at position 0"),
        (lambda x: losses.dice(x, x), mg.NumericsError, r"got 2.0 at position \(0, 1\). For logits, apply sigmoid"),
        (lambda x: losses.info_nce(x, x, 0.5 - x[0, 0]), mg.NumericsError, "temperature must be above 0, but is 0"),
    ]:
        with pytest.raises(error, match=message):
            fed(executor, loss, [[0.5, 2]])


ROWS = np.ones((3, 2))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: losses.dice(ROWS[0], ROWS[0]), mg.ShapeError, "batch axis"),
        (lambda: losses.dice(ROWS, ROWS, -1), mg.OptionError, "smooth"),
        (lambda: losses.hinge(ROWS[:, :1], ROWS[:, 0]), mg.ShapeError, "prediction and target"),
        (lambda: losses.cosine(ROWS, ROWS[:1]), mg.ShapeError, "a and b"),
        (lambda: losses.cosine(ROWS, ROWS, ROWS), mg.ShapeError, "the target"),
        (lambda: losses.cosine(ROWS[:, :0], ROWS[:, :0]), mg.ShapeError, "at least one element"),
        (lambda: losses.cosine(ROWS, ROWS, margin=2), mg.OptionError, "margin"),
        (lambda: losses.triplet(ROWS, ROWS, ROWS[:1]), mg.ShapeError, "anchor and negative"),
        (lambda: losses.triplet(ROWS, ROWS, ROWS, p=0), mg.OptionError, "p must"),
        (lambda: losses.info_nce(ROWS[0], ROWS[0]), mg.ShapeError, "batch, width"),
        (lambda: losses.info_nce(ROWS, ROWS, 0), mg.OptionError, "temperature"),
        (lambda: losses.info_nce(ROWS, ROWS, mg.constant(ROWS)), mg.ShapeError, "one element"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()
