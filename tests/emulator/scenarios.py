"""What tests/gpu/test_emulator.py runs over the emulator: `run python -m tests.emulator.scenarios NAME ARGS...`.

Each scenario gets a process, as a fault spoils the context for good.
"""

import ctypes
import functools
import itertools
import math
import os
import struct
import sys
import threading
from pathlib import Path

import numpy as np
import pycuda.compiler
import pycuda.driver as cuda
from cuda.pathfinder import load_nvidia_dynamic_lib
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from pytest import raises

from tests.emulator import counters

SOURCE = Path(__file__).with_suffix(".cu").read_text()
OPTIONS = ["--fmad=false", "-std=c++17"]
NOT_INITIALIZED, CAPTURE_INVALIDATED = 3, 901
THREAD_LOCAL_CAPTURE = 1
CUBLAS_INVALID_VALUE, CUBLAS_NOT_SUPPORTED = 7, 15

driver = ctypes.CDLL("libcuda.so.1")


@functools.cache
def module():
    return pycuda.compiler.SourceModule(SOURCE, no_extern_c=True, options=OPTIONS, cache_dir=False)


def launch(name, signature, *args, blocks=1, threads=1, stream=None, shared=0):
    kernel = module().get_function(name).prepare(signature)
    kernel.prepared_async_call((blocks, 1), (threads, 1, 1), stream, *args, shared_size=shared)


def in_both_orders():
    for reverse in (False, True):
        os.environ["EMULATOR_REVERSE"] = str(int(reverse))
        yield reverse


def address(allocation):
    return ctypes.c_void_p(int(allocation))


def capture(stream, record):
    """Capture what `record` submits, and return a function that replays it."""
    handle, graph, executable = ctypes.c_void_p(stream.handle), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuStreamBeginCapture_v2(handle, THREAD_LOCAL_CAPTURE) == 0
    record()
    assert driver.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0
    assert driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_uint64(0)) == 0
    assert driver.cuGraphDestroy(graph) == 0

    def replay():
        assert driver.cuGraphLaunch(executable, handle) == 0

    return replay


# Kernels


def missing_barrier():
    out = cuda.mem_alloc(4 * 64)
    for writer, with_barrier in itertools.product((0, 63), (False, True)):
        correct = []
        for _ in in_both_orders():
            launch("broadcast", "Pii", out, writer, with_barrier, threads=64)
            correct.append(bool(np.all(cuda.from_device(out, 64, "f4") == 7)))
        assert correct == ([True, True] if with_barrier else [writer == 0, writer == 63])


def fault(kernel, good, bad):
    """Run a kernel on 9 floats with a good argument, then with a bad one, and print the error."""
    x = cuda.to_device(np.zeros(9, "f4"))
    launch(kernel, "Pq", x, int(good), threads=32, shared=32)
    cuda.Context.synchronize()
    launch(kernel, "Pq", x, int(bad), threads=32, shared=32)
    with raises(cuda.Error) as error:
        cuda.Context.synchronize()
    with raises(cuda.Error):  # it is sticky
        cuda.mem_alloc(4)
    print(error.value)


def thread_order():
    order = cuda.mem_alloc(4 * 120)
    for reverse in in_both_orders():
        count = cuda.to_device(np.zeros(1, "i4"))
        launch("record_order", "PP", order, count, blocks=3, threads=40)
        assert_array_equal(cuda.from_device(order, 120, "i4"), np.arange(120)[:: -1 if reverse else 1])


def reductions():
    done = cuda.to_device(np.zeros(1, "u4"))
    for _ in in_both_orders():
        for (name, dtype), threads in itertools.product([("float", "f4"), ("double", "f8")], (32, 96, 1024)):
            x = np.random.default_rng(0).integers(-99, 99, (5, 1500)).astype(dtype)
            on_device, sums = cuda.to_device(x), cuda.mem_alloc(6 * x.itemsize)
            shape = struct.pack("qq", *x.shape)
            launch(f"sum_{name}", "P16sPP", on_device, shape, sums, done, blocks=5, threads=threads)
            assert_array_equal(cuda.from_device(sums, 6, dtype), [*x.sum(1), x.sum()])


def dynamic_shared_memory():
    x = cuda.to_device(np.arange(100, dtype="f4"))
    launch("flip", "P", x, threads=100, shared=400)
    assert_array_equal(cuda.from_device(x, 100, "f4"), np.arange(100)[::-1])


