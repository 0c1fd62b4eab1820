"""Ops with several results. The op itself has no value: a `Result` node stands for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.graph.dtypes import FLOAT32, Dtype, as_dtype
from minigraph.graph.errors import ShapeError
from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.origin import building
from minigraph.graph.shapes import Shape, is_concrete


class MultiOp(Op):
    """As Op, but its methods take and return a list, with an item for each of `result_count` results."""

    result_count: int
    _types: list[tuple[Shape | None, Dtype]]
    _results: dict[int, Node]

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Any:
        return [super().infer_dtype(input_dtypes)] * self.result_count

    @property
    def results(self) -> list[Node]:
        return [self.result(index) for index in range(len(self._types))]

    def result(self, index: int) -> Node:
        if index not in self._results:
            with building(self._origin):
                self._results[index] = Result(self, index)
        return self._results[index]

    def _infer_type(self) -> None:
        self.shape, self.dtype, self._results = (), FLOAT32, {}
        self._types = self._result_types()

    def _result_types(self) -> list[tuple[Shape | None, Dtype]]:
        dtypes = map(as_dtype, self.infer_dtype([node.dtype for node in self.inputs]))
        return list(zip(self._shape_when_known() or [None] * self.result_count, dtypes))

    def _shape_when_known(self) -> Any:
        """A pure op calculates with the varying sizes themselves, so a new shape need not ask it again."""
        if isinstance(self, PureOp) and all(is_concrete(node.shape) for node in self.inputs):
            return self.infer_shape([node.known_shape for node in self.inputs])
        return super()._shape_when_known()

    def _checked_shape(self, shape: Any) -> Any:
        if not isinstance(shape, (list, tuple)) or len(shape) != self.result_count:
            raise ShapeError(f"infer_shape must return a list of {self.result_count} shapes, but returned {shape!r}")
        return tuple(map(super()._checked_shape, shape))


class Result(PureOp):
    """One result of an op. There is one such node for each."""

    def __init__(self, op: MultiOp, index: int) -> None:
        super().__init__(op)
        self.index = index
        self.name, self._serial = f"{op.name}[{index}]", op._serial

    @property
    def op(self) -> MultiOp:
        assert isinstance(self.inputs[0], MultiOp)
        return self.inputs[0]

    def with_inputs(self, inputs: Sequence[Node]) -> Any:
        (op,) = inputs
        if isinstance(op, Bundle):
            return op.inputs[op.indices.index(self.index)]
        assert isinstance(op, MultiOp)
        if self.index not in op._results:
            op._results[self.index] = super().with_inputs(inputs)
        return op._results[self.index]

    def _infer_type(self) -> None:
        self.shape, self.dtype = self.op._types[self.index]


class Bundle(Op):
    """What a rewrite puts in the place of a MultiOp: a node for each result that is used. It then drops out."""

    def __init__(self, nodes: Mapping[int, Node] | Sequence[Node]) -> None:
        numbered = nodes if isinstance(nodes, Mapping) else dict(enumerate(nodes))
        super().__init__(Bundle, numbered.values())
        self.indices = list(numbered)

    def _infer_type(self) -> None:
        self.shape = ()


def results_of(op: Node) -> list[Node]:
    return op.results if isinstance(op, MultiOp) else [op]
