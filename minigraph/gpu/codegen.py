"""From a plan to its launches and the source of its one module. This needs no GPU."""

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Call, Plan, Stage, Target
from minigraph.gpu.launch import Launch
from minigraph.gpu.loops import launches_for
from minigraph.gpu.routines import routines_for
from minigraph.gpu.toolchain import prelude, source_file
from minigraph.graph.sizes import at_least
from minigraph.ops.matmul import Matmul

TARGET = Target(matmul_batch_axes=1)


class CudaCode:
    def __init__(self, plan: Plan, shared_limit: int = 48 * 1024) -> None:
        """`shared_limit` is the most bytes of shared memory for one block. Every GPU has the default."""
        self.launches: dict[Stage, list[Launch]] = {}
        self.products: set[Stage] = set()  # for cuBLAS
        self.in_python: set[Stage] = set()  # users' ops
        for stage in plan.every_stage():
            found = launches_for(stage, shared_limit) if isinstance(stage, Kernel) else routines_for(_call(stage))
            self.launches[stage] = found or []
            if found is None:
                (self.products if isinstance(_call(stage).op, Matmul) else self.in_python).add(stage)

        every = [launch for launches in self.launches.values() for launch in launches]
        self.workspace_bytes = at_least(*(launch.workspace_bytes for launch in every))
        self.source, self.names = module_for(every)

    def name_of(self, launch: Launch) -> str:
        return self.names.get(launch.function, launch.function)

    def source_of(self, stage: Stage) -> str:
        return "".join(x.function.replace("NAME", "kernel", 1) for x in self.launches[stage] if x.is_generated)


def module_for(launches: list[Launch]) -> tuple[str, dict[str, str]]:
    """The source of a module that serves these launches, and the name that each generated kernel has in it."""
    texts = dict.fromkeys(launch.function for launch in launches if launch.is_generated)
    names = {text: f"kernel{number}" for number, text in enumerate(texts)}
    parts = [prelude(), *(text.replace("NAME", name, 1) for text, name in names.items())]
    if any(not launch.is_generated for launch in launches):
        parts.append(source_file("routines.cu"))
    if any("_half" in launch.function or "_float16" in launch.function for launch in launches):
        parts.insert(0, "#define MG_USES_HALF")
    return "\n".join(parts), names


def _call(stage: Stage) -> Call:
    assert isinstance(stage, Call)
    return stage
