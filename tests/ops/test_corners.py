"""Saturated numbers, numbers that a dtype cannot hold, and elements that are not selected."""

from array import array
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg


def results(executor, nodes, feeds=None):
    return [np.asarray(x) for x in executor(nodes).run(feed_dict=feeds)]


def variable(values, dtype="float32"):
    return mg.Variable("x", np.asarray(values), dtype=dtype)


def test_comparing_nodes_gives_a_node_whose_truth_is_identity(executor):
    z, y = variable([[0, 1], [1, 0], [0, 2], [3, 0]]), variable([1, 1, 1, 0], "int32")
    guess = mg.argmax(z, 1)
    counted = mg.scan(lambda c, i: (c + mg.cond(i == y[0], lambda: 1.0, lambda: 0.0), None), 0.0, y)[0]
    nodes = [mg.mean(guess == y), (guess != y).sum(), mg.where(y == 0, 5, y), (y == y) & (y != [1, 0, 0, 0]), counted]
    assert [x.tolist() for x in results(executor, nodes)] == [0.75, 1, [1, 1, 1, 5], [False, True, True, False], 3]
    assert z in [y, z] and z not in [y, None, "z"] and [y, z].index(z) == 1 and z != y and z == z
    with pytest.raises(mg.ShapeError):
        mg.mean(z == y)


def test_labels_are_compared_in_any_container(executor):
    torch = pytest.importorskip("torch")
    guess, labels = variable([0, 1, 0, 3], "int32"), [0, 1, 2, 3]
    held = [tuple(labels), range(4), deque(labels), array("i", labels), torch.tensor(labels), (tuple(labels),)]
    nodes = [node for y in held for node in (mg.mean(guess == y), mg.mean(y == guess), 1 - mg.mean(guess != y))]
    assert results(executor, nodes) == [0.75] * len(nodes)
    assert guess not in [(), (guess, 1), ("a", 1), np.ndarray]


def test_any_byte_but_zero_is_true(executor):
    flags, odd = mg.placeholder("flags", (None,), "bool"), np.array([0, 255, 2, 1] * 16, "u1").view(bool)
    nodes = [flags.sum(), (~flags).sum(), (flags & (np.arange(64) > -1)).sum(), flags.astype("float32").max()]
    assert results(executor, nodes, {flags: odd}) == [48, 16, 48, 1]


