"""Executors on several Python threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigraph as mg


class Meets(mg.Op):
    """Waits inside its step for another step to come as far."""

    def __init__(self, x, barrier):
        super().__init__(Meets, [x])
        self.barrier = barrier

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        self.barrier.wait()


@pytest.mark.parametrize("kind", ["numpy", "compiled"])
@pytest.mark.parametrize("share", [False, True])
def test_only_executors_that_share_no_variable_run_at_the_same_time(kind, share):
    barrier, a, b = threading.Barrier(2, timeout=0.3 if share else 60), mg.Variable("a", 1), mg.Variable("b", 1)
    runners = [mg.Executor([Meets(x, barrier)], backend=kind) for x in (a, b)]
    if share:
        mg.Executor([a + b], backend=kind)
    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(runner.run) for runner in runners]]
    assert [type(error) for error in errors] == [threading.BrokenBarrierError if share else type(None)] * 2


def test_steps_at_the_same_time_share_the_pool_and_keep_their_bits(random):
    def runner(width):
        x = mg.Variable("x", random.normal(size=(300, width)))
        return mg.Executor([mg.softmax(x @ x.T).sum(0), (x.astype("float64").T @ x)[0]], backend="compiled")

    runners = [runner(width) for width in (70, 200, 33)]
    alone = [each.run() for each in runners]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda each: [each.run() for _ in range(100)], runners))
    for expected, runs in zip(alone, together):
        assert_array_equal([np.concatenate(results) for results in runs], [np.concatenate(expected)] * 100)
