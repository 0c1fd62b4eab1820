"""Each pair of links, with an independent reference, and arrays as another library would offer them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from minigraph import gpu_links as links
from minigraph.gpu.array import to_device
from tests import references
from tests.gpu import loss_cases as draw
from tests.gpu.helpers import GPU

FOCAL = {"num_classes": 3, "gamma": 1.5, "alpha": 0.4, "scale": 2.0}


def float_labels(random, rows, width):
    """As Hetu holds them."""
    return draw.labels(random, rows, width).astype(float)


def some_ignored(random, rows, width):
    return np.where(np.arange(rows) % 3 == 1, -1, float_labels(random, rows, width))


def three_labels(random, rows, width):
    return draw.labels(random, rows, 3)


def three_centers(random, rows, width):
    return draw.normal(random, 3, width)


def positives(random, rows, width):
    return np.array([7.0])


class Pair(NamedTuple):
    value: Callable  # takes the inputs and out
    gradient: Callable  # takes the inputs, upstream and out
    reference: Callable
    draws: tuple

    def arrays(self, rows, width, dtype="float32"):
        return draw.Case(None, self.draws).arrays(rows, width, dtype)

    def expected(self, arrays):
        """The loss, an upstream gradient, and the gradient by central differences in long doubles."""
        x, *others = (each.astype(np.longdouble) if each.dtype.kind not in "ib" else each for each in arrays)
        loss = np.asarray(self.reference(x, *others))
        upstream = np.random.default_rng(1).integers(4, 12, loss.shape) / 8  # exact in every dtype
        gradient, h = np.zeros(x.shape), np.longdouble(2) ** -22
        for at in np.ndindex(x.shape):
            step = np.zeros_like(x)
            step[at] = h
            change = self.reference(x + step, *others) - self.reference(x - step, *others)
            gradient[at] = (change * upstream).sum() / (2 * h)
        return loss.astype(float), np.asarray(upstream), gradient


def unreduced(name, *draws):
    reference = partial(getattr(references, name), reduction="none")
    return Pair(getattr(links, name), getattr(links, f"{name}_gradient"), reference, draws)


PAIRS = {
    "bce": unreduced("binary_cross_entropy", draw.probabilities, draw.probabilities),
    "bce with logits": unreduced("binary_cross_entropy_with_logits", draw.normal, draw.probabilities),
    "dense softmax": unreduced("softmax_cross_entropy", draw.normal, draw.distributions),
    "sparse softmax": Pair(
        lambda z, y, out: links.softmax_cross_entropy_sparse(z, y, -1, out),
        lambda z, y, upstream, out: links.softmax_cross_entropy_sparse_gradient(z, y, upstream, -1, out),
        lambda z, y: references.sparse_softmax_cross_entropy(z, y.astype(int), ignore_index=-1, reduction="none"),
        (draw.normal, some_ignored),
    ),
    "nll": Pair(
        links.nll_loss_link,
        lambda log_prob, y, upstream, out: links.nll_loss_grad_link(upstream, y, out),
        lambda log_prob, y: references.nll(log_prob, y.astype(int)),
        (draw.normal, float_labels),
    ),
    "masked mse": Pair(
        links.masked_mse,
        links.masked_mse_gradient,
        lambda x, target, mask: references.mse(x, target, mask=mask),
        (draw.normal, draw.normal, draw.flags),
    ),
    "center": Pair(
        partial(links.center_loss, scale=0.5),
        partial(links.center_loss_gradient, scale=0.5),
        partial(references.center, scale=0.5),
        (draw.normal, three_labels, three_centers),
    ),
    "sigmoid focal": Pair(
        partial(links.sigmoid_focal_loss, **FOCAL),
        partial(links.sigmoid_focal_loss_gradient, **FOCAL),
        lambda x, labels, count: references.sigmoid_focal(x, labels, count[0], **FOCAL),
        (draw.anchor_logits, draw.anchor_labels, positives),
    ),
}


class Foreign:
    """Another library's copy of an array. It lies `lead` elements into its memory, with a margin after it."""

    def __init__(self, values, lead=0, ctx=GPU, **changes):
        values = np.asarray(values)
        self.lead, self.shape, self.dtype = lead, values.shape, values.dtype
        self.memory = to_device(np.concatenate([np.ones(lead), values.ravel(), np.ones(8)]).astype(self.dtype), ctx)
        self.address = self.memory.gpudata + lead * values.itemsize
        layout = {"shape": values.shape, "typestr": values.dtype.str, "data": (self.address, False)}
        self.__cuda_array_interface__ = {**layout, "version": 3, **changes}

    def read(self):
        before, values, after = np.split(self.memory.asnumpy(), [self.lead, self.memory.size - 8])
        assert (before == 1).all() and (after == 1).all(), "something wrote outside the array"
        return values.reshape(self.shape)


def blank(shape, dtype="float32", **options):
    return Foreign(np.full(shape, np.nan, dtype), **options)
