"""What ONNX's node tests leave out: free sizes, older opsets, bodies and functions. onnxruntime is the reference."""

import numpy as np
import pytest

import minigraph as mg
from tests.onnx.reading.helpers import arrays, check, write

ON_IMAGES = [
    'y = Conv<auto_pad="SAME_LOWER", strides=[2, 3]>(x, w)',
    "y = Conv<pads=[0, 2, 1, 0], dilations=[1, 2]>(x, w)",
    "y = ConvTranspose<strides=[2, 2], pads=[1, 0, 0, 2], output_padding=[1, 0]>(x, w)",
    "y = MaxPool<kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=1>(x)",
    "y = MaxPool<kernel_shape=[2, 2], dilations=[2, 1]>(x)",
    "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>(x)",
    'y = AveragePool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
    "y = LpPool<kernel_shape=[2, 3], strides=[2, 1], p=3>(x)",
    's = Constant<value_floats=[1.0, 1.0, 2.0, 0.5]>() y = Resize<mode="linear">(x, , s)',
    'p = Constant<value_ints=[0, 0, -1, 2, 0, 0, 2, -3]>() y = Pad<mode="edge">(x, p)',
    "p = Constant<value_ints=[0, 0, -1, 2, 0, 0, 2, -3]>() y = Pad(x, p)",
    "s = Shape(x) flat = Flatten<axis=3>(x) y = Reshape(flat, s)",
    "y, rest = Split<axis=3, num_outputs=2>(x)",
]


@pytest.mark.parametrize("nodes", ON_IMAGES)
def test_an_op_with_free_sizes(nodes, path, random):
    w = random.normal(size=(2, 2, 3, 3)).astype(np.float32) / 4
    write(path, f"g (float[n, 2, h, v] x) => (float[a, b, c, d] y) {{ {nodes} }}", w=w)
    check(path, *arrays((1, 2, 6, 7), (3, 2, 9, 8), (2, 2, 7, 12)))


def test_sizes_may_be_divided_compared_and_chosen(path, executor):
    text = """g (float[n, t] x) => (float[a, b] y) <int64 one = {1}, int64 two = {2}, int64[1] first = {0}> {
        s = Shape(x)  t = Gather(s, one)  half = Div(t, two)  few = Less(half, two)  end = Where(few, t, half)
        ends = Unsqueeze(end, first)  axes = Unsqueeze(one, first)  y = Slice(x, first, ends, axes) }"""
    check(write(path, text), *arrays((2, 3), (3, 9)), executor=executor)


def test_a_body_may_use_a_size_that_was_divided_outside(path):
    text = """g (float[n] x, bool c) => (float[a, b] y) <int64[1] two = {2}> {
        n = Shape(x)  half = Div(n, two)  s = Concat<axis=0>(two, half)
        y = If(c) <then_branch = a () => (float[a, b] p) { p = Reshape(x, s) },
                   else_branch = b () => (float[a, b] q) { q = ConstantOfShape(s) }> }"""
    check(write(path, text), *(case | {"c": np.array(c)} for case in arrays(4, 6) for c in (True, False)))


def test_an_old_softmax_spans_the_later_axes(path):
    write(path, "g (float[n, 3, t] x) => (float[n, 3, t] y) { y = Softmax<axis=1>(x) }", opset=11)
    check(path, *arrays((2, 3, 4)))


def test_a_spelled_out_logsumexp_does_not_overflow(path):
    write(path, "g (float[n] x) => (float y) { e = Exp(x) s = ReduceSum<keepdims=0>(e) y = Log(s) }")
    assert mg.evaluate(mg.onnx.load(path).outputs["y"], {"x": [1000, 1000]}) == pytest.approx(1000 + np.log(2))


def test_a_loop_that_a_condition_ends(path):
    text = """g (float[n] x) => (float[n] y) <bool go = {1}, int64 most = {5}> {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[n] h) => (bool more, float[n] next) {
            next = Mul(h, w)  top = ReduceMax<keepdims=0>(next)  more = Less(top, limit) }> }"""
    model = check(write(path, text, w=2, limit=9), {"x": np.float32([1, 2])}, {"x": np.float32([0.01])})
    (slope,) = mg.gradients(mg.sum(model.outputs["y"]), [model.variables["w"]])
    assert mg.evaluate(slope, {"x": [1, 2]}) == 3 * 3 * 2**2  # of (1 + 2)·w³


def test_a_branch_on_a_value(path):
    text = """g (float[n] x) => (float[n] y) { s = ReduceSum<keepdims=0>(x)  c = Greater(s, w)
        y = If(c) <then_branch = a () => (float[n] p) { p = Mul(x, w) },
                   else_branch = b () => (float[n] q) { q = Neg(x) }> }"""
    check(write(path, text, w=2), {"x": np.float32([1, 2])}, {"x": np.float32([1])})


def test_a_function_of_the_files_own(path):
    text = """g (float[n] x) => (float[n] y) { h = own.Leak<slope=0.5>(x) y = own.Leak<slope=0.25>(h) }
        <domain: "own", opset_import: ["": 20]> Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    check(write(path, text), *arrays(7))


def test_an_input_that_the_outputs_do_not_need_may_be_fed(path):
    model = check(write(path, "g (float[2, 3] x) => (int64[2] y) { y = Shape(x) }"), *arrays((2, 3)))
    assert list(model.inputs) == ["x"] and mg.evaluate(model.outputs["y"]).tolist() == [2, 3]


def test_an_input_that_decides_a_shape_must_be_a_constant(path):
    write(path, "g (float[n] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    with pytest.raises(mg.OptionError, match=r"(?s)constants=\{'s': \.\.\.\}.*the Reshape node 'y'"):
        mg.onnx.load(path)
    model = mg.onnx.load(path, constants={"s": [-1, 2]})
    assert list(model.inputs) == ["x"] and model.outputs["y"].shape == (None, 2)
    with pytest.raises(mg.OptionError, match=r"\['typo'\], but the inputs are \['x', 's'\]"):
        mg.onnx.load(path, constants={"typo": 1})
    with pytest.raises(mg.FeedError, match=r"has shape \(2,\)"):
        mg.onnx.load(path, constants={"s": [1, 2, 3]})


def test_statistics_and_settings_are_not_trained(path):
    text = """g (float[n, 2, t] x) => (float[n, 2, u] y) {
        a = BatchNormalization(x, scale, bias, mean, var)  b = Pow(a, two)  c = Add(b, mask)  d = Clip(c, low)
        y = Resize(d, , scales) }"""
    weights = {"scale": [1, 2], "bias": [0, 1], "mean": [1, 0], "var": [2, 3]}
    write(path, text, **weights, two=2, mask=[[0], [-np.inf]], low=0.5, scales=[1, 1, 2], unused=1)
    variables = check(path, *arrays((3, 2, 4))).variables
    assert [name for name, x in variables.items() if x.trainable] == ["scale", "bias"]
    assert [name for name, x in variables.items() if not x.trainable] == ["mean", "var", "two", "mask", "low"]


@pytest.mark.parametrize(("producer", "names"), [("pytorch", ["val_2", "gain"]), ("", ["val_1", "val_2", "gain"])])
def test_the_numbers_in_torchs_formulas_are_constants(producer, names, path):
    text = "g (float[2] x) => (float[2] y) { a = Div(x, val_1)  b = MatMul(a, val_2)  y = Mul(b, gain) }"
    write(path, text, producer=producer, val_1=2**0.5, val_2=[[1, 2], [3, 4]], gain=3)
    assert list(check(path, *arrays(2)).variables) == names
