"""Running graphs: feeds, results, groups and modes, seeds, and steps that are refused."""

import array
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import minigraph as mg

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


class OnlyDlpack:
    def __dlpack__(self, **options):
        return VALUES.__dlpack__(**options)

    def __dlpack_device__(self):
        return VALUES.__dlpack_device__()


def test_anything_array_like_can_be_fed(executor):
    x = mg.placeholder("x", (None, 3))
    run = executor([x + 1]).run
    feeds = [VALUES, VALUES.tolist(), VALUES.astype(">f4"), VALUES.astype("uint8"), VALUES.astype("float16")]
    feeds += [np.asfortranarray(VALUES), VALUES[::-1].copy()[::-1], np.repeat(VALUES, 2, 1)[:, ::2]]
    feeds += [np.frombuffer(VALUES.tobytes(), "float32").reshape(2, 3), np.ma.array(VALUES), OnlyDlpack()]
    feeds += [np.frombuffer(bytearray(b"-" + VALUES.tobytes()), "float32", offset=1).reshape(2, 3)]
    feeds += [pd.DataFrame(VALUES), pd.DataFrame({"a": [0, 3], "b": [1.0, 4.0], "c": pd.array([2, 5], "Int64")})]
    feeds += [torch.tensor(VALUES, requires_grad=True), torch.tensor(VALUES.T.copy()).T, memoryview(VALUES)]
    feeds += [[array.array("d", row) for row in VALUES.tolist()], run(feed_dict={x: VALUES - 1})[0]]
    for number, feed in enumerate(feeds):
        np.testing.assert_array_equal(run(feed_dict={x: feed})[0], VALUES + 1, f"feed {number}")
    assert VALUES.ravel().tolist() == [0, 1, 2, 3, 4, 5]


def test_feeds_by_name():
    with mg.scope("left"):
        a = mg.placeholder("x")
    with mg.scope("right"):
        b, c = mg.placeholder("x"), mg.placeholder("y")
    assert mg.evaluate(a - b * c, {"left/x": 7, "right/x": 2, "y": 3}) == 1
    with pytest.raises(mg.FeedError, match=r"could mean 'left/x'.* or 'right/x'"):
        mg.evaluate(a - b, {"x": 1})


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int32", [1, 2.5], r"2.5 at position \(1,\)"),
        ("int32", [1, np.nan], "nan"),
        ("int32", [1, 2**31], "2147483648"),
        ("int64", [1, 2.0**63], "not a value of int64"),
        ("bool", [1, 2], "not a value of bool"),
        ("float32", [1, 2**24 + 1], "16777217"),
        ("float16", np.array([1, 2049], "int16"), "2049"),
        ("float64", [1, 2**63 - 1], "9223372036854775807"),
        ("float32", ["1", "2"], "real numbers"),
        ("float32", [1, None], "real numbers"),
        ("float32", [1, [2]], "cannot read"),
        ("float32", np.ma.array([1, 2], mask=[0, 1]), "mask"),
        ("float32", [1, 2, 3], r"\(2,\).*\(3,\)"),
        ("float32", [[1, 2]], r"\(2,\).*\(1, 2\)"),
    ],
)
def test_a_bad_feed_is_refused(executor, dtype, value, message):
    x = mg.placeholder("x", (2,), dtype)
    with pytest.raises(mg.FeedError, match=rf"'x' \(made at .*test_executor.py:\d+\).*{message}"):
        executor([x]).run(feed_dict={x: value})


def test_an_input_of_a_file_may_be_fed_though_it_is_unused(executor):
    x, spare = mg.placeholder("x"), mg.placeholder("spare")
    spare._may_be_unused = True
    assert float(executor([x + 1]).run(feed_dict={x: 1, spare: 5})[0]) == 2


def test_bad_calls_are_refused(executor):
    x, w = mg.placeholder("x"), mg.init.ones(1, "w")
    runner = executor([x * w])
    runner.run(feed_dict={x: 1})
    for feeds, message in [
        ({x: 1, "typo": 1}, "unknown feed 'typo'.*placeholders are 'x'"),
        ({x: 1, mg.placeholder("other"): 1}, "unknown feed 'other'"),
        ({x: 1, "x": 1}, "fed twice"),
        ({x: 1, w: [1]}, "only placeholders"),
        ([x], "dictionary"),
        (np.ones((2, 2)), "dictionary"),
        (3, "dictionary"),
    ]:
        with pytest.raises(mg.FeedError, match=message):
            runner.run(feed_dict=feeds)
    with pytest.raises(mg.OptionError, match="feed_dict="):
        runner.run({x: 1})
    with pytest.raises(mg.OptionError, match=r"\['default'\].*'train'"):
        runner.run("train", feed_dict={x: 1})
    with pytest.raises(mg.DtypeError, match="nodes"):
        executor([x, 3])
    with pytest.raises(mg.OptionError, match="backend"):
        mg.Executor([x], backend="fast")


