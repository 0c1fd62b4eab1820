"""Node, a value in a graph, and Op, a node that is computed from others."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar, cast

from minigraph.graph.device import Device, current_device
from minigraph.graph.dtypes import FLOAT32, Array, Dtype, as_dtype
from minigraph.graph.errors import DtypeError, GradientError, ShapeError, add_note
from minigraph.graph.operators import Operators
from minigraph.graph.origin import Origin, current_origin
from minigraph.graph.shapes import Shape, Sizes, as_shape, is_concrete, varying_like

AnyOp = TypeVar("AnyOp", bound="Op")
_serials = itertools.count()


class Node(Operators):
    """A value that will exist when the graph is run. `shape` is None while even the rank is unknown."""

    # Set by `gradients`, for a data-parallel step: each rank's share starts at the one, and is summed at the other.
    _is_training_seed = _is_variable_gradient = False
    _given_forward_node: Node | None = None

    def __init__(self, name: str, shape: Shape | None, dtype: Dtype, ctx: Device | None = None) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype
        self.inputs: list[Node] = []
        self.raw_ctx = self.ctx = ctx or current_device()
        self._origin = current_origin()
        self._serial = next(_serials)  # the order of creation

    @property
    def scope(self) -> tuple[str, ...]:
        return self._origin.scope

    @property
    def full_name(self) -> str:
        return "/".join((*self.scope, self.name))

    @property
    def forward_node(self) -> Node | None:
        """For a node of a backward graph, the node whose gradient rule built it."""
        return self._origin.forward if self._given_forward_node is None else self._given_forward_node

    @forward_node.setter
    def forward_node(self, node: Node) -> None:
        """Hetu's gradient ops set this themselves."""
        self._given_forward_node = node

    @property
    def ndim(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def known_shape(self) -> Sizes:
        """The shape, for code that only runs once the feeds have fixed every size."""
        return cast(Sizes, self.shape)

    @property
    def value_inputs(self) -> list[Node]:
        """The inputs whose values are read. The others only lend their shapes."""
        return self.inputs

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.full_name!r} {self.dtype} {self.shape}>"


def users_node(node: Node) -> Node:
    """The node of the user's graph that `node` stands for, which is `node` unless a rewrite made it."""
    return node if node._origin.source is None else node._origin.source


def standing_for(node: Node) -> Origin:
    """The origin for nodes that replace `node`."""
    return node._origin._replace(source=users_node(node))


def describe(node: Node) -> str:
    """Name a node for an error message."""
    node = users_node(node)
    backward = "" if node.forward_node is None else f" in the gradient of {node.forward_node.full_name!r}"
    return f"{node.full_name!r}{backward} (made at {node._origin.location})"


class _InferAfterInit(type):
    """Infers an op's dtype and shape when its constructor has finished, so both may use what it stored."""

    def __call__(cls: type[AnyOp], *args: Any, **options: Any) -> AnyOp:  # type: ignore[misc]
        op: AnyOp = type.__call__(cls, *args, **options)
        op._infer()
        return op


