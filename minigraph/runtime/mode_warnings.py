"""Steps that run as they were written, but most likely not as they were meant."""

from collections.abc import Sequence

from minigraph.graph.node import Node, describe
from minigraph.graph.origin import warn
from minigraph.graph.traversal import topological_order
from minigraph.ops.normalization import batch_norms
from minigraph.ops.state import Group, Update, stateful_ops


def warn_of_mode(nodes: Sequence[Node], group: str) -> None:
    """An `assign` that only keeps a tally still puts its group in training mode."""
    order = topological_order(nodes)
    updates = [node for node in order if isinstance(node, Update)]
    if any(x.variable.trainable for x in updates) or any(isinstance(x, Group) for x in order):
        return
    if updates and all(node.forward_node is None for node in order):  # it does not accumulate gradients either
        for op in [x for x in stateful_ops(order) if not all(v._moves_in_inference for v in x.state_variables)][:1]:
            warn(
                f"{group!r} trains nothing, but {describe(updates[0])} puts it in training mode, in which "
                f"{describe(op)} moves its state. Pass inference=True to run, or inference=False if that is meant"
            )


def warn_of_freezing(nodes: Sequence[Node]) -> None:
    for group in (node for node in nodes if isinstance(node, Group)):
        for variable in [x for x in group.listed if not x.trainable][:1]:
            warn(
                f"{describe(variable)} is frozen, but {describe(group)} was given it by name, and still moves it. "
                "To stop that, make the train op again without it"
            )
        if group.trained and not any(variable.trainable for variable in group.trained):
            warn(f"{describe(group)} moves nothing, as its variables are frozen. To train them anyway, pass var_list")


def warn_of_statistics(nodes: Sequence[Node], training: bool, trained: Sequence[Node]) -> None:
    """Where it had to be guessed which calls of `batch_norm` are one layer. `trained`: the training groups' nodes."""
    norms = batch_norms(topological_order(nodes))
    own = {op.statistics: op for op in reversed(norms)}
    others = {op.statistics for op in batch_norms(trained)}
    advice = "Use one layers.BatchNorm for each layer, which may be frozen"
    for op in norms:
        statistics = op.statistics
        if training and statistics.is_guessed and own[statistics] is not op:
            return warn(f"{describe(own[statistics])} and {describe(op)} share their running statistics. {advice}")
        if not training and statistics not in others and not statistics.has_moved:
            is_twin = any(x not in own and x.is_guessed and statistics.is_guessed for x in others)
            if is_twin or any(x not in own and x.has_moved for x in statistics.kin):
                return warn(f"training moves other running statistics than those that {describe(op)} uses. {advice}")
