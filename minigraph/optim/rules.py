"""The update rules. In each, g already includes l2reg·p."""

from typing import Any

from minigraph.graph.errors import check_number
from minigraph.graph.node import Node
from minigraph.ops.arithmetic import maximum, square
from minigraph.ops.logic import where
from minigraph.ops.transcendental import rsqrt, sqrt
from minigraph.optim.base import Clock, Optimizer
from minigraph.optim.parameters import Parameter


class SGDOptimizer(Optimizer):
    """p −= lr·g."""

    _name = "sgd"

    def __init__(self, learning_rate: Any = 0.01, l2reg: float = 0) -> None:
        super().__init__(learning_rate, l2reg)

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        return p.scalar(clock.rate) * g


class MomentumOptimizer(Optimizer):
    """v = μ·v − lr·g; p += v. With `nesterov`: v = μ·(v − lr·g); p += v − lr·g."""

    _name = "momentum"

    def __init__(
        self, learning_rate: Any = 0.01, momentum: float = 0.9, nesterov: bool = False, l2reg: float = 0
    ) -> None:
        super().__init__(learning_rate, l2reg)
        self._momentum, self._nesterov = check_number("momentum", momentum, 0, 1), nesterov

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        push, velocity = p.scalar(clock.rate) * g, p.slot("velocity")
        if self._nesterov:
            return push - p.set(self._momentum * (velocity - push), "velocity")
        return -p.set(self._momentum * velocity - push, "velocity")


class AdaGradOptimizer(Optimizer):
    """a += g²; p −= lr·g/(√a + eps)."""

    _name = "adagrad"

    def __init__(
        self,
        learning_rate: Any = 0.01,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-7,
        l2reg: float = 0,
    ) -> None:
        super().__init__(learning_rate, l2reg)
        self._first = check_number("initial_accumulator_value", initial_accumulator_value, 0)
        self._eps = check_number("eps", eps, 0)

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        squares = p.set(p.slot("squares", self._first) + square(g), "squares")
        return p.scalar(clock.rate) * g / (sqrt(squares) + self._eps)


class RMSpropOptimizer(Optimizer):
    """v = α·v + (1 − α)·g²; p −= lr·g/(√v + eps). Momentum and centering are PyTorch's."""

    _name = "rmsprop"

    def __init__(
        self,
        learning_rate: Any = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0,
        centered: bool = False,
        l2reg: float = 0,
    ) -> None:
        super().__init__(learning_rate, l2reg)
        self._alpha, self._eps = check_number("alpha", alpha, 0, 1, ends="[)"), check_number("eps", eps, 0)
        self._momentum, self._centered = check_number("momentum", momentum, 0, 1), centered

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        v = p.set(self._alpha * p.slot("v") + (1 - self._alpha) * square(g), "v")
        if self._centered:
            m = p.set(self._alpha * p.slot("m") + (1 - self._alpha) * g, "m")
            v = maximum(v - square(m), 0)  # under a steady gradient, rounding can take it below 0
        direction = g / (sqrt(v) + self._eps)
        if self._momentum:
            direction = p.set(self._momentum * p.slot("velocity") + direction, "velocity")
        return p.scalar(clock.rate) * direction


class AdamOptimizer(Optimizer):
    """p −= lr·m̂/(√v̂ + eps), where m̂ and v̂ are unbiased running means of g and g²."""

    _name = "adam"

    def __init__(
        self,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        l2reg: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(learning_rate, l2reg)
        self._beta1 = check_number("beta1", beta1, 0, 1, ends="[)")
        self._beta2 = check_number("beta2", beta2, 0, 1, ends="[)")
        self._epsilon, self._amsgrad = check_number("epsilon", epsilon, 0), amsgrad

    def _direction(self, p: Parameter, g: Node, clock: Clock) -> Node:
        m = p.set(self._beta1 * p.slot("m") + (1 - self._beta1) * g, "m")
        v = p.set(self._beta2 * p.slot("v") + (1 - self._beta2) * square(g), "v")
        if self._amsgrad:
            v = p.set(maximum(p.slot("largest_v"), v), "largest_v")
        unbias_m, unbias_root_v = 1 / (1 - self._beta1**clock.step), rsqrt(1 - self._beta2**clock.step)
        return m * p.scalar(unbias_m) / (sqrt(v) * p.scalar(unbias_root_v) + self._epsilon)

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        return p.scalar(clock.rate) * self._direction(p, g, clock)


class AMSGradOptimizer(AdamOptimizer):
    """Adam with the largest v so far in place of v."""

    _name = "amsgrad"

    def __init__(
        self,
        learning_rate: Any = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-7,
        l2reg: float = 0,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, l2reg, amsgrad=True)


class AdamWOptimizer(AdamOptimizer):
    """p −= lr·(m̂/(√v̂ + eps) + weight_decay·p)."""

    _name = "adamw"

    def __init__(
        self,
        learning_rate: Any = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-7,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon)
        self._weight_decay = check_number("weight_decay", weight_decay, 0)

    def _direction(self, p: Parameter, g: Node, clock: Clock) -> Node:
        direction = super()._direction(p, g, clock)
        return direction + self._weight_decay * p.value if self._weight_decay else direction


class LambOptimizer(AdamWOptimizer):
    """AdamW's direction r, scaled for each variable by ‖p‖/‖r‖, or by 1 if either is 0."""

    _name = "lamb"
    _allows_sparse = False  # the norms span the whole table

    def _descent(self, p: Parameter, g: Node, clock: Clock) -> Node:
        direction = self._direction(p, g, clock)
        length, stride = sqrt(square(p.value).sum()), sqrt(square(direction).sum())
        both = (length > 0) & (stride > 0)
        return p.scalar(clock.rate) * (where(both, length, 1) / where(both, stride, 1)) * direction
