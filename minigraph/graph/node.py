"""Node, a value in a graph, and Op, a node that is computed from others."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeGuard, TypeVar, cast

from minigraph.graph.copying import Copyable, serials
from minigraph.graph.device import Device, current_device
from minigraph.graph.dtypes import BOOL, FLOAT32, Array, Dtype, as_dtype
from minigraph.graph.errors import DtypeError, MissingRuleError, OptionError, ShapeError, add_note
from minigraph.graph.operators import Operators
from minigraph.graph.origin import Origin, current_origin
from minigraph.graph.shapes import Shape, Sizes, as_shape, check_limits, is_concrete
from minigraph.graph.sizes import among, computed

if TYPE_CHECKING:
    from minigraph.graph.function import Trace
    from minigraph.graph.variable import Variable

AnyOp = TypeVar("AnyOp", bound="Op")


class Node(Operators, Copyable):
    """A value that will exist when the graph is run. `shape` is None while even the rank is unknown."""

    _given_forward_node: Node | None = None
    _traced_in: Trace | None = None  # the innermost body, as of a loop, whose parameters it depends on
    _is_from_shapes = False  # a number that shapes and constants alone decide
    _role = ""  # its name in generated code
    # `gradients` notes where a sweep begins and ends: what this is the seed for, or the gradient by.
    _seed_for: tuple[Node, ...] = ()
    _gradient_by: Node | None = None

    def __init__(self, name: str, shape: Shape | None, dtype: Dtype, ctx: Device | None = None) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype
        self.inputs: list[Node] = []
        self.raw_ctx = self.ctx = ctx or current_device()
        self._origin = current_origin()
        self._serial = next(serials)  # the order of creation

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
    scope, location, forward, source = origin = node._origin
    return Origin(scope, location, forward, node) if source is None else origin


def describe(node: Node) -> str:
    """Name a node for an error message."""
    node = users_node(node)
    backward = "" if node.forward_node is None else f" in the gradient of {node.forward_node.full_name!r}"
    return f"{node.full_name!r}{backward} (made at {node._origin.location})"


def missing_rule(op: Op) -> MissingRuleError:
    method = f"{type(op).__name__}.gradient(self, output_grad)"
    if op.forward_node is None:
        return MissingRuleError(f"{describe(op)} does not define gradient: write {method}, or use stop_gradient on it")
    return MissingRuleError(
        f"{describe(op.forward_node)} has only a first derivative: its rule builds {op.name!r}, which does not define "
        f"gradient. For a higher one, write {method}, or build the rule from minigraph's ops"
    )


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


class _InferAfterInit(type):
    """Infers an op's dtype and shape when its constructor has finished, so both may use what it stored."""

    def __call__(cls: type[AnyOp], *args: Any, **options: Any) -> AnyOp:  # type: ignore[misc]
        op: AnyOp = type.__call__(cls, *args, **options)
        op._infer()
        return op


class Op(Node, metaclass=_InferAfterInit):
    """A node that computes. A subclass defines `infer_shape`, `compute` and `gradient`; the rest is optional.

    Nothing is assumed of such an op: `compute` is called on the object that the user made, once in every run.
    """

    supports_gpu = False  # whether `compute` can take device arrays
    on_cpu, on_gpu = True, False
    state_variables: tuple[Variable, ...] = ()  # which it moves in each training step, and optimizers skip
    _copy_of: Op | None = None
    _reads_state_of: Op | None = None  # for a gradient op that reads what its forward op has saved
    _last_shapes: list[Sizes] | None = None  # what `infer_shape` saw last

    def __init__(self, op_type: type | str, inputs: Iterable[Node], ctx: Device | None = None) -> None:
        self.op_type = op_type if isinstance(op_type, str) else op_type.__name__
        super().__init__(snake_case(self.op_type), None, FLOAT32, ctx)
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
        raise missing_rule(self)

    def forward_rule(self, tangents: list[Node | None]) -> Node | None:
        """This node's tangent, given each input's (None for zero). Without a rule, `gradient` serves."""
        return None

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node | None:
        """This op on many samples, which are the first axis of the `batched` inputs. Without a rule, a loop serves."""
        return None

    def moved_state(self, *values: Node) -> list[Node]:
        """The values of `state_variables` after one use of this op, given those before it."""
        return list(values)

    def with_inputs(self: AnyOp, inputs: Sequence[Node]) -> AnyOp:
        """A copy of this op on other inputs. The graph that the user built is never changed."""
        copy = self._copy(inputs)
        copy._infer()
        return copy

    def _copy(self: AnyOp, inputs: Sequence[Node]) -> AnyOp:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, inputs=list(inputs), _origin=standing_for(self), _copy_of=self._original)
        return copy

    @property
    def _original(self) -> Op:
        """The object that the constructor made. A user's op may keep state there, so it gets every call."""
        return self if self._copy_of is None else self._copy_of

    def _infer(self) -> None:
        self._traced_in = innermost_trace(self.inputs, self)
        try:
            self._infer_type()
        except ShapeError as error:
            inputs = "".join(f"\n  input {describe(node)} has shape {node.shape}" for node in self.inputs)
            raise ShapeError(f"{describe(self)}: {error}{inputs}") from None

    def _infer_type(self) -> None:
        self.dtype = as_dtype(self.infer_dtype([node.dtype for node in self.inputs]))
        self.shape = self._shape_when_known()

    def _shape_when_known(self) -> Any:
        """`infer_shape` only ever sees plain, known sizes. It is asked again for each new shape."""
        if not all(is_concrete(node.shape) for node in self.inputs):
            return None
        shapes = [node.known_shape for node in self.inputs]
        return among(computed(self._original._ask_shape, tuple(map(len, shapes)), *itertools.chain(*shapes)), shapes)

    def _ask_shape(self, ranks: Sequence[int], *sizes: int) -> Any:
        flat = iter(sizes)
        self._last_shapes = [tuple(itertools.islice(flat, rank)) for rank in ranks]
        try:
            shape = self.infer_shape(list(self._last_shapes))
        except Exception as error:
            add_note(error, f"while inferring the shape of {describe(self)} from {self._last_shapes}")
            raise
        return self._checked_shape(shape)

    def _checked_shape(self, shape: Any) -> Any:
        if shape is None or not is_concrete(as_shape(shape)):
            raise ShapeError(f"infer_shape must return a tuple of sizes, but returned {shape!r}")
        return as_shape(shape)


