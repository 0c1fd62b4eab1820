"""CUDA graphs, which replay many launches for the price of one. PyCUDA has none, so this calls the driver."""

from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_uint64, c_void_p
from typing import Any

from minigraph.gpu.device import Gpu, call_driver
from minigraph.graph.errors import DeviceError

RELAXED = 2  # other libraries may free memory during our capture, from Python's garbage collector


class CudaGraph:
    def __init__(self, gpu: Gpu, record: Callable[[Any], None]) -> None:
        """Capture what `record` puts on the stream that it is given. None of it runs yet."""
        self.gpu, self.stream = gpu, c_void_p(gpu.stream.handle)
        self.executable, graph, capturing = c_void_p(), c_void_p(), c_void_p(gpu.capture_stream.handle)
        try:
            call_driver("cuStreamBeginCapture_v2", capturing, RELAXED)
            record(gpu.capture_stream)
        except BaseException:
            with suppress(DeviceError):  # the stream must leave capture mode, and the first error is the cause
                call_driver("cuStreamEndCapture", capturing, byref(graph))
            raise
        call_driver("cuStreamEndCapture", capturing, byref(graph))
        try:
            call_driver("cuGraphInstantiateWithFlags", byref(self.executable), graph, c_uint64(0))
        finally:
            call_driver("cuGraphDestroy", graph)

    def launch(self) -> None:
        call_driver("cuGraphLaunch", self.executable, self.stream)

    def __del__(self) -> None:
        if executable := self.executable:
            self.gpu.trash.append(lambda: call_driver("cuGraphExecDestroy", executable))
