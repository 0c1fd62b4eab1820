"""Small probabilities survive the export."""

import numpy as np
import onnxruntime
from numpy.testing import assert_allclose

import minigraph as mg


def test_sigmoid_keeps_its_tail(tmp_path):
    x, points = mg.placeholder("x", (None,)), np.array([-50, 0, 25, 200], np.float32)
    mg.onnx.export({"p": mg.sigmoid(x - 25)}, tmp_path / "model.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["p"], {"x": points})
    assert_allclose(got, 1 / (1 + np.exp(25 - points.astype(float))), 1e-6)
