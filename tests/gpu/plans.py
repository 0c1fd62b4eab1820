"""The GPU's plan for a graph, made without a GPU and without data."""

from minigraph.compiler.kernel import Kernel
from minigraph.compiler.pipeline import make_plan
from minigraph.gpu.lowering import TARGET
from minigraph.runtime.step import Options, PreparedStep


class _Planner:
    own_form = staticmethod(TARGET.own_form)

    def program(self, feeds, outputs):
        self.plan = make_plan(feeds, outputs, TARGET)
        return self

    def bind(self, values):
        pass


def plan_for(nodes, shapes=None, training=False):
    """`shapes` is needed for placeholders whose own shape is not fully known."""
    step = PreparedStep(nodes, "default", not training, Options(_Planner()), [])
    return step.bind([(shapes or {}).get(x, x.shape) for x in step.placeholders]).plan


def kernels_reading(plan, name):
    """The kernels that read the placeholder of this name."""
    return [
        step
        for step in plan.stages
        if isinstance(step, Kernel) and any(x.buffer.kind == "feed" and x.buffer.node.name == name for x in step.reads)
    ]
