"""Whose state is whose, and that nobody sees half a step."""

import multiprocessing
import signal
import subprocess
import sys
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.layers import Linear

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def stacked_norms(x, one, zero):
    return mg.batch_norm(mg.batch_norm(x, one, zero, momentum=1) * 3 + 100, one, zero, momentum=1)


@pytest.mark.parametrize("frozen", [False, True])
def test_batch_norms_with_one_constant_scale_are_separate_layers(executor, random, frozen):
    one = mg.Variable("one", np.ones(2), trainable=False) if frozen else mg.constant(np.ones(2, "f4"))
    x, other = mg.placeholder("x", (None, 2)), mg.placeholder("other", (None, 2))
    beside = mg.batch_norm(x - 7, one, 0 * one, momentum=1)
    runner = executor({"train": [stacked_norms(x, one, 0 * one), beside], "test": [stacked_norms(other, one, 0 * one)]})
    samples = random.normal(size=(1000, 2))
    runner.run("train", feed_dict={x: samples}, inference=False)
    assert_allclose(np.asarray(runner.run("test", feed_dict={other: samples})[0]).mean(0), 0, atol=1e-4)


def test_a_scale_that_is_computed_twice_is_one_layer(executor, random):
    x, g, b = mg.placeholder("x", (None, 2)), mg.init.zeros(2, "g"), mg.init.zeros(2, "b")
    runner = executor({name: [mg.batch_norm(x, 1 + g, b, momentum=1)] for name in ("train", "test")})
    feeds = {x: 5 + random.normal(size=(100, 2))}
    runner.run("train", feed_dict=feeds, inference=False)
    assert_allclose(np.asarray(runner.run("test", feed_dict=feeds)[0]).mean(0), 0, atol=1e-5)


def test_statistics_that_had_to_be_guessed_are_told():
    (a, b), w = (mg.placeholder(name, (None, 2)) for name in "ab"), mg.init.ones(2)
    one, feeds = mg.constant(np.ones(2, "f4")), {a: np.eye(2), b: np.eye(2)}
    with pytest.warns(RuntimeWarning, match="share their running statistics"):
        mg.Executor([mg.batch_norm(a, one, one) + mg.batch_norm(b, one, one)], backend="numpy").run(
            feed_dict=feeds, inference=False
        )
    train = mg.optim.SGDOptimizer().minimize(mg.batch_norm(a * w, np.ones(2), np.zeros(2)))
    runner = mg.Executor({"train": [train], "test": [mg.batch_norm(b * w, np.ones(2), np.zeros(2))]}, backend="numpy")
    with pytest.warns(RuntimeWarning, match="training moves other running statistics"):
        runner.run("test", feed_dict=feeds)


def test_statistics_load_from_the_keys_that_went_by_the_scale():
    x, one = mg.placeholder("x", (None, 1)), mg.constant(np.ones(1, "f4"))
    runner = mg.Executor([stacked_norms(x, one, one)], backend="numpy")
    runner.load_dict({"#batch_norm/mean": [3], "#batch_norm/variance": [4]})
    assert [value.item() for value in runner.state_dict().values()] == [3, 4, 3, 4]

    g = mg.init.zeros(1, "g")
    runner = mg.Executor([mg.batch_norm(x, 1 + g, g), mg.batch_norm(x, 1 + g, g)], backend="numpy")
    old = {"#batch_norm#1of2/mean": [0], "#batch_norm#1of2/variance": [1]}
    runner.load_dict(old | {"g": [2], "#batch_norm#2of2/mean": [3], "#batch_norm#2of2/variance": [4]})
    assert [value.item() for value in runner.state_dict().values()] == [2, 3, 4]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signals_handler_sees_a_whole_step(executor, number):
    """The signal comes at each line of Python that a step runs, in turn."""
    x = mg.dataloader_op([mg.Dataloader(np.ones((8, 2)), 2)])
    a, b = mg.init.zeros(2, "a"), mg.init.zeros(2, "b")
    runner, states = executor([mg.optim.AdamOptimizer(1.0, epsilon=0).minimize((x * (a + b)).sum())]), []
    runner.run(), runner.run()
    before, lines = signal.signal(number, lambda *details: states.append(runner.state_dict())), 0

    def trace(frame, event, argument):
        nonlocal lines
        if frame.f_code.co_name in ("run", "_finish", "follow", "compute", "_enqueue", "_wait") and event == "line":
            lines += 1
            if lines % 3 == 0 or frame.f_code.co_name != "compute":
                signal.raise_signal(number)
        return trace

    try:
        sys.settrace(trace)
        runner.run()
    finally:
        sys.settrace(None)
        signal.signal(number, before)
    steps = [int(state["#train/adam/steps"]) for state in states]
    assert set(steps) == {2, 3}
    for count, state in zip(steps, states):
        assert_allclose([*state["a"], *state["b"], -state["#train/data#default/position"]], -count, 1e-5)


