"""Ops as users write them, one of each kind."""

import numpy as np
import torch

import minigraph as mg
from tests.fuzz.moves import floats, move


class Doubled(mg.Op):
    """x and then x², along the first axis. As Hetu's ops do, it remembers a size from `infer_shape`."""

    def __init__(self, x):
        super().__init__(Doubled, [x])

    def infer_shape(self, input_shapes):
        self.rows, *others = input_shapes[0]
        return (2 * self.rows, *others)

    def compute(self, input_vals, output_val, stream_handle=None):
        x = input_vals[0].asnumpy()
        with np.errstate(all="ignore"):
            output_val[: self.rows], output_val[self.rows :] = x, x * x

    def gradient(self, output_grad):
        first, second = Halves(output_grad).results
        return [first + 2 * self.inputs[0] * second]


class Halves(mg.MultiOp):
    result_count = 2

    def __init__(self, x):
        super().__init__(Halves, [x])

    def infer_shape(self, input_shapes):
        rows, *others = input_shapes[0]
        return [(rows // 2, *others), (rows - rows // 2, *others)]

    def compute(self, input_vals, output_val, stream_handle=None):
        x = input_vals[0].asnumpy()
        output_val[0][...], output_val[1][...] = x[: len(x) // 2], x[len(x) // 2 :]

    def gradient(self, output_grad):
        pairs = zip(output_grad, self.results)
        return [mg.concatenate([mg.zeros_like(half) if grad is None else grad for grad, half in pairs], 0)]


class Damped(mg.Elementwise):
    kernel = "x / (1 + y * y)"

    @staticmethod
    def numpy(x, y):
        return x / (1 + y * y)

    def gradient(self, output_grad):
        y = self.inputs[1]
        return [Damped(output_grad, y), Damped(-2 * y * self * output_grad, y)]


class Centered(mg.Composite):
    """Its formula calculates with a size, which ties a plan to that size unless it is traced."""

    def expand(self, x):
        return mg.sigmoid(x) - x.sum(-1, keepdims=True) / (x.shape[-1] + 1)

    def infer_shape(self, input_shapes):
        return input_shapes[0]


class PseudoHuber(mg.losses.Loss):
    def term(self, prediction, target):
        return mg.sqrt(1 + mg.square(prediction - target))


@move(1)
def users_op(g, r):
    g.apply(Doubled, lambda x: torch.cat([x, x * x]), floats(g, g.pick(range(1, 6))))


@move(1)
def users_multi_op(g, r):
    x = floats(g, g.pick(range(1, 6)))
    halves = g.apply_all(lambda x: Halves(x).results, lambda x: x.tensor_split([len(x) // 2]), x)
    g.used.update(r.sample(halves, r.randint(0, 1)))


@move(1)
def users_elementwise(g, r):
    x = floats(g, g.pick())
    g.apply(Damped, Damped.numpy, *r.sample([x, floats(g, g.partner(x))], 2))


@move(1)
def users_composite(g, r):
    x = floats(g, g.pick(range(1, 6)))
    g.apply(Centered, lambda x: x.sigmoid() - x.sum(-1, keepdim=True) / (x.shape[-1] + 1), x)


@move(1)
def users_loss(g, r):
    x = floats(g, g.pick(range(1, 4)))
    mask = g.indices([r.choice([size, g.fixed(1)]) for size in x.sizes], g.fixed(3))

    def theirs(x, target, mask):
        return (mask * (1 + (x - target) ** 2).sqrt()).sum() / mask.expand(x.shape).sum().clamp(min=1)

    g.apply(lambda x, target, mask: PseudoHuber(x, target, mask=mask), theirs, x, g.shaped(x.sizes), mask)
