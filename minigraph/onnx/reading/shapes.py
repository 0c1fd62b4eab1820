"""Ops that read shapes, make arrays from them, or rearrange elements."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from minigraph.graph.errors import ShapeError
from minigraph.graph.leaves import literal
from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.file import dtype_of
from minigraph.onnx.reading.known import (
    axis_of,
    from_entries,
    frozen,
    is_number,
    larger,
    numbers,
    positions,
    product,
    rank,
    shape_of,
    sizes,
)
from minigraph.onnx.reading.table import TRANSLATIONS, choose, reads
from minigraph.ops.indexing import along

TRANSLATIONS.update(
    Size=lambda x: from_entries([product(shape_of(x))], (), "int64"),
    Transpose=lambda x, *, perm=None: ops.transpose(x, perm),
    Concat=lambda *xs, axis: ops.concatenate(xs, axis),
    Unsqueeze=lambda x, axes: ops.expand_dims(x, numbers(axes, "axes")),
    Squeeze=lambda x, axes=None: ops.squeeze(x, None if axes is None else numbers(axes, "axes") or None),
    Tile=lambda x, repeats: ops.tile(x, sizes(repeats, "repeats")),
    Trilu=lambda x, k=None, *, upper: (ops.triu if upper else ops.tril)(x, 0 if k is None else k),
)


@reads("Constant")
def constant(
    *,
    value: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Node:
    (given,) = (x for x in (value, value_int, value_ints, value_float, value_floats) if x is not None)
    if value is not None:
        return ops.asarray(given)
    return ops.constant(given, "float32" if value_int is None and value_ints is None else "int64")


@reads("Shape")
def shape(x: Node, *, start: int = 0, end: int | None = None) -> Node:
    entries = shape_of(x)[start:end]
    return from_entries(entries, (len(entries),), "int64")


@reads("ConstantOfShape")
def constant_of_shape(shape: Node, *, value: Any = None) -> Node:
    fill = ops.constant(0, "float32") if value is None else ops.constant(value.value.reshape(()), value.dtype)
    return ops.broadcast_to(fill, sizes(shape, "shape"))


@reads("EyeLike")
def eye_like(x: Node, *, k: int, dtype: int | None = None) -> Node:
    rows, columns = shape_of(x)
    return ops.eye(rows, columns, k=k, dtype=dtype_of(dtype) if dtype else x.dtype)


@reads("Range")
def arange(start: Node, limit: Node, delta: Node) -> Node:
    (first,), (last,), (step,) = sizes(start, "start"), sizes(limit, "limit"), sizes(delta, "delta")
    if is_number(first, 0) and is_number(step, 1):
        return ops.arange(last, dtype=start.dtype)
    first, last, step = (ops.asarray(x, start.dtype) for x in (first, last, step))
    return ops.arange(first, last, step, dtype=start.dtype)


@reads("Reshape")
def reshape(x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    entries = enumerate(sizes(shape, "shape"))
    return x.reshape([shape_of(x)[i] if is_number(size, 0) and not allowzero else size for i, size in entries])


@reads("Flatten")
def flatten(x: Node, *, axis: int) -> Node:
    axis, entries = axis_of(x, axis, 1), shape_of(x)
    return x.reshape(product(entries[:axis]), product(entries[axis:]))


@reads("Expand")
def expand(x: Node, shape: Node) -> Node:
    """Unlike in `broadcast_to`, a 1 in the shape stretches too."""
    own, wanted = shape_of(x), sizes(shape, "shape")
    own, wanted = [1] * (len(wanted) - len(own)) + own, [1] * (len(own) - len(wanted)) + wanted

    def stretched(a: Any, b: Any) -> Any:
        if is_number(a, 1) or is_number(b, 1):
            return b if is_number(a, 1) else a
        if isinstance(a, Node):
            return ops.where(ops.equal(b, 1), a, b) if isinstance(b, Node) else b
        return a if isinstance(b, Node) else b

    return ops.broadcast_to(x, list(map(stretched, own, wanted)))


@reads("Split")
def split(x: Node, split: Any = None, *, axis: int, outputs: int, num_outputs: int | None = None) -> list[Node]:
    size = shape_of(x)[axis]
    if split is None and num_outputs is None:
        return ops.split(x, outputs, axis)
    if split is None:  # the last part may be smaller
        ends = [(size + outputs - 1) // outputs * i for i in range(outputs + 1)]
    else:
        ends = [0, *accumulate(sizes(split, "split"))]
        if not isinstance(ends[-1], Node) and not isinstance(size, Node) and ends[-1] != size:
            raise ShapeError(f"the parts add up to {ends[-1]}, but the axis has the size {size}")
    return [x[along(axis, slice(start, stop))] for start, stop in pairwise(ends)]


def padded(x: Node, margins: Sequence[tuple[Any, Any]], value: Any = 0, mode: str = "constant") -> Node:
    """Margins for the last axes. They may be negative or follow free sizes, and the value may be a node."""
    margins = [(0, 0)] * (rank(x) - len(margins)) + list(margins)
    added = [(larger(before, 0), larger(after, 0)) for before, after in margins]
    if mode == "constant":  # a cut may reach into what the other side adds
        return _cropped(_extended(x, added, value, mode), margins)
    return _extended(_cropped(x, margins), added, value, mode)


def _cropped(x: Node, margins: Sequence[tuple[Any, Any]]) -> Node:
    for axis, (before, after) in enumerate(margins):
        if any(isinstance(margin, Node) or margin < 0 for margin in (before, after)):
            end = shape_of(x)[axis] - larger(-after, 0)
            x = x[along(axis, slice(larger(-before, 0), end))]
    return x


def _extended(x: Node, margins: Sequence[tuple[Any, Any]], value: Any, mode: str) -> Node:
    if all(is_number(margin, 0) for pair in margins for margin in pair):
        return x
    if not any(isinstance(each, Node) for pair in margins for each in (*pair, value)) and mode != "wrap":
        return ops.pad(x, margins, mode, value)
    for axis, (before, after) in enumerate(margins):
        if is_number(before, 0) and is_number(after, 0):
            continue
        size = shape_of(x)[axis]
        if mode == "constant":
            shapes = ([*shape_of(x)[:axis], margin, *shape_of(x)[axis + 1 :]] for margin in (before, after))
            first, last = (ops.full(each, value, x.dtype) for each in shapes)
            x = ops.concatenate([first, x, last], axis)
        else:
            at, period = positions(before + size + after, 0, 1) - before, larger(2 * size - 2, 1)
            reflected = ops.minimum(at % period, -at % period)
            x = ops.take(x, {"wrap": at % size, "edge": ops.clip(at, 0, size - 1), "reflect": reflected}[mode], axis)
    return x


@reads("Pad")
def pad(x: Node, pads: Any, value: Any = None, axes: Node | None = None, *, mode: str) -> Node:
    choose("mode", mode, dict.fromkeys(["constant", "reflect", "edge", "wrap"]))
    chosen = range(rank(x)) if axes is None else [axis_of(x, axis) for axis in numbers(axes, "axes")]
    entries = sizes(pads, "pads")
    margins = dict(zip(chosen, zip(entries[: len(chosen)], entries[len(chosen) :], strict=True), strict=True))
    if isinstance(value, Node):
        value = frozen(value).reshape(()) if literal(value) is None else literal(value)
    value = 0 if value is None or mode != "constant" else value
    return padded(x, [margins.get(axis, (0, 0)) for axis in range(rank(x))], value, mode)


@reads("DepthToSpace")
def depth_to_space(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, channels, height, width), b = shape_of(x), blocksize
    c = channels // (b * b)
    parts, order = choose("mode", mode, {"DCR": ((b, b, c), (3, 4, 1, 5, 2)), "CRD": ((c, b, b), (1, 4, 2, 5, 3))})
    return ops.transpose(x.reshape(n, *parts, height, width), (0, *order)).reshape(n, c, height * b, width * b)


@reads("SpaceToDepth")
def space_to_depth(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, c, height, width), b = shape_of(x), blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = x.reshape(n, c, height // b, b, width // b, b)
    return ops.transpose(blocks, order).reshape(n, c * b * b, height // b, width // b)