def two_layers(x, swapped, wiring):
    first, second = (Linear(4, 4), Linear(4, 4))[:: -1 if swapped else 1]
    return wiring(x, first, second)


@pytest.mark.parametrize("wiring", [lambda x, a, b: b(mg.relu(a(x))), lambda x, a, b: mg.tanh(a(x)) * b(x)])
def test_layers_that_are_made_in_another_order_are_not_swapped(tmp_path, wiring):
    x = mg.placeholder("x", (None, 4))
    saved, same, swapped = (mg.Executor([two_layers(x, each, wiring)], backend="numpy") for each in (0, 0, 1))
    saved.save(tmp_path, "model")
    same.load(tmp_path, "model")
    for load in (lambda: swapped.load(tmp_path, "model"), lambda: swapped.load_dict(saved.state_dict(), strict=False)):
        with pytest.raises(mg.CheckpointError, match="a namesake from another place in the graph"):
            load()


@pytest.mark.parametrize(
    "wiring",
    [
        lambda x, a, b: a(x) - b(x),
        lambda x, a, b: mg.softmax(mg.dropout(a(x), 0.1) @ b(x).T) @ x,
        lambda x, a, b: mg.concatenate([a(x), b(x)], 1),
    ],
)
def test_a_swap_is_found_between_training_and_serving(wiring):
    x = mg.placeholder("x", (None, 4))
    trained, same, swapped = (two_layers(x, each, wiring) for each in (0, 0, 1))
    loss = mg.square(trained).mean() + sum(mg.square(w).sum() for w in mg.variables(trained))
    state = mg.Executor([mg.optim.SGDOptimizer().minimize(loss)], backend="numpy").state_dict()
    mg.Executor([same], backend="numpy").load_dict(state)
    assert_array_equal(*mg.evaluate([same, trained], {x: np.eye(4)}))
    with pytest.raises(mg.CheckpointError, match="a namesake from another place in the graph"):
        mg.Executor([swapped], backend="numpy").load_dict(state)


@pytest.mark.parametrize("strict", [False, True])
def test_a_namesake_that_only_training_has_is_left_out(strict):
    def model():
        centers, bias = mg.init.zeros((2, 3)), mg.init.zeros(3)
        return centers, bias, mg.placeholder("x", (None, 3)) + bias

    centers, bias, features = model()
    training = mg.Executor(
        [mg.optim.AdamOptimizer(1.0).minimize(mg.losses.center(features, [0], centers))], backend="numpy"
    )
    training.run(feed_dict={"x": np.ones((1, 3))})
    _, served, features = model()
    assert mg.Executor([features], backend="numpy").load_dict(training.state_dict(), strict) == ([], [])
    assert_array_equal(served.value, bias.value)
    assert bias.value.all()


def test_namesakes_draw_independently_whichever_executor_comes_first():
    x, (a, b, c) = mg.placeholder("x", (None, 4)), (Linear(4, 4) for _ in range(3))
    mg.Executor([b(x)], seed=0, backend="numpy"), mg.Executor([b(a(x))], seed=0, backend="numpy")
    assert not np.array_equal(a.weight_var.value, b.weight_var.value)
    mg.Executor([c(x)], seed=0, backend="numpy")
    with pytest.warns(RuntimeWarning, match="began with the same values"):
        mg.Executor([c(b(x))], seed=0, backend="numpy")


def test_a_tally_that_turns_training_on_is_told():
    loss, total = mg.layers.BatchNorm(2)(np.eye(2)).sum(), mg.Variable("total", 0.0, trainable=False)
    runner = mg.Executor([loss, mg.assign(total, total + loss)], backend="numpy")
    runner.run(inference=True), runner.run(inference=False)
    with pytest.warns(RuntimeWarning, match=r"trains nothing.*inference=True") as said:
        runner.run(), runner.run()
    assert len(said) == 1


