"""Moves for the Array API, updates, sorting, the convolution family and linear algebra."""

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F

import minigraph as mg
from tests.fuzz.moves import floats, move
from tests.fuzz.network_moves import images
from tests.fuzz.terms import require


@move(1)
def curve(g, r):
    x = floats(g, g.pick())
    if r.random() < 0.5:
        g.apply(*r.choice([(mg.atan, torch.atan), (mg.asinh, torch.asinh), (mg.elu, F.elu), (mg.silu, F.silu)]), x)
    else:
        name = r.choice(["atan2", "hypot", "logaddexp"])
        ours, theirs = getattr(mg, name), getattr(torch, name)
        g.apply(lambda x, y: ours(x, 1 + y * y), lambda x, y: theirs(x, 1 + y * y), x, floats(g, g.partner(x)))


@move(2)
def rearrange(g, r):
    x = g.pick(range(1, 5))
    axis, k = r.randrange(x.rank), r.randint(-3, 3)
    counts = [abs(k) if i == axis else 1 for i in range(x.rank)]
    pairs = [
        (lambda x: mg.flip(x, axis), lambda x: x.flip(axis)),
        (lambda x: mg.roll(x, k, axis), lambda x: x.roll(k, axis)),
        (lambda x: mg.repeat(x, abs(k), axis), lambda x: x.repeat_interleave(abs(k), axis)),
        (lambda x: mg.tile(x, counts), lambda x: x.tile(counts)),
        (lambda x: mg.tril(x, k), lambda x: x.tril(k)),
        (lambda x: mg.diagonal(x, k), lambda x: x.diagonal(k)),
        (lambda x: mg.diff(x * 1.0, axis=axis), lambda x: x.diff(dim=axis)),
    ]
    g.apply(*r.choice(pairs), x)


@move(1)
def sort(g, r):
    """By the order of an input, since rounding may reorder computed values."""
    x = g.pick(range(1, 4))
    keys, axis, down = g.leaf(x.sizes), r.randrange(x.rank), r.random() < 0.5
    require(g.depth == 0)
    k = min(2, *x.sizes[axis]) if down and r.random() < 0.5 else None

    def ours(x, keys):
        order = mg.argsort(keys, axis, descending=down) if k is None else mg.top_k(keys, k, axis)[1]
        return mg.take_along_axis(x, order, axis)

    def theirs(x, keys):
        order = keys.argsort(dim=axis, descending=down, stable=True)
        return x.gather(axis, order if k is None else order.narrow(axis, 0, k))

    g.apply(ours, theirs, x, keys)


@move(2)
def update(g, r):
    x, count, how = floats(g, g.pick(range(1, 4))), g.size(), r.choice(["set", "add", "max", "segments"])
    ids, rows = g.indices([count], x.sizes[0]), floats(g, g.shaped([count, *x.sizes[1:]]))

    def ours(x, ids, rows):
        return x + mg.segment_sum(rows, ids, mg.size(x, 0)) if how == "segments" else getattr(x.at[ids], how)(rows)

    def theirs(x, ids, rows):
        is_own = (ids == torch.arange(len(x))[:, None]).reshape(len(x), len(ids), *[1] * (x.dim() - 1))
        if how == "max":
            return torch.cat([x[:, None], torch.where(is_own, rows, -torch.inf)], 1).amax(1)
        if how == "set":
            is_own = is_own & (is_own.flip(1).cumsum(1).flip(1) == 1)
        return x * ~(is_own.any(1) & (how == "set")) + (is_own * rows).sum(1)

    g.apply(ours, theirs, x, ids, rows)


@move(1)
def convolve_in_groups(g, r):
    x = images(g, r)
    channels = x.sizes[1][0]
    require(x.sizes[1] == g.fixed(channels) and channels > 0)
    groups = r.choice([n for n in range(1, channels + 1) if channels % n == 0])
    each, window = r.randint(1, 2), (r.randint(1, 3), r.randint(1, 3))
    options = {"stride": r.choice([1, 1, 2]), "padding": r.randint(0, 2), "dilation": r.randint(1, 2), "groups": groups}
    name, sizes = r.choice([("conv2d", (each * groups, channels // groups)), ("conv_transpose2d", (channels, each))])
    require(min(x.sizes[0] + x.sizes[2] + x.sizes[3]) > 0)  # given no images, PyTorch lets an empty result pass
    w = g.leaf([*map(g.fixed, sizes + window)])
    g.apply(lambda x, w: getattr(mg, name)(x, w, **options), lambda x, w: getattr(F, name)(x, w, **options), x, w)


@move(1)
def resample(g, r):
    x, size, mode = images(g, r), (r.randint(1, 9), r.randint(1, 9)), r.choice(["bilinear", "bicubic", None])
    require(min(x.sizes[1] + x.sizes[2] + x.sizes[3]) > 0)
    if mode:
        g.apply(lambda x: mg.interpolate(x, size, mode=mode), lambda x: F.interpolate(x, size, mode=mode), x)
    else:
        g.apply(lambda x: mg.adaptive_avg_pool2d(x, size), lambda x: F.adaptive_avg_pool2d(x, size), x)


@move(1)
def factor(g, r):
    x = floats(g, g.pick([2, 3]))
    require(0 < min(x.sizes[-2]) <= max(x.sizes[-2]) <= 9 and not g.has_specials and g.kind == "exact")
    name = r.choice(["cholesky", "inv"])

    def ours(x):
        return getattr(mg.linalg, name)(mg.tanh(x) @ mg.tanh(x).mT + mg.eye(mg.size(x, -2), dtype=x.dtype))

    g.apply(ours, lambda x: getattr(torch.linalg, name)(x.tanh() @ x.tanh().mT + torch.eye(x.shape[-2])), x)


@move(1)
def sparse_product(g, r):
    x = floats(g, g.pick([1, 2]))
    require(len(set(x.sizes[0])) == 1)
    a = np.random.default_rng(r.getrandbits(32)).integers(-4, 3, (r.randint(1, 9), x.sizes[0][0])).clip(0) / 2
    g.apply(lambda x: mg.sparse_matmul(scipy.sparse.csr_array(a), x), lambda x: torch.tensor(a) @ x, x)
