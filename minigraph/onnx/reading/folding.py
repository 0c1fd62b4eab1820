"""Running a translation while the file is read, where its inputs are constants or tensors of sizes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node
from minigraph.graph.shapes import is_concrete
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import constant, entries_of, from_entries

Build = Callable[[Sequence[Any]], list[Node] | None]  # a translation, with its attributes given

SMALL = 256  # elements. What is larger is no shape, and stays an op
# fmt: off
MOVING = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile",
          "Transpose", "Unsqueeze"}
ELEMENTWISE = {"Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Div", "Equal", "Floor", "Greater",
               "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow",
               "Reciprocal", "Round", "Sign", "Sqrt", "Sub", "Sum", "Where", "Xor"}
# fmt: on
COMBINING = {"ReduceProd": ops.multiply, "ReduceSum": ops.add, "ReduceMax": ops.maximum, "ReduceMin": ops.minimum}


def built(op_type: str, build: Build, inputs: Sequence[Any]) -> list[Node] | None:
    """The results of `build`, with their entries known wherever those of the inputs are."""
    results = build(inputs)
    if results is None or not all(map(_is_small, results)):
        return results
    given = [x for x in (inputs[:1] if op_type == "CastLike" else inputs) if x is not None]
    if all(isinstance(x, Constant) for x in given) and op_type not in ("If", "Loop", "Scan", "Shape", "Size"):
        return [_computed(x) for x in results]
    if not all(_is_small(x) and entries_of(x) is not None for x in given):
        return results
    if op_type in ELEMENTWISE:
        return [_entry_by_entry(build, inputs, results[0], len(given) if op_type == "CastLike" else len(inputs))]
    if op_type in MOVING and (op_type == "Concat" or all(isinstance(x, Constant) for x in given[1:])):
        return _moved(build, inputs, len(inputs) if op_type == "Concat" else 1)
    if op_type in COMBINING and math.prod(results[0].known_shape) == 1 and (entries := entries_of(inputs[0])):
        total = functools.reduce(COMBINING[op_type], entries)
        return [from_entries([total], results[0].known_shape, results[0].dtype)]
    return results


def _is_small(x: Node) -> bool:
    return is_concrete(x.shape) and math.prod(x.known_shape) <= SMALL


def _computed(x: Node) -> Node:
    return x if isinstance(x, Constant) else constant(np.asarray(ops.evaluate(x, stabilize=False)))


def _places(x: Node) -> Any:
    return np.arange(math.prod(x.known_shape)).reshape(x.known_shape)


def _entry_by_entry(build: Build, inputs: Sequence[Any], whole: Node, count: int) -> Node:
    """Only the values of the first `count` inputs are read."""

    def spread(x: Node | None) -> list[Any]:
        places = np.broadcast_to(0 if x is None else _places(x), whole.known_shape).ravel()
        return [None if x is None else ops.asarray((entries_of(x) or [])[place], x.dtype) for place in places]

    entries = []
    for scalars in zip(*map(spread, inputs[:count])):
        (entry,) = build([*scalars, *inputs[count:]]) or []
        entries.append(_computed(entry) if all(x is None or isinstance(x, Constant) for x in scalars) else entry)
    return from_entries(entries, whole.known_shape, whole.dtype)


def _moved(build: Build, inputs: Sequence[Any], count: int) -> list[Node]:
    """The op is run on the numbers of the entries of its first `count` inputs, to see where each one goes."""
    entries: list[Any] = []
    numbered = []
    for x in inputs[:count]:
        numbered.append(constant(np.asarray(_places(x) + len(entries))))
        entries += entries_of(x) or []
    moved = ops.evaluate(build([*numbered, *inputs[count:]]))
    return [from_entries([entries[i] for i in places.ravel()], places.shape, inputs[0].dtype) for places in moved]
