"""Scenarios for every rank of an mpiexec job: `python -m tests.runtime.parallel.job NAME [numpy|compiled|gpu]`."""

import os
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.runtime.parallel.joined import JoinedGraph
from tests.runtime.parallel.fuzz import hunt

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
BACKEND = sys.argv[2] if len(sys.argv) > 2 else "numpy"
WHERE = {"ctx": mg.gpu(0)} if BACKEND.startswith("gpu") else {"backend": BACKEND}
STRATEGY = mg.dist.DataParallel(cuda_aware=BACKEND == "gpu-direct")
FOLDER = Path(os.environ["JOB_FOLDER"])
BATCH = 12


def together(nodes, **options):
    return mg.Executor(nodes, dist_strategy=STRATEGY, **WHERE, **options)


def weights(name, *shape, dtype="float64"):
    return mg.init.random_normal(shape, stddev=0.4, name=name, dtype=dtype)


def inputs(dtype="float64", **shapes):
    return [mg.placeholder(name, (None, *shape), dtype) for name, shape in shapes.items()]


def batch(step):
    random = np.random.default_rng(step)
    labels = random.integers(4, size=BATCH)
    mask = random.random((BATCH, 4)) < 0.7
    mask[:3] &= step % 2 == 0  # in odd steps, the first shard is wholly masked
    return {
        "x": random.normal(size=(BATCH, 5)),
        "y": labels,
        "ignored": np.where(random.random(BATCH) < 0.3, -100, labels),
        "t": np.where(mask, random.random((BATCH, 4)), np.nan),
        "mask": mask,
        "image": random.normal(size=(BATCH, 2, 4, 4)),
        "anchors": random.integers(-1, 3, size=(BATCH, 1, 4, 4)),
        "ids": random.integers(9, size=(BATCH, 3)),
    }


def all_losses(dtype="float64"):
    x, y, ignored, t, mask = inputs(dtype, x=[5], y=[], ignored=[], t=[4], mask=[4])
    z = mg.tanh(x @ weights("w", 5, 4, dtype=dtype)) + weights("b", 4, dtype=dtype)
    centers, rows = weights("centers", 4, 4, dtype=dtype), mask[:, 0] * mask.min(1)
    losses = mg.losses
    parts = [
        losses.mse(z, t, mask=mask),
        losses.huber(z, t, mask=mask, reduction="sum"),
        losses.l1(z, t, mask=mask, divisor=7),
        losses.binary_cross_entropy(mg.sigmoid(z), t, mask=mask, divisor="all"),
        losses.binary_focal(z, t, mask=mask, divisor=mask.sum()),
        losses.sparse_softmax_cross_entropy(z, ignored, weight=[1, 2, 3, 4], label_smoothing=0.1),
        losses.nll(mg.log_softmax(z), ignored, divisor="count"),
        losses.softmax_cross_entropy(z, t, mask=rows),
        losses.kl_div(mg.log_softmax(z), t, mask=rows),
        losses.softmax_focal(z, y),
        losses.center(z, y, centers) + losses.center(2 * z, y, centers),
    ]
    loss = mg.sqrt(1 + sum(parts)) + losses.mse(weights("unfed", 3, dtype=dtype), np.ones(3), reduction="sum")
    return [loss, *parts], mg.optim.AdamOptimizer(0.05, l2reg=0.01).minimize(loss)


def detector():
    image, anchors = inputs(image=[2, 4, 4], anchors=[1, 4, 4])
    h = mg.conv2d(image, weights("w", 3, 2, 3, 3), padding=1)
    h = mg.dropout(mg.tanh(mg.batch_norm(h, weights("scale", 3), weights("bias", 3))), 0.3)
    logits = mg.conv2d(h, weights("v", 2, 3, 1, 1))
    counted = mg.losses.sigmoid_focal(logits, anchors, None, num_classes=2)
    loss = counted + mg.losses.sigmoid_focal(logits, anchors, (anchors > 1).sum(), num_classes=2, gamma=1)
    variables = [x for x in mg.Executor([loss], backend="numpy", seed=1).topo_order if getattr(x, "trainable", False)]
    clipped = mg.optim.clip_by_global_norm(mg.gradients(loss, variables), 0.1)
    return [loss], mg.optim.MomentumOptimizer(0.1).apply_gradients(zip(clipped, variables))


