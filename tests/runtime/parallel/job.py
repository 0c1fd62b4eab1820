"""Scenarios for every rank of an mpiexec job: `python -m tests.runtime.parallel.job NAME [numpy|compiled|gpu]`."""

import os
import signal
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.runtime.parallel.joined import JoinedGraph
from tests.runtime.parallel.fuzz import hunt
from tests.runtime.parallel.models import (
    BATCH,
    all_losses,
    batch,
    by_sample,
    chain_rule_in_two_parts,
    detector,
    inputs,
    recommender,
    recurrent,
    sampling,
    weights,
)

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
BACKEND = sys.argv[2] if len(sys.argv) > 2 else "numpy"
WHERE = {"ctx": mg.gpu(0)} if BACKEND.startswith("gpu") else {"backend": BACKEND}
STRATEGY = mg.dist.DataParallel(cuda_aware=BACKEND == "gpu-direct")
FOLDER = Path(os.environ["JOB_FOLDER"])


def together(nodes, **options):
    return mg.Executor(nodes, dist_strategy=STRATEGY, **WHERE, **options)


def feeds_for(executor, arrays, start=0, end=None):
    names = {node.name for node in executor.topo_order if not node.inputs}
    return {name: array[start:end] for name, array in arrays.items() if name in names}


def follows_one_process(model, tolerance, steps=5):
    (values, train), (same_values, same_train) = model(), model()
    alone, joined = mg.Executor([*values, train], backend="numpy", seed=1), together([*same_values, same_train], seed=1)
    steps = steps if BACKEND == "numpy" else min(steps, 3)  # each size of 0 or 1 costs a compile
    cuts = {2: [[0, 6, 12], [0, 3, 12], [0, 12, 12], [0, 1, 12]], 3: [[0, 4, 8, 12], [0, 3, 3, 12], [0, 0, 11, 12]]}
    for step, cut in enumerate((cuts[SIZE] * 2)[:steps]):
        expected = alone.run(feed_dict=feeds_for(alone, batch(step)))
        got = joined.run(feed_dict=feeds_for(joined, batch(step), cut[RANK], cut[RANK + 1]))
        assert_allclose([float(x) for x in got[:-1]], expected[:-1], rtol=tolerance)
    state = joined.state_dict()
    for key, value in alone.state_dict().items():
        assert_allclose(state[key] * 1.0, value * 1.0, rtol=tolerance, atol=tolerance, err_msg=key)
    assert_same_on_all_ranks(joined)


def assert_same_on_all_ranks(executor):
    first, *others = MPI.COMM_WORLD.allgather(executor.state_dict())
    for other in others:
        for key in first:
            assert_array_equal(other[key], first[key], err_msg=key)


def exact():
    for model in (all_losses, detector, recommender, chain_rule_in_two_parts, recurrent, by_sample, sampling):
        follows_one_process(model, 1e-9)
    follows_one_process(lambda: all_losses("float32"), 2e-5)


def exact_without_a_joined_batch():
    with mock.patch.object(JoinedGraph, "of", return_value=None):
        for model in (all_losses, detector, recommender, recurrent, by_sample):
            follows_one_process(model, 1e-9)


def random_models():
    assert hunt(range(SIZE * 8, SIZE * 8 + 8), WHERE)["exact"] >= 6
    if SIZE > 1:
        exact_without_a_joined_batch()
        # A scan along the batch, and a gradient by a variance. Then means of which each rank uses other elements.
        assert hunt([84, 1740], WHERE) == {"warned": 2}
        assert hunt([920, 952], WHERE) == {"exact": 2}


def by_hand():
    """Rank r feeds r + 1 to each of r + 1 samples, but the last rank has none."""
    (x,) = inputs(x=[])
    w = mg.Variable("w", 1.0, dtype="float64")
    term = (w * x).mean()
    executor = together([term, w * x, (x > 0).sum(), mg.optim.SGDOptimizer(1.0).minimize(term)])
    shard = np.full(RANK + 1 if RANK < SIZE - 1 else 0, RANK + 1.0)
    value, each, count, _ = executor.run(feed_dict={x: shard})
    mean = np.average(range(1, SIZE), weights=range(1, SIZE))
    assert_allclose([float(value), w.value, float(count)], [mean, 1 - mean, len(shard)])
    assert_array_equal(each, shard)


