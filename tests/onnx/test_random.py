"""Random ops draw anew at each run of a file, and one draw is the same wherever it is used."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import minigraph as mg
from minigraph.ops.dropout import RandomBits
from tests.onnx.helpers import check, exported, operators, run

COUNT = 20_000
# Each takes zeros, and has this mean and standard deviation.
DRAWS = {
    "normal": (lambda x: mg.random.normal((mg.size(x),)), 0, 1),
    "uniform": (lambda x: mg.random.uniform((mg.size(x),), 2, 5, dtype="float64"), 3.5, 0.75**0.5),
    "gumbel": (lambda x: mg.random.gumbel((mg.size(x),), dtype="float16"), np.euler_gamma, np.pi / 6**0.5),
    "bernoulli": (lambda x: mg.random.bernoulli(x + 0.2), 0.2, 0.4),
    "randint": (lambda x: mg.random.randint((mg.size(x),), -1, 2), 0, (2 / 3) ** 0.5),
    "categorical": (lambda x: mg.random.categorical(x[:, None] + np.log([1, 4])), 0.8, 0.4),
}


def assert_independent(draws):
    np.testing.assert_allclose(np.corrcoef(np.asarray(draws, float)), np.eye(len(draws)), atol=7 / COUNT**0.5)


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_their_distribution_and_are_independent(name, path):
    """Each bound is at least 7 standard errors wide, since onnxruntime seeds itself from the clock."""
    (draw, mean, deviation), x = DRAWS[name], mg.placeholder("x", (None,))
    for outputs in ([draw(x)], [draw(x), mg.recompute(draw)(x)]):
        session = exported(outputs, path)
        draws = np.array([each for _ in range(2) for each in run(session, {x: np.zeros(COUNT)})], float)
        np.testing.assert_allclose(draws.mean(1), mean, atol=7 * deviation / COUNT**0.5)
        np.testing.assert_allclose(draws.std(1), deviation, rtol=8 / COUNT**0.5)
        assert_independent(draws)


def test_an_only_draw_is_one_operator(path):
    session = exported(mg.random.normal((3,)), path)
    assert operators(path) == ["Expand", "RandomNormalLike"]
    assert set(run(session, {})[0]).isdisjoint(run(session, {})[0])


def test_two_draws_differ_from_the_first_run_on(path):
    first = run(exported([mg.random.uniform(()) for _ in range(12)], path), {})
    assert np.std(first) > 0.02


def test_each_step_sample_and_loop_draws_anew(path):
    def draw(*_):
        return mg.random.normal((COUNT,))

    loops = [mg.scan(lambda carry, _: (carry, draw()), None, length=2)[1] for _ in range(2)]
    session = exported(mg.concatenate([*loops, mg.vmap(draw)(mg.zeros(2))]), path)
    assert_independent(np.concatenate([run(session, {})[0] for _ in range(2)]))


@pytest.mark.parametrize(
    "within",
    [
        lambda f, x: f(x),
        lambda f, x: mg.recompute(f)(x),
        lambda f, x: mg.scan(lambda h, _: (f(h), None), x, length=3)[0],
    ],
    ids=["plain", "recompute", "scan"],
)
def test_a_gradient_sees_the_same_draw(within, path):
    x = mg.placeholder("x", (5,))
    y = within(lambda h: h * mg.random.normal((5,)), x)
    value, slope = run(exported([y, *mg.gradients(y.sum(), [x])], path), {x: np.ones(5)})
    np.testing.assert_allclose(slope, value, 1e-6)


def test_the_generator_is_minigraphs(path, random):
    position, counter = (mg.placeholder(name, (None,), "int64") for name in ("position", "counter"))
    feeds = {position: random.integers(2**40, size=50), counter: random.integers(-(2**63), 2**63, size=50)}
    check([RandomBits(position, counter)], path, random, feeds)


@pytest.mark.parametrize(("draw", "bad"), [(mg.random.bernoulli, 1.5), (mg.random.categorical, -np.inf)])
def test_a_bad_distribution_fails_in_the_runtime_too(draw, bad, path):
    x = mg.placeholder("x", (2,))
    session = exported(draw(x), path)
    run(session, {x: [0, 1]})
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        run(session, {x: [bad, bad]})
