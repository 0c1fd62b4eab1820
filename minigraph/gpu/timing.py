"""Timing work by the GPU's own clock."""

from collections.abc import Callable
from functools import partial

from minigraph.gpu.device import Gpu, Memory, open_gpu
from minigraph.gpu.toolchain import load_module
from minigraph.graph.device import Device

# Keeps the GPU busy for about a millisecond.
PAUSE = """extern "C" __global__ void pause_briefly() {
    for (const long long start = clock64(); clock64() - start < 2000000;) {}
}"""


def device_seconds(gpu: Gpu, enqueue: Callable[[], None]) -> float:
    """The work is queued behind a pause. An idle GPU would start the clock while Python was still launching."""
    start, end = gpu.cuda.Event(), gpu.cuda.Event()
    load_module(gpu, PAUSE).get_function("pause_briefly")(block=(1, 1, 1), stream=gpu.stream)
    start.record(gpu.stream)
    enqueue()
    end.record(gpu.stream)
    end.synchronize()
    return float(end.time_since(start)) / 1e3


def copy_seconds(nbytes: int, ctx: Device) -> float:
    """The best time of a device-to-device copy: the roof that a memory-bound kernel is measured against."""
    with open_gpu(ctx.device_id) as gpu:
        source, target = Memory(gpu, nbytes), Memory(gpu, nbytes)
        copy = partial(gpu.cuda.memcpy_dtod_async, target.address, source.address, nbytes, gpu.stream)
        return min(device_seconds(gpu, copy) for _ in range(10))
