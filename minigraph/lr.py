"""Learning-rate schedulers. An optimizer reads `get()` at every step, and the user calls `step()`."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from minigraph.graph.dtypes import as_numbers
from minigraph.graph.errors import OptionError, check_choice, check_integer, check_number

__all__ = [
    "CosineScheduler",
    "ExponentialScheduler",
    "FixedScheduler",
    "MultiStepScheduler",
    "ReduceOnPlateauScheduler",
    "StepScheduler",
    "WarmupScheduler",
]


class _Scheduler:
    """`learning_rate` is the current rate. The keys of `state_dict` are part of the checkpoint format."""

    _steps = 0  # calls of step() so far

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = check_number("learning_rate", learning_rate, 0)

    def get(self) -> float:
        return self.learning_rate

    def state_dict(self) -> dict[str, float]:
        """The position in the schedule, without the constructor's arguments."""
        return {"rate": float(self.learning_rate), "steps": self._steps}

    def load_dict(self, state: Mapping[str, Any]) -> None:
        rate, steps = check_number("rate", state["rate"], 0), check_integer("steps", state["steps"], 0)
        self.learning_rate, self._steps = rate, steps


class FixedScheduler(_Scheduler):
    """A rate that stays as it is, and the base of the others."""

    def step(self) -> float:
        """Advance, and return the new rate."""
        self.learning_rate = self._next_rate()
        self._steps += 1
        return self.learning_rate

    def _next_rate(self) -> float:
        return self.learning_rate


class StepScheduler(FixedScheduler):
    """Multiplies by gamma on call step_size + 1, and every step_size calls after it, down to `ending`."""

    def __init__(self, learning_rate: float, step_size: int, gamma: float = 0.1, ending: float = 1e-8) -> None:
        super().__init__(learning_rate)
        self._step_size = check_integer("step_size", step_size, 1)
        self._gamma, self._ending = _check_gamma(gamma), check_number("ending", ending, 0, learning_rate)

    def _next_rate(self) -> float:
        due = self._steps > 0 and self._steps % self._step_size == 0
        return max(self.learning_rate * self._gamma, self._ending) if due else self.learning_rate


class MultiStepScheduler(FixedScheduler):
    """Multiplies by gamma on call m + 1, for each milestone m."""

    def __init__(self, learning_rate: float, milestones: Iterable[int], gamma: float = 0.1) -> None:
        super().__init__(learning_rate)
        self._milestones = [check_integer("a milestone", milestone, 1) for milestone in milestones]
        if any(a >= b for a, b in itertools.pairwise(self._milestones)):
            raise OptionError(f"milestones must increase, but got {self._milestones}")
        self._gamma = _check_gamma(gamma)

    def _next_rate(self) -> float:
        return self.learning_rate * self._gamma if self._steps in self._milestones else self.learning_rate


class ExponentialScheduler(FixedScheduler):
    """Multiplies by gamma on every call, down to `ending`."""

    def __init__(self, learning_rate: float, gamma: float = 0.9, ending: float = 1e-8) -> None:
        super().__init__(learning_rate)
        self._gamma, self._ending = _check_gamma(gamma), check_number("ending", ending, 0, learning_rate)

    def step(self) -> float:
        """Advance and, as in Hetu, return the rate from before the decay."""
        before = self.learning_rate
        super().step()
        return before

    def _next_rate(self) -> float:
        return max(self.learning_rate * self._gamma, self._ending)


class CosineScheduler(FixedScheduler):
    """Falls along half a cosine, reaches `ending` after total_steps calls, and stays there."""

    def __init__(self, learning_rate: float, total_steps: int, ending: float = 0.0) -> None:
        super().__init__(learning_rate)
        self._first, self._ending = self.learning_rate, check_number("ending", ending, 0, learning_rate)
        self._total_steps = check_integer("total_steps", total_steps, 1)

    def _next_rate(self) -> float:
        done = min((self._steps + 1) / self._total_steps, 1)
        return self._ending + (self._first - self._ending) * (1 + math.cos(math.pi * done)) / 2


class WarmupScheduler(FixedScheduler):
    """Rises in warmup_steps equal steps to a rate, or to the start of another scheduler, which then takes over."""

    def __init__(self, learning_rate: float | FixedScheduler, warmup_steps: int) -> None:
        self._then = learning_rate if isinstance(learning_rate, FixedScheduler) else FixedScheduler(learning_rate)
        self._warmup_steps = check_integer("warmup_steps", warmup_steps, 0)
        super().__init__(self._rate_after(0))

    def _rate_after(self, steps: int) -> float:
        return self._then.get() * min((steps + 1) / max(self._warmup_steps, 1), 1)  # no step is wasted at rate 0

    def _next_rate(self) -> float:
        if self._steps >= self._warmup_steps:
            self._then.step()
        return self._rate_after(self._steps + 1)

    def state_dict(self) -> dict[str, float]:
        return super().state_dict() | {f"then/{key}": value for key, value in self._then.state_dict().items()}

    def load_dict(self, state: Mapping[str, Any]) -> None:
        super().load_dict(state)
        self._then.load_dict({key: state[f"then/{key}"] for key in self._then.state_dict()})


class ReduceOnPlateauScheduler(_Scheduler):
    """Multiplies by `factor` once more than `patience` values in a row have failed to beat the best by `threshold`."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        ending: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate)
        self._sign = 1 if check_choice("mode", mode, ["min", "max"]) == "min" else -1
        self._factor = check_number("factor", factor, 0, 1, ends="(]")
        self._patience, self._cooldown = check_integer("patience", patience, 0), check_integer("cooldown", cooldown, 0)
        self._threshold = check_number("threshold", threshold, 0)
        self._relative = check_choice("threshold_mode", threshold_mode, ["rel", "abs"]) == "rel"
        self._ending = check_number("ending", ending, 0, learning_rate)
        self._best, self._stalled, self._cooling = self._sign * math.inf, 0, 0

    def step(self, value: Any) -> float:
        """Advance with one number, such as a validation loss, and return the new rate."""
        numbers = as_numbers(value)
        if numbers.size != 1:
            raise OptionError(f"step takes one number, but got an array of shape {numbers.shape}")
        number = float(numbers.item())
        margin = self._threshold * (abs(self._best) if self._relative and math.isfinite(self._best) else 1)
        self._steps += 1
        self._stalled += 1
        if self._sign * (self._best - number) > margin:  # never for a NaN
            self._best, self._stalled = number, 0
        if self._cooling:
            self._cooling, self._stalled = self._cooling - 1, 0
        if self._stalled > self._patience:
            self.learning_rate = max(self.learning_rate * self._factor, self._ending)
            self._cooling, self._stalled = self._cooldown, 0
        return self.learning_rate

    def state_dict(self) -> dict[str, float]:
        return super().state_dict() | {"best": self._best, "stalled": self._stalled, "cooling": self._cooling}

    def load_dict(self, state: Mapping[str, Any]) -> None:
        stalled, cooling = (check_integer(key, state[key], 0) for key in ("stalled", "cooling"))
        super().load_dict(state)
        self._best, self._stalled, self._cooling = float(state["best"]), stalled, cooling


def _check_gamma(gamma: float) -> float:
    return check_number("gamma", gamma, 0, ends="(]")
