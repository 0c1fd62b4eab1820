"""Ops as users write them: the function's name where the class has another, and the settings worth showing."""

from typing import Any

from minigraph.graph.node import Node
from minigraph.ops import bits, logic
from minigraph.ops.activations import GeluTanh
from minigraph.ops.control.loop import Positions
from minigraph.ops.convolutions import Convolution, TransposedConvolution
from minigraph.ops.einsum import Tensordot
from minigraph.ops.elementwise import Cast
from minigraph.ops.indexing import SliceBySizes
from minigraph.ops.linalg import Solve
from minigraph.ops.markers import PrintValue
from minigraph.ops.normalization import GroupNorm
from minigraph.ops.norms import Norm
from minigraph.ops.random import Gumbel, HasChoice, IsChance, Normal, Uniform
from minigraph.ops.rearranging import Diagonal, Repeat
from minigraph.ops.resampling import AdaptiveAvgPool, Interpolate
from minigraph.ops.sorting import Argsort, Searchsorted
from minigraph.ops.updates import Places, Updated
from minigraph.ops.windows import Conv2d

_NAMES: dict[type, str] = {
    Cast: "astype",
    GeluTanh: "gelu",
    Gumbel: "random_gumbel",
    HasChoice: "check_logits",
    IsChance: "check_probabilities",
    Normal: "random_normal",
    Places: "flat_positions",
    Positions: "arange",
    SliceBySizes: "slice",
    Uniform: "random_uniform",
    bits.And: "logical_and",
    logic.IsFinite: "isfinite",
    bits.LeftShift: "bitwise_left_shift",
    bits.Not: "logical_not",
    bits.Or: "logical_or",
    bits.RightShift: "bitwise_right_shift",
    bits.Xor: "logical_xor",
}
_DEFAULTS = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1}


def public_name(op: Node) -> str | None:
    """None if the class's name is the function's."""
    if isinstance(op, (Convolution, TransposedConvolution)):
        return f"conv{'_transpose' * isinstance(op, TransposedConvolution)}{op.rank}d"
    if isinstance(op, AdaptiveAvgPool):
        return f"adaptive_avg_pool{op.rank}d"
    if isinstance(op, Updated):
        return f"at_{op.how}"
    if isinstance(op, Argsort) and op.count is not None:
        return "top_k_indices"
    if isinstance(op, Repeat) and op.tiles:
        return "tile"
    if isinstance(op, Solve) and op.form != "full":
        return "solve_triangular"
    return _NAMES.get(type(op))


def public_settings(op: Node) -> dict[str, Any]:
    """Those that the inputs and the result's shape do not tell, but for the defaults."""
    return {name: value for name, value in _settings(op).items() if value is not None and value is not False}


def _settings(op: Node) -> dict[str, Any]:
    if isinstance(op, (Conv2d, Convolution, TransposedConvolution)):
        given = {name: _one_if_alike(getattr(op, name, default)) for name, default in _DEFAULTS.items()}
        return {name: value for name, value in given.items() if value != _DEFAULTS[name]}
    if isinstance(op, Interpolate):
        return {"scale": _one_if_alike(op.scales) or None, "mode": op.mode, "align_corners": op.align_corners}
    if isinstance(op, Argsort):
        return {"k": op.count, "axis": op.axis, "descending": op.descending and op.count is None}
    if isinstance(op, Repeat):
        return {"count": op.numbers[0], "axis": op.axis}
    if isinstance(op, SliceBySizes):
        return {"axis": op.axis, "step": op.step}
    if isinstance(op, Norm):
        return {"ord": op.order, "axis": _one_if_alike(op.axes)}
    if isinstance(op, Tensordot):
        return {"axes": (op.of_a, op.of_b)}
    if isinstance(op, Solve):
        return {"lower": op.form == "lower"}
    if isinstance(op, GeluTanh):
        return {"approximate": True}
    named = {Diagonal: "offset", GroupNorm: "groups", PrintValue: "label", Searchsorted: "side"}
    return {name: getattr(op, name) for kind, name in named.items() if isinstance(op, kind)}


def _one_if_alike(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value
