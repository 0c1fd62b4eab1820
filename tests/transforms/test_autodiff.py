"""The reverse sweep, and the calculus that is built on it."""

import math

import numpy as np
import pytest

import minigraph as mg


def test_gradients_builds_ordinary_nodes_in_the_forward_scope():
    x = mg.placeholder("x", (None, 3))
    with mg.scope("layer"):
        y = mg.sin(x)
    (gradient,) = mg.gradients(y.sum(), [x])
    assert (gradient.scope, gradient.forward_node, gradient.shape) == (("layer",), y, (None, 3))


def test_the_seed_is_ones_or_what_is_given():
    x = mg.placeholder("x", (2,))
    by_seed = [mg.gradients(x * x, [x], seed)[0] for seed in (None, [1, 10], x)]
    assert np.array(mg.evaluate(by_seed, {x: [2, 3]})).tolist() == [[4, 6], [4, 60], [8, 18]]
    with pytest.raises(mg.ShapeError, match=r"\(3,\) and \(2,\)"):
        mg.gradients(x * x, [x], [1, 2, 3])


def test_any_node_can_be_asked_for_in_any_order():
    x = mg.placeholder("x", ())
    u = 3 * x
    y = u * x
    assert [float(each) for each in mg.evaluate(mg.gradients(y, [x, y, u, x]), {x: 2})] == [12, 1, 2, 12]


def test_an_unconnected_node_is_an_error_or_zero():
    x, stray = mg.placeholder("x", ()), mg.placeholder("stray", (None,))
    with pytest.raises(mg.GradientError, match=r"does not depend on 'stray' \(made at .*test_autodiff.py"):
        mg.gradients(x * x, [x, stray])
    zeros = mg.gradients(x * x, [stray], unconnected="zero")[0]
    assert mg.evaluate(zeros, {x: 1, stray: [5, 5]}).tolist() == [0, 0]


def test_only_floats_have_gradients():
    x, ids = mg.placeholder("x", (2,)), mg.placeholder("ids", (), "int32")
    for output, node in [(x[ids], ids), (mg.argmax(x), x), (x, np.ones(2)), (mg.assign(mg.init.ones(2), x), x)]:
        with pytest.raises(mg.GradientError):
            mg.gradients(output, [node])


def test_a_derivative_that_is_simply_zero_is_zero(executor):
    x = mg.placeholder("x", (2,))
    flat = [mg.stop_gradient(x), mg.sign(x), (x > 0) * 2.0, x.astype("int32") * 1.0, mg.ones_like(x), x**0]
    nodes = [x * x]
    for _ in range(5):
        nodes += mg.gradients(nodes[-1], [x])
    for result in executor(nodes[3:] + [mg.gradients(y, [x])[0] for y in flat]).run(feed_dict={x: [1.5, -2]}):
        assert np.asarray(result).tolist() == [0, 0]


def test_derivatives_of_any_order(executor):
    x = mg.placeholder("x", (), "float64")
    waves, losses = [mg.sin(2 * x)], [mg.losses.sparse_softmax_cross_entropy(mg.stack([x, 0]), 1)]
    for _ in range(4):
        waves += mg.gradients(waves[-1], [x])
        losses += mg.gradients(losses[-1], [x])
    p = 1 / (1 + math.exp(-0.3))
    expected = [2**n * math.sin(0.6 + n * math.pi / 2) for n in range(5)]
    expected += [-math.log(1 - p), p, p * (1 - p), p * (1 - p) * (1 - 2 * p), p * (1 - p) * (1 - 6 * p + 6 * p * p)]
    assert [float(each) for each in executor(waves + losses).run(feed_dict={x: 0.3})] == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("declared", [None, (None, None)])
def test_broadcasting_is_undone_by_the_fed_shapes(executor, declared):
    a, b = mg.placeholder("a", declared), mg.placeholder("b", declared)
    run = executor(mg.gradients(a * b, [a, b])).run
    cases = [((3, 2), (3, 2), 1, 1), ((1, 2), (3, 2), 3, 1), ((3, 1), (1, 2), 2, 3), ((1, 2), (0, 2), 0, 1)]
    for of_a, of_b, uses_of_a, uses_of_b in cases + [((), (3, 2), 6, 1)] * (declared is None):
        by_a, by_b = run(feed_dict={a: np.full(of_a, 5), b: np.full(of_b, 7)})
        np.testing.assert_array_equal(np.asarray(by_a), np.full(of_a, 7 * uses_of_a, "float32"), strict=True)
        np.testing.assert_array_equal(np.asarray(by_b), np.full(of_b, 5 * uses_of_b, "float32"), strict=True)


def test_the_gradient_of_a_long_stack_does_not_grow_quadratically():
    pieces = [mg.placeholder("piece") for _ in range(300)]
    shares = mg.gradients(mg.stack(pieces), pieces, np.arange(300))
    runner = mg.Executor(shares, backend="numpy")
    assert sum(len(node.inputs) for node in runner.topo_order) < 20 * 300
    assert runner.run(feed_dict=dict.fromkeys(pieces, 0)) == list(range(300))