def lengths_of_their_own():
    """Rank r feeds two rows of r + 2 ones, so there is no joined batch."""
    x, w = mg.placeholder("x", (None, None), "float64"), mg.Variable("w", 1.0, dtype="float64")
    feeds, elements = {x: np.ones((2, RANK + 2))}, sum(2 * (rank + 2) for rank in range(SIZE))
    loss = mg.losses.mse(w * x, 0 * x, reduction="sum") / mg.size(x, 0) + (w * x).mean()
    value, _ = together([loss, mg.optim.SGDOptimizer(1.0).minimize(loss)]).run(feed_dict=feeds)
    assert_allclose([float(value), w.value], [elements / (2 * SIZE) + 1, -elements / SIZE])

    over_time = (w * x).T.mean(0)  # whose first axis varies, but is not the batch
    got, _ = together([over_time, mg.optim.SGDOptimizer(0).minimize(over_time)]).run(feed_dict={x: feeds[x] + RANK})
    assert_allclose(np.asarray(got), [w.value * (1 + RANK)] * 2)

    with pytest.warns(RuntimeWarning, match=r"'softmax'.*works across samples, but sees only one rank's"):
        together([mg.optim.SGDOptimizer().minimize(mg.softmax(w * x, 0).sum())]).run(feed_dict=feeds)
    (slope,) = mg.gradients((w * w * x).mean(), [w])
    with pytest.raises(mg.GradientError, match="cannot be differentiated across ranks"):
        together([mg.optim.SGDOptimizer().minimize(slope * slope)]).run(feed_dict=feeds)
    loss = mg.cond(x.max(1)[0] > 0, lambda: mg.losses.mse(x * w, x), w.sum)
    refused = pytest.raises(mg.OptionError, match=r"'mse'.*needs all ranks.*different ways through 'cond'")
    with refused, pytest.warns(RuntimeWarning):
        together([mg.optim.SGDOptimizer().minimize(loss)]).run(feed_dict=feeds)


def after_one_step(variable, loss, feeds, **strategy):
    train = mg.optim.SGDOptimizer(1.0).minimize(loss)
    mg.Executor([train], dist_strategy=mg.dist.DataParallel(**strategy), **WHERE).run(feed_dict=feeds)
    return variable.value


def what_no_shard_reaches():
    around_one = np.full((2, 2, 1), 1 + RANK - (SIZE - 1) / 2)
    for first in (None, 2):  # with the size written into the graph, it cannot run on the joined batch
        x, table = mg.placeholder("x", (first, 2, 1)), mg.init.zeros((2, 1))
        h = (x + mg.embedding(table, np.arange(2), sparse=True)).reshape(first or -1, 2)
        assert_allclose(after_one_step(table, mg.losses.mse(h, 0 * h), {x: around_one}), -1, 1e-6)

        features, centers = mg.Variable("features", [[3.0], [6.0]]), mg.init.zeros((1, 1))
        loss = mg.losses.center(features, [0, 0], centers) + h.mean()
        assert_allclose(after_one_step(centers, loss, {x: around_one}), 0.5 * 9 / 3, 1e-6)

    k, v = mg.placeholder("k", (2,)), mg.Variable("v", [1.0, 1.0])
    loss = mg.losses.mse(v, k, reduction="sum")
    assert_allclose(after_one_step(v, loss, {k: [2, 3]}, replicated=[k]), [3, 5], 1e-6)
    with pytest.warns(RuntimeWarning, match=r"'k'.*is the same on every rank.*DataParallel\(replicated="):
        after_one_step(v, loss, {k: [2, 3]})
    with pytest.raises(mg.OptionError, match=r"'k'.*differs between the ranks. It is declared replicated"):
        after_one_step(v, loss, {k: [2, RANK]}, replicated=[k])

    x, positions = mg.placeholder("x", (None, 2)), mg.placeholder("positions", (None,), "int32")
    with pytest.warns(RuntimeWarning, match=r"'positions'.*is the same on every rank"):
        after_one_step(v, (x + v[positions]).mean() + v[positions].sum(), {x: np.full((3, 2), RANK), positions: [0, 1]})


