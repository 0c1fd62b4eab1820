"""Objects that own their variables and are called on nodes. Calling one twice shares its variables."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from minigraph import init, losses
from minigraph.graph.device import Device
from minigraph.graph.errors import OptionError, check_choice, check_integer, check_number
from minigraph.graph.leaves import as_node, check_name
from minigraph.graph.node import Node
from minigraph.graph.variable import Initializer, Variable
from minigraph.ops.activations import gelu, relu, sigmoid
from minigraph.ops.arithmetic import Add
from minigraph.ops.convolutions import conv2d
from minigraph.ops.dropout import dropout
from minigraph.ops.gather import embedding
from minigraph.ops.hetu_shapes import Box, reduced
from minigraph.ops.joining import concatenate
from minigraph.ops.losses.hetu import as_labels
from minigraph.ops.normalization import batch_norm, layer_norm
from minigraph.ops.reductions import mean, sum
from minigraph.ops.transcendental import tanh
from minigraph.ops.views import reshape
from minigraph.ops.windows import as_pair, avg_pool2d, max_pool2d

# fmt: off
__all__ = [
    "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "BatchNorm", "Concatenate", "ConcatenateLayers", "Conv2d", "DropOut",
    "Embedding", "Identity", "LayerNorm", "Linear", "MAELoss", "MSELoss", "MaxPool2d", "Relu", "Reshape", "Sequence",
    "Slice", "SoftmaxCrossEntropyLoss", "SumLayers",
]
# fmt: on

_Layer = Callable[[Any], Node]
_ACTIVATIONS: dict[str, _Layer] = {"relu": relu, "gelu": gelu, "sigmoid": sigmoid, "tanh": tanh}
_BY_FAN_IN = (init.he_normal, init.he_uniform, init.lecun_normal, init.lecun_uniform)


def _activation(choice: _Layer | str | None) -> _Layer:
    if choice is None or callable(choice):
        return choice or as_node
    return _ACTIVATIONS[check_choice("activation", choice, list(_ACTIVATIONS))]


def _weight(initializer: Any, shape: tuple[int, ...], name: str, **options: Any) -> Any:
    """A new variable or, to tie weights, the node that was given in the initializer's place."""
    if not isinstance(initializer, Node) and not callable(initializer):
        raise OptionError(f"initializer must be a node or a function like init.GenNormal(), but got {initializer!r}")
    weight = initializer if isinstance(initializer, Node) else initializer(shape=shape, name=name, **options)
    if not isinstance(weight, Node) or weight.shape not in (None, shape):
        raise OptionError(f"{name!r} must be a node of shape {shape}, but its initializer gave {weight!r:.80}")
    return weight


class Linear:
    """activation(x @ weight + bias). With `weight_transpose`, the weight is stored as (out, in)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        initializer: Any = init.xavier_uniform,
        bias: bool = True,
        activation: _Layer | str | None = None,
        weight_transpose: bool = False,
        name: str = "linear",
    ) -> None:
        shape = (check_integer("in_features", in_features, 1), check_integer("out_features", out_features, 1))
        self.name, self._activation, self._transposed = check_name(name), _activation(activation), weight_transpose
        if weight_transpose and initializer in _BY_FAN_IN:  # these take a matrix's fan-in from its first axis
            recipe = Initializer(shape[::-1], initializer(shape)._initializer.draw)
            initializer = Variable(f"{name}_weight", initializer=recipe)
        self.weight_var: Variable = _weight(initializer, shape[::-1] if weight_transpose else shape, f"{name}_weight")
        self.bias_var = init.zeros(out_features, f"{name}_bias", dtype=self.weight_var.dtype) if bias else None

    def __call__(self, x: Any) -> Node:
        y = as_node(x) @ (self.weight_var.T if self._transposed else self.weight_var)
        return self._activation(y if self.bias_var is None else y + self.bias_var)


class Conv2d:
    """activation(conv2d(x, weight) + bias), on (N, C, H, W) images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] = 0,
        initializer: Any = init.xavier_uniform,
        bias: bool = True,
        activation: _Layer | str | None = None,
        name: str = "conv2d",
    ) -> None:
        channels = (check_integer("out_channels", out_channels, 1), check_integer("in_channels", in_channels, 1))
        self.name, self._activation = check_name(name), _activation(activation)
        self._stride, self._padding = as_pair("stride", stride, 1), as_pair("padding", padding, 0)
        shape = channels + as_pair("kernel_size", kernel_size, 1)
        self.weight_var: Variable = _weight(initializer, shape, f"{name}_weight")
        self.bias_var = init.zeros(out_channels, f"{name}_bias", dtype=self.weight_var.dtype) if bias else None

    def __call__(self, x: Any) -> Node:
        y = conv2d(x, self.weight_var, self._stride, self._padding)
        return self._activation(y if self.bias_var is None else y + self.bias_var.reshape(-1, 1, 1))