def recommender():
    ids, y = inputs(ids=[3], y=[])
    table = weights("table", 9, 4)
    logits = mg.embedding(table, ids, sparse=True).sum(1) + mg.embedding(table, y, sparse=True)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
    return [loss], mg.optim.AdamOptimizer(0.1).minimize(loss)


def chain_rule_in_two_parts():
    x, y = inputs(x=[5], y=[])
    w = weights("w", 5, 4)
    logits = x @ w
    by_logits = mg.losses.sparse_softmax_cross_entropy(logits, y, is_grad=True)
    (by_w,) = mg.gradients(logits, [w], insert_grad=by_logits)
    return [by_w[0, 0]], mg.optim.SGDOptimizer(0.5).apply_gradients([(by_w, w)])


def recurrent():
    """A loop over time, with all that crosses ranks inside it."""
    ids, y = inputs(ids=[3], y=[])
    table, w, scale, bias = weights("table", 9, 4), weights("w", 4, 4), weights("scale", 4), weights("bias", 4)

    def step(h, column):
        h = mg.dropout(mg.tanh(mg.batch_norm(h @ w + mg.embedding(table, column, sparse=True), scale, bias)), 0.3)
        return h, mg.losses.sparse_softmax_cross_entropy(h, y)

    h, losses = mg.scan(step, mg.broadcast_to(bias, (mg.size(y, 0), 4)), ids.T)
    last = mg.cond(losses[0] > 0, lambda: mg.losses.mse(h, 0 * h), lambda: mg.losses.l1(h, 0 * h))
    return [losses.sum(), last], mg.optim.AdamOptimizer(0.05).minimize(losses.sum() + last)


def by_sample():
    """Loops over the samples, of which one takes a number of steps that differs between the ranks."""
    x, y = inputs(x=[5], y=[])
    w, v = weights("w", 5, 4), weights("v", 4, 4)

    def logits(row, label):
        h = mg.dropout(mg.tanh(row @ w), 0.3)
        return mg.while_loop(lambda s: s[1] < 7 * label, lambda s: (s[0] + 0.1 * mg.sin(s[0] @ v), s[1] + 1), (h, 0))[0]

    loss = mg.losses.sparse_softmax_cross_entropy(mg.recompute(mg.tanh)(mg.vmap(logits)(x, y)), y)
    return [loss], mg.optim.AdamOptimizer(0.05).minimize(loss)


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
    for model in (all_losses, detector, recommender, chain_rule_in_two_parts, recurrent, by_sample):
        follows_one_process(model, 1e-9)
    follows_one_process(lambda: all_losses("float32"), 2e-5)


def exact_without_a_joined_batch():
    with mock.patch.object(JoinedGraph, "of", return_value=None):
        for model in (all_losses, detector, recommender, recurrent, by_sample):
            follows_one_process(model, 1e-9)


def random_models():
    assert hunt(range(SIZE * 8, SIZE * 8 + 8), WHERE)["exact"] >= 6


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

    over_time = (w * (x + RANK)).T.mean(0)  # whose first axis varies, but is not the batch
    got, _ = together([over_time, mg.optim.SGDOptimizer(0).minimize(over_time)]).run(feed_dict=feeds)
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
SCENARIOS = {
    "right": lambda: [scenario() for scenario in RIGHT],
    "random": lambda: [random_models(), SIZE == 2 and exact_without_a_joined_batch()],
    "kernels": lambda: [
        follows_one_process(detector, 1e-9),
        follows_one_process(recurrent, 1e-9, 1),
        refusals(),
        drift(),
    ],
    "files": files,
    "own_card": own_card,
    "raises": lambda: stopping(lambda: 1 / 0),
    "exits": lambda: stopping(sys.exit),
    "killed": lambda: stopping(lambda: os.kill(os.getpid(), signal.SIGKILL)),
}

if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    SCENARIOS[sys.argv[1]]()
    print(f"rank {RANK} finished")
