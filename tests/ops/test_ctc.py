"""`ctc` against PyTorch, and in the corners where PyTorch gives NaN or reads what it should not."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from tests import references as ref

# Repeats that just fit, repeats with room, no labels, one step, and no steps.
LABELS = np.array([[1, 1, 1], [2, 3, 3], [1, 1, 1], [3, 1, 1], [2, 2, 2]], "int32")
STEPS, COUNTS = np.array([5, 7, 4, 1, 0], "int32"), np.array([3, 3, 0, 1, 0], "int32")


def by_pytorch(log_prob, labels, steps, counts, **options):
    x = torch.tensor(log_prob.astype(float), requires_grad=True)
    loss = torch.nn.functional.ctc_loss(x, *map(torch.tensor, (labels, steps, counts)), **options)
    loss.sum().backward()
    # PyTorch's gradient is the one by the logits of a log_softmax. Taking out the softmax leaves that by log_prob.
    scale = 1 / np.maximum(counts, 1) / len(counts) if options.get("reduction", "mean") == "mean" else 1
    is_read = np.arange(len(x))[:, None] < steps
    return loss.detach().numpy(), x.grad.numpy() - (is_read * scale)[..., None] * np.exp(log_prob.astype(float))


class Runner:
    """One graph of unknown sizes: the loss, and its gradient."""

    def __init__(self, executor, dtype="float64", **options):
        self.inputs = [mg.placeholder("log_prob", (None, None, None), dtype)]
        self.inputs += [mg.placeholder("whole", (None,) * rank, "int32") for rank in (2, 1, 1)]
        loss = mg.losses.ctc(*self.inputs, **{"reduction": "none"} | options)
        self.executor = executor([loss, *mg.gradients(loss, self.inputs[:1])])

    def __call__(self, *arrays):
        return [np.array(x) for x in self.executor.run(feed_dict=dict(zip(self.inputs, arrays)))]


def on_numpy(nodes):
    return mg.Executor(nodes, backend="numpy")


@pytest.fixture
def log_prob(random):
    return np.log(ref.softmax(random.normal(size=(7, 5, 4))))


def test_corners_on_each_backend(executor, log_prob):
    run = Runner(executor)
    expected, slope = by_pytorch(log_prob, LABELS, STEPS, COUNTS, reduction="none")
    junk = np.where(np.arange(3) < COUNTS[:, None], LABELS, [0, -1, 99]).astype("int32")
    log_prob[np.arange(7)[:, None] >= STEPS] = [np.nan, np.inf, -np.inf, 1e300]
    terms, gradient = run(log_prob, junk, STEPS, COUNTS)
    assert_allclose(terms, expected, 1e-13)
    assert_allclose(gradient, slope, 1e-12, 1e-14)
    assert not gradient[4:, 2].any() and not gradient[:, 4].any()

    # Too few steps for the repeats, a label of probability 0, and a label but no step.
    log_prob[:, 1, 2] = -np.inf
    terms, gradient = run(log_prob, LABELS, [4, 7, 4, 1, 0], [3, 3, 0, 1, 1])
    assert_allclose(terms, [np.inf, np.inf, *expected[2:4], np.inf], 1e-13)
    assert not gradient[:, [0, 1, 4]].any()
    assert_allclose(gradient[:, 2:4], slope[:, 2:4], 1e-12, 1e-14)

    log_prob[0, 3, 3] = np.nan  # one that is read shows, but only in its own sample
    terms, gradient = run(log_prob, LABELS, STEPS, COUNTS)
    assert np.isnan(terms).tolist() == [False, False, False, True, False] and np.isfinite(gradient[:, :3]).all()

    for place, at, value, message in [
        (0, (1, 2), 4, r"label 4 at position \(1, 2\)"),
        (0, (0, 0), -1, r"label -1 at position \(0, 0\)"),
        (0, (3, 0), 0, r"label 0 at position \(3, 0\) is the blank"),
        (1, 2, 8, "input length 8 at position 2"),
        (1, 2, -1, "input length -1 at position 2"),
        (2, 0, 4, "label length 4 at position 0"),
        (2, 0, -1, "label length -1 at position 0"),
    ]:
        arrays = [LABELS.copy(), STEPS.copy(), COUNTS.copy()]
        arrays[place][at] = value
        with pytest.raises(mg.LabelError, match=message):
            run(log_prob, *arrays)


@pytest.mark.parametrize("options", [{"reduction": "mean"}, {"reduction": "sum", "blank": 3}])
def test_reductions_are_pytorchs(log_prob, options):
    arrays = (log_prob, LABELS - ("blank" in options), STEPS, COUNTS)
    for got, expected in zip(Runner(on_numpy, **options)(*arrays), by_pytorch(*arrays, **options)):
        assert_allclose(got, expected, 1e-12, 1e-14)


def test_zero_infinity_masks_and_divisors(log_prob):
    steps = np.array([4, 7, 4, 1, 0])
    expected, _ = by_pytorch(log_prob, LABELS, steps, COUNTS, zero_infinity=True)
    assert mg.evaluate(mg.losses.ctc(log_prob, LABELS, steps, COUNTS, zero_infinity=True)) == pytest.approx(expected)

    expected, slope = by_pytorch(log_prob[:, 1:], LABELS[1:], STEPS[1:], COUNTS[1:])
    log_prob[:, 0] = np.nan
    run = Runner(on_numpy, mask=np.arange(5) > 0, reduction="mean", divisor=8)
    value, gradient = run(log_prob, LABELS, [99, *STEPS[1:]], [-1, *COUNTS[1:]])
    assert value == pytest.approx(expected / 2, 1e-13) and not gradient[:, 0].any()
    assert_allclose(gradient[:, 1:], slope / 2, 1e-12, 1e-14)


def test_probabilities_of_0_give_finite_derivatives():
    # The paths are 1·1 and 0·1, and the third step is padding.
    prob = mg.constant([[[0.25, 0.75, 0]], [[0, 1, 0]], [[np.nan, 0, -1]]], "float64")
    log_prob = mg.log(prob)
    loss = mg.losses.ctc(log_prob, [[1]], [2], [1])
    by_prob, first = mg.gradients(loss, [prob, log_prob])
    value, by_prob, second = mg.evaluate([loss, by_prob, *mg.gradients(first[0, 0, 0], [log_prob])])
    assert value == pytest.approx(0, abs=1e-15)
    assert_allclose(by_prob[:, 0], [[-1, -1, 0], [0, -1, 0], [0, 0, 0]], 1e-14)
    assert_allclose(second[:, 0], [[-3 / 16, 3 / 16, 0], [0, 0, 0], [0, 0, 0]], 1e-14, 1e-16)


@pytest.mark.parametrize(("time", "batch", "longest"), [(0, 2, 1), (3, 0, 2), (1, 1, 1), (2, 2, 0), (0, 0, 0)])
def test_sizes_of_0_and_1(executor, backend, time, batch, longest, request):
    if backend != "numpy" and not request.config.getoption("slow"):
        pytest.skip("compiling each of these is slow")
    count = min(time, longest)
    lengths = (np.full(batch, time), np.full(batch, count))
    terms, gradient = Runner(executor)(np.full((time, batch, 2), -0.5), np.ones((batch, longest), int), *lengths)
    assert_array_equal(terms, np.full(batch, 0.5 * time))
    assert_array_equal(gradient, np.broadcast_to([count - 1.0, -count], (time, batch, 2)))


@pytest.mark.slow
def test_a_thousand_steps_keep_their_digits(executor, random):
    log_prob = np.log(ref.softmax(random.normal(size=(1000, 2, 20)))).astype("float32")
    arrays = (log_prob, random.integers(1, 20, (2, 100)), np.array([1000, 900]), np.array([100, 80]))
    (terms, gradient), (expected, slope) = Runner(executor, "float32")(*arrays), by_pytorch(*arrays, reduction="none")
    assert_allclose(terms, expected, 1e-6)
    assert_allclose(gradient, slope, 0, 1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32(dtype):
    x = mg.constant(np.full((301, 1, 2), -300.0), dtype)  # the loss is too large for one, and the length for the other
    value = mg.evaluate(mg.losses.ctc(x, [[1]], [301], [1]))
    assert value.dtype == "float32" and value == pytest.approx(301 * 300 - math.log(301 * 302 / 2), 1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"log_prob": np.zeros((7, 4))}, mg.ShapeError, "time, batch, classes"),
        ({"log_prob": np.zeros((5, 7, 4))}, mg.ShapeError, "batches"),
        ({"labels": [1, 2, 3]}, mg.ShapeError, "batch, longest"),
        ({"input_lengths": [7]}, mg.ShapeError, "input_lengths"),
        ({"label_lengths": 3}, mg.ShapeError, "label_lengths"),
        ({"blank": 4}, mg.ShapeError, "not among the 4 classes"),
        ({"blank": -1}, mg.OptionError, "blank"),
        ({"input_lengths": STEPS - 0.5}, mg.LabelError, "input length 4.5"),
    ],
)
def test_bad_arguments(log_prob, change, error, message):
    arguments = {"log_prob": log_prob, "labels": LABELS, "input_lengths": STEPS, "label_lengths": COUNTS}
    with pytest.raises(error, match=message):
        mg.evaluate(mg.losses.ctc(**arguments | change))
