"""From equal weights, whole models follow PyTorch's loss curve in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import minigraph as mg

STEPS, BATCH, CLASSES = 20, 6, 5
TIME, WIDTH, HEADS = 4, 8, 2


def linear(p, name, x):
    return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]


# Each model is made of PyTorch's own modules. `graph` is the same model in minigraph, on copies of their weights.


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.out = nn.Linear(7, 9), nn.Linear(9, 6), nn.Linear(6, CLASSES)

    def sample(self, generator):
        return generator.normal(size=(BATCH, 7)), generator.integers(CLASSES, size=BATCH)

    def forward(self, x):
        return self.out(torch.tanh(self.second(F.relu(self.first(x)))))

    def graph(self, p, x):
        return linear(p, "out", mg.tanh(linear(p, "second", mg.relu(linear(p, "first", x)))))


class CNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(2, 3, 3, padding=1, bias=False), nn.BatchNorm2d(3)
        self.second, self.out = nn.Conv2d(3, 4, 3, stride=2, padding=1), nn.Linear(4, CLASSES)

    def sample(self, generator):
        return generator.normal(size=(BATCH, 2, 6, 6)), generator.integers(CLASSES, size=BATCH)

    def forward(self, x):
        h = F.max_pool2d(F.relu(self.norm(self.first(x))), 2)
        return self.out(F.avg_pool2d(F.relu(self.second(h)), 2).flatten(1))

    def graph(self, p, x):
        h = mg.batch_norm(mg.conv2d(x, p["first.weight"], padding=1), p["norm.weight"], p["norm.bias"])
        h = mg.conv2d(mg.max_pool2d(mg.relu(h), 2), p["second.weight"], stride=2, padding=1)
        return linear(p, "out", mg.avg_pool2d(mg.relu(h + p["second.bias"][:, None, None]), 2).reshape(-1, 4))


class LSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(3, WIDTH, batch_first=True), nn.Linear(WIDTH, CLASSES)

    def sample(self, generator):
        return generator.normal(size=(BATCH, TIME, 3)), generator.integers(CLASSES, size=(BATCH, TIME))

    def forward(self, x):
        return self.out(self.lstm(x)[0])

    def graph(self, p, x):
        h = cell = mg.constant(np.zeros((1, WIDTH)), "float64")
        outputs = []
        for t in range(TIME):
            gates = x[:, t] @ p["lstm.weight_ih_l0"].T + h @ p["lstm.weight_hh_l0"].T
            write, keep, new, show = mg.split(gates + p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"], 4, axis=1)
            cell = mg.sigmoid(keep) * cell + mg.sigmoid(write) * mg.tanh(new)
            h = mg.sigmoid(show) * mg.tanh(cell)
            outputs.append(h)
        return linear(p, "out", mg.stack(outputs, axis=1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.symbols, self.positions = nn.Embedding(CLASSES, WIDTH), nn.Parameter(torch.randn(TIME, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, HEADS, 12, 0.0, "gelu", batch_first=True, norm_first=True)
        self.out = nn.Linear(WIDTH, CLASSES)

    def sample(self, generator):
        x, y = generator.integers(CLASSES, size=(2, BATCH, TIME))
        padding = np.arange(TIME) >= generator.integers(1, TIME + 1, size=(BATCH, 1))
        return x, np.where(padding, -100, y)

    def forward(self, x):
        future = torch.ones(TIME, TIME, dtype=torch.bool).triu(1)
        return self.out(self.block(self.symbols(x) + self.positions, future))

    def graph(self, p, x):
        def norm(name, h):
            return mg.layer_norm(h, p[f"block.{name}.weight"], p[f"block.{name}.bias"])

        h = mg.embedding(p["symbols.weight"], x) + p["positions"]
        qkv = norm("norm1", h) @ p["block.self_attn.in_proj_weight"].T + p["block.self_attn.in_proj_bias"]
        qkv = mg.transpose(qkv.reshape(-1, TIME, 3, HEADS, WIDTH // HEADS), (2, 0, 3, 1, 4))
        seen = mg.transpose(mg.attention(qkv[0], qkv[1], qkv[2], causal=True), (0, 2, 1, 3))
        h = h + linear(p, "block.self_attn.out_proj", seen.reshape(-1, TIME, WIDTH))
        h = h + linear(p, "block.linear2", mg.gelu(linear(p, "block.linear1", norm("norm2", h))))
        return linear(p, "out", h)


OPTIMIZERS = {
    "sgd": (lambda: mg.optim.SGDOptimizer(0.5), lambda weights: torch.optim.SGD(weights, 0.5)),
    "momentum": (lambda: mg.optim.MomentumOptimizer(0.1), lambda weights: torch.optim.SGD(weights, 0.1, 0.9)),
    "adam": (lambda: mg.optim.AdamOptimizer(0.02), lambda weights: torch.optim.Adam(weights, 0.02)),
}


@pytest.mark.parametrize(
    ("kind", "optimizer"), [(MLP, "sgd"), (CNN, "momentum"), (LSTM, "adam"), (Transformer, "adam")]
)
def test_a_model_follows_pytorch(executor, kind, optimizer):
    torch.manual_seed(0)
    model, generator = kind().double(), np.random.default_rng(0)
    first, second, held_out = (model.sample(generator) for _ in range(3))
    make_ours, make_theirs = OPTIMIZERS[optimizer]

    x, y = (mg.placeholder(name, (None, *array.shape[1:]), array.dtype) for name, array in zip("xy", first))
    p = {name: mg.Variable(name, w.detach().numpy().copy(), dtype=np.float64) for name, w in model.named_parameters()}
    loss = mg.losses.sparse_softmax_cross_entropy(model.graph(p, x), y)
    ours, theirs = executor([loss, make_ours().minimize(loss)]), make_theirs(model.parameters())

    def their_loss(inputs, labels):
        return F.cross_entropy(model(torch.tensor(inputs)).reshape(-1, CLASSES), torch.tensor(labels).ravel())

    found, expected = [], []
    for inputs, labels in [first, second] * (STEPS // 2):
        found.append(float(ours.run(feed_dict={x: inputs, y: labels})[0]))
        theirs.zero_grad()
        value = their_loss(inputs, labels)
        value.backward()
        theirs.step()
        expected.append(value.item())
    assert expected[-2] < expected[0] - 0.1, "a flat curve would not test the gradients"
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)

    model.eval()  # batch norm now uses the statistics that it gathered
    afterwards = float(mg.evaluate(loss, dict(zip((x, y), held_out))))
    assert afterwards == pytest.approx(their_loss(*held_out).item(), abs=1e-6)
