"""Whole models, exported after training."""

import re

import numpy as np
import onnx
import pytest

import minigraph as mg
from minigraph import hetu
from tests.onnx.helpers import assert_matches, exported, operators, run, weight


def dense(random, x, name, outputs):
    with mg.scope(name):
        return x @ weight(random, "w", x.shape[-1], outputs) + weight(random, "b", outputs)


def mlp(random):
    x = mg.placeholder("x", (None, 784))
    hidden = mg.dropout(mg.relu(dense(random, x, "first", 32)), 0.5)
    return (
        x,
        dense(random, mg.leaky_relu(dense(random, hidden, "second", 16)), "last", 10),
        lambda n: random.normal(size=(n, 784)),
    )


def lenet(random):
    x = mg.placeholder("x", (None, 1, 28, 28))
    y = mg.batch_norm(
        mg.conv2d(x, weight(random, "c1", 6, 1, 5, 5), padding=2),
        weight(random, "scale", 6),
        weight(random, "shift", 6),
    )
    y = mg.conv2d(mg.max_pool2d(mg.relu(y), 2), weight(random, "c2", 16, 6, 5, 5)) + weight(random, "bias", 16, 1, 1)
    y = mg.avg_pool2d(mg.relu(y), 2).reshape(-1, 400)
    logits = dense(random, mg.tanh(dense(random, mg.tanh(dense(random, y, "f1", 120)), "f2", 84)), "f3", 10)
    return x, logits, lambda n: random.normal(size=(n, 1, 28, 28))


def transformer(random):
    """Its length is free too: a batch of n has n + 3 tokens in each row."""
    ids = mg.placeholder("ids", (None, None), "int32")
    batch, time = mg.size(ids, 0), mg.size(ids, 1)
    x = mg.embedding(weight(random, "tokens", 10, 16), ids)
    x = x + mg.embedding(weight(random, "positions", 12, 16), mg.cumsum(mg.ones_like(ids), 1) - 1)

    def normalized(x):
        return mg.layer_norm(x, weight(random, "scale", 16), weight(random, "shift", 16))

    for _ in range(2):
        with mg.scope("block"):
            parts = mg.split(dense(random, normalized(x), "qkv", 48), 3, -1)
            heads = [mg.transpose(part.reshape(batch, time, 2, 8), (0, 2, 1, 3)) for part in parts]
            mixed = mg.transpose(mg.attention(*heads, causal=True), (0, 2, 1, 3)).reshape(batch, time, 16)
            x = x + mg.dropout(dense(random, mixed, "out", 16), 0.1)
            x = x + dense(random, mg.gelu(dense(random, normalized(x), "up", 32)), "down", 16)
    return ids, dense(random, normalized(x), "head", 10), lambda n: random.integers(10, size=(n, n + 3))


@pytest.mark.parametrize(
    ("model", "idioms"),
    [
        (mlp, {"MatMul", "Relu", "LeakyRelu"}),
        (lenet, {"Conv", "BatchNormalization", "MaxPool", "AveragePool"}),
        (transformer, {"Gather", "LayerNormalization", "Softmax", "Gelu"}),
    ],
)
def test_model_after_training(model, idioms, path, random):
    x, logits, draw = model(random)
    example = {x: draw(4)}
    before = mg.evaluate(logits, example)
    train = mg.optim.AdamOptimizer(0.01).minimize(mg.square(logits - 1).mean())
    mg.Executor([train], backend="numpy").run(feed_dict=example)
    outputs = [logits, mg.softmax(logits)]
    session = exported(outputs, path)
    assert np.abs(run(session, example)[0] - before).max() > 0.01
    for batch in (1, 7):
        assert_matches(session, outputs, {x: draw(batch)})
    assert idioms <= set(operators(path))
    assert not any(re.search("dropout|adam", each.name, re.I) for each in onnx.load(path).graph.initializer)


def test_hetu_spellings(path, random):
    x, labels = mg.Variable("x"), mg.Variable("labels")
    rows = hetu.array_reshape_op(x, (-1, 12))
    p = hetu.softmax_op(hetu.linear_op(rows, weight(random, "w", 3, 12), weight(random, "b", 3), trans_B=True))
    outputs = [
        hetu.reduce_mean_op(hetu.crossentropy_sparse_op(p, labels), [0]),
        hetu.crossentropy_op(p, hetu.one_hot_op(labels, 3)),
        hetu.nll_loss_op(hetu.log_op(p), labels, 3),
        hetu.reduce_sum_op(x, [0, 2], [False, True]),
        hetu.slice_op(x, (1, 0, 1), (-1, 2, 2)),
        hetu.pad_op(x, [[1, 2]], constant_values=3),
        hetu.broadcastto_op(weight(random, "row", 4), x),
        hetu.broadcast_shape_op(p, (-1, 2, 3), [1]),
        hetu.broadcast_shape_op(p, (2, -1, 3)),
        hetu.batch_matmul_op(x, x, trans_A=True),
        hetu.sum_op([hetu.dropout_op(x, 0.5)]),
    ]

    def feeds(batch):
        return {x: random.normal(size=(batch, 3, 4)), labels: random.integers(3, size=batch)}

    session = exported(outputs, path, feeds(4))
    for batch in (2, 5):
        assert_matches(session, outputs, feeds(batch))


def test_gradients_at_fixed_sizes(path, random):
    x, w = mg.placeholder("x", (3, 4)), weight(random, "w", 4, 2)
    y = mg.gelu(mg.batch_norm(x @ w, weight(random, "scale", 2), weight(random, "shift", 2)))
    outputs = mg.gradients(y.sum(), [x, w])
    assert_matches(exported(outputs, path), outputs, {x: random.normal(size=(3, 4))})


def test_a_data_loader_becomes_an_input(path):
    x = mg.data.dataloader_op([mg.data.Dataloader(np.ones((6, 3), "float32"), 2, "train")])
    (got,) = exported(2 * x, path).run(None, {"dataloader": np.full((5, 3), 4, "float32")})
    np.testing.assert_array_equal(got, np.full((5, 3), 8))
