"""The names in a file, and what happens when an export fails."""

import errno
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import scipy.sparse

import minigraph as mg
from tests.onnx.helpers import assert_matches, exported

# Names


def test_unique_names_stay_and_repeats_are_numbered(path):
    names = ["w", "w", "w_1", "", 'größe "1"\n<b>', "x"]
    x = mg.placeholder("x", (None,))
    variables = [mg.Variable(name, float(value)) for value, name in enumerate(names)]
    with mg.scope("encoder"):
        hidden = mg.relu(x + sum(variables[::-1]))
        hidden.name = "hidden"
        y = mg.rsqrt(hidden)
    session = exported(y, path)
    graph = onnx.load(path).graph
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    assert [weights[name] for name in ["w", "w_2", "w_1", "_1", names[4], "x_1"]] == list(range(6))
    assert [node.name for node in graph.node][-3:] == ["encoder/hidden", "encoder/rsqrt/Sqrt", "encoder/rsqrt"]
    assert session.run(["encoder/rsqrt"], {"x": np.ones(1, "float32")})[0] == 0.25


def test_outputs_of_every_kind(path):
    x, w = mg.placeholder("x", (None,)), mg.Variable("w", [2.0])
    y = x * w
    outputs = [x, w, y, y, mg.dropout(y, 0.5), mg.constant(3)]
    session = exported(outputs, path)
    assert [each.name for each in session.get_outputs()] == ["x_1", "w_1", "multiply", "multiply_1", "dropout", "3"]
    assert_matches(session, outputs, {x: [1, 2]})
    session = exported({"twice": y, "same": x}, path)
    assert [value.tolist() for value in session.run(["same", "twice"], {"x": np.ones(1, "float32")})] == [[1], [2]]


# Failures


class Cube(mg.Op):
    def __init__(self, x):
        super().__init__(Cube, [x])

    def infer_shape(self, input_shapes):
        return input_shapes[0]


class Shifted(type(mg.relu(0))):
    """It must not pass for the built-in op that it derives from."""

    numpy = staticmethod(lambda x: np.maximum(x, 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, w: mg.softmax(Cube(x)), r"'cube' \(made at .*test_files.py.*Cube is a custom op"),
        (lambda x, w: Shifted(x), "Shifted is a custom op"),
        (lambda x, w: mg.assign(w, w + 1), "'assign'.*train op"),
        (lambda x, w: mg.optim.SGDOptimizer().minimize((x * w).sum()), "train op"),
        (lambda x, w: mg.gradients(mg.pad(w, 1), [w]), "in the gradient of 'pad'.*Slice"),
    ],
)
def test_a_refusal_names_the_op_and_keeps_the_old_file(build, message, path):
    path.write_bytes(b"old")
    with pytest.raises(mg.OptionError, match=message):
        mg.onnx.export(build(mg.placeholder("x", (None, 2)), mg.Variable("w", [1.0, 2.0])), path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"old")


def test_a_full_disk_keeps_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*model\.onnx"):
        mg.onnx.export(mg.constant(1), path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"old")


def test_weights_too_large_for_a_file(path):
    with pytest.raises(mg.OptionError, match="2 GiB"):
        mg.onnx.export(mg.init.zeros((2**15, 2**14)), path)


def test_bad_arguments(path):
    x = mg.placeholder("x")
    with pytest.raises(mg.ShapeError, match=r"rank of 'x'.*feed_dict"):
        mg.onnx.export(-x, path)
    with pytest.raises(mg.FeedError, match="unknown feed 'y'"):
        mg.onnx.export(-x, path, {"y": [1]})
    with pytest.raises(mg.DtypeError, match="nodes to export"):
        mg.onnx.export(mg.Executor([x], backend="numpy"), path)
    with pytest.raises(mg.OptionError, match="at least one"):
        mg.onnx.export([], path)
    with pytest.raises(mg.OptionError, match="path"):
        mg.onnx.export(x, None)
    with pytest.raises(mg.OptionError, match="not a regular file"):
        mg.onnx.export(mg.constant(1), path.parent)
    with pytest.raises(FileNotFoundError, match=r"absent.model\.onnx"):
        mg.onnx.export(-x, path.parent / "absent" / "model.onnx", {"x": [1]})
    assert os.listdir(path.parent) == []


def test_a_missing_package_gives_the_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=re.escape('pip install ".[onnx]"')):
        mg.onnx.export(mg.constant(1), path)


def test_the_package_is_imported_late():
    code = "import sys, minigraph.onnx; assert 'onnx' not in sys.modules; import onnx; onnx.ModelProto"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_sparse_placeholder_is_refused_only_if_it_is_needed(path):
    a, x = mg.sparse_placeholder("a", (2, 2)), mg.placeholder("x")
    feeds = {a: scipy.sparse.eye(2), x: np.ones((2, 3))}
    with pytest.raises(mg.OptionError, match=r"cannot export 'a'.*sparse.*segment_sum"):
        mg.onnx.export(mg.sparse_matmul(a, x), path, feeds)
    assert [each.shape for each in exported(-x, path, feeds).get_inputs()] == [["x_batch", 3]]


def test_bfloat16_inputs_and_weights_stay_narrow(path):
    x, w = mg.placeholder("x", dtype="bfloat16"), mg.Variable("w", [[1.5], [2.0]], dtype="bfloat16")
    last = mg.scan(lambda h, row: (mg.tanh(h + row @ w), None), w[0], x)[0]
    session = exported(last, path, {x: np.ones((3, 2), x.dtype)})
    assert [each.type for each in session.get_inputs() + session.get_outputs()] == ["tensor(bfloat16)"] * 2
    stored = next(each for each in onnx.load(path).graph.initializer if each.name == "w")
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), w.value, strict=True)
