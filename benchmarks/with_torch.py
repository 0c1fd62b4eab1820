"""Each workload in PyTorch, eager or compiled, with its own fused losses and optimizers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import convnets
from benchmarks.problems import Problem
from benchmarks.workloads import CENTER_RATE, FOCAL_ALPHA, FOCAL_GAMMA, RATES, Arrays, Workload

Tensors = dict[str, Tensor]


def sigmoid_focal(x: Tensor, labels: Tensor, positives: Tensor) -> Tensor:
    x, labels = x.unflatten(1, (labels.shape[1], -1)), labels[:, :, None]
    own = labels == torch.arange(1, x.shape[2] + 1, device=x.device)[:, None, None]
    wrong = torch.where(own, -x, x)  # the logit of the wrong answer
    weight = torch.where(own, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * (labels >= 0)
    return (weight * torch.sigmoid(wrong) ** FOCAL_GAMMA * F.softplus(wrong)).sum() / positives[0].clamp(min=1)


def masked_bce(x: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    weight = mask.float()
    return F.binary_cross_entropy(x, target, weight, reduction="sum") / weight.sum()


def masked_mse(x: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, x - target, 0).square().sum() / mask.count_nonzero()


def center_step(x: Tensor, labels: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """The update needs the offsets anyway, so the gradient is written out."""
    offset = x - centers.index_select(0, labels)
    members = x.new_ones(len(centers)).index_add_(0, labels, x.new_ones(len(x)))
    centers.index_add_(0, labels, offset * (CENTER_RATE / members[labels, None]))
    return offset.square().sum() / (2 * len(x)), offset / len(x)


LOSSES = {
    "sparse_softmax": F.cross_entropy,
    "dense_softmax": F.cross_entropy,
    "sigmoid_focal": sigmoid_focal,
    "bce": F.binary_cross_entropy,
    "bce_with_logits": F.binary_cross_entropy_with_logits,
    "masked_bce": masked_bce,
    "masked_mse": masked_mse,
    "nll": F.nll_loss,
}


def linear(p: Tensors, name: str, x: Tensor) -> Tensor:
    return F.linear(x, p[f"{name}.w"].T, p.get(f"{name}.b"))


def dense_layers(p: Tensors, x: Tensor) -> Tensor:
    count = sum(name.startswith("dense") for name in p) // 2
    for i in range(count - 1):
        x = F.relu(linear(p, f"dense{i}", x), inplace=True)
    return linear(p, f"dense{count - 1}", x)


def binary_mlp(p: Tensors, x: Tensor, y: Tensor, sizes: tuple[int, ...]) -> Tensor:
    return F.binary_cross_entropy_with_logits(dense_layers(p, x), y)


def mlp(p: Tensors, x: Tensor, y: Tensor, sizes: tuple[int, ...]) -> Tensor:
    return F.cross_entropy(dense_layers(p, x), y)


def lenet(p: Tensors, x: Tensor, y: Tensor, sizes: tuple[int, ...]) -> Tensor:
    for name, padding in [("conv0", 2), ("conv1", 0)]:
        x = F.max_pool2d(F.relu(F.conv2d(x, p[f"{name}.w"], p[f"{name}.b"], padding=padding), inplace=True), 2)
    return mlp(p, x.flatten(1), y, sizes)


def transformer(p: Tensors, x: Tensor, y: Tensor, sizes: tuple[int, ...]) -> Tensor:
    batch, time, blocks, width, heads, _ = sizes

    def norm(name: str, h: Tensor) -> Tensor:
        return F.layer_norm(h, (width,), p[f"{name}.w"], p[f"{name}.b"])

    h = F.embedding(x, p["symbols"]) + p["positions"]
    for i in range(blocks):
        qkv = linear(p, f"{i}.qkv", norm(f"{i}.norm0", h)).split(width, -1)
        q, k, v = (part.view(batch, time, heads, -1).transpose(1, 2) for part in qkv)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        h = h + linear(p, f"{i}.mix", seen.reshape(batch, time, width))
        h = h + linear(p, f"{i}.down", F.gelu(linear(p, f"{i}.up", norm(f"{i}.norm1", h))))
    return F.cross_entropy(linear(p, "out", norm("norm", h)).flatten(0, 1), y.flatten())


ACTIVATIONS = {None: lambda x: x, "relu": torch.relu_, "relu6": lambda x: F.relu6(x, inplace=True)}


def convnet(p: Tensors, x: Tensor, y: Tensor, blocks: list[convnets.Block]) -> Tensor:
    def through(layers: tuple[convnets.Conv, ...], h: Tensor) -> Tensor:
        for conv in layers:
            h = F.conv2d(h, p[f"{conv.name}.w"], None, conv.stride, conv.side // 2, groups=conv.groups)
            norm = (p[f"{conv.name}.{role}"] for role in ("mean", "variance", "scale", "b"))
            h = ACTIVATIONS[conv.activation](F.batch_norm(h, *norm, training=True))
        return h

    for block in blocks:
        h = through(block.layers, x)
        x = h if block.shortcut is None else ACTIVATIONS[block.activation](h + through(block.shortcut, x))
    return F.cross_entropy(dense_layers(p, x.mean((2, 3))), y)


@torch.compiler.disable  # torch.compile leaves `nn.LSTM` out of its graphs too
def fused_lstm(p: Tensors, x: Tensor) -> Tensor:
    """The call that `nn.LSTM` makes, for one layer with biases."""
    weights = [p[name] for name in ("input.w", "state.w", "input.b", "state.b")]
    zeros = x.new_zeros(1, x.shape[1], p["state.w"].shape[1])
    options = {"num_layers": 1, "dropout": 0.0, "train": True, "bidirectional": False, "batch_first": False}
    return torch.lstm(x, (zeros, zeros), weights, has_biases=True, **options)[0]


def tanh_layers(p: Tensors, x: Tensor) -> Tensor:
    count = len(p) // 2
    for i in range(count - 1):
        x = torch.tanh(linear(p, f"dense{i}", x))
    return linear(p, f"dense{count - 1}", x)


def second_derivative(p: Tensors, x: Tensor, y: Tensor, sizes: tuple[int, ...]) -> Tensor:
    if torch.compiler.is_compiling():  # it cannot differentiate a backward pass, but it can trace `torch.func`

        def slope_of(x: Tensor) -> tuple[Tensor, Tensor]:
            u, pull_back = torch.func.vjp(lambda x: tanh_layers(p, x), x)
            return pull_back(torch.ones_like(u))[0].sum(), u

        curvature, u = torch.func.grad(slope_of, has_aux=True)(x)
    else:
        x = x.detach().requires_grad_()
        u = tanh_layers(p, x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    return F.mse_loss(curvature + u, y)


MODELS = {
    "binary_mlp": binary_mlp,
    "mlp": mlp,
    "lenet": lenet,
    "transformer": transformer,
    "resnet": lambda p, x, y, sizes: convnet(p, x, y, convnets.resnet(*sizes[2:])),
    "mobilenet": lambda p, x, y, sizes: convnet(p, x, y, convnets.mobilenet(*sizes[2:])),
    "lstm": lambda p, x, y, sizes: F.mse_loss(fused_lstm(p, x), y),
    "second_derivative": second_derivative,
}
OPTIMIZERS = {"sgd": torch.optim.SGD, "slow_sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def version(engine: str, device: str) -> str:
    if device == "cpu":
        return f"PyTorch {torch.__version__}"
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"PyTorch {torch.__version__} has no CUDA here: install a CUDA build on a machine with a GPU, "
            "or time minigraph alone with --engines minigraph"
        )
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"


class Step:
    def __init__(self, engine: str, device: str, workload: Workload, problem: Problem) -> None:
        torch.compiler.reset()  # or a second size would be compiled for any size
        torch.backends.cudnn.allow_tf32 = False  # float32 means float32
        self.compiled, self.device = engine == "torch-compile", "cuda" if device == "gpu" else "cpu"
        self.feeds = [self._tensor(array) for array in problem.feeds.values()]
        self.tensors = {name: self._tensor(array) for name, array in problem.state.items()}
        self.others = {name: self._tensor(array) for name, array in (problem.untrained | problem.statistics).items()}
        self.run = self._loss_step(workload) if workload.optimizer is None else self._training_step(workload)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.int64 if array.dtype == np.int32 else None, device=self.device)

    def _loss_step(self, workload: Workload) -> Callable[[], Any]:
        x, *others = self.feeds
        if workload.kind == "center":
            step = torch.compile(center_step, fullgraph=True) if self.compiled else center_step
            return lambda: step(x, *others, self.tensors["centers"])
        function = LOSSES[workload.kind]
        if self.compiled:  # one graph for value and gradient, which is faster than a compiled forward and backward
            both = torch.compile(torch.func.grad_and_value(function), fullgraph=True)
            return lambda: both(x, *others)[::-1]
        x.requires_grad_()

        def eager() -> Any:
            loss = function(x, *others)
            return loss.detach(), torch.autograd.grad(loss, x)[0]

        return eager

    def _training_step(self, workload: Workload) -> Callable[[], Any]:
        for name, tensor in self.tensors.items():
            if tensor.ndim == 4:  # the faster layout for convolutions and pooling
                self.tensors[name] = tensor.to(memory_format=torch.channels_last)
        weights = [tensor.requires_grad_() for tensor in self.tensors.values()]
        optimizer = OPTIMIZERS[workload.optimizer](weights, RATES[workload.optimizer], fused=True)
        model = MODELS[workload.kind]
        if self.compiled:
            mode = "reduce-overhead" if self.device == "cuda" else None
            model = torch.compile(model, fullgraph=workload.kind != "lstm", mode=mode)
        tensors = self.tensors | self.others

        def step() -> Any:
            optimizer.zero_grad()
            loss = model(tensors, *self.feeds, workload.sizes)
            loss.backward()
            optimizer.step()
            return loss.detach(), None

        return step

    def state(self) -> Arrays:
        return {name: self.to_numpy(tensor) for name, tensor in self.tensors.items()}

    @staticmethod
    def to_numpy(tensor: Tensor) -> np.ndarray:
        return tensor.detach().cpu().numpy().copy()

    def device_times(self) -> dict[str, float]:
        seconds = []
        for _ in range(10):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            torch.cuda._sleep(30_000_000)  # the step is queued behind this wait, so Python's time is not counted
            start.record()
            self.run()
            end.record()
            end.synchronize()
            seconds.append(start.elapsed_time(end) / 1e3)
        return {"kernels": min(seconds)}  # the best, as in minigraph's profile