def test_where_hides_only_the_branch_not_taken(executor):
    x, w = mg.placeholder("x", (None,)), mg.placeholder("w")
    root, inverse = mg.sqrt(x), 1 / x
    cases = [
        (mg.where(x > 0, w * mg.log(x), 0), w, math.log(4)),
        (mg.where(x > 0, mg.where(x < 9, root, inverse), x), x, [1, 0.25]),
        (mg.where(x > 0, root, 0) + mg.where(x > 1, root, 0), x, [0, 0.5]),
        (mg.where(np.array([[False, True], [False, True]]), root, 0), x, [0, 0.5]),
        (mg.where(x > 0, root, 0) + root, x, [np.inf, 0.5]),
        (mg.where(x >= 0, root, 0), x, [np.inf, 0.25]),
    ]
    results = executor([mg.gradients(y, [node])[0] for y, node, _ in cases]).run(feed_dict={x: [0, 4], w: 2})
    for got, (_, _, expected) in zip(results, cases):
        np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-6)


def test_stable_forms_can_be_turned_off(executor):
    x = mg.placeholder("x", ())
    y = mg.log(mg.sigmoid(x))
    stable, literal = mg.gradients(y, [x])[0], mg.gradients(y, [x], stabilize=False)[0]
    assert [float(each) for each in executor([y, stable]).run(feed_dict={x: -200})] == [-200, 1]
    value, gradient = executor([y, literal], stabilize=False).run(feed_dict={x: -200})
    assert float(value) == -np.inf and np.isnan(float(gradient))
    assert (mg.evaluate(y, {x: -200}), mg.evaluate(y, {x: -200}, stabilize=False)) == (-200, -np.inf)


def test_a_node_that_a_stable_form_skips_keeps_its_literal_gradient():
    x = mg.placeholder("x", (1,), "float64")
    p = mg.sigmoid(x)
    column, bce = p.reshape(1, 1), mg.losses.binary_cross_entropy
    cases = [(mg.log(p), p, 4), (bce(p, [1]), p, -4), (mg.log(column), column, 4), (bce(p, p), p, math.log(3))]
    for y, node, expected in cases:
        by_node, by_x = mg.evaluate(mg.gradients(y, [node, x]), {x: [-math.log(3)]})
        assert (by_node.item(), by_x.item()) == pytest.approx((expected, expected * 3 / 16))
        assert y.inputs[0] is node


def test_a_stable_form_keeps_the_options_of_its_loss():
    x = mg.placeholder("x", (3,), "float64")
    for options in [{"mask": [2, 0, 1], "divisor": "count"}, {"divisor": 7}, {"reduction": "none"}]:
        y = mg.losses.binary_cross_entropy(mg.sigmoid(x), [1, 0, 0.5], **options)
        feeds = {x: [0.5, 1, -2]}
        np.testing.assert_allclose(mg.evaluate(y, feeds), mg.evaluate(y, feeds, stabilize=False), rtol=1e-12)


A = np.array([[1.0, 2, 3], [-1, 0.5, 2]])
AT, ALONG = np.array([0.1, -0.2, 0.3]), np.array([1.0, 2, -1])


@pytest.mark.parametrize("declared", [(3,), (None,), None])
def test_jacobians_hessians_and_their_products(executor, declared):
    x = mg.placeholder("x", declared, "float64")
    y = mg.sin(A @ x)
    jacobian = np.cos(A @ AT)[:, None] * A
    hessians = -np.sin(A @ AT)[:, None, None] * A[:, :, None] * A[:, None]
    cases = [
        (mg.jacobian(y, x), jacobian),
        (mg.jvp(y, [x], [ALONG]), jacobian @ ALONG),
        (mg.hessian(y, x), hessians),
        (mg.hessian(y.sum(), x), hessians.sum(0)),
        (mg.hvp(y.sum(), x, ALONG), hessians.sum(0) @ ALONG),
        (mg.gradients(mg.jacobian(y, x), [x])[0], hessians.sum((0, 1))),
        (mg.hessian(x.sum(), x), np.zeros((3, 3))),
        (mg.jacobian(x, x), np.eye(3)),
        (mg.jacobian(x[:0], x), np.zeros((0, 3))),
        (mg.jvp(mg.sign(x), [x], [ALONG]), np.zeros(3)),
    ]
    for got, (_, expected) in zip(executor([node for node, _ in cases]).run(feed_dict={x: AT}), cases):
        assert (np.asarray(got).shape, np.asarray(got).dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-12)


def test_jvp_adds_the_parts_of_its_nodes_and_checks_their_tangents():
    a, b = mg.placeholder("a", (2,)), mg.placeholder("b", ())
    assert mg.evaluate(mg.jvp(a * b, [a, b], [[1, 0], 10]), {a: [2, 3], b: 5}).tolist() == [25, 30]
    with pytest.raises(mg.ShapeError):
        mg.jvp(a * b, [a], [1])
    with pytest.raises(mg.OptionError, match="one tangent for each"):
        mg.jvp(a * b, [a, b], [[1, 0]])


