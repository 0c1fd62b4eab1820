"""Where each of a plan's buffers lies on a GPU."""

from typing import Any

import numpy as np

from minigraph.compiler.plan import Buffer, Plan, Tensor
from minigraph.gpu import array
from minigraph.gpu.array import DeviceArray
from minigraph.gpu.device import Gpu, Memory, Pinned
from minigraph.gpu.launch import Pointer
from minigraph.gpu.transfer import Inbox, mirror_of
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable


class Scratch:
    """The memory that one executor's programs share, since they run one at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.inbox = gpu, Inbox(gpu)
        self.arena: Memory | None = None

    def arena_address(self, size: int) -> int:
        if self.arena is None or self.arena.size < size:
            self.arena = None  # frees the old one first
            self.arena = Memory(self.gpu, size)
        return self.arena.address


class Places:
    """Variables and constants stay put, and temporaries lie in the arena. Feeds and results move between runs."""

    def __init__(self, scratch: Scratch, plan: Plan, workspace_bytes: int) -> None:
        self.scratch, self.gpu, self.plan, self.workspace_bytes = scratch, scratch.gpu, plan, workspace_bytes
        self.arena_address = 0
        self.bound: dict[Buffer, int] = {}  # the address of each parameter and result of a body, in its current step
        ctx = Device("gpu", self.gpu.number)
        self.mirrors = {x.node: mirror_of(x.node, ctx) for x in plan.buffers if isinstance(x.node, Variable)}
        self.written = {x.buffer.node for stage in plan.stages for x in stage.writes}
        constants = [x.node for each in plan.every_plan() for x in each.buffers if isinstance(x.node, Constant)]
        self.fixed: dict[Node, DeviceArray] = {x: array.to_device(x._array, ctx) for x in constants}
        self.fixed.update(self.mirrors.items())
        used = set(plan.buffers)
        self.unused_feeds = [number for number, buffer in enumerate(plan.feeds) if buffer not in used]

        # The control block holds the error flag, and then the address of each feed and result.
        moving = [*plan.feeds, *(tensor.buffer for tensor in plan.results)]
        self.entry_of = {buffer: entry for entry, buffer in enumerate(moving, 1)}
        self.control = Memory(self.gpu, 8 * (1 + len(moving)))
        self.pinned = Pinned(self.gpu, 8 * (2 + len(moving)))
        words = self.pinned.bytes.view(np.int64)
        self.table, self.failed = words[:-1], words[-1:]  # what goes to the control block, and what comes back

    def fill(self, feeds: list[Any]) -> list[DeviceArray]:
        """Send one run's feeds. Returns the arrays that its results will be written to."""
        self.arena_address = self.scratch.arena_address(int(self.plan.arena_bytes + self.workspace_bytes))
        results = [array.empty(self.gpu, tuple(map(int, x.sizes)), x.buffer.dtype) for x in self.plan.results]
        self.table[1:] = self.scratch.inbox.send(feeds, self.unused_feeds) + [result.gpudata for result in results]
        return results

    def take_variables(self) -> None:
        """Bring this GPU's copies up to date. Those that the plan writes become the only current ones."""
        for variable, mirror in self.mirrors.items():
            if mirror not in variable._current:
                mirror[:] = variable._read()
                variable._current.add(mirror)
            if variable in self.written:
                variable._current = {mirror}

    def arguments(self, pointer: Pointer) -> tuple[int, int]:
        """The two arguments of `mg_pointer`."""
        buffer, offset = pointer
        if not isinstance(buffer, Buffer):
            return 0, self.control.address if buffer == "flag" else self.arena_address + self.plan.arena_bytes + offset
        offset = offset * buffer.dtype.itemsize
        if buffer in self.entry_of:
            return self.control.address + 8 * self.entry_of[buffer], offset
        if buffer in self.bound:
            return 0, self.bound[buffer] + offset
        start = self.arena_address + buffer.place if buffer.kind == "temporary" else self.fixed[buffer.node].gpudata
        return 0, start + offset

    def address(self, tensor: Tensor) -> int:
        """In this run."""
        entry, offset = self.arguments((tensor.buffer, tensor.offset))
        return int(offset) + (int(self.table[self.entry_of[tensor.buffer]]) if entry else 0)

    def on_device(self, tensor: Tensor) -> DeviceArray:
        """For a tensor in C order."""
        return DeviceArray(self.gpu, tuple(map(int, tensor.sizes)), tensor.buffer.dtype, self.address(tensor), self)

    def download(self, tensor: Tensor) -> Array:
        whole = self.on_device(Tensor(tensor.buffer, tensor.buffer.node.known_shape, ())).asnumpy()
        return tensor.view(whole, tensor.offset * whole.itemsize)
