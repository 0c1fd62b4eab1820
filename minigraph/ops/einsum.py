"""Einstein summation, as matrix products taken from left to right."""

import math
import re
from collections import Counter
from typing import Any

from minigraph.graph.errors import OptionError, ShapeError
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Shape, broadcast, replaced, same_size
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.gather import Gather
from minigraph.ops.size import count_along
from minigraph.ops.views import transpose

Labels = list[str]  # one for each axis: a letter, or a number for an axis under the ellipsis
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Einsum(Composite):
    def __init__(self, subscripts: str, operands: tuple[Any, ...]) -> None:
        left, arrow, self.result = subscripts.replace(" ", "").partition("->")
        self.terms = left.split(",")
        letters = Counter(filter(str.isalpha, left))
        if not arrow:
            self.result = "..." + "".join(sorted(letter for letter, count in letters.items() if count == 1))
        if not all(map(_TERM.fullmatch, [*self.terms, self.result])) or len(self.terms) != len(operands):
            raise OptionError(f"{subscripts!r} are not subscripts for {len(operands)} operands")
        if any(x not in letters or self.result.count(x) > 1 for x in self.result.replace("...", "")):
            raise OptionError(f"in {subscripts!r}, each letter of the result must come once, and from an operand")
        super().__init__(*promote(*operands, keep_integers=True))

    def _labels(self, shapes: list[Shape]) -> tuple[list[Labels], Labels]:
        spare = [len(shape) - len(term.replace("...", "")) for term, shape in zip(self.terms, shapes)]
        for term, shape, count in zip(self.terms, shapes, spare):
            if count < 0 or (count > 0 and "..." not in term):
                raise ShapeError(f"{term!r} does not fit shape {shape}")
        if max(spare) > 0 and "..." not in self.result:
            raise ShapeError("the result needs an ellipsis too")

        def spelled_out(term: str, count: int) -> Labels:
            before, _, after = term.partition("...")
            return [*before, *map(str, range(-count, 0)), *after]

        return list(map(spelled_out, self.terms, spare)), spelled_out(self.result, max(spare))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        terms, result = self._labels(input_shapes)
        sizes: dict[str, Shape] = {}
        for labels, shape in zip(terms, input_shapes):
            for label, size in zip(labels, shape):
                same_size(size, shape[labels.index(label)], f"the sizes of a repeated {label!r}")
                sizes[label] = broadcast(sizes.get(label, ()), (size,))
        return tuple(sizes[label][0] for label in result)

    def expand(self, *operands: Node) -> Node:
        terms, result = self._labels([x.known_shape for x in operands])
        operands = tuple(widen(x) if x.dtype == "float16" else x for x in operands)
        x, labels = _reduced(operands[0], terms[0], set(result).union(*terms[1:]))
        for i in range(1, len(operands)):
            later = set(result).union(*terms[i + 1 :])
            x, labels = _contracted(x, labels, *_reduced(operands[i], terms[i], later | set(labels)), later)
        return transpose(x, [labels.index(label) for label in result]).astype(self.dtype)


def _reduced(x: Node, labels: Labels, needed: set[str]) -> tuple[Node, Labels]:
    """Take the diagonal of each repeated label, and sum over those that nothing else needs."""
    labels = list(labels)
    for axis in reversed(range(len(labels))):
        first = labels.index(labels[axis])
        if first != axis:
            x = Gather(x, count_along(x.known_shape[axis], first, len(labels)), axis).reshape(
                replaced(x.known_shape, axis)
            )
            del labels[axis]
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(axes) if axes else x, [label for label in labels if label in needed]


def _contracted(a: Node, of_a: Labels, b: Node, of_b: Labels, needed: set[str]) -> tuple[Node, Labels]:
    sizes = dict(zip(of_a, a.known_shape))
    sizes |= {label: size for label, size in zip(of_b, b.known_shape) if sizes.get(label, 1) == 1}
    batch = [label for label in of_a if label in of_b and label in needed]
    inner = [label for label in of_a if label in of_b and label not in needed]
    rows, columns = [x for x in of_a if x not in of_b], [x for x in of_b if x not in of_a]

    def matrices(x: Node, labels: Labels, down: Labels, across: Labels) -> Node:
        order = batch + down + across
        full = broadcast_to(transpose(x, [labels.index(label) for label in order]), [sizes[k] for k in order])
        return full.reshape([sizes[k] for k in batch] + [math.prod(sizes[k] for k in side) for side in (down, across)])

    left, right = matrices(a, of_a, rows, inner), matrices(b, of_b, inner, columns)
    labels = batch + rows + columns
    return (left @ right if inner else left * right).reshape([sizes[label] for label in labels]), labels


@numpy_function
def einsum(subscripts: str, *operands: Any) -> Node:
    if not isinstance(subscripts, str):
        raise OptionError(f"einsum's first argument must be a string, but is a {type(subscripts).__name__}")
    return Einsum(subscripts, operands)