class PureOp(Op):
    """An op whose value follows from its inputs and settings alone, so that it may be merged, folded or moved.

    Its `infer_shape` is called as soon as the ranks are known, with None for each size that is not.
    """

    is_pure = True  # a subclass may take the promise back
    setting_names: ClassVar[tuple[str, ...] | None] = None  # the attributes that decide its value; None: never merge
    value_input_count: int | None = None  # how many leading inputs are read; None for all
    linear_inputs: ClassVar[tuple[int, ...]] = ()  # if it is linear in each of these, that gives its forward rule
    is_cheap: ClassVar[bool] = False  # cheaper to compute again than to store
    moves: ClassVar[str | None] = (
        None  # if it only moves or adds elements: "all" or "some" of the first, or "every input"
    )

    def __init__(self, *inputs: Node) -> None:
        super().__init__(type(self), inputs)

    @property
    def value_inputs(self) -> list[Node]:
        return self.inputs[: self.value_input_count]

    def shape_without_ranks(self) -> Shape | None:
        """What can be said of the shape while the rank of an input is unknown."""
        return None

    def expand(self, *inputs: Any, **unused: Any) -> Node | None:
        """This op in simpler ones, on inputs of known shape. None for an op that backends run as it is."""
        return None

    def forward_rule(self, tangents: list[Node | None]) -> Node | None:
        inputs = self.inputs
        moving = [(i, tangent) for i in self.linear_inputs if (tangent := tangents[i]) is not None]
        terms: list[Node] = [self.with_inputs([*inputs[:i], tangent, *inputs[i + 1 :]]) for i, tangent in moving]
        return sum(terms[1:], terms[0]) if terms else None

    def picked(self) -> list[Node | None]:
        """For each input, a mask of the elements that the result depends on, or None for all of them."""
        return [None] * len(self.inputs)

    def total_rule(self, inputs: list[Node]) -> Node | None:
        """The sum of this op over a batch of each input, if that can be had without the op's value for each sample."""
        return None

    def _infer_type(self) -> None:
        self.dtype = as_dtype(self.infer_dtype([node.dtype for node in self.inputs]))
        shapes: list[Any] = [node.shape for node in self.inputs]
        self.shape = self.shape_without_ranks() if None in shapes else check_limits(tuple(self.infer_shape(shapes)))
        is_number = self.shape == () and self.dtype != BOOL and self.is_pure
        self._is_from_shapes = is_number and all(node._is_from_shapes for node in self.value_inputs)


def is_pure(node: Node) -> TypeGuard[PureOp]:
    return isinstance(node, PureOp) and node.is_pure


def settings_of(node: Node) -> dict[str, Hashable]:
    names = node.setting_names if isinstance(node, PureOp) else None
    return {name: getattr(node, name) for name in names or ()}


def innermost_trace(nodes: Iterable[Node], user: Node | None = None) -> Trace | None:
    """Refuses a node that has leaked out of the body that it belongs to."""
    innermost = None
    for node in nodes:
        trace = node._traced_in
        if trace is not None and not trace.is_open:
            outside = "outside it" if user is None else f"outside it by {describe(user)}"
            raise OptionError(
                f"{describe(node)} belongs to the body of {trace}, but is used {outside}. Return it from the body"
            )
        if trace is not None and (innermost is None or trace.start > innermost.start):
            innermost = trace
    return innermost