class Embedding:
    """Rows of a table. An optimizer touches only those that were looked up."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        initializer: Any = init.xavier_normal,
        name: str = "embedding",
        ctx: Device | None = None,
    ) -> None:
        shape = (check_integer("num_embeddings", num_embeddings, 1), check_integer("embedding_dim", embedding_dim, 1))
        self.name = check_name(name)
        self.embedding_table: Variable = _weight(initializer, shape, name, **({"ctx": ctx} if ctx else {}))

    def __call__(self, x: Any) -> Node:
        return embedding(self.embedding_table, x, sparse=True)


class _Normalization:
    def __init__(self, num_channels: int, name: str) -> None:
        self.name = check_name(name)
        self.scale_var = init.ones(check_integer("num_channels", num_channels, 1), f"{name}_scale")
        self.bias_var = init.zeros(num_channels, f"{name}_bias")


class BatchNorm(_Normalization):
    """Normalizes each channel of (N, C, ...)."""

    def __init__(self, num_channels: int, name: str = "batchnorm") -> None:
        super().__init__(num_channels, name)

    def __call__(self, x: Any) -> Node:
        return batch_norm(x, self.scale_var, self.bias_var)


class LayerNorm(_Normalization):
    """Normalizes the last axis."""

    def __init__(self, num_channels: int, name: str = "layernorm", eps: float = 1e-12) -> None:
        super().__init__(num_channels, name)
        self._eps = check_number("eps", eps, 0)

    def __call__(self, x: Any) -> Node:
        return layer_norm(x, self.scale_var, self.bias_var, self._eps)


class _Pool2d:
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        self._options = kernel_size, stride, padding


class MaxPool2d(_Pool2d):
    def __call__(self, x: Any) -> Node:
        return max_pool2d(x, *self._options)


class AvgPool2d(_Pool2d):
    def __call__(self, x: Any) -> Node:
        return avg_pool2d(x, *self._options)


class DropOut:
    """In training, drops each element with probability p."""

    def __init__(self, p: float = 0.5) -> None:
        self._p = check_number("p", p, 0, 1)

    def __call__(self, x: Any) -> Node:
        return dropout(x, self._p) if self._p else as_node(x)


class Reshape:
    def __init__(self, shape: Any) -> None:
        self._shape = shape

    def __call__(self, x: Any) -> Node:
        return reshape(x, self._shape)


class Slice:
    """size[i] elements from begin[i] along each axis. A size of −1 runs to the end."""

    def __init__(self, begin: Iterable[int], size: Iterable[int]) -> None:
        self._begin, self._size = tuple(begin), tuple(size)

    def __call__(self, x: Any) -> Node:
        return Box(x, self._begin, self._size)


class Relu:
    def __call__(self, x: Any) -> Node:
        return relu(x)


class Identity:
    def __call__(self, x: Any) -> Node:
        return as_node(x)


class Concatenate:
    """Joins its inputs, which come as separate arguments or as one list."""

    def __init__(self, axis: int) -> None:
        self._axis = check_integer("axis", axis)

    def __call__(self, *xs: Any) -> Node:
        return concatenate(xs[0] if len(xs) == 1 and isinstance(xs[0], (list, tuple)) else xs, self._axis)


class _Container:
    def __init__(self, layers: Iterable[_Layer]) -> None:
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

    def __init__(self, *layers: _Layer) -> None:
        super().__init__(layers)

    def __call__(self, x: Any) -> Node:
        return as_node(reduce(lambda value, layer: layer(value), self.layers, x))


class ConcatenateLayers(_Container):
    """Joins the results of several layers on one input."""

    def __init__(self, layers: Iterable[_Layer], axis: int = 0) -> None:
        super().__init__(layers)
        self._axis = check_integer("axis", axis)

    def __call__(self, x: Any) -> Node:
        return concatenate(self._side_by_side(x), self._axis)


class SumLayers(_Container):
    """Adds the results of several layers on one input."""

    def __call__(self, x: Any) -> Node:
        return reduce(Add, self._side_by_side(x))


class _Loss:
    """As in Hetu, only axis 0 is reduced, and a full reduction has shape (1,)."""

    def __init__(self, reduction: str | None = "mean") -> None:
        self._reduction = check_choice("reduction", reduction or "none", ["mean", "sum", "none"])

    def _reduced(self, loss: Callable[..., Node], inputs: Any, targets: Any, **options: Any) -> Node:
        terms = loss(inputs, targets, reduction="none", **options)
        return terms if self._reduction == "none" else reduced(mean if self._reduction == "mean" else sum, terms, 0)


class MSELoss(_Loss):
    def __call__(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.mse, inputs, targets)


class MAELoss(_Loss):
    def __call__(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.l1, inputs, targets)


class BCELoss(_Loss):
    def __call__(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.binary_cross_entropy, inputs, as_labels(targets, inputs))


class BCEWithLogitsLoss(_Loss):
    def __call__(self, inputs: Any, targets: Any) -> Node:
        return self._reduced(losses.binary_cross_entropy_with_logits, inputs, as_labels(targets, inputs))


class SoftmaxCrossEntropyLoss(_Loss):
    """Its targets are class numbers, of which −1 costs nothing, or with `sparse=False` distributions."""

    def __init__(self, reduction: str | None = "mean", sparse: bool = True) -> None:
        super().__init__(reduction)
        self._sparse = sparse

    def __call__(self, inputs: Any, targets: Any) -> Node:
        if self._sparse:
            return self._reduced(losses.sparse_softmax_cross_entropy, inputs, targets, ignore_index=-1)
        return self._reduced(losses.softmax_cross_entropy, inputs, as_labels(targets, inputs))
