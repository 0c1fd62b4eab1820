"""What is timed: the rows of the table, and the arrays that every engine gets for them."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

# Slow rates, so that thousands of steps on one batch do not saturate the model and change the work.
RATES = {"sgd": 1e-2, "adam": 1e-5}
CENTER_RATE = 0.5
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    kind: str  # the name of its function in each engine's file
    sizes: tuple[int, ...]
    target: float | None = None  # the fastest peer's time over ours

    @property
    def title(self) -> str:
        return KINDS[self.kind].title

    @property
    def size(self) -> str:
        return KINDS[self.kind].size.format(*self.sizes, layers="-".join(map(str, self.sizes[1:])))

    @property
    def label(self) -> str:
        return f"{self.title}, {self.size}"

    @property
    def optimizer(self) -> str | None:
        """None for a loss, of which the value and the gradient are timed."""
        return KINDS[self.kind].optimizer


@dataclass(frozen=True)
class Kind:
    title: str
    size: str
    tiny: tuple[int, ...]
    optimizer: str | None = None


KINDS = {
    "sparse_softmax": Kind("Sparse softmax cross entropy", "{} × {}", (4, 11)),
    "dense_softmax": Kind("Dense softmax cross entropy", "{} × {}", (4, 11)),
    "sigmoid_focal": Kind("Sigmoid focal", "{} × ({}·{}) × {} × {}", (2, 2, 3, 4, 5)),
    "bce": Kind("BCE on probabilities", "{} × {}", (4, 11)),
    "bce_with_logits": Kind("BCE with logits", "{} × {}", (4, 11)),
    "masked_bce": Kind("Masked BCE", "{} × {}", (4, 11)),
    "masked_mse": Kind("Masked MSE", "{} × {}", (4, 11)),
    "nll": Kind("NLL", "{} × {}", (4, 11)),
    "center": Kind("Center loss and update", "{} × {}, {} classes", (8, 6, 5)),
    "binary_mlp": Kind("MLP, BCE, SGD", "{layers}, batch {}", (4, 2, 5, 1), "sgd"),
    "mlp": Kind("MLP, Adam", "{layers}, batch {}", (4, 9, 6, 3), "adam"),
    "lenet": Kind("LeNet, SGD", "{1} × {1} pixels, batch {0}", (2, 12), "sgd"),
    "transformer": Kind(
        "Transformer, Adam", "{} × {} tokens, {} blocks, width {}, {} heads, {} symbols", (2, 5, 1, 8, 2, 7), "adam"
    ),
}

MAIN = [
    Workload("sparse_softmax", (32, 1001), 4),
    Workload("sparse_softmax", (1024, 32000), 2),
    Workload("dense_softmax", (4096, 1000), 1),
    Workload("sigmoid_focal", (2, 9, 80, 64, 64), 4),
    Workload("bce", (4096, 1024), 3),
    Workload("bce_with_logits", (4096, 1024), 1),
    Workload("masked_bce", (4096, 1024), 1),
    Workload("masked_mse", (4096, 1024), 2),
    Workload("nll", (4096, 1000), 2),
    Workload("center", (1024, 512, 10575), 2),
    Workload("binary_mlp", (32, 2, 16, 16, 1), 4),
    Workload("mlp", (128, 784, 256, 256, 10), 1.3),
    Workload("lenet", (128, 28), 2),
    Workload("transformer", (16, 64, 2, 128, 4, 256), 1.3),
]

# Odd widths, few classes and many rows, to show whether a gain is general.
OTHER = [
    Workload("sparse_softmax", (200_000, 3)),
    Workload("sparse_softmax", (65536, 10)),
    Workload("sparse_softmax", (8191, 137)),
    Workload("sparse_softmax", (63, 50257)),
    Workload("dense_softmax", (65536, 10)),
    Workload("sigmoid_focal", (3, 3, 5, 75, 101)),
    Workload("sigmoid_focal", (8, 9, 20, 7, 11)),
    Workload("bce", (1_000_003, 1)),
    Workload("bce_with_logits", (30011, 37)),
    Workload("masked_bce", (30011, 37)),
    Workload("masked_mse", (300_007, 3)),
    Workload("nll", (100_003, 7)),
    Workload("center", (16384, 3, 10)),
    Workload("center", (509, 131, 1000)),
    Workload("binary_mlp", (1001, 3, 33, 17, 1)),
    Workload("mlp", (97, 301, 173, 59, 7)),
    Workload("lenet", (37, 32)),
    Workload("transformer", (5, 99, 3, 72, 3, 101)),
]

# For a GPU, whose cache holds most of the arrays above.
LARGE = [
    Workload("sparse_softmax", (2048, 50257)),
    Workload("sigmoid_focal", (4, 9, 80, 128, 128)),
    Workload("bce_with_logits", (16384, 4096)),
    Workload("masked_mse", (16384, 4096)),
]


def tiny(workloads: list[Workload]) -> list[Workload]:
    """One row of each kind, small enough for an emulator."""
    return list(dict.fromkeys(replace(each, sizes=KINDS[each.kind].tiny, target=None) for each in workloads))


@dataclass
class Problem:
    feeds: Arrays  # for a loss, the first is the one that gets a gradient
    state: Arrays = field(default_factory=dict)  # first values of weights or centers
    bytes: int = 0  # the least that a loss must read and write
    flops: int = 0  # in a training step's matrix products and convolutions


def make_problem(workload: Workload) -> Problem:
    """The same arrays in every process."""
    draw = _Draw()
    if workload.optimizer is None:
        return _loss_problem(draw, workload.kind, workload.sizes)
    make = {"binary_mlp": _mlp, "mlp": _mlp, "lenet": _lenet, "transformer": _transformer}[workload.kind]
    return make(draw, *workload.sizes)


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
    flops = 6 * batch * time * (blocks * (12 * width**2 + 2 * time * width) + width * symbols)
    feeds = {"x": draw.labels(symbols, batch, time), "y": draw.labels(symbols, batch, time)}
    return Problem(feeds, state, flops=flops)
