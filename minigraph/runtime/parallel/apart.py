"""Training on shards that have no joined batch, as when each rank pads to a length of its own.

Each rank runs the graph as it is written, and a node is either sharded or the same on all ranks. Losses, batch norms,
and sums and means over the first axis are those of all ranks' samples. The objective is the mean of the ranks' outputs,
over those that have data. So each rank has a share of every gradient, and those by variables are summed at the end.
"""

import math
from collections.abc import Callable, Collection, Sequence
from copy import copy as shallow_copy
from typing import Any, cast

from minigraph.graph.dtypes import BOOL, INT64, is_float
from minigraph.graph.errors import DtypeError, GradientError, OptionError
from minigraph.graph.function import Function, FunctionOp, Parameter
from minigraph.graph.leaves import Placeholder, constant, literal
from minigraph.graph.node import Node, Op, describe, standing_for, users_node
from minigraph.graph.origin import building
from minigraph.graph.results import Result
from minigraph.graph.shapes import normal_axes
from minigraph.graph.sizes import Varying, is_multiple, now
from minigraph.graph.traversal import all_inputs, rewrite, topological_order
from minigraph.ops.arithmetic import MultiplyOrZero
from minigraph.ops.broadcast import BroadcastLike
from minigraph.ops.composite import Gradient
from minigraph.ops.control.branches import Cond
from minigraph.ops.control.loop import Loop
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.vmap import Vmap
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.dropout import RandomOp
from minigraph.ops.elementwise import Cast, Elementwise, widen
from minigraph.ops.joining import stack
from minigraph.ops.losses.base import Divisor, Loss
from minigraph.ops.markers import WholeBatch
from minigraph.ops.normalization import BatchNorm, RunningMoment
from minigraph.ops.reductions import Mean, OverAxes, Sum
from minigraph.ops.size import Size, size
from minigraph.ops.state import Assign, TrainOp
from minigraph.runtime.parallel.collectives import JoinRanks, crosses_ranks, total
from minigraph.runtime.parallel.mixing import TO_JOIN, warn_of_mixing
from minigraph.runtime.parallel.statistics import BatchStatistics


def _agree(values: Sequence[object]) -> bool:
    """Not by a set, which would tell sizes apart without a guard."""
    return all(value == values[0] for value in values)


