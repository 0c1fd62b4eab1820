"""What a link refuses. It launches nothing then, and leaves `out` as it was."""

import ctypes
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import minigraph as mg
from minigraph import gpu_links as links
from minigraph.gpu.device import call_driver, open_gpu
from minigraph.gpu_links import arrays
from tests.emulator import counters, is_emulated, run_emulated
from tests.gpu.helpers import emulator_only
from tests.gpu.link_cases import PAIRS, Foreign, blank

pytestmark = pytest.mark.gpu

HALVES = np.full((4, 6), 0.5, "float32")


@contextmanager
def refused(kind, words, out):
    values, before = out.read(), counters() if is_emulated() else None
    with pytest.raises(kind, match=words):
        yield
    if before is not None:
        used = counters() - before
        assert (used.kernel_launches, used.graph_launches, used.modules_loaded) == (0, 0, 0)
    np.testing.assert_array_equal(out.read(), values)


def at(address):
    return Foreign(HALVES, data=(address, False))


def off_by_a_byte():
    array = Foreign(HALVES)
    array.__cuda_array_interface__["data"] = array.address + 1, False
    return array


BAD_ARRAYS = {
    "on the host": (lambda: HALVES, mg.DeviceError, "must be an array on a GPU"),
    "on minigraph's cpu": (lambda: mg.array(HALVES), mg.DeviceError, "must be an array on a GPU"),
    "None": (lambda: None, mg.DeviceError, "must be an array on a GPU"),
    "a host address": (lambda: at(HALVES.ctypes.data), mg.DeviceError, "points to no CUDA memory"),
    "integers": (lambda: Foreign(HALVES.astype("int32")), mg.DtypeError, "int32"),
    "an unknown dtype": (lambda: Foreign(HALVES, typestr="<u4"), mg.DtypeError, "uint32"),
    "big-endian": (lambda: Foreign(HALVES, typestr=">f4"), mg.DtypeError, ">f4"),
    "masked": (lambda: Foreign(HALVES, mask=Foreign(HALVES > 0)), mg.DtypeError, "mask"),
    "transposed": (lambda: Foreign(HALVES, strides=(4, 16)), mg.ShapeError, "C order"),
    "broadcast": (lambda: Foreign(HALVES, strides=(0, 4)), mg.ShapeError, "C order"),
    "between elements": (off_by_a_byte, mg.ShapeError, "must start on"),
}


@pytest.mark.parametrize("name", ["prediction", "label", "upstream", "out"])
@pytest.mark.parametrize("case", BAD_ARRAYS)
def test_a_bad_array_is_named(case, name):
    make, kind, words = BAD_ARRAYS[case]
    out = blank(HALVES.shape)
    given = {"prediction": Foreign(HALVES), "label": Foreign(HALVES), "upstream": Foreign(HALVES), "out": out}
    with refused(kind, f"{name}.*{words}", out):
        links.binary_cross_entropy_gradient(**given | {name: make()})


@pytest.mark.parametrize("name", PAIRS)
def test_each_array_of_each_link_must_have_its_shape_and_dtype(name):
    pair = PAIRS[name]
    inputs = pair.arrays(2, 4)
    loss, upstream, gradient = (x.astype("float32") for x in pair.expected(inputs))
    for link, given in [(pair.value, [*inputs, loss]), (pair.gradient, [*inputs, upstream, gradient])]:
        first = int(name == "nll" and link is pair.gradient)  # which takes no prediction
        for number in range(first, len(given)):
            wrong = [Foreign(x) for x in given]
            wrong[number] = Foreign(np.zeros([size + 1 for size in given[number].shape or (1,)], given[number].dtype))
            with refused(mg.ShapeError, None, wrong[-1]):
                link(*wrong)
        with refused(mg.DtypeError, "float64", out := blank(given[-1].shape, "float64")):
            link(*map(Foreign, given[:-1]), out)


def test_out_must_be_writable():
    x = Foreign(HALVES)
    out = blank(HALVES.shape)
    out.__cuda_array_interface__["data"] = out.address, True
    with refused(mg.OptionError, "out is read-only", out):
        links.binary_cross_entropy(x, x, out)
    with refused(mg.OptionError, r"out\.detach", out):
        links.binary_cross_entropy(x, x, SimpleNamespace(requires_grad=True, detach=lambda: out))


