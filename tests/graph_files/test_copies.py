"""Pickles and deep copies."""

import copy
import functools
import multiprocessing
import pickle

import numpy as np
import pytest
import scipy.sparse

import minigraph as mg
from tests.graph_files import graphs
from tests.graph_files.files import assert_same, run_in_both_modes, through_file
from tests.graph_files.graphs import EXAMPLES, X, weight
from tests.graph_files.test_users_ops import Swish
from tests.op_table import ROWS

on_numpy = functools.partial(mg.Executor, backend="numpy")


def through_pickle(thing):
    return pickle.loads(pickle.dumps(thing))


both_ways = pytest.mark.parametrize("copied", [copy.deepcopy, through_pickle])


def test_every_row_pickles():
    built = [row.build(shapes="batch") for row in ROWS]
    copies = through_pickle(built)
    for a, b in zip(built, copies):
        assert b.output is not a.output and repr(b.output) == repr(a.output)
    for a, b in list(zip(built, copies))[::10]:
        assert_same([mg.evaluate(b.output, b.feeds)], [mg.evaluate(a.output, a.feeds)])


def test_bodies_state_and_random_ops():
    for number, name in enumerate(EXAMPLES):
        x, outputs = graphs.build(name)
        x2, copies = (copy.deepcopy, through_pickle)[number % 2]((x, outputs))
        assert_same(run_in_both_modes(on_numpy, copies, {x2: X}), run_in_both_modes(on_numpy, outputs, {x: X}), name)


@both_ways
def test_a_deep_graph_and_its_gradient(copied):
    y = x = mg.placeholder("x", ())
    for _ in range(601):
        y = -y
    (slope,) = mg.gradients(y, [x], x)
    for _ in range(2):  # the second time, every node has been met before
        slope2, y2, x2 = copied([slope, y, x])
    assert mg.evaluate([y2, slope2], {x2: 2}) == [-2, -2]


def test_a_pickle_grows_in_proportion_to_the_depth():
    def bytes_for(depth):
        nodes = [mg.placeholder("x", ())]
        for _ in range(depth):
            nodes.append(-nodes[-1])
        return len(pickle.dumps(nodes))

    assert bytes_for(1000) < 11 * bytes_for(100)


def training_graph():
    x = mg.dataloader_op([mg.Dataloader(np.tile(X, (3, 1)), 4, shuffle=True)])
    target = mg.dataloader_op([mg.Dataloader(np.tile(X, (3, 1)) * 2, 4)])
    w = mg.init.xavier_normal((3, 3))
    hidden = mg.dropout(mg.batch_norm(Swish(x @ w), weight(3), weight(3)), 0.25)
    loss = mg.losses.mse(hidden @ w, target)
    return w, [loss, mg.optim.AdamOptimizer(mg.lr.StepScheduler(0.1, 2, 0.5)).minimize(loss)]


