"""Formulas that overflow or round to 0 as they are written, and the equal ones that do not."""

from typing import Any

import numpy as np

from minigraph.graph.leaves import literal
from minigraph.graph.node import Node, Op
from minigraph.ops.activations import Sigmoid, softplus
from minigraph.ops.arithmetic import Add, Negative, Subtract
from minigraph.ops.elementwise import Cast
from minigraph.ops.gather import Take, TakeAlongAxis
from minigraph.ops.indexing import Index
from minigraph.ops.joining import Section
from minigraph.ops.losses.binary import BinaryCrossEntropy, BinaryCrossEntropyWithLogits
from minigraph.ops.losses.hetu import LogProbability
from minigraph.ops.softmax import Softmax, log_softmax
from minigraph.ops.transcendental import Exp, Log, Log1p
from minigraph.ops.views import Reshaping, Transpose


def stable_form(node: Node) -> Node | None:
    """The same value as `node`, built from deeper nodes, if it matches one of the known patterns."""
    if type(node) in (Log, LogProbability):
        return _stable_log(node.inputs[0])
    if type(node) is Log1p:
        x = node.inputs[0]
        return _log_one_minus(x.inputs[0]) if type(x) is Negative else _log_one_plus(x)
    if type(node) is BinaryCrossEntropy and (logits := _logits_of(node.inputs[0])) is not None:
        given = dict(zip(node.roles, node.inputs))
        options: dict[str, Any] = {
            "mask": given.get("mask"),
            "divisor": given.get("divisor", node.divisor),
            "tag": node.tag,
        }
        return BinaryCrossEntropyWithLogits(logits, given["target"], reduction=node.reduction, **options)
    return None


def _stable_log(x: Node) -> Node | None:
    source, moves = _before_moves(x)
    if type(source) is Softmax:
        return _moved(log_softmax(source.inputs[0], source.axis), moves)
    if (logits := _logits_of(x)) is not None:
        return -softplus(-logits)
    if type(x) is Subtract and _is_one(x.inputs[0]):
        return _log_one_minus(x.inputs[1])
    if type(x) is Add:
        a, b = x.inputs
        return _log_one_plus(b) if _is_one(a) else _log_one_plus(a) if _is_one(b) else None
    return None


def _log_one_plus(x: Node) -> Node | None:
    return softplus(x.inputs[0]) if type(x) is Exp else None


def _log_one_minus(x: Node) -> Node | None:
    logits = _logits_of(x)
    return None if logits is None else -softplus(logits)


def _logits_of(x: Node) -> Node | None:
    source, moves = _before_moves(x)
    return _moved(source.inputs[0], moves) if type(source) is Sigmoid else None


def _before_moves(x: Node) -> tuple[Node, list[Op]]:
    """Look through ops that only pick, rearrange or widen elements, as in log(softmax(z)[:, 0])."""
    moves: list[Op] = []
    while isinstance(x, (Reshaping, Transpose, Index, Section, Take, TakeAlongAxis, Cast)):
        if isinstance(x, Cast) and not np.can_cast(x.inputs[0].dtype, x.dtype):
            break
        moves.append(x)
        x = x.inputs[0]
    return x, moves


def _moved(x: Node, moves: list[Op]) -> Node:
    for move in reversed(moves):
        x = move.with_inputs([x, *move.inputs[1:]])
    return x


def _is_one(node: Node) -> bool:
    return node.shape == () and literal(node.inputs[0] if isinstance(node, Cast) else node) == 1
