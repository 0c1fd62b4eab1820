"""Each loss at any size, with an independent reference. Its prediction is the placeholder named "prediction"."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import minigraph as mg
from tests import references


def normal(random, rows, width):
    return 2 * random.normal(size=(rows, width))


def probabilities(random, rows, width):
    return random.uniform(0.05, 0.95, (rows, width))


def distributions(random, rows, width):
    return references.softmax(random.normal(size=(rows, width)))


def labels(random, rows, width):
    return random.integers(0, width, rows, dtype="int32")


def column_labels(random, rows, width):
    return labels(random, width, rows)


def flags(random, rows, width):
    return random.random((rows, width)) < 0.7


def class_weights(random, rows, width):
    return random.uniform(1, 3, width)


def anchor_logits(random, rows, width):
    return 2 * random.normal(size=(rows, 6, 1, width))


def anchor_labels(random, rows, width):
    return random.integers(-1, 4, (rows, 2, 1, width), dtype="int32")


class Case(NamedTuple):
    call: Callable  # takes mg.losses or the references, and then the inputs
    draws: tuple

    def arrays(self, rows, width, dtype="float32"):
        random = np.random.default_rng(rows + width)
        arrays = [draw(random, rows, width) for draw in self.draws]
        return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]

    def build(self, rows, width, dtype="float32"):
        """The loss and its placeholders. Sizes 5 and 7 stand for the real ones, so that no large array is drawn."""
        inputs = [
            mg.placeholder(
                "other" if number else "prediction", [{5: rows, 7: width}.get(n, n) for n in x.shape], x.dtype
            )
            for number, x in enumerate(self.arrays(5, 7, dtype))
        ]
        return self.call(mg.losses, *inputs), inputs

    def reference(self, arrays):
        return self.call(references, *(x.astype(float) if x.dtype.kind == "f" else x for x in arrays))


def plain(name, *draws, **options):
    return Case(lambda module, *inputs: getattr(module, name)(*inputs, **options), draws)


def masked(name, *draws):
    return Case(lambda module, x, target, mask: getattr(module, name)(x, target, mask=mask), (*draws, flags))


def center(module, features, labels):
    width = features.shape[1]
    if module is references:
        return references.center(features, labels % 3, np.full((3, width), 0.5))
    return module.center(features, labels % 3, mg.Variable("centers", np.full((3, width), 0.5), dtype=features.dtype))


CASES = {
    "mse": plain("mse", normal, normal),
    "masked mse": masked("mse", normal, normal),
    "l1": plain("l1", normal, normal),
    "huber": plain("huber", normal, normal),
    "bce": plain("binary_cross_entropy", probabilities, probabilities),
    "masked bce": masked("binary_cross_entropy", probabilities, probabilities),
    "bce with logits": plain("binary_cross_entropy_with_logits", normal, probabilities),
    "masked bce with logits": masked("binary_cross_entropy_with_logits", normal, probabilities),
    "nll": plain("nll", normal, labels, class_weights),
    "dense softmax": plain("softmax_cross_entropy", normal, distributions),
    "sparse softmax": plain("sparse_softmax_cross_entropy", normal, labels),
    "smoothed softmax": plain("sparse_softmax_cross_entropy", normal, labels, class_weights, label_smoothing=0.1),
    "softmax down columns": plain("sparse_softmax_cross_entropy", normal, column_labels, axis=0),
    "kl_div": plain("kl_div", normal, probabilities),
    "binary focal": plain("binary_focal", normal, probabilities),
    "softmax focal": plain("softmax_focal", normal, labels),
    "sigmoid focal": plain("sigmoid_focal", anchor_logits, anchor_labels, num_positives=None, num_classes=3),
    "center": Case(center, (normal, labels)),
}
