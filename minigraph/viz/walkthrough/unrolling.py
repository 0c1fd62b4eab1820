"""Writing out loops and branches as they run on the given numbers, so that a walk can go through them."""

from collections.abc import Container, Sequence
from operator import is_not
from typing import NamedTuple

from minigraph.graph.copying import serials
from minigraph.graph.dtypes import INT32, Array
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import Origin, building
from minigraph.graph.results import Result
from minigraph.graph.traversal import topological_order
from minigraph.ops.broadcast import zeros_like
from minigraph.ops.composite import Composite
from minigraph.ops.control.branches import Cond, OneBoolean, Recompute
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.dropout import Dropout
from minigraph.ops.elementwise import Identity
from minigraph.ops.joining import stack
from minigraph.viz.pictures.labels import has_own_name, title_of
from minigraph.viz.subject import Feeds, Probe

MOST_NODES = 300  # that one loop may become. Nobody would read a longer walk.


class _StaysWhole(Exception):
    """Says why an op is taken as one step."""


class Stack(Composite):
    """A loop's rows as one array. `stack` would add a reshape for each to the walk."""

    def expand(self, *rows: Node) -> Node:
        return stack(rows)

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [output_grad[index] for index in range(len(self.inputs))]

    def forward_rule(self, tangents: list[Node | None]) -> Node:
        return Stack(*(zeros_like(x) if each is None else each for x, each in zip(self.inputs, tangents)))


class IdleDropout(Identity):
    """Dropout in inference, without the counter and the mode that would be values of the walk."""

    def __init__(self, x: Node) -> None:
        super().__init__(x)
        self.op_type, self.name = "Dropout", "dropout"


class _Place(NamedTuple):
    """Where in loops and branches a copy is."""

    scope: tuple[str, ...]
    text: str = ""
    suffix: str = ""  # for the user's names, so that h becomes h_0, h_1, ...

    def inner(self, op: Node, part: str, position: int | None = None) -> "_Place":
        text = f"{part} of {title_of(op)}" + f", in {self.text}" * bool(self.text)
        return _Place(
            (*self.scope, f"{title_of(op)}, {part}"), text, self.suffix + f"_{position}" * (position is not None)
        )


