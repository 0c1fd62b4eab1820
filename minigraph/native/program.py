"""A plan, compiled and bound to memory, ready to be run again and again."""

import time
from collections.abc import Sequence

import numpy as np

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Buffer, Call, Plan, Stage, Tensor
from minigraph.compiler.profile import Profile, profile_of
from minigraph.graph.dtypes import Array, convert
from minigraph.graph.errors import DeviceError
from minigraph.graph.interpreter import compute
from minigraph.graph.leaves import Constant
from minigraph.graph.limits import check_fits
from minigraph.graph.node import Node, describe, is_ours
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Variable, aligned_empty
from minigraph.native.launch import FLAG_BYTES, Launch
from minigraph.native.library import address, get_num_threads, prelude, shared_library
from minigraph.native.loops import launches_for
from minigraph.native.results import result_maker
from minigraph.native.routines import TARGET, routines_for
from minigraph.native.toolchain import CompilerError, build, load_library
from minigraph.ops.elementwise import Elementwise

BYTE = np.dtype(np.uint8)


class NativeBackend:
    """Makes one executor's programs. They run one at a time, so they share an arena."""

    name = "compiled"
    convert = staticmethod(convert)

    def __init__(self) -> None:
        self.library = shared_library()
        self.threads = get_num_threads()
        self.arena = aligned_empty((0,), BYTE)
        self.without: tuple[str, ...] = ()  # passes to leave out

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> "NativeProgram":
        plan = make_plan(outputs, TARGET, self.without)
        check_fits([buffer.node for buffer in plan.buffers], plan.arena_bytes)
        if plan.arena_bytes > self.arena.size:
            self.arena = aligned_empty((plan.arena_bytes,), BYTE)
        try:
            return NativeProgram(self, plan, feeds)
        except CompilerError as error:
            users = [x for x in topological_order(outputs) if isinstance(x, Elementwise) and not is_ours(x)]
            suspects = " or ".join(f"{x.kernel!r} of {describe(x)}" for x in users if x.kernel)
            if not suspects:
                raise
            build(prelude(), self.library.compiler)  # raises if the compiler itself is at fault
            raise DeviceError(f"the kernel {suspects} does not compile: {error}") from None


