"""A Jacobian, per-sample gradients and losses in minigraph. Each function returns the call to be timed."""

from collections.abc import Callable

import minigraph as mg
from benchmarks.problems import Problem
from benchmarks.with_minigraph import Nodes, lenet, linear
from benchmarks.workloads import Arrays

Call = Callable[[], Arrays]


# The built-in losses' formulas, as a user would write them: with no `slope`.


class Mse(mg.losses.Loss):
    def term(self, prediction: mg.Node, target: mg.Node) -> mg.Node:
        return mg.square(prediction - target)


class Huber(mg.losses.Loss):
    def term(self, prediction: mg.Node, target: mg.Node) -> mg.Node:
        difference = prediction - target
        return mg.where(abs(difference) <= 1, 0.5 * mg.square(difference), abs(difference) - 0.5)


class BceWithLogits(mg.losses.Loss):
    def term(self, logit: mg.Node, target: mg.Node) -> mg.Node:
        return target * mg.softplus(-logit) + (1 - target) * mg.softplus(logit)


USER_LOSSES = {"mse": Mse, "huber": Huber, "binary_cross_entropy_with_logits": BceWithLogits}


def leaves_of(problem: Problem) -> tuple[Nodes, Nodes]:
    """The placeholders and the variables."""
    inputs = {name: mg.placeholder(name, array.shape, array.dtype) for name, array in problem.feeds.items()}
    return inputs, {name: mg.Variable(name, value=array) for name, array in problem.state.items()}


def _call(results: Nodes, problem: Problem) -> Call:
    executor = mg.Executor(list(results.values()), backend="compiled")
    return lambda: dict(zip(results, executor.run(feed_dict=problem.feeds)))


def jacobian(problem: Problem) -> Call:
    inputs, p = leaves_of(problem)
    outputs = mg.tanh(linear(p, "dense1", mg.tanh(linear(p, "dense0", inputs["x"]))))
    return _call({"Jacobian": mg.jacobian(outputs, inputs["x"])}, problem)


def per_sample_gradients(problem: Problem) -> Call:
    inputs, p = leaves_of(problem)

    def gradients(image: mg.Node, label: mg.Node) -> list[mg.Node]:
        return mg.gradients(lenet(p, image[None], label[None], (1,)), list(p.values()))

    found = mg.vmap(gradients)(inputs["x"], inputs["y"])
    return _call({f"gradient by {name}": node for name, node in zip(p, found)}, problem)


def built_in_loss(problem: Problem, name: str) -> Call:
    return _value_and_gradient(getattr(mg.losses, name), problem)


def user_loss(problem: Problem, name: str) -> Call:
    return _value_and_gradient(USER_LOSSES[name], problem)


def _value_and_gradient(make_loss: Callable[..., mg.Node], problem: Problem) -> Call:
    inputs, _ = leaves_of(problem)
    loss = make_loss(inputs["x"], inputs["target"], mask=inputs.get("mask"))
    return _call({"loss": loss, "gradient": mg.gradients(loss, [inputs["x"]])[0]}, problem)
