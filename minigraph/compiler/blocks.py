"""Working through a huge matrix product a block of rows at a time, so that it never exists whole.

The logits of a large vocabulary are the case in point. Their loss and its gradient treat each row alone, and all
that leaves is small: sums, and further products. So that region of the graph becomes the body of a loop
over blocks of rows.
"""

import math
from collections.abc import Sequence
from typing import cast

from minigraph.compiler.hoisting import running_sum
from minigraph.graph.dtypes import INT32
from minigraph.graph.function import Function, Parameter, parameter_like
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op, standing_for, users_node
from minigraph.graph.origin import building
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import at_least
from minigraph.graph.traversal import operands, rewrite, topological_order
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.checks import Check
from minigraph.ops.control.branches import Call
from minigraph.ops.control.loop import Output
from minigraph.ops.control.scan import Scan
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Reduce, Sum
from minigraph.ops.regions import Assemble, Region, Slice
from minigraph.ops.size import Iota, count_along
from minigraph.ops.views import Reshaping, View

MIN_BLOCK_ROWS = 128
MAX_MOVED = 6  # cheap ops in a row that feed the region, and move into its blocks


def split_into_blocks(outputs: Sequence[Node], block_bytes: int) -> list[Node]:
    outputs = list(outputs)
    tried: set[Node] = set()
    while True:
        order = topological_order(outputs, operands)
        product = next((x for x in order if _is_huge(x, block_bytes) and users_node(x) not in tried), None)
        if product is None:
            return outputs
        tried.add(users_node(product))
        # If the gradient needs the finished loss, as that of log(loss) does, a second round repeats the product.
        split = outputs
        for _ in range(2):
            region = _RowWork(product, topological_order(split, operands), split)
            split = rewrite(
                split, lambda node: None, region.in_blocks(_block_rows(product, block_bytes)), edges=operands
            )
            if not region.keeps_product:
                outputs = split
                break


def _is_huge(node: Node, block_bytes: int) -> bool:
    is_product = type(node) is Matmul and node.ndim == 2
    return is_product and node.known_shape[0] > 2 * _block_rows(node, block_bytes)