def in_order_made(nodes: Sequence[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes and all that they depend on."""
    return topological_order(sorted(topological_order(nodes, known=known), key=lambda x: x._serial), known=known)


class Unrolled:
    def __init__(self, roots: Sequence[Node], feeds: Feeds) -> None:
        self.roots, self.feeds, self.room = set(roots), feeds, 0
        self.decisions: dict[Node, str] = {}  # each condition that chose the way, with what followed from it
        self.places: dict[Node, str] = {}  # of the copies from bodies, as in "step 2 of scan"
        self.whole: dict[Node, str] = {}  # why an op was not written out
        self.copies: dict[Node, Node] = {}  # a node that no loop or branch leads to stays itself
        self._copy(roots, self.copies, None)

    def _copy(self, roots: Sequence[Node], copies: dict[Node, Node], place: _Place | None) -> list[Node]:
        opened: dict[Node, Sequence[Node]] = {}
        for node in in_order_made(roots, set(copies)):
            if isinstance(node, Result) and node.op in opened:
                copies[node] = self._result(node, opened[node.op][node.index], place)
                continue
            inputs = [copies[x] for x in node.inputs]
            if isinstance(node, OneBoolean) and inputs[0].shape == () and node not in self.roots:
                copies[node] = inputs[0]
            elif isinstance(node, Dropout):
                with building(node._origin):
                    copies[node] = IdleDropout(inputs[0])
                copies[node].name = node.name
                self._placed(copies[node], place)
            elif isinstance(node, Op) and (place or any(map(is_not, inputs, node.inputs))):
                copies[node] = self._placed(node.with_inputs(inputs), place)
            else:
                copies[node] = node
            op = copies[node]
            if isinstance(op, FunctionOp) and type(op) in (Scan, WhileLoop, Cond, Recompute):
                results = self._try_to_open(op, place)
                if results is not None:
                    opened[node] = results
        return [copies[root] for root in roots]

    def _result(self, result: Result, inner: Node, place: _Place | None) -> Node:
        """A result that the user has named or asked about stays a node of its own."""
        if not has_own_name(result) and result not in self.roots:
            return inner
        with building(result._origin):
            own = Identity(inner)
        own.name = result.name if has_own_name(result) else own.name
        return self._placed(own, place)

    def _placed(self, node: Node, place: _Place | None) -> Node:
        node._serial = next(serials)
        if place is not None:
            self._take_room()
            node._origin = node._origin._replace(scope=place.scope)
            node.name += place.suffix * has_own_name(node)
            self.places[node] = place.text
        return node

    def _take_room(self) -> None:
        self.room -= 1
        if self.room < 0:
            raise _StaysWhole(f"written out, it would be more than {MOST_NODES} values")

    def _try_to_open(self, op: FunctionOp, outer: _Place | None) -> Sequence[Node] | None:
        """The op's results, or None if it stays whole."""
        if op.forward_node is not None or not op.is_pure:
            self.whole[op] = "it is itself a derivative" if op.is_pure else "its body holds an op in Python"
            return None
        if outer is not None:
            return self._open(op, outer)
        self.room, before = MOST_NODES, dict(self.decisions)
        try:
            with building(Origin(op.scope, op._origin.location)):
                return self._open(op, _Place(op.scope))
        except _StaysWhole as reason:
            self.decisions, self.whole[op] = before, str(reason)
            return None

    def _open(self, op: FunctionOp, outer: _Place) -> Sequence[Node]:
        if isinstance(op, Scan):
            return self._scan(op, outer)
        if isinstance(op, WhileLoop):
            return self._while(op, outer)
        results, part = op.body.results, "the body"
        if isinstance(op, Cond):
            holds = self._decide(op.inputs[0], op, "takes its first branch", "takes its second branch")
            results, part = op.branches[0 if holds else 1], f"the {'first' if holds else 'second'} branch"
        return self._copy(results, dict(zip(op.body.parameters, op.inputs)), outer.inner(op, part))

    def _scan(self, op: Scan, outer: _Place) -> list[Node]:
        carry, (positions, *sequences), shared = op.split(op.inputs)
        count, steps = len(self._value(positions)), []
        if count == 0:
            raise _StaysWhole("it has no steps")
        for position in range(count)[:: -1 if op.reverse else 1]:
            place = outer.inner(op, f"step {position}", position)
            rows = [self._placed(x[position], place) for x in sequences]
            arguments = [*carry, constant(position, INT32), *rows, *shared]
            results = self._copy(op.body.results, dict(zip(op.body.parameters, arguments)), place)
            carry = results[: op.carry_count]
            steps.append(results[op.carry_count :])
            self._take_room()  # even if the body computes nothing
        columns = zip(zip(*(steps[::-1] if op.reverse else steps)), op.summed)
        return [*carry, *(sum(ys[1:], ys[0]) if is_summed else Stack(*ys) for ys, is_summed in columns)]

    def _while(self, op: WhileLoop, outer: _Place) -> Sequence[Node]:
        carry, _, shared = op.split(op.inputs)
        count = 0
        while self._decide(carry[0], op, "goes on", "stops"):
            place, count = outer.inner(op, f"step {count}", count), count + 1
            carry = self._copy(op.body.results, dict(zip(op.body.parameters, [*carry, *shared])), place)
        return carry

    def _decide(self, condition: Node, op: Node, if_true: str, otherwise: str) -> bool:
        holds = bool(self._value(condition))
        self.decisions[condition] = (
            f"{'true' if holds else 'false'}, so {title_of(op)} {if_true if holds else otherwise}"
        )
        return holds

    def _value(self, node: Node) -> Array:
        return Probe([node], stabilize=False)(self.feeds)[0]
