"""Exported files pass ONNX's full check, and onnxruntime computes from them what minigraph does."""

import errno
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import minigraph as mg
from minigraph import hetu
from tests.onnx.helpers import assert_matches, exported, operators, run, weight
from tests.op_table import ROWS

# The rows that cannot be exported with a free batch, and the op that the error names. With fixed sizes they can.
NEED_FIXED_SIZES = {
    "sparse_softmax_cross_entropy is_grad=True": "sparse_softmax_cross_entropy_gradient",
    "sigmoid_focal num_positives=None num_classes=3": "sigmoid_focal",
    "sigmoid_focal num_positives=4 num_classes=2 gamma=0.5 scale=3": "sigmoid_focal",
    "center": "center",
}
NEED_FIXED_CLASSES = {"nll", "sparse_softmax_cross_entropy", "softmax_focal"}
NO_FLOAT64_KERNEL = {"erf", "gelu", "conv2d", "avg_pool2d"}  # in onnxruntime


def rows(wanted):
    return pytest.mark.parametrize("row", list(filter(wanted, ROWS)), ids=lambda row: row.name)


def kind(row):
    return row.name.split()[0]


def check_row(row, path, shapes, dtype="float32", batches=(5, 2)):
    built = row.build(dtype, shapes=shapes)
    session = exported(built.output, path, built.feeds)
    for batch in batches:
        feeds = dict(zip(built.inputs, row.build(dtype, batch).feeds.values()))
        assert_matches(session, [built.output], feeds, dtype)


@rows(lambda row: row.name not in NEED_FIXED_SIZES)
@pytest.mark.parametrize("shapes", ["batch", "none"])
def test_row_with_a_free_batch(row, shapes, path):
    if shapes == "none" and any("N" in spec.shape[1:] for spec in row.inputs):
        shapes = "rank"  # an example frees only the first axis
    check_row(row, path, shapes, batches=(5, 2, 1))


@rows(lambda row: row.name not in NEED_FIXED_SIZES and kind(row) not in NEED_FIXED_CLASSES)
def test_row_with_every_size_free(row, path):
    check_row(row, path, "rank")


@rows(lambda row: True)
def test_row_with_fixed_sizes(row, path):
    check_row(row, path, "known", batches=[5])


@rows(lambda row: row.dtypes and row.name not in NEED_FIXED_SIZES)
def test_row_in_other_dtypes(row, path):
    for dtype in row.dtypes:
        if dtype == "float64" and kind(row) in NO_FLOAT64_KERNEL:
            mg.onnx.export(row.build(dtype, shapes="batch").output, path)
            onnx.checker.check_model(path, full_check=True)
        else:
            check_row(row, path, "batch", dtype)


@pytest.mark.parametrize(("name", "op"), NEED_FIXED_SIZES.items())
def test_row_that_needs_fixed_sizes_is_refused_by_name(name, op, path):
    (row,) = (row for row in ROWS if row.name == name)
    with pytest.raises(mg.OptionError, match=re.escape(f"cannot export '{name}/{op}'") + ".*op_table.*free sizes"):
        mg.onnx.export(row.build(shapes="batch").output, path)
    assert os.listdir(path.parent) == []


@rows(lambda row: row.name not in NEED_FIXED_SIZES and kind(row) in NEED_FIXED_CLASSES)
def test_a_free_number_of_classes_is_refused_by_name(row, path):
    with pytest.raises(mg.OptionError, match=f"/{kind(row)}'.*number of classes"):
        mg.onnx.export(row.build(shapes="rank").output, path)


# Models


def dense(random, x, name, outputs):
    with mg.scope(name):
        return x @ weight(random, "w", x.shape[-1], outputs) + weight(random, "b", outputs)


def mlp(random):
    x = mg.placeholder("x", (None, 784))
    hidden = mg.dropout(mg.relu(dense(random, x, "first", 32)), 0.5)
    return (
        x,
        dense(random, mg.leaky_relu(dense(random, hidden, "second", 16)), "last", 10),
        lambda n: random.normal(size=(n, 784)),
    )


def lenet(random):
    x = mg.placeholder("x", (None, 1, 28, 28))
    y = mg.batch_norm(
        mg.conv2d(x, weight(random, "c1", 6, 1, 5, 5), padding=2),
        weight(random, "scale", 6),
        weight(random, "shift", 6),
    )
    y = mg.conv2d(mg.max_pool2d(mg.relu(y), 2), weight(random, "c2", 16, 6, 5, 5)) + weight(random, "bias", 16, 1, 1)
    y = mg.avg_pool2d(mg.relu(y), 2).reshape(-1, 400)
    logits = dense(random, mg.tanh(dense(random, mg.tanh(dense(random, y, "f1", 120)), "f2", 84)), "f3", 10)
    return x, logits, lambda n: random.normal(size=(n, 1, 28, 28))


