"""Where each of a plan's buffers lies on a GPU."""

from typing import Any

import numpy as np

from minigraph.compiler.plan import Buffer, Plan, Tensor
from minigraph.gpu import array
from minigraph.gpu.array import DeviceArray
from minigraph.gpu.device import Gpu, Memory, Pinned
from minigraph.gpu.launch import Launch, Pointer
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

    def __init__(self, scratch: Scratch, plan: Plan, workspace_bytes: int, with_members: list[Launch]) -> None:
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

        # The control block holds the step's status, the address of each feed and result, and tables of members.
        moving = [*plan.feeds, *(tensor.buffer for tensor in plan.results)]
        self.entry_of = {buffer: entry for entry, buffer in enumerate(moving, 1)}
        self.with_members, self.first_member = with_members, 1 + len(moving)
        self.members_key: object = None  # what the tables were filled for
        self.table_of: dict[int, int] = {}
        length = self.first_member
        for launch in with_members:
            self.table_of[id(launch)], length = length, length + sum(x.words for x in launch.members)
        self.control, self.pinned = Memory(self.gpu, 8 * length), Pinned(self.gpu, 8 * (length + 1))
        words = self.pinned.bytes.view(np.int64)
        self.table, self.failed = words[:-1], words[-1:]  # what goes to the control block, and what comes back

    def fill(self, feeds: list[Any], sizes: object, results: list[DeviceArray] | None) -> list[DeviceArray]:
        """Send one run's feeds. Returns the arrays that its results will be written to."""
        self.arena_address = self.scratch.arena_address(int(self.plan.arena_bytes + self.workspace_bytes))
        if results is None:
            results = [array.empty(self.gpu, tuple(map(int, x.sizes)), x.buffer.dtype) for x in self.plan.results]
        addresses = self.scratch.inbox.send(feeds, self.unused_feeds) + [result.gpudata for result in results]
        self.table[1 : self.first_member] = addresses
        if self.members_key != (sizes, self.arena_address):
            self.members_key = None  # in case we are interrupted
            self.table[self.first_member :] = [
                n for x in self.with_members for one in x.members for n in self.words(one)
            ]
            self.members_key = sizes, self.arena_address
        return results

    def take_variables(self) -> None:
        """Bring this GPU's copies up to date. Those that the plan writes become the only current ones."""
        for variable, mirror in self.mirrors.items():
            if mirror not in variable._current:
                mirror[:] = variable._read()
                variable._current.add(mirror)
            if variable in self.written:
                variable._current = {mirror}

    def words(self, launch: Launch) -> list[int]:
        """Its arguments, as `mg_arguments` reads them."""
        if launch.members:
            return [self.control.address + 8 * self.table_of[id(launch)], len(launch.members)]
        return [int(n) for n in [*(n for pointer in launch.pointers for n in self.arguments(pointer)), *launch.sizes]]

    def arguments(self, pointer: Pointer) -> tuple[int, int]:
        """An entry of the table, or 0, and an offset."""
        buffer, offset = pointer
        if not isinstance(buffer, Buffer):
            workspace = self.arena_address + self.plan.arena_bytes
            return 0, self.control.address if buffer == "status" else workspace + offset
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
