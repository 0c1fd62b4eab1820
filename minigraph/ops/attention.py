"""Scaled dot-product attention."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, broadcast, check_stretches, same_size
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import Identity, promote, stop_gradient, widen
from minigraph.ops.logic import not_equal, where
from minigraph.ops.size import count_along
from minigraph.ops.softmax import MaskedSoftmax
from minigraph.ops.transcendental import rsqrt
from minigraph.ops.views import moveaxis


class FiniteOrZero(Identity):
    numpy = staticmethod(lambda x: np.where(np.isfinite(x), x, 0))
    kernel = "x - x == 0 ? x : 0"


def _nan_unless_finite(x: Node) -> Node:
    """For each row, 0 or NaN."""
    return stop_gradient(x - x).sum(-1, keepdims=True)


class Attention(Composite):
    setting_names = ("causal",)

    def __init__(self, q: Any, k: Any, v: Any, mask: Any, causal: bool) -> None:
        super().__init__(*promote(q, k, v), *([] if mask is None else [as_node(mask)]))
        self.causal = bool(causal)

    @property
    def small_mask(self) -> Node | None:
        """The mask before it was stretched. A copy of a stretched one would take as much memory as the scores."""
        mask = self.inputs[3] if len(self.inputs) > 3 else None
        while isinstance(mask, BroadcastTo):
            mask = mask.inputs[0]
        return mask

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
        positions = count_along(q.known_shape[-2], 0, 2) if self.causal else None
        return attend(widen(q), widen(k), widen(v), mask, positions).astype(q.dtype)


def attend(q: Node, k: Node, v: Node, mask: Node | None, positions: Node | None) -> Node:
    """The formula, for all queries or some. `positions` is a column with the last key that each may see."""
    spoiled = constant(0, q.dtype)
    # In a product, a weight of 0 would not hide a NaN. So it moves to its row's scores, which a mask can hide.
    if mask is not None or positions is not None:
        spoiled = moveaxis(_nan_unless_finite(k) + _nan_unless_finite(v), -1, -2)
        k, v = FiniteOrZero(k), FiniteOrZero(v)
    if mask is not None:  # which may hide all keys from a query
        spoiled, q = spoiled + _nan_unless_finite(q), FiniteOrZero(q)
    scores = (q @ moveaxis(k, -1, -2)) * rsqrt(constant(q.known_shape[-1] or 1, q.dtype)) + spoiled
    if mask is not None:
        shown = not_equal(mask, -np.inf) if is_float(mask.dtype) else mask
        scores = where(shown, scores + mask.astype(q.dtype) if is_float(mask.dtype) else scores, -np.inf)
    if positions is not None:
        scores = where(count_along(k.known_shape[-2]) <= positions, scores, -np.inf)
    return MaskedSoftmax(scores, -1) @ v


def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Node:
    """softmax(q·kᵀ/√width)·v, on (batch, heads, time, width).

    A boolean or integer mask is true where a query may look at a key; a float mask is added to the scores.
    With `causal`, query i sees keys 0 to i. A query that may see no key gives zeros.
    A NaN or an infinity at a position reaches only the queries that may see it.
    """
    return Attention(q, k, v, mask, causal)