def test_results_belong_to_the_caller(executor, backend):
    x, w = mg.placeholder("x", (2, 3)), mg.Variable("w", VALUES)
    y = x + w
    run = executor([x, w, mg.constant(VALUES), y, y, y.reshape(6), w.T, mg.assign(w, y)]).run
    fed = VALUES.copy()
    *first, nothing = run(feed_dict={x: fed})
    kept = [result.asnumpy() for result in first]
    view = run(feed_dict={x: fed})[3] if backend == "gpu" else run(feed_dict={x: fed})[3][1:]
    for _ in range(3):
        run(feed_dict={x: fed + 1})
    assert nothing is None and np.asarray(view)[-1].tolist() == [9, 12, 15]
    for result, copy in zip(first, kept):
        np.testing.assert_array_equal(result, copy)
    if backend != "gpu":
        for number, result in enumerate(first):
            assert isinstance(result, mg.NDArray) and isinstance(result, np.ndarray)
            result[...] = number
        assert [result.max() for result in first] == [result.min() for result in first] == list(range(7))
    np.testing.assert_array_equal(fed, VALUES)
    np.testing.assert_array_equal(run(feed_dict={x: fed})[2], VALUES)


def test_results_convert(executor):
    run = executor([mg.constant([1.0, 1.5]).sum()]).run
    assert float(run()[0]) == 2.5 and run()[0].shape == ()
    assert type(run()[0].asnumpy()) is type(run(convert_to_numpy_ret_vals=True)[0]) is np.ndarray


def test_every_value_is_computed_from_the_state_before_the_step(executor):
    a, b, square = mg.Variable("a", [1, 2]), mg.Variable("b", [3, 4]), mg.Variable("square", [[1, 2], [3, 4]])
    updates = [mg.assign(a, b), mg.assign(b, a[::-1] + b.sum()), mg.assign(square, square.T * a)]
    results = executor([*updates, a, b * 1]).run()
    assert results[:3] == [None] * 3 and [np.asarray(x).tolist() for x in results[3:]] == [[1, 2], [3, 4]]
    assert (a.value.tolist(), b.value.tolist(), square.value.tolist()) == ([3, 4], [9, 8], [[1, 6], [2, 8]])


def test_every_executor_sees_the_current_value(executor):
    w = mg.Variable("w", 1)
    doubles, reads = executor([mg.assign(w, 2 * w)]), executor([w + 0])
    doubles.run()
    mg.Executor([mg.assign(w, w + 1)], backend="numpy").run()
    assert float(reads.run()[0]) == 3
    w.assign(5)
    doubles.run()
    assert float(reads.run()[0]) == mg.evaluate(w) == w.value == 10


def test_steps_from_several_threads_are_all_counted(executor):
    count = mg.init.zeros((), dtype="int32")
    run = executor([count, mg.assign(count, count + 1)]).run
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: np.asarray(run()[0]).item(), range(100))) == list(range(100))


def test_train_ops_have_no_value_and_may_not_collide(executor):
    w = mg.Variable("w", 1)
    step = mg.assign(w, 2)
    with pytest.raises(mg.OptionError, match=r"'w'.*twice"):
        executor([step, mg.assign(w, 3)]).run()
    with pytest.raises(mg.DtypeError, match="train op"):
        executor([step + 1]).run()
    assert mg.evaluate([step, w]) == [None, 1] and w.value == 1
    assert executor([step, step]).run() == [None, None] and w.value == 2


def test_groups_and_eval_node_list(executor):
    x, y, w = mg.placeholder("x"), mg.placeholder("y"), mg.Variable("w", 2)
    runner = executor({"train": [mg.assign(w, w + x * y)], "test": [w * x]})
    assert float(runner.run("test", feed_dict={x: 3})[0]) == 6
    assert float(runner.run("train", [w - x], {x: 3, y: 1})[0]) == -1 and w.value == 2
    runner.run("train", feed_dict={x: 3, y: 1})
    assert float(runner.run(eval_node_list=[w + mg.init.ones(())])[0]) == 6


