"""A plan, compiled and bound to memory, ready to be run again and again."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigraph.compiler.pipeline import make_plan
from minigraph.compiler.plan import Body, Buffer, Call, Nested, Plan, Stage, Tensor
from minigraph.compiler.profile import Profile, profile_of
from minigraph.graph.dtypes import Array, convert
from minigraph.graph.errors import DeviceError
from minigraph.graph.function import every_node
from minigraph.graph.interpreter import compute
from minigraph.graph.leaves import Constant
from minigraph.graph.limits import physical_memory
from minigraph.graph.node import Node, describe
from minigraph.graph.results import MultiOp
from minigraph.graph.sizes import at_least, ceil_divide, now
from minigraph.graph.variable import Variable, aligned_empty
from minigraph.native import structs
from minigraph.native.codegen import CCode
from minigraph.native.launch import FLAG_BYTES, Machine
from minigraph.native.library import get_num_threads, prelude, shared_library
from minigraph.native.lowering import TARGET
from minigraph.native.results import ResultMemory
from minigraph.native.toolchain import CompilerError, build
from minigraph.ops.control.loop import Loop
from minigraph.ops.elementwise import Elementwise

BYTE = np.dtype(np.uint8)
_RUNS = ["counted", "while", "if", "unless"]  # as launcher.c numbers them


class NativeBackend:
    """Makes one executor's programs. They run one at a time, so they share an arena."""

    name = "compiled"
    convert = staticmethod(convert)
    own_form = staticmethod(TARGET.own_form)

    def __init__(self) -> None:
        self.library = shared_library()
        self.machine = Machine(get_num_threads(), self.library.lanes, self.library.controls_blas)
        self.arena = aligned_empty((0,), BYTE)
        self.finished = np.zeros(1, np.int64)
        self.without: tuple[str, ...] = ()  # passes to leave out

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> "NativeProgram":
        try:
            return NativeProgram(self, make_plan(feeds, outputs, TARGET, self.without))
        except CompilerError as error:
            kernels = [x for x in every_node(outputs) if isinstance(x, Elementwise) and x.kernel]
            users = [x for x in kernels if not type(x).__module__.startswith("minigraph.")]  # ours are tested
            if not users:
                raise
            build(prelude(), self.library.compiler)  # raises if the compiler itself is at fault
            suspects = " or ".join(f"{x.kernel!r} of {describe(x)}" for x in users)
            raise DeviceError(f"the kernel {suspects} does not compile: {error}") from None

    def reserve(self, nbytes: int, may_grow: bool) -> None:
        """Room to grow costs nothing until it is touched, and saves a longer input from starting on fresh pages."""
        if nbytes > self.arena.size:
            spare = min(nbytes, int(physical_memory() - nbytes) // 4) if may_grow else 0
            self.arena = aligned_empty((nbytes + spare,), BYTE)


class NativeProgram:
    def __init__(self, backend: NativeBackend, plan: Plan) -> None:
        self.backend, self.plan, self.run_in_c = backend, plan, backend.library.c.mg_run
        self.largest = at_least(plan.arena_bytes, *(x.nbytes for each in plan.every_plan() for x in each.buffers))
        self._check_fits(now(self.largest))
        self.code = code = CCode(plan, backend.machine)
        self.results = [ResultMemory(tensor) for tensor in plan.results]
        buffers = [buffer for each in plan.every_plan() for buffer in each.buffers]
        self.variables = [buffer.node for buffer in buffers if isinstance(buffer.node, Variable)]
        self.written = [
            x.buffer.node for stage in plan.stages for x in stage.writes if isinstance(x.buffer.node, Variable)
        ]

        # The arena holds the workspace, this thread's scratch memory, and the temporaries.
        self.workspace_bytes = _padded(FLAG_BYTES + at_least(*(x.workspace_bytes for x in code.every)))
        self.scratch_bytes = _padded(at_least(*(x.scratch_bytes for x in code.every)))
        self.arena_size = -1  # of the arena that the slots point into
        # Slots are the table of pointers through which kernels reach all memory.
        borders = [x for each in plan.every_plan() for x in [*each.feeds, *(tensor.buffer for tensor in each.results)]]
        self.fixed = [buffer for buffer in buffers if buffer.kind in ("variable", "constant")]
        self.slot_of = {buffer: slot for slot, buffer in enumerate(borders + self.fixed)}
        self.workspace_slot, self.scratch_slot, self.temporary_slot = range(len(self.slot_of), len(self.slot_of) + 3)

        self.functions = self._compile()
        self.table = table = structs.Table()
        self.python_calls: list[Call] = []
        self.timed: list[tuple[Stage, int]] = []  # each stage with the entry of a launch's time
        self.bodies: list[tuple[Nested, Body, int]] = []  # inner ones first, each with the entry of its step
        table.add([0] * (self.temporary_slot + 1))
        self.struct = table.add(
            structs.Program(
                is_timed=0,
                main=table.add(self._body(plan)),
                slots=structs.Address(0),
                array_count=len(plan.feeds) + len(plan.results),
                workspace_slot=self.workspace_slot,
                scratch_slot=self.scratch_slot,
                scratch_bytes=self.scratch_bytes,
                threads=backend.machine.threads,
                uses_blas=any(x.uses_blas for x in code.every),
                finished=backend.finished.ctypes.data,
            )
        )
        table.finish()
        self.address = table.address(self.struct)
        for buffer in self.fixed:
            node = buffer.node
            assert isinstance(node, (Constant, Variable))
            table.numbers[self.slot_of[buffer]] = (
                node._array if isinstance(node, Constant) else node._read()
            ).ctypes.data

    def _compile(self) -> dict[str, int]:
        """The address of each function."""
        code = self.code
        found = self.backend.library.addresses({x.function for x in code.every if not x.is_generated}, code.kernels)
        return {x.function: found[code.names.get(x.function, x.function)] for x in code.every}

    def _pointer(self, buffer: Buffer | None, offset: int = 0) -> structs.Pointer:
        """To an element of a buffer, or to a byte of the workspace."""
        if buffer is None:
            return structs.Pointer(self.workspace_slot, offset)
        if buffer.kind == "temporary":
            return structs.Pointer(self.temporary_slot, buffer.place + offset * buffer.dtype.itemsize)
        return structs.Pointer(self.slot_of[buffer], offset * buffer.dtype.itemsize)

    def _start(self, tensor: Tensor) -> structs.Pointer:
        return self._pointer(tensor.buffer, tensor.offset)

    def _body(self, plan: Plan) -> structs.Body:
        launches = [(stage, launch) for stage in plan.stages for launch in self._launches(stage)]
        start, width = self.table.add(launch for _, launch in launches), len(structs.Launch._fields)
        self.timed += [(stage, start.entry + width * number - 1) for number, (stage, _) in enumerate(launches, 1)]
        return structs.Body(step=-1, launches=start, launch_count=len(launches))

    def _launches(self, stage: Stage) -> list[structs.Launch]:
        if isinstance(stage, Nested):
            return [structs.Launch(body=self._nested(stage, body)) for body in stage.bodies]
        if isinstance(stage, Call) and stage in self.code.in_python:
            self.python_calls.append(stage)
            return [structs.Launch(python_call=len(self.python_calls) - 1)]
        return [
            structs.Launch(
                task=self.functions[launch.function],
                tasks=launch.tasks,
                sizes=self.table.add(launch.sizes),
                pointers=self.table.add(self._pointer(*pointer) for pointer in launch.pointers),
                pointer_count=len(launch.pointers),
            )
            for launch in self.code.launches[stage]
        ]

    def _nested(self, stage: Nested, body: Body) -> structs.Address:
        table, slot = self.table, self.slot_of
        windows = [structs.Window(slot[x.inner], self._start(x.outer), x.stride) for x in body.windows]
        relays = [
            structs.Relay(
                now_slot=slot[x.now],
                next_slot=slot[x.next],
                first=self._start(x.first),
                last=self._start(x.last),
                spare=self._start(x.spare),
                bytes=x.now.nbytes,
            )
            for x in body.relays
        ]
        struct = self._body(body.plan)._replace(
            runs=_RUNS.index(body.runs),
            length=body.length,
            reverse=body.reverse,
            predicate=self._pointer(None) if body.predicate is None else self._start(body.predicate),
            windows=table.add(windows),
            window_count=len(windows),
            relays=table.add(relays),
            relay_count=len(relays),
        )
        place = table.add(struct)
        self.bodies.append((stage, body, place.entry))
        return place

    def _check_fits(self, nbytes: int) -> None:
        if nbytes > physical_memory():
            self.plan.check_fits()

    def bind(self, values: list[Any]) -> None:
        needed = int(self.workspace_bytes + self.scratch_bytes + self.plan.arena_bytes)
        self._check_fits(max(needed, int(self.largest)))
        self.backend.reserve(needed, may_grow=type(self.plan.arena_bytes) is not int)
        self.table.bind(values)
        self.makers, self.arena_size = [result.maker() for result in self.results], -1

    def run(self, feeds: list[Array]) -> list[Array]:
        results = []
        for make in self.makers:  # before Python 3.12, a comprehension costs a function call
            results.append(make())
        arrays = feeds + results
        if self.arena_size != self.backend.arena.size:
            self._find_arena()
        if Variable._any_mirrored:
            self._fetch_state()
        try:
            if self.run_in_c(self.address, arrays, self.python_calls and partial(self._call_python, arrays)):
                plans = [body.plan for _, body, entry in self.bodies if self.table.numbers[entry] >= 0]
                [*plans, self.plan][0].explain_failure(partial(self._view, arrays))
        except BaseException as error:
            self._leave_bodies(error)
            raise
        return results

    def profile(self, feeds: list[Array]) -> Profile:
        numbers, seconds = self.table.numbers, dict.fromkeys((stage for stage, _ in self.timed), 0.0)
        numbers[[entry for _, entry in self.timed]] = 0
        numbers[self.struct.entry] = True  # is_timed
        try:
            self.run(feeds)
        finally:
            numbers[self.struct.entry] = False
        for stage, entry in self.timed:
            seconds[stage] += int(numbers[entry]) / 1e9
        return profile_of(self.plan, seconds, self.code)

    def _find_arena(self) -> None:
        self.arena_size, start = self.backend.arena.size, self.backend.arena.ctypes.data
        scratch = start + self.workspace_bytes
        self.table.numbers[self.workspace_slot : self.temporary_slot + 1] = start, scratch, scratch + self.scratch_bytes

    def _fetch_state(self) -> None:
        for variable in self.variables:
            variable._read()
        for variable in self.written:
            variable._write()

    def _call_python(self, arrays: list[Array], number: int) -> None:
        call = self.python_calls[number]
        inputs, outputs = ([self._view(arrays, x) for x in tensors] for tensors in (call.reads, call.writes))
        compute(call.op, inputs, outputs if isinstance(call.op, MultiOp) else outputs[0])

    def _leave_bodies(self, error: BaseException) -> None:
        """Say in which step of which loops the run ended."""
        for stage, _, entry in self.bodies:
            step, self.table.numbers[entry] = int(self.table.numbers[entry]), -1
            if step >= 0 and isinstance(stage.op, Loop) and isinstance(error, Exception):
                stage.op.name_step(error, step)

    def _view(self, arrays: list[Array], tensor: Tensor) -> Array:
        slot, offset = self._pointer(tensor.buffer)
        start, nbytes = int(self.table.numbers[slot]) + int(offset), int(tensor.buffer.nbytes)
        interface = {"data": (start, False), "shape": (nbytes,), "typestr": "|u1", "version": 3}
        memory = SimpleNamespace(__array_interface__=interface, owners=(self, self.backend.arena, arrays))
        return tensor.view(np.asarray(memory), tensor.offset * tensor.buffer.dtype.itemsize)


def _padded(nbytes: int) -> int:
    return ceil_divide(nbytes, 64) * 64
