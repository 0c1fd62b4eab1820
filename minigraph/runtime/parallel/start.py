"""Bringing all ranks to the same graph and the same state."""

from collections.abc import Sequence

from minigraph.gpu.device import driver
from minigraph.graph.device import Device
from minigraph.graph.errors import OptionError
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import Constant, Placeholder
from minigraph.graph.node import Node, describe, settings_of
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Variable
from minigraph.native.library import share_cores
from minigraph.runtime.cursors import Batches
from minigraph.runtime.parallel.ranks import Ranks


def own_device(ctx: Device, ranks: Ranks) -> Device:
    """The ranks of one host divide its cores, and take its GPUs in turn if each of them asked for gpu(0)."""
    share_cores(ranks.sharing_cores)
    if ctx != Device("gpu", 0):
        return ctx
    return Device("gpu", ranks.local_rank % max(1, driver().Device.count()))


def check_same_graph(ranks: Ranks, order: Sequence[Node]) -> None:
    numbers = {node: number for number, node in enumerate(order)}
    outlines = ranks.meet("compare graphs", [_outline(node, numbers) for node in order])
    for rank, theirs in enumerate(outlines):
        if theirs != outlines[0]:
            pairs = enumerate(zip([*outlines[0], "nothing more"], [*theirs, "nothing more"]))
            at, (first, other) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
            where = describe(order[min(at, len(order) - 1)])
            ranks.all_know = OptionError(
                f"the ranks built different graphs. At {where}, rank 0 has {first}, but rank {rank} has {other}"
            )
            raise ranks.all_know


def _outline(node: Node, numbers: dict[Node, int]) -> str:
    """What must be equal on all ranks. The size of a shard, and constants such as a count of positives, may differ."""
    details: object = ""
    if isinstance(node, Variable):
        details = node.full_name, node.shape
    elif isinstance(node, Placeholder):
        details = node.full_name, node.shape and node.shape[1:]
    else:
        details = {name: x for name, x in settings_of(node).items() if isinstance(x, (float, str))} or ""
    if isinstance(node, FunctionOp):
        inside = {x: number for number, x in enumerate(topological_order(node.body.results))}
        details = [_outline(x, inside) for x in inside]
    kind = "constant" if isinstance(node, Constant) else type(node).__name__
    return f"{kind} {node.dtype} {details} of nodes {[numbers[x] for x in node.inputs]}"


def broadcast_state(ranks: Ranks, order: Sequence[Node]) -> None:
    """Rank 0's variables, and its loaders' shuffles and positions."""
    cursors = [cursor for node in order if isinstance(node, Batches) for cursor in node._cursors.values()]
    states = ranks.meet("share rank 0's state", [cursor.state_dict() for cursor in cursors])
    for cursor, state in zip(cursors, states[0]):
        cursor.load_dict(state)
    for node in order:
        if isinstance(node, Variable):
            ranks.broadcast(node._write())
