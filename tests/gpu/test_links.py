"""minigraph.gpu_links: values, streams, and calls from a user's op."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import minigraph as mg
from minigraph import gpu_links as links
from minigraph.gpu.device import open_gpu
from tests import references
from tests.emulator import PROJECT, counters, is_emulated
from tests.gpu.helpers import GPU, assert_close, emulator_only
from tests.gpu.link_cases import FOCAL, PAIRS, Foreign, blank

on_gpu = pytest.mark.gpu
P, T = PAIRS["bce"].arrays(6, 5)
BCE = references.binary_cross_entropy(P.astype(float), T.astype(float), reduction="none")


def test_the_links_load_on_first_use_and_without_a_gpu():
    script = (
        "import sys, minigraph as mg; assert 'minigraph.gpu_links' not in sys.modules; "
        "assert mg.gpu_links.masked_mse and 'pycuda' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=PROJECT, check=True)


def check(pair, rows, width, dtype="float32", lead=0):
    arrays = pair.arrays(rows, width, dtype)
    loss, upstream, gradient = pair.expected(arrays)
    inputs = [Foreign(x, lead) for x in arrays]
    out = blank(loss.shape, dtype, lead=lead)
    pair.value(*inputs, out)
    assert_close(out.read(), loss, dtype)
    out = blank(gradient.shape, dtype, lead=lead)
    pair.gradient(*inputs, Foreign(upstream.astype(dtype), lead), out)
    assert_close(out.read(), gradient, dtype)
    assert all(np.array_equal(on_device.read(), x) for on_device, x in zip(inputs, arrays))


@on_gpu
@pytest.mark.parametrize("name", PAIRS)
def test_values_and_gradients_at_any_size_and_alignment_from_one_compile(name):
    check(PAIRS[name], 5, 7)
    before = counters() if is_emulated() else None
    for rows, width, lead in [(5, 7, 1), (4, 4, 0), (2, 33, 3), (19, 2, 2), (5, 7, 0)]:
        check(PAIRS[name], rows, width, lead=lead)
    assert before is None or (counters() - before).modules_loaded == 0


@on_gpu
def test_float16():
    check(PAIRS["bce"], 5, 7, "float16", lead=1)


@on_gpu
def test_float64():
    """Against the formula, since differences are too coarse for it."""
    x, target, mask = arrays = PAIRS["masked mse"].arrays(5, 7, "float64")
    links.masked_mse_gradient(*map(Foreign, arrays), 0.1, out := blank(x.shape, "float64"))
    assert_close(out.read(), 0.1 * 2 * mask * (x - target) / mask.sum(), "float64")


@on_gpu
def test_bfloat16_logits_give_a_float32_loss(random):
    logits = mg.array(random.normal(size=(2, 3, 700)), GPU, "bfloat16")
    labels, out = random.integers(0, 700, (2, 3)), mg.empty((2, 3), GPU)
    links.softmax_cross_entropy_sparse(logits, mg.array(labels, GPU, "int64"), -1, out)
    assert_close(out, references.sparse_softmax_cross_entropy(logits.asnumpy().astype(float), labels, reduction="none"))


@on_gpu
def test_numbers_for_one_element_and_none_to_count_the_positives():
    pair = PAIRS["sigmoid focal"]
    x, labels, _ = arrays = pair.arrays(2, 3)
    _, upstream, gradient = pair.expected(arrays)
    for count, factor in [(7, 1), (14.0, 0.5)]:
        pair.gradient(Foreign(x), Foreign(labels), count, float(upstream), out := blank(x.shape))
        assert_close(out.read(), gradient * factor)
    pair.value(Foreign(x), Foreign(labels), None, out := blank((1,)))
    assert_close(out.read()[0], references.sigmoid_focal(x.astype(float), labels, None, **FOCAL))


@on_gpu
def test_an_empty_batch():
    nothing = mg.empty((0, 3), GPU)
    links.binary_cross_entropy(nothing, nothing, nothing)
    links.masked_mse(nothing, nothing, nothing, out := blank((1,)))
    assert out.read() == 0


@on_gpu
def test_a_bad_value_raises_what_the_loss_raises_and_the_link_stays_usable():
    logits, out = Foreign(np.zeros((2, 4), "float32")), blank((2,))
    for label in [4, -2, 0.5]:
        with pytest.raises(mg.LabelError, match="at position 1"):
            links.softmax_cross_entropy_sparse(logits, Foreign(np.float32([0, label])), -1, out)
    links.softmax_cross_entropy_sparse(logits, Foreign(np.float32([0, 3])), -1, out)
    assert_close(out.read(), np.log([4, 4]))


STREAMS = {
    "PyCUDA's": lambda stream: stream,
    "CuPy's": lambda stream: SimpleNamespace(ptr=stream.handle),
    "PyTorch's": lambda stream: SimpleNamespace(cuda_stream=stream.handle),
    "a handle": lambda stream: stream.handle,
}


@on_gpu
@pytest.mark.parametrize("lead", [0, 1])
@pytest.mark.parametrize("kind", [*STREAMS, "named by the array", "the default"])
def test_a_link_comes_after_earlier_work_on_its_stream_and_before_later_work(kind, lead):
    source, label, copy = Foreign(P), Foreign(T), blank(P.shape)
    prediction, out = blank(P.shape, lead=lead), blank(P.shape, lead=lead)
    links.binary_cross_entropy(source, label, out)  # compiling would wait for everything
    with open_gpu(0) as gpu:
        stream = None if kind == "the default" else gpu.cuda.Stream(1)  # 1: no other stream waits for it
        if kind == "named by the array":
            prediction.__cuda_array_interface__["stream"] = stream.handle
        gpu.cuda.memcpy_dtod_async(out.address, copy.address, P.nbytes, stream)
        gpu.cuda.memcpy_dtod_async(prediction.address, source.address, P.nbytes, stream)
        links.binary_cross_entropy(prediction, label, out, STREAMS[kind](stream) if kind in STREAMS else None)
        gpu.cuda.memcpy_dtod_async(copy.address, out.address, P.nbytes, stream)
        (stream or gpu.context).synchronize()
        del stream
    assert_close(copy.read(), BCE)


@on_gpu
@emulator_only
def test_aligned_arrays_are_used_where_they_lie():
    arrays = Foreign(P), Foreign(T), blank(P.shape)
    links.binary_cross_entropy(*arrays)
    before = counters()
    links.binary_cross_entropy(*arrays)
    used = counters() - before
    assert (used.allocations, used.bytes_on_device) == (0, 0) and used.bytes_to_host + used.bytes_to_device < P.nbytes


@on_gpu
def test_threads_with_different_sizes_share_a_link():
    def work(rows):
        for _ in range(10):
            links.binary_cross_entropy(Foreign(P[:rows]), Foreign(T[:rows]), out := blank((rows, 5)))
            assert_close(out.read(), BCE[:rows])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [2, 4, 6]))


class Linked(mg.Op):
    """An op as Hetu writes one: `compute` hands its arrays and its stream to a link."""

    supports_gpu = True

    def __init__(self, link, shape, *inputs):
        super().__init__(Linked, list(inputs))
        self.link, self.out_shape, self.addresses = link, shape, []

    def infer_shape(self, input_shapes):
        return self.out_shape

    def compute(self, input_vals, output_val, stream_handle=None):
        self.addresses += [x.gpudata for x in input_vals]
        self.link(*input_vals, output_val, stream_handle)


@on_gpu
def test_links_in_the_middle_of_a_step(random):
    """`tripled` lies in the step's arena while the links use theirs, and its slice is off the alignment."""
    x, mask = mg.placeholder("x", (7, 5)), mg.placeholder("mask", (6, 5), "bool")
    tripled = 3 * x
    inputs = tripled[1:], mg.constant(T), mask
    loss = Linked(links.masked_mse, (1,), *inputs)
    gradient = Linked(links.masked_mse_gradient, (6, 5), *inputs, 2 * loss)
    executor = mg.Executor([loss, gradient + tripled[:-1]], GPU)
    for _ in range(3):  # the later runs replay graphs
        xs, flags = random.normal(size=(7, 5)), random.random((6, 5)) < 0.7
        value, both = executor.run(feed_dict={x: xs, mask: flags})
        expected = references.mse(3 * xs[1:], T, mask=flags)
        assert_close(value, [expected])
        assert_close(both, 2 * expected * 2 * flags * (3 * xs[1:] - T) / flags.sum() + 3 * xs[:-1])
    assert any(address % 16 for address in loss.addresses)