def transformer(random):
    """Its length is free too: a batch of n has n + 3 tokens in each row."""
    ids = mg.placeholder("ids", (None, None), "int32")
    batch, time = mg.size(ids, 0), mg.size(ids, 1)
    x = mg.embedding(weight(random, "tokens", 10, 16), ids)
    x = x + mg.embedding(weight(random, "positions", 12, 16), mg.cumsum(mg.ones_like(ids), 1) - 1)

    def normalized(x):
        return mg.layer_norm(x, weight(random, "scale", 16), weight(random, "shift", 16))

    for _ in range(2):
        with mg.scope("block"):
            parts = mg.split(dense(random, normalized(x), "qkv", 48), 3, -1)
            heads = [mg.transpose(part.reshape(batch, time, 2, 8), (0, 2, 1, 3)) for part in parts]
            mixed = mg.transpose(mg.attention(*heads, causal=True), (0, 2, 1, 3)).reshape(batch, time, 16)
            x = x + mg.dropout(dense(random, mixed, "out", 16), 0.1)
            x = x + dense(random, mg.gelu(dense(random, normalized(x), "up", 32)), "down", 16)
    return ids, dense(random, normalized(x), "head", 10), lambda n: random.integers(10, size=(n, n + 3))


@pytest.mark.parametrize(
    ("model", "idioms"),
    [
        (mlp, {"MatMul", "Relu", "LeakyRelu"}),
        (lenet, {"Conv", "BatchNormalization", "MaxPool", "AveragePool"}),
        (transformer, {"Gather", "LayerNormalization", "Softmax", "Gelu"}),
    ],
)
def test_model_after_training(model, idioms, path, random):
    x, logits, draw = model(random)
    example = {x: draw(4)}
    before = mg.evaluate(logits, example)
    train = mg.optim.AdamOptimizer(0.01).minimize(mg.square(logits - 1).mean())
    mg.Executor([train], backend="numpy").run(feed_dict=example)
    outputs = [logits, mg.softmax(logits)]
    session = exported(outputs, path)
    assert np.abs(run(session, example)[0] - before).max() > 0.01
    for batch in (1, 7):
        assert_matches(session, outputs, {x: draw(batch)})
    assert idioms <= set(operators(path))
    assert not any(re.search("dropout|adam", each.name, re.I) for each in onnx.load(path).graph.initializer)


def test_hetu_spellings(path, random):
    x, labels = mg.Variable("x"), mg.Variable("labels")
    rows = hetu.array_reshape_op(x, (-1, 12))
    p = hetu.softmax_op(hetu.linear_op(rows, weight(random, "w", 3, 12), weight(random, "b", 3), trans_B=True))
    outputs = [
        hetu.reduce_mean_op(hetu.crossentropy_sparse_op(p, labels), [0]),
        hetu.crossentropy_op(p, hetu.one_hot_op(labels, 3)),
        hetu.nll_loss_op(hetu.log_op(p), labels, 3),
        hetu.reduce_sum_op(x, [0, 2], [False, True]),
        hetu.slice_op(x, (1, 0, 1), (-1, 2, 2)),
        hetu.pad_op(x, [[1, 2]], constant_values=3),
        hetu.broadcastto_op(weight(random, "row", 4), x),
        hetu.broadcast_shape_op(p, (-1, 2, 3), [1]),
        hetu.broadcast_shape_op(p, (2, -1, 3)),
        hetu.batch_matmul_op(x, x, trans_A=True),
        hetu.sum_op([hetu.dropout_op(x, 0.5)]),
    ]

    def feeds(batch):
        return {x: random.normal(size=(batch, 3, 4)), labels: random.integers(3, size=batch)}

    session = exported(outputs, path, feeds(4))
    for batch in (2, 5):
        assert_matches(session, outputs, feeds(batch))


def test_gradients_at_fixed_sizes(path, random):
    x, w = mg.placeholder("x", (3, 4)), weight(random, "w", 4, 2)
    y = mg.gelu(mg.batch_norm(x @ w, weight(random, "scale", 2), weight(random, "shift", 2)))
    outputs = mg.gradients(y.sum(), [x, w])
    assert_matches(exported(outputs, path), outputs, {x: random.normal(size=(3, 4))})


def test_a_data_loader_becomes_an_input(path):
    x = mg.data.dataloader_op([mg.data.Dataloader(np.ones((6, 3), "float32"), 2, "train")])
    (got,) = exported(2 * x, path).run(None, {"dataloader": np.full((5, 3), 4, "float32")})
    np.testing.assert_array_equal(got, np.full((5, 3), 8))


# Corners


def against_numpy(functions, arrays, path, rtol=1e-6):
    """Each function is called with a module, mg or np, and a node or an array."""
    x = mg.placeholder("x", (None,) * arrays[0].ndim, arrays[0].dtype)
    session = exported([function(mg, x) for function in functions], path)
    for array in arrays:
        for number, (got, function) in enumerate(zip(run(session, {x: array}), functions, strict=True)):
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(got, function(np, array), rtol, err_msg=f"number {number}", strict=True)


def test_slices_at_every_length(path):
    bounds = [None, -4, -1, 0, 2]
    keys = [slice(start, stop, step) for start in bounds for stop in bounds for step in (1, 2, -1, -2)]
    against_numpy([lambda m, x, key=key: x[key] for key in keys], [np.arange(n) for n in (0, 1, 3, 6)], path)


