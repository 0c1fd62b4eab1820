"""A plan, compiled for a GPU and bound to its memory."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Buffer, Call, Plan, Step, Tensor
from minigraph.compiler.profile import Profile, profile_of
from minigraph.gpu import array
from minigraph.gpu.array import DeviceArray
from minigraph.gpu.codegen import TARGET, CudaCode
from minigraph.gpu.cublas import open_cublas
from minigraph.gpu.device import Gpu, Memory, Pinned, device_seconds, open_gpu
from minigraph.gpu.graphs import CudaGraph
from minigraph.gpu.launch import Pointer
from minigraph.gpu.toolchain import find_nvcc, load_module
from minigraph.gpu.transfer import Inbox, mirror_of
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.interpreter import call_users_op, compute
from minigraph.graph.leaves import Constant
from minigraph.graph.limits import check_fits
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable

MAX_GRAPHS = 64  # for one program; steps with still other addresses are launched kernel by kernel


class GpuBackend:
    """Makes one executor's programs. They run one at a time, so they share an arena and an inbox."""

    name = "gpu"

    def __init__(self, ctx: Device) -> None:
        self.ctx, self.gpu = ctx, open_gpu(ctx.device_id)
        find_nvcc()
        self.inbox = Inbox(self.gpu)
        self.arena: Memory | None = None
        self.without: tuple[str, ...] = ()  # passes to leave out

    def convert(self, value: Any, dtype: Dtype) -> Array | DeviceArray:
        return array.as_feed(self.gpu, value, dtype)

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> GpuProgram:
        plan = make_plan(outputs, TARGET, self.without)
        with self.gpu:
            check_fits([x.node for x in plan.buffers], plan.arena_bytes, self.gpu.device.total_memory(), str(self.ctx))
            return GpuProgram(self, plan, feeds)


