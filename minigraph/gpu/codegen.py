"""From a plan to its launches and the source of its one module. This needs no GPU."""

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.plan import Call, Plan, Step, Target
from minigraph.gpu.launch import Launch
from minigraph.gpu.loops import launches_for
from minigraph.gpu.routines import routines_for
from minigraph.gpu.toolchain import prelude, source_file
from minigraph.graph.dtypes import FLOAT16
from minigraph.ops.matmul import Matmul

TARGET = Target(matmul_batch_axes=1)


class CudaCode:
    def __init__(self, plan: Plan) -> None:
        self.launches: dict[Step, list[Launch]] = {}
        self.products: set[Step] = set()  # for cuBLAS
        self.in_python: set[Step] = set()  # users' ops
        for step in plan.steps:
            found = launches_for(step) if isinstance(step, Kernel) else routines_for(_call(step))
            self.launches[step] = found or []
            if found is None:
                (self.products if isinstance(_call(step).op, Matmul) else self.in_python).add(step)

        every = [launch for launches in self.launches.values() for launch in launches]
        self.workspace_bytes = max((launch.workspace_bytes for launch in every), default=0)
        texts = dict.fromkeys(launch.function for launch in every if launch.is_generated)
        self.names = {text: f"kernel{number}" for number, text in enumerate(texts)}
        parts = [prelude(), *(text.replace("NAME", name, 1) for text, name in self.names.items())]
        if any(not launch.is_generated for launch in every):
            parts.append(source_file("routines.cu"))
        if any("_half" in text for text in texts) or any(buffer.dtype == FLOAT16 for buffer in plan.buffers):
            parts.insert(0, "#define MG_USES_HALF")
        self.source = "\n".join(parts)

    def name_of(self, launch: Launch) -> str:
        return self.names.get(launch.function, launch.function)

    def source_of(self, step: Step) -> str:
        return "".join(x.function.replace("NAME", "kernel", 1) for x in self.launches[step] if x.is_generated)


def _call(step: Step) -> Call:
    assert isinstance(step, Call)
    return step