def test_forward_mode_also_skips_the_branch_not_taken():
    x = mg.placeholder("x", (2,))
    y = mg.where(x > 0, mg.sqrt(x) * mg.log(x), x)
    np.testing.assert_allclose(mg.evaluate(mg.jvp(y, [x], [[1, 1]]), {x: [-1, 1]}), [1, 1])
    np.testing.assert_allclose(mg.evaluate(mg.jacobian(y, x), {x: [-1, 1]}), np.eye(2))


def test_check_gradients_passes_a_float32_model_and_changes_nothing():
    x, y = mg.placeholder("x", (None, 3)), mg.placeholder("y", (None,), "int32")
    w = mg.Variable("w", A.T)
    hidden = mg.batch_norm(mg.dropout(mg.tanh(x @ w), 0.5), mg.init.ones(2), mg.init.zeros(2))
    loss = mg.losses.sparse_softmax_cross_entropy(hidden, y) + mg.log(mg.sigmoid(hidden)).mean()
    assert mg.check_gradients(loss, [w, x, hidden], {"x": A / 4, "y": [0, 1]}, order=3)
    assert mg.check_gradients(mg.jacobian(mg.softmax(x.astype("float16")), x), [x], {x: A}, order=1)
    np.testing.assert_array_equal(w.value, A.T)


class Square(mg.Elementwise):
    numpy = np.square
    rule = staticmethod(lambda x: 2 * x)

    def gradient(self, output_grad):
        return [output_grad * self.rule(self.inputs[0])]


@pytest.mark.parametrize(("rule", "level"), [(lambda x: 2.001 * x, 1), (lambda x: 2 * mg.stop_gradient(x), 2)])
def test_check_gradients_finds_a_wrong_rule(monkeypatch, rule, level):
    x = mg.placeholder("x", (3,))
    assert mg.check_gradients(Square(x), [x], {x: AT})
    monkeypatch.setattr(Square, "rule", staticmethod(rule))
    with pytest.raises(mg.GradientError, match=f"derivative {level} of 'square'.* by 'x'"):
        mg.check_gradients(Square(x), [x], {x: AT})


@pytest.mark.parametrize("shape", [(None, 2), None])
def test_a_jacobian_takes_the_shorter_side(executor, shape):
    x, w = mg.placeholder("x", shape), mg.Variable("w", [2.0, 3.0])
    residuals = mg.sin(x @ w)
    runner = executor([mg.jacobian(residuals, w), mg.jacobian(residuals.mean() * w, x)])
    data = np.linspace(0, 1, 200_000, dtype="f4").reshape(-1, 2)  # by the longer side, each would take 40 GB
    slopes = np.cos(data.astype(float) @ [2, 3])[:, None]
    tall, wide = map(np.asarray, runner.run(feed_dict={x: data}))
    np.testing.assert_allclose(tall, slopes * data, atol=1e-6)
    np.testing.assert_allclose(wide * len(data), np.multiply.outer([2, 3], slopes * [2, 3]), atol=2e-5)


def test_a_jacobian_and_a_hessian_are_one_sweep_each():
    def source(size):
        x = mg.placeholder("x", (size,))
        y = mg.tanh(x @ mg.init.ones((size, size)))
        return mg.kernel_source([mg.jacobian(y, x), mg.hessian(y.sum(), x)])

    assert source(2000).count("MG_TASK") == source(20).count("MG_TASK")


def test_forward_mode_builds_no_backward_graph():
    x = mg.placeholder("x", (3,))
    tangent = mg.jvp(mg.exp(mg.sin(x)).sum(), [x], [[1, 0, 0]])
    names = {node.name for node in mg.Executor([tangent], backend="numpy").topo_order}
    assert "cos" in names and not names & {"ones_like", "broadcast_like"}


@pytest.mark.parametrize("function", [mg.jacobian, mg.hessian, lambda y, x, **options: mg.jvp(y, [x], [1], **options)])
def test_an_unconnected_node_is_an_error_or_gives_zeros(function):
    x, y = mg.Variable("x", 1.0), mg.Variable("y", 2.0)
    with pytest.raises(mg.GradientError, match="does not depend on 'x'"):
        function(y * y, x)
    assert mg.evaluate(function(y * y, x, unconnected="zero")) == 0


def test_an_infinite_slope_stays_in_its_own_row_of_a_jacobian(executor):
    x = mg.Variable("x", [0.0, 4.0])
    y = mg.sqrt(mg.constant([[1.0, 0.0], [0.5, 1.0]]) @ x)
    elementwise, of_product = map(np.asarray, executor([mg.jacobian(mg.sqrt(x), x), mg.jacobian(y, x)]).run())
    assert elementwise.tolist() == [[np.inf, 0], [0, 0.25]] and of_product[1].tolist() == [0.125, 0.25]
