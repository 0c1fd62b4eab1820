"""Attention with its projections. The variables have the paths and layouts of PyTorch's."""

from typing import Any

from minigraph import init
from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.leaves import as_node, check_name
from minigraph.graph.node import Node
from minigraph.layers.hetu_attention import ProjectedAttention, is_hetus_call
from minigraph.layers.linear import Linear
from minigraph.layers.module import Module
from minigraph.ops.attention import attention
from minigraph.ops.joining import split
from minigraph.ops.size import size
from minigraph.ops.views import expand_dims, swapaxes


class MultiHeadAttention(Module):
    """Attention on (batch, time, embed_dim). Each head has an equal share of the width.

    With Hetu's arguments, `(hidden_size, num_heads, sequence_length, ...)`, it is Hetu's layer, which has no weights.
    """

    def __new__(cls, *args: Any, **options: Any) -> Any:
        is_hetus = cls is MultiHeadAttention and is_hetus_call(args, options)
        return ProjectedAttention(*args, **options) if is_hetus else super().__new__(cls)

    def __init__(self, embed_dim: int, num_heads: int, bias: bool = True, name: str = "attention") -> None:
        self.name = check_name(name)
        if bias not in (True, False):
            raise OptionError(f"bias must be True or False, but got {bias!r}: this layer has no dropout")
        self._width, self._heads = check_integer("embed_dim", embed_dim, 1), check_integer("num_heads", num_heads, 1)
        if embed_dim % num_heads:
            raise ShapeError(f"{num_heads} heads do not divide a width of {embed_dim}")
        # The rows for queries, then for keys, then for values.
        self.in_proj_weight = init.xavier_uniform((3 * embed_dim, embed_dim), f"{name}_in_weight")
        self.in_proj_bias = init.zeros(3 * embed_dim, f"{name}_in_bias") if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=bias, weight_transpose=True, name=f"{name}_out")

    def forward(self, query: Any, key: Any = None, value: Any = None, mask: Any = None, causal: bool = False) -> Node:
        """`key` defaults to `query`, and `value` to `key`. `mask` and `causal` mean what they do in `attention`.

        The mask is (queries, keys), (batch, queries, keys) or (batch, heads, queries, keys), where a size may be 1.
        """
        query = as_node(query)
        key = query if key is None else as_node(key)
        value = key if value is None else as_node(value)
        for role, x in {"query": query, "key": key, "value": value}.items():
            if x.shape is not None and (len(x.shape) != 3 or x.shape[2] not in (None, self._width)):
                raise ShapeError(f"the {role} of {self.name!r} must be (batch, time, {self._width}), but is {x.shape}")
        if query is key is value:  # one large product is faster than three
            projected = split(self._projected(query, slice(None)), 3, axis=-1)
        else:
            width = self._width
            projected = [
                self._projected(x, slice(i * width, (i + 1) * width)) for i, x in enumerate([query, key, value])
            ]
        q, k, v = map(self._by_head, projected)
        seen = swapaxes(attention(q, k, v, self._with_heads(mask), causal), 1, 2)
        result: Node = self.out_proj(seen.reshape(size(seen, 0), size(seen, 1), self._width))
        return result

    def _projected(self, x: Node, rows: slice) -> Node:
        y = x @ self.in_proj_weight[rows].T
        return y if self.in_proj_bias is None else y + self.in_proj_bias[rows]

    def _by_head(self, x: Node) -> Node:
        """(batch, time, width) to (batch, heads, time, width of a head)."""
        return swapaxes(x.reshape(size(x, 0), size(x, 1), self._heads, self._width // self._heads), 1, 2)

    def _with_heads(self, mask: Any) -> Node | None:
        """Plain broadcasting would take the batch axis of (batch, queries, keys) for the heads."""
        if mask is None:
            return None
        node = as_node(mask)
        if node.shape is None:
            raise ShapeError(f"{self.name!r} must know how many axes its mask has: give the placeholder a shape")
        return expand_dims(node, 1) if len(node.shape) == 3 else node
