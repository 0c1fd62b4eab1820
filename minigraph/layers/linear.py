"""Layers that are one matrix: a product with it, or rows of it."""

from typing import Any

from minigraph import init
from minigraph.graph.device import Device
from minigraph.graph.errors import check_integer
from minigraph.graph.leaves import as_node, check_name
from minigraph.graph.node import Node
from minigraph.graph.variable import Initializer, Variable
from minigraph.layers.module import Module
from minigraph.layers.options import Layer, alias_of, as_activation, new_weight
from minigraph.ops.gather import embedding

_BY_FAN_IN = (init.he_normal, init.he_uniform, init.lecun_normal, init.lecun_uniform)


class Linear(Module):
    """activation(x @ weight + bias). With `weight_transpose`, the weight is stored as (out, in), as in PyTorch."""

    weight_var, bias_var = alias_of("weight"), alias_of("bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        initializer: Any = init.xavier_uniform,
        bias: bool = True,
        activation: Layer | str | None = None,
        weight_transpose: bool = False,
        name: str = "linear",
    ) -> None:
        shape = (check_integer("in_features", in_features, 1), check_integer("out_features", out_features, 1))
        self.name, self._transposed = check_name(name), weight_transpose
        if weight_transpose and initializer in _BY_FAN_IN:  # these take a matrix's fan-in from its first axis
            recipe = Initializer(shape[::-1], initializer(shape)._initializer.draw)
            initializer = Variable(f"{name}_weight", initializer=recipe)
        self.weight: Variable = new_weight(initializer, shape[::-1] if weight_transpose else shape, f"{name}_weight")
        self.bias = init.zeros(out_features, f"{name}_bias", dtype=self.weight.dtype) if bias else None
        self.activation = as_activation(activation)

    def forward(self, x: Any) -> Node:
        y = as_node(x) @ (self.weight.T if self._transposed else self.weight)
        return self.activation(y if self.bias is None else y + self.bias)


class Embedding(Module):
    """Rows of a table. An optimizer touches only those that were looked up."""

    embedding_table = alias_of("weight")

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
        self.weight: Variable = new_weight(initializer, shape, name, **({"ctx": ctx} if ctx else {}))

    def forward(self, x: Any) -> Node:
        return embedding(self.weight, x, sparse=True)
