"""The arrays that every engine gets for a row, and the least work that the row takes."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from benchmarks import convnets
from benchmarks.workloads import Arrays, Workload

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_BLOCKS, MINILM_WIDTH, MINILM_HEADS, MINILM_SYMBOLS = 6, 384, 12, 30522


@dataclass
class Problem:
    feeds: Arrays  # for a loss, the first is the one that gets a gradient
    state: Arrays = field(default_factory=dict)  # first values of weights or centers
    bytes: int = 0  # the least that a loss must read and write, or that decoding must read
    flops: int = 0  # in a step's matrix products and convolutions, by the direct algorithm
    untrained: Arrays = field(default_factory=dict)  # weights that no step changes
    statistics: Arrays = field(default_factory=dict)  # batch norm's running ones, for engines that do not make them
    file: str = ""  # the ONNX file of a model that is loaded


def make_problem(workload: Workload, only_shapes: bool = False) -> Problem:
    """The same arrays in every process. If only their shapes matter, no time goes into drawing floats."""
    draw = _Zeros() if only_shapes else _Draw()
    if workload.kind not in _MODELS:
        return _loss_problem(draw, workload.kind, workload.sizes)
    return _MODELS[workload.kind](draw, *workload.sizes)


def jacobian_problem(side: int, hidden: int) -> Problem:
    """One input vector, and a network with as many outputs."""
    draw = _Draw()
    return Problem({"x": draw.normal(side)}, draw.dense_layers((side, hidden, side)))


def lstm_problem(steps: int, batch: int, inputs: int, width: int) -> Problem:
    draw = _Draw()
    state = draw.linear("input", inputs, 4 * width) | draw.linear("state", width, 4 * width)
    return Problem({"x": draw.normal(steps, batch, inputs), "y": draw.normal(steps, batch, width)}, state)


class _Draw:
    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)

    def normal(self, *shape: int) -> np.ndarray:
        return self.generator.standard_normal(shape, np.float32)

    def uniform(self, *shape: int) -> np.ndarray:
        return self.generator.random(shape, np.float32)

    def bits(self, *shape: int) -> np.ndarray:
        return self.uniform(*shape).round()

    def labels(self, classes: int, *shape: int) -> np.ndarray:
        return self.generator.integers(classes, size=shape, dtype=np.int32)

    def linear(self, name: str, inputs: int, outputs: int) -> Arrays:
        return {f"{name}.w": self.normal(inputs, outputs) / math.sqrt(inputs), f"{name}.b": self.normal(outputs) / 100}

    def conv(self, name: str, inputs: int, outputs: int) -> Arrays:
        filters = self.normal(outputs, inputs, 5, 5) / math.sqrt(25 * inputs)
        return {f"{name}.w": filters, f"{name}.b": self.normal(outputs) / 100}

    def dense_layers(self, widths: tuple[int, ...]) -> Arrays:
        layers = [self.linear(f"dense{i}", *pair) for i, pair in enumerate(itertools.pairwise(widths))]
        return {name: array for layer in layers for name, array in layer.items()}


class _Zeros(_Draw):
    def normal(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    uniform = normal


def _loss_problem(draw: _Draw, kind: str, sizes: tuple[int, ...]) -> Problem:
    if kind == "center":
        rows, width, classes = sizes
        x, labels = draw.normal(rows, width), draw.labels(classes, rows)
        moved = 2 * x.nbytes + labels.nbytes + 2 * len(np.unique(labels)) * x[0].nbytes
        return Problem({"x": x, "labels": labels}, {"centers": draw.normal(classes, width)}, moved)
    if kind == "nll":  # reads one entry of each row, and writes the whole gradient
        x, labels = np.log(_distributions(draw, *sizes)), draw.labels(sizes[1], sizes[0])
        return Problem({"x": x, "labels": labels}, bytes=x.nbytes + 2 * labels.nbytes)
    if kind == "sigmoid_focal":
        images, anchors, classes, *grid = sizes
        chance = draw.uniform(images, anchors, *grid)
        labels = np.where(chance < 0.05, 1 + draw.labels(classes, *chance.shape), -(chance > 0.95).astype(np.int32))
        positives = np.array([max((labels > 0).sum(), 1)], np.float32)
        feeds = {"x": 2 * draw.normal(images, anchors * classes, *grid) - 2, "labels": labels, "positives": positives}
    elif kind == "sparse_softmax":
        feeds = {"x": draw.normal(*sizes), "labels": draw.labels(sizes[1], sizes[0])}
    elif kind == "dense_softmax":
        feeds = {"x": draw.normal(*sizes), "target": _distributions(draw, *sizes)}
    elif kind == "masked_mse":
        feeds = {"x": draw.normal(*sizes), "target": draw.normal(*sizes)}
    elif kind == "bce_with_logits":
        feeds = {"x": 2 * draw.normal(*sizes), "target": draw.bits(*sizes)}
    else:
        feeds = {"x": 0.01 + 0.98 * draw.uniform(*sizes), "target": draw.bits(*sizes)}
    if kind.startswith("masked"):
        feeds["mask"] = draw.uniform(*sizes) < 0.7
    return Problem(feeds, bytes=sum(array.nbytes for array in feeds.values()) + feeds["x"].nbytes)


def _distributions(draw: _Draw, rows: int, classes: int) -> np.ndarray:
    weights = 0.01 + draw.uniform(rows, classes)
    return weights / weights.sum(1, keepdims=True)


# A product costs 2 operations a term, and is done three times: forward, and backward for each operand.
# The first layer's input needs no gradient.


def _mlp(draw: _Draw, batch: int, *widths: int) -> Problem:
    y = draw.bits(batch, 1) if widths[-1] == 1 else draw.labels(widths[-1], batch)
    terms = [a * b for a, b in itertools.pairwise(widths)]
    flops = batch * (6 * sum(terms) - 2 * terms[0])
    return Problem({"x": draw.normal(batch, widths[0]), "y": y}, draw.dense_layers(widths), flops=flops)


def _lenet(draw: _Draw, batch: int, side: int) -> Problem:
    second_side = side // 2 - 4  # only the first convolution is padded
    widths = (16 * (second_side // 2) ** 2, 120, 84, 10)
    state = draw.conv("conv0", 1, 6) | draw.conv("conv1", 6, 16) | draw.dense_layers(widths)
    later_terms = state["conv1.w"].size * second_side**2 + sum(a * b for a, b in itertools.pairwise(widths))
    flops = batch * (4 * state["conv0.w"].size * side**2 + 6 * later_terms)
    return Problem({"x": draw.normal(batch, 1, side, side), "y": draw.labels(10, batch)}, state, flops=flops)


def _transformer(draw: _Draw, batch: int, time: int, blocks: int, width: int, heads: int, symbols: int) -> Problem:
    def norm(name: str) -> Arrays:
        return {f"{name}.w": np.ones(width, np.float32), f"{name}.b": np.zeros(width, np.float32)}

    state = {"symbols": draw.normal(symbols, width), "positions": draw.normal(time, width)}
    for i in range(blocks):
        state |= norm(f"{i}.norm0") | draw.linear(f"{i}.qkv", width, 3 * width) | draw.linear(f"{i}.mix", width, width)
        state |= norm(f"{i}.norm1") | draw.linear(f"{i}.up", width, 4 * width)
        state |= draw.linear(f"{i}.down", 4 * width, width)
        # A bias on the keys has no effect, so Adam would move it by rounding noise, differently in each engine.
        del state[f"{i}.qkv.b"]
    state |= norm("norm") | draw.linear("out", width, symbols)
    attention = (time + 1) * width  # two products, with the half of the keys that a query may see
    flops = 6 * batch * time * (blocks * (12 * width**2 + attention) + width * symbols)
    feeds = {"x": draw.labels(symbols, batch, time), "y": draw.labels(symbols, batch, time)}
    return Problem(feeds, state, flops=flops)


def _convnet(draw: _Draw, batch: int, side: int, blocks: list[convnets.Block]) -> Problem:
    problem = Problem({"x": draw.normal(batch, 3, side, side), "y": draw.labels(10, batch)})

    def add(layers: tuple[convnets.Conv, ...], side: int) -> int:
        for conv in layers:
            filters = draw.normal(conv.outputs, conv.inputs // conv.groups, conv.side, conv.side)
            problem.state[f"{conv.name}.w"] = filters * math.sqrt(2 / filters[0].size)
            problem.state[f"{conv.name}.scale"] = 0.5 + draw.uniform(conv.outputs)
            # The next batch norm would cancel this shift, so its gradient would be rounding noise.
            holder = problem.untrained if conv.name.endswith("project") else problem.state
            holder[f"{conv.name}.b"] = draw.normal(conv.outputs) / 4
            problem.statistics[f"{conv.name}.mean"] = np.zeros(conv.outputs, np.float32)
            problem.statistics[f"{conv.name}.variance"] = np.ones(conv.outputs, np.float32)
            side = math.ceil(side / conv.stride)
            problem.flops += (4 if conv.name == "stem" else 6) * batch * side**2 * filters.size
        return side

    for block in blocks:
        add(block.shortcut or (), side)
        side = add(block.layers, side)
    problem.state |= draw.dense_layers((blocks[-1].layers[-1].outputs, 10))
    problem.flops += 6 * batch * problem.state["dense0.w"].size
    return problem


def _resnet(draw: _Draw, batch: int, side: int, *plan: int) -> Problem:
    return _convnet(draw, batch, side, convnets.resnet(*plan))


def _mobilenet(draw: _Draw, batch: int, side: int, *plan: int) -> Problem:
    return _convnet(draw, batch, side, convnets.mobilenet(*plan))


def _lstm(draw: _Draw, steps: int, batch: int, inputs: int, width: int) -> Problem:
    """The weights have the layout and the order of gates of `torch.nn.LSTM` and `mg.layers.LSTM`."""
    shapes = {"input.w": (4 * width, inputs), "state.w": (4 * width, width)}
    shapes |= {"input.b": (4 * width,), "state.b": (4 * width,)}
    state = {name: (2 * draw.uniform(*shape) - 1) / math.sqrt(width) for name, shape in shapes.items()}
    flops = steps * batch * (4 * state["input.w"].size + 6 * state["state.w"].size)
    return Problem({"x": draw.normal(steps, batch, inputs), "y": draw.normal(steps, batch, width)}, state, flops=flops)


def _second_derivative(draw: _Draw, points: int, *widths: int) -> Problem:
    """Learn u from u'' + u = y. The least that each layer carries is u, u' and u''."""
    x = 4 * draw.uniform(points, 1) - 2
    flops = 3 * 6 * points * sum(a * b for a, b in itertools.pairwise(widths))
    return Problem({"x": x, "y": np.sin(3 * x) + 1}, draw.dense_layers(widths), flops=flops)


