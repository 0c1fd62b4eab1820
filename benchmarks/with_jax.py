"""Each workload in JAX: the whole step under one `jax.jit`, with its buffers donated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import convnets
from benchmarks.problems import Problem
from benchmarks.workloads import CENTER_RATE, FOCAL_ALPHA, FOCAL_GAMMA, RATES, Arrays, Workload

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # each step is waited for, so a hand-over only costs time

Tree = dict[str, Array]


def picked(x: Array, labels: Array) -> Array:
    return jnp.take_along_axis(x, labels[..., None], -1)[..., 0]


def sparse_softmax(x: Array, labels: Array) -> Array:
    return jnp.mean(jax.nn.logsumexp(x, -1) - picked(x, labels))


def sigmoid_focal(x: Array, labels: Array, positives: Array) -> Array:
    x, labels = x.reshape(*labels.shape[:2], -1, *labels.shape[2:]), labels[:, :, None]
    own = labels == jnp.arange(1, x.shape[2] + 1)[:, None, None]
    wrong = jnp.where(own, -x, x)  # the logit of the wrong answer
    weight = jnp.where(own, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * (labels >= 0)
    focus = jax.nn.sigmoid(wrong) ** int(FOCAL_GAMMA)  # an integer power is a product
    return jnp.sum(weight * focus * jax.nn.softplus(wrong)) / jnp.maximum(positives[0], 1)


def bce_terms(x: Array, target: Array) -> Array:
    return -target * jnp.log(jnp.maximum(x, 1e-12)) - (1 - target) * jnp.log(jnp.maximum(1 - x, 1e-12))


def bce_with_logits(x: Array, target: Array) -> Array:
    return jnp.mean(jax.nn.softplus(x) - target * x)


LOSSES = {
    "sparse_softmax": sparse_softmax,
    "dense_softmax": lambda x, target: -jnp.sum(target * jax.nn.log_softmax(x)) / len(x),
    "sigmoid_focal": sigmoid_focal,
    "bce": lambda x, target: jnp.mean(bce_terms(x, target)),
    "bce_with_logits": bce_with_logits,
    "masked_bce": lambda x, target, mask: jnp.mean(bce_terms(x, target), where=mask),
    "masked_mse": lambda x, target, mask: jnp.sum(jnp.where(mask, x - target, 0) ** 2) / jnp.sum(mask),
    "nll": lambda x, labels: -jnp.mean(picked(x, labels)),
}


def linear(p: Tree, name: str, x: Array) -> Array:
    return x @ p[f"{name}.w"] + p[f"{name}.b"]


def dense_layers(p: Tree, x: Array, activation: Callable[[Array], Array] = jax.nn.relu) -> Array:
    count = sum(name.startswith("dense") for name in p) // 2
    for i in range(count - 1):
        x = activation(linear(p, f"dense{i}", x))
    return linear(p, f"dense{count - 1}", x)


def binary_mlp(p: Tree, x: Array, y: Array, sizes: tuple[int, ...]) -> Array:
    return bce_with_logits(dense_layers(p, x), y)


def mlp(p: Tree, x: Array, y: Array, sizes: tuple[int, ...]) -> Array:
    return sparse_softmax(dense_layers(p, x), y)


def lenet(p: Tree, x: Array, y: Array, sizes: tuple[int, ...]) -> Array:
    x = x.transpose(0, 2, 3, 1)  # channels last is XLA's faster layout
    for name, padding in [("conv0", "SAME"), ("conv1", "VALID")]:
        x = jax.lax.conv_general_dilated(x, p[f"{name}.w"], (1, 1), padding, dimension_numbers=("NHWC", "OIHW", "NHWC"))
        batch, height, width, channels = x.shape
        x = jax.nn.relu(x + p[f"{name}.b"]).reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))
    return mlp(p, x.transpose(0, 3, 1, 2).reshape(len(x), -1), y, sizes)


def transformer(p: Tree, x: Array, y: Array, sizes: tuple[int, ...]) -> Array:
    batch, time, blocks, width, heads, _ = sizes

    def norm(name: str, h: Array) -> Array:
        return jax.nn.standardize(h, epsilon=1e-5) * p[f"{name}.w"] + p[f"{name}.b"]

    h = (p["symbols"][x] + p["positions"]).reshape(-1, width)
    for i in range(blocks):
        qkv = jnp.split(norm(f"{i}.norm0", h) @ p[f"{i}.qkv.w"], 3, -1)
        seen = jax.nn.dot_product_attention(*(part.reshape(batch, time, heads, -1) for part in qkv), is_causal=True)
        h = h + linear(p, f"{i}.mix", seen.reshape(-1, width))
        h = h + linear(p, f"{i}.down", jax.nn.gelu(linear(p, f"{i}.up", norm(f"{i}.norm1", h)), approximate=False))
    return sparse_softmax(linear(p, "out", norm("norm", h)), y.ravel())


ACTIVATIONS = {None: lambda x: x, "relu": jax.nn.relu, "relu6": jax.nn.relu6}


def batch_norm(p: Tree, name: str, x: Array) -> Array:
    """Leaves the new running statistics in `p`."""
    mean, variance, count = x.mean((0, 1, 2)), x.var((0, 1, 2)), x.size // x.shape[-1]
    p[f"{name}.mean"] = 0.9 * p[f"{name}.mean"] + 0.1 * mean
    p[f"{name}.variance"] = 0.9 * p[f"{name}.variance"] + 0.1 * count / (count - 1) * variance
    return (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * p[f"{name}.scale"]) + p[f"{name}.b"]


def convnet(p: Tree, x: Array, y: Array, blocks: list[convnets.Block]) -> Array:
    convolve = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def through(layers: tuple[convnets.Conv, ...], h: Array) -> Array:
        for conv in layers:
            strides, padding = (conv.stride,) * 2, [(conv.side // 2,) * 2] * 2
            h = convolve(h, p[f"{conv.name}.w"], strides, padding, feature_group_count=conv.groups)
            h = ACTIVATIONS[conv.activation](batch_norm(p, conv.name, h))
        return h

    x = x.transpose(0, 2, 3, 1)
    for block in blocks:
        h = through(block.layers, x)
        x = h if block.shortcut is None else ACTIVATIONS[block.activation](h + through(block.shortcut, x))
    return sparse_softmax(dense_layers(p, x.mean((1, 2))), y)


def lstm(p: Tree, x: Array, y: Array, sizes: tuple[int, ...]) -> Array:
    recurrent = p["state.w"].T

    def cell(state: tuple[Array, Array], from_input: Array) -> Any:
        h, memory = state
        write, keep, news, show = jnp.split(from_input + h @ recurrent, 4, -1)
        memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(write) * jnp.tanh(news)
        h = jax.nn.sigmoid(show) * jnp.tanh(memory)
        return (h, memory), h

    zeros = jnp.zeros_like(y[0])
    _, outputs = jax.lax.scan(cell, (zeros, zeros), x @ p["input.w"].T + (p["input.b"] + p["state.b"]))
    return jnp.mean((outputs - y) ** 2)


def second_derivative(p: Tree, x: Array, y: Array, sizes: tuple[int, ...]) -> Array:
    def with_slope(x: Array) -> tuple[Array, Array]:  # forward mode, since each u depends only on its own x
        return jax.jvp(lambda x: dense_layers(p, x, jnp.tanh), (x,), (jnp.ones_like(x),))

    (u, _), (_, curvature) = jax.jvp(with_slope, (x,), (jnp.ones_like(x),))
    return jnp.mean((curvature + u - y) ** 2)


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


# A step takes and returns `carry`, which is donated. For a loss it holds the last gradient, whose memory
# then takes the next one: fresh pages would cost more than the arithmetic.


def loss_step(workload: Workload, carry: dict[str, Any], *feeds: Array) -> Any:
    loss, gradient = jax.value_and_grad(LOSSES[workload.kind])(*feeds)
    return loss, carry | {"gradient": gradient}


def center_step(workload: Workload, carry: dict[str, Any], x: Array, labels: Array) -> Any:
    centers = carry["state"]["centers"]
    offset = x - centers[labels]
    members = jnp.ones(len(centers)).at[labels].add(1)
    centers = centers.at[labels].add(offset * (CENTER_RATE / members[labels, None]))
    return jnp.sum(offset**2) / (2 * len(x)), {"state": {"centers": centers}, "gradient": offset / len(x)}


def sgd_step(workload: Workload, carry: dict[str, Any], *feeds: Array) -> Any:
    def loss_and_others(state: Tree) -> tuple[Array, Tree]:
        p = state | carry["others"]
        return MODELS[workload.kind](p, *feeds, workload.sizes), {name: p[name] for name in carry["others"]}

    (loss, others), gradients = jax.value_and_grad(loss_and_others, has_aux=True)(carry["state"])
    state = jax.tree.map(lambda p, g: p - RATES[workload.optimizer] * g, carry["state"], gradients)
    return loss, {"state": state, "others": others}


def adam_step(workload: Workload, carry: dict[str, Any], *feeds: Array) -> Any:
    loss, gradients = jax.value_and_grad(MODELS[workload.kind])(carry["state"], *feeds, workload.sizes)
    count = carry["count"] + 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, carry["means"], gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, carry["squares"], gradients)
    rate, correction = RATES["adam"] / (1 - 0.9**count), 1 / (1 - 0.999**count)
    state = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v * correction) + 1e-8), carry["state"], means, squares
    )
    return loss, {"state": state, "means": means, "squares": squares, "count": count}


def version(engine: str, device: str) -> str:
    return f"JAX {jax.__version__}"


class Step:
    def __init__(self, engine: str, device: str, workload: Workload, problem: Problem) -> None:
        self.feeds = [jnp.array(array) for array in problem.feeds.values()]
        # The deep networks keep their filters in XLA's own layout, so that no step has to move them.
        self.filters = {name for name, x in problem.state.items() if x.ndim == 4 and workload.kind != "lenet"}
        state = {
            name: jnp.array(x.transpose(2, 3, 1, 0) if name in self.filters else x) for name, x in problem.state.items()
        }
        self.carry: dict[str, Any] = {"state": state}
        if workload.optimizer is None:
            step = center_step if workload.kind == "center" else loss_step
            self.carry["gradient"] = jnp.zeros_like(self.feeds[0])
        elif workload.optimizer in ("sgd", "slow_sgd"):
            step = sgd_step
            self.carry["others"] = jax.tree.map(jnp.array, problem.untrained | problem.statistics)
        else:
            step = adam_step
            self.carry |= {name: jax.tree.map(jnp.zeros_like, state) for name in ("means", "squares")}
            self.carry["count"] = jnp.zeros((), jnp.float32)
        self.step = jax.jit(partial(step, workload), donate_argnums=0, keep_unused=True)

    def run(self) -> Any:
        loss, self.carry = self.step(self.carry, *self.feeds)
        return loss.block_until_ready(), self.carry.get("gradient")  # all outputs of a call become ready together

    def state(self) -> Arrays:
        state = {name: np.array(array) for name, array in self.carry["state"].items()}
        return state | {name: state[name].transpose(3, 2, 0, 1) for name in self.filters}

    to_numpy = staticmethod(np.array)
