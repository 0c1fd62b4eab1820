"""Layers that are made of other layers, or of plain functions."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.layers.module import Module
from minigraph.layers.options import Layer
from minigraph.ops.arithmetic import Add
from minigraph.ops.joining import concatenate


class _Container(Module):
    def __init__(self, layers: Iterable[Layer]) -> None:
        self.layers = list(layers)
        for layer in self.layers:
            if isinstance(layer, type) or not callable(layer):
                raise OptionError(f"expected a layer such as Relu(), or a function, but got {layer!r:.80}")

    def _side_by_side(self, x: Any) -> list[Node]:
        if not self.layers:
            raise OptionError(f"{type(self).__name__} needs at least one layer")
        return [layer(x) for layer in self.layers]


class Sequence(_Container):
    """Each layer on the result of the one before."""

    def __init__(self, *layers: Layer) -> None:
        super().__init__(layers)

    def forward(self, x: Any) -> Node:
        return as_node(reduce(lambda value, layer: layer(value), self.layers, x))


class ConcatenateLayers(_Container):
    """Joins the results of several layers on one input."""

    def __init__(self, layers: Iterable[Layer], axis: int = 0) -> None:
        super().__init__(layers)
        self._axis = check_integer("axis", axis)

    def forward(self, x: Any) -> Node:
        return concatenate(self._side_by_side(x), self._axis)


class SumLayers(_Container):
    """Adds the results of several layers on one input."""

    def forward(self, x: Any) -> Node:
        return reduce(Add, self._side_by_side(x))
