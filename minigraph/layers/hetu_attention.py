"""What `MultiHeadAttention` is when it gets Hetu's arguments."""

import numbers
from typing import Any

import numpy as np

from minigraph.graph.errors import ShapeError, check_integer, check_number
from minigraph.graph.node import Node
from minigraph.layers.module import Module
from minigraph.ops.dropout import dropout
from minigraph.ops.logic import where
from minigraph.ops.softmax import softmax
from minigraph.ops.views import reshape, swapaxes


def is_hetus_call(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Hetu's third argument is a length. Ours is a flag, which may be written as 0 or 1, and a name follows it."""
    if len(args) < 3 or isinstance(args[2], bool) or not isinstance(args[2], numbers.Integral):
        return "sequence_length" in options
    has_hetus_options = bool(options.keys() - {"name"}) or not all(isinstance(x, str) for x in args[3:])
    return int(args[2]) > 1 or has_hetus_options


class ProjectedAttention(Module):
    """It has no weights. Queries, keys and values come projected, each as (batch·time, hidden_size)."""

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        sequence_length: int,
        dropout_rate: float = 0.0,
        causal_mask: bool = False,
        ctx: Any = None,
    ) -> None:
        self._width = check_integer("hidden_size", hidden_size, 1)
        self._heads = check_integer("num_heads", num_heads, 1)
        self._length = check_integer("sequence_length", sequence_length, 1)
        self._rate, self._is_causal = check_number("dropout_rate", dropout_rate, 0, 1, ends="[)"), causal_mask
        if hidden_size % num_heads:
            raise ShapeError(f"{num_heads} heads do not divide a width of {hidden_size}")

    def forward(self, query: Any, key: Any, value: Any, ori_attention_mask: Any = None) -> Node:
        """The mask is added to the scores, which are (batch, heads, time, time)."""
        by_head = (-1, self._length, self._heads, self._width // self._heads)
        q, k, v = (swapaxes(reshape(x, by_head), 1, 2) for x in (query, key, value))
        scores = q @ k.mT * by_head[-1] ** -0.5
        if self._is_causal:
            scores = where(np.tri(self._length, dtype=bool), scores, -1e4)  # as finite as the masks that scripts add
        weights = softmax(scores if ori_attention_mask is None else scores + ori_attention_mask)
        seen = (dropout(weights, self._rate) if self._rate else weights) @ v
        return swapaxes(seen, 1, 2).reshape(-1, self._width)
