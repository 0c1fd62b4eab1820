"""The base that Hetu's op files expect."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from minigraph.graph import node
from minigraph.graph.device import Device
from minigraph.graph.dtypes import FLOAT32, Dtype, as_dtype, is_float


class Op(node.Op):
    """As minigraph's `Op`, but on a GPU `compute` gets device arrays and a stream, which it can hand to a link."""

    supports_gpu = True
    const_attr: Any = None
    event: Any = None
    inplace = lazy_execution = use_indexed_slices = False

    def __init__(self, op_type: type | str, inputs: Iterable[node.Node], ctx: Device | None = None) -> None:
        super().__init__(op_type, inputs, ctx)
        self.id = self._serial

    def __init_subclass__(cls) -> None:
        if "compute" in vars(cls):
            cls.compute = _with_cpu_branch(cls.compute)  # type: ignore[method-assign]

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        """The `dtype` that the constructor has set, or else that of the first float input."""
        if self._copy_of is None:
            self._own_dtype = None if self.dtype is FLOAT32 else as_dtype(self.dtype)
        return next(filter(is_float, input_dtypes), FLOAT32) if self._own_dtype is None else self._own_dtype


def _with_cpu_branch(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Some of Hetu's ops raise NotImplementedError on the CPU. Our links run there too, so the GPU branch serves."""

    @wraps(compute)
    def call(self: Op, *args: Any, **options: Any) -> Any:
        try:
            return compute(self, *args, **options)
        except NotImplementedError:
            if self.on_gpu:
                raise
            self.on_cpu, self.on_gpu = False, True
            try:
                return compute(self, *args, **options)
            finally:
                self.on_cpu, self.on_gpu = True, False

    return call