def float16():
    every_half = np.arange(1 << 16, dtype="u2").view("f2")
    halves, floats = cuda.to_device(every_half), cuda.mem_alloc(4 << 16)
    launch("widen", "PP", halves, floats, blocks=256, threads=256)
    assert_array_equal(cuda.from_device(floats, 1 << 16, "f4"), every_half.astype("f4"))

    # One float32 below, at and above the midpoint between each normal float16 and the next.
    for low_bits in (0, 0x0FFF, 0x1000, 0x1001):
        x = (every_half.astype("f4").view("u4") | low_bits).view("f4")
        with np.errstate(all="ignore"):
            for scaled in (x, x / 2):  # halving gives the ties between subnormals
                cuda.memcpy_htod(floats, scaled)
                launch("narrow", "PP", floats, halves, blocks=256, threads=256)
                assert_array_equal(cuda.from_device(halves, 1 << 16, "f2"), scaled.astype("f2"))


def arithmetic():
    a, b = 1 + 2**-12, 1 + 2**-11  # a * a rounds to b, unless it is fused with the subtraction
    x = cuda.to_device(np.array([a, b, 0, 0, 0, 0], "f4"))
    launch("arithmetic", "P", x)
    expected = [0, 2**-24, 2, 3, math.erf(0.5) + math.e, math.exp(a) * a**b + math.log1p(a)]
    assert_allclose(cuda.from_device(x, 6, "f4"), expected, rtol=1e-6)


def bad_launches():
    x = cuda.mem_alloc(4)
    assert module().get_function("increment").max_threads_per_block == 256
    for wrong in ({"threads": 257}, {"blocks": 0}, {"shared": 49153}):
        with raises(cuda.LogicError, match="invalid argument"):
            launch("increment", "Pq", x, 1, **wrong)
    with raises(cuda.LogicError, match="invalid argument"):
        launch("increment", "Pi", x, 1)


def compiling():
    source = 'extern "C" __global__ void plain() {}\n__global__ void mangled() {}\n'
    source += "template <class T> __global__ void generic(T) {}"
    loaded = cuda.module_from_buffer(pycuda.compiler.compile(source, no_extern_c=True, cache_dir=False))
    loaded.get_function("plain").prepare("").prepared_call((1, 1), (1, 1, 1))
    with raises(cuda.LogicError, match="not found"):
        loaded.get_function("mangled")
    with raises(cuda.CompileError, match=r"kernel\.cu:2:.*undeclared"):
        pycuda.compiler.compile("__global__ void k() { undeclared(); }", cache_dir=False)


def real_nvcc():
    nvcc = os.environ["EMULATOR_REAL_NVCC"]
    cubin = pycuda.compiler.compile(SOURCE, nvcc, OPTIONS, no_extern_c=True, cache_dir=False)
    with raises(cuda.LogicError, match="image is invalid"):
        cuda.module_from_buffer(cubin)


# The driver


def memory():
    free, total = cuda.mem_get_info()
    assert free == total == cuda.Device(0).total_memory() == 16 << 30
    size = 12 << 30  # costs nothing until it is written
    large, small = cuda.mem_alloc(size), cuda.mem_alloc(12)
    assert int(small) % 16 == 0
    assert np.isnan(cuda.from_device(small, 3, "f4")).all()
    assert np.isnan(cuda.from_device(int(large) + size - 4, 1, "f4")).all()
    with raises(cuda.MemoryError):
        cuda.mem_alloc(size)
    with raises(cuda.LogicError):
        cuda.memcpy_htod(small, np.zeros(4, "f4"))


def missing_sync():
    stream, x, host = cuda.Stream(), cuda.mem_alloc(16), cuda.pagelocked_zeros(4, "f4")
    cuda.memset_d32_async(x, 0, 4, stream)
    launch("increment", "Pq", x, 4, threads=4, stream=stream)
    cuda.memcpy_dtoh_async(host, x, stream)
    assert_array_equal(host, 0)
    assert driver.cuStreamSynchronize(ctypes.c_void_p(stream.handle)) == 0
    assert_array_equal(host, 1)

    # The reverse mistake: refilling a pinned buffer before its copy is done.
    cuda.memcpy_htod_async(x, host, stream)
    host[:] = 5
    assert_array_equal(cuda.from_device(x, 4, "f4"), 5)


