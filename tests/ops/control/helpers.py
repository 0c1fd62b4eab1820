"""Loops and maps written out in Python, which is what the ops must agree with."""

import numpy as np
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph.graph.trees import leaves, leaves_like, map_tree, with_leaves


def stacked(trees):
    return with_leaves(trees[0], map(mg.stack, zip(*map(leaves, trees))))


def unrolled(step, init, xs=None, length=None, reverse=False):
    count = leaves(xs)[0].shape[0] if length is None else length
    carry, ys = init, {}
    for t in range(count)[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, map_tree(lambda x, t=t: x[t], xs))
    return with_leaves(init, leaves_like(carry, init)), stacked([ys[t] for t in range(count)])


def one_by_one(fn):
    return lambda *xs: stacked([fn(*(x[i] for x in xs)) for i in range(xs[0].shape[0])])


def double(random, *shape):
    return mg.Variable("v", 0.5 * random.normal(size=shape), dtype="float64")


def derivatives(tree, wrt, order=2):
    """The values, gradients of each order, and the tangent of the values and of the first gradients."""
    found = level = leaves(tree)
    for number in range(order):
        total = sum(mg.sin(x).sum() for x in level)
        level = mg.gradients(total, wrt, unconnected="zero")
        found = [*found, *level]
        if number < 2:
            found.append(mg.jvp(total, wrt, [mg.cos(x) for x in wrt], unconnected="zero"))
    return found


def assert_same(executor, nodes, expected, feeds=None, rtol=1e-9):
    assert len(nodes) == len(expected)
    for got, wanted in zip(executor(nodes).run(feed_dict=feeds), mg.evaluate(expected, feeds)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(np.asarray(got), wanted, rtol=rtol, atol=rtol * 1e-3)


def values(runner, feeds=None, **options):
    return [None if x is None else np.asarray(x).tolist() for x in runner.run(feed_dict=feeds, **options)]


class Square(mg.Op):
    """In Hetu's manner: its gradient is an op that reads what it saved, and that has no gradient itself."""

    def __init__(self, x):
        super().__init__(Square, [x])
        self.calls = 0

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        self.calls, self.slope = self.calls + 1, 2 * input_vals[0].asnumpy()
        output_val[:] = input_vals[0].asnumpy() ** 2

    def gradient(self, output_grad):
        return [SquareGradient(output_grad, self)]


class SquareGradient(mg.Op):
    def __init__(self, output_grad, forward_node):
        super().__init__(SquareGradient, [output_grad])
        self.forward_node = forward_node

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = input_vals[0].asnumpy() * self.forward_node.slope