def test_whole_numbers_stay_exact(executor):
    large = np.array([8388609, -8388609, 16777215, 5, 0.3], "float32")
    three, seventeen = variable(3, "int64"), variable(17, "int32")
    nodes = [variable(large) // 1, variable([2.0**52 + 1], "float64") // 1, three ** np.int64(17), three**seventeen]
    nodes += [three ** np.array([0, 1, 39]), three**0, 3**seventeen, np.power(seventeen, 7), three**-1]
    expected = [large // 1, [2**52 + 1], 129140163, 129140163, [1, 3, 3**39], 1, 129140163, 17**7, np.float32(1 / 3)]
    for got, wanted in zip(results(executor, nodes), expected):
        assert_allclose(got, wanted, 1e-7) if wanted is expected[-1] else assert_array_equal(got, wanted)
    assert nodes[2].dtype == nodes[4].dtype == nodes[5].dtype == np.int64


def test_an_integer_is_compared_exactly(executor):
    x = variable(16777217, "int32")
    assert results(executor, [x > 16777216.5, x == 16777216.0]) == [True, False]


def test_a_number_that_the_dtype_cannot_hold_still_counts(executor):
    x, tiny = variable([0.25, 0], "float16"), variable([1e-30, 0])
    nodes = [
        x * 131072.0,
        131072 * x,
        x * 32768 / np.array([2.0**17, 1]),
        x * 4096 * 2.0**-26,
        x * variable(2**17, "int32"),
    ]
    nodes += [x < 1e-9, x @ np.array([131072.0, 131072.0]), tiny * 1e50, mg.gradients(x * 131072.0, [x], [0.25, 0])[0]]
    nodes += [mg.losses.l1(x, np.array([1e5, 0]), reduction="sum")]
    expected = [
        [32768, 0],
        [32768, 0],
        [1 / 16, 0],
        [2.0**-16, 0],
        [32768, 0],
        [0, 1],
        32768,
        [1e20, 0],
        [32768, 0],
        99999.75,
    ]
    for got, wanted in zip(results(executor, nodes), expected):
        assert_allclose(got.astype(float), wanted, 1e-6)
    assert nodes[0].dtype == np.float16


def test_statistics_neither_cancel_nor_overflow(executor, random):
    noise = random.normal(size=768)
    rows = [np.full(768, 7.3), np.full(768, -3e38), 1e7 + noise, 1e20 * noise, 5e37 * noise, 1e-25 * noise]
    x, exact = variable(rows), np.array(rows, "float32").astype(float)
    centered = exact - exact.mean(1, keepdims=True)
    variance = (centered**2).mean(1, keepdims=True)
    seed = random.normal(size=exact.shape)
    layer, ones = mg.layers.LayerNorm(768)(x), np.ones(6)
    nodes = [layer, mg.batch_norm(x.T, ones, 0 * ones, eps=1e-12).T, mg.layer_norm(x[5], 1, 0, eps=0), mg.var(x[:3], 1)]
    runner = executor([*nodes, *mg.gradients(layer, [x], seed), mg.var(variable(1e19 * noise))])
    by_layer, by_batch, tiny, spread, gradient, huge = map(np.asarray, runner.run(inference=False))

    normal = centered / np.sqrt(variance + 1e-12)
    for got in (by_layer, by_batch):
        assert not got[:2].any()
        assert_allclose(got, normal, 1e-5, 1e-6)
    assert_allclose(tiny, centered[5] / np.sqrt(variance[5]), 1e-5, 1e-6)
    assert_allclose([*spread, huge], [*variance[:3, 0], 1e38 * noise.var()], 1e-5)
    unscaled = seed - seed.mean(1, keepdims=True) - normal * (seed * normal).mean(1, keepdims=True)
    assert_allclose(gradient * np.sqrt(variance + 1e-12), unscaled, 1e-4, 1e-5)


def test_saturated_gradients_keep_their_digits(executor):
    x, z = variable([-10, 12, np.inf]), variable([20, 0])
    (first,) = mg.gradients(mg.tanh(x), [x])
    nodes = [
        first,
        *mg.gradients(first, [x]),
        *mg.gradients(mg.softmax(z)[0], [z]),
        mg.jvp(mg.softmax(z), [z], [[1, 0]]),
    ]
    expected = [[8.244614e-9, 1.510054e-10, 0], [1.6489228e-8, -3.020108e-10, 0], *[[2.0611536e-9, -2.0611536e-9]] * 2]
    for got, wanted in zip(results(executor, nodes), expected):
        assert_allclose(got, wanted, 2e-6)


def test_a_row_of_minus_infinity_has_no_share_in_a_log_sum(executor):
    x = variable([[-np.inf, -np.inf], [0, 0]])
    assert results(executor, mg.gradients(mg.logsumexp(mg.logsumexp(x, 1)), [x]))[0].tolist() == [[0, 0], [0.5, 0.5]]


@pytest.mark.parametrize("kind", ["boolean", "float", "causal"])
def test_a_masked_position_is_as_if_absent(executor, random, kind):
    arrays = random.normal(size=(3, 1, 4, 2))
    clean = [variable(each[:, :3]) for each in arrays]
    arrays[:, :, 3] = [[[0.5 if kind == "causal" else np.nan, 1]], [[np.nan, 1]], [[np.inf, np.nan]]]
    spoiled, shown = list(map(variable, arrays)), np.outer(*[[1, 1, 1, 0]] * 2) > 0
    mask = {"boolean": shown, "float": np.where(shown, 0, -np.inf), "causal": None}[kind]
    ours, theirs = mg.attention(*spoiled, mask, kind == "causal"), mg.attention(*clean, None, kind == "causal")
    got, expected = (
        results(executor, [ours, *mg.gradients(ours, spoiled)]),
        mg.evaluate([theirs, *mg.gradients(theirs, clean)]),
    )
    if kind == "causal":  # the last query sees the NaN, and passes it to all that it sees
        assert np.isnan(got[0][:, 3]).all()
        got = got[:2]
    for each, wanted in zip(got, expected):
        assert_allclose(each[:, :3], wanted, 1e-5, 1e-6)
        assert kind == "causal" or not each[:, 3].any()


SELECTIONS = {
    "slice": lambda y: y[1:],
    "through views": lambda y: (y.reshape(3, 1) + 1).T[0, 1:],
    "two slices": lambda y: y[1] + y[2],
    "take": lambda y: mg.take(y, [2, 1]),
    "take_along_axis": lambda y: mg.take_along_axis(y, np.array([1, 2]), 0),
    "split": lambda y: mg.split(y, 3)[1] + mg.split(y, 3)[2],
    "concatenate": lambda y: mg.concatenate([y, y])[4:],
    "maximum": lambda y: mg.maximum(y, 1),
    "relu": lambda y: mg.relu(y - 1),
    "max": lambda y: y.max() + y[:2].max(),
    "where of a sum": lambda y: mg.where([False, True, True], y[:, None].sum(1), 0),
    "a loss's mask": lambda y: mg.losses.l1(y, np.zeros(3), mask=[0, 1, 1], reduction="sum"),
    "nll": lambda y: mg.losses.nll(-mg.stack([y, y]), [1, 2], reduction="sum"),
}


def test_what_is_not_selected_contributes_zero(executor):
    x, w, origin = variable([0, 4, 16]), variable([2, 2, 2]), variable([0, 0])
    slopes = [mg.gradients(select(mg.sqrt(x)), [x])[0] for select in SELECTIONS.values()]
    others = mg.gradients(origin / mg.maximum(mg.sqrt((origin * origin).sum()), 1e-3), [origin])
    others += mg.gradients((w * np.array([np.nan, 1, 2]))[1:], [w]) + mg.gradients(slopes[0][1:], [x])
    *got, unit, product, second = results(executor, slopes + others)
    assert dict(zip(SELECTIONS, (each.tolist() for each in got))) == dict.fromkeys(SELECTIONS, [0, 0.25, 0.125])  # noqa: RUF024
    assert_allclose(unit, [1000, 1000], 1e-6)
    assert product.tolist() == [0, 1, 2] and second.tolist() == [0, -1 / 32, -1 / 256]


def test_a_selected_zero_times_infinity_is_still_nan():
    x = variable([0, 4])
    assert np.isnan(mg.evaluate(mg.gradients(mg.square(mg.sqrt(x)[:1]), [x]))[0][0])


def test_a_mask_protects_the_further_inputs_of_a_loss(executor):
    class Gaussian(mg.losses.Loss):
        def term(self, mean, target, sigma):
            return mg.square((mean - target) / sigma) / 2 + mg.log(sigma)

    w = variable(1.0)
    losses = [
        Gaussian(variable([2, 0]), [0, 0], sigma=w * np.array([1, 0]), mask=mask) for mask in ([True, False], [1, 0])
    ]
    assert results(executor, [mg.gradients(loss, [w])[0] for loss in losses]) == [-3, -3]


def test_hvp_holds_its_vector_still(executor):
    x = variable([1, 2])
    cubes = (x**3).sum()
    assert results(executor, [mg.hvp(cubes, x, mg.gradients(cubes, [x])[0])])[0].tolist() == [18, 144]


def test_a_clipped_gradient_has_no_forward_mode():
    a, clipped = variable(1.0), mg.custom_gradient(lambda x: (x, lambda g: [mg.clip(g, -0.5, 0.5)]))
    assert mg.evaluate(mg.jacobian(clipped(a) * np.full(3, 0.25), a)).tolist() == [0.25] * 3
    with pytest.raises(mg.GradientError, match=r"no forward mode.*not linear.*'maximum'"):
        mg.jvp(clipped(a), [a], [1.0])
    for bent in (mg.sign, mg.max, lambda g: g * g, lambda g: 1 / g, lambda g: mg.where(g > 0, g, 0)):
        with pytest.raises(mg.GradientError, match="no forward mode"):
            mg.jvp(mg.custom_gradient(lambda x, bent=bent: (x, bent))(a), [a], [1.0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: mg.split(x, 10**9), "at most 100,000"),
        (lambda x: mg.placeholder("p", (2**63,)), "below 2⁶³"),
        (lambda x: mg.broadcast_to(x, (2**64, 10**6)), "below 2⁶³"),
        (lambda x: mg.placeholder("p", (1,) * 71), "at most 64 axes|at most 32 axes"),
        (lambda x: x[(None,) * 70], "at most 64 axes|at most 32 axes"),
        (lambda x: mg.evaluate(mg.broadcast_to(x, (2**40, 10**6)) + 1), "out of memory"),
        (lambda x: mg.evaluate(mg.jacobian(mg.sin(x), x)), "out of memory"),
        (lambda x: mg.Executor([mg.jacobian(mg.sin(x), x)]).run(), "out of memory"),
        (lambda x: mg.Executor([mg.broadcast_to(x, (2**40, 2**40, 10**6)).sum()]).run(), "out of memory"),
    ],
)
def test_what_is_too_large_is_refused(build, message):
    with pytest.raises(mg.MinigraphError, match=message):
        build(mg.init.zeros(10**6))