def test_a_variable_can_be_frozen_after_minimize(executor):
    v, w = mg.Variable("v", 0.0), mg.Variable("w", 0.0)
    runner = executor([mg.optim.MomentumOptimizer(1.0, 0.5).minimize(v + w)])
    for trainable, expected in [(True, [-1, -1]), (False, [-2.5, -1]), (True, [-4.25, -2.5])]:
        w.trainable = trainable
        runner.run()
        assert [v.value, w.value] == expected


def test_freezing_that_may_not_be_meant_is_told():
    w = mg.Variable("w", 0.0)
    groups = {
        "named": [mg.optim.SGDOptimizer(1.0).minimize(w + 0, [w])],
        "all": [mg.optim.SGDOptimizer().minimize(w + 0)],
    }
    runner, w.trainable = mg.Executor(groups, backend="numpy"), False
    for name, message in [("named", "still moves it"), ("all", "moves nothing")]:
        with pytest.warns(RuntimeWarning, match=message):
            runner.run(name)
        assert w.value == -1


def test_a_frozen_layer_stays_one_layer():
    norm, x = mg.layers.BatchNorm(1), mg.placeholder("x", (None, 1))
    norm.scale_var.trainable = norm.bias_var.trainable = False
    assert norm(x).state_variables == norm(2 * x).state_variables


def test_an_op_may_run_its_own_executor(executor):
    class Asks(mg.Op):
        def infer_shape(self, input_shapes):
            return input_shapes[0]

        def compute(self, input_vals, output_val, stream_handle=None):
            (other,) = runner.run("inner", feed_dict={x: np.full((3, 3), 5)})
            output_val[:] = input_vals[0] + np.asarray(other)

    x = mg.placeholder("x", (3, 3))
    runner = executor({"outer": [Asks("Asks", [x @ x]) + (x + 1) @ x], "inner": [(x @ x) @ (x + 2)]})
    assert_array_equal(runner.run("outer", feed_dict={x: np.ones((3, 3))})[0], np.full((3, 3), 3 + 75 * 21 + 6))


FORKS_IN_A_STEP = """
import multiprocessing, numpy as np, minigraph as mg

def weight(x):
    return x + float(w.value)

def by_a_pool(batch):
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        return np.array(pool.map(weight, batch, 1))

class Pooled(mg.Op):
    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = by_a_pool(input_vals[0].tolist())

w = mg.Variable("w", 1.0)
x = mg.dataloader_op([mg.Dataloader(np.arange(6), 6, batch_func=by_a_pool)])
print(mg.Executor([Pooled("Pooled", [w * x]).sum()], backend="numpy").run()[0])
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_users_code_in_a_step_may_wait_for_a_thread_that_forks():
    assert float(subprocess.check_output([sys.executable, "-c", FORKS_IN_A_STEP], timeout=60)) == 27


def test_integers_that_storage_would_round_are_told():
    ids = np.array([5, 20000001])
    for store in (lambda: mg.Dataloader(ids, 2), lambda: mg.Variable("v", ids), lambda: mg.array(ids)):
        with pytest.warns(RuntimeWarning, match=r"20000001 at position \(1,\) would be rounded"):
            store()
    assert mg.evaluate(mg.dataloader_op([mg.Dataloader(ids, 2, dtype="int32")])).tolist() == [5, 20000001]


def test_loaders_that_will_fall_out_of_step_are_told():
    x, y = (mg.dataloader_op([mg.Dataloader(np.arange(count), 4)]) for count in (12, 8))
    with pytest.warns(RuntimeWarning, match=r"fall out of step.*12 samples.*8 samples"):
        mg.Executor([x + y], backend="numpy")


@pytest.mark.parametrize("hold", [lambda x: [x], lambda x: ([x],), lambda x: deque([x]), list])
def test_a_mask_inside_a_container_is_not_dropped(hold):
    with pytest.raises(mg.FeedError, match="would lose its mask"):
        mg.evaluate(mg.placeholder("x") + 0, {"x": hold(np.ma.array([1.0, 2.0], mask=[False, True]))})
