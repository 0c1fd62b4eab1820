"""Layers, against PyTorch with the same weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minigraph as mg
from minigraph import init, layers


def tensors(*variables):
    return [torch.tensor(variable.value) for variable in variables]


def test_layers_match_torch(executor):
    rng = np.random.default_rng(0)
    feeds = {mg.Variable("x"): rng.normal(size=shape).astype(np.float32) for shape in [(3, 4), (2, 2, 5, 4)]}
    feeds |= {mg.Variable("t"): rng.dirichlet(np.ones(4), 3).astype(np.float32), mg.Variable("y"): [2, -1, 0]}
    (x, images, t, y), (X, IMAGES, T, Y) = feeds, map(torch.tensor, feeds.values())
    linear = layers.Linear(4, 5, activation="relu")
    turned = layers.Linear(4, 5, bias=False, activation=mg.tanh_op, weight_transpose=True)
    conv, table = layers.Conv2d(2, 3, (3, 2), stride=2, padding=1), layers.Embedding(4, 2)
    batch_norm, layer_norm = layers.BatchNorm(2), layers.LayerNorm(4, eps=0.1)
    batch_parameters, layer_parameters = ((norm.scale_var, norm.bias_var) for norm in (batch_norm, layer_norm))
    for variable in (linear.bias_var, conv.bias_var, *batch_parameters, *layer_parameters):
        variable.assign(rng.normal(size=variable.shape))
    both = [layers.Identity(), layers.Relu()]
    pairs = [
        (linear(x), (X @ tensors(linear.weight_var)[0] + tensors(linear.bias_var)[0]).relu()),
        (turned(x), F.linear(X, *tensors(turned.weight_var)).tanh()),
        (conv(images), F.conv2d(IMAGES, *tensors(conv.weight_var, conv.bias_var), 2, 1)),
        (table(y + 1), F.embedding(Y + 1, *tensors(table.embedding_table))),
        (batch_norm(images), F.batch_norm(IMAGES, None, None, *tensors(*batch_parameters), training=True)),
        (layer_norm(x), F.layer_norm(X, (4,), *tensors(*layer_parameters), eps=0.1)),
        (layers.MaxPool2d(3, 2, 1)(images), F.max_pool2d(IMAGES, 3, 2, 1)),
        (layers.AvgPool2d(2, 1)(images), F.avg_pool2d(IMAGES, 2, 1)),
        (layers.Sequence(layers.Reshape([-1, 6]), layers.Slice([1, 2], [-1, 3]))(x), X.reshape(2, 6)[1:, 2:5]),
        (layers.Concatenate(1)(x, t), torch.cat([X, T], 1)),
        (layers.Concatenate(0)([x, t]), torch.cat([X, T])),
        (layers.ConcatenateLayers(both, axis=1)(x), torch.cat([X, X.relu()], 1)),
        (layers.SumLayers(both)(x), X + X.relu()),
        (layers.DropOut(0)(x), X),
        (layers.DropOut(1)(x), 0 * X),
        (layers.MSELoss()(x, t), (X - T).square().mean(0)),
        (layers.MAELoss("sum")(x, t), (X - T).abs().sum(0)),
        (layers.BCELoss(None)(mg.sigmoid(x), t), F.binary_cross_entropy(X.sigmoid(), T, reduction="none")),
        (layers.BCEWithLogitsLoss()(x, t), F.binary_cross_entropy_with_logits(X, T, reduction="none").mean(0)),
        (layers.SoftmaxCrossEntropyLoss()(x, y), F.cross_entropy(X, Y, ignore_index=-1, reduction="sum")[None] / 3),
        (layers.SoftmaxCrossEntropyLoss("sum", sparse=False)(x, t), F.cross_entropy(X, T, reduction="sum")[None]),
    ]
    results = executor([node for node, _ in pairs]).run(feed_dict=feeds, inference=False)
    for row, (result, (_, expected)) in enumerate(zip(results, pairs)):
        assert result.shape == expected.shape, row
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5, atol=1e-6, err_msg=str(row))


def test_a_layer_owns_its_variables_and_can_tie_them():
    table = layers.Embedding(5, 3)
    hidden, head = layers.Linear(3, 3, name="h"), layers.Linear(3, 5, table.embedding_table, weight_transpose=True)
    executor = mg.Executor([head(hidden(hidden(table(mg.Variable("ids")))))], backend="numpy")
    assert list(executor.state_dict()) == ["embedding", "h_weight", "h_bias", "linear_bias"]


@pytest.mark.parametrize("transposed", [False, True])
def test_fan_in_is_the_number_of_inputs_however_the_weight_is_stored(transposed):
    weight = layers.Linear(200, 20, init.GenHeNormal(), weight_transpose=transposed).weight_var.value
    assert weight.shape == ((20, 200) if transposed else (200, 20))
    assert weight.std() == pytest.approx(0.1, rel=0.1)


def test_an_embedding_is_sparse(executor):
    table = layers.Embedding(3, 1, init.GenOnes())
    executor([mg.optim.SGDOptimizer(0.25, l2reg=1).minimize(table([1]))]).run()
    assert table.embedding_table.value.tolist() == [[1], [0.5], [1]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Linear(0, 3), "in_features"),
        (lambda: layers.Linear(2, 3, activation="swish"), "activation must be one of"),
        (lambda: layers.Linear(2, 3, initializer="xavier"), "initializer must be"),
        (lambda: layers.Linear(2, 3, init.zeros((3, 2))), r"shape \(2, 3\)"),
        (lambda: layers.Conv2d(1, 1, (3, 3, 3)), "kernel_size"),
        (lambda: layers.DropOut(2), "p must be"),
        (lambda: layers.Sequence(layers.Relu), "expected a layer"),
        (lambda: layers.SumLayers([])(1), "at least one layer"),
        (lambda: layers.MSELoss("avg"), "reduction"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mg.OptionError, match=message):
        mistake()