def test_mixed_indices(path, random):
    s, i, j = np.s_, np.array([[0], [-1]]), np.array([1, 0, 1])
    keys = [
        s[i, :, j],
        s[0, :, j],
        s[:, i, j],
        s[:, 1, ..., j],
        s[None, ..., None, -1],
        s[:, i, None, j],
        s[1, i, ::-1],
    ]
    against_numpy([lambda m, x, key=key: x[key] for key in keys], [random.normal(size=(2, 3, 4, 5))], path)


def test_padding_wider_than_the_axis(path):
    modes = ["constant", "edge", "reflect", "symmetric", "wrap"]
    pads = [lambda m, x, mode=mode: m.pad(x, (5, 7), mode) for mode in modes]
    against_numpy(pads, [np.arange(n) + 1 for n in (1, 2, 3, 9)], path)


def test_einsum_broadcasts(path, random):
    w, column = random.normal(size=(2, 1, 4)), random.normal(size=(3, 1))
    functions = [
        lambda m, x: m.einsum("...i,...i->...", w, x),
        lambda m, x: m.einsum("ij,ij->j", column, x),
        lambda m, x: m.einsum("aB,->Ba", x, x.sum()),
    ]
    against_numpy(functions, [random.normal(size=(3, 4))], path)


def test_division_rounds_down(path):
    functions = [lambda m, x, y=y: x // y for y in (0.1, -3.0, 0.0, np.inf)] + [lambda m, x: x % -0.3]
    against_numpy(functions, [np.array([1.0, -1.0, 0.0, 6.0, -7.5])], path)


def test_tiny_and_infinite_values(path):
    values = np.array([1e-20, -1e-9, 1e-4, -0.3, -1, 30, np.inf, -np.inf, np.nan], "float32")
    functions = [lambda m, x: m.expm1(x), lambda m, x: m.log1p(x), lambda m, x: np.isfinite(x)]
    against_numpy(functions, [values], path)


def test_sinh_and_cosh_over_all_of_float64(path):
    values = np.array([0, 1e-20, -3, 710.2, -710.2, -np.inf, np.nan])
    against_numpy([lambda m, x: m.sinh(x), lambda m, x: m.cosh(x)], [values], path, 1e-13)


def test_stable_forms(path):
    x = mg.placeholder("x", (None, 2))
    outputs = [mg.log(mg.softmax(x)), mg.log(mg.sigmoid(x)), mg.log(1 + mg.exp(x)), mg.logsumexp(x, 1)]
    got = run(exported(outputs, path), {x: [[-500, 500]]})
    for value, expected in zip(got, [[[-1000, 0]], [[-500, 0]], [[0, 500]], [500]]):
        np.testing.assert_allclose(value, expected, atol=1e-5)


def test_masks_hide_everything(path):
    x, mask = mg.placeholder("x", (None, 2)), mg.placeholder("mask", (None, 1), "bool")
    ones = mg.ones_like(x)
    session = exported([mg.losses.mse(x, ones, mask=mask), mg.attention(ones, ones, ones, mask)], path)
    loss, mixed = run(session, {x: [[3, 3], [np.nan, np.inf]], mask: [[True], [False]]})
    assert (loss, mixed.tolist()) == (4, [[1, 1], [0, 0]])
    assert run(session, {x: [[3, 3]], mask: [[False]]})[0] == 0


@pytest.mark.parametrize("bad", [3, -1, 0.5])
def test_a_bad_label_fails_in_the_runtime_too(bad, path):
    x, labels = mg.placeholder("x", (None, 3)), mg.placeholder("labels", (None,))
    session = exported(mg.losses.sparse_softmax_cross_entropy(x, labels), path)
    assert run(session, {x: np.zeros((2, 3)), labels: [2, -100]})[0] == pytest.approx(np.log(3))
    with pytest.raises(InvalidArgument, match="sparse_softmax_cross_entropy"):
        run(session, {x: np.zeros((2, 3)), labels: [2, bad]})


def test_free_sizes_are_independent(path):
    a, b = mg.placeholder("a", (None, 2)), mg.placeholder("b", (None, None))
    outputs = [mg.exp(mg.exp(a)).sum(0), mg.exp(mg.exp(b)).sum(0)]
    session = exported(outputs, path)
    assert [each.shape for each in session.get_inputs()] == [["a_batch", 2], ["b_batch", "b_axis1"]]
    assert_matches(session, outputs, {a: np.zeros((3, 2)), b: np.ones((5, 4))})


def test_a_deep_graph(path):
    y = x = mg.placeholder("x", ())
    for _ in range(sys.getrecursionlimit() + 1):
        y = -y
    mg.onnx.export(y, path)
    assert operators(path) == ["Neg"] * (sys.getrecursionlimit() + 1)
    assert onnx.load(path).graph.input[0].name == x.name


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
        (lambda x, w: mg.softmax(Cube(x)), r"'cube' \(made at .*test_onnx.py.*Cube is a custom op"),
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