def sizes_written_into_the_graph():
    """Rank r has the rows 2r + 1 and 2r + 2."""
    x, y, w = mg.placeholder("x", (None, 1)), mg.placeholder("y", (None,), "int32"), mg.Variable("w", 1.0)
    h, rows = x * w, np.arange(1.0, 2 * SIZE + 1)

    def value_of(loss, warning, count=2):
        with pytest.warns(RuntimeWarning, match=warning) if warning else nullcontext():
            executor = together({"default": [loss, mg.optim.SGDOptimizer(0).minimize(loss)], "fed": [y]})
            return float(executor.run(feed_dict={x: rows[2 * RANK :][:count, None], y: np.arange(count)})[0])

    for each in (h.reshape(2, -1).sum(1), h[:2], h[np.arange(2), 0]):
        assert_allclose(value_of(mg.square(each).mean(), "taken for the size of a shard"), np.mean(rows**2), 1e-6)
    g = h.reshape(2, 1)
    assert_allclose(value_of(mg.var(g, 0).sum(), None), rows.var(), 1e-6)
    for mixed in (g.max(), (g @ g.T).sum(), mg.einsum("bi,bi->", g, g)):
        value_of(mixed, "works across samples")
    value_of(h.sum() / 2, r"divide by size\(x, 0\)")
    value_of(mg.losses.sparse_softmax_cross_entropy(h @ h.T, y), "counts from 0" if RANK else None)
    count = 1 + (RANK == 0)
    with pytest.raises(mg.ShapeError, match=r"write size\(x, 0\) or -1"):
        value_of(h.reshape(count, 1).sum(), "differs between the ranks", count)


def a_weight_in_the_shape_of_a_shard():
    x, w = mg.placeholder("x", (4, 3)), mg.init.zeros((4, 3))
    by_x, by_w = mg.gradients(mg.square(x + w).sum(), [x, w])
    executor = together([by_x, mg.optim.SGDOptimizer(1.0).apply_gradients([(by_w, w)])])
    assert_allclose(np.asarray(executor.run(feed_dict={x: np.full((4, 3), RANK + 1.0)})[0]), 2 * (RANK + 1), 1e-6)
    assert_allclose(w.value, -SIZE * (SIZE + 1), 1e-6)


def drift():
    executor = classifier()
    feeds, state = feeds_for(executor, batch(RANK)), executor.state_dict()
    executor.run("train", feed_dict=feeds)
    if RANK == 0:
        executor.load_dict(state)
    for _ in range(2):
        with pytest.raises(mg.OptionError, match="differs between the ranks, which would never agree again"):
            executor.run("train", feed_dict=feeds)
    executor.load_dict(state)
    executor.run("train", feed_dict=feeds)

    (w,) = (node for node in executor.topo_order if node.name == "w")
    with mock.patch("minigraph.runtime.parallel.drift.STEPS_BETWEEN_AUDITS", 1):
        w._write()[...] += 1e-12 * RANK  # as by another processor's rounding
        executor.run("train", feed_dict=feeds)
        assert_same_on_all_ranks(executor)
        w._write()[...] += RANK
        with pytest.raises(mg.OptionError, match=r"'w'.*differs between the ranks"):
            executor.run("train", feed_dict=feeds)

    x, scale, v = mg.placeholder("x", (None,)), mg.placeholder("scale", ()), mg.Variable("v", 1.0)
    executor = together([mg.optim.SGDOptimizer().apply_gradients([(scale * mg.gradients((v * x).mean(), [v])[0], v)])])
    with pytest.warns(RuntimeWarning, match=r"'scale'.*differs between the ranks"):
        executor.run(feed_dict={x: [1, RANK], scale: RANK})
    assert_same_on_all_ranks(executor)


