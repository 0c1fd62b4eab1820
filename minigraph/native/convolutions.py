"""Which way a plain float32 convolution runs, and the arguments of the direct routines in convolution.c."""

import math

from minigraph.compiler.plan import Call
from minigraph.graph.node import Node
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import ceil_divide
from minigraph.native import structs, winograd
from minigraph.native.launch import FLAG_BYTES, MAX_TASKS, PRODUCT_PER_THREAD, Launch, Machine, between, launch_of
from minigraph.ops.composite import differentiate
from minigraph.ops.creation import zeros
from minigraph.ops.views import swapaxes
from minigraph.ops.windows import Conv2d, FilterGradient, as_columns

CACHED_BYTES = 2**19  # what a core's second-level cache can be counted on to hold
SMALL_PLANE = 256  # results in a plane, below which one image's product is too narrow
MANY_CHANNELS = 32  # from which copying the windows is cheap beside multiplying them


class JoinedConv2d(Conv2d):
    """One product for the windows of all images."""

    def expand(self, x: Node, w: Node) -> Node:
        (images, filters, *plane), window = self.known_shape, (w.known_shape[2], w.known_shape[3])
        columns = swapaxes(as_columns(x, window, self.stride, self.padding), 0, 1)
        products = w.reshape(filters, -1) @ columns.reshape(-1, images * math.prod(plane))
        return swapaxes(products.reshape(filters, images, *plane), 0, 1)


def _by_winograd(op: Conv2d, channels: int, results: Sizes) -> bool:
    suits = op.stride == (1, 1) and max(op.padding) <= 2 and op.inputs[1].known_shape[2:] == (3, 3)
    return suits and winograd.repays(channels, results)


def _way(op: Conv2d) -> str:
    filters, channels, *window = op.inputs[1].known_shape
    may_be_direct = op.stride == (1, 1) and math.prod(window) > 1
    if may_be_direct and min(filters, channels) < MANY_CHANNELS:
        return "direct"
    return "joined" if math.prod(op.known_shape[2:]) < SMALL_PLANE else "direct" if may_be_direct else "by image"


def _joined(op: Conv2d) -> JoinedConv2d:
    return JoinedConv2d(op.inputs[0], op.inputs[1], op.stride, op.padding)


def value(op: Conv2d) -> Node | None:
    x, w = op.inputs
    if _by_winograd(op, x.known_shape[1], op.known_shape):
        return winograd.Winograd(x, w, op.padding, is_turned=False)
    return _joined(op) if (way := _way(op)) == "joined" else op if way == "direct" else None


def by_images(op: Conv2d, output_grad: Node) -> Node | None:
    x, w = op.inputs
    if _by_winograd(op, w.known_shape[0], x.known_shape):
        return winograd.Winograd(output_grad, w, tuple(2 - extra for extra in op.padding), is_turned=True)
    return differentiate(_joined(op), 0, output_grad) if _way(op) == "joined" else None


def by_filters(gradient: FilterGradient) -> Node | None:
    x, output_grad = gradient.inputs
    filters = zeros((output_grad.known_shape[1], x.known_shape[1], *gradient.window))
    op = Conv2d(x, filters, gradient.stride, gradient.padding)
    if gradient.parts != 1:
        return gradient if op.stride == (1, 1) else None
    if _by_winograd(op, x.known_shape[1], op.known_shape):
        return winograd.WinogradFilters(output_grad, x, op.padding).sum(0)
    if _way(op) == "joined":
        return differentiate(_joined(op), 1, output_grad)
    return gradient if _way(op) == "direct" else None


def direct_launches(call: Call, machine: Machine) -> list[Launch]:
    op = call.op
    assert isinstance(op, (Conv2d, FilterGradient))
    images, channels, height, width = call.reads[0].sizes
    is_forward, apart = isinstance(op, Conv2d), isinstance(op, FilterGradient) and op.parts != 1
    filters, (tall, wide) = call.reads[1].sizes[0 if is_forward else 1], getattr(op, "window", call.reads[1].sizes[2:])
    taps, plane = channels * tall * wide, (height + 2 * op.padding[0]) * (width + 2 * op.padding[1])
    image_bytes = 4 * (channels + filters) * (plane + 16)
    # The runs of images depend on the sizes alone, so that the filters' gradient is the same on any number of threads.
    most = between(1, images * filters * taps * plane // (8 * PRODUCT_PER_THREAD), MAX_TASKS if is_forward else 16)
    per_task = ceil_divide(images, op.parts if isinstance(op, FilterGradient) and apart else most)
    runs = ceil_divide(images, per_task)
    wanted = between(1, images * filters * taps * plane // (8 * PRODUCT_PER_THREAD), machine.threads)
    filters_per_task = 4 * ceil_divide(filters, 4 * ceil_divide(wanted, runs))  # for the threads that have no images
    tasks = runs * ceil_divide(filters, filters_per_task)
    at_once = 1 if is_forward else between(1, CACHED_BYTES // image_bytes, per_task)
    struct = structs.Convolution(
        images=images,
        channels=channels,
        height=height,
        width=width,
        filters=filters,
        tall=tall,
        wide=wide,
        pad_top=op.padding[0],
        pad_left=op.padding[1],
        images_per_task=per_task,
        images_at_once=at_once,
        filters_per_task=filters_per_task,
    )
    name = "images.mg_convolve" if is_forward else "images.mg_filter_gradient"
    launch = launch_of(name, call, struct, tasks, 8 * taps + at_once * image_bytes + 256)
    if is_forward or apart:  # each run's part of a gradient is then a result of its own
        return [launch]
    *inputs, result = launch.pointers
    parts = (None, FLAG_BYTES)
    return [
        launch._replace(pointers=[*inputs, parts], workspace_bytes=4 * runs * filters * taps),
        Launch("images.mg_add_parts", [parts, result], structs.Parts(parts=runs, length=filters * taps)),
    ]
