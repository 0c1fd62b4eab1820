"""Hetu's spellings of sending tokens to experts, and of gathering their answers, on one device.

Each expert has `capacity` rows of one matrix. A token makes one or more choices, and each argument that is a list has a
node for each choice: every token's expert, its row there, or its gate. A row past the capacity drops the token.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from minigraph.graph.dtypes import INT64
from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node
from minigraph.hetu.context import Ctx, on
from minigraph.hetu.formulas import shaped_like
from minigraph.ops.checks import checked_indices
from minigraph.ops.gather import embedding
from minigraph.ops.logic import where
from minigraph.ops.size import size
from minigraph.ops.updates import segment_sum
from minigraph.ops.views import reshape

Nodes = Sequence[Any]


class Choice(NamedTuple):
    rows: Node  # of the experts' matrix, for each token
    is_dropped: Node  # a column

    def sent(self, tokens: Any, count: int) -> Node:
        return segment_sum(where(self.is_dropped, 0, tokens), self.rows, count)

    def fetched(self, answers: Any) -> Node:
        return where(self.is_dropped, 0, embedding(answers, self.rows))


def _choice(experts: Any, places: Any, capacity: int, expert_count: int = 2**31 - 1) -> Choice:
    experts, places = reshape(experts, -1), reshape(places, size(experts))
    is_dropped = (places >= check_integer("capacity", capacity, 1)) | (experts < 0)
    first = checked_indices(experts, 0, check_integer("the number of experts", expert_count, 1), "expert", is_dropped)
    rows = first.astype(INT64) * capacity + checked_indices(places, 0, capacity, "location", is_dropped)
    return Choice(rows, is_dropped[:, None])


def _choices(indices: Nodes, locations: Nodes, gates: Nodes | None, capacity: int, count: int) -> list[Choice]:
    lists = [indices, locations] if gates is None else [indices, locations, gates]
    if not all(isinstance(each, (list, tuple)) and 0 < len(each) == len(indices) for each in lists):
        raise OptionError("the indices, the locations and any gates must be lists with one node for each choice")
    return [_choice(experts, places, capacity, count) for experts, places in zip(indices, locations)]


def _column(gates: Any, choice: Choice) -> Node:
    return shaped_like(gates, choice.is_dropped)


def layout_transform_op(
    input: Any, indices_s: Nodes, location_s: Nodes, capacity: int, total_experts: int, ctx: Ctx = None
) -> Node:
    """From (tokens, width) to (experts·capacity, width). A row that no token takes is 0."""
    choices = _choices(indices_s, location_s, None, capacity, total_experts)
    return on(ctx, reduce(add, [choice.sent(input, total_experts * capacity) for choice in choices]))


def reverse_layout_transform_op(
    input: Any, indices_s: Nodes, location_s: Nodes, gates: Nodes, capacity: int, num_experts: int, ctx: Ctx = None
) -> Node:
    """From (experts·capacity, width) to (tokens, width): the sum of a token's rows, each times its gate."""
    choices = _choices(indices_s, location_s, gates, capacity, num_experts)
    answers = reshape(input, (num_experts * capacity, size(input, -1)))
    return on(ctx, reduce(add, [_column(gate, x) * x.fetched(answers) for x, gate in zip(choices, gates)]))


def reverse_layout_transform_no_gate_op(
    input: Any, indices_s: Nodes, location_s: Nodes, capacity: int, num_experts: int, ctx: Ctx = None
) -> Node:
    choices = _choices(indices_s, location_s, None, capacity, num_experts)
    answers = reshape(input, (num_experts * capacity, size(input, -1)))
    return on(ctx, reduce(add, [choice.fetched(answers) for choice in choices]))


# Sending and fetching are each other's gradients.


def layout_transform_gradient_op(input: Any, indice: Any, location: Any, capacity: int, ctx: Ctx = None) -> Node:
    """For one choice."""
    return on(ctx, _choice(indice, location, capacity).fetched(input))


def reverse_layout_transform_gradient_data_op(
    input: Any, indices: Nodes, locations: Nodes, gates: Nodes, capacity: int, num_experts: int, ctx: Ctx = None
) -> Node:
    pairs = zip(_choices(indices, locations, gates, capacity, num_experts), gates)
    return on(ctx, reduce(add, [x.sent(_column(gate, x) * input, num_experts * capacity) for x, gate in pairs]))


def reverse_layout_transform_gradient_gate_op(
    combined_output: Any, expert_output: Any, indices: Any, locations: Any, capacity: int, ctx: Ctx = None
) -> Node:
    """For one choice. `combined_output` is the gradient by the result."""
    answers = _choice(indices, locations, capacity).fetched(expert_output)
    return on(ctx, shaped_like((as_node(combined_output) * answers).sum(-1), locations))


def reverse_layout_transform_no_gate_gradient_op(
    input: Any, indices: Nodes, locations: Nodes, capacity: int, num_experts: int, ctx: Ctx = None
) -> Node:
    return layout_transform_op(input, indices, locations, capacity, num_experts, ctx)
