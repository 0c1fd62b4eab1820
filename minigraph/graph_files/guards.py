"""Checks for the ops that trust their inputs, because only other ops' rules make them. A file earns no such trust."""

from minigraph.graph.errors import ShapeError
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_rank, replaced, same_shape
from minigraph.ops import composite, joining
from minigraph.ops.arithmetic import clip
from minigraph.ops.losses import center
from minigraph.transforms.shortcuts import StableForm


class Bounded(composite.Composite):
    """Integers that are held to [low, end). No sound graph has others, so saving leaves this out again."""

    def expand(self, indices: Node, low: Node, end: Node) -> Node:
        return clip(indices, low, end - 1).astype(indices.dtype)


def _check_alike(derivative: Node, value: Node) -> None:
    if (derivative.shape, derivative.dtype) != (value.shape, value.dtype):
        raise ShapeError(f"a derivative of {describe(value)} must be like {value!r}, but is {derivative!r}")


class Gradient(composite.Gradient):
    def _spell_out(self, stable: StableForm = None) -> Node:
        _check_alike(self.inputs[-1], self.op.with_inputs(self.inputs[:-1]))
        return super()._spell_out(stable)


class Tangent(composite.Tangent):
    def _spell_out(self, stable: StableForm = None) -> Node:
        for index, tangent in zip(self.moving, self.inputs[-len(self.moving) :]):
            _check_alike(tangent, self.inputs[index])
        return super()._spell_out(stable)


class Share(joining.Share):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, like = input_shapes
        same_shape(replaced(x, self.axis), replaced(like, self.axis), "but for one axis, a whole and its part")
        whole, part = x[self.axis], like[self.axis]
        if whole is not None and part is not None and part > whole:
            raise ShapeError(f"a part of {part} does not fit a whole of {whole}")
        return super().infer_shape(input_shapes)


class CenterPull(center.CenterPull):
    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        features, rows, centers = input_shapes
        check_rank(rows, 1, "the rows")
        check_rank(centers, 2, "the centers")
        same_shape(features, (rows[0], centers[1]), "the features, and the rows' centers,")
        if centers[0] == 0:
            raise ShapeError("there must be at least one center")
        return features