@both_ways
def test_a_copy_in_the_middle_of_training_goes_on_alike_and_apart(copied, executor, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")
    w, nodes = training_graph()
    first = executor(nodes, seed=0)
    first.run()
    w2, nodes2 = copied((w, nodes))
    before, second = first.state_dict(), executor(nodes2)
    losses = [second.run()[0] for _ in range(4)]
    assert second.state_dict().keys() == before.keys() and (w2.value != w.value).all()
    assert_same(list(first.state_dict().values()), list(before.values()))
    assert [first.run()[0] for _ in range(4)] == losses


@both_ways
def test_what_is_shared_stays_shared_within_one_copy(copied):
    w = weight(3)
    a, b = copied([w + 1, w * 2])
    assert a.inputs[0] is b.inputs[0] is not w and copied(a).inputs[0] is not a.inputs[0]


def test_a_deep_copy_waits_for_the_seed_and_starts_equal():
    def first_value(with_copy):
        w = mg.init.random_normal(3)
        pair = [w, copy.deepcopy(w) if with_copy else w]
        a, b = on_numpy(pair, seed=5).run()
        assert (a == b).all()
        return a.tolist()

    assert first_value(True) == first_value(False)


def test_a_pickle_fixes_a_first_value_but_not_an_unused_counter():
    w, noise = mg.init.random_normal(3), mg.random.normal(3)
    content = pickle.dumps([w, noise])
    (w1, noise1), (w2, noise2) = (on_numpy(pickle.loads(content), seed=seed).run() for seed in (1, 2))
    assert (w1 == w.value).all() and (w2 == w.value).all() and (noise1 != noise2).all()


@both_ways
def test_a_batch_norms_statistics_follow_its_weights(copied):
    scale, bias = weight(3), weight(3)
    on_numpy([mg.batch_norm(X, scale, bias)]).run(inference=False)
    trained, copies = mg.evaluate(mg.batch_norm(X, scale, bias)), copied([scale, bias])
    assert_same([mg.evaluate(mg.batch_norm(X, *copies))], [trained])
    on_numpy([mg.batch_norm(X, *copies)]).run(inference=False)
    assert (mg.evaluate(mg.batch_norm(X, *copies)) != trained).any()
    assert_same([mg.evaluate(mg.batch_norm(X, scale, bias))], [trained])


def test_a_shallow_copy_of_a_variable_is_another_variable():
    scale, bias = weight(3), weight(3)
    y, twin = mg.batch_norm(X, scale, bias), copy.copy(scale)
    twin.assign([1, 2, 3])
    assert scale.value[0] != 1 and mg.batch_norm(X, twin, bias).state_variables != y.state_variables


@both_ways
def test_a_sparse_placeholder(copied):
    a = mg.sparse_placeholder("a", (None, 3))
    y, a2 = copied([a @ np.ones(3), a])
    np.testing.assert_allclose(mg.evaluate(y, {a2: scipy.sparse.csr_array(X)}), X.sum(1), atol=1e-7)


class EveryLayer(mg.layers.Module):
    def __init__(self):
        layers = mg.layers
        self.first, self.norms = layers.Linear(3, 4, activation="gelu"), [layers.BatchNorm(4), layers.RMSNorm(4)]
        self.tied = layers.Linear(3, 4, self.first.weight)
        self.rnn, self.attention = layers.LSTM(4, 4), layers.MultiHeadAttention(4, 2)
        self.last = layers.Sequence(layers.Conv1d(4, 2, 1), layers.GroupNorm(2, 2), layers.Relu())

    def forward(self, x):
        hidden = self.norms[1](self.norms[0](self.first(x) + self.tied(x)))
        return self.last(self.attention(self.rnn(hidden[:, None])[0].reshape(1, 4, 4)))


@both_ways
def test_a_copied_module_starts_equal_and_trains_apart(copied):
    def trained(module):
        loss = mg.square(module(X) - 1).mean()
        on_numpy([mg.optim.SGDOptimizer(0.1).minimize(loss)]).run()
        return module.state_dict()

    net = EveryLayer()
    twin, before = copied(net), net.state_dict()
    assert twin.tied.weight is twin.first.weight and list(twin.variables()) == list(net.variables())
    after = trained(twin)
    assert all((after[key] != before[key]).any() for key in ("first.weight", "norms.0.running_mean"))
    assert_same(list(net.state_dict().values()), list(before.values()))
    assert_same(list(trained(net).values()), list(after.values()))


def test_a_loaded_model_is_copied(tmp_path):
    x = mg.placeholder("x", (None, 3))
    y = EveryLayer()(x[:4])
    model = through_pickle(through_file({"y": y}, tmp_path))
    assert_same([mg.evaluate(model.outputs["y"], {model.inputs["x"]: X})], [mg.evaluate(y, {x: X})])


def test_a_graph_goes_to_a_spawned_process():
    x = mg.placeholder("x", (None, 3))
    outputs = [*graphs.recurrent(x), *graphs.narrow(x), *graphs.clipped_gradient(x)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply_async(mg.evaluate, (outputs, {x: X})).get(60), mg.evaluate(outputs, {x: X}))


def test_what_cannot_be_pickled_is_named():
    class Local(Swish):
        pass

    assert type(copy.deepcopy(Local(X))) is Local
    with pytest.raises((AttributeError, pickle.PicklingError), match=r"local object.*Local"):
        pickle.dumps(Local(X))
    with pytest.raises(mg.OptionError, match=r"cannot be copied while the scan at .* is being built"):
        mg.scan(lambda h, row: (copy.deepcopy(h + row), None), mg.zeros(3), X)
