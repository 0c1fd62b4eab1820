"""examples/custom_cuda_loss.py, on every backend."""

import re
import runpy
import sys

import numpy as np
import pytest

import minigraph as mg
from minigraph.gpu.launch import Launch
from tests.emulator import PROJECT
from tests.gpu.helpers import assert_close
from tests.gpu.real_nvcc import compile_launches

EXAMPLE = runpy.run_path(str(PROJECT / "examples/custom_cuda_loss.py"))


def test_values_and_gradients(executor, backend):
    x, y = mg.placeholder("x", (None,)), mg.placeholder("y", (None,), "float64")
    terms = EXAMPLE["LogCosh"](x, y)
    steps = executor([terms, *mg.gradients(terms, [x, y])])
    for count in [300, 300, 300, 0]:
        xs, ys = np.random.default_rng(count).normal(size=(2, count))
        expected = [np.log(np.cosh(xs - ys)), np.tanh(xs - ys), np.tanh(ys - xs)]
        for got, wanted in zip(steps.run(feed_dict={x: xs, y: ys}), expected):
            assert_close(got, wanted)
        assert terms.on_gpu == (backend == "gpu") or count == 0
    assert_close(steps.run(feed_dict={x: [500], y: [0]})[0], [500 - np.log(2)])
    with pytest.raises(mg.ShapeError):
        steps.run(feed_dict={x: [1, 2], y: [0]})


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_script_finds_the_line(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["custom_cuda_loss.py", "--device", device])
    EXAMPLE["main"]()
    squared, robust = np.array(re.findall(r": y = (\S+)·x \+ (\S+),", capsys.readouterr().out), float)
    assert squared[1] > 5
    np.testing.assert_allclose(robust, [2, 1], atol=0.1)


def test_the_real_nvcc_accepts_the_kernel():
    text = 'extern "C"' + EXAMPLE["SOURCE"].replace("log_cosh", "@log_cosh@_kernel")
    assert compile_launches([Launch(text, [], [], 1, is_generated=True)], "sm_90")[text].stores