def events():
    writer, reader, x, host = cuda.Stream(), cuda.Stream(), cuda.mem_alloc(4), cuda.pagelocked_empty(4, "u1")
    start = cuda.Event().record(writer)
    cuda.memset_d8_async(x, 3, 4, writer)
    written = cuda.Event().record(writer)
    with raises(cuda.RuntimeError, match="not ready"):
        written.time_since(start)
    for wait, expected in [(False, 255), (True, 3)]:
        if wait:
            reader.wait_for_event(written)
        cuda.memcpy_dtoh_async(host, x, reader)
        cuda.Event().record(reader).synchronize()
        assert_array_equal(host, expected)
    assert written.query()
    assert written.time_since(start) >= 0


def graph_replay():
    stream, x, y = cuda.Stream(), cuda.mem_alloc(16), cuda.mem_alloc(16)
    feed, result = cuda.pagelocked_zeros(4, "f4"), cuda.pagelocked_zeros(4, "f4")

    def step():
        cuda.memcpy_htod_async(x, feed, stream)
        launch("increment", "Pq", x, 4, threads=4, stream=stream)
        cuda.memcpy_dtod_async(y, x, 16, stream)
        cuda.memcpy_dtoh_async(result, y, stream)

    before = counters()
    replay = capture(stream, step)
    stream.synchronize()
    assert_array_equal(result, 0)  # capturing runs nothing
    for value in (10, 20, 30):
        feed[:] = value
        replay()
        stream.synchronize()
        assert_array_equal(result, value + 1)
    used = counters() - before
    assert (used.allocations, used.kernel_launches, used.graph_launches) == (0, 0, 3)
    assert used.bytes_to_device == used.bytes_to_host == used.bytes_on_device == 48

    y.free()
    replay()
    with raises(cuda.LogicError, match="illegal memory access"):
        stream.synchronize()


def illegal_in_capture():
    stream, x = cuda.Stream(), cuda.mem_alloc(4)
    handle, graph = ctypes.c_void_p(stream.handle), ctypes.c_void_p()
    for call in [
        lambda: cuda.mem_alloc(4),
        lambda: cuda.pagelocked_empty(1, "f4"),
        lambda: cuda.memset_d8(x, 0, 4),  # on the default stream
        stream.synchronize,
        cuda.Context.synchronize,
    ]:
        assert driver.cuStreamBeginCapture_v2(handle, THREAD_LOCAL_CAPTURE) == 0
        with raises(cuda.LogicError, match="capturing"):
            call()
        assert driver.cuStreamEndCapture(handle, ctypes.byref(graph)) == CAPTURE_INVALIDATED
        stream.synchronize()


def threads_and_fork():
    context, x, finished = cuda.Context.get_current(), cuda.to_device(np.arange(64, dtype="f4")), []
    launch("flip", "P", x, threads=64, shared=256)
    context.synchronize()

    def worker():
        with raises(cuda.LogicError, match="invalid device context"):
            cuda.mem_get_info()
        context.push()
        launch("flip", "P", x, threads=64, shared=256)
        finished.append(cuda.from_device(x, 64, "f4"))
        context.pop()

    thread = threading.Thread(target=worker)
    thread.start()
    thread.join()
    assert_array_equal(finished, [np.arange(64)])

    if (child := os.fork()) == 0:
        os._exit(0 if driver.cuInit(0) == driver.cuCtxSynchronize() == NOT_INITIALIZED else 1)
    assert os.waitpid(child, 0)[1] == 0


def two_small_devices():
    assert cuda.Device.count() == 2
    with raises(cuda.LogicError, match="invalid device ordinal"):
        cuda.Device(2)
    second = cuda.Device(1).retain_primary_context()
    second.push()
    x = cuda.mem_alloc(1000)
    with raises(cuda.MemoryError):
        cuda.mem_alloc(1)
    second.pop()
    assert cuda.mem_get_info() == (1000, 1000)
    ordinal, attribute = ctypes.c_int(), 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    assert driver.cuPointerGetAttribute(ctypes.byref(ordinal), attribute, address(int(x) + 8)) == 0
    assert ordinal.value == 1


# cuBLAS


