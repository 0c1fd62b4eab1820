"""Convolution layers. Their inputs and filters are laid out as PyTorch's."""

from typing import Any

from minigraph import init
from minigraph.graph.errors import ShapeError, check_choice, check_integer
from minigraph.graph.leaves import check_name
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable
from minigraph.layers.module import Module
from minigraph.layers.options import Layer, alias_of, as_activation, new_weight
from minigraph.ops.convolutions import conv1d, conv2d, conv_transpose2d
from minigraph.ops.windows import per_axis

PerAxis = int | tuple[int, ...]


class _Convolution(Module):
    """activation(_convolved(x) + bias)."""

    weight_var, bias_var = alias_of("weight"), alias_of("bias")
    _rank: int
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis | str,
        initializer: Any,
        bias: bool,
        activation: Layer | str | None,
        name: str,
        dilation: PerAxis,
        groups: int,
    ) -> None:
        self.name, self._groups = check_name(name), check_integer("groups", groups, 1)
        channels = [check_integer("out_channels", out_channels, 1), check_integer("in_channels", in_channels, 1)]
        for count in (count for count in channels if count % groups):
            raise ShapeError(f"{groups} groups do not divide {count} channels")
        self._stride = per_axis("stride", stride, 1, self._rank)
        self._dilation = per_axis("dilation", dilation, 1, self._rank)
        if isinstance(padding, str) and not self._is_transposed:
            self._padding: PerAxis | str = check_choice("padding", padding, ["same", "valid"])
        else:
            self._padding = per_axis("padding", padding, 0, self._rank)

        first, second = reversed(channels) if self._is_transposed else channels
        shape = (first, second // self._groups, *per_axis("kernel_size", kernel_size, 1, self._rank))
        self.weight: Variable = new_weight(initializer, shape, f"{name}_weight")
        self.bias = init.zeros(out_channels, f"{name}_bias", dtype=self.weight.dtype) if bias else None
        self.activation = as_activation(activation)

    def _convolved(self, x: Any) -> Node:
        raise NotImplementedError

    def forward(self, x: Any) -> Node:
        y = self._convolved(x)
        return self.activation(y if self.bias is None else y + self.bias.reshape(-1, *[1] * self._rank))


class Conv1d(_Convolution):
    """activation(conv1d(x, weight) + bias), on (N, C, L) signals."""

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        initializer: Any = init.xavier_uniform,
        bias: bool = True,
        activation: Layer | str | None = None,
        name: str = "conv1d",
        *,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride, padding, initializer, bias, activation, name, dilation, groups)

    def _convolved(self, x: Any) -> Node:
        return conv1d(x, self.weight, self._stride, self._padding, self._dilation, self._groups)


class Conv2d(_Convolution):
    """activation(conv2d(x, weight) + bias), on (N, C, H, W) images."""

    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        initializer: Any = init.xavier_uniform,
        bias: bool = True,
        activation: Layer | str | None = None,
        name: str = "conv2d",
        *,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride, padding, initializer, bias, activation, name, dilation, groups)

    def _convolved(self, x: Any) -> Node:
        dilation = 1 if self._dilation == (1, 1) else self._dilation  # which is how conv2d knows the plain case
        return conv2d(x, self.weight, self._stride, self._padding, dilation, self._groups)


class ConvTranspose2d(_Convolution):
    """activation(conv_transpose2d(x, weight) + bias), on (N, C, H, W) images. A stride makes them larger."""

    _rank, _is_transposed = 2, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        initializer: Any = init.xavier_uniform,
        bias: bool = True,
        activation: Layer | str | None = None,
        name: str = "conv_transpose2d",
        *,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride, padding, initializer, bias, activation, name, dilation, groups)
        self._output_padding = per_axis("output_padding", output_padding, 0, 2)

    def _convolved(self, x: Any) -> Node:
        paddings = self._padding, self._output_padding
        return conv_transpose2d(x, self.weight, self._stride, *paddings, self._dilation, self._groups)