def test_dropout_follows_the_mode(executor):
    x = mg.Variable("x", np.ones(1000))
    y = mg.dropout(x, 0.2)
    groups = {"train": [y, *mg.gradients(y, [x]), mg.assign(x, x)], "test": [y, mg.dropout(x, 0.2), mg.dropout(x, 1)]}
    run = executor(groups, seed=0).run
    value, gradient, _ = run("train", convert_to_numpy_ret_vals=True)
    assert set(value) == {0, 1.25} and 150 < (value == 0).sum() < 250
    np.testing.assert_array_equal(gradient, value)
    assert (np.asarray(run("train")[0]) != value).sum() > 250
    for results in [run("test"), run("train", inference=True)[:2], [mg.evaluate(y)]]:
        np.testing.assert_array_equal(results, 1)
    first, second, everything = run("test", inference=False, convert_to_numpy_ret_vals=True)
    assert (first != second).sum() > 250 and not everything.any()


def test_batch_norm_follows_pytorch_through_both_modes(executor):
    x, scale, bias = mg.placeholder("x", (None, 3, 2)), mg.init.ones(3), mg.init.zeros(3)
    runner = executor({name: [mg.batch_norm(x, scale, bias, momentum=0.3)] for name in ("train", "test")})
    theirs = torch.nn.BatchNorm1d(3, momentum=0.3).double()
    for number, name in enumerate(["test", "train", "train", "test", "test"]):
        batch = np.random.default_rng(number).normal(3, 2, (4, 3, 2))
        (got,) = runner.run(name, feed_dict={x: batch}, inference=name == "test")
        np.testing.assert_allclose(got, theirs.train(name == "train")(torch.tensor(batch)).detach(), atol=1e-5)


def drawn(executor, seed):
    w, other = mg.init.random_normal(64), mg.init.random_normal(64)
    nodes = [w, other, mg.dropout(mg.ones_like(w), 0.5)]
    return np.array(executor(nodes, seed=seed).run(inference=False, convert_to_numpy_ret_vals=True))


def test_a_seed_fixes_first_values_and_masks_on_every_backend(executor):
    first = drawn(executor, 1)
    np.testing.assert_array_equal(first, drawn(lambda nodes, seed: mg.Executor(nodes, None, seed, "numpy"), 1))
    assert (first != drawn(executor, 2)).any(axis=1).all() and (first[0] != first[1]).all()


def test_the_global_seed_serves_executors_without_one(executor, monkeypatch):
    monkeypatch.setattr("minigraph.graph.seeds._seed", None)  # and restores it afterwards
    assert (drawn(executor, None) != drawn(executor, None)).any(axis=1).all()
    mg.random.set_random_seed(3)
    first, second = drawn(executor, None), drawn(executor, None)
    mg.random.set_random_seed(3)
    np.testing.assert_array_equal(drawn(executor, None), first)
    assert (first != second).any(axis=1).all()


def test_a_variable_that_joins_later_does_not_repeat_its_namesake():
    first, second = mg.init.random_normal(8), mg.init.random_normal(8)
    runner = mg.Executor([first], seed=0, backend="numpy")
    assert runner.run(eval_node_list=[first - second])[0].all()


def test_a_seed_that_comes_too_late_warns():
    early, fixed, fresh = mg.init.random_normal(2, name="early"), mg.init.ones(2), mg.init.random_normal(2)
    before = early.value + fixed.value
    with pytest.warns(RuntimeWarning, match="too late for 'early'"):
        mg.Executor([early], seed=1, backend="numpy")
    np.testing.assert_array_equal(early.value + 1, before)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            mg.Executor([fixed, fresh], seed=1, backend="numpy")


def test_check_numerics_names_the_first_node(executor):
    x = mg.placeholder("x", (2,))
    with mg.scope("block"):
        y = mg.exp(mg.sqrt(x)).sum()
    run = executor([y, *mg.gradients(y, [x])], check_numerics=True).run
    for value, message in [
        (-1, r"^'block/sqrt' \(made at .*test_executor.py:\d+\) made nan at position \(1,\)$"),
        (1e4, r"^'block/exp' .* made inf"),
        (0, r"in the gradient of 'block/sqrt' .* made inf"),
        (np.nan, r"its input 'x' .* already holds"),
    ]:
        with pytest.raises(mg.NumericsError, match=message):
            run(feed_dict={x: [1, value]})
    assert float(run(feed_dict={x: [1, 1]})[0]) == pytest.approx(2 * np.e)