def in_pieces():
    with mock.patch("minigraph.runtime.parallel.ranks.PIECE_BYTES", 24):
        follows_one_process(recommender, 1e-9, steps=1)
        executor = classifier()
        executor.run("train", feed_dict=feeds_for(executor, batch(RANK)))
        assert_same_on_all_ranks(executor)


def unreduced():
    """An output for each sample, a gradient by a function of a variable, and one by the input in the same call."""

    def model():
        (x,) = inputs(x=[5])
        w = weights("w", 5, 4)
        bounded = mg.tanh(w)
        by_x, by_w = mg.gradients(mg.sin(x @ bounded), [x, bounded])
        return [mg.losses.mse(by_x, x)], mg.optim.SGDOptimizer(0.1).apply_gradients([(by_w, w)])

    follows_one_process(model, 1e-9)


def unlike_ranks():
    """Each rank declares its own shard's size, and only rank 0 has a log_path."""
    x, w = mg.placeholder("x", (RANK + 2,), "float64"), mg.Variable("w", 0.0, dtype="float64")
    loss = mg.losses.mse(w + x, 2 * x, tag="loss")
    optimizer = mg.optim.SGDOptimizer(0.5)
    train, feeds = optimizer.minimize(loss), {x: np.full(RANK + 2, RANK)}
    executor = together([train], log_path=None if RANK else FOLDER / "log")
    executor.run(feed_dict=feeds)
    mean = np.average(range(SIZE), weights=range(2, SIZE + 2))
    assert_allclose(w.value, mean)

    with pytest.raises(mg.DeviceError, match=r"rank 0 wants to run 'default' for 0 values, rank 1 .* for 1 values"):
        executor.run(eval_node_list=[loss, train] if RANK else [train], feed_dict=feeds)
    optimizer.learning_rate = 0.5 + RANK
    with pytest.raises(mg.OptionError, match=r"learning_rate.*differs between the ranks"):
        executor.run(feed_dict={x: np.ones(RANK + 2)})
    assert_allclose(w.value, mean)


def train_op_outside_the_groups():
    w = mg.Variable("w", RANK + 1.0, dtype="float64")
    loss = w * w
    together([loss]).run(eval_node_list=[mg.optim.SGDOptimizer(0.25).minimize(loss)])
    assert_allclose(w.value, 0.5)


class FailsOnOneRank(mg.Op):
    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        if RANK == 1:
            raise ZeroDivisionError("only here")


def late_failure():
    (x,), w = inputs(x=[]), mg.Variable("w", 1.0, dtype="float64")
    (gradient,) = mg.gradients(mg.losses.mse(w * x, 2 * x), [w])
    executor = together([mg.assign(w, FailsOnOneRank("Fails", [gradient]))])
    with pytest.raises(ZeroDivisionError, match="only here"):
        executor.run(feed_dict={x: [1.0, 2.0]})
    assert w.value == 1


def classifier(**options):
    x, y = inputs(x=[5], y=[])
    logits = x @ weights("w", 5, 4)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y, tag="loss")
    return together({"train": [loss, mg.optim.AdamOptimizer(0.1).minimize(loss)], "test": [logits]}, **options)


def refusals():
    executor = classifier()  # unseeded, so each rank drew its own weights
    assert_same_on_all_ranks(executor)
    good = feeds_for(executor, batch(RANK))
    executor.run("train", feed_dict=good)
    before = executor.state_dict()
    wrong = [(mg.LabelError, good | {"y": good["y"] + 4}), (mg.ShapeError, good | {"x": np.ones((BATCH, 6))})]
    wrong += [(mg.FeedError, {"x": good["x"]}), (mg.ShapeError, good | {"y": good["y"][:3]})]
    for error, bad in wrong:
        with pytest.raises(error):
            executor.run("train", feed_dict=bad if RANK == 1 else good)
        assert all(np.array_equal(value, before[key]) for key, value in executor.state_dict().items())
    if RANK == 1:  # alone
        assert executor.run("test", feed_dict={"x": good["x"]})[0].shape == (BATCH, 4)
    executor.run("train", feed_dict=good)
    assert_same_on_all_ranks(executor)

    (x,) = inputs(x=[5])
    loss = (mg.tanh if RANK == 1 else mg.relu)(x @ weights("w", 5, 4)).sum()
    with pytest.raises(mg.OptionError, match=r"different graphs.*rank 0 has Relu.*rank 1 has Tanh"):
        together([mg.optim.SGDOptimizer().minimize(loss)])


