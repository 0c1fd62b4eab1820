"""Learning-rate schedulers."""

import math

import numpy as np
import pytest
import torch

import minigraph as mg
from minigraph import lr

SCHEDULES = {  # the rate at first, and after each step
    "fixed": (lambda: lr.FixedScheduler(2), [2, 2, 2]),
    "step": (lambda: lr.StepScheduler(8, 2, 0.5, ending=1.5), [8, 8, 8, 4, 4, 2, 2, 1.5, 1.5, 1.5]),
    "multi": (lambda: lr.MultiStepScheduler(8, [1, 3], 0.5), [8, 8, 4, 4, 2, 2, 2]),
    "exponential": (lambda: lr.ExponentialScheduler(8, 0.5, ending=1.5), [8, 4, 2, 1.5, 1.5]),
    "cosine": (lambda: lr.CosineScheduler(5, 3, ending=1), [5, 4, 2, 1, 1, 1]),
    "warmup": (lambda: lr.WarmupScheduler(8, 4), [2, 4, 6, 8, 8, 8]),
    "no warmup": (lambda: lr.WarmupScheduler(lr.ExponentialScheduler(8, 0.5), 0), [8, 4, 2]),
    "warmup and cosine": (lambda: lr.WarmupScheduler(lr.CosineScheduler(4, 3), 2), [2, 4, 4, 3, 1, 0, 0]),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_also_when_resumed_at_every_step(name):
    make, rates = SCHEDULES[name]
    scheduler = make()
    for before, after in zip(rates, rates[1:]):  # noqa: RUF007
        state, scheduler = scheduler.state_dict(), make()
        scheduler.load_dict(state)
        assert scheduler.get() == pytest.approx(before)
        assert scheduler.step() == pytest.approx(before if name == "exponential" else after)
        assert scheduler.get() == pytest.approx(after)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_plateau_follows_torch(mode, threshold_mode):
    options = dict(mode=mode, factor=0.5, patience=2, threshold=0.05, threshold_mode=threshold_mode, cooldown=2)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, min_lr=0.001, eps=0, **options)
    ours = lr.ReduceOnPlateauScheduler(1.0, ending=0.001, **options)
    values = 5 + np.random.default_rng(0).normal(0, 0.2, 80).cumsum()
    for value in [math.nan, *values]:
        state, ours = ours.state_dict(), lr.ReduceOnPlateauScheduler(1.0, ending=0.001, **options)
        ours.load_dict(state)
        theirs.step(value)
        assert ours.step(np.array([value])) == optimizer.param_groups[0]["lr"]
    assert ours.get() < 0.1


def test_an_optimizer_reads_the_rate_at_every_step(executor):
    w, scheduler = mg.init.zeros(()), lr.ExponentialScheduler(1, 0.5)
    run = executor([mg.optim.SGDOptimizer(scheduler).minimize(-w)]).run
    run(), run()
    scheduler.step()
    run()
    assert w.value == 2.5


@pytest.mark.parametrize(
    "make",
    [
        lambda: lr.FixedScheduler(-1),
        lambda: lr.StepScheduler(1, 0),
        lambda: lr.StepScheduler(1, 5, ending=2),
        lambda: lr.MultiStepScheduler(1, [3, 3]),
        lambda: lr.ExponentialScheduler(1, gamma=0),
        lambda: lr.CosineScheduler(1, 2.5),
        lambda: lr.WarmupScheduler(lr.ReduceOnPlateauScheduler(1), 5),
        lambda: lr.ReduceOnPlateauScheduler(1, mode="least"),
        lambda: lr.ReduceOnPlateauScheduler(1).step([1, 2]),
    ],
)
def test_meaningless_options_are_refused(make):
    with pytest.raises(mg.OptionError):
        make()