@on_gpu
def test_pycuda_arrays():
    with open_gpu(0):
        from pycuda import gpuarray

        out = gpuarray.empty(P.shape, "float32")
        links.binary_cross_entropy(gpuarray.to_gpu(P), gpuarray.to_gpu(T), out)
        assert_close(out.get(), BCE)
        with pytest.raises(mg.ShapeError, match="C order"):
            links.binary_cross_entropy(gpuarray.to_gpu(P).T, gpuarray.to_gpu(T).T, out.reshape(5, 6))
        del out


@on_gpu
def test_a_tensor_that_requires_a_gradient_is_read_detached():
    prediction = SimpleNamespace(requires_grad=True, detach=lambda plain=Foreign(P): plain)  # noqa: B008
    links.binary_cross_entropy(prediction, Foreign(T), out := blank(P.shape))
    assert_close(out.read(), BCE)


@on_gpu
@pytest.mark.skipif(is_emulated(), reason="PyTorch cannot use the emulator")
def test_pytorch_tensors_and_streams():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        prediction, label = (torch.tensor(x / 2, device="cuda", requires_grad=True) * 2 for x in (P, T))
        links.binary_cross_entropy(prediction, label, out := torch.empty_like(label), stream)
        assert_close(out.cpu().numpy(), BCE)


@on_gpu
@pytest.mark.skipif(is_emulated(), reason="CuPy cannot use the emulator")
def test_cupy_arrays_and_streams():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        links.binary_cross_entropy(cupy.asarray(P), cupy.asarray(T), out := cupy.empty(P.shape, "float32"), stream)
        assert_close(out.get(), BCE)