def _gpt2(draw: _Draw, time: int, blocks: int, width: int, heads: int, symbols: int) -> Problem:
    """Random weights of GPT-2's shapes. Each is read once for a token, so memory sets the limit."""
    state = _transformer(draw, 1, 1024, blocks, width, heads, 1).state
    del state["out.w"], state["out.b"]  # the table of symbols serves for both
    state["symbols"] = draw.normal(symbols, width)
    state |= {f"{i}.qkv.b": draw.normal(3 * width) / 100 for i in range(blocks)}
    cache = draw.normal(blocks, 2, 1, heads, time, width // heads)  # keys, then values
    read = cache.nbytes + sum(array.nbytes for name, array in state.items() if name != "positions")
    return Problem({"token": draw.labels(symbols, 1), "cache": cache}, state, bytes=read)


def _minilm(draw: _Draw, batch: int, time: int) -> Problem:
    """The first text fills its row, and the others are padded."""
    from huggingface_hub import hf_hub_download

    ids = draw.labels(MINILM_SYMBOLS, batch, time).astype(np.int64)
    mask = np.arange(time) < np.linspace(time, time // 2, batch)[:, None]
    feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
    flops = 2 * batch * time * MINILM_BLOCKS * (12 * MINILM_WIDTH**2 + 2 * time * MINILM_WIDTH)
    return Problem(feeds, flops=flops, file=hf_hub_download(MINILM, "onnx/model.onnx"))


_MODELS = {
    "binary_mlp": _mlp,
    "mlp": _mlp,
    "lenet": _lenet,
    "transformer": _transformer,
    "resnet": _resnet,
    "mobilenet": _mobilenet,
    "lstm": _lstm,
    "second_derivative": _second_derivative,
    "gpt2": _gpt2,
    "minilm": _minilm,
}
