"""Data loaders."""

import numpy as np
import pytest

import minigraph as mg

TEN = np.arange(10)


def loader(values=TEN, batch=4, **options):
    return mg.dataloader_op([mg.Dataloader(values, batch, **options)])


def on_numpy(nodes, **options):
    return mg.Executor(nodes, backend="numpy", **options)


def batches(executor, count, group="default"):
    return [executor.run(group)[0].asnumpy().tolist() for _ in range(count)]


def test_each_group_has_its_own_loader_which_wraps_around(executor):
    x = mg.dataloader_op([[TEN, 4, "train"], dict(raw_data=-TEN, batch_size=6, name="test", drop_last=False)])
    running = executor({"train": [x], "test": [x]})
    assert (running.get_batch_num("train"), running.get_batch_num("test")) == (2, 2)
    assert batches(running, 3, "train") == [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 2, 3]]
    assert batches(running, 3, "test") == [[0, -1, -2, -3, -4, -5], [-6, -7, -8, -9], [0, -1, -2, -3, -4, -5]]


def test_results_are_the_callers_own(executor):
    running = executor([loader(TEN.astype(np.float32), 10)])
    running.run()[0][:] = 0
    assert batches(running, 1) == [TEN.tolist()]


def test_func_runs_once_and_batch_func_cannot_damage_the_data():
    calls = []

    def doubled(batch):
        batch *= 2
        return batch[:, None]

    x = loader(batch=10, func=lambda data: calls.append(1) or data + 1, batch_func=doubled, dtype=np.int64)
    assert batches(on_numpy([x]), 2) == [[[2 * n + 2] for n in range(10)]] * 2
    assert (calls, x.dtype) == ([1], np.int64)


def test_each_epoch_is_a_new_order_of_all_samples():
    running = on_numpy([loader(shuffle=True, drop_last=False)], seed=0)
    first, second = (np.concatenate(batches(running, 3)).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == TEN.tolist()
    assert first != second
    assert sorted(first[:4]) not in ([0, 1, 2, 3], [4, 5, 6, 7])  # samples are shuffled, not whole batches


def test_shuffles_come_from_the_seed(monkeypatch):
    monkeypatch.setattr("minigraph.graph.seeds._seed", None)  # and put it back afterwards

    def order(seed=None, global_seed=None):
        if global_seed is not None:
            mg.random.set_random_seed(global_seed)
        return batches(on_numpy([loader(np.arange(40), 40, shuffle=True)], seed=seed), 2)

    assert order() != order()
    assert order(seed=1) == order(seed=1) != order(seed=2)
    assert order(global_seed=1) == order(global_seed=1) != order(global_seed=2)


@pytest.mark.parametrize("labels_shuffle", [True, False])
def test_nothing_pulls_the_loaders_of_a_group_apart(labels_shuffle):
    x, y, weights = loader(shuffle=True), loader(-TEN, shuffle=labels_shuffle), loader(2 * TEN)
    on_numpy([x]).run()
    both = on_numpy([x, y])
    both.run(eval_node_list=[x])
    both.run(feed_dict={y: np.zeros(4)})
    later = on_numpy([weights, y])
    for _ in range(5):
        a, b = both.run()
        np.testing.assert_array_equal(a, -b)
        c, b = later.run()
        np.testing.assert_array_equal(c, -2 * b)


def test_only_a_step_that_succeeds_moves_on(executor):
    x, ids = loader(), mg.placeholder("ids", (1,), "int32")
    running = executor([x, mg.take(x, ids)])
    with pytest.raises(mg.LabelError):
        running.run(feed_dict={ids: [7]})
    running.profile(feed_dict={ids: [0]}, repeats=1)
    assert mg.evaluate(x).tolist() == [0, 1, 2, 3]
    assert running.run(feed_dict={ids: [0]})[0].asnumpy().tolist() == [0, 1, 2, 3]
    assert mg.evaluate(x).tolist() == [4, 5, 6, 7]


def test_one_loader_can_serve_several_groups():
    x = mg.dataloader_op([[TEN, 5, ["a", "b"]]], dtype=np.int32)
    running = on_numpy({"a": [x], "b": [x]})
    assert batches(running, 1, "a") == batches(running, 1, "b") == [[0, 1, 2, 3, 4]]
    assert x.dtype == np.int32


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: loader(batch=0), mg.OptionError, "batch_size"),
        (lambda: loader(batch=11), mg.OptionError, "less than one batch"),
        (lambda: loader([]), mg.ShapeError, "no samples"),
        (lambda: loader(TEN / 4, dtype=np.int32), mg.DtypeError, "0.25"),
        (lambda: loader(func=True), mg.OptionError, "func must be a function"),
        (lambda: mg.dataloader_op([]), mg.OptionError, "at least one"),
        (lambda: mg.dataloader_op([TEN]), mg.DtypeError, "expected a Dataloader"),
        (lambda: mg.dataloader_op([[TEN, 2], [TEN, 2]]), mg.OptionError, "two loaders are named 'default'"),
        (lambda: mg.dataloader_op([mg.Dataloader(TEN, 2)], np.int32), mg.DtypeError, "its loaders have float32"),
        (lambda: on_numpy([loader(name="train")]).run(), mg.FeedError, r"only for \['train'\]"),
        (lambda: on_numpy([loader(shuffle=True), loader(TEN[1:])]), mg.OptionError, "10 samples.*9 samples"),
        (lambda: on_numpy([loader(), loader(batch=2)]).get_batch_num(), mg.OptionError, "2 batches.*5 batches"),
        (lambda: on_numpy([loader()]).get_batch_num("train"), mg.OptionError, "one of the groups"),
    ],
)
@pytest.mark.filterwarnings("ignore:the loaders of")
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
