"""Batch normalization by the statistics of the joined batch."""

from minigraph.graph.dtypes import FLOAT64
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.ops.arithmetic import maximum, square
from minigraph.ops.composite import Gradient
from minigraph.ops.elementwise import widen
from minigraph.ops.logic import where
from minigraph.ops.normalization import BatchNorm, batch_axes, by_channel
from minigraph.runtime.parallel.collectives import SumOverRanks


class BatchStatistics:
    """Given the whole batch's mean and variance, a rank can normalize its shard as it would in inference."""

    def __init__(self, x: Node, count: int) -> None:
        self.x, self.count = x, constant(count, widen(x).dtype)
        wide, dtype = x.astype(FLOAT64), self.count.dtype  # so that a constant channel has its own value as its mean
        self.mean = self._mean_of_sums(wide.sum(batch_axes(x))).astype(dtype)
        self.variance = self._mean_of_sums(square(wide - by_channel(self.mean, x)).sum(batch_axes(x))).astype(dtype)

    def _mean_of_sums(self, sums: Node) -> Node:
        return SumOverRanks(widen(sums)) / maximum(self.count, 1)

    def normalized(self, op: BatchNorm, scale: Node, bias: Node) -> BatchNorm:
        return op.with_inputs([self.x, scale, bias, self.mean, self.variance, constant(False)])

    def gradient(self, op: BatchNorm, index: int, scale: Node, bias: Node, output_grad: Node) -> Node:
        fixed = self.normalized(op, scale, bias)
        if index == 0:
            # The mean and the variance take back mean(g) + x̂·mean(g·x̂), which has the form of a normalization.
            by_scale, by_bias = (self._mean_of_sums(Gradient(fixed, i, output_grad)) for i in (1, 2))
            output_grad = output_grad - self.normalized(op, by_scale, by_bias)
        return Gradient(fixed, index, output_grad)

    def moved(self, old: Node, which: int, momentum: float) -> Node:
        """The running mean (0) or unbiased variance (1) after this batch."""
        new = self.variance * (self.count / maximum(self.count - 1, 1)) if which else self.mean
        return where(self.count > 0, old + momentum * (new.astype(old.dtype) - old), old)
