"""A user's formula is saved in built-in ops. A user's Python is refused."""

import numpy as np
import pytest

import minigraph as mg
from tests.graph_files.files import feeds_for, through_file
from tests.graph_files.graphs import X, weight


class Swish(mg.Composite):
    def expand(self, x):
        return x * mg.sigmoid(x)


class Gated(mg.Composite):
    def expand(self, x, y):
        return Swish(x) * y.mean(0)


class StraightThrough(mg.Composite):
    def expand(self, x):
        return mg.round(x)

    def gradient(self, output_grad):
        return [output_grad * 2]


class HalfByHand(mg.Composite):
    def expand(self, x, y):
        return x * mg.exp(y)

    def expand_gradient(self, index, output_grad, x, y):
        return output_grad * 3 if index == 0 else None


class LogCosh(mg.losses.Loss):
    def term(self, prediction, target):
        return mg.log(mg.cosh(prediction - target))


class OddSlope(LogCosh):
    def slope(self, prediction, target):
        return 5 * (prediction - target)


class RowLoss(mg.losses.Loss):
    def term(self, prediction, target):
        return mg.square(prediction - target).sum(-1)


FORMULAS = {
    "a composite": Swish,
    "one within another": lambda x: Gated(x, x),
    "in a loop": lambda x: mg.scan(lambda h, row: (Swish(h + row), None), x[0], x)[0],
    "its own gradient": StraightThrough,
    "one gradient by hand": lambda x: HalfByHand(x, x / 2),
    "a loss": lambda x: LogCosh(x, mg.sin(x)),
    "a masked loss": lambda x: LogCosh(mg.sqrt(x), mg.ones_like(x), mask=x > 0),
    "a loss's own slope": lambda x: OddSlope(x, mg.ones_like(x), mask=mg.abs(x), divisor="count"),
    "a loss of rows": lambda x: RowLoss(x, mg.cos(x), mask=x[:, 0] > 0, reduction="none"),
}


@pytest.mark.parametrize("shape", [(4, 3), (None, 3)])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_keeps_its_value_and_gradient(name, shape, tmp_path):
    x = mg.placeholder("x", shape, "float64")
    y = FORMULAS[name](x)
    (slope,) = mg.gradients(mg.square(y).sum(), [x])
    model = through_file({"y": y, "slope": slope}, tmp_path)
    (later,) = mg.gradients(mg.square(model.outputs["y"]).sum(), [model.inputs["x"]])
    got = mg.evaluate([*model.outputs.values(), later], feeds_for(model, {x: X}))
    for a, b in zip(got, mg.evaluate([y, slope, slope], {x: X}), strict=True):
        np.testing.assert_allclose(a, b, 1e-13, equal_nan=False)


class InPython(mg.Op):
    def __init__(self, x):
        super().__init__(InPython, [x])

    def infer_shape(self, input_shapes):
        return input_shapes[0]


class WithKernel(mg.Elementwise):
    kernel, numpy = "x + x", staticmethod(lambda x: x + x)


class ByRows(mg.Composite):
    def expand(self, x):
        return x / x.shape[0]


def leaked(x):
    inside = []
    mg.scan(lambda h, row: (inside.append(h + row) or h, None), mg.zeros(3), x)
    return inside[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (InPython, r"'in_python' \(made at .*\) is a InPython, whose code a file cannot hold"),
        (WithKernel, "is a WithKernel, whose code"),
        (mg.vmap(WithKernel), "is a WithKernel, whose code"),
        (ByRows, r"a ByRows, is saved as its formula.*Declare the sizes, or use size\(x, axis\)"),
        (lambda x: mg.optim.SGDOptimizer(0.1).minimize((x * weight(3)).sum()), "is a train op"),
        (leaked, "belongs to the body of a loop"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_by_name(build, message, tmp_path):
    (path := tmp_path / "graph").write_bytes(b"earlier")
    undrawn = mg.init.random_normal(3)
    with pytest.raises(mg.CheckpointError, match=message):
        mg.save_graph(path, {"w": undrawn, "y": build(mg.placeholder("x", (None, 3)))})
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"earlier"] and undrawn._host is None


@pytest.mark.parametrize("outputs", [{}, [mg.constant(1)], {"y": 1}, {1: mg.constant(1)}])
def test_the_outputs_must_be_named_nodes(outputs, tmp_path):
    with pytest.raises(mg.DtypeError, match="a dict of nodes by name"):
        mg.save_graph(tmp_path / "graph", outputs)
