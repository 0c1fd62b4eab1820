"""The constant of `mul_byconst_op`, when a function of the step changes it."""

from collections.abc import Callable
from typing import Any

from minigraph import init
from minigraph.graph.dtypes import FLOAT64, INT64, Array, Dtype
from minigraph.graph.errors import OptionError, check_number
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import Shape


class UpdatedConstant(Op):
    """`first`, and after n training steps `updater(n)`. A variable counts them, so that a checkpoint holds n."""

    def __init__(self, first: float, updater: Callable[[int], float]) -> None:
        if not callable(updater):
            raise OptionError(f"const_updater must be a function of the number of steps, but got {updater!r:.60}")
        self.state_variables = (init.zeros((), "const_updater_steps", trainable=False, dtype=INT64),)
        super().__init__(UpdatedConstant, self.state_variables)
        self.first, self.updater = check_number("const_val", first), updater

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return FLOAT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        steps = int(input_vals[0])
        output_val[...] = self.updater(steps) if steps else self.first

    def moved_state(self, *values: Node) -> list[Node]:
        return [values[0] + 1]
