"""Random ops: their distributions, and when they draw anew."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import minigraph as mg

COUNT = 20_000


def draws(shape):
    random, chances = mg.random, mg.broadcast_to(np.array([0.5, 0, 0.3, 0.2], "float32"), (*shape, 4))
    floats = [random.normal(shape), random.uniform(shape, -1, 3, dtype="float64"), random.gumbel(shape)]
    return [
        *floats,
        random.bernoulli(chances[..., 2]),
        random.randint(shape, -2, 3),
        random.categorical(mg.log(chances)),
    ]


def test_distributions_and_independence():
    """A true generator fails one of the six tests of fit with one seed in a thousand."""
    steps = mg.Executor(draws((COUNT,)), backend="numpy", seed=0)
    first, second = steps.run(), steps.run()
    normal, uniform, gumbel, coins, dice, chosen = first
    for sample, law in [(normal, stats.norm), (uniform, stats.uniform(-1, 4)), (gumbel, stats.gumbel_r)]:
        assert stats.kstest(sample, law.cdf).pvalue > 1e-3 / 6
    for sample, law in [
        (coins, {0: 0.7, 1: 0.3}),
        (dice, dict.fromkeys(range(-2, 3), 0.2)),
        (chosen, {0: 0.5, 2: 0.3, 3: 0.2}),
    ]:
        values, counts = np.unique(sample, return_counts=True)
        assert values.tolist() == list(law)
        assert stats.chisquare(counts, COUNT * np.array(list(law.values()))).pvalue > 1e-3 / 6
    correlations = np.corrcoef([*first, *second, np.roll(normal, 1)]) - np.eye(13)
    assert abs(correlations).max() < 4 / COUNT**0.5


def test_every_backend_draws_the_same_numbers_anew_at_each_run(executor):
    def run(make, seed):
        x = mg.placeholder("x", (None,))
        steps = make(draws((mg.size(x, 0), 3)), seed=seed)
        return [np.asarray(value) for n in (5, 5, 9) for value in steps.run(feed_dict={x: np.ones(n)})]

    got, expected = run(executor, 1), run(lambda nodes, seed: mg.Executor(nodes, seed=seed, backend="numpy"), 1)
    for own, theirs in zip(got, expected):
        assert_allclose(own, theirs, rtol=1e-5, atol=2e-6)  # the cosine of an angle that was rounded near 2π
    assert not np.isin(got[0], got[6]).any()
    assert not np.isin(got[0], run(executor, 2)[0]).any()


def test_the_ends_of_a_range_hold_after_rounding():
    narrow = mg.evaluate(mg.random.uniform(COUNT, 1, 2, dtype="bfloat16"))
    assert (narrow.min(), narrow.max()) == (1, 2 - 2**-7)
    wide = mg.evaluate(mg.random.randint(100, 2**60, 2**61))
    assert wide.min() >= 2**60 and 2**60 + 2**59 < wide.max() < 2**61 and (wide % 2).any()


def test_loops_and_samples_draw_anew_and_gradients_see_the_same_draws(executor):
    scales = mg.Variable("scales", np.ones(4))

    def noisy(scale):
        return scale * mg.dropout(mg.random.normal(), 0.5)

    for values in (mg.vmap(noisy)(scales), mg.scan(lambda _, scale: (None, noisy(scale)), None, scales)[1]):
        steps = executor([values, mg.gradients(values, [scales])[0]])
        (first, slope), (second, _) = (list(map(np.asarray, steps.run())) for _ in range(2))
        assert_array_equal(first, slope)
        assert len({*first, *second}) == 8


def test_evaluate_draws_anew_and_the_gradient_check_does_not():
    low = mg.Variable("low", [0.0, 0.5])
    sample = mg.sin(mg.random.uniform(2, low, 2) * mg.random.normal(2))
    assert mg.evaluate(sample)[0] != mg.evaluate(sample)[0]
    assert mg.check_gradients(sample, [low])


@pytest.mark.parametrize("trains", [False, True])
def test_a_checkpoint_resumes_the_draws(trains, tmp_path):
    def build(seed, trains):
        sample = mg.Variable("w", 1.0) * mg.random.normal(3)
        return mg.Executor(
            [sample, *([mg.optim.SGDOptimizer(0).minimize(sample)] * trains)], seed=seed, backend="numpy"
        )

    first, second = build(1, trains), build(2, trains)
    first.run()
    first.save(tmp_path, "model")
    second.load(tmp_path, "model")
    assert_array_equal(first.run()[0], second.run()[0])
    if trains:  # one that only samples from a trained model keeps its own seed
        sampler = build(3, False)
        sampler.load(tmp_path, "model")
        assert_array_equal(sampler.run()[0], build(3, False).run()[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mg.random.bernoulli([0.5, 1.5]), "but got 1.5 at position"),
        (
            lambda: mg.random.categorical([[0, 1], [-np.inf, -np.inf]]),
            r"position \(1,\) hold a NaN, or nothing but -inf",
        ),
        (lambda: mg.random.categorical([0, np.nan]), "hold a NaN"),
        (lambda: mg.random.randint(2, 3, 3), "needs low < high"),
        (lambda: mg.random.randint(2, 0, mg.Variable("n", 0, dtype="int32")), "high - low"),
        (lambda: mg.random.normal((None, 2)), r"use size\(x, axis\)"),
        (lambda: mg.random.normal(2, dtype="int32"), "use randint"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(mg.MinigraphError, match=message):
        mg.evaluate(build())