def open_cublas(stream):
    cublas, handle = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path), ctypes.c_void_p()
    assert cublas.cublasCreate_v2(ctypes.byref(handle)) == 0
    assert cublas.cublasSetStream_v2(handle, ctypes.c_void_p(stream.handle)) == 0
    return cublas, handle


def cublas_products():
    stream, workspace = cuda.Stream(), cuda.mem_alloc(1024)
    cublas, handle = open_cublas(stream)
    assert cublas.cublasSetWorkspace_v2(handle, address(workspace), ctypes.c_size_t(1024)) == 0
    assert cublas.cublasSetMathMode(handle, 16) == 0  # sums stay in float32
    random = np.random.default_rng(0)
    m, n, k = 3, 4, 5

    def upload(matrices, transpose, dtype):
        """Store in column-major order, with a gap of NaNs after each column."""
        stored = matrices if transpose else matrices.swapaxes(1, 2)
        padded = np.pad(stored, [(0, 0), (0, 0), (0, 2)], constant_values=np.nan).astype(dtype, order="C")
        return cuda.to_device(padded.view("uint8")), padded.shape[2], ctypes.c_longlong(padded[0].size)

    def download(data, shape, dtype):
        return cuda.from_device(data, shape, f"u{np.dtype(dtype).itemsize}").view(dtype).astype(float)

    # Each dtype with its cudaDataType, its cublasComputeType_t, and the type of alpha and beta.
    types = [("float32", 0, 68, ctypes.c_float), ("float64", 1, 70, ctypes.c_double)]
    types += [("float16", 2, 68, ctypes.c_float), (bfloat16, 14, 68, ctypes.c_float)]
    cases = itertools.product(types, (0, 1), (0, 1), (1, 2), (0, 3))
    for (dtype, code, arithmetic, scalar), flip_a, flip_b, batches, beta in cases:
        a, b, c = (random.integers(-9, 9, (batches, *shape)) * 1.0 for shape in [(m, k), (k, n), (m, n)])
        initial = c if beta else c * np.nan  # C must not be read when beta is 0
        operands = [upload(a, flip_a, dtype), upload(b, flip_b, dtype), upload(initial, 0, dtype)]
        a_args, b_args, c_args = (
            [address(data), code, leading, stride] if batches > 1 else [address(data), code, leading]
            for data, leading, stride in operands
        )
        args = [handle, flip_a, flip_b, m, n, k, ctypes.byref(scalar(2)), *a_args, *b_args]
        args += [ctypes.byref(scalar(beta)), *c_args]
        if batches > 1:  # and through a graph
            capture(stream, functools.partial(cublas.cublasGemmStridedBatchedEx, *args, batches, arithmetic, -1))()
        else:
            assert cublas.cublasGemmEx(*args, arithmetic, -1) == 0
        result = download(operands[2][0], (batches, n, m + 2), dtype)
        assert_array_equal(result[:, :, :m].swapaxes(1, 2), (2 * a @ b + beta * c).astype(dtype).astype(float))
        assert np.isnan(result[:, :, m:]).all()
    assert cublas.cublasDestroy_v2(handle) == 0


def cublas_refusals():
    stream = cuda.Stream()
    cublas, handle = open_cublas(stream)
    a, b, c = (cuda.mem_alloc(4 * size) for size in (3 * 5, 5 * 4, 3 * 4))
    one = ctypes.byref(ctypes.c_float(1))

    def gemm(flip_a=0, k=5, lda=3, ldb=5, ldc=3, a_type=0, arithmetic=68):
        args = address(a), a_type, lda, address(b), 0, ldb, one, address(c), 0, ldc
        return cublas.cublasGemmEx(handle, flip_a, 0, 3, 4, k, one, *args, arithmetic, -1)

    assert gemm() == gemm(k=0) == gemm(flip_a=1, lda=5) == 0
    for wrong in [{"lda": 2}, {"ldb": 4}, {"ldc": 2}, {"flip_a": 1}, {"k": 0, "ldb": 0}, {"k": -1}]:
        assert gemm(**wrong) == CUBLAS_INVALID_VALUE, wrong
    assert gemm(lda=4) == CUBLAS_INVALID_VALUE  # legal, but A would run past its allocation
    assert gemm(a_type=2) == gemm(arithmetic=70) == CUBLAS_NOT_SUPPORTED


if __name__ == "__main__":
    cuda.init()
    cuda.Device(0).retain_primary_context().push()
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    finally:
        cuda.Context.pop()
