"""The GPU's plan for a graph, and the kernels in it."""

from benchmarks.gpu_plans import code_for, plan_for
from minigraph.compiler.kernel import Kernel

__all__ = ["code_for", "kernels_reading", "plan_for"]


def kernels_reading(plan, name):
    """The kernels that read the placeholder of this name."""
    return [
        step
        for step in plan.stages
        if isinstance(step, Kernel) and any(x.buffer.kind == "feed" and x.buffer.node.name == name for x in step.reads)
    ]
