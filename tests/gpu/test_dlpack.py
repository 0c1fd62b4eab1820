"""Borrowing and lending by DLPack. PyTorch makes and reads the capsules, though it takes the memory for the host's."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import minigraph as mg
from minigraph.gpu.array import to_device
from minigraph.gpu.device import NON_BLOCKING, call_driver, open_gpu
from tests.emulator import is_emulated
from tests.gpu.helpers import GPU, emulator_only
from tests.gpu.test_feeds import WHOLE, Address, doubled

pytestmark = pytest.mark.gpu

DTYPES = ["float16", "bfloat16", "float32", "float64", "int32", "int64", "bool"]
ON_THE_HOST = (1, 0)


def typed(dtype):
    return (WHOLE % 7).astype(bfloat16 if dtype == "bfloat16" else dtype)


class Lender:
    """An array on gpu(0), as JAX and PyTorch show one. Only DLPack waits for the stream that fills it."""

    def __init__(self, whole, view=lambda x: x, is_late=False, requires_grad=False):
        self.memory, self.requires_grad = to_device(np.zeros_like(whole) if is_late else whole, GPU), requires_grad
        self.view, self.source, self.loans = view, to_device(whole, GPU), []
        with open_gpu(0) as gpu:
            self.stream = gpu.keep[object()] = gpu.cuda.Stream(NON_BLOCKING)
            if is_late:
                gpu.cuda.memcpy_dtod_async(self.memory.gpudata, self.source.gpudata, whole.nbytes, self.stream)

    def detach(self):
        plain = object.__new__(type(self))
        plain.__dict__.update(self.__dict__, requires_grad=False)
        return plain

    @property
    def __cuda_array_interface__(self):
        if self.requires_grad:
            raise RuntimeError("Can't get __cuda_array_interface__ on Variable that requires grad")
        return self.memory.__cuda_array_interface__ | {"version": 2}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None):
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient")
        call_driver("cuStreamWaitEvent", ctypes.c_void_p(stream), self._event(), 0)
        raw = (ctypes.c_char * self.memory.nbytes).from_address(self.memory.gpudata)
        self.loans.append(weakref.ref(raw))
        tensor = torch.frombuffer(raw, dtype=getattr(torch, self.memory.dtype.name))
        return self.view(tensor.view(self.memory.shape)).__dlpack__()

    def _event(self):
        event = ctypes.c_void_p()
        call_driver("cuEventCreate", ctypes.byref(event), 0)
        call_driver("cuEventRecord", event, ctypes.c_void_p(self.stream.handle))
        return event


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_loan_is_read_where_it_lies_and_given_back(dtype):
    x, lender = mg.placeholder("x", (6, 8), dtype), Lender(typed(dtype))
    result, address = mg.Executor([x.astype("float32"), Address(x)], GPU).run(feed_dict={x: lender})
    assert int(address) == lender.memory.gpudata
    assert_array_equal(result, typed(dtype).astype("float32"))
    assert [loan() for loan in lender.loans] == [None]


@pytest.mark.parametrize("dtype", ["float32", "float64"], ids=["in place", "through the host"])
def test_the_lenders_stream_is_waited_for(dtype):
    assert_array_equal(doubled(Lender(WHOLE, is_late=True), dtype), 2 * WHOLE)


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[1::2, 1::3], lambda x: x.reshape(-1)[1:], lambda x: x[:0], lambda x: x[2, 4]]
)
def test_odd_layouts(view):
    assert_array_equal(doubled(Lender(WHOLE, view)).asnumpy(), np.asarray(2 * view(WHOLE)), strict=True)


def test_other_dtypes_are_cast():
    for feed in [Lender(typed("bfloat16")), to_device(typed("bfloat16"), GPU), Lender(typed("int64"))]:
        assert_array_equal(doubled(feed), 2 * typed("float32"))


def test_a_tensor_that_requires_a_gradient():
    class WithoutDlpack(Lender):
        __dlpack_device__ = property()

    for kind in (Lender, WithoutDlpack):
        assert_array_equal(doubled(kind(WHOLE, requires_grad=True)), 2 * WHOLE)


def test_what_cannot_be_borrowed_is_refused():
    with pytest.raises(mg.FeedError, match=r"Lender through DLPack.*layout"):
        doubled(Lender(WHOLE, lambda x: torch.zeros(2).to_sparse()))
    with pytest.raises(mg.FeedError, match="no dtype for DLPack's type 10 of 1 × 8 bits"):
        doubled(Lender(WHOLE, lambda x: x.view(torch.float8_e4m3fn)))
    with pytest.raises(mg.FeedError, match="real numbers"):
        doubled(Lender(WHOLE, lambda x: x.view(torch.complex64)))


def test_an_array_on_several_devices_goes_through_the_host():
    class Sharded:
        def __dlpack_device__(self):
            raise BufferError("only supported for unsharded arrays")

        def __array__(self, dtype=None, copy=None):
            return WHOLE

    assert_array_equal(doubled(Sharded()), 2 * WHOLE)


def read_by_pytorch(capsule):
    """The emulator's memory is the host's, so the capsule needs only another label."""
    if is_emulated():
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name, offset = (b"dltensor_versioned", 40) if "versioned" in repr(capsule) else (b"dltensor", 8)
        start = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        device = (ctypes.c_int32 * 2).from_address(start + offset)
        assert list(device) == [2, 0]
        device[:] = ON_THE_HOST
    return torch.from_dlpack(capsule)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("version", "name"), [(None, "dltensor"), ((1, 3), "dltensor_versioned")])
def test_a_result_is_lent_without_a_copy(dtype, version, name):
    if version and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("this NumPy is older than DLPack 1.0")
    result = to_device(typed(dtype), GPU)
    capsule = result.__dlpack__(stream=1, max_version=version)
    assert f'"{name}"' in repr(capsule)  # mpi4py refuses any other than it asked for
    tensor = read_by_pytorch(capsule)
    assert result.__dlpack_device__() == (2, 0)
    assert (tensor.data_ptr(), tensor.dtype) == (result.gpudata, getattr(torch, dtype))
    assert tensor.tolist() == typed(dtype).astype(float).tolist()


@pytest.mark.parametrize("values", [WHOLE[:0], WHOLE[2, 4, ...]], ids=["empty", "scalar"])
def test_results_of_odd_shapes_are_lent(values):
    assert_array_equal(read_by_pytorch(doubled(values).__dlpack__()).cpu().numpy(), np.asarray(2 * values), strict=True)


@pytest.mark.parametrize("borrow", [read_by_pytorch, lambda capsule: capsule], ids=["taken", "never taken"])
def test_the_memory_lasts_as_long_as_the_loan(borrow):
    result = doubled(WHOLE)
    loan, is_alive = borrow(result.__dlpack__()), weakref.ref(result)
    del result
    gc.collect()
    assert is_alive() is not None
    del loan
    assert is_alive() is None


@emulator_only
def test_a_borrower_never_overtakes_our_stream():
    gc.collect()  # now, since freeing memory waits for the GPU
    result = to_device(WHOLE, GPU)
    with open_gpu(0) as gpu:
        gpu.cuda.memset_d8_async(result.gpudata, 0, result.nbytes, gpu.stream)
    assert read_by_pytorch(result.__dlpack__(stream=-1)).any()  # as it asked for no wait
    assert not read_by_pytorch(result.__dlpack__(stream=1)).any()


def test_copies_are_made_only_if_allowed():
    result = doubled(WHOLE)
    copy = read_by_pytorch(result.__dlpack__(copy=True))
    on_host = torch.from_dlpack(result.__dlpack__(dl_device=ON_THE_HOST))
    result[:] = 0
    assert copy.tolist() == on_host.tolist() == (2 * WHOLE).tolist()
    for options in [{"dl_device": ON_THE_HOST, "copy": False}, {"dl_device": (2, 1)}]:
        with pytest.raises(BufferError, match=r"on gpu\(0\) cannot be lent"):
            result.__dlpack__(**options)
