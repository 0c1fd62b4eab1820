"""Each workload in JAX: the whole step under one `jax.jit`, with its buffers donated."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.workloads import CENTER_RATE, FOCAL_ALPHA, FOCAL_GAMMA, RATES, Arrays, Problem, Workload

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


def dense_layers(p: Tree, x: Array) -> Array:
    count = sum(name.startswith("dense") for name in p) // 2
    for i in range(count - 1):
        x = jax.nn.relu(linear(p, f"dense{i}", x))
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


MODELS = {"binary_mlp": binary_mlp, "mlp": mlp, "lenet": lenet, "transformer": transformer}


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
    loss, gradients = jax.value_and_grad(MODELS[workload.kind])(carry["state"], *feeds, workload.sizes)
    return loss, {"state": jax.tree.map(lambda p, g: p - RATES["sgd"] * g, carry["state"], gradients)}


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
        state = jax.tree.map(jnp.array, problem.state)
        self.carry: dict[str, Any] = {"state": state}
        if workload.optimizer is None:
            step = center_step if workload.kind == "center" else loss_step
            self.carry["gradient"] = jnp.zeros_like(self.feeds[0])
        elif workload.optimizer == "sgd":
            step = sgd_step
        else:
            step = adam_step
            self.carry |= {name: jax.tree.map(jnp.zeros_like, state) for name in ("means", "squares")}
            self.carry["count"] = jnp.zeros((), jnp.float32)
        self.step = jax.jit(partial(step, workload), donate_argnums=0, keep_unused=True)

    def run(self) -> Any:
        loss, self.carry = self.step(self.carry, *self.feeds)
        return loss.block_until_ready(), self.carry.get("gradient")  # all outputs of a call become ready together

    def state(self) -> Arrays:
        return {name: np.array(array) for name, array in self.carry["state"].items()}

    to_numpy = staticmethod(np.array)
