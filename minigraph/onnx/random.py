"""Translations of the random ops, which draw anew at each run of the file.

A draw is a function of its counter, and a backward pass may compute it again. ONNX's random operators cannot repeat
themselves. Nor are two of them independent: onnxruntime seeds them alike, and their first numbers nearly agree. So one
serves only as a file's only draw. Otherwise the counters are drawn, and minigraph's own generator does the rest.
"""

from collections.abc import Sequence

from minigraph.graph.dtypes import FLOAT64, INT64, Dtype, float_limits
from minigraph.graph.function import parameter_like
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op, PureOp, standing_for
from minigraph.graph.origin import building
from minigraph.graph.shapes import Shape
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.graph.variable import Variable
from minigraph.onnx.bits import shifted
from minigraph.onnx.nodes import Onnx, translates
from minigraph.ops.arithmetic import clip
from minigraph.ops.dropout import RandomBits
from minigraph.ops.elementwise import widen
from minigraph.ops.random import Draw, Gumbel, Normal, RandomInteger, Uniform
from minigraph.ops.size import Iota
from minigraph.ops.transcendental import log, log1p
from minigraph.ops.updates import Places

LOW_BITS = 2**32 - 1


class DrawnCounter(PureOp):
    def __init__(self, has_only_draw: bool) -> None:
        super().__init__()
        self.has_only_draw = has_only_draw

    def infer_dtype(self, input_dtypes: list[Dtype]) -> Dtype:
        return INT64

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return ()


def drawn_counters(outputs: Sequence[Node]) -> dict[Node, Node]:
    """What takes the place of each counter. As a weight, it would give the same draw at every run."""
    reads = [(op, x) for op in topological_order(outputs) for x in op.inputs if _is_counter(x)]
    counters: dict[Node, Node] = {}
    for op, x in reads:
        with building(standing_for(x)):
            counters[x] = DrawnCounter(isinstance(op, Draw) and len(reads) == 1)
    return counters


def _is_counter(x: Node) -> bool:
    return isinstance(x, Variable) and x._is_random_counter and x._moves_in_inference


@translates(DrawnCounter)
def _drawn_counter(op: Op) -> Node:
    return Onnx("RandomUniformLike", constant(0, FLOAT64), high=2.0**53).astype(INT64)


@translates(Uniform, Normal, Gumbel, RandomInteger)
def _draw(op: Draw, like: Node, counter: Node) -> Node:
    if isinstance(op, RandomInteger) or not (isinstance(counter, DrawnCounter) and counter.has_only_draw):
        one_element, places = op.expand(parameter_like(like, ()), counter), Places(like)
        return rewrite([one_element], lambda x: places if isinstance(x, Iota) else None, {counter: counter})[0]
    if isinstance(op, Normal):
        return Onnx("RandomNormalLike", widen(like)).astype(op.dtype)
    limits = float_limits(widen(like).dtype)
    inside = clip(Onnx("RandomUniformLike", widen(like)), float(limits.epsneg), 1 - float(limits.epsneg))
    return (-log(-log1p(-inside)) if isinstance(op, Gumbel) else inside).astype(op.dtype)


def _without_low(bits: Node, count: int) -> Node:
    return shifted(bits, constant(count, INT64), "RIGHT")


def _mixed(bits: Node) -> Node:
    bits = bits & LOW_BITS
    for count, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35)]:
        bits = (bits ^ _without_low(bits, count)) * factor & LOW_BITS
    return bits ^ _without_low(bits, 16)


@translates(RandomBits)
def _random_bits(op: Op, position: Node, counter: Node) -> Node:
    high = _without_low(counter, 32)
    key = _mixed(counter ^ _mixed(high))
    bits = _mixed(position ^ key) + _mixed(key + high)
    return _without_low(_mixed(bits + _without_low(position, 32)), 8).astype(op.dtype)
