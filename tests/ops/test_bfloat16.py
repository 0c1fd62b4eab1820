"""bfloat16 is stored in 16 bits, and computed in float32."""

import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from tests.op_table import ROWS
from tests.ops.test_ops import on_numpy


def floats(values):
    return [np.asarray(x).astype("float64") for x in values]


def test_rounding_is_that_of_ml_dtypes(executor, random):
    upper = np.arange(2**16, dtype="uint32") << 16
    numbers = np.concatenate([upper + low for low in (0, 0x7FFF, 0x8000, 0x8001)]).view("float32")[::7]
    x = mg.placeholder("x", (None,))
    (got,) = executor([x.astype("bfloat16")]).run(feed_dict={x: numbers})
    with np.errstate(invalid="ignore"):
        assert_array_equal(*floats([got, numbers.astype(bfloat16)]))
    assert got.dtype == bfloat16 == mg.bfloat16


def test_sums_are_not_rounded_on_the_way(executor):
    x = mg.placeholder("x", (None, 2), "bfloat16")
    nodes = [
        x.sum(0),
        x.T @ x[:, 0],
        mg.cumsum(x, 0)[-1],
        mg.segment_sum(x, mg.zeros(1024, "int32"), 1)[0],
        x.mean(0) * 1024,
    ]
    assert {node.dtype for node in nodes} == {np.dtype(bfloat16)}
    assert_array_equal(floats(executor(nodes).run(feed_dict={x: np.ones((1024, 2), bfloat16)})), np.full((5, 2), 1024))


@pytest.mark.parametrize("optimizer", [mg.optim.SGDOptimizer, mg.optim.AdamOptimizer])
def test_a_model_trains_and_is_saved(executor, optimizer, tmp_path):
    import torch

    def build():
        ids, target = mg.placeholder("ids", (None,), "int32"), mg.placeholder("target", (None, 1), bfloat16)
        table, w = (mg.init.random_normal(shape, name=str(shape), dtype="bfloat16") for shape in [(4, 8), (8, 1)])
        loss = mg.losses.mse(mg.tanh(mg.embedding(table, ids, sparse=True)) @ w, target)
        return executor([loss, optimizer(0.05).minimize(loss)], seed=0)

    steps, again, feeds = (
        build(),
        build(),
        {"ids": [0, 1, 1, 3], "target": torch.tensor([[1], [-1], [-1], [2]]).bfloat16()},
    )
    history = [float(steps.run(feed_dict=feeds)[0]) for _ in range(60)]
    assert history[-1] < history[0] / 20
    steps.save(tmp_path, "model")
    again.load(tmp_path, "model")
    assert float(again.run(feed_dict=feeds)[0]) == float(steps.run(feed_dict=feeds)[0])


def test_each_op_keeps_the_dtype_and_agrees_with_float32():
    for row in (row for row in ROWS if "float16" in row.dtypes and not row.training):
        narrow, wide = row.build("bfloat16"), row.build("float32")
        (got,), (expected,) = (
            on_numpy(row, [narrow.output], narrow.feeds),
            on_numpy(row, [wide.output], dict(zip(wide.inputs, narrow.feeds.values()))),
        )
        assert (got.dtype == bfloat16) == (row.build("float16").output.dtype == "float16"), row.name
        assert_allclose(*floats([got, expected]), rtol=2**-6, err_msg=row.name)


def test_optional_packages_load_only_when_they_are_used():
    script = """import sys, minigraph as mg
assert "minigraph.gpu.codegen" not in sys.modules
mg.evaluate(mg.exp(mg.arange(3)))
assert not {"scipy", "ml_dtypes", "onnx"} & sys.modules.keys()
assert mg.evaluate(mg.ones(2, "bfloat16").sum()) == 2"""
    subprocess.run([sys.executable, "-c", script], check=True)
