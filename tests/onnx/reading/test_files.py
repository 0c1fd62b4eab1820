"""Files that are damaged, foreign or in several parts."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import minigraph as mg
from tests.onnx.reading.helpers import write

LAYER = "g (float[n, 2] x) => (float[n, 2] y) { h = MatMul(x, w)  y = Softmax<axis=1>(h) }"
W = np.float32([[1, 2], [3, 5]])


def test_every_truncation_is_refused(path):
    model = onnx.load(write(path, LAYER, w=W))
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(mg.CheckpointError, match=r"(?s)not an ONNX model, or it is cut short.*model\.onnx"):
            mg.onnx.load(path)


@pytest.mark.parametrize("data", [b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4" + bytes(99), b"\x80\4N."])
def test_a_foreign_file(data, path):
    path.write_bytes(data)
    with pytest.raises(mg.CheckpointError, match="not an ONNX model"):
        mg.onnx.load(path)


def test_what_is_no_file(path):
    for wrong in (path, path.parent):
        with pytest.raises(mg.CheckpointError, match="cannot read the file"):
            mg.onnx.load(wrong)
    with pytest.raises(mg.OptionError, match="a string or a Path, but got a ModelProto"):
        mg.onnx.load(onnx.ModelProto())


def test_a_damaged_byte_gives_a_model_or_one_of_our_errors(path, random):
    data, refused = write(path, LAYER, w=W).read_bytes(), 0
    for at in range(len(data)):
        path.write_bytes(data[:at] + random.bytes(1) + data[at + 1 :])
        try:
            assert isinstance(mg.onnx.load(path), mg.Model)
        except mg.MinigraphError:
            refused += 1
    assert refused > len(data) / 2


def test_one_error_lists_all_unknown_ops(path):
    text = """g (float[2] x, bool c) => (float[2] y) {
        a = Unique(x)  b = Frobnicate(x)  d = own.Relu(x)  e = own.Inner(x)  f = Bernoulli(x)  again = Unique(x)
        y = If(c) <then_branch = t () => (float[2] p) { p = NonZero(x) },
                   else_branch = e () => (float[2] q) { q = Neg(x) }> }
        <domain: "own", opset_import: ["": 20]> Inner (a) => (b) { b = DFT(a) }"""
    ops = r"Bernoulli, DFT, Frobnicate \(not in opset 20\), NonZero, Relu of the domain 'own', Unique\n"
    with pytest.raises(mg.OptionError, match=f"does not support these ops: {ops}"):
        mg.onnx.load(write(path, text))


@pytest.mark.parametrize("opset", [6, 99])
def test_an_unknown_opset(opset, path):
    with pytest.raises(mg.OptionError, match=f"does not support opset {opset}, only 7 to"):
        mg.onnx.load(write(path, LAYER, opset, w=W))


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = Add(x, later) later = Neg(x)", mg.CheckpointError, "'later' is used, but nothing before it makes it"),
        ("y = Add(x)", mg.CheckpointError, "cannot have 1 inputs"),
        ("y = Clip(, x)", mg.CheckpointError, "its input 'input' cannot be left out"),
        ("y = Concat(x, x)", mg.CheckpointError, "lacks the attribute 'axis'"),
        ("y = Relu<kernel=1>(x)", mg.CheckpointError, "no attribute 'kernel'"),
        ("y = Cast<to=2>(x)", mg.DtypeError, "does not support the dtype uint8"),
        ("y = MatMul(x, x)", mg.ShapeError, "inner sizes"),
        ('y = Gelu<approximate="roughly">(x)', mg.OptionError, "approximate='roughly', only 'none', 'tanh'"),
    ],
)
def test_a_bad_node_is_named(nodes, error, message, path):
    with pytest.raises(error, match=f"(?s){message}.*node 'y'.*model.onnx"):
        mg.onnx.load(write(path, f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"))


def test_a_function_that_calls_itself(path):
    text = """g (float x) => (float y) { y = own.F(x) }
        <domain: "own", opset_import: ["": 20, "own": 1]> F (a) => (b) { b = own.F(a) }"""
    with pytest.raises(mg.CheckpointError, match="'F' calls itself"):
        mg.onnx.load(write(path, text))


def with_external_data(folder, **entries):
    """A model in `folder`, and its weights after 8 other bytes, both there and in the folder above."""
    folder.mkdir()
    model = onnx.load(write(folder / "model.onnx", LAYER, w=W))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in ({"location": "weights", "offset": "8", "length": "16"} | entries).items():
        tensor.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for each in (folder, folder.parent):
        (each / "weights").write_bytes(bytes(8) + W.tobytes())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    np.testing.assert_array_equal(mg.onnx.load(with_external_data(tmp_path / "in")).variables["w"].value, W)


def test_external_data_in_a_cache_of_links(tmp_path):
    blobs = with_external_data(tmp_path / "blobs").parent
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(blobs / name)
    np.testing.assert_array_equal(mg.onnx.load(tmp_path / "snapshot" / "model.onnx").variables["w"].value, W)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "'absent', is missing"),
        ({"offset": "12"}, "is cut short: it has 24 of 28 bytes"),
        ({"offset": "-8"}, "has offset '-8'"),
        ({"length": "8"}, "16 bytes are needed"),
        ({"location": "../weights"}, "leads out of the model's folder"),
        ({"location": "..\\weights"}, "leads out of the model's folder"),
        ({"location": "{above}/weights"}, "leads out of the model's folder"),
        ({"location": "link"}, "leads out of the model's folder"),
    ],
)
def test_bad_external_data(entries, message, tmp_path):
    path = with_external_data(tmp_path / "in", **{key: x.format(above=tmp_path) for key, x in entries.items()})
    (path.parent / "link").symlink_to(tmp_path / "weights")
    with pytest.raises(mg.CheckpointError, match=f"external data of 'w'.*{message}"):
        mg.onnx.load(path)


def test_names_stay_out_of_generated_code(path, executor):
    model, name = onnx.load(write(path, LAYER, w=W)), '*/ "\\\n#error marker\n/* {0} %s'
    graph = model.graph
    graph.input[0].name, graph.initializer[0].name = graph.node[0].input[:] = f"x{name}", f"w{name}"
    graph.node[0].name = graph.node[1].name = name
    onnx.save(model, path)
    loaded = mg.onnx.load(path)
    y, feeds = loaded.outputs["y"], {loaded.inputs[f"x{name}"]: [[1, 0]]}
    assert list(loaded.variables) == [f"w{name}"]
    assert all("marker" not in mg.kernel_source([y], target, feeds) for target in ("c", "cuda"))
    np.testing.assert_allclose(executor([y]).run(feed_dict=feeds)[0].asnumpy(), [[0.268941, 0.731059]], 1e-5)


def test_the_onnx_package_is_imported_only_to_load():
    script = """if True:
        import sys, minigraph.onnx
        assert "onnx" not in sys.modules
        sys.modules["onnx"] = None
        minigraph.onnx.load("model.onnx")"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "ImportError: load needs the onnx package" in done.stderr
