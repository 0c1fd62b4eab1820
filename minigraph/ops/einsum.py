"""Einstein summation, as matrix products taken from left to right."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from minigraph.graph.dtypes import is_narrow
from minigraph.graph.errors import OptionError, ShapeError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.graph.shapes import Axes, Shape, as_axes, broadcast, normal_axes, replaced, same_size
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.composite import Composite
from minigraph.ops.elementwise import promote, widen
from minigraph.ops.gather import Gather
from minigraph.ops.size import count_along
from minigraph.ops.views import moveaxis, transpose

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
        operands = tuple(widen(x) if is_narrow(x.dtype) else x for x in operands)
        x, labels = _reduced(operands[0], terms[0], set(result).union(*terms[1:]))
        for i in range(1, len(operands)):
            later = set(result).union(*terms[i + 1 :])
            x, labels = _contracted(x, labels, *_reduced(operands[i], terms[i], later | set(labels)), later)
        return transpose(x, [labels.index(label) for label in result]).astype(self.dtype)


class Tensordot(Einsum):
    """Sums over pairs of axes. Its subscripts follow from the ranks."""

    def __init__(self, a: Any, b: Any, of_a: tuple[int, ...], of_b: tuple[int, ...]) -> None:
        if len(of_a) != len(of_b):
            raise OptionError(f"tensordot needs as many axes of one operand as of the other, but got {of_a} and {of_b}")
        Composite.__init__(self, *promote(a, b, keep_integers=True))
        self.of_a, self.of_b = of_a, of_b

    def _labels(self, shapes: list[Shape]) -> tuple[list[Labels], Labels]:
        a, b = ([f"{name}{axis}" for axis in range(len(shape))] for name, shape in zip("ab", shapes))
        summed = [a[axis] for axis in normal_axes(self.of_a, len(a))]
        normal_axes(self.of_b, len(b))
        for i, j in zip(self.of_a, self.of_b):
            same_size(shapes[0][i], shapes[1][j], "the sizes that are summed over")
            b[j] = a[i]
        return [a, b], [label for label in a + b if label not in summed]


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


@numpy_function
def tensordot(x1: Any, x2: Any, axes: int | Sequence[Axes] = 2) -> Node:
    if not isinstance(axes, Sequence):
        axes = range(-check_integer("axes", axes, 0), 0), range(axes)
    if len(axes) != 2:
        raise OptionError(f"axes must be a count, or the axes of each of two operands, but got {axes!r}")
    return Tensordot(x1, x2, as_axes(axes[0]) or (), as_axes(axes[1]) or ())


@numpy_function
def vecdot(x1: Any, x2: Any, axis: int = -1) -> Node:
    a, b = (moveaxis(x, axis, -1) for x in promote(x1, x2, keep_integers=True))
    return (a[..., None, :] @ b[..., None])[..., 0, 0]


@numpy_function
def outer(x1: Any, x2: Any) -> Node:
    a, b = promote(x1, x2, keep_integers=True)
    return a.reshape(-1, 1) * b.reshape(1, -1)


@numpy_function
def dot(x1: Any, x2: Any) -> Node:
    ranks = as_node(x1).ndim, as_node(x2).ndim
    if None in ranks:
        raise ShapeError("what dot does depends on the ranks: declare the placeholders' shapes, or use matmul")
    return tensordot(x1, x2, 0 if 0 in ranks else (-1, 0 if ranks[1] == 1 else -2))
