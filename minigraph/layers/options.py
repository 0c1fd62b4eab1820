"""The arguments that several layers take, and the second names of their variables."""

from collections.abc import Callable
from typing import Any

from minigraph.graph.errors import OptionError, check_choice
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.ops.activations import gelu, relu, sigmoid
from minigraph.ops.transcendental import tanh

Layer = Callable[[Any], Node]
_ACTIVATIONS: dict[str, Layer] = {"relu": relu, "gelu": gelu, "sigmoid": sigmoid, "tanh": tanh}


def as_activation(choice: Layer | str | None) -> Layer:
    if choice is None:
        return as_node
    return choice if callable(choice) else _ACTIVATIONS[check_choice("activation", choice, list(_ACTIVATIONS))]


def new_weight(initializer: Any, shape: tuple[int, ...], name: str, **options: Any) -> Any:
    """A new variable or, to tie weights, the node that was given in the initializer's place."""
    if not isinstance(initializer, Node) and not callable(initializer):
        raise OptionError(f"initializer must be a node or a function like init.GenNormal(), but got {initializer!r}")
    weight = initializer if isinstance(initializer, Node) else initializer(shape=shape, name=name, **options)
    if not isinstance(weight, Node) or weight.shape not in (None, shape):
        raise OptionError(f"{name!r} must be a node of shape {shape}, but its initializer gave {weight!r:.80}")
    return weight


def alias_of(name: str) -> Any:
    """Hetu's name for an attribute. The attribute itself has PyTorch's, since that makes the variable's path."""
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))