class Op(Node, metaclass=_InferAfterInit):
    """A node that computes. A subclass defines `infer_shape`, `compute` and `gradient`."""

    supports_gpu = False  # whether `compute` can take device arrays
    on_cpu, on_gpu = True, False
    _copy_of: Op | None = None
    _last_shapes: list[Sizes] | None = None  # what a user's `infer_shape` saw last

    def __init__(self, op_type: type | str, inputs: Iterable[Node], ctx: Device | None = None) -> None:
        self.op_type = op_type if isinstance(op_type, str) else op_type.__name__
        super().__init__(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.op_type).lower(), None, FLOAT32, ctx)
        self.inputs = list(inputs)
        for node in self.inputs:
            if not isinstance(node, Node):
                kind = type(node).__name__
                raise DtypeError(f"{describe(self)} takes nodes, but got a {kind}: wrap it in constant()")

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        raise NotImplementedError(f"{describe(self)} does not define infer_shape")

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return input_dtypes[0] if input_dtypes else FLOAT32

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        """Write the result into `output_val`."""
        raise NotImplementedError(f"{describe(self)} does not define compute")

    def gradient(self, output_grad: Node) -> list[Node | None]:
        """Given the gradient by this node, build the gradient by each input. None means zero."""
        raise GradientError(f"{describe(self)} does not define gradient")

    def _infer(self) -> None:
        self.dtype = as_dtype(self.infer_dtype([node.dtype for node in self.inputs]))
        try:
            self.shape = self._shape_from([node.shape for node in self.inputs])
        except ShapeError as error:
            inputs = "".join(f"\n  input {describe(node)} has shape {node.shape}" for node in self.inputs)
            raise ShapeError(f"{describe(self)}: {error}{inputs}") from None

    def _shape_from(self, shapes: list[Shape | None]) -> Shape | None:
        """A user's `infer_shape` only ever sees plain, known sizes."""
        if not all(map(is_concrete, shapes)):
            return None
        known = cast(list[Sizes], shapes)
        shape = self._original._show_shapes(known)
        if shape is None or not is_concrete(as_shape(shape)):
            raise ShapeError(f"infer_shape must return a tuple of sizes, but returned {shape!r}")
        # Which input a size came from is not known, so if any of them varies, all sizes may.
        source = next((size for sizes in known for size in sizes if type(size) is not int), 0)
        sizes = cast(Sizes, as_shape(shape))
        return tuple(varying_like(size, source, (self._serial, i)) for i, size in enumerate(sizes))

    def _show_shapes(self, shapes: Sequence[Sizes]) -> Shape:
        self._last_shapes = [tuple(map(int, sizes)) for sizes in shapes]
        try:
            return self.infer_shape(list(self._last_shapes))
        except Exception as error:
            add_note(error, f"while inferring the shape of {describe(self)} from {self._last_shapes}")
            raise

    @property
    def _original(self) -> Op:
        """The object that the constructor made. A user's op may keep state there, so it gets every call."""
        return self if self._copy_of is None else self._copy_of

    def with_inputs(self: AnyOp, inputs: Sequence[Node]) -> AnyOp:
        """A copy of this op on other inputs. The graph that the user built is never changed."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, inputs=list(inputs), _origin=standing_for(self), _copy_of=self._original)
        copy._infer()
        return copy


class PureOp(Op):
    """One of minigraph's own ops. It is a pure function, and its `infer_shape` accepts unknown sizes."""

    is_pure = True
    value_input_count: int | None = None  # how many leading inputs are read; None for all

    def __init__(self, *inputs: Node) -> None:
        super().__init__(type(self), inputs)

    @property
    def value_inputs(self) -> list[Node]:
        return self.inputs[: self.value_input_count]

    def _shape_from(self, shapes: list[Shape | None]) -> Shape | None:
        if None in shapes:
            return self.shape_without_ranks()
        return tuple(self.infer_shape(cast(list[Shape], shapes)))

    def shape_without_ranks(self) -> Shape | None:
        return None

    def expand(self, *inputs: Any, **unused: Any) -> Node | None:
        """This op in simpler ones, on inputs of known shape. None for an op that backends run as it is."""
        return None

    def _settings(self) -> dict[str, Hashable]:
        """What the constructor stored. With the class and the inputs, it decides the value."""
        return {name: value for name, value in vars(self).items() if name not in _COMMON_ATTRIBUTES}


_COMMON_ATTRIBUTES = {"name", "shape", "dtype", "inputs", "ctx", "raw_ctx", "op_type", "_origin", "_serial", "_copy_of"}
_COMMON_ATTRIBUTES |= {"_is_training_seed", "_is_variable_gradient", "_spelled_out"}


def is_ours(node: Node) -> bool:
    """Whether a node is known to be pure. A user's subclass is never merged with another, or folded."""
    return isinstance(node, PureOp) and node.is_pure and type(node).__module__.startswith("minigraph.")
