"""From a plan to its launches and the source of its one module. This needs no GPU."""

import itertools
from collections import defaultdict

from minigraph.compiler.c_text import function_names, with_name
from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Call, Nested, Plan, Stage
from minigraph.gpu.functions import Function, launch_of_members
from minigraph.gpu.launch import Launch
from minigraph.gpu.loops import is_scalar, launches_for, member_for
from minigraph.gpu.members import side_by_side
from minigraph.gpu.routines import routines_for
from minigraph.gpu.teams import H100_SHARED
from minigraph.gpu.toolchain import prelude, source_file
from minigraph.graph.sizes import at_least
from minigraph.ops.matmul import Matmul


class CudaCode:
    def __init__(self, plan: Plan, shared_limit: int = H100_SHARED) -> None:
        """`shared_limit` is the most bytes of shared memory for one block."""
        self.launches: dict[Stage, list[Launch]] = {}  # a stage has none if an earlier one's do its work too
        self.products: set[Stage] = set()  # for cuBLAS
        self.in_python: set[Stage] = set()  # users' ops
        for each in plan.every_plan():
            for kernels in side_by_side(each.stages):
                self._add_members(kernels)
            for stage, following in itertools.zip_longest(each.stages, each.stages[1:]):
                if stage not in self.launches and not isinstance(stage, Nested):
                    self._add(stage, following, shared_limit)

        self.every = [launch for stage in plan.every_stage() for launch in self.launches[stage]]
        self.workspace_bytes = at_least(*(launch.workspace_bytes for launch in self.every))
        self.source, self.names = module_for(self.every)

    def _add(self, stage: Stage, following: Stage | None, shared_limit: int) -> None:
        if isinstance(stage, Kernel):
            is_free = following not in self.launches  # and no member of a launch
            sequel = following if isinstance(following, Kernel) and is_free and _is_sequel(following, stage) else None
            self.launches[stage] = launches_for(stage, shared_limit, sequel)
            if sequel is not None:
                self.launches[sequel] = []
            return
        assert isinstance(stage, Call)
        found = routines_for(stage)
        self.launches[stage] = found or []
        if found is None:
            (self.products if isinstance(stage.op, Matmul) else self.in_python).add(stage)

    def _add_members(self, kernels: list[Kernel]) -> None:
        """One launch for all that have the same text."""
        alike: dict[str, dict[Kernel, tuple[Function, int]]] = defaultdict(dict)
        for kernel in kernels:
            member = member_for(kernel)
            alike[member[0].text][kernel] = member
        for group in alike.values():
            first, *others = group
            if others:
                launch = launch_of_members(list(group.values()))
                self.launches[first] = [launch._replace(workspace_bytes=8 * len(first.totals) * launch.blocks)]
                self.launches.update((kernel, []) for kernel in others)

    def name_of(self, launch: Launch) -> str:
        return self.names.get(launch.function, launch.function)

    def source_of(self, stage: Stage) -> str:
        return "\n".join(with_name(x.function) for x in self.launches[stage] if x.is_generated)

    def routine_of(self, stage: Stage) -> str:
        if stage in self.products:
            return "gemm (cuBLAS)"
        return ", ".join(dict.fromkeys(x.function for x in self.launches[stage] if not x.is_generated))


def _is_sequel(kernel: Kernel, first: Kernel) -> bool:
    """Whether it needs only the first's totals, as the division that turns a sum into a mean does."""
    stored = {x.access.buffer for x in first.outputs if x.kind == "store" and x.access}
    is_apart = stored.isdisjoint(x.buffer for x in kernel.reads + kernel.writes)
    return bool(first.totals) and is_scalar(kernel) and not kernel.commits and is_apart


def module_for(launches: list[Launch]) -> tuple[str, dict[str, str]]:
    """The source of a module that serves these launches, and the name that each generated kernel has in it."""
    names = function_names(launch.function for launch in launches if launch.is_generated)
    parts = [prelude(), *(with_name(text, name) for text, name in names.items())]
    if any(not launch.is_generated for launch in launches):
        parts.append(source_file("routines.cu"))
    if any("_half" in launch.function or "_float16" in launch.function for launch in launches):
        parts.insert(0, "#define MG_USES_HALF")
    return "\n".join(parts), {text: f"{name}_kernel" for text, name in names.items()}
