"""What is timed: the rows of the table."""

from dataclasses import dataclass, replace

import numpy as np

# Slow rates, so that thousands of steps on one batch do not saturate the model and change the work.
RATES = {"sgd": 1e-2, "slow_sgd": 1e-3, "adam": 1e-5}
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
        layers, stages = ("-".join(map(str, self.sizes[first:])) for first in (1, 4))
        return KINDS[self.kind].size.format(*self.sizes, layers=layers, stages=stages)

    @property
    def label(self) -> str:
        return f"{self.title}, {self.size}"

    @property
    def optimizer(self) -> str | None:
        """None for inference, and for a loss, of which the value and the gradient are timed."""
        return KINDS[self.kind].optimizer

    @property
    def is_inference(self) -> bool:
        return KINDS[self.kind].is_inference

    @property
    def engines(self) -> tuple[str, ...]:
        return ("minigraph", *KINDS[self.kind].peers)


@dataclass(frozen=True)
class Kind:
    title: str
    size: str
    tiny: tuple[int, ...]
    optimizer: str | None = None
    is_inference: bool = False
    peers: tuple[str, ...] = ("torch", "torch-compile", "jax")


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
    "resnet": Kind(
        "ResNet-18, SGD", "{0} × 3 × {1} × {1}, widths {stages}, stride {2}", (4, 7, 2, 1, 4, 6), "slow_sgd"
    ),
    "mobilenet": Kind(
        "MobileNet-style, SGD",
        "{0} × 3 × {1} × {1}, widths {stages}, {2} × {2} filters",
        (4, 12, 3, 2, 4, 3),
        "slow_sgd",
    ),
    "lstm": Kind("LSTM, Adam", "{} steps, batch {}, {} inputs, width {}", (3, 2, 5, 4), "adam"),
    "second_derivative": Kind("Second derivative, Adam", "{layers} with tanh, {} points", (6, 1, 5, 4, 1), "adam"),
    "gpt2": Kind(
        "distilgpt2, one token",
        "a cache of {}, {} blocks, width {}, {} heads, {} symbols",
        (3, 2, 8, 2, 7),
        is_inference=True,
        peers=("torch", "torch-compile"),
    ),
    "minilm": Kind(
        "MiniLM, inference",
        "{} × {} tokens",
        (2, 5),
        is_inference=True,
        peers=("torch", "torch-compile", "onnxruntime"),
    ),
}

LOSSES_AND_SMALL_MODELS = [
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
    Workload("mlp", (128, 784, 256, 256, 10), 1.5),
    Workload("lenet", (128, 28), 2),
    Workload("transformer", (16, 64, 2, 128, 4, 256), 1.4),
]
MAIN = [
    *LOSSES_AND_SMALL_MODELS,
    Workload("transformer", (4, 256, 6, 384, 6, 4096), 1.3),
    Workload("transformer", (1, 2048, 2, 256, 4, 256), 1.25),
    Workload("resnet", (16, 32, 2, 2, 64, 128, 256, 512), 1.4),
    Workload("mobilenet", (16, 64, 3, 2, 32, 24, 32, 64), 2),
    Workload("lstm", (100, 32, 256, 256), 1.5),
    Workload("second_derivative", (1024, 1, 64, 64, 64, 1), 2),
    Workload("gpt2", (100, 6, 768, 12, 50257), 1.2),
    Workload("minilm", (8, 128), 1),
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
    Workload("transformer", (3, 333, 3, 360, 5, 3001)),
    Workload("transformer", (1, 1531, 2, 200, 5, 101)),
    Workload("resnet", (11, 37, 2, 2, 40, 75, 150, 301)),
    Workload("resnet", (7, 83, 3, 2, 24, 56, 100, 200)),
    Workload("mobilenet", (11, 75, 5, 2, 26, 19, 37, 53)),
    Workload("lstm", (77, 19, 45, 203)),
    Workload("second_derivative", (1501, 1, 50, 37, 91, 1)),
    Workload("gpt2", (517, 5, 600, 10, 30011)),
    Workload("minilm", (3, 77)),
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


def matching(words: str, rows: list[Workload]) -> list[Workload]:
    return [row for row in rows if words.lower() in row.label.lower()]


def find(words: str, rows: list[Workload] = MAIN) -> Workload:
    """The one row whose label contains these words."""
    found = matching(words, rows)
    if len(found) != 1:
        labels = "\n  ".join(row.label for row in found or rows)
        raise ValueError(f"{len(found)} rows contain {words!r}. Choose one of:\n  {labels}")
    return found[0]