def loader():
    def model():
        data = {name: np.concatenate([batch(0)[name], batch(1)[name][:9]]) for name in "xy"}
        x, y = (
            mg.dataloader_op([mg.Dataloader(data[name], 10, shuffle=True, drop_last=False, dtype="float64")])
            for name in "xy"
        )
        loss = mg.losses.sparse_softmax_cross_entropy(x @ weights("w", 5, 4), y)
        return [loss, x, mg.optim.SGDOptimizer(0.5).minimize(loss)]

    joined, alone = together(model()), mg.Executor(model(), backend="numpy")
    alone.load_dict(joined.state_dict())
    for _ in range(7):  # the last batch of each epoch has one sample
        (got, shard, _), (expected, whole, _) = joined.run(), alone.run()
        assert_allclose(float(got), expected, rtol=1e-9)
        assert_array_equal(np.concatenate(MPI.COMM_WORLD.allgather(np.asarray(shard))), whole)


def files():
    executor = classifier(log_path=FOLDER / f"log{RANK}")
    if (FOLDER / "model").exists():
        executor.load(FOLDER, "model")
    with pytest.raises(mg.CheckpointError):
        executor.load(FOLDER, "absent")
    executor.run("train", feed_dict=feeds_for(executor, batch(RANK)))
    executor.save(FOLDER, f"from{RANK}")
    executor.save(FOLDER, "model")
    assert_same_on_all_ranks(executor)
    if "MINIGRAPH_THREADS" not in os.environ and "OMP_NUM_THREADS" not in os.environ:
        assert mg.get_num_threads() <= max(1, os.cpu_count() // SIZE)


def narrow_rows():
    """Rank r feeds three rows of r + 1. To turn the batch over, the ranks must join their rows."""
    x, w = mg.placeholder("x", (None, 2), "float16"), mg.Variable("w", 1.0)
    loss = (w * (mg.flip(x, 0) * x)).sum()
    together([mg.optim.SGDOptimizer(1.0).minimize(loss)]).run(feed_dict={x: np.full((3, 2), RANK + 1.0)})
    assert w.value == 1 - 6 * sum((rank + 1) * (SIZE - rank) for rank in range(SIZE))


def own_card():
    assert classifier().ctx == mg.gpu(RANK)


def stopping(how):
    executor = classifier()
    for step in range(3):
        if RANK == 1 and step == 1:
            how()
        executor.run("train", feed_dict=feeds_for(executor, batch(step)))


RIGHT = (unreduced, exact, by_hand, unlike_ranks, train_op_outside_the_groups, late_failure, refusals, loader)
RIGHT += (lengths_of_their_own, what_no_shard_reaches, a_weight_in_the_shape_of_a_shard, drift, in_pieces)
RIGHT += (sizes_written_into_the_graph,)
SCENARIOS = {
    "right": lambda: [scenario() for scenario in RIGHT],
    "random": random_models,
    "kernels": lambda: [
        follows_one_process(detector, 1e-9),
        follows_one_process(recurrent, 1e-9, 1),
        refusals(),
        drift(),
    ],
    "files": files,
    "direct": lambda: [by_hand(), narrow_rows(), files()],
    "own_card": own_card,
    "raises": lambda: stopping(lambda: 1 / 0),
    "exits": lambda: stopping(sys.exit),
    "killed": lambda: stopping(lambda: os.kill(os.getpid(), signal.SIGKILL)),
}

if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    SCENARIOS[sys.argv[1]]()
    print(f"rank {RANK} finished")
