"""Getting feeds and variables onto a GPU."""

from collections.abc import Collection
from typing import Any, cast

import numpy as np

from minigraph.gpu import array
from minigraph.gpu.array import DeviceArray
from minigraph.gpu.device import Gpu, Memory, Pinned, open_gpu
from minigraph.graph.device import Device
from minigraph.graph.variable import Variable


class Inbox:
    """Packs a step's host feeds into pinned memory, and sends them in one copy."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.blocks: tuple[Pinned, Memory] | None = None

    def send(self, feeds: list[Any], unused: Collection[int]) -> list[int]:
        """Returns the device address of each feed."""
        starts, end = {}, 0
        for number, feed in enumerate(feeds):
            if not isinstance(feed, DeviceArray) and number not in unused:
                starts[number], end = end, end + -(-feed.nbytes // 256) * 256
        addresses = [getattr(feed, "gpudata", 0) for feed in feeds]
        if end:
            if self.blocks is None or self.blocks[1].size < end:
                self.blocks = None
                self.blocks = Pinned(self.gpu, end), Memory(self.gpu, end)
            pinned, device = self.blocks
            for number, start in starts.items():
                feed = feeds[number]
                np.ndarray(feed.shape, feed.dtype, pinned.bytes, start)[...] = feed
                addresses[number] = device.address + start
            self.gpu.cuda.memcpy_htod_async(device.address, pinned.bytes[:end], self.gpu.stream)
        return addresses


def mirror_of(variable: Variable, ctx: Device) -> DeviceArray:
    """The variable's buffer on a device, at an address that never changes. It is filled when a step needs it."""
    if ctx not in variable._mirrors:
        Variable._any_mirrored = True
        variable._mirrors[ctx] = array.empty(open_gpu(ctx.device_id), variable.known_shape, variable.dtype)
    return cast(DeviceArray, variable._mirrors[ctx])
