"""Ops that move state of their own in a training step."""

import numpy as np
import torch

import minigraph as mg
from minigraph.ops.dropout import RandomBits, counter_at
from tests.fuzz.moves import floats, move
from tests.fuzz.terms import require


@move(2)
def dropout(g, r):
    """The twin borrows our generator. It checks that each step and sample has its own mask, in derivatives too."""
    rate, first = r.choice([0.25, 0.5]), r.getrandbits(60)

    def ours(x):
        op = mg.dropout(x, rate)
        op.counter.assign(np.int64(first))
        return op

    def theirs(x):
        counter = np.array([first])
        for position in g.positions:
            counter = counter_at(counter, position)
        kept = RandomBits.numpy(np.arange(x.numel()), counter) >= rate * 2**24
        return x * torch.tensor(kept).reshape(x.shape) / (1 - rate)

    g.apply(ours, theirs, floats(g, g.pick()))


@move(2)
def batch_norm(g, r):
    x = floats(g, g.pick(range(2, 5)))
    require(len(set(x.sizes[1])) == 1)
    scale, bias = g.leaf(x.sizes[1:2], variable=True), g.shaped(x.sizes[1:2])
    require(scale.is_float)

    def theirs(x, scale, bias):  # PyTorch's own refuses a batch of one
        x = x.movedim(1, -1)
        axes = tuple(range(x.dim() - 1))
        centered = x - x.mean(axes)
        return (centered * (centered.square().mean(axes) + 1e-5).rsqrt() * scale + bias).movedim(-1, 1)

    g.apply(mg.batch_norm, theirs, x, scale, bias)
