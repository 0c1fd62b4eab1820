"""Which calls of `batch_norm` are one layer, and so share their running statistics."""

import os
from weakref import WeakKeyDictionary

from minigraph.graph.dtypes import working_dtype
from minigraph.graph.node import Node
from minigraph.graph.origin import Origin, building
from minigraph.graph.shapes import product
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Initializer, Variable
from minigraph.ops.wiring import add_fingerprints

ROOM = 8192  # channels, for a scale whose size only a feed tells. A variable must have its size before that.


class RunningStatistics:
    def __init__(self, scale: Node, is_guessed: bool, kin: dict[object, "RunningStatistics"]) -> None:
        known = None if scale.shape is None else product(scale.shape)
        channels = ROOM if known is None else known

        def statistic(name: str, first: float) -> Variable:
            recipe = Initializer((channels,), lambda generator, sizes: first, is_random=False)
            return Variable(f"{scale.name}.{name}", None, recipe, False, working_dtype(scale.dtype))

        with building(Origin(scale.scope, scale._origin.location)):
            self.variables = statistic("running_mean", 0), statistic("running_variance", 1)
        self.is_guessed, self._kin = is_guessed, kin

    @property
    def kin(self) -> list["RunningStatistics"]:
        """All that belong with the same node."""
        return list(self._kin.values())

    @property
    def has_moved(self) -> bool:
        mean, variance = self.variables
        return bool(mean.value.any() or (variance.value != 1).any())


_fingerprints: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


def running_statistics(x: Node, scale: Node, bias: Node) -> RunningStatistics:
    """A layer is known by its weights. One that has none is known by how its input is computed."""
    variables = (node for node in topological_order([scale, bias]) if isinstance(node, Variable))
    weight = next((each for each in variables if each._is_weight), None)
    marks = [scale, bias, x] if weight is None else [scale, bias]
    add_fingerprints(marks, _fingerprints, _mark_of_leaf)
    # They are kept on a node, so that a deep copy of it has statistics of its own, with the same values.
    kin: dict[object, RunningStatistics] = vars(scale if weight is None else weight).setdefault("_statistics", {})
    key = tuple(_fingerprints[x] for x in marks)
    if key not in kin:
        kin[key] = RunningStatistics(scale, weight is None, kin)
    return kin[key]


def _mark_of_leaf(node: Node) -> object:
    """Unlike a serial number, this stays the same in a deep copy, and is unique across processes."""
    return vars(node).setdefault("_mark", os.urandom(8)) if isinstance(node, Variable) else "an input"