def _block_rows(product: Node, block_bytes: int) -> int:
    return at_least(MIN_BLOCK_ROWS, block_bytes // (product.known_shape[1] * product.dtype.itemsize) // 16 * 16)


class _RowWork:
    """A product, and all that follows from it row by row. The last axis of each member is its row."""

    def __init__(self, product: Node, order: list[Node], outputs: list[Node]) -> None:
        self.product, self.rows = product, product.known_shape[0]
        self.members = {product: None}
        self.sums: list[Node] = []  # over all rows, so each block adds its part
        leaving = list(outputs)
        afterwards: set[Node] = set()  # what must wait for every block
        for node in order:
            waits = not afterwards.isdisjoint(node.value_inputs)
            if not waits and not any(x in self.members for x in node.value_inputs):
                continue
            if not waits and self._sums_rows(node):
                self.sums.append(node)
                afterwards.add(node)
            elif not waits and self._keeps_rows(node):
                self.members[node] = None
            else:
                afterwards.add(node)
                leaving += node.value_inputs
        used = [node for node in dict.fromkeys(leaving) if node in self.members]
        # Those that are narrow are put together from the blocks' rows.
        self.joined = [node for node in used if 2 * node.known_shape[-1] <= product.known_shape[1]]
        self.keeps_product = len(self.joined) < len(used)

    def _has_rows(self, node: Node) -> bool:
        return bool(node.known_shape) and math.prod(node.known_shape[:-1]) == self.rows

    def _sums_rows(self, node: Node) -> bool:
        if type(node) is Matmul:
            return node.ndim == 2 and node.inputs[0] not in self.members
        return type(node) is Sum and math.prod(node.known_shape[:-1]) == 1

    def _keeps_rows(self, node: Node) -> bool:
        if not self._has_rows(node) or isinstance(node, Check):
            return False
        if type(node) is Matmul:  # a narrow product ends the region, or it would take in the whole backward pass
            return node.ndim == 2 and node.inputs[1] not in self.members
        inside = [x for x in node.value_inputs if x in self.members]
        if any(isinstance(x, Matmul) and x is not self.product for x in inside):
            return False
        return isinstance(node, (Elementwise, BroadcastTo, Reduce, Reshaping))

    def in_blocks(self, size: int) -> dict[Node, Node]:
        """A replacement for each node that leaves the region. The last rows go first, and start off the sums."""
        leaving = [*self.sums, *self.joined]
        count = (self.rows - 1) // size
        cut, rest = count * size, self.rows - count * size
        with building(standing_for(self.product)):
            block = _Block(self, rest)
            given = block.shared | {own: _rows(x, cut, rest) for own, x in block.by_rows.items()}
            last = Call(Function(list(given), [block.copies[x] for x in leaving]), given.values()).results

            block = _Block(self, size)
            sequences: dict[Node, Node] = {Parameter("block", (), INT32): count_along(count)}
            sequences |= {own: _rows(x, 0, cut).reshape(count, *own.known_shape) for own, x in block.by_rows.items()}
            carries = [running_sum(first, block.copies[node]) for node, first in zip(self.sums, last)]
            results = Scan(carries, sequences, block.shared, [Output(block.copies[x]) for x in self.joined]).results

        replacements = {}
        for node, most, end in zip(leaving, results, last):
            with building(standing_for(node)):
                if node in self.members:
                    sizes = (self.rows, node.known_shape[-1])
                    regions = [Region.along(sizes, 0, 0, cut), Region.along(sizes, 0, cut, rest)]
                    most = Assemble(sizes, [most.reshape(cut, sizes[1]), end], regions)
                replacements[node] = most.reshape(node.shape)
        return replacements


def _rows(x: Node, start: int, count: int) -> Node:
    return Slice(x, Region.along(x.known_shape, 0, start, count))


class _Block:
    """A region's work on `count` rows, as a body. Every copy is a matrix."""

    def __init__(self, region: _RowWork, count: int) -> None:
        self.region, self.count = region, count
        self.by_rows: dict[Node, Node] = {}  # each parameter with the matrix that it is some rows of
        self.shared: dict[Node, Node] = {}  # each parameter with the node that every block reads whole
        self.copies: dict[Node, Node] = {}
        self.stretched: dict[tuple[Node, Sizes], Node] = {}  # an operand's parameter, by the rows that it met
        for node in [*region.members, *region.sums]:
            with building(standing_for(node)):
                self.copies[node] = self._copy(cast(Op, node))

    def _copy(self, op: Op) -> Node:
        first, is_member = op.inputs[0], op in self.region.members
        if isinstance(op, Matmul) and is_member:
            return Matmul(
                self.copies[first] if first in self.copies else self._some_rows(first), self._whole(op.inputs[1])
            )
        if isinstance(op, Matmul):
            return Matmul(self._some_rows(first.T).T, self.copies[op.inputs[1]])
        if isinstance(op, Reduce):
            return type(op)(self.copies[first], [0] * (not is_member) + [1] * (op.known_shape[-1] == 1), keepdims=True)
        if isinstance(op, (Reshaping, BroadcastTo)):
            x = self.copies[first]
            return x if x.known_shape[-1] == op.known_shape[-1] else BroadcastTo(x, (self.count, op.known_shape[-1]))
        return op.with_inputs([self._operand(x, op) for x in op.inputs])

    def _operand(self, x: Node, op: Op, depth: int = 0) -> Node:
        width = x.known_shape[-1] if x.known_shape else 1
        if x in self.copies:
            return self.copies[x]
        if math.prod(x.known_shape) == width:  # the same for every row
            return (
                Iota((width,), x.dtype)
                if isinstance(x, Iota)
                else self._whole(x.reshape(width) if len(x.known_shape) > 2 else x)
            )
        if isinstance(x, Elementwise) and x.is_cheap and width > 1 and depth < MAX_MOVED:
            # Such as one-hot labels, which would be as large as the product.
            return x.with_inputs([self._operand(each, op, depth + 1) for each in x.inputs])
        if (x, op.known_shape[:-1]) not in self.stretched:
            matrix = BroadcastTo(x, (*op.known_shape[:-1], width)).reshape(self.region.rows, width)
            self.stretched[x, op.known_shape[:-1]] = self._some_rows(matrix)
        return self.stretched[x, op.known_shape[:-1]]

    def _some_rows(self, matrix: Node) -> Node:
        own = parameter_like(matrix, (self.count, matrix.known_shape[1]))
        self.by_rows[own] = matrix
        return own

    def _whole(self, x: Node) -> Node:
        """A view is taken inside the body, since an input that is not contiguous would be copied."""
        if isinstance(x, (View, BroadcastTo)):
            return x.with_inputs([self._whole(x.inputs[0])])
        if isinstance(x, Constant):
            return x
        own = next((own for own, node in self.shared.items() if node is x), None)
        if own is None:
            self.shared[own := parameter_like(x)] = x
        return own
