"""Loops, branches and transforms in exported files."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import minigraph as mg
from minigraph.graph.sizes import SizeTrace
from tests.onnx.helpers import assert_matches, check, exported, graphs, operators, run, weight

SIZES = [(4, 3), (1, 1), (0, 2), (3, 0)]  # of the time and the batch


def recurrent(random, xs, reverse=False):
    w, u = weight(random, "w", 2, 3), weight(random, "u", 3, 3)

    def step(h, x):
        h = mg.tanh(x @ w + h @ u)
        return h, h

    return w, *mg.scan(step, mg.broadcast_to(0.0, (mg.size(xs, 1), 3)), xs, reverse=reverse)


# scan


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_with_a_free_length_and_batch(reverse, path, random):
    xs = mg.placeholder("xs", (None, None, 2))
    _, last, states = recurrent(random, xs, reverse)
    check([last, states, states.sum(0)], path, random, *({xs: (*sizes, 2)} for sizes in SIZES))
    assert operators(path).count("Loop") == 1


@pytest.mark.parametrize("length", [None, 0, 3])
def test_scan_of_trees(length, path, random):
    a, b = mg.placeholder("a", (length, 2)), mg.placeholder("b", (length,), "int32")
    shared = mg.placeholder("shared", (None,))

    def step(carry, x):
        (p, q), count = carry["pair"], carry["count"]
        ys = [p, p, None, x[1] > 0, x[0], shared, mg.constant(7)]
        return {"pair": (q, p), "count": count + x[1], "same": carry["same"]}, ys

    init = {"pair": (np.zeros(2, "float32"), np.ones(2, "float32")), "count": 0, "same": shared}
    carry, ys = mg.scan(step, init, (a, b))
    outputs = [*carry["pair"], carry["count"], carry["same"], *(y for y in ys if y is not None)]
    lengths = [0, 1, 4] if length is None else [length]
    check(outputs, path, random, *({a: (n, 2), b: np.arange(n) - 1, shared: (n + 2,)} for n in lengths))


def test_the_file_does_not_grow_with_the_steps(path, random):
    x, sizes = mg.placeholder("x", (None,)), []
    for length in (3, 300):
        outputs = list(mg.scan(lambda c, _: (mg.dropout(c, 0.5) / 2 + 1, c), x, length=length))
        check(outputs, path, random, {x: (2,)})
        sizes.append(path.stat().st_size)
    assert sizes[1] - sizes[0] < 10


def test_a_length_that_is_a_size(path, random):
    x = mg.placeholder("x", (None,))
    outputs = list(mg.scan(lambda c, _: (c + x.sum(), c * x), 1.0, length=mg.size(x, 0) - 1))
    check(outputs, path, random, {x: (1,)}, {x: (4,)})


@pytest.mark.parametrize("other", [2, 4])
def test_sequences_of_different_lengths_fail(other, path):
    a, b = mg.placeholder("a", (None,)), mg.placeholder("b", (None,))
    session = exported(mg.scan(lambda c, x: (c + x[0] * x[1], None), 0.0, (a, b))[0], path)
    assert run(session, {a: [1, 2, 3], b: [1, 1, 2]})[0] == 9
    with pytest.raises(Fail, match="scan"):
        run(session, {a: [1, 2, 3], b: np.ones(other)})


def test_no_steps_give_the_broadcast_size(path, random):
    xs, b = mg.placeholder("xs", (None, None)), mg.placeholder("b", (None,))
    ys = mg.scan(lambda c, x: (c, x + b), None, xs)[1]
    check([ys], path, random, {xs: (0, 1), b: (3,)}, {xs: (0, 3), b: (1,)}, {xs: (2, 1), b: (3,)})


def test_no_steps_fail_where_the_shape_cannot_be_told(path, random):
    xs = mg.placeholder("xs", (None, None))
    session = check([mg.scan(lambda c, x: (c, mg.concatenate([x, x])), None, xs)[1]], path, random, {xs: (2, 3)})
    with pytest.raises(InvalidArgument, match="scan"):
        run(session, {xs: np.zeros((0, 3))})


def test_nested_scans_capture_from_every_level(path, random):
    xs, w = mg.placeholder("xs", (None, None, 2)), weight(random, "w", 2)

    def outer(total, rows):
        scale = mg.cos(total)
        last, ys = mg.scan(lambda c, x: (mg.sin(c + x * w) * scale, c + xs.sum()), total, rows, reverse=True)
        return last, ys

    outputs = list(mg.scan(outer, np.ones(2, "float32"), xs))
    check(outputs, path, random, *({xs: (*sizes, 2)} for sizes in SIZES))
    assert [each.name for graph in graphs(path) for each in graph.initializer].count("w") == 1


def test_a_trained_model_leaves_its_training_behind(path, random):
    ids, labels = (mg.placeholder(name, (None, None), "int32") for name in ("ids", "labels"))
    table, u = weight(random, "table", 5, 3), weight(random, "u", 3, 3)
    scale, shift = weight(random, "scale", 3), weight(random, "shift", 3)

    def step(h, x):
        h = mg.dropout(mg.tanh(mg.batch_norm(mg.embedding(table, x[0]) + h @ u, scale, shift)), 0.3)
        return h, (mg.log(mg.softmax(500 * h)).mean() / 500, mg.losses.sparse_softmax_cross_entropy(h, x[1]))

    last, (extreme, losses) = mg.scan(step, mg.broadcast_to(0.0, (mg.size(ids, 1), 3)), (ids, labels))
    cases = [{ids: random.integers(5, size=n), labels: random.integers(3, size=n)} for n in SIZES[:3]]
    mg.Executor([mg.optim.SGDOptimizer(0.1).minimize(losses.mean())], backend="numpy").run(feed_dict=cases[0])
    check([last, extreme, losses], path, random, *cases)

    check([last], path, random, *cases)
    main, body = graphs(path)
    assert [len(node.output) for node in main.node if node.op_type == "Loop"] == [1]
    assert {node.op_type for node in body.node} == {"Gather", "MatMul", "Add", "BatchNormalization", "Tanh", "Identity"}
    assert not any("dropout" in each.name for each in main.initializer)


def test_a_carry_that_only_lends_its_free_shape(path, random):
    x = mg.placeholder("x", (None,))
    ys = mg.scan(lambda c, _: (c * 2, mg.ones_like(c)), x, length=2)[1]
    check([ys], path, random, {x: (3,)})


@pytest.mark.parametrize("batch", [3, None])
def test_derivatives_of_a_scan(batch, path, random):
    xs = mg.placeholder("xs", (None, batch, 2))
    w, last, states = recurrent(random, xs)
    outputs = [*mg.gradients(last.sum() + mg.square(states).sum(), [xs, w]), mg.jvp(states, [w], [w])]
    check(outputs, path, random, *({xs: (n, 3, 2)} for n in (0, 1, 4)))


def test_a_summed_gradient_of_free_shape(path, random):
    xs, b = mg.placeholder("xs", (None, None)), mg.placeholder("b", (None,))
    total = mg.scan(lambda c, x: (c + mg.sin(x * b).sum(), None), 0.0, xs)[0]
    cases = [{xs: (2, 3), b: (3,)}, {xs: (2, 3), b: (1,)}, {xs: (2, 1), b: (3,)}, {xs: (0, 3), b: (3,)}]
    check(mg.gradients(total, [xs, b]), path, random, *cases)


class Cube(mg.Op):
    def __init__(self, x):
        super().__init__(Cube, [x])

    def infer_shape(self, input_shapes):
        return input_shapes[0]


def test_a_custom_op_in_a_body_is_refused_only_if_it_is_needed(path):
    xs = mg.placeholder("xs", (None, 2))
    total, cubes = mg.scan(lambda c, x: (c + x.sum(), Cube(x)), 0.0, xs)
    assert run(exported(total, path), {xs: np.ones((3, 2))})[0] == 6
    for output in (cubes, mg.vmap(Cube)(mg.placeholder("x", (3, 2))), mg.recompute(Cube)(xs)):
        with pytest.raises(mg.OptionError, match=r"'cube'.*Cube is a custom op"):
            mg.onnx.export(output, path)


def test_a_node_from_inside_a_body_is_refused(path):
    inside = []
    mg.scan(lambda c, x: (c, inside.append(-x)), None, mg.placeholder("xs", (None,)))
    with pytest.raises(mg.OptionError, match="belongs to the body of the scan"):
        mg.onnx.export(inside, path)


# while_loop and cond


def halved(x):
    return mg.while_loop(lambda s: abs(s[0]).sum() > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def test_while_loop(path, random):
    x = mg.placeholder("x", (None,))
    small, steps = halved(x)
    cases = [{x: [0.5]}, {x: [3, -40]}, {x: (0,)}]
    session = check([small, steps, mg.jvp(small, [x], [x])], path, random, *cases)
    assert [run(session, case)[1] for case in cases[:2]] == [0, 6]


@pytest.mark.parametrize("shape", [(2,), (None,)])
def test_the_gradient_of_a_while_loop_is_refused(shape, path):
    x = mg.placeholder("x", shape)
    total = halved(x)[0].sum()
    for output in (mg.gradients(total, [x]), mg.jacobian(total, x)):
        with pytest.raises(mg.OptionError, match=r"in the gradient of 'while_loop'.*gradient of a while_loop"):
            mg.onnx.export(output, path)


def test_only_the_branch_that_is_taken_runs(path, random):
    x, i, p = mg.placeholder("x", (None,)), mg.placeholder("i", (), "int32"), mg.placeholder("p", (), "bool")
    picked, same = mg.cond(p, lambda: (mg.take(x, i), x), lambda: (-1.0, x * 2))
    session = check([picked, same], path, random, {x: (3,), i: 2, p: True}, {x: (1,), i: 9, p: False})
    with pytest.raises(InvalidArgument, match="take"):
        run(session, {x: [1], i: 9, p: True})


def test_branches_and_loops_within_each_other(path, random):
    xs, w = mg.placeholder("xs", (None, None)), weight(random, "w", 1)

    def step(total, x):
        y = mg.cond(x.sum() > 0, lambda: halved(9 * x)[0], lambda: mg.cond(total > 0, lambda: x * w, lambda: x))
        return total + y.sum(), y

    check(list(mg.scan(step, 0.0, xs)), path, random, {xs: (9, 3)}, {xs: (0, 2)})


def test_the_gradient_of_cond(path, random):
    x = mg.placeholder("x", (None,))
    y = mg.cond(x.sum() > 0, lambda: mg.sin(x), lambda: x * x)
    check(mg.gradients(y.sum(), [x]), path, random, {x: [1, 2]}, {x: [-3]})


# Transforms


@pytest.mark.parametrize(("shape", "loops"), [((4, 3, 2), 0), ((4, None, 2), 1), ((None, None, 2), 1)])
def test_vmap_is_batched_where_sizes_are_fixed(shape, loops, path, random):
    x, w = mg.placeholder("x", shape), weight(random, "w", 2, 2)
    scale, shift = weight(random, "scale", 2), weight(random, "shift", 2)
    layer = mg.vmap(lambda x: mg.dropout(mg.softmax(mg.batch_norm(x @ w, scale, shift)), 0.5), 1, -1)
    check([layer(x)], path, random, *({x: (4, n, 2)} for n in ([3, 1, 0] if loops else [3])))
    assert operators(path).count("Loop") == loops


def test_vmap_loops_where_its_batched_ops_have_no_translation(path, random):
    x, w = mg.placeholder("x", (3, 1, 1, 4, 4)), weight(random, "w", 2, 1, 3, 3)
    check([mg.vmap(lambda x: mg.conv2d(x, w))(x)], path, random, {x: x.shape})
    assert "Conv" in operators(path)


@pytest.mark.parametrize("count", [3, None])
def test_vmap_of_gradients_and_loops(count, path, random):
    x, w = mg.placeholder("x", (count, 2)), weight(random, "w", 2, 2)
    gradient = mg.vmap(lambda x: mg.gradients(mg.tanh(x @ w).sum(), [w])[0])(x)
    outputs = [gradient, *mg.vmap(halved)(9 * x), mg.vmap(mg.vmap(mg.sin))(x)]
    check(outputs, path, random, {x: (3, 2)})


def test_recompute_and_custom_gradient_are_inlined(path, random):
    x = mg.placeholder("x", (None,))
    y = mg.custom_gradient(lambda x: (mg.exp(x), lambda g: 3 * g))(mg.recompute(mg.sin)(x))
    check([y], path, random, {x: (3,)})
    assert operators(path) == ["Sin", "Exp"]
    check(mg.gradients(y.sum(), [x]), path, random, {x: (3,)})


@pytest.mark.parametrize("shape", [(3, 2), (None, 2), None])
def test_jacobians(shape, path, random):
    x, w = mg.placeholder("x", shape), weight(random, "w", 2, 5)
    y = mg.tanh(x @ w) if shape else mg.tanh(x * mg.expand_dims(w.sum(0), (1, 2)))
    outputs = [mg.jacobian(y, x), mg.jacobian(y, w), mg.hessian(y.sum(), x), mg.jvp(y, [x], [x])]
    session = exported(outputs, path, {x: np.zeros((3, 2))})
    for batch in [3] if shape == (3, 2) else [1, 5]:
        assert_matches(session, outputs, {x: random.normal(size=(batch, 2))})


def test_a_varying_size_is_written_with_its_value(path):
    assert run(exported(mg.constant(SizeTrace([6]).sizes[0]), path), {})[0] == 6
