"""Working through a huge matrix product a block of rows at a time, so that it never exists whole.

The logits of a large vocabulary are the case in point. Their loss and its gradient treat each row alone, and all
that leaves is small: sums, and further products. So that region of the graph is repeated for each block of rows.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import cast

from minigraph.graph.node import Node, Op, standing_for, users_node
from minigraph.graph.origin import building, current_origin
from minigraph.graph.sizes import at_least, ceil_divide
from minigraph.graph.traversal import operands, rewrite, topological_order
from minigraph.ops.arithmetic import Add
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.checks import Check
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.matmul import AddProduct, Matmul
from minigraph.ops.reductions import Reduce, Sum
from minigraph.ops.regions import Assemble, Region, Slice
from minigraph.ops.size import Iota
from minigraph.ops.views import Reshaping

BLOCK_BYTES = 48 * 2**20  # smaller blocks would read the weights too often
MIN_BLOCK_ROWS = 128
MAX_MOVED = 6  # cheap ops in a row that feed the region, and move into its blocks


def split_into_blocks(outputs: Sequence[Node]) -> list[Node]:
    outputs = list(outputs)
    tried: set[Node] = set()
    while True:
        order = topological_order(outputs, operands)
        product = next((x for x in order if _is_huge(x) and users_node(x) not in tried), None)
        if product is None:
            return outputs
        tried.add(users_node(product))
        # If the gradient needs the finished loss, as that of log(loss) does, a second round repeats the product.
        split = outputs
        for _ in range(2):
            region = _RowWork(product, topological_order(split, operands), split)
            split = rewrite(split, lambda node: None, region.in_blocks(), edges=operands)
            if not region.keeps_product:
                outputs = split
                break


def _is_huge(node: Node) -> bool:
    is_product = type(node) is Matmul and node.ndim == 2 and node._origin.turn is None
    return is_product and node.known_shape[0] > 2 * _block_rows(node)


def _block_rows(product: Node) -> int:
    return at_least(MIN_BLOCK_ROWS, BLOCK_BYTES // (product.known_shape[1] * product.dtype.itemsize) // 16 * 16)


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
        self.joined = [
            node for node in used if 2 * node.known_shape[-1] <= product.known_shape[1]
        ]  # from the blocks' rows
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

    def in_blocks(self) -> dict[Node, Node]:
        """A replacement for each node that leaves the region."""
        size = _block_rows(self.product)
        last_serial = max(users_node(node)._serial for node in [*self.members, *self.sums])
        starts = [block * size for block in range(ceil_divide(self.rows, size))]
        counts = [*[size] * (len(starts) - 1), self.rows - starts[-1]]
        parts: dict[Node, list[Node]] = {node: [] for node in [*self.joined, *self.sums]}
        for block, (start, count) in enumerate(zip(starts, counts)):
            copies: dict[Node, Node] = {}
            for node in [*self.members, *self.sums]:
                with building(standing_for(node)._replace(turn=(last_serial, block))):
                    copies[node] = self._in_block(cast(Op, node), copies, start, count, parts.get(node, []))
                parts.get(node, []).append(copies[node])

        replacements = {}
        for node, pieces in parts.items():
            with building(standing_for(node)):
                if node in self.members:
                    sizes = (self.rows, node.known_shape[-1])
                    whole: Node = Assemble(sizes, pieces, [Region.along(sizes, 0, *at) for at in zip(starts, counts)])
                else:
                    whole = pieces[-1] if isinstance(node, Matmul) else reduce(Add, pieces)
                replacements[node] = whole.reshape(node.shape)
        return replacements

    def _in_block(self, op: Op, copies: dict[Node, Node], start: int, count: int, earlier: list[Node]) -> Node:
        """`op` on one block. Every copy is a matrix."""

        def block_of(x: Node, axis: int = 0) -> Node:
            return copies[x] if x in copies else Slice(x, Region.along(x.known_shape, axis, start, count))

        def as_rows(x: Node, depth: int) -> Node:
            width = x.known_shape[-1] if x.known_shape else 1
            if x in copies:
                return copies[x]
            if math.prod(x.known_shape) == width:  # the same for every row
                return (
                    x
                    if len(x.known_shape) < 3
                    else Iota((width,), x.dtype)
                    if isinstance(x, Iota)
                    else x.reshape(width)
                )
            if isinstance(x, Elementwise) and x.is_cheap and width > 1 and depth < MAX_MOVED:
                return moved(x, depth + 1)  # such as one-hot labels, which would be as large as the product
            return block_of(BroadcastTo(x, (*op.known_shape[:-1], width)).reshape(self.rows, width))

        def moved(elementwise: Op, depth: int = 0) -> Node:
            copy = elementwise.with_inputs([as_rows(x, depth) for x in elementwise.inputs])
            copy._origin = current_origin()
            return copy

        if isinstance(op, Matmul) and op in self.members:
            return Matmul(block_of(op.inputs[0]), op.inputs[1])
        if isinstance(op, Matmul):
            factors = block_of(op.inputs[0], 1), copies[op.inputs[1]]
            return AddProduct(*factors, earlier[-1]) if earlier else Matmul(*factors)
        if isinstance(op, Reduce):
            axes = [0] * (op not in self.members) + [1] * (op.known_shape[-1] == 1)
            return type(op)(copies[op.inputs[0]], axes, keepdims=True)
        if isinstance(op, (Reshaping, BroadcastTo)):
            x = copies[op.inputs[0]]
            return x if x.known_shape[-1] == op.known_shape[-1] else BroadcastTo(x, (count, op.known_shape[-1]))
        return moved(op)
