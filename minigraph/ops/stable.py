"""Formulas that overflow or round to 0 as they are written, and the equal ones that do not."""

from minigraph.graph.leaves import literal
from minigraph.graph.node import Node
from minigraph.ops.activations import Sigmoid, softplus
from minigraph.ops.arithmetic import Add, Negative, Subtract
from minigraph.ops.losses.binary import BinaryCrossEntropy, BinaryCrossEntropyWithLogits
from minigraph.ops.losses.hetu import LogProbability
from minigraph.ops.softmax import Softmax, log_softmax
from minigraph.ops.transcendental import Exp, Log, Log1p


def stable_form(node: Node) -> Node | None:
    """The same value as `node`, built from deeper nodes, if it matches one of the known patterns."""
    if type(node) in (Log, LogProbability):
        return _stable_log(node.inputs[0])
    if type(node) is Log1p:
        x = node.inputs[0]
        return _log_one_minus(x.inputs[0]) if type(x) is Negative else _log_one_plus(x)
    if type(node) is BinaryCrossEntropy and type(node.inputs[0]) is Sigmoid:
        given = dict(zip(node.roles, node.inputs))
        inputs = {"prediction": node.inputs[0].inputs[0], "target": given["target"]}
        divisor = given.get("divisor", node.divisor)
        return BinaryCrossEntropyWithLogits(inputs, given.get("mask"), node.reduction, divisor, node.tag)
    return None


def _stable_log(x: Node) -> Node | None:
    if type(x) is Softmax:
        return log_softmax(x.inputs[0], x.axis)
    if type(x) is Sigmoid:
        return -softplus(-x.inputs[0])
    if type(x) is Subtract and _is_one(x.inputs[0]):
        return _log_one_minus(x.inputs[1])
    if type(x) is Add:
        a, b = x.inputs
        return _log_one_plus(b) if _is_one(a) else _log_one_plus(a) if _is_one(b) else None
    return None


def _log_one_plus(x: Node) -> Node | None:
    return softplus(x.inputs[0]) if type(x) is Exp else None


def _log_one_minus(x: Node) -> Node | None:
    return -softplus(x.inputs[0]) if type(x) is Sigmoid else None


def _is_one(node: Node) -> bool:
    return node.shape == () and literal(node) == 1
