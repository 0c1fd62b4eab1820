"""Users' composites and losses are exported by their formulas."""

import numpy as np
import pytest

import minigraph as mg
from tests.onnx.helpers import check, weight


def composite(formula, **methods):
    return type("Mine", (mg.Composite,), {"expand": lambda self, *inputs: formula(*inputs), **methods})


def loss(term):
    return type("Mine", (mg.losses.Loss,), {"term": lambda self, *inputs: term(*inputs)})


Swish = composite(lambda x: x * mg.sigmoid(x))

READ_NO_FREE_SIZE = {
    "nested": lambda x, y: Swish(Swish(x) + y),
    "fixed size": lambda x, y: x / x.shape[1] + y,
    "size node": lambda x, y: (x + y).reshape(3, mg.size(x, 0)) / mg.size(y),
    "stable form": lambda x, y: mg.log(mg.softmax(500 * x)) / 500 + y,
    "loop": lambda x, y: mg.scan(lambda c, row: (c + row, c), y.sum(0), x)[1],
}
READ_A_FREE_SIZE = {
    "arithmetic": lambda x, y: (x + y) / x.shape[0],
    "slice": lambda x, y: mg.concatenate([x, y])[: y.shape[0]],
    "default": lambda x, y: (x + y) / (y.shape[0] or 1),
    "comparison": lambda x, y: x + y if x.shape == y.shape else x - y,
    "one size": lambda x, y: x + y if x.shape[0] != 1 else x - y,
    "empty": lambda x, y: x + y if 0 not in x.shape else x - y,
    "in a body": lambda x, y: mg.recompute(lambda: (x + y) / (y.shape[0] or 1))(),
}


def inputs(batch):
    return mg.placeholder("x", (batch, 3)), mg.placeholder("y", (batch, 3))


@pytest.mark.parametrize("formula", READ_NO_FREE_SIZE.values(), ids=READ_NO_FREE_SIZE)
def test_composite_with_a_free_batch(formula, path, random):
    x, y = inputs(None)
    check([composite(formula)(x, y)], path, random, *({x: (n, 3), y: (n, 3)} for n in (1, 4)))


def test_composite_with_a_shape_rule_of_its_own(path, random):
    x, w = mg.placeholder("x", (None, None)), weight(random, "w", 3)
    scaled = composite(lambda x, w: x * w, infer_shape=lambda self, shapes: shapes[0])
    check([scaled(x, w)], path, random, {x: (2, 3)}, {x: (0, 3)})


@pytest.mark.parametrize("kind", [composite, loss])
@pytest.mark.parametrize("formula", READ_A_FREE_SIZE.values(), ids=READ_A_FREE_SIZE)
def test_a_formula_that_reads_a_size_needs_it_fixed(kind, formula, path, random):
    x, y = inputs(4)
    check([kind(formula)(x, y)], path, random, {x: (4, 3), y: (4, 3)})
    with pytest.raises(mg.OptionError, match=r"'mine' \(made at .*test_formulas.py.*free sizes"):
        mg.onnx.export(kind(formula)(*inputs(None)).sum(), path)


def test_a_free_size_that_must_equal_a_fixed_one(path, random):
    mine = composite(lambda x, w: x @ w / (x.shape[1] or 1))
    with pytest.raises(mg.OptionError, match=r"'mine'.*free sizes"):
        mg.onnx.export(mine(mg.placeholder("x", (4, None)), weight(random, "w", 7, 4)), path)


@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"reduction": "sum"}, {"divisor": "all"}])
@pytest.mark.parametrize("by_rows", [False, True])
def test_loss_with_a_free_batch(options, by_rows, path, random):
    x, y = inputs(None)
    mask = mg.placeholder("mask", (None,) if by_rows else (None, 1))
    mine = loss(lambda p, t: mg.square(p - t).sum(1) if by_rows else mg.log(1 + mg.exp(99 * (p - t))) / 99)
    cases = [{x: (n, 3), y: (n, 3), mask: np.arange(n).reshape(n, *mask.shape[1:])} for n in (1, 4)]
    check([mine(x, y, mask=mask, **options), mine(x, y, **options)], path, random, *cases)


def test_gradients_at_fixed_sizes(path, random):
    x, y = inputs(2)
    total = loss(lambda p, t: mg.log(mg.softmax(500 * p)) * t / 500)(Swish(x), y)
    check(mg.gradients(total, [x, y]), path, random, {x: (2, 3), y: (2, 3)})


class Cube(mg.Elementwise):
    numpy, kernel = staticmethod(lambda x: x**3), "x * x * x"


@pytest.mark.parametrize("batch", [2, None])
def test_an_elementwise_op_has_no_formula(batch, path):
    x, _ = inputs(batch)
    with pytest.raises(mg.OptionError, match=r"'cube'.*Cube is a custom op"):
        mg.onnx.export(Cube(x), path)
    with pytest.raises(mg.OptionError, match=r"'mine'.*its part Cube has no translation"):
        mg.onnx.export(composite(Cube)(x), path)