def test_check_numerics_raises_no_false_alarm(executor):
    w, x = mg.init.zeros(2), mg.placeholder("x", (None,))
    loss = mg.losses.mse(w, x.reshape(mg.size(x)) * 1, mask=[1, 0]) + mg.losses.l1(w, [0, np.nan], mask=[1, 0])
    clipped = mg.optim.clip_by_global_norm(mg.gradients(loss, [w]), 1)
    step = mg.optim.LambOptimizer().apply_gradients(zip(clipped, [w]))
    assert float(executor([loss, step], check_numerics=True).run(feed_dict={x: [0, 1]})[0]) == 0


class Refuses(mg.Op):
    def __init__(self, x):
        super().__init__(Refuses, [x])

    def infer_shape(self, input_shapes):
        return ()

    def compute(self, input_vals, output_val, stream_handle=None):
        if input_vals[0].asnumpy():
            raise KeyError("the user's own")


def test_a_refused_step_changes_no_state(executor):
    ids, y = mg.placeholder("ids", (None,)), mg.placeholder("y", (None,), "int32")
    p, gain, flag = (mg.placeholder(name, ()) for name in ("p", "gain", "flag"))
    features = mg.embedding(mg.init.random_normal((5, 3)), ids, sparse=True) * gain
    logits = mg.dropout(mg.batch_norm(features, mg.init.ones(3), mg.init.zeros(3)), 0.25)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y) + mg.losses.center(features, y, mg.init.zeros((3, 3)))
    optimizer = mg.optim.AdamOptimizer(0.1)
    nodes = [optimizer.minimize(loss), mg.losses.binary_cross_entropy(p, 1), Refuses(flag)]
    runner = executor(nodes, check_numerics=True, seed=0)
    variables = [node for node in runner.topo_order if isinstance(node, mg.Variable)]
    good = {ids: [0, 4, 4], y: [0, 1, 2], p: 0.5, gain: 1, flag: 0}
    runner.run(feed_dict=good)

    before = [variable.value for variable in variables]
    for change, error, message in [
        ({y: [0, 1, 3]}, mg.LabelError, "label 3"),
        ({ids: [0, 5, 1]}, mg.LabelError, "id 5"),
        ({y: [0, 1]}, mg.ShapeError, "labels"),
        ({y: [0, 1, 0.5]}, mg.FeedError, "0.5"),
        ({p: 1.5}, mg.NumericsError, "binary_cross_entropy_with_logits"),
        ({gain: np.inf}, mg.NumericsError, "gain"),
        ({flag: 1}, KeyError, "the user's own"),
    ]:
        with pytest.raises(error, match=message):
            runner.run(feed_dict=good | change)
    optimizer.learning_rate = -1
    with pytest.raises(mg.OptionError, match="learning_rate"):
        runner.run(feed_dict=good)
    for variable, value in zip(variables, before):
        np.testing.assert_array_equal(variable.value, value, variable.name)

    optimizer.learning_rate = 0.1
    runner.run(feed_dict=good)
    assert len(variables) == 14  # three weights with two slots each, a count, two statistics, centers, a counter
    assert all((variable.value != value).any() for variable, value in zip(variables, before))


def test_profile_times_each_part_and_changes_no_state(executor):
    x, w = mg.placeholder("x", (None, 3)), mg.init.ones((3, 2), "w")
    with mg.scope("layer"):
        loss = mg.tanh(x @ w).sum()
    profile = executor([loss, mg.optim.AdamOptimizer().minimize(loss)]).profile(feed_dict={x: VALUES / 9})
    assert profile.seconds > 0 and profile.peak_bytes > 0 and "layer/matmul" in str(profile)
    assert (w.value == 1).all()


def test_no_name_enters_generated_source(executor, backend):
    text = 'marker */ "\n#error {x} \\'
    with mg.scope(text):
        x, w = mg.placeholder(text, (None, 3)), mg.Variable(text, VALUES)
        loss = mg.losses.sparse_softmax_cross_entropy(x * w, [0, 1], tag=text)
    runner = executor({text: [loss, mg.optim.SGDOptimizer().minimize(loss)]}, check_numerics=True)
    sources = "".join(row.source for row in runner.profile(text, {x: VALUES}).rows)
    assert "marker" not in sources and (backend == "numpy" or "mg_exp" in sources)
    assert float(runner.run(text, feed_dict={x: 0 * VALUES})[0]) == pytest.approx(np.log(3))
