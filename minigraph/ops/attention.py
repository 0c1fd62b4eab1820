"""Scaled dot-product attention."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, broadcast, check_stretches, same_size
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.logic import where
from minigraph.ops.size import count_along
from minigraph.ops.softmax import MaskedSoftmax
from minigraph.ops.transcendental import rsqrt
from minigraph.ops.views import move_axis


class Attention(Composite):
    setting_names = ("causal",)

    def __init__(self, q: Any, k: Any, v: Any, mask: Any, causal: bool) -> None:
        super().__init__(*promote(q, k, v), *([] if mask is None else [as_node(mask)]))
        self.causal = bool(causal)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        q, k, v, *masks = input_shapes
        if min(len(q), len(k), len(v)) < 2:
            raise ShapeError("q, k and v must be (batch, heads, time, width)")
        same_size(q[-1], k[-1], "the widths of q and k")
        keys = same_size(k[-2], v[-2], "the lengths of k and v")
        for mask in masks:
            check_stretches(mask, (*broadcast(q[:-2], k[:-2]), q[-2], keys))
        return (*broadcast(q[:-2], k[:-2], v[:-2]), q[-2], v[-1])

    def expand(self, q: Node, k: Node, v: Node, mask: Node | None = None) -> Node:
        scores = widen(q) @ move_axis(widen(k), -1, -2)
        scores = scores * rsqrt(constant(q.known_shape[-1] or 1, scores.dtype))
        if mask is not None:
            scores = scores + mask.astype(scores.dtype) if is_float(mask.dtype) else where(mask, scores, -np.inf)
        if self.causal:
            scores = where(count_along(k.known_shape[-2]) <= count_along(q.known_shape[-2], 0, 2), scores, -np.inf)
        return (MaskedSoftmax(scores, -1) @ widen(v)).astype(q.dtype)


def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Node:
    """softmax(q·kᵀ/√width)·v, on (batch, heads, time, width).

    A boolean or integer mask is true where a query may look at a key; a float mask is added to the scores.
    With `causal`, query i sees keys 0 to i. A query that may see no key gives zeros.
    """
    return Attention(q, k, v, mask, causal)
