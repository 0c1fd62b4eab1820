"""Turning the graph for one sample into one for a batch, op by op. Composites are spelled out beforehand."""

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.graph.errors import ShapeError
from minigraph.graph.node import Node, Op, describe, is_pure, standing_for
from minigraph.graph.operators import registered
from minigraph.graph.origin import building
from minigraph.graph.results import MultiOp, Result, results_of
from minigraph.graph.traversal import operands, topological_order
from minigraph.ops.arithmetic import Add
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.elementwise import widen
from minigraph.ops.regions import Assemble


class Batch:
    """`samples` and `shared` give each parameter's value: with the samples along a first axis, or one for all."""

    def __init__(
        self, outputs: Sequence[Node], samples: Mapping[Node, Node], shared: Mapping[Node, Node], count: int
    ) -> None:
        self.count, self.batched = count, set(samples)
        self.copies = {**samples, **shared}
        for node in topological_order(outputs, operands, self.copies):
            if isinstance(node, Op) and not isinstance(node, Result):
                with building(standing_for(node)):
                    self._add(node)

    def _add(self, op: Op) -> None:
        inputs, batched = [self.copy(x) for x in op.value_inputs], [x in self.batched for x in op.value_inputs]
        if not any(batched):
            self.copies.update(zip(results_of(op), results_of(_on_values(op, inputs))))
            return
        found: Any = op.batch_rule(inputs, batched)
        nodes = _one_by_one(op, inputs, batched) if found is None else found if isinstance(op, MultiOp) else [found]
        for result, node in zip(results_of(op), nodes):
            if node.shape != (wanted := (self.count, *result.known_shape)):
                raise ShapeError(f"the batch_rule of {describe(op)} must give shape {wanted}, but gave {node.shape}")
            self.copies[result] = node
            self.batched.add(result)

    def copy(self, node: Node) -> Node:
        """The node's counterpart, which has a first axis of samples only if it is among `batched`."""
        return self.copies.get(node, node)

    def of(self, node: Node) -> Node:
        """The node's value for each sample."""
        return (
            self.copy(node) if node in self.batched else BroadcastTo(self.copy(node), (self.count, *node.known_shape))
        )

    def total(self, output: Node) -> Node:
        """The node's sum over the samples. The sum moves in through linear ops, in the hope of meeting a product."""
        totals: dict[Node, Node] = {}
        for node in topological_order([output], linear_parts):
            with building(standing_for(node)):
                total: Node | None = None
                if linear_parts(node):
                    total = _on_values(node, [totals[x] for x in node.value_inputs])  # type: ignore[arg-type]
                elif is_pure(node) and node.value_inputs and self.batched.issuperset(node.value_inputs):
                    total = node.total_rule([self.copy(x) for x in node.value_inputs])
                totals[node] = widen(self.of(node)).sum(0).astype(node.dtype) if total is None else total
        return totals[output]


def linear_parts(node: Node) -> list[Node]:
    """The operands of a sum or of a mere rearrangement, through which a sum over samples may pass."""
    rearranges = is_pure(node) and node.is_cheap and node.linear_inputs == (0,)
    pads = isinstance(node, Assemble) and len(node.inputs) == 1 and not node.fill  # as the gradient of a slice does
    return node.value_inputs if rearranges or pads or type(node) is Add else []


def _on_values(op: Op, values: Sequence[Node]) -> Op:
    """The inputs that only lend their shapes stay those of one sample."""
    return op.with_inputs([*values, *op.inputs[len(values) :]])


def _one_by_one(op: Op, inputs: list[Node], batched: list[bool]) -> Any:
    def step(carry: None, sample: list[Node | None]) -> tuple[None, list[Node]]:
        return None, results_of(_on_values(op, [x if own is None else own for x, own in zip(inputs, sample)]))

    return registered("scan")(step, None, [x if is_batch else None for x, is_batch in zip(inputs, batched)])[1]