class NativeProgram:
    def __init__(self, backend: NativeBackend, plan: Plan, feeds: Sequence[Node]) -> None:
        self.backend, self.plan, self.library = backend, plan, backend.library
        self.makers = [result_maker(tensor) for tensor in plan.results]
        self.variables = [buffer.node for buffer in plan.buffers if isinstance(buffer.node, Variable)]
        self.written = [
            x.buffer.node for stage in plan.stages for x in stage.writes if isinstance(x.buffer.node, Variable)
        ]
        self.launches = {stage: self._launches(stage) for stage in plan.stages}
        every = [launch for launches in self.launches.values() for launch in launches]
        self.workspace = np.zeros(FLAG_BYTES + max((x.workspace_bytes for x in every), default=0), BYTE)

        # Slots are the table of pointers through which kernels reach all memory.
        moving = [*feeds, *(tensor.buffer.node for tensor in plan.results)]
        fixed = [buffer.node for buffer in plan.buffers if buffer.kind in ("variable", "constant")]
        self.slot_of = {node: slot for slot, node in enumerate(moving + fixed)}
        self.fixed = [node._array if isinstance(node, Constant) else _variable(node)._read() for node in fixed]
        self.slots = np.array([0] * len(moving) + [x.ctypes.data for x in [*self.fixed, self.workspace]] + [0])
        self.workspace_slot, self.arena_slot = len(self.slot_of), len(self.slot_of) + 1
        self.arena_size = -1

        self.scratch_bytes = max((launch.scratch_bytes for launch in every), default=0)
        self.library.configure(backend.threads, self.scratch_bytes)
        self.functions = self._compile(every)
        self.in_python = {stage for stage, launches in self.launches.items() if not launches}
        self.segments = [_Segment(self, stages, host_call) for stages, host_call in plan.segments(self.in_python)]

    def _launches(self, stage: Stage) -> list[Launch]:
        if isinstance(stage, Kernel):
            return launches_for(stage)
        assert isinstance(stage, Call)
        return routines_for(stage, self.backend.threads, self.library)

    def _compile(self, launches: list[Launch]) -> dict[str, int]:
        """The address of each function. Kernels with the same text share one."""
        names = {launch.function: "" for launch in launches if launch.is_generated}
        names = {body: f"kernel{number}" for number, body in enumerate(names)}
        self.source = "".join(f"MG_TASK({name}) {{\n{body}\n}}\n\n" for body, name in names.items())
        generated = load_library(prelude() + self.source, self.library.compiler) if names else None
        found = {x.function: self.library.routine(x.function) for x in launches if not x.is_generated}
        found |= {body: getattr(generated, name) for body, name in names.items()}
        return {key: address(function) for key, function in found.items()}

    def place(self, buffer: Buffer | None, offset: int) -> tuple[int, int]:
        """The slot of an element, and its distance in bytes from that slot's address."""
        if buffer is None:
            return self.workspace_slot, offset
        if buffer.kind == "temporary":
            return self.arena_slot, buffer.place + offset * buffer.dtype.itemsize
        return self.slot_of[buffer.node], offset * buffer.dtype.itemsize

    def run(self, feeds: list[Array]) -> list[Array]:
        results = []
        for make in self.makers:  # before Python 3.12, a comprehension costs a function call
            results.append(make())
        arrays = feeds + results
        backend, library = self.backend, self.library
        if self.arena_size != backend.arena.size:
            self.slots[self.arena_slot], self.arena_size = backend.arena.ctypes.data, backend.arena.size
        if Variable._any_mirrored:
            self._fetch_state()
        for segment in self.segments:
            if library.threads != backend.threads:
                library.configure(backend.threads)
            if library.c.mg_run(segment.address, arrays):
                self.plan.explain_failure(lambda tensor: self._view(tensor, arrays))
            if segment.host_call is not None:
                call, start = segment.host_call, time.perf_counter()
                compute(call.op, [self._view(x, arrays) for x in call.reads], self._view(call.writes[0], arrays))
                segment.host_seconds = time.perf_counter() - start
        return results

    def profile(self, feeds: list[Array]) -> Profile:
        seconds: dict[Stage, float] = dict.fromkeys(self.plan.stages, 0.0)
        for segment in self.segments:
            segment.set_timed(True)
        try:
            self.run(feeds)
        finally:
            for segment in self.segments:
                segment.set_timed(False)
        for segment in self.segments:
            for stage, nanoseconds in zip(segment.owners, segment.nanoseconds.tolist()):
                seconds[stage] += nanoseconds / 1e9
            if segment.host_call is not None:
                seconds[segment.host_call] = segment.host_seconds
        sources = {
            stage: "".join(f"MG_TASK(kernel) {{\n{x.function}\n}}\n" for x in launches if x.is_generated)
            for stage, launches in self.launches.items()
        }
        return profile_of(self.plan, seconds, sources, self.in_python)

    def _fetch_state(self) -> None:
        for variable in self.variables:
            variable._read()
        for variable in self.written:
            variable._write()

    def _view(self, tensor: Tensor, arrays: list[Array]) -> Array:
        slot, start = self.place(tensor.buffer, tensor.offset)
        memory = self.backend.arena if tensor.buffer.kind == "temporary" else [*arrays, *self.fixed][slot]
        return tensor.view(memory, start)


class _Segment:
    """Some stages as the launcher's structs, every field of which has 64 bits."""

    def __init__(self, program: NativeProgram, stages: list[Stage], host_call: Call | None) -> None:
        self.host_call = host_call  # the user's op that runs after it
        launches = [launch for stage in stages for launch in program.launches[stage]]
        self.owners = [stage for stage in stages for _ in program.launches[stage]]
        self.nanoseconds, self.host_seconds = np.zeros(len(launches), np.int64), 0.0
        self.tables: list[Array] = []  # keeps alive what the structs point to
        fields: list[int] = []
        for launch in launches:
            places = [number for pointer in launch.pointers for number in program.place(*pointer)]
            fields += [
                program.functions[launch.function],
                launch.tasks,
                self._table(launch.sizes),
                self._table(places),
            ]
            fields.append(len(launch.pointers))
        array_count = len(program.slot_of) - len(program.fixed)
        uses_blas = any(launch.uses_blas for launch in launches)
        slots, flag = program.slots.ctypes.data, program.workspace.ctypes.data
        self.address = self._table([self._table(fields), len(launches), slots, array_count, flag, uses_blas, 0])
        self.struct = self.tables[-1]

    def set_timed(self, timed: bool) -> None:
        self.struct[-1] = self.nanoseconds.ctypes.data if timed else 0

    def _table(self, numbers: list[int]) -> int:
        self.tables.append(np.array(numbers, np.int64))
        return self.tables[-1].ctypes.data


def _variable(node: Node) -> Variable:
    assert isinstance(node, Variable)
    return node
