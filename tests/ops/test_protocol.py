"""Users' ops through the doors that ours use: Composite, Loss, PureOp and MultiOp."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import minigraph as mg
from tests.ops.control.helpers import assert_same, derivatives, double, one_by_one, values


class Swish(mg.Composite):
    def __init__(self, x, beta=1.0):
        super().__init__(x)
        self.beta = beta

    def expand(self, x):
        return x * mg.sigmoid(self.beta * x)


class LogCosh(mg.losses.Loss):
    def term(self, prediction, target):
        return mg.log(mg.cosh(prediction - target))


class Poisson(mg.losses.Loss):
    def term(self, rate, count):
        return rate - count * mg.log(rate)

    def slope(self, rate, count):
        return 1 - count / rate


class Cosine(mg.losses.Loss):
    """A term for each row, and a further input."""

    def term(self, a, b, margin):
        return margin - (a * b).sum(-1) * mg.rsqrt((a * a).sum(-1) * (b * b).sum(-1))


def test_a_composite_is_its_formula(executor, random):
    x = double(random, 3, 2)
    ours = [Swish(x), Swish(x, 2.0), mg.vmap(Swish)(x), mg.scan(lambda c, row: (Swish(c + row), c), x[0], x)[0]]
    plain = lambda x, beta=1.0: x / (1 + mg.exp(-beta * x))  # noqa: E731
    expected = [plain(x), plain(x, 2.0), plain(x), plain(plain(plain(2 * x[0]) + x[1]) + x[2])]
    assert_same(executor, derivatives(ours, [x]), derivatives(expected, [x]))


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_users_classes_compile_to_the_code_of_ours(target):
    class Squared(mg.losses.Loss):
        def term(self, prediction, target):
            return mg.square(prediction - target)

        def slope(self, prediction, target):
            return 2 * (prediction - target)

    def code(loss):
        """Without the comments, and with each kernel named only by its number."""
        source = mg.kernel_source([loss, *mg.gradients(loss, [x])], target)
        return re.sub(r"(?m)^//.*\n|\b(mse|squared)(?=_(gradient_)?\d+(\b|_))", "", source)

    x, y, mask = (mg.placeholder(name, (None, 30)) for name in "xym")
    assert code(Squared(Swish(x), y, mask=mask)) == code(mg.losses.mse(Swish(x), y, mask=mask))


def test_a_formula_may_calculate_with_sizes_that_vary(executor):
    class Averaged(mg.Composite):
        def expand(self, x):
            return x.sum(0) / x.shape[0] + (100 if x.shape[0] == 4 else 0) + (x.shape[0] - 1) ** 0.5

    x = mg.placeholder("x", (None, 1))
    runner = executor([Averaged(x)])
    for count in (5, 2, 4, 10, 5):
        assert_allclose(values(runner, {x: np.ones((count, 1))}), [[1 + 100 * (count == 4) + (count - 1) ** 0.5]])


def test_stable_forms_hold_inside_formulas(executor):
    class Surprise(mg.losses.Loss):
        def term(self, z):
            return -mg.log(mg.sigmoid(z))

    z = mg.Variable("z", [-200.0])
    loss = Surprise(z)
    assert values(executor([loss, *mg.gradients(loss, [z]), mg.jvp(loss, [z], [[2]])])) == [200, [-1], -2]


def test_a_formula_that_does_not_fit_its_op_is_refused():
    w = mg.Variable("w", 2.0)

    class Captures(mg.Composite):
        def expand(self, x):
            return w * x

    class Lies(Swish):
        def infer_shape(self, input_shapes):
            return (7,)

    with pytest.raises(mg.OptionError, match=r"'captures'.*uses 'w'.*Pass it as an input"):
        Captures(mg.constant(1.0))
    with pytest.raises(mg.ShapeError, match=r"'lies'.*has shape \(7,\), but its formula gives \(2,\)"):
        mg.evaluate(Lies([1.0, 2.0]))


TORCH = {
    LogCosh: lambda p, t: (p - t).cosh().log(),
    Poisson: lambda p, t: p - t * p.log(),
    Cosine: lambda p, t: 0.5 - torch.cosine_similarity(p, t, -1),
}


@pytest.mark.parametrize("kind", TORCH)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_a_users_loss_gets_masks_and_reductions(executor, random, kind, reduction):
    data = random.uniform(0.5, 2, (2, 4, 3))
    weights = np.array([0.5, 0, 2, 1])
    tensors = [torch.tensor(each, requires_grad=True) for each in data]
    terms = TORCH[kind](*tensors)
    mask = weights if kind is Cosine else weights[:, None]
    masked = terms * torch.tensor(mask)
    expected = {"none": masked, "sum": masked.sum(), "mean": masked.sum() / np.broadcast_to(mask, terms.shape).sum()}
    wanted = [expected[reduction].detach(), *torch.autograd.grad(expected[reduction].sum(), tensors)]

    p, t = (mg.placeholder(name, (None, 3), "float64") for name in "pt")
    loss = kind(p, t, mask=mask, reduction=reduction, **({"margin": 0.5} if kind is Cosine else {}))
    data[:, 1] = np.nan  # what is masked out is never looked at
    for got, each in zip(executor([loss, *mg.gradients(loss, [p, t])]).run(feed_dict={p: data[0], t: data[1]}), wanted):
        assert_allclose(np.asarray(got), each, rtol=1e-12, atol=1e-15)


def test_a_users_loss_works_in_every_transform(executor, random):
    p, t = (mg.exp(double(random, 3, 2)) for _ in range(2))
    expected = one_by_one(lambda p, t: (p - t * mg.log(p)).mean())(p, t)
    assert_same(executor, derivatives(mg.vmap(Poisson)(p, t), [p, t]), derivatives(expected, [p, t]))


def test_a_users_loss_refuses_a_target_that_would_broadcast():
    with pytest.raises(mg.ShapeError, match=r"same shape, but have \(4, 1\) and \(4,\)"):
        LogCosh(mg.placeholder("p", (4, 1)), mg.placeholder("t", (4,)))
    with pytest.raises(mg.ShapeError, match=r"same shape, but have \(4,\) and \(4, 1\)"):
        LogCosh(mg.placeholder("p", (4,)), mg.placeholder("t", (4, 1)))


class Roll(mg.PureOp):
    setting_names, linear_inputs = ("shift",), (0,)
    calls = 0

    def __init__(self, x, shift):
        super().__init__(x)
        self.shift = shift

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        Roll.calls += 1
        output_val[...] = np.roll(input_vals[0], self.shift, -1)

    def gradient(self, output_grad):
        return [Roll(output_grad, -self.shift)]

    def batch_rule(self, inputs, batched):
        return Roll(inputs[0], self.shift)


def test_a_pure_op_is_merged_by_its_settings_and_batched_by_its_rule(executor, backend, monkeypatch):
    monkeypatch.setattr(Roll, "calls", 0)
    x = mg.Variable("x", [[1, 2, 3], [4, 5, 6]])
    nodes = [Roll(x, 1) + Roll(x, 1) + Roll(x, 2), mg.vmap(lambda row: Roll(row, 3))(2 * x)]
    assert values(executor(nodes)) == [[[8, 5, 5], [17, 14, 14]], [[2, 4, 6], [8, 10, 12]]]
    assert Roll.calls == (4 if backend == "numpy" else 3)
    assert mg.evaluate(mg.jvp(Roll(x, 1), [x], [x]))[0].tolist() == [3, 1, 2]


class SinCos(mg.MultiOp):
    result_count = 2

    def __init__(self, x):
        super().__init__(SinCos, [x])

    def infer_shape(self, input_shapes):
        return [input_shapes[0]] * 2

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[0][:], output_val[1][:] = np.sin(input_vals[0]), np.cos(input_vals[0])

    def gradient(self, output_grad):
        sin, cos = self.results
        return [output_grad[0] * cos - output_grad[1] * sin]


def test_an_op_with_two_results(executor, random):
    x = double(random, 3, 2)

    def uses(both):
        return [both(x), both(x)[1], mg.vmap(both)(x), mg.scan(lambda c, row: both(c + row), x[0], x)]

    trees = uses(lambda x: SinCos(x).results), uses(lambda x: [mg.sin(x), mg.cos(x)])
    assert_same(executor, *(derivatives(tree, [x]) for tree in trees))
    with pytest.raises(mg.DtypeError, match="use its `results`"):
        mg.evaluate(SinCos(x) + 1)


def test_a_users_op_may_move_state(executor):
    class Tally(Swish):
        def __init__(self, x, total):
            super().__init__(x)
            self.state_variables = (total,)

        def moved_state(self, total):
            return [total + self.inputs[0].sum()]

    total, xs = mg.Variable("total", 0.0), mg.constant([1.0, 2.0, 4.0])
    runner = executor([Tally(xs, total), mg.scan(lambda c, x: (c, Tally(x, total)), None, xs)[1]])
    runner.run(), runner.run(inference=False)
    assert total.value == 14
