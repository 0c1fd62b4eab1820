"""A GPU's context, stream and memory.

PyCUDA aborts if a context is still current when its thread ends, and its objects may only be freed while their
context is current. So the context is pushed only inside `with gpu:`, and nothing is freed outside it.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache
from typing import Any

from minigraph.graph.errors import DeviceError, OutOfMemoryError
from minigraph.graph.locks import StateLock

INSTALL = 'install the GPU extra with `pip install ".[gpu]"` in a clone of minigraph'
SPARE_BYTES = 2**30  # of freed memory that is kept for reuse, beyond four times the largest block
NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING

# Executors on a GPU join their locks with this one, so that a step and a copy to the host cannot wait for each other.
GPU_LOCK = StateLock()
_exiting = threading.Event()


def _send_threads_out() -> None:
    """Python is about to kill daemon threads, and one that had a context would abort the process."""
    _exiting.set()
    if lock := GPU_LOCK.acquire(timeout=60):
        lock.mutex.release()


@cache
def _start() -> tuple[Any, int]:
    try:
        import pycuda
    except ImportError:
        raise DeviceError(f"PyCUDA is not installed: {INSTALL}") from None
    try:
        import pycuda.driver

        pycuda.driver.init()
    except Exception as error:  # ImportError without a driver, and UnicodeDecodeError with NVIDIA's stub
        raise DeviceError(
            f"PyCUDA found no working NVIDIA driver or GPU ({error}): install the driver and check that "
            "`nvidia-smi` lists a GPU, or use ctx=cpu()"
        ) from None
    atexit.register(_send_threads_out)
    return pycuda.driver, os.getpid()


def driver() -> Any:
    """The module pycuda.driver, initialized."""
    module, process = _start()
    if process != os.getpid():
        raise DeviceError(
            "CUDA cannot be used in a process that was forked after CUDA had started: "
            'start processes with multiprocessing.get_context("spawn")'
        )
    return module


def call_driver(name: str, *arguments: Any) -> None:
    """For the few functions of the driver that PyCUDA lacks."""
    status = getattr(_libcuda(), name)(*arguments)
    if status != 0:
        text = ctypes.c_char_p()
        _libcuda().cuGetErrorString(status, ctypes.byref(text))
        kind = OutOfMemoryError if status == 2 else DeviceError
        raise kind(f"{name} failed: {(text.value or b'error %d' % status).decode()}")


@cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class Gpu:
    def __init__(self, number: int) -> None:
        self.cuda, self.number = driver(), number
        count = self.cuda.Device.count()
        if number >= count:
            raise DeviceError(
                f"there is no gpu({number}): CUDA sees {count}. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
            )
        self.device = self.cuda.Device(number)
        self.shared_limit = self.device.get_attribute(self.cuda.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        self.trash: deque[Callable[[], None]] = deque()  # filled by destructors, on any thread
        self.spare: dict[int, list[Any]] = defaultdict(list)  # allocations by size
        self.spare_bytes = 0
        self.held: list[StateLock] = []  # one for each `with` that is open
        self.keep: dict[object, Any] = {}  # every PyCUDA object, so that only we decide when it is freed
        # Never collected, not even at exit: the driver tidies up after the process.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        try:
            self.context = self.device.retain_primary_context()  # the one that PyTorch and CuPy use too
        except self.cuda.Error as error:
            raise DeviceError(f"cannot open gpu({number}): {error}. Is another process holding it?") from None
        with self:
            # It waits for the default stream and is waited for by it, which orders our work with PyTorch's.
            self.stream = self.cuda.Stream()
            # A capture on that one would break whenever another thread used the default stream.
            self.capture_stream = self.cuda.Stream(NON_BLOCKING)

    def __enter__(self) -> Gpu:
        driver()
        lock = GPU_LOCK.acquire()
        assert lock is not None
        try:
            if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
                raise SystemExit  # ends a daemon thread quietly
            self.context.push()
        except BaseException:
            lock.mutex.release()
            raise
        self.held.append(lock)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._empty_trash()
        finally:
            try:
                self.cuda.Context.pop()
            finally:
                self.held.pop().mutex.release()
        if isinstance(error, self.cuda.MemoryError):
            raise OutOfMemoryError(f"gpu({self.number}) is out of memory ({error}): use a smaller batch") from error
        if isinstance(error, self.cuda.Error):
            raise DeviceError(f"gpu({self.number}) failed: {error}") from error

    def _empty_trash(self) -> None:
        while self.trash:
            self.trash.popleft()()

    def allocate(self, size: int) -> Any:
        self._empty_trash()
        if self.spare.get(size):
            self.spare_bytes -= size
            return self.spare[size].pop()
        try:
            allocation = self.cuda.mem_alloc(size)
        except self.cuda.MemoryError:
            if not self.spare_bytes:
                free, total = (amount / 2**20 for amount in self.cuda.mem_get_info())
                raise OutOfMemoryError(
                    f"gpu({self.number}) is out of memory: {size / 2**20:.1f} MiB more are needed, and {free:.1f} "
                    f"of {total:.1f} MiB are free. Use a smaller batch or model, or drop results that you hold"
                ) from None
            self._free_spare()
            return self.allocate(size)
        return self.keep.setdefault(id(allocation), allocation)

    def recycle(self, allocation: Any, size: int) -> None:
        """Work on our one stream is ordered, so a block may be handed out again while the GPU still uses it."""
        if self.spare_bytes > SPARE_BYTES and self.spare_bytes > SPARE_BYTES + 4 * max(size, *self.spare):
            self._free_spare()
        self.spare[size].append(allocation)
        self.spare_bytes += size

    def _free_spare(self) -> None:
        for allocations in self.spare.values():
            for allocation in allocations:
                self.keep.pop(id(allocation)).free()
        self.spare.clear()
        self.spare_bytes = 0


_opened = cache(Gpu)


def open_gpu(number: int) -> Gpu:
    with GPU_LOCK.held():  # or two threads could each make one
        return _opened(number)


class Memory:
    """A block of device memory. Make it inside `with gpu:`; drop it anywhere."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu, self.size = gpu, max(256, -(-size // 256) * 256)
        self.allocation = gpu.allocate(self.size)
        self.address = int(self.allocation)

    def __del__(self) -> None:
        if hasattr(self, "address"):
            gpu, allocation, size = self.gpu, self.allocation, self.size
            gpu.trash.append(lambda: gpu.recycle(allocation, size))


class Pinned:
    """Page-locked host memory, which the GPU can copy from and to while the host goes on."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu = gpu
        self.bytes = gpu.cuda.pagelocked_zeros(size, "uint8")
        gpu.keep[id(self.bytes)] = self.bytes

    def __del__(self) -> None:
        if hasattr(self, "bytes"):
            gpu, key = self.gpu, id(self.bytes)
            gpu.trash.append(lambda: gpu.keep.pop(key).base.free())
