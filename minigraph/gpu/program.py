"""Running a plan on a GPU: launch by launch the first time, and then as a CUDA graph."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np

from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Call, Nested, Plan, Stage
from minigraph.compiler.profile import Profile, profile_of
from minigraph.gpu.array import DeviceArray, as_feed
from minigraph.gpu.bodies import is_counted, launch_count, run_body
from minigraph.gpu.codegen import CudaCode
from minigraph.gpu.cublas import open_cublas
from minigraph.gpu.device import open_gpu
from minigraph.gpu.graphs import CudaGraph
from minigraph.gpu.launch import Launch
from minigraph.gpu.lowering import TARGET
from minigraph.gpu.places import Places, Scratch
from minigraph.gpu.teams import REDUCTION_BYTES
from minigraph.gpu.timing import device_seconds
from minigraph.gpu.toolchain import find_nvcc, load_module
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.interpreter import call_users_op, compute
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.graph.signals import uninterrupted
from minigraph.graph.sizes import at_least

MAX_GRAPHS = 64  # sets of addresses that one program remembers
MAX_QUEUED = 32_768  # stages of loops that run without the host, and so cannot be interrupted
Times = dict[Stage, float] | None  # of each stage, if the run is timed


class _FailedInLoop(Exception):
    """A check has failed, perhaps in a loop that went on without the host, and so has lost what it checked."""


class GpuBackend:
    name = "gpu"
    own_form = staticmethod(TARGET.own_form)

    def __init__(self, ctx: Device, allow_tf32: bool = False) -> None:
        self.ctx, self.gpu, self.allow_tf32 = ctx, open_gpu(ctx.device_id), allow_tf32
        find_nvcc()
        self.scratch = Scratch(self.gpu)
        self.finished = np.zeros(1, np.int64)
        self.without: tuple[str, ...] = ()  # passes to leave out

    def convert(self, value: Any, dtype: Dtype) -> Array | DeviceArray:
        return as_feed(self.gpu, value, dtype)

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> GpuProgram:
        plan = make_plan(feeds, outputs, TARGET, self.without)
        with self.gpu:
            return GpuProgram(self, plan)


class GpuProgram:
    def __init__(self, backend: GpuBackend, plan: Plan) -> None:
        self.plan, self.gpu, self.ctx, self.finished = plan, backend.gpu, backend.ctx, backend.finished
        self.capacity = self.gpu.device.total_memory()
        self.largest = at_least(plan.arena_bytes, *(x.nbytes for each in plan.every_plan() for x in each.buffers))
        self._check_fits()
        self.code = code = CudaCode(plan, self.gpu.shared_limit)
        module = load_module(self.gpu, code.source)
        self.functions = {x.function: self._function(module, x) for x in code.every}
        self.cublas = open_cublas(self.gpu) if code.products else None
        self.allow_tf32 = backend.allow_tf32
        self.places = Places(backend.scratch, plan, code.workspace_bytes, [x for x in code.every if x.members])

        # A loop whose steps can be counted beforehand is queued whole. The host steers the others, and branches.
        nested = [x for each in plan.every_plan() for x in each.stages if isinstance(x, Nested)]
        queued = [x for x in nested if is_counted(x, code.in_python)]
        self.queued_count = sum(launch_count(x) for x in queued)
        self.checks_unseen = any(each.checks for x in queued for each in x.bodies[0].plan.every_plan())
        self.segments = {
            steers_all: {id(each): each.segments(on_host) for each in plan.every_plan()}
            for steers_all, on_host in [
                (False, {*code.in_python, *nested} - {*queued}),
                (True, {*code.in_python, *nested}),
            ]
        }
        self.steers_all = False  # in this run

        # cuBLAS and loops' bodies get plain addresses, so a graph only holds for those that it was captured with.
        touched = (x.buffer for stage in [*code.products, *queued] for x in stage.reads + stage.writes)
        self.frozen_entries = sorted({self.places.entry_of[x] for x in touched if x in self.places.entry_of})
        self.graphs: dict[tuple[Any, ...], list[CudaGraph] | None] = {}
        self.values: tuple[Any, ...] = ()  # of the sizes that are bound

    def _check_fits(self) -> None:
        if self.largest > self.capacity:
            self.plan.check_fits(self.capacity, str(self.ctx))

    def bind(self, values: list[Any]) -> None:
        self._check_fits()
        self.values = tuple(x for x in values if type(x) is int)

    def _function(self, module: Any, launch: Launch) -> Any:
        function = module.get_function(self.code.name_of(launch))
        if "extern __shared__" in launch.function:
            # More than 48 KiB must be asked for. Ask for all, as programs for other widths may share the function.
            allowance = self.gpu.cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            function.set_attribute(allowance, self.gpu.shared_limit - REDUCTION_BYTES)
        return function.prepare("q" * launch.words)

    def run(self, feeds: list[Any], seconds: Times = None, into: list[DeviceArray] | None = None) -> list[DeviceArray]:
        """`into` are arrays for the results."""
        # A step that fails changes nothing, so it can be run again to see where. But a user's op must run only once.
        must_watch = self.checks_unseen and bool(self.code.in_python)
        self.steers_all = must_watch or seconds is not None or self.queued_count > MAX_QUEUED
        with suppress(_FailedInLoop):
            return self._run(feeds, seconds, into)
        self.steers_all = True
        return self._run(feeds, seconds, into)

    def _segments(self, plan: Plan) -> list[tuple[list[Stage], Call | None]]:
        return self.segments[self.steers_all][id(plan)]

    def _run(self, feeds: list[Any], seconds: Times, into: list[DeviceArray] | None) -> list[DeviceArray]:
        with self.gpu as gpu:
            try:
                results = self.places.fill(feeds, self.values, into)
                graphs = self._graphs() if seconds is None else None
                for number, (_, call) in enumerate(self._segments(self.plan)):
                    with uninterrupted():  # or only some of the variables might be updated
                        self.places.take_variables()  # each time, as a user's op may have read one to the host
                        if graphs is None:
                            self._enqueue(number, seconds, gpu.stream)
                        else:
                            graphs[number].launch()
                        self._wait(self.plan)
                        self.finished += call is None
                    self._run_on_host(call, seconds)
            except BaseException:
                gpu.stream.synchronize()  # the next run must not refill pinned memory that is still being read
                raise
        return results

    def profile(self, feeds: list[Any]) -> Profile:
        seconds = dict.fromkeys(self.plan.every_stage(), 0.0)
        self.run(feeds, seconds)
        return profile_of(self.plan, seconds, self.code)

    def _graphs(self) -> list[CudaGraph] | None:
        """A step is captured the second time that it is seen, when cuBLAS and the driver have loaded its code."""
        key = (
            self.values,
            self.steers_all,
            self.places.arena_address,
            *(int(self.places.table[entry]) for entry in self.frozen_entries),
        )
        if key not in self.graphs:
            if len(self.graphs) >= MAX_GRAPHS:
                del self.graphs[next(iter(self.graphs))]
            self.graphs[key] = None
        elif self.graphs[key] is None:
            numbers = range(len(self._segments(self.plan)))
            self.graphs[key] = [CudaGraph(self.gpu, partial(self._enqueue, number, None)) for number in numbers]
        return self.graphs[key]

    def _enqueue(self, segment: int, seconds: Times, stream: Any) -> None:
        cuda, places = self.gpu.cuda, self.places
        if segment == 0:
            cuda.memcpy_htod_async(places.control.address, places.table, stream)  # also lowers the flag
        self._launch_all(self._segments(self.plan)[segment][0], seconds, stream)
        cuda.memcpy_dtoh_async(places.failed, places.control.address, stream)

    def _wait(self, plan: Plan) -> None:
        self.gpu.stream.synchronize()
        if self.places.failed[0]:
            if self.checks_unseen and not self.steers_all:
                raise _FailedInLoop
            plan.explain_failure(self.places.download)

    def _launch_all(self, stages: list[Stage], seconds: Times, stream: Any) -> None:
        for stage in stages:
            if isinstance(stage, Nested):
                (body,) = stage.bodies
                run_body(stage, body, self.places, partial(self._launch_all, body.plan.stages, None, stream), stream)
            elif seconds is None:
                self._launch(stage, stream)
            else:
                seconds[stage] += device_seconds(self.gpu, partial(self._launch, stage, stream))

    def _launch(self, stage: Stage, stream: Any) -> None:
        if self.cublas is not None and stage in self.code.products:
            addresses = [self.places.address(x) for x in stage.reads + stage.writes]
            self.cublas.matmul(cast(Call, stage), addresses, stream, self.allow_tf32)
        for launch in self.code.launches[stage]:
            if launch.blocks:
                grid, block, shared = (int(launch.blocks), 1), (launch.threads, 1, 1), int(launch.shared_bytes)
                function = self.functions[launch.function]
                function.prepared_async_call(grid, block, stream, *self.places.words(launch), shared_size=shared)

    def _run_on_host(self, call: Call | None, seconds: Times) -> None:
        if isinstance(call, Nested):
            for body in call.bodies:
                run_body(call, body, self.places, partial(self._run_step, body.plan, seconds), self.gpu.stream)
        elif call is not None:
            self._run_in_python(call, seconds)

    def _run_step(self, plan: Plan, seconds: Times) -> None:
        """A body without checks or calls is only queued, so the host runs ahead of the device."""
        has_checks = any(each.checks for each in plan.every_plan())
        for stages, call in self._segments(plan):
            self._launch_all(stages, seconds, self.gpu.stream)
            if has_checks:
                self.gpu.cuda.memcpy_dtoh_async(self.places.failed, self.places.control.address, self.gpu.stream)
            if has_checks or call in self.code.in_python:
                self._wait(plan)
            self._run_on_host(call, seconds)

    def _run_in_python(self, call: Call, seconds: Times) -> None:
        start, has_several = time.perf_counter(), isinstance(call.op, MultiOp)
        inputs, outputs = ([self.places.on_device(x) for x in tensors] for tensors in (call.reads, call.writes))
        if call.op.supports_gpu:
            for output in (x for x in outputs if x.size):  # as on the CPU, an output starts as zeros
                self.gpu.cuda.memset_d8_async(output.gpudata, 0, output.nbytes, self.gpu.stream)
            self.gpu.stream.synchronize()  # the op may write by a way that ignores our stream, as MPI does
            call_users_op(call.op, inputs, outputs if has_several else outputs[0], self.gpu.stream)
        else:
            values = compute(call.op, [x.asnumpy() for x in inputs])
            for output, value in zip(outputs, values if has_several else [values]):
                output[:] = value
        if seconds is not None:
            self.gpu.stream.synchronize()
            seconds[call] += time.perf_counter() - start