class ShardRewriter:
    """`on_ranks[r]` maps each node of the step to its copy with the shapes of rank r's feeds."""

    def __init__(
        self,
        shards: Sequence[Node],
        unequal: Collection[Node],
        replicated: Collection[Node],
        on_ranks: Sequence[dict[Node, Node]],
        rank: int,
        warn: Callable[[str], None],
    ) -> None:
        self.shards, self.on_ranks, self.rank = shards, on_ranks, rank
        have_data = [all(sized[x].known_shape[0] for x in shards) for sized in on_ranks]
        have_data = have_data if any(have_data) else [True] * len(on_ranks)
        self.has_data, self.share = have_data[rank], have_data[rank] / sum(have_data)
        self.warn = warn if sum(have_data) > 1 else lambda message: None
        self.fullest = max(range(len(on_ranks)), key=lambda r: sum(now(on_ranks[r][x].known_shape[0]) for x in shards))
        self.is_idle = not self.has_data and not any(on_ranks[rank][x].known_shape[0] for x in shards)
        self.local: dict[Node, Node] = {}  # what the reverse sweep goes on from
        self.shared: dict[Node, Node] = {}  # what all else sees: for a variable's gradient, the sum
        self.sharded = {*shards, *unequal}  # nodes whose values differ between ranks
        self.shared_out: set[Node] = set()  # gradients of which each rank has only its share
        self.written_shares: set[Node] = set()  # the same, as nodes of the user's graph
        self.from_whole_loss: set[Node] = set()  # values made from a gradient that already has the global divisor
        self.fed: dict[Node, bool] = dict.fromkeys(replicated, False)
        self.counts: dict[Node, Node] = {}  # for an integer that counts this rank's samples: that of all ranks
        self.reduced: set[Node | None] = set()  # the user's sums and means that span the ranks
        self.from_totals: set[Node] = set()
        self.agreeing: dict[Node, set[int]] = {}  # the results of a loop or branch that are the same on all ranks
        self.statistics: dict[Node, BatchStatistics] = {}
        self.divisors: dict[tuple[object, ...], Node] = {}

    def rewrite(self, outputs: Sequence[Node]) -> list[Node]:
        self._visit(outputs)
        return [self._reported(node) for node in outputs]

    def _visit(self, outputs: Sequence[Node]) -> None:
        for node in topological_order(outputs):
            if not isinstance(node, Op):
                self.local[node] = self.shared[node] = self.on_ranks[self.rank][node]
                continue
            is_backward = node.forward_node is not None
            inputs = [(self.local if is_backward else self.shared)[x] for x in node.inputs]
            if node.forward_node in self.written_shares:
                raise GradientError(f"{describe(node)}: a gradient by a variable cannot be differentiated across ranks")
            if self._is_training_seed(node) or (is_backward and not self.shared_out.isdisjoint(node.value_inputs)):
                self.shared_out.add(node)
                self.written_shares.add(users_node(node))
            if any(x in self.from_whole_loss and not self._is_summed(x) for x in node.value_inputs):
                self.from_whole_loss.add(node)
            if any(x in self.sharded and not self._is_summed(x) for x in node.inputs):
                self.sharded.add(node)
            if not self.from_totals.isdisjoint(node.inputs):
                self.from_totals.add(node)
            by = node._gradient_by
            if by in self.from_totals and by not in self.sharded and node in self.sharded:
                self.warn(f"the gradient by {describe(by)} has only one rank's part. {TO_JOIN}")
            with building(standing_for(node)):
                copy = self._across_ranks(node, inputs)
                if self._is_training_seed(node) and node not in self.from_whole_loss and not self._is_per_sample(node):
                    copy = MultiplyOrZero(self.share, copy)
                self.local[node] = self.shared[node] = copy
                if self._is_summed(node):
                    self.shared[node] = self._total(copy)

    def _total(self, x: Node) -> Node:
        """An idle rank's part is 0, even if a mean of nothing made it NaN."""
        return total(MultiplyOrZero(not self.is_idle, x))

    def _is_fed(self, root: Node) -> bool:
        for node in topological_order([root], known=self.fed):
            self.fed[node] = isinstance(node, (Placeholder, Parameter)) or any(self.fed[x] for x in node.inputs)
        return self.fed[root]

    def _is_summed(self, node: Node) -> bool:
        """A gradient by a variable, or by anything else that no feed reaches, is summed over the ranks."""
        return node._gradient_by is not None and not self._is_fed(node._gradient_by)

    def _is_training_seed(self, node: Node) -> bool:
        """Each rank's share of such a gradient starts at its seed."""
        return not all(map(self._is_fed, node._seed_for))

    def _is_per_sample(self, node: Node) -> bool:
        """Whether a node's first axis is the batch, or at least varies with the feeds."""
        varies = any(isinstance(size, Varying) for size in self._lengths(node))
        return (varies and node in self.sharded) or self._starts_with_batch(node)

    def _starts_with_batch(self, node: Node) -> bool:
        """Or with a multiple of it. A length in time varies too, but is none."""
        if not (lengths := self._lengths(node)) or node not in self.sharded:
            return False
        for batches in map(self._lengths, self.shards):
            varying = [pair for pair in zip(lengths, batches) if isinstance(pair[1], Varying)]
            if all(is_multiple(*pair) for pair in varying) if varying else lengths == batches:
                return True
        return False

    def _lengths(self, x: Node) -> list[int]:
        return [size for copy in self._copies(x) for size in copy.known_shape[:1]]

    def _reported(self, node: Node) -> Node:
        """A number that still differs by rank is averaged. Results for each sample stay with their rank."""
        is_number = all(copy.shape in ((), (1,)) for copy in self._copies(node)) and not self._is_per_sample(node)
        if is_number and node in self.sharded and not self._is_summed(node) and not isinstance(node, TrainOp):
            with building(standing_for(node)):
                return self._averaged(self.shared[node])
        return self.shared[node]

    def _averaged(self, x: Node) -> Node:
        return total(MultiplyOrZero(self.share, widen(x))).astype(x.dtype) if is_float(x.dtype) else x

    def _across_ranks(self, node: Op, inputs: list[Node]) -> Node:
        subject = node  # the op that this node is, or is some derivative of
        while isinstance(subject, Gradient):
            subject = subject.op
        if isinstance(node, FunctionOp) and node in self.sharded:
            return self._over_samples(node, inputs) if self._walks_samples(node) else self._inside(node, inputs)
        if isinstance(node, Result) and node.index in self.agreeing.get(node.op, ()):
            self.sharded.discard(node)
        if (by_hand := self._by_hand(node, inputs)) is not None:
            return by_hand
        if isinstance(node, WholeBatch) and (node in self.sharded or not self.shared_out.isdisjoint(node.inputs)):
            self.sharded.discard(node)
            return JoinRanks(inputs[0], [sized[node].known_shape[0] for sized in self.on_ranks])
        if isinstance(node, Assign) and node in self.sharded and not node.variable._is_random_counter:
            return node.with_inputs([self._averaged_state(node, inputs[0]), inputs[1]])
        if isinstance(node, RunningMoment) and node.inputs[1] in self.sharded:
            self.sharded.discard(node)
            return self._statistics(node.inputs[1]).moved(inputs[0], node.which, node.momentum)
        if node.inputs and node.inputs[0] in self.sharded:
            if isinstance(subject, RandomOp):
                inputs[1] = stack([inputs[1], constant(self._elements_before(node.inputs[0]), INT64)])
            elif isinstance(subject, BatchNorm) and literal(inputs[5]):
                return self._batch_norm(_first_order(node, subject), subject, inputs)
        if isinstance(subject, Loss) and subject.reduction != "none":
            count = len(subject.inputs)
            if not self.sharded.isdisjoint(node.inputs[:count]):
                return self._loss(_first_order(node, subject), subject, inputs)
        return node.with_inputs(inputs)

    def _by_hand(self, node: Op, inputs: list[Node]) -> Node | None:
        """Sums, means and sizes over the batch, the gradients of those, and arithmetic on counts."""
        x, is_reduced = node.inputs[0] if node.inputs else node, node.forward_node in self.reduced
        if isinstance(node, Size) and _agree([node.count(copy.shape) for copy in self._copies(x)]):
            self.sharded.discard(node)  # unless it spans the batch, which is found below
        if isinstance(node, BroadcastLike) and is_reduced:
            self.from_whole_loss.add(node)
            is_part = x in self.shared_out or (x in self.sharded and _moves_a_mask(node))  # any rank may select it
            upstream = total(MultiplyOrZero(self.has_data, inputs[0])) if is_part else inputs[0]
            return node.with_inputs([upstream, inputs[1]])
        if isinstance(node, Elementwise) and not self.counts.keys().isdisjoint(node.inputs):
            of_all = node.with_inputs([self.counts.get(each, own) for each, own in zip(node.inputs, inputs)])
            if node.dtype.kind == "i":  # it may yet become part of a shape
                self.counts[node] = of_all
                return None
            return self._of_all_ranks(node, of_all) if isinstance(node, Cast) else None
        is_asked = type(node) in (Sum, Mean, Size) and (node.forward_node is None or is_reduced)
        if not is_asked or not self._spans_batch(node, x) or not _agree([copy.shape for copy in self._copies(node)]):
            self._warn_of_mixing(node, x)
            return None
        own = node.with_inputs(inputs)
        if not is_float(node.dtype):
            self.sharded.add(node)
            self.counts[node] = total(own)
        elif isinstance(node, OverAxes):
            self.reduced.add(users_node(node))
            whole = self._total(Sum(widen(inputs[0]), node.axes, node.keepdims))
            whole = whole / self._total(size(inputs[0], node.axes)) if isinstance(node, Mean) else whole
            return self._of_all_ranks(node, whole.astype(node.dtype))
        return own

    def _warn_of_mixing(self, node: Node, x: Node) -> None:
        if node.forward_node is None and node in self.sharded:
            fullest = self.on_ranks[self.fullest]
            batches = [fullest[shard].known_shape[0] for shard in self.shards]
            warn_of_mixing(fullest[node], self._starts_with_batch(x), batches, self.warn)

    def _of_all_ranks(self, node: Node, value: Node) -> Node:
        self.sharded.discard(node)
        self.from_totals.add(node)
        return value

    def _copies(self, x: Node) -> list[Node]:
        return [sized[x] for sized in self.on_ranks]

    def _spans_batch(self, node: Any, x: Node) -> bool:
        shapes = [copy.known_shape for copy in self._copies(x)]
        axes = normal_axes(node.axes, len(shapes[0]))
        is_full = len(axes) == len(shapes[0]) and any(math.prod(shape) > 1 for shape in shapes)
        return x in self.sharded and not self._is_summed(x) and (is_full or (0 in axes and self._starts_with_batch(x)))

    def _walks_samples(self, op: FunctionOp) -> bool:
        """Whether a loop's steps are the samples of the batch, of which each rank has its own."""
        if not isinstance(op, Scan):
            return False
        lengths = [sized[op.inputs[op.carry_count]].known_shape[0] for sized in self.on_ranks]
        for shard in self.shards:
            batches = [sized[shard].known_shape[0] for sized in self.on_ranks]
            if any(isinstance(size, Varying) for size in batches):
                if all(
                    is_multiple(length, batch) for length, batch in zip(lengths, batches) if isinstance(batch, Varying)
                ):
                    return True
            elif lengths == batches and (isinstance(op, Vmap) or not _agree(batches) or shard in op.sequences.values()):
                return True
        return False

    def _over_samples(self, op: FunctionOp, inputs: list[Node]) -> Node:
        """Nothing inside crosses ranks. Positions go on from those of the lower ranks, for the random numbers."""
        assert isinstance(op, Scan)
        self._warn_of_mixing(op, op.inputs[op.carry_count])
        inputs[op.carry_count] = inputs[op.carry_count] + self._elements_before(op.inputs[op.carry_count])
        return op.with_inputs(inputs)

    def _inside(self, op: FunctionOp, inputs: list[Node]) -> Node:
        """The body of a loop over time, or of a branch, is rewritten as it would be if it were written out."""
        body, inner = op.body, shallow_copy(self)
        inner.local, inner.shared, inner.statistics, inner.divisors = {}, {}, {}, {}
        inner.on_ranks = [dict(sized) for sized in self.on_ranks]
        for sized in inner.on_ranks:
            own = dict(zip(body.parameters, cast(FunctionOp, sized[op]).body.parameters))
            rewrite(body.results, lambda node: None, own)
            sized.update(own)

        def reached(flagged: set[Node]) -> set[Node]:
            given = {
                x for x, source in zip(body.parameters, op.inputs) if source in flagged and not self._is_summed(source)
            }
            return op.reached_from(given, all_inputs).intersection(body.parameters) if isinstance(op, Loop) else given

        inner.sharded, inner.shared_out = reached(self.sharded), reached(self.shared_out)
        inner.from_whole_loss = reached(self.from_whole_loss)
        if isinstance(op, Scan):  # positions only borrow the shape of a sequence
            inner.sharded.discard(body.parameters[op.carry_count])
        inner._visit(body.results)
        if not inner.from_whole_loss.isdisjoint(body.results):
            self.from_whole_loss.add(op)
        copies = inner.shared if op.forward_node is None else inner.local
        parameters = [inner.on_ranks[self.rank][x] for x in body.parameters]
        new = op.with_body(Function(parameters, [copies[x] for x in body.results]), inputs)

        goes_own_way = isinstance(op, (Cond, WhileLoop)) and body.parameters[0] in inner.sharded
        if isinstance(op, Scan):
            goes_own_way = any(
                cast(Scan, sized[op]).length != new.inputs[op.carry_count].known_shape[0] for sized in self.on_ranks
            )
        crossing = next(filter(crosses_ranks, topological_order(new.body.results)), None)
        if goes_own_way and crossing is not None:
            raise OptionError(
                f"{describe(crossing)} needs all ranks, but they may take different ways through {describe(op)}. "
                "Return what it takes from the body, and apply it outside"
            )
        if not goes_own_way:
            count = len(op.results)
            differing = {i % count for i, x in enumerate(body.results) if x in inner.sharded}
            carries = op.carry_count if isinstance(op, Loop) else 0
            self.agreeing[op] = (
                set(range(count)) - differing - {i for i in range(carries) if body.parameters[i] in inner.sharded}
            )
        return new

    def _averaged_state(self, node: Assign, value: Node) -> Node:
        if not is_float(value.dtype):
            raise DtypeError(f"{describe(node)} would give each rank its own integers: use a float variable")
        return self._averaged(value)

    def _elements_before(self, x: Node) -> int:
        return sum(math.prod(sized[x].known_shape) for sized in self.on_ranks[: self.rank])

    def _statistics(self, x: Node) -> BatchStatistics:
        if x not in self.statistics:
            elements = sum(math.prod(sized[x].known_shape) for sized in self.on_ranks)
            self.statistics[x] = BatchStatistics(self.shared[x], elements // self.shared[x].known_shape[1])
        return self.statistics[x]

    def _batch_norm(self, node: Op, op: BatchNorm, inputs: list[Node]) -> Node:
        statistics = self._statistics(node.inputs[0])
        if isinstance(node, Gradient):
            return statistics.gradient(op, node.index, inputs[1], inputs[2], inputs[-1])
        return statistics.normalized(op, inputs[1], inputs[2])

    def _loss(self, node: Op, loss: Loss, inputs: list[Node]) -> Node:
        own = loss.with_inputs(inputs[: len(loss.inputs)])
        summed = own.with_inputs(own.inputs)
        summed.reduction = "sum"
        if not isinstance(node, Gradient):
            self.sharded.discard(node)
            return self._divided(self._total(summed), own, node)
        if loss.roles[node.index] in ("weight", "divisor"):
            raise GradientError(f"{describe(node)}: a loss's {loss.roles[node.index]} has no gradient across ranks")
        self.from_whole_loss.add(node)
        upstream = inputs[-1]
        if node.inputs[-1] in self.shared_out:  # this rank's terms are part of every rank's output
            upstream = total(MultiplyOrZero(self.has_data, upstream))
        return Gradient(summed, node.index, self._divided(upstream, own, node))

    def _divided(self, x: Node, loss: Loss, node: Op) -> Node:
        if loss.reduction == "sum":
            return x
        given = dict(zip(loss.roles, node.inputs))
        key = (users_node(loss), *given.values())
        if key not in self.divisors:
            count = given.get("divisor", given.get("num_positives"))  # the second is each rank's own, if it is given
            is_whole = count not in self.sharded and ("divisor" in given or count in self.from_totals)
            self.divisors[key] = Divisor(loss) if is_whole else self._total(Divisor(loss))
        return loss._over(x, self.divisors[key])


def _moves_a_mask(node: Node) -> bool:
    """Whether a gradient rule was given the flags of the elements that count, and no gradient."""
    rule_of = node.forward_node
    while node.forward_node is rule_of and node.inputs and node.dtype != BOOL:
        node = node.inputs[0]
    return bool(node.dtype == BOOL)


def _first_order(node: Op, subject: Op) -> Op:
    if isinstance(node, Gradient) and node.op is not subject:
        raise GradientError(f"{describe(node)}: second derivatives of {subject.name} cannot be taken across ranks")
    return node
