"""A Jacobian and per-sample gradients in JAX. Each function returns the call to be timed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.problems import Problem
from benchmarks.with_jax import Tree, lenet, linear

Call = Callable[[], Tree]


def _call(function: Callable[..., Tree], problem: Problem) -> Call:
    """As in `with_jax`, the last results are donated, so that their memory takes the next ones."""
    arguments = jax.tree.map(jnp.array, (problem.state, *problem.feeds.values()))
    jitted = jax.jit(lambda last, *arguments: function(*arguments), donate_argnums=0, keep_unused=True)
    results = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    def call() -> Tree:
        nonlocal results
        results = jax.block_until_ready(jitted(results, *arguments))
        return results

    return call


def _network(p: Tree, x: Array) -> Array:
    return jnp.tanh(linear(p, "dense1", jnp.tanh(linear(p, "dense0", x))))


def jacrev(problem: Problem) -> Call:
    return _call(lambda p, x: {"Jacobian": jax.jacrev(_network, 1)(p, x)}, problem)


def jacfwd(problem: Problem) -> Call:
    return _call(lambda p, x: {"Jacobian": jax.jacfwd(_network, 1)(p, x)}, problem)


def per_sample_gradients(problem: Problem) -> Call:
    def gradients(p: Tree, image: Array, label: Array) -> Tree:
        found = jax.grad(lenet)(p, image[None], label[None], (1,))
        return {f"gradient by {name}": array for name, array in found.items()}

    return _call(jax.vmap(gradients, in_axes=(None, 0, 0)), problem)
