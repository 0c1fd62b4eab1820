"""How the ops are rebuilt whose constructors do not simply take their inputs and then their settings."""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.graph.dtypes import BOOL, INT64, Array, Dtype, as_dtype, convert, is_float
from minigraph.graph.leaves import Constant, literal
from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp
from minigraph.graph.variable import Variable
from minigraph.graph_files import guards
from minigraph.graph_files.settings import integer, require
from minigraph.ops.checks import InRange
from minigraph.ops.control.while_loop import HasRoom, Room
from minigraph.ops.dropout import new_counter
from minigraph.ops.gather import CheckedRows, RowGradient
from minigraph.ops.indexing import ARRAY, Index, SliceBySizes
from minigraph.ops.joining import Section
from minigraph.ops.losses.base import Loss
from minigraph.ops.one_element import OneElement
from minigraph.ops.size import Size, size
from minigraph.ops.sparse import SparsePart

Build = Callable[..., Node]
Inner = Callable[[Sequence[Node]], Any]  # builds the op that a derivative is of, on some inputs


def variable(value: Array, trainable: bool, is_weight: bool) -> Variable:
    made = Variable("variable", value, trainable=is_weight, dtype=as_dtype(value.dtype))
    made.trainable = trainable
    return made


def counter(moves_in_inference: bool) -> Variable:
    """It has no value yet, so that the seed of the executor that runs it decides the draws."""
    made = new_counter("counter")
    made._moves_in_inference = moves_in_inference
    return made


def numbers_of(x: Constant) -> Array:
    """One that was given no dtype may hold more digits than its dtype does."""
    is_rounded = x._exact is not None and x._exact.dtype.kind == "f" and (x._exact != x._array).any()
    return x._exact if is_rounded else x._array  # type: ignore[return-value]


def constant(value: Array, dtype: Dtype, adapts: bool) -> Node:
    as_dtype(value.dtype)
    return Constant(convert(value, dtype), value if adapts else None)


def result(op: Node, index: int) -> Node:
    require(isinstance(op, MultiOp), "its input has no results")
    assert isinstance(op, MultiOp)
    return op.result(integer(index, 0, len(op._types)))


def sparse_part(whole: Node, part: str) -> Node:
    found = [x for x in whole.inputs if isinstance(x, SparsePart) and x.whole is whole and x.role == part]
    require(found, "its input is no sparse placeholder")
    return found[0]


def sparse(build: Build) -> Build:
    def checked(*inputs: Node) -> Node:
        require([x.ndim for x in inputs[:3]] == [1, 2, 3], "its inputs are not those of a sparse matrix")
        return build(*inputs)

    return checked


def of_one_dtype(build: Build, count: int | None = None) -> Build:
    """For an op whose public function casts its first `count` inputs, and whose constructor does not."""

    def checked(*inputs: Node, **settings: Any) -> Node:
        require(len({x.dtype for x in inputs[:count]}) == 1, "its inputs must have one dtype")
        return build(*inputs, **settings)

    return checked


def with_nodes(entries: Sequence[Any], nodes: Sequence[Node], mark: object = None) -> list[Any]:
    """The entries, with the next node in the place of each mark."""
    require(list(entries).count(mark) == len(nodes), f"its settings do not have places for {len(nodes)} more inputs")
    left = iter(nodes)
    return [next(left) if entry == mark else entry for entry in entries]


def one_size(count: int | None, nodes: Sequence[Node]) -> Any:
    return with_nodes([count], nodes)[0]


def index(x: Node, *arrays: Node, key: Sequence[Any], mask_sizes: Sequence[int | None]) -> Node:
    require(key.count(ARRAY) == len(arrays) == len(mask_sizes) and key.count(...) <= 1, "its key does not fit")
    return Index(x, list(key), list(arrays), {i: n for i, n in enumerate(mask_sizes) if n is not None})


def slice_by_sizes(x: Node, *nodes: Node, axis: int, ends: Sequence[Any], step: int | None) -> Node:
    start, stop = with_nodes(ends, nodes, ARRAY)
    require(step != 0, "its step is 0")
    return SliceBySizes(x, integer(axis, -64, 64), start, stop, step)


def section(x: Node, index: int, count: int, axis: int) -> Node:
    return Section(x, integer(index, 0, count), count, axis)


def in_range(x: Node, low: Node, high: Node, excused: Node, noun: str) -> Node:
    return InRange(x, integer(literal(low)), integer(literal(high)), excused.astype(BOOL), noun)


def has_room(count: Node, steps: Node) -> Node:
    room = steps.inputs[0] if isinstance(steps, Size) else None
    require(isinstance(room, Room) and (count.shape, count.dtype) == ((), INT64), "it needs a count and a room's size")
    assert isinstance(room, Room)
    return HasRoom(count, room)


def _bounded(indices: Node, low: int, table: Node, axis: int | None) -> Node:
    require(indices.dtype.kind == "i", "its indices must be integers")
    is_checked = type(indices) is CheckedRows and indices.inputs[1] is table and axis == 0
    return indices if is_checked else guards.Bounded(indices, low, size(table, axis))


def row_gradient(rows: Node, values: Node, table: Node) -> Node:
    return RowGradient(_bounded(rows, -1, table, 0), values, table)


def center_pull(features: Node, rows: Node, centers: Node, alpha: float) -> Node:
    return guards.CenterPull(features, _bounded(rows, 0, centers, 0), centers, alpha)


def one_element(x: Node, position: Node) -> Node:
    require(position.shape == (), "its position must be one number")
    return OneElement(x, _bounded(position, 0, x, None))


def gradient(*inputs: Node, of: Inner, index: int) -> Node:
    op = of(inputs[:-1])
    require(is_float(op.dtype) and is_float(op.inputs[integer(index, 0, len(op.inputs))].dtype), "it needs floats")
    return guards.Gradient(op, index, inputs[-1])


def tangent(*inputs: Node, of: Inner, moving: Sequence[int]) -> Node:
    require(moving and list(moving) == sorted(set(moving)), "the inputs that move must be in rising order")
    op, given = of(inputs[: -len(moving)]), dict(zip(moving, inputs[-len(moving) :]))
    integer(moving[-1], 0, len(op.inputs))
    return guards.Tangent(op, [given.get(place) for place in range(len(op.inputs))])


def on_inputs(op: Op, inputs: Sequence[Node]) -> Any:
    """For a new op whose constructor has made inputs of its own, in place of which the file has others."""
    require(len(inputs) == len(op.inputs), f"it takes {len(op.inputs)} inputs")
    op.inputs = list(inputs)
    op._infer()
    return op


def loss(build: Build) -> Build:
    """`build` takes the prediction, and by name the other inputs and the settings."""

    def rebuilt(*inputs: Node, roles: Sequence[str], **settings: Any) -> Node:
        given = dict(zip(roles, inputs))
        require(len(given) == len(inputs) == len(roles), "it needs one role for each input")
        if settings.get("divisor") == "given":
            del settings["divisor"]
        op = build(given.pop("prediction"), **given, **settings)
        assert isinstance(op, Loss)
        require(op.roles == tuple(roles), f"its inputs must be {op.roles}")
        return on_inputs(op, inputs)  # type: ignore[no-any-return]  # without casts, which a loss does by itself

    return rebuilt