def test_out_may_touch_an_input_but_not_overlap_it():
    whole = Foreign(np.full(72, 0.5, "float32"))
    middle = at(whole.address + 96)
    for start in [4, 96, 188]:
        with refused(mg.OptionError, "out shares memory with label", whole):
            links.binary_cross_entropy(Foreign(HALVES), middle, at(whole.address + start))
    for start in [0, 192]:
        links.binary_cross_entropy(middle, middle, at(whole.address + start))
    np.testing.assert_allclose(whole.read(), np.repeat([np.log(2), 0.5, np.log(2)], 24), 1e-6)


def test_bad_settings():
    x, labels, out = Foreign(HALVES), Foreign(np.zeros(4, "int32")), blank((4,))
    with refused(mg.OptionError, "ignored_index", out):
        links.softmax_cross_entropy_sparse(x, labels, out, None)
    with refused(mg.DtypeError, "boolean", out):
        links.softmax_cross_entropy_sparse(x, Foreign(np.zeros(4, bool)), -1, out)
    x, labels, _ = map(Foreign, PAIRS["sigmoid focal"].arrays(2, 4))
    with refused(mg.OptionError, "gamma", out := blank(())):
        links.sigmoid_focal_loss(x, labels, None, out, num_classes=3, gamma=[2])
    with refused(mg.OptionError, "num_positives", out):
        links.sigmoid_focal_loss(x, labels, -1, out, num_classes=3)


@pytest.mark.parametrize("stream", ["default", 1.0, True, -1, SimpleNamespace(shape=(3,), ptr=1)])
def test_what_is_no_stream(stream):
    with refused(mg.DtypeError, "stream must be", out := blank(HALVES.shape)):
        links.binary_cross_entropy(Foreign(HALVES), Foreign(HALVES), out, stream)


def test_a_capturing_stream_is_refused_and_its_capture_survives():
    x, out, graph = Foreign(HALVES), blank(HALVES.shape), ctypes.c_void_p()
    with open_gpu(0) as gpu:
        stream = ctypes.c_void_p(gpu.capture_stream.handle)
        call_driver("cuStreamBeginCapture_v2", stream, 2)
        try:
            with pytest.raises(mg.DeviceError, match="cannot run on a stream that is capturing"):
                links.binary_cross_entropy(x, x, out, stream.value)
        finally:
            call_driver("cuStreamEndCapture", stream, ctypes.byref(graph))
        call_driver("cuGraphDestroy", graph)


def test_pinned_memory_is_no_device_array():
    with open_gpu(0) as gpu:
        pinned = gpu.cuda.pagelocked_zeros(HALVES.shape, "float32")
        with refused(mg.DeviceError, "label .* pinned", out := blank(HALVES.shape)):
            links.binary_cross_entropy(Foreign(HALVES), at(pinned.ctypes.data), out)
        pinned.base.free()


def test_memory_of_another_context(monkeypatch):
    """The emulator has only primary contexts, so the driver's answer is replaced."""
    label, ask = Foreign(HALVES), arrays._attribute
    monkeypatch.setattr(arrays, "_attribute", lambda *x: 64 if x == (arrays._CONTEXT, label.address) else ask(*x))
    with refused(mg.DeviceError, "label belongs to another CUDA context", out := blank(HALVES.shape)):
        links.binary_cross_entropy(Foreign(HALVES), label, out)


TWO_GPUS = """
import numpy as np, minigraph as mg
first, second, out = (mg.array(np.full((2, 2), 0.5), mg.gpu(number)) for number in (0, 1, 1))
try:
    mg.gpu_links.binary_cross_entropy(first, second, out)
except mg.DeviceError as error:
    print(error, out.asnumpy()[0, 0])
mg.gpu_links.binary_cross_entropy(second, second, out)
print(f"{out.asnumpy()[0, 0]:.4f}")
"""


@emulator_only
def test_a_link_runs_on_the_gpu_of_its_arrays_which_must_be_one():
    done = run_emulated([sys.executable, "-c", TWO_GPUS], EMULATOR_DEVICES=2)
    places = "prediction is on gpu(0), label is on gpu(1), out is on gpu(1)"
    assert done.stdout.splitlines() == [f"all arrays must be on one GPU, but {places} 0.5", "0.6931"], done.stderr
