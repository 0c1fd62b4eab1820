"""Running a plan on a GPU: launch by launch the first time, and then as a CUDA graph."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Call, Plan, Stage
from minigraph.compiler.profile import Profile, profile_of
from minigraph.gpu.array import DeviceArray, as_feed
from minigraph.gpu.codegen import TARGET, CudaCode
from minigraph.gpu.cublas import open_cublas
from minigraph.gpu.device import open_gpu
from minigraph.gpu.graphs import CudaGraph
from minigraph.gpu.launch import Launch
from minigraph.gpu.places import Places, Scratch
from minigraph.gpu.teams import REDUCTION_BYTES
from minigraph.gpu.timing import device_seconds
from minigraph.gpu.toolchain import find_nvcc, load_module
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.interpreter import call_users_op, compute
from minigraph.graph.limits import check_fits
from minigraph.graph.node import Node
from minigraph.graph.signals import uninterrupted

MAX_GRAPHS = 64  # sets of addresses that one program remembers


class GpuBackend:
    name = "gpu"

    def __init__(self, ctx: Device) -> None:
        self.ctx, self.gpu = ctx, open_gpu(ctx.device_id)
        find_nvcc()
        self.scratch = Scratch(self.gpu)
        self.without: tuple[str, ...] = ()  # passes to leave out

    def convert(self, value: Any, dtype: Dtype) -> Array | DeviceArray:
        return as_feed(self.gpu, value, dtype)

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> GpuProgram:
        plan = make_plan(outputs, TARGET, self.without)
        with self.gpu:
            check_fits([x.node for x in plan.buffers], plan.arena_bytes, self.gpu.device.total_memory(), str(self.ctx))
            return GpuProgram(self.scratch, plan, feeds)


class GpuProgram:
    def __init__(self, scratch: Scratch, plan: Plan, feeds: Sequence[Node]) -> None:
        self.plan, self.gpu = plan, scratch.gpu
        self.code = code = CudaCode(plan, self.gpu.shared_limit)
        module = load_module(self.gpu, code.source)
        self.functions = {x.function: self._function(module, x) for each in code.launches.values() for x in each}
        self.cublas = open_cublas(self.gpu) if code.products else None
        self.places = Places(scratch, plan, feeds, code.workspace_bytes)

        # cuBLAS cannot read the table of addresses, so a graph only holds for those that its products had.
        touched = (x.buffer.node for stage in code.products for x in stage.reads + stage.writes)
        self.frozen_entries = sorted({self.places.entry_of[node] for node in touched if node in self.places.entry_of})
        self.graphs: dict[tuple[int, ...], list[CudaGraph] | None] = {}
        self.segments = plan.segments(code.in_python)

    def _function(self, module: Any, launch: Launch) -> Any:
        function = module.get_function(self.code.name_of(launch))
        if launch.shared_bytes:
            # More than 48 KiB must be asked for. Ask for all, as programs for other widths may share the function.
            allowance = self.gpu.cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            function.set_attribute(allowance, self.gpu.shared_limit - REDUCTION_BYTES)
        return function.prepare("q" * (2 * len(launch.pointers) + len(launch.sizes)))

    def run(self, feeds: list[Any], seconds: dict[Stage, float] | None = None) -> list[DeviceArray]:
        with self.gpu as gpu:
            try:
                results = self.places.fill(feeds)
                graphs = self._graphs() if seconds is None else None
                for number, (_, users_op) in enumerate(self.segments):
                    self.places.take_variables()  # each time, as a user's op may have read one to the host
                    if graphs is None:
                        with uninterrupted():  # or only some of the variables might be updated
                            self._enqueue(number, seconds, gpu.stream)
                    else:
                        graphs[number].launch()
                    gpu.stream.synchronize()
                    if self.places.failed[0]:
                        self.plan.explain_failure(self.places.download)
                    if users_op is not None:
                        self._run_in_python(users_op, seconds)
            except BaseException:
                gpu.stream.synchronize()  # the next run must not refill pinned memory that is still being read
                raise
        return results

    def profile(self, feeds: list[Any]) -> Profile:
        seconds: dict[Stage, float] = {}
        self.run(feeds, seconds)
        sources = {stage: self.code.source_of(stage) for stage in self.plan.stages}
        return profile_of(self.plan, seconds, sources, self.code.in_python)

    def _graphs(self) -> list[CudaGraph] | None:
        """A step is captured the second time that it is seen, when cuBLAS and the driver have loaded its code."""
        key = (self.places.arena_address, *(int(self.places.table[entry]) for entry in self.frozen_entries))
        if key not in self.graphs:
            if len(self.graphs) >= MAX_GRAPHS:
                del self.graphs[next(iter(self.graphs))]
            self.graphs[key] = None
        elif self.graphs[key] is None:
            numbers = range(len(self.segments))
            self.graphs[key] = [CudaGraph(self.gpu, partial(self._enqueue, number, None)) for number in numbers]
        return self.graphs[key]

    def _enqueue(self, segment: int, seconds: dict[Stage, float] | None, stream: Any) -> None:
        cuda, places = self.gpu.cuda, self.places
        if segment == 0:
            cuda.memcpy_htod_async(places.control.address, places.table, stream)  # also lowers the flag
        for stage in self.segments[segment][0]:
            if seconds is None:
                self._launch(stage, stream)
            else:
                seconds[stage] = device_seconds(self.gpu, partial(self._launch, stage, stream))
        cuda.memcpy_dtoh_async(places.failed, places.control.address, stream)

    def _launch(self, stage: Stage, stream: Any) -> None:
        if self.cublas is not None and stage in self.code.products:
            self.cublas.matmul(cast(Call, stage), [self.places.address(x) for x in stage.reads + stage.writes], stream)
        for launch in self.code.launches[stage]:
            arguments = [*(n for pointer in launch.pointers for n in self.places.arguments(pointer)), *launch.sizes]
            grid, block = (launch.blocks, 1), (launch.threads, 1, 1)
            self.functions[launch.function].prepared_async_call(
                grid, block, stream, *map(int, arguments), shared_size=launch.shared_bytes
            )

    def _run_in_python(self, call: Call, seconds: dict[Stage, float] | None) -> None:
        start, output = time.perf_counter(), self.places.on_device(call.writes[0])
        inputs = [self.places.on_device(x) for x in call.reads]
        if call.op.supports_gpu:
            if output.size:  # as on the CPU, the output starts as zeros
                self.gpu.cuda.memset_d8_async(output.gpudata, 0, output.nbytes, self.gpu.stream)
            call_users_op(call.op, inputs, output, self.gpu.stream)
        else:
            output[:] = compute(call.op, [x.asnumpy() for x in inputs])
        if seconds is not None:
            self.gpu.stream.synchronize()
            seconds[call] = time.perf_counter() - start