class GpuProgram:
    def __init__(self, backend: GpuBackend, plan: Plan, feeds: Sequence[Node]) -> None:
        self.backend, self.plan, self.gpu = backend, plan, backend.gpu
        self.code = code = CudaCode(plan)
        module = load_module(self.gpu, code.source)
        self.functions = {
            launch.function: module.get_function(code.name_of(launch)).prepare(
                "q" * (2 * len(launch.pointers) + len(launch.sizes))
            )
            for launches in code.launches.values()
            for launch in launches
        }
        self.cublas = open_cublas(self.gpu) if code.products else None
        self.results = [(tuple(map(int, tensor.sizes)), tensor.buffer.dtype) for tensor in plan.results]

        self.mirrors = {x.node: mirror_of(x.node, backend.ctx) for x in plan.buffers if isinstance(x.node, Variable)}
        self.written = {x.buffer.node for step in plan.steps for x in step.writes}
        constants = [x.node for x in plan.buffers if isinstance(x.node, Constant)]
        self.fixed: dict[Node, DeviceArray] = {x: array.to_device(x._array, backend.ctx) for x in constants}
        self.fixed.update(self.mirrors.items())

        # The control block holds the error flag, and then the address of each feed and result.
        moving = [*feeds, *(tensor.buffer.node for tensor in plan.results)]
        self.entry_of = {node: entry for entry, node in enumerate(moving, 1)}
        self.control = Memory(self.gpu, 8 * (1 + len(moving)))
        self.pinned = Pinned(self.gpu, 8 * (2 + len(moving)))
        words = self.pinned.bytes.view(np.int64)
        self.table, self.failed = words[:-1], words[-1:]
        used = {x.node for x in plan.buffers}
        self.unused_feeds = [number for number, node in enumerate(feeds) if node not in used]
        # cuBLAS cannot read the table, so a graph only holds for the addresses that its products had.
        touched = (x.buffer.node for step in code.products for x in step.reads + step.writes)
        self.frozen_entries = sorted({self.entry_of[node] for node in touched if node in self.entry_of})
        self.graphs: dict[tuple[int, ...], list[CudaGraph] | None] = {}

        self.segments: list[tuple[list[Step], Call | None]] = []  # device steps, then a user's op
        steps: list[Step] = []
        for step in plan.steps:
            if step in code.in_python:
                self.segments.append((steps, cast(Call, step)))
                steps = []
            else:
                steps.append(step)
        self.segments.append((steps, None))

    def run(self, feeds: list[Any], seconds: dict[Step, float] | None = None) -> list[DeviceArray]:
        with self.gpu as gpu:
            try:
                results = self._prepare(gpu, feeds)
                graphs = self._graphs() if seconds is None else None
                for number, (_, users_op) in enumerate(self.segments):
                    if graphs is None:
                        self._enqueue(number, seconds)
                    else:
                        graphs[number].launch()
                    gpu.stream.synchronize()
                    if self.failed[0]:
                        self.plan.explain_failure(self._download)
                    if users_op is not None:
                        self._run_in_python(users_op, seconds)
            except BaseException:
                gpu.stream.synchronize()  # the next run must not refill pinned memory that is still being read
                raise
        return results

    def profile(self, feeds: list[Any]) -> Profile:
        seconds: dict[Step, float] = {}
        self.run(feeds, seconds)
        sources = {step: self.code.source_of(step) for step in self.plan.steps}
        return profile_of(self.plan, seconds, sources, self.code.in_python)

    def _prepare(self, gpu: Gpu, feeds: list[Any]) -> list[DeviceArray]:
        backend, needed = self.backend, self.plan.arena_bytes + self.code.workspace_bytes
        if backend.arena is None or backend.arena.size < needed:
            backend.arena = None  # frees the old one first
            backend.arena = Memory(gpu, needed)
        self.arena_address = backend.arena.address
        results = [array.empty(gpu, shape, dtype) for shape, dtype in self.results]
        self.table[1:] = backend.inbox.send(feeds, self.unused_feeds) + [result.gpudata for result in results]
        for variable, mirror in self.mirrors.items():
            if mirror not in variable._current:
                mirror[:] = variable._read()
                variable._current.add(mirror)
            if variable in self.written:
                variable._current = {mirror}
        return results

    def _graphs(self) -> list[CudaGraph] | None:
        """A step is captured the second time that it is seen, when cuBLAS and the driver have loaded its code."""
        key = (self.arena_address, *(int(self.table[entry]) for entry in self.frozen_entries))
        if key not in self.graphs:
            if len(self.graphs) < MAX_GRAPHS:
                self.graphs[key] = None
        elif self.graphs[key] is None:
            numbers = range(len(self.segments))
            self.graphs[key] = [CudaGraph(self.gpu, partial(self._enqueue, number, None)) for number in numbers]
        return self.graphs.get(key)

    def _enqueue(self, segment: int, seconds: dict[Step, float] | None) -> None:
        cuda, stream = self.gpu.cuda, self.gpu.stream
        if segment == 0:
            cuda.memcpy_htod_async(self.control.address, self.table, stream)  # also lowers the flag
        for step in self.segments[segment][0]:
            if seconds is None:
                self._launch(step)
            else:
                seconds[step] = device_seconds(self.gpu, partial(self._launch, step))
        cuda.memcpy_dtoh_async(self.failed, self.control.address, stream)

    def _launch(self, step: Step) -> None:
        if self.cublas is not None and step in self.code.products:
            self.cublas.matmul(cast(Call, step), [self._address(x) for x in step.reads + step.writes])
        for launch in self.code.launches[step]:
            arguments = [int(n) for pointer in launch.pointers for n in self._place(pointer)]
            grid, block = (launch.blocks, 1), (launch.threads, 1, 1)
            function = self.functions[launch.function]
            function.prepared_async_call(grid, block, self.gpu.stream, *arguments, *map(int, launch.sizes))

    def _place(self, pointer: Pointer) -> tuple[int, int]:
        """The two arguments of `mg_pointer`."""
        buffer, offset = pointer
        if not isinstance(buffer, Buffer):
            return 0, self.control.address if buffer == "flag" else self.arena_address + self.plan.arena_bytes + offset
        offset *= buffer.dtype.itemsize
        if buffer.node in self.entry_of:
            return self.control.address + 8 * self.entry_of[buffer.node], offset
        start = self.arena_address + buffer.place if buffer.kind == "temporary" else self.fixed[buffer.node].gpudata
        return 0, start + offset

    def _address(self, tensor: Tensor) -> int:
        entry, offset = self._place((tensor.buffer, tensor.offset))
        return int(offset) + (int(self.table[self.entry_of[tensor.buffer.node]]) if entry else 0)

    def _on_device(self, tensor: Tensor) -> DeviceArray:
        """For a tensor in C order."""
        return DeviceArray(self.gpu, tuple(map(int, tensor.sizes)), tensor.buffer.dtype, self._address(tensor), self)

    def _download(self, tensor: Tensor) -> Array:
        whole = self._on_device(Tensor(tensor.buffer, tensor.buffer.node._sizes, ())).asnumpy()
        return tensor.view(whole, tensor.offset * whole.itemsize)

    def _run_in_python(self, call: Call, seconds: dict[Step, float] | None) -> None:
        start, output = time.perf_counter(), self._on_device(call.writes[0])
        if call.op.supports_gpu:
            call_users_op(call.op, [self._on_device(x) for x in call.reads], output, self.gpu.stream)
        else:
            output[:] = compute(call.op, [self._on_device(x).asnumpy() for x in call.reads])
        if seconds is not None:
            self.gpu.stream.synchronize()
            seconds[call] = time.perf_counter() - start
