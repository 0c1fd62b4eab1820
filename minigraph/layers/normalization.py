"""Normalization layers. Each starts with a scale of 1, which is its `weight`, and a bias of 0."""

from typing import Any

from minigraph import init
from minigraph.graph.errors import ShapeError, check_integer, check_number
from minigraph.graph.hetu_calls import hetus_order
from minigraph.graph.leaves import check_name
from minigraph.graph.node import Node
from minigraph.layers.module import Module
from minigraph.layers.options import alias_of
from minigraph.ops import normalization
from minigraph.ops.normalization import group_norm, layer_norm, rms_norm
from minigraph.ops.running_statistics import running_statistics


class _Scaled(Module):
    scale_var = alias_of("weight")

    def __init__(self, num_channels: int, name: str, eps: float, scale: bool = True) -> None:
        self.name, self._eps = check_name(name), check_number("eps", eps, 0)
        self.weight = init.ones(check_integer("num_channels", num_channels, 1), f"{name}_scale", scale)


class _ScaledAndShifted(_Scaled):
    bias_var = alias_of("bias")

    def __init__(self, num_channels: int, name: str, eps: float, scale: bool = True, bias: bool = True) -> None:
        """`scale` and `bias` say whether each is trained."""
        super().__init__(num_channels, name, eps, scale)
        self.bias = init.zeros(num_channels, f"{name}_bias", bias)


class BatchNorm(_ScaledAndShifted):
    """Normalizes each channel of (N, C, ...)."""

    _needless_entries = ("num_batches_tracked",)

    @hetus_order("scale bias name", first_is=int)
    def __init__(self, num_channels: int, name: str = "batchnorm", *, scale: bool = True, bias: bool = True) -> None:
        super().__init__(num_channels, name, 1e-5, scale, bias)
        # Made now, so that they can be loaded before the first call. Where there are weights, the input does not count.
        self._statistics = running_statistics(self.weight, self.weight, self.bias)
        self._statistics.is_guessed = False  # this object is the layer, even if it trains nothing
        self.running_mean, self.running_var = self._statistics.variables

    def forward(self, x: Any) -> Node:
        return normalization.BatchNorm(x, self.weight, self.bias, 0.1, self._eps, self._statistics)


class LayerNorm(_ScaledAndShifted):
    """Normalizes the last axis."""

    @hetus_order("scale bias name eps", first_is=int)
    def __init__(
        self, num_channels: int, name: str = "layernorm", eps: float = 1e-12, *, scale: bool = True, bias: bool = True
    ) -> None:
        super().__init__(num_channels, name, eps, scale, bias)

    def forward(self, x: Any) -> Node:
        return layer_norm(x, self.weight, self.bias, self._eps)


class GroupNorm(_ScaledAndShifted):
    """Normalizes each group of channels in each sample of (N, C, ...)."""

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, name: str = "groupnorm") -> None:
        super().__init__(num_channels, name, eps)
        self._groups = check_integer("num_groups", num_groups, 1)
        if num_channels % num_groups:
            raise ShapeError(f"{num_groups} groups do not divide {num_channels} channels")

    def forward(self, x: Any) -> Node:
        return group_norm(x, self._groups, self.weight, self.bias, self._eps)


class RMSNorm(_Scaled):
    """Brings the last axis to a mean square of 1, then scales it."""

    def __init__(self, num_channels: int, eps: float = 1e-6, name: str = "rmsnorm") -> None:
        super().__init__(num_channels, name, eps)

    def forward(self, x: Any) -> Node:
        return rms_norm(x, self.weight, self._eps)
