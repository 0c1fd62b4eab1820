"""From a plan to its launches and the source of its kernels. This needs no compiler."""

from minigraph.compiler.c_text import function_names, with_name
from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Call, Plan, Stage
from minigraph.native.launch import Launch, Machine
from minigraph.native.loops import launches_for
from minigraph.native.routines import routines_for


class CCode:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        self.launches: dict[Stage, list[Launch]] = {}
        for stage in plan.every_stage():
            assert isinstance(stage, (Kernel, Call))
            self.launches[stage] = launches_for(stage) if isinstance(stage, Kernel) else routines_for(stage, machine)
        self.in_python = {stage for stage, launches in self.launches.items() if not launches}
        self.every = [launch for launches in self.launches.values() for launch in launches]
        self.names = function_names(launch.function for launch in self.every if launch.is_generated)
        self.kernels = {name: with_name(text, name) + "\n" for text, name in self.names.items()}
        self.source = "".join(self.kernels.values())

    def source_of(self, stage: Stage) -> str:
        return "".join(with_name(x.function) for x in self.launches[stage] if x.is_generated)

    def routine_of(self, stage: Stage) -> str:
        called = (x.function + " (BLAS)" * x.uses_blas for x in self.launches[stage] if not x.is_generated)
        return ", ".join(dict.fromkeys(called))
