"""Whole models: from PyTorch, from our own export, and from the hub. What is loaded is an ordinary graph."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import minigraph as mg
from tests.onnx.reading.helpers import arrays, by_onnxruntime, check, write
from tests.op_table import ROWS


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 6, batch_first=True, bidirectional=True), nn.Linear(12, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.places, self.norm, self.qkv = nn.Embedding(16, 8), nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, x):
        batch, time, width = x.shape
        x = x + self.places(torch.arange(time)).expand(batch, -1, -1)
        q, k, v = (each.view(batch, time, 2, -1).transpose(1, 2) for each in self.qkv(self.norm(x)).split(width, 2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + functional.gelu(mixed.transpose(1, 2).reshape(batch, time, width))


def convolutional():
    layers = [nn.Conv2d(3, 4, 3, padding=1), nn.ReLU6(), nn.BatchNorm2d(4), nn.MaxPool2d(2, ceil_mode=True)]
    layers += [nn.Conv2d(4, 4, 3, 2, 1, groups=2), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(4, 3))


SEQUENCES, IMAGES = [(2, 5, 8), (1, 1, 8), (3, 9, 8)], [(2, 3, 12, 12), (1, 3, 9, 14)]
TORCH = {"cnn": (convolutional, IMAGES), "lstm": (Recurrent, SEQUENCES), "transformer": (Transformer, SEQUENCES)}


def from_torch(name, path):
    build, shapes = TORCH[name]
    torch.manual_seed(0)
    module = build().eval()
    for each in module.state_dict().values():  # the exporter would merge those that are equal
        each += torch.rand(each.shape) / 10 if each.is_floating_point() else 0
    free = {"x": {axis: f"size{axis}" for axis, size in enumerate(shapes[0]) if size != shapes[1][axis]}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.ones(shapes[0]),), path, dynamo=False, input_names=["x"], dynamic_axes=free)
    return module, arrays(*shapes)


@pytest.mark.parametrize("name", TORCH)
def test_a_torch_model_has_torchs_values_and_gradients(name, path):
    module, cases = from_torch(name, path)
    model = check(path, *cases)
    (y,), x = model.outputs.values(), cases[0]["x"]
    slopes = mg.evaluate(mg.gradients(mg.sum(y**2), mg.variables(y, trainable=True)), {"x": x})
    module(torch.tensor(x)).square().sum().backward()
    # The exporter transposes and joins weights, which keeps the set of numbers.
    expected = np.concatenate([each.grad.numpy().ravel() for each in module.parameters()])
    np.testing.assert_allclose(np.sort(np.concatenate(slopes, axis=None)), np.sort(expected), 1e-4, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", TORCH)
def test_a_torch_model_on_each_backend(name, path, executor):
    check(path, *from_torch(name, path)[1], executor=executor)


@pytest.mark.parametrize("name", TORCH)
def test_fine_tuned_exported_and_loaded_again(name, path):
    _, cases = from_torch(name, path)
    model = mg.onnx.load(path)
    (y,) = model.outputs.values()
    loss = mg.mean(y**2)
    executor = mg.Executor([loss, mg.optim.SGDOptimizer(0.05).minimize(loss)], backend="numpy")
    losses = [float(executor.run(feed_dict=cases[0])[0]) for _ in range(3)]
    assert losses[2] < losses[1] < losses[0]
    mg.onnx.export(model.outputs, path)
    np.testing.assert_allclose(by_onnxruntime(path, cases[1])[0], mg.evaluate(y, cases[1]), atol=1e-5)
    assert check(path, *cases).variables.keys() == model.variables.keys()


def test_it_is_drawn_explained_copied_and_saved(path, tmp_path):
    write(path, 'g (float x) => (float y) { ["/block/Mul"] h = Mul(x, gain)  y = Tanh(h) }', gain=0.5)
    model = mg.onnx.load(path)
    y, gain = model.outputs["y"], model.variables["gain"]
    assert y.inputs[0].full_name == "block/multiply"
    mg.viz.export(y, tmp_path / "graph.dot")
    assert "gain" in (tmp_path / "graph.dot").read_text(encoding="utf-8")
    assert f"{2 / np.cosh(1) ** 2:.4g}" in str(mg.explain(y, [gain], {"x": 2}))
    mg.save_graph(tmp_path / "graph.safetensors", model.outputs)
    for other in (copy.deepcopy(model), mg.load_graph(tmp_path / "graph.safetensors")):
        assert mg.evaluate(other.outputs["y"], {other.inputs["x"]: 2}) == pytest.approx(np.tanh(1))


@pytest.mark.parametrize("every", [10, pytest.param(1, marks=pytest.mark.slow)])
def test_the_op_table_comes_back_from_our_export(every, path):
    rows, compared = [row for row in ROWS if "_shift" not in row.name][::every], 0  # shifts are exported in uint64
    for row in rows:
        built = row.build(shapes="batch")
        try:
            mg.onnx.export(built.output, path)
        except mg.OptionError:
            continue  # the tests of export say which
        model = mg.onnx.load(path)
        feeds = {model.inputs[x.full_name]: value for x, value in built.feeds.items() if x.full_name in model.inputs}
        (got,), expected = mg.evaluate(list(model.outputs.values()), feeds), mg.evaluate(built.output, built.feeds)
        np.testing.assert_allclose(got, expected, 1e-5, 1e-5, err_msg=row.name, strict=True)
        assert len(model.variables) <= len(mg.variables(built.output)), row.name  # no constant has become one
        compared += 1
    assert compared > 0.8 * len(rows)


@pytest.mark.slow
def test_minilm(executor, random):
    """It downloads 90 MB."""
    from huggingface_hub import hf_hub_download

    def case(batch, length):
        mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
        ids, types = (random.integers(0, count, (batch, length)) for count in (30522, 2))
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": types}

    cases = [case(*sizes) for sizes in [(1, 1), (1, 7), (3, 16), (8, 33), (2, 128), (1, 512)]]
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = check(path, *cases, executor=executor, tolerance=1e-4)
    assert sum(x.size for x in model.variables.values() if x.trainable) == 22_565_376
