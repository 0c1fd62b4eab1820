"""Convolutions with one filter for each channel, as the routine of depthwise.c."""

import math

from minigraph.compiler.plan import Call, Routine
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, Sizes
from minigraph.graph.sizes import ceil_divide
from minigraph.native import structs
from minigraph.native.launch import BYTES_PER_THREAD, MAX_TASKS, Launch, Machine, between, launch_of
from minigraph.ops.convolutions import Convolution

FORWARD, BY_IMAGES, BY_FILTERS = range(3)  # as in depthwise.c
MIN_CHANNELS = 8  # fewer would leave most of a vector idle
MAX_PLANE = 2**17  # elements, of which a task copies a few whole for each lane


def _as_images(sizes: Sizes) -> Sizes:
    """A signal is an image of one row."""
    return (*sizes[:2], *(1, *sizes[2:])[-2:])


class Depthwise(Routine):
    """Takes two of the images, the filters and the results, and gives the third."""

    def __init__(self, op: Convolution, gives: int, *inputs: Node) -> None:
        super().__init__(*inputs)
        self.op, self.gives = op, gives

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        x, w = (each.known_shape for each in self.op.inputs)
        return [self.op.known_shape, x, (x[0], *w)][self.gives]


def suits(op: Convolution) -> bool:
    x, w = (each.known_shape for each in op.inputs)
    return op.rank <= 2 and x[1] == w[0] == op.groups >= MIN_CHANNELS and math.prod(x[2:]) <= MAX_PLANE


def value(op: Convolution) -> Node:
    return Depthwise(op, FORWARD, *op.inputs)


def gradient(op: Convolution, index: int, output_grad: Node) -> Node:
    x, w = op.inputs
    return Depthwise(op, BY_FILTERS, x, output_grad).sum(0) if index else Depthwise(op, BY_IMAGES, w, output_grad)


def launches(call: Call, machine: Machine) -> list[Launch]:
    assert isinstance(call.op, Depthwise)
    op = call.op.op
    (images, channels, height, width), filters, results = (_as_images(x.known_shape) for x in (*op.inputs, op))
    (top, bottom), (left, right) = [(0, 0), *op.margins(op.inputs[1].known_shape[2:])][-2:]
    stride, gaps = (1, *op.stride)[-2:], (1, *op.dilation)[-2:]
    groups = images * ceil_divide(channels, machine.lanes)
    per_task = ceil_divide(groups, between(1, 8 * images * channels * height * width // BYTES_PER_THREAD, MAX_TASKS))
    struct = structs.Depthwise(
        gives=call.op.gives,
        images=images,
        channels=channels,
        height=height,
        width=width,
        out_height=results[2],
        out_width=results[3],
        tall=filters[2],
        wide=filters[3],
        stride_down=stride[0],
        stride_across=stride[1],
        gap_down=gaps[0],
        gap_across=gaps[1],
        pad_top=top,
        pad_left=left,
        padded_height=top + height + bottom,
        padded_width=left + width + right,
        groups_per_task=per_task,
    )
    vectors = 4 * struct.padded_height * struct.padded_width + filters[2] * filters[3] + 8
    return [launch_of("depthwise.mg_depthwise", call, struct, ceil_divide(groups, per_task), 72 * vectors)]
