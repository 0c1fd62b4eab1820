"""Every loss and option against PyTorch in float64: the value, and the gradient by each real input."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import minigraph as mg
from minigraph import losses


def tensor(array):
    array = np.asarray(array)
    return torch.tensor(array.astype(float), requires_grad=True) if array.dtype.kind == "f" else torch.tensor(array)


def binary_focal(x, t, gamma=2.0, alpha=0.25):
    right = torch.sigmoid(x) * t + torch.sigmoid(-x) * (1 - t)
    entropy = F.binary_cross_entropy_with_logits(x, t, reduction="none")
    return (alpha * t + (1 - alpha) * (1 - t)) * (1 - right) ** gamma * entropy


def by_class(function):
    def terms(z, y, axis=-1, **options):
        weight = options.pop("weight", None)
        weight = None if weight is None else torch.tensor(weight)
        flat = z.movedim(axis, -1).reshape(-1, z.shape[axis])
        return function(flat, y.reshape(-1).long(), weight=weight, reduction="none", **options).reshape(y.shape)

    return terms


def softmax_focal(z, y, gamma=2.0, **options):
    return F.nll_loss((1 - z.softmax(-1)) ** gamma * z.log_softmax(-1), y, **options)


TERMS = {
    "mse": lambda x, t: F.mse_loss(x, t, reduction="none"),
    "l1": lambda x, t: F.l1_loss(x, t, reduction="none"),
    "huber": lambda x, t, delta=1.0: F.huber_loss(x, t, reduction="none", delta=delta),
    "binary_cross_entropy": lambda p, t: F.binary_cross_entropy(p, t, reduction="none"),
    "binary_cross_entropy_with_logits": lambda x, t, pos_weight=None: F.binary_cross_entropy_with_logits(
        x, t, reduction="none", pos_weight=None if pos_weight is None else torch.tensor(pos_weight)
    ),
    "binary_focal": binary_focal,
    "softmax_cross_entropy": lambda z, t, axis=-1: -(t * z.log_softmax(axis)).sum(axis),
    "kl_div": lambda x, t, axis=-1: F.kl_div(x, t, reduction="none").sum(axis),
    "nll": by_class(F.nll_loss),
    "sparse_softmax_cross_entropy": by_class(F.cross_entropy),
    "softmax_focal": by_class(softmax_focal),
}
ON_LABELS = ["nll", "sparse_softmax_cross_entropy", "softmax_focal"]
ON_ROWS = [*ON_LABELS, "softmax_cross_entropy", "kl_div"]


class Comparison:
    """Collects losses, so that one executor, and so one compile, checks them all."""

    def __init__(self, dtype="float32"):
        self.dtype, self.random = dtype, np.random.default_rng(0)
        self.feeds, self.checks = {}, []

    def fed(self, array, dtype=None):
        node = mg.placeholder("input", (None, *array.shape[1:]), dtype or array.dtype)
        self.feeds[node] = array
        return node

    def draw(self, name, shape, axis=-1):
        x = (
            self.random.uniform(0.01, 0.99, shape)
            if name == "binary_cross_entropy"
            else self.random.normal(0, 2, shape)
        )
        if name in ON_LABELS:
            return x.astype(self.dtype), self.random.integers(shape[axis], size=np.delete(shape, axis))
        return x.astype(self.dtype), self.random.uniform(0.01, 0.99, shape).astype(self.dtype)

    def add(self, name, shape, mask=None, reduction="mean", divisor="weight", label_dtype=None, **options):
        x, t = self.draw(name, shape, options.get("axis", -1))
        counts, class_weight = 1.0, 1.0
        if name in ON_LABELS:
            t.flat[1::4] = options.get("ignore_index", -100)
            counts = t != options.get("ignore_index", -100)
            class_weight = options["weight"][np.where(counts, t, 0)] if "weight" in options else 1.0
        tensors = [tensor(x), tensor(t)]
        terms = TERMS[name](*tensors, **options)
        counts = np.broadcast_to(counts * (1.0 if mask is None else mask.astype(float)), terms.shape)
        expected = terms * torch.tensor(counts)
        if reduction != "none":
            by = {"weight": (counts * class_weight).sum(), "count": (counts != 0).sum(), "all": counts.size}
            expected = expected.sum() / (by.get(divisor, divisor) if reduction == "mean" else 1)
        nodes = [self.fed(x), self.fed(t, label_dtype)]
        mask_node = None if mask is None else self.fed(mask)
        loss = getattr(losses, name)(*nodes, mask=mask_node, reduction=reduction, divisor=divisor, **options)
        real = 1 if name in ON_LABELS else 2
        self.expect(
            f"{name} {shape} {reduction} {divisor} {list(options)}", loss, nodes[:real], expected, tensors[:real]
        )

    def expect(self, what, loss, nodes, expected, tensors):
        assert loss.dtype == ("float64" if self.dtype == "float64" else "float32")
        seed = self.random.uniform(1, 2, expected.shape)
        self.checks.append((what, loss, expected))
        wanted = torch.autograd.grad(expected, tensors, torch.tensor(seed))
        for number, gradient in enumerate(mg.gradients(loss, nodes, seed)):
            assert gradient.dtype == self.dtype
            self.checks.append((f"{what}: gradient {number}", gradient, wanted[number]))

    def check(self, executor):
        results = executor([node for _, node, _ in self.checks]).run(feed_dict=self.feeds)
        for (what, node, expected), got in zip(self.checks, results):
            expected, got = expected.detach().numpy(), np.asarray(got)
            assert got.shape == expected.shape, what
            tolerance = {"float64": 1e-11, "float32": 1e-5, "float16": 1e-3}[node.dtype.name]
            # Sums of terms of both signs cancel, so small elements are held to a share of the largest.
            np.testing.assert_allclose(got, expected, tolerance, tolerance / 10 * abs(expected).max(), err_msg=what)


@pytest.mark.parametrize("name", TERMS)
def test_masks_reductions_and_divisors(executor, name):
    compare, shape = Comparison(), (5, 3, 7)
    terms = shape[:2] if name in ON_ROWS else shape
    options = {"weight": np.linspace(0.5, 3, 7)} if name in ON_LABELS else {}
    boolean = compare.random.random(terms) < 0.6
    real = compare.random.choice([0, 0.5, 2], terms).astype("float32")
    compare.add(name, shape, boolean, **options)
    compare.add(name, shape, real[:, :1], **options)
    compare.add(name, shape, real[:1], divisor="count", **options)
    compare.add(name, shape, boolean.astype("int32"), divisor="all", **options)
    compare.add(name, shape, real, reduction="none", **options)
    compare.add(name, shape, reduction="sum", **options)
    compare.add(name, shape, divisor=12.5, **options)
    compare.check(executor)


def test_options_of_each_loss(executor):
    compare, shape = Comparison(), (5, 3, 7)
    compare.add("huber", shape, delta=0.3)
    compare.add("binary_cross_entropy_with_logits", shape, pos_weight=np.linspace(0, 3, 7))
    compare.add("binary_cross_entropy_with_logits", shape, np.eye(5, 3)[..., None] > 0, pos_weight=2.5)
    for gamma, alpha in [(0, 0.5), (0.5, 1), (1, 0), (3.5, 0.25)]:
        compare.add("binary_focal", shape, gamma=gamma, alpha=alpha)
        compare.add("softmax_focal", shape, gamma=gamma)
    for smoothing, weight in [(0.1, {}), (1, {}), (0.3, {"weight": np.array([0, 1, 2, 3, 4, 5, 6.0])})]:
        compare.add("sparse_softmax_cross_entropy", shape, label_smoothing=smoothing, **weight)
    compare.check(executor)


def test_class_axis_and_label_dtypes(executor):
    compare = Comparison()
    for name, axis in itertools.product(ON_ROWS, [0, 1]):
        compare.add(name, (5, 3, 7), axis=axis, reduction="none" if axis else "mean")
    for name, dtype, ignored in zip(ON_LABELS, ["float32", "int32", "float64"], [-1, 0, 255]):
        compare.add(name, (5, 7), label_dtype=dtype, ignore_index=ignored)
    compare.check(executor)


def test_a_mean_with_weights_and_smoothing_is_pytorchs_own(executor):
    compare, weight = Comparison(), np.linspace(0.5, 3, 4)
    z, y = compare.draw("nll", (5, 4, 3), axis=1)
    y[0] = -100
    node, logits = compare.fed(z), tensor(z)
    loss = losses.sparse_softmax_cross_entropy(node, y, weight, label_smoothing=0.2, axis=1)
    expected = F.cross_entropy(logits, tensor(y), torch.tensor(weight), label_smoothing=0.2)
    as_gradient = losses.sparse_softmax_cross_entropy(node, y, weight, label_smoothing=0.2, axis=1, is_grad=True)
    compare.checks.append(("is_grad", as_gradient, torch.autograd.grad(expected, logits, retain_graph=True)[0]))
    compare.expect("mean", loss, [node], expected, [logits])
    compare.check(executor)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_precisions(executor, dtype):
    compare = Comparison(dtype)
    for name in TERMS:
        compare.add(name, (5, 19))
    compare.check(executor)


@pytest.mark.parametrize("shape", [(3, 5003), (3001, 2), (1, 17), (67, 33)], ids=str)
def test_wide_narrow_and_many_rows(executor, shape):
    compare = Comparison()
    for name in ["mse", "binary_cross_entropy_with_logits", *ON_ROWS]:
        compare.add(name, shape)
    compare.add("sparse_softmax_cross_entropy", shape, label_smoothing=0.1, weight=np.linspace(1, 2, shape[1]))
    compare.check(executor)


def test_one_class_costs_nothing(executor):
    z = mg.placeholder("z", (2, 1))
    every = [losses.sparse_softmax_cross_entropy(z, [0, 0]), losses.softmax_focal(z, [0, 0], gamma=0.5)]
    every.append(losses.softmax_cross_entropy(z, [[1], [1]]))
    for result in executor(every + [mg.gradients(x, [z])[0] for x in every]).run(feed_dict={z: [[3], [-2]]}):
        np.testing.assert_array_equal(result, 0)


def test_sigmoid_focal(executor):
    compare = Comparison()
    for classes, positives, options in [(3, None, {}), (1, 0.5, {"gamma": 0}), (4, 7, {"gamma": 1.5, "alpha": 0.6})]:
        x = compare.random.normal(0, 3, (2, 2 * classes, 3, 7)).astype("float32")
        y = compare.random.integers(-1, classes + 1, (2, 2, 3, 7))
        logits, labels = tensor(x), torch.tensor(y)[:, :, None]
        one_hot = (labels == torch.arange(1, classes + 1)[:, None, None]).double()
        terms = binary_focal(logits.reshape(2, 2, classes, 3, 7), one_hot, **options) * (labels >= 0)
        expected = 2 * terms.sum() / max((y > 0).sum() if positives is None else positives, 1)
        node, count = compare.fed(x), compare.fed(np.array([7], "int32")) if positives == 7 else positives
        loss = losses.sigmoid_focal(node, compare.fed(y, "float32"), count, num_classes=classes, scale=2, **options)
        compare.expect(f"{classes} classes", loss, [node], expected, [logits])
    compare.check(executor)


def test_a_divisor_node_lets_parts_of_a_batch_add_up(executor):
    x, total = mg.placeholder("x", (None,)), mg.placeholder("total", (), "int32")
    run = executor([losses.mse(x, mg.zeros_like(x), divisor=total)]).run
    parts = [float(run(feed_dict={x: part, total: 5})[0]) for part in ([1, 2], [3, 4, 5])]
    assert sum(parts) == pytest.approx(11)
    assert float(run(feed_dict={x: [1, 2], total: 0})[0]) == 0


def test_masks_and_labels_get_no_gradient(executor):
    z, y, mask = mg.placeholder("z", (2, 3)), mg.placeholder("y", (2,)), mg.placeholder("mask", (2,))
    by = mg.gradients(losses.sparse_softmax_cross_entropy(z, y, mask=mask), [y, mask])
    np.testing.assert_array_equal(executor(by).run(feed_dict={z: np.eye(2, 3), y: [1, 2], mask: [1, 3]}), 0)


def test_sums_are_the_same_on_every_run(executor):
    x, values = mg.placeholder("x", (None,)), np.random.default_rng(0).normal(size=100_003).astype("float32")
    run = executor([losses.mse(x, mg.zeros_like(x))]).run
    (only,) = {float(run(feed_dict={x: values})[0]) for _ in range(5)}
    assert only == pytest.approx(math.fsum(values.astype(float) ** 2) / len(values), rel=1e-6)


def moved(centers, features, labels, alpha):
    new = centers.astype(float)
    for j in set(labels):
        own = features[labels == j]
        new[j] += alpha * (own - centers[j]).sum(0) / (1 + len(own))
    return new


def test_center_calls_on_one_table_are_pooled(executor):
    random = np.random.default_rng(0)
    first = random.normal(size=(6, 19)).astype("float32")
    features, labels = random.normal(size=(9, 19)), np.array([0, 3, 3, 1, 0, 3, 5, 0, 3])
    x, y = mg.Variable("x", features), mg.placeholder("y", (None,))
    centers = mg.Variable("centers", first)
    parts = [losses.center(x[part], y[part], centers, alpha=0.3, scale=2) for part in (slice(4), slice(4, None))]
    step = mg.optim.SGDOptimizer(0.5, l2reg=0.1).minimize(parts[0] + parts[1] + parts[1])
    runner = executor({"train": [*parts, step], "test": parts})

    offsets = features - first[labels]
    expected = [(offsets[:4] ** 2).sum() / 4, (offsets[4:] ** 2).sum() / 5]
    assert [float(value) for value in runner.run("test", feed_dict={y: labels})] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(centers.value, first)
    assert [float(x) for x in runner.run("train", feed_dict={y: labels})[:2]] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(centers.value, moved(first, features, labels, 0.3), atol=1e-6)
    np.testing.assert_array_equal(centers.value[[2, 4]], first[[2, 4]])
    gradient = offsets * np.repeat([2 / 4, 4 / 5], [4, 5])[:, None] + 0.1 * features
    np.testing.assert_allclose(x.value, features - 0.5 * gradient, atol=1e-6)


def test_centers_move_with_the_mode_and_only_if_the_step_uses_them(executor):
    x, centers = mg.Variable("x", [[2.0]]), mg.init.zeros((2, 1))
    loss = losses.center(x, [1], centers)
    step, other = (mg.optim.SGDOptimizer(0).minimize(each) for each in (loss, x.sum()))
    runner = executor({"step": [step], "other": [other], "loss": [loss]})
    runner.run("other")
    runner.run("step", inference=True)
    assert centers.value.tolist() == [[0], [0]]
    runner.run("step")
    assert centers.value.tolist() == [[0], [0.5]]
    runner.run("loss", inference=False)
    assert centers.value.tolist() == [[0], [0.875]]
    assert not mg.evaluate(mg.gradients(loss, [centers])[0]).any()


def test_half_precision_centers_take_the_whole_pull(executor):
    """Each of the many small pulls would be lost if it were rounded into the center alone."""
    x, centers = mg.placeholder("x", (None, 1), "float16"), mg.Variable("centers", [[1.0]], dtype="float16")
    runner = executor([losses.center(x, np.zeros(2047, int), centers, alpha=0.5)])
    runner.run(feed_dict={x: np.full((2047, 1), 2)}, inference=False)
    assert centers.value.item() == pytest.approx(1.5, rel=1e-3)


def test_center_calls_must_agree_on_alpha():
    x, centers = mg.Variable("x", [[2.0]]), mg.init.zeros((2, 1))
    loss = losses.center(x, [1], centers) + losses.center(x, [1], centers, alpha=0.1)
    with pytest.raises(mg.OptionError, match="differ in alpha"):
        mg.Executor([mg.optim.SGDOptimizer().minimize(loss)], backend="numpy").run()
