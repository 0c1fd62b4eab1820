"""The base of ops that work on each element alone, and the rules for mixing dtypes."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from minigraph.graph import dtypes
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype, as_dtype, is_float
from minigraph.graph.leaves import Constant, as_node, fits_int32, is_loose
from minigraph.graph.node import Node, PureOp, describe
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, broadcast


class Elementwise(PureOp):
    """An op on broadcast elements. A subclass gives its arithmetic twice, and its `gradient`.

    `numpy` is a function of arrays. `kernel` is an expression in x, y and z that is valid in C and CUDA C.
    """

    numpy: ClassVar[Callable[..., Any]]
    kernel: str = ""
    keeps_integers: ClassVar[bool] = False  # otherwise integer inputs become floats
    has_finite_slope: ClassVar[bool] = False  # whatever its inputs hold, so that a gradient of 0 stays 0
    setting_names: ClassVar[tuple[str, ...] | None] = ("kernel",)

    def __init__(self, *inputs: Any, ctx: Device | None = None) -> None:
        if inputs and isinstance(inputs[0], type):  # called as Op's constructor is: (op_type, inputs, ctx)
            inputs, ctx = tuple(inputs[1]), inputs[2] if len(inputs) > 2 else ctx
        super().__init__(*self.promote_inputs(inputs))
        self.raw_ctx = self.ctx = ctx or self.ctx

    @property
    def is_pure(self) -> bool:  # type: ignore[override]
        """Unless it has a `compute` of its own, which might keep state."""
        return bool(self.kernel) and hasattr(self, "numpy") and type(self).compute is Elementwise.compute

    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        return promote(*inputs, keep_integers=self.keeps_integers)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return broadcast(*input_shapes)

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        if not hasattr(self, "numpy"):
            raise NotImplementedError(f"{describe(self)} defines neither `numpy` nor compute")
        output_val[...] = type(self).numpy(*map(dtypes.widened, input_vals))

    def forward_rule(self, tangents: list[Node | None]) -> Node | None:
        """A gradient rule multiplies each element by the local slope, and that is all that forward mode needs."""
        found = (self.gradient(tangent)[i] for i, tangent in enumerate(tangents) if tangent is not None)
        terms = [term for term in found if term is not None]
        return sum(terms[1:], terms[0]) if terms else None

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node | None:
        if not self.kernel:  # its `compute` may count on one sample
            return None
        return self.with_inputs([lined_up(x, self) if is_batch else x for x, is_batch in zip(inputs, batched)])


def lined_up(batch: Node, like: Node) -> Node:
    """A batch whose samples have the rank of `like`, so that they broadcast as they did alone."""
    count, *sample = batch.known_shape
    return batch.reshape(count, *[1] * (len(like.known_shape) - len(sample)), *sample)


class Identity(Elementwise):
    """y = x, as a node of its own."""

    numpy: ClassVar[Any] = np.asarray
    kernel = "x"
    has_finite_slope = True

    def promote_inputs(self, inputs: tuple[Any, ...]) -> list[Node]:
        return [as_node(inputs[0])]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad]


class StopGradient(Identity):
    """y = x, treated as a constant."""

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [None]


class Cast(Identity):
    """y = x in another dtype."""

    is_cheap = True

    def __init__(self, x: Node, dtype: Dtype) -> None:
        super().__init__(x)
        self.target = dtype
        self.kernel = "x != 0" if dtype == dtypes.BOOL else "x"  # the assignment converts
        if (x.dtype, dtype) == (dtypes.FLOAT64, dtypes.FLOAT16):  # by way of a plain float, it would round twice
            self.kernel = "mg_round_to_odd(x)"

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return self.target


def stop_gradient(x: Any) -> Node:
    return StopGradient(x)


@numpy_function
def astype(x: Any, dtype: Any, *, copy: bool = True, device: Device | None = None) -> Node:
    """A node never changes, and its executor places it. So `copy` and `device` make no difference, here or anywhere."""
    node, dtype = as_node(x), as_dtype(dtype)
    if node.dtype == dtype:
        return node
    if is_loose(node) and is_float(dtype):
        # A bare number needs no cast node, and 0.1 must not reach float64 by way of float32.
        was_rounded = dtype == dtypes.FLOAT64 and not np.array_equal(node._array, np.asarray(node._exact))
        if node is not x or was_rounded:
            return Constant(dtypes.convert(node._exact, dtype))
    return Cast(node, dtype)


def promote(*values: Any, keep_integers: bool = False) -> list[Node]:
    """Turn values into nodes of one dtype. Constants and integers never widen a float node."""
    nodes = [as_node(value) for value in values]
    dtype = _common_dtype(nodes, keep_integers)
    return [node if node.dtype == dtype else astype(value, dtype) for value, node in zip(values, nodes)]


def _common_dtype(nodes: list[Node], keep_integers: bool) -> Dtype:
    loose = [node for node in nodes if is_loose(node)]
    firm = [node.dtype for node in nodes if node not in loose] or [node.dtype for node in nodes]
    floats = [dtype for dtype in firm if is_float(dtype)]
    if floats:
        widest = max(floats, key=lambda dtype: dtype.itemsize)
        return dtypes.FLOAT32 if widest.itemsize == 2 and len(set(floats)) > 1 else widest  # neither holds the other
    if not keep_integers or any(is_float(node.dtype) for node in loose):
        return dtypes.FLOAT32
    narrow = dtypes.INT64 not in firm and all(fits_int32(node._array) for node in loose)
    return dtypes.INT32 if narrow else dtypes.INT64


def widening(kind: Callable[[Any, Any], Node], compares: bool = False) -> Callable[[Any, Any], Node]:
    """`kind`, computed in a wider dtype if an operand would become 0 or infinite in its own, as 1e5 in float16."""

    def call(x: Any, y: Any) -> Node:
        nodes = [as_node(x), as_node(y)]
        dtype = wide = _common_dtype(nodes, keep_integers=True)
        while is_float(wide) and wide != dtypes.FLOAT64 and not all(_holds(wide, node) for node in nodes):
            wide = dtypes.FLOAT32 if dtypes.is_narrow(wide) else dtypes.FLOAT64
        if compares and is_float(dtype) and {node.dtype.kind for node in nodes if not is_loose(node)} == {"i"}:
            wide = dtypes.FLOAT64  # so that 16,777,217 is not rounded to meet a fraction
        if wide == dtype:
            return kind(*(node if node.dtype == dtype else value for node, value in zip(nodes, (x, y))))
        result = kind(astype(x, wide), astype(y, wide))
        return astype(result, dtype) if is_float(result.dtype) else result

    return call


def _holds(dtype: Dtype, node: Node) -> bool:
    if not is_loose(node):
        return not dtypes.is_narrow(dtype) or node.dtype.kind != "i"
    limits, exact = dtypes.float_limits(dtype), np.asarray(node._exact, np.float64)
    sizes: Any = abs(exact.item() if exact.ndim == 0 else exact)
    low, high = float(limits.smallest_normal), float(limits.max)
    return not np.any(((sizes > 0) & (sizes < low)) | ((sizes > high) & (sizes < np.inf)))


def in_dtype(x: Any, dtype: Any) -> Node:
    """For a `dtype` argument that may be None."""
    return as_node(x) if dtype is None else astype(x, dtype)


def widen(x: Node) -> Node:
    """x in the dtype that formulas are computed in: float32, or float64 if it is that."""
    return astype(x, dtypes.working_dtype(x.dtype))
