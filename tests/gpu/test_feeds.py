"""Feeds that are already on the GPU, and results as other libraries see them."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.gpu.array import to_device
from minigraph.gpu.device import open_gpu
from tests.emulator import counters, is_emulated
from tests.gpu.helpers import GPU, emulator_only

pytestmark = pytest.mark.gpu

WHOLE = np.arange(48, dtype="float32").reshape(6, 8)


class Foreign:
    """Another library's array: `view` of `whole`, on the GPU."""

    def __init__(self, whole, view=lambda x: x, **extras):
        self.memory, part = to_device(whole, GPU), view(whole)
        address = self.memory.gpudata + part.ctypes.data - whole.ctypes.data
        layout = {"shape": part.shape, "typestr": part.dtype.str, "strides": part.strides}
        self.__cuda_array_interface__ = {**layout, "data": (address, True), "version": 3, **extras}


class Address(mg.Op):
    """Where its input lies."""

    supports_gpu = True

    def __init__(self, x):
        super().__init__(Address, [x])

    def infer_shape(self, input_shapes):
        return ()

    def infer_dtype(self, input_dtypes):
        return np.dtype("int64")

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = input_vals[0].gpudata


def doubled(feed, dtype="float32"):
    x = mg.placeholder("x", None, dtype)
    return mg.Executor([x + x], GPU).run(feed_dict={x: feed})[0]


def test_device_arrays_are_read_where_they_lie():
    x = mg.placeholder("x", (6, 8))
    steps = mg.Executor([x + x, Address(x)], GPU)
    for n, feed in enumerate([Foreign(WHOLE), Foreign(WHOLE * 2), Foreign(WHOLE * 3), doubled(WHOLE * 2)], 1):
        result, address = steps.run(feed_dict={x: feed})
        assert int(address) == feed.__cuda_array_interface__["data"][0]
        np.testing.assert_array_equal(result, WHOLE * 2 * n)


@emulator_only
def test_new_device_feeds_cost_no_copy_and_no_capture():
    x = mg.placeholder("x", (6, 8))
    steps, feeds = mg.Executor([x.sum()], GPU), [Foreign(WHOLE + n) for n in range(5)]
    for feed in feeds[:2]:
        steps.run(feed_dict={x: feed})
    before = counters()
    results = [steps.run(feed_dict={x: feed})[0] for feed in feeds]
    used = counters() - before
    assert (used.graph_launches, used.graphs_instantiated, used.bytes_on_device) == (5, 0, 0)
    assert (used.bytes_to_device, used.bytes_to_host) == (5 * 24, 5 * 8)  # the table, and the flag
    assert list(map(float, results)) == [(WHOLE + n).sum() for n in range(5)]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-2, 1::3],
        lambda x: x.reshape(-1)[1:],
        lambda x: np.broadcast_to(x[2], (3, 8)),
        lambda x: x[:0],
        lambda x: x[2, 4, ...],
    ],
    ids=["transposed", "backwards", "misaligned", "broadcast", "empty", "scalar"],
)
def test_odd_layouts(view):
    np.testing.assert_array_equal(doubled(Foreign(WHOLE, view)).asnumpy(), 2 * view(WHOLE), strict=True)


def test_other_dtypes_are_cast_as_on_the_host():
    np.testing.assert_array_equal(doubled(Foreign(WHOLE.astype("int64"))), 2 * WHOLE)
    np.testing.assert_array_equal(doubled(to_device(WHOLE, GPU), "int32"), 2 * WHOLE)
    with pytest.raises(mg.FeedError, match=r"0\.5"):
        doubled(Foreign(WHOLE + 0.5), "int32")


def test_what_cannot_be_read_is_refused():
    with pytest.raises(mg.FeedError, match="mask"):
        doubled(Foreign(WHOLE, mask=Foreign(WHOLE > 3)))
    with pytest.raises(mg.FeedError, match="no CUDA memory"):
        doubled(Foreign(WHOLE, data=(WHOLE.ctypes.data, True)))


def test_the_producers_stream_is_waited_for():
    with open_gpu(0) as gpu:
        stream, feed, source = gpu.cuda.Stream(1), Foreign(WHOLE * 0), to_device(WHOLE, GPU)
        feed.__cuda_array_interface__["stream"] = stream.handle
        gpu.cuda.memcpy_dtod_async(feed.memory.gpudata, source.gpudata, WHOLE.nbytes, stream)
        np.testing.assert_array_equal(doubled(feed), 2 * WHOLE)


def test_work_on_the_default_stream_is_waited_for():
    """PyTorch names no stream in its interface."""
    feed, source = Foreign(WHOLE * 0), to_device(WHOLE, GPU)
    x = mg.placeholder("x", (6, 8))
    steps = mg.Executor([x + x], GPU)
    steps.run(feed_dict={x: feed})
    with open_gpu(0) as gpu:
        gpu.cuda.memcpy_dtod_async(feed.memory.gpudata, source.gpudata, WHOLE.nbytes)
    np.testing.assert_array_equal(steps.run(feed_dict={x: feed})[0], 2 * WHOLE)


def test_host_feeds_of_any_layout():
    for feed in [WHOLE.T, WHOLE.astype(">f8"), WHOLE.tolist(), np.float32(3), WHOLE[:0]]:
        np.testing.assert_array_equal(doubled(feed), 2 * np.asarray(feed))


def test_a_result_can_feed_the_cpu_and_set_a_variable():
    result, x = doubled(WHOLE), mg.placeholder("x", (6, 8))
    np.testing.assert_array_equal(mg.Executor([x + 1]).run(feed_dict={x: result})[0], 2 * WHOLE + 1)
    np.testing.assert_array_equal(mg.Variable("v", result).value, 2 * WHOLE)
    assert f"{doubled(1.25):.2f}" == "2.50"


def test_pycuda_arrays_go_both_ways():
    with open_gpu(0):
        from pycuda import gpuarray

        result = doubled(gpuarray.to_gpu(WHOLE))
        np.testing.assert_array_equal(
            gpuarray.GPUArray(result.shape, result.dtype, gpudata=result.gpudata).get(), 2 * WHOLE
        )


@pytest.mark.skipif(is_emulated(), reason="PyTorch cannot use the emulator")
def test_pytorch_tensors_go_both_ways():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    result = doubled(torch.tensor(WHOLE, device="cuda", requires_grad=True) + 1)
    shared = torch.as_tensor(result, device="cuda")
    assert shared.data_ptr() == result.gpudata
    np.testing.assert_array_equal(shared.cpu().numpy(), 2 * (WHOLE + 1))
    assert torch.from_dlpack(result).data_ptr() == result.gpudata
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros(6, 8, device="cuda", dtype=torch.bfloat16)
        torch.cuda._sleep(10**9)  # cycles
        np.testing.assert_array_equal(doubled(late + 1), np.full((6, 8), 2))
