"""Each workload in minigraph, through the public `Executor.run`.

In a script, `step = step_of(find("resnet"))` gives `step.run()`, `step.executor` and `step.feed_dict`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigraph as mg
from benchmarks import convnets
from benchmarks.problems import Problem, make_problem
from benchmarks.worker import make_step
from benchmarks.workloads import CENTER_RATE, FOCAL_ALPHA, FOCAL_GAMMA, RATES, Arrays, Workload

Nodes = dict[str, mg.Node]

LOSSES = {
    "sparse_softmax": mg.losses.sparse_softmax_cross_entropy,
    "dense_softmax": mg.losses.softmax_cross_entropy,
    "sigmoid_focal": lambda x, labels, positives: mg.losses.sigmoid_focal(
        x, labels, positives, num_classes=x.shape[1] // labels.shape[1], gamma=FOCAL_GAMMA, alpha=FOCAL_ALPHA
    ),
    "bce": mg.losses.binary_cross_entropy,
    "bce_with_logits": mg.losses.binary_cross_entropy_with_logits,
    "masked_bce": lambda x, target, mask: mg.losses.binary_cross_entropy(x, target, mask=mask),
    "masked_mse": lambda x, target, mask: mg.losses.mse(x, target, mask=mask),
    "nll": mg.losses.nll,
    "center": lambda x, labels, centers: mg.losses.center(x, labels, centers, alpha=CENTER_RATE),
}


def linear(p: Nodes, name: str, x: mg.Node) -> mg.Node:
    with mg.scope(name):
        return x @ p[f"{name}.w"] + p[f"{name}.b"]


def dense_layers(p: Nodes, x: mg.Node, activation: Callable[[mg.Node], mg.Node] = mg.relu) -> mg.Node:
    count = sum(name.startswith("dense") for name in p) // 2
    for i in range(count - 1):
        x = activation(linear(p, f"dense{i}", x))
    return linear(p, f"dense{count - 1}", x)


def binary_mlp(p: Nodes, x: mg.Node, y: mg.Node, sizes: tuple[int, ...]) -> mg.Node:
    return mg.losses.binary_cross_entropy_with_logits(dense_layers(p, x), y)


def mlp(p: Nodes, x: mg.Node, y: mg.Node, sizes: tuple[int, ...]) -> mg.Node:
    return mg.losses.sparse_softmax_cross_entropy(dense_layers(p, x), y)


def lenet(p: Nodes, x: mg.Node, y: mg.Node, sizes: tuple[int, ...]) -> mg.Node:
    for name, padding in [("conv0", 2), ("conv1", 0)]:
        x = mg.conv2d(x, p[f"{name}.w"], padding=padding) + p[f"{name}.b"].reshape((-1, 1, 1))
        x = mg.max_pool2d(mg.relu(x), 2)
    return mlp(p, x.reshape((sizes[0], -1)), y, sizes)


def transformer(p: Nodes, x: mg.Node, y: mg.Node, sizes: tuple[int, ...]) -> mg.Node:
    batch, time, blocks, width, heads, _ = sizes  # time may be a node

    def norm(name: str, h: mg.Node) -> mg.Node:
        with mg.scope(name):
            return mg.layer_norm(h, p[f"{name}.w"], p[f"{name}.b"])

    h = mg.embedding(p["symbols"], x) + p["positions"]
    for i in range(blocks):
        normed = norm(f"{i}.norm0", h)
        with mg.scope(f"{i}.qkv"):
            qkv = mg.split(normed @ p[f"{i}.qkv.w"], 3, axis=-1)
        q, k, v = (mg.transpose(part.reshape((batch, time, heads, width // heads)), (0, 2, 1, 3)) for part in qkv)
        with mg.scope(f"{i}.attention"):
            seen = mg.transpose(mg.attention(q, k, v, causal=True), (0, 2, 1, 3))
        h = h + linear(p, f"{i}.mix", seen.reshape((batch, time, width)))
        h = h + linear(p, f"{i}.down", mg.gelu(linear(p, f"{i}.up", norm(f"{i}.norm1", h))))
    return mg.losses.sparse_softmax_cross_entropy(linear(p, "out", norm("norm", h)), y)


ACTIVATIONS = {None: lambda x: x, "relu": mg.relu, "relu6": lambda x: mg.clip(x, 0, 6)}


def convnet(p: Nodes, x: mg.Node, y: mg.Node, blocks: list[convnets.Block]) -> mg.Node:
    def through(layers: tuple[convnets.Conv, ...], h: mg.Node) -> mg.Node:
        for conv in layers:
            with mg.scope(conv.name):
                h = mg.conv2d(h, p[f"{conv.name}.w"], conv.stride, conv.side // 2, groups=conv.groups)
                h = ACTIVATIONS[conv.activation](mg.batch_norm(h, p[f"{conv.name}.scale"], p[f"{conv.name}.b"]))
        return h

    for block in blocks:
        h = through(block.layers, x)
        x = h if block.shortcut is None else ACTIVATIONS[block.activation](h + through(block.shortcut, x))
    return mg.losses.sparse_softmax_cross_entropy(dense_layers(p, mg.mean(x, (2, 3))), y)


def lstm(p: Nodes, x: mg.Node, y: mg.Node, sizes: tuple[int, ...]) -> mg.Node:
    """The same graph as `mg.layers.LSTM` builds."""

    def cell(state: tuple[mg.Node, mg.Node], from_input: mg.Node) -> Any:
        h, memory = state
        write, keep, news, show = mg.split(from_input + (h @ p["state.w"].T + p["state.b"]), 4, axis=-1)
        memory = mg.sigmoid(keep) * memory + mg.sigmoid(write) * mg.tanh(news)
        h = mg.sigmoid(show) * mg.tanh(memory)
        return (h, memory), h

    zeros = mg.zeros(y.shape[1:], y.dtype)
    return mg.losses.mse(mg.scan(cell, (zeros, zeros), x @ p["input.w"].T + p["input.b"])[1], y)


def second_derivative(p: Nodes, x: mg.Node, y: mg.Node, sizes: tuple[int, ...]) -> mg.Node:
    u = dense_layers(p, x, mg.tanh)
    (slope,) = mg.gradients(u, [x])  # each u depends only on its own x
    (curvature,) = mg.gradients(slope, [x])
    return mg.losses.mse(curvature + u, y)


MODELS = {
    "binary_mlp": binary_mlp,
    "mlp": mlp,
    "lenet": lenet,
    "transformer": transformer,
    "resnet": lambda p, x, y, sizes: convnet(p, x, y, convnets.resnet(*sizes[2:])),
    "mobilenet": lambda p, x, y, sizes: convnet(p, x, y, convnets.mobilenet(*sizes[2:])),
    "lstm": lstm,
    "second_derivative": second_derivative,
}
OPTIMIZERS = {"sgd": mg.optim.SGDOptimizer, "slow_sgd": mg.optim.SGDOptimizer, "adam": mg.optim.AdamOptimizer}


def version(engine: str, device: str) -> str:
    return f"minigraph {mg.__version__}"


def graph_of(workload: Workload, problem: Problem) -> tuple[list[mg.Node], list[mg.Node], dict[str, mg.Variable]]:
    """The nodes that a step runs, its placeholders, and the variables that it changes."""
    inputs = [mg.placeholder(name, array.shape, array.dtype) for name, array in problem.feeds.items()]
    variables = {name: mg.Variable(name, value=array) for name, array in problem.state.items()}
    if workload.optimizer is None:
        loss = LOSSES[workload.kind](*inputs, **variables)
        return [loss, *mg.gradients(loss, inputs[:1])], inputs, variables
    untrained = {name: mg.Variable(name, value=x, trainable=False) for name, x in problem.untrained.items()}
    loss = MODELS[workload.kind](variables | untrained, *inputs, workload.sizes)
    return [loss, OPTIMIZERS[workload.optimizer](RATES[workload.optimizer]).minimize(loss)], inputs, variables


class Step:
    def __init__(self, engine: str, device: str, workload: Workload, problem: Problem) -> None:
        nodes, inputs, self.variables = graph_of(workload, problem)
        self.feed_dict = dict(zip(inputs, problem.feeds.values()))
        if device == "gpu":
            from minigraph.gpu.array import to_device

            self.executor = mg.Executor(nodes, ctx=mg.gpu(0))
            self.feed_dict = {node: to_device(array, mg.gpu(0)) for node, array in self.feed_dict.items()}
        else:
            self.executor = mg.Executor(nodes, backend="compiled")

    def run(self) -> Any:
        return self.executor.run(feed_dict=self.feed_dict, inference=False)  # in training mode, centers move

    def state(self) -> Arrays:
        return {name: variable.value for name, variable in self.variables.items()}

    to_numpy = staticmethod(np.asarray)

    def device_times(self) -> dict[str, float]:
        from minigraph.gpu.timing import copy_seconds

        profile = self.executor.profile(feed_dict=self.feed_dict)
        main = max(profile.rows, key=lambda row: row.seconds)
        copy = copy_seconds(max(main.bytes // 2, 1), mg.gpu(0))  # a copy moves each byte twice
        return {"kernels": profile.seconds, "main": main.seconds, "main_bytes": main.bytes, "copy": copy}


def step_of(workload: Workload, device: str = "cpu") -> Any:
    """The step of any row, of inference too."""
    return make_step("minigraph", device, workload, make_problem(workload))


def profile_text(workload: Workload, device: str, top: int) -> str:
    step = step_of(workload, device)
    return step.executor.profile(feed_dict=step.feed_dict).table(top)
