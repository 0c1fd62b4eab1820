"""What a user is told of a wrong gradient rule, and that a right one is never blamed."""

import inspect
import math

import numpy as np
import pytest

import minigraph as mg
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import topological_order
from minigraph.transforms.rule_check import faulty_rules
from tests.op_table import ROWS

AT = [0.5, -1.5, 2.0]


def op_with(rule, compute=lambda x: x**3, base=mg.Op, name="Cube"):
    """An op whose gradient is `rule(output_grad, *inputs)`."""

    def __init__(self, *inputs):
        mg.Op.__init__(self, name, inputs)

    def fill(self, input_vals, output_val, stream_handle=None):
        output_val[...] = compute(*map(np.asarray, input_vals))

    members = {
        "infer_shape": lambda self, shapes: np.shape(compute(*map(np.ones, shapes))),
        "compute": fill,
        "gradient": lambda self, output_grad: rule(output_grad, *self.inputs),
    }
    if base is mg.Op:
        members["__init__"] = __init__
    if base is mg.Elementwise:
        members = {"numpy": staticmethod(compute), "gradient": members["gradient"]}
    return type(name, (base,), members)


def faults(output, feeds=None, **options):
    nodes = topological_order([output])
    with_values = [node for node in nodes if not isinstance(node, MultiOp)]
    return faulty_rules(nodes, dict(zip(with_values, mg.evaluate(with_values, feeds))), **options)


def complaint(output, wrt, feeds=None, kind=mg.GradientError, **options):
    with pytest.raises(kind) as caught:
        mg.check_gradients(output, wrt, feeds, **options)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


Right = op_with(lambda g, x: [g * 3 * x * x], name="Right")
Forgetful = op_with(lambda g, x: [3 * x * x])
SLIPS = {
    "output_grad = 2, the rule gives 0.75, but finite differences give 1.5. It forgets `output_grad`": lambda g, x: [
        3 * x * x
    ],
    "gives 0, but finite differences give 0.75. It returns None, which means a gradient of 0. Is a `return` missing": (
        lambda g, x: None
    ),
    "gives -0.75, but finite differences give 0.75. It has the wrong sign": lambda g, x: [-3 * g * x * x],
    "1/3 times the true gradient: multiply it by 3.": lambda g, x: [g * x * x],
    "are parentheses missing": lambda g, x: [g * x * x + 2 * x * x],
    "not proportional to `output_grad`": lambda g, x: [3 * (g * x) ** 2],
    "passes `output_grad` on unchanged": lambda g, x: [g],
    "gives 1.5, but finite differences give 0.75. Derive it again": lambda g, x: [g * 3 * x],
    "gives nan, but finite differences give 0.75. The rule divides by 0": lambda g, x: [g * mg.sqrt(-x)],
}


@pytest.mark.parametrize("base", [mg.Op, mg.PureOp, mg.Elementwise])
@pytest.mark.parametrize("expected", SLIPS, ids=range(len(SLIPS)))
def test_each_slip_is_named_with_its_op_element_and_numbers(base, expected):
    x = mg.Variable("x", AT)
    wrong = op_with(SLIPS[expected], base=base)(x)
    output = mg.sin(Right(wrong) / 500).sum()
    message = complaint(output, [x])
    assert message.startswith("The gradient rule of 'cube' (made at ") and "see Cube.gradient at " + __file__ in message
    assert "element [0] of input 0 ('x'), which is 0.5" in message and expected in message
    assert "'right'" not in message
    (fault,) = faults(output)
    assert fault.node is wrong and expected in fault.message and "\n" not in fault.message


def test_a_forgotten_output_grad_is_found_at_the_output_where_the_seed_is_one():
    x = mg.placeholder("x", ())
    assert "For input 0 ('x'), which is 2, and output_grad = 2, the rule gives 12, but" in complaint(
        Forgetful(x), [x], {x: 2}
    )
    assert "forgets `output_grad`" in faults(Forgetful(x), {x: 2})[0].message


def test_an_op_is_made_where_it_is_used_and_not_in_its_constructor():
    x = mg.Variable("x", AT)
    y, line = Forgetful(x), inspect.currentframe().f_lineno
    assert f"'cube' (made at {__file__}:{line})" in complaint(y, [x])


def test_one_wrong_number_is_not_taken_for_a_constant_factor():
    x = mg.Variable("x", 2.0)
    assert "Derive it again" in complaint(op_with(lambda g, x: [g * 3 * x])(x), [x])


def test_swapped_gradients_and_one_that_is_left_out():
    a, b = mg.Variable("a", AT), mg.Variable("b", [3.0, 4.0, 5.0])
    assert "in the order of the inputs" in complaint(op_with(lambda g, a, b: [g * a, g * b], np.multiply)(a, b), [a])
    assert "order" not in complaint(op_with(lambda g, a, b: [-g, g], np.add)(a, b), [a])
    partial = op_with(lambda g, a, b: [g * b, None], np.multiply)(a, b)
    assert "input 1 ('b')" in (message := complaint(partial, [a, b])) and "returns None for this input" in message
    assert faults(partial) == faults(partial, wrt=[a]) == [] and len(faults(partial, wrt=[b])) == 1


@pytest.mark.parametrize("shape", [(3,), (None,)])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda g, x, b: [g, g], "it gives shape (2, 3). A sum over the broadcast is missing"),
        (lambda g, x, b: [g, g[0]], "A sum over the broadcast is missing: the rule reads only a part"),
        (lambda g, x, b: [g, g.mean(0)], "take their sum, not their mean"),
        (lambda g, x, b: [g, g.sum()], "stretch it"),
    ],
    ids=range(4),
)
def test_a_missing_sum_over_a_broadcast(shape, rule, expected):
    x, b = mg.Variable("x", [AT, AT]), mg.placeholder("b", shape)
    bias = op_with(rule, lambda x, b: x + b, mg.PureOp, "Bias")
    bias.infer_shape = lambda self, shapes: shapes[0]
    assert expected in complaint(mg.sin(bias(x, b)), [b], {b: AT}, (mg.GradientError, mg.ShapeError))


def test_the_sweep_sums_for_an_op_or_an_elementwise_op():
    x, b = mg.Variable("x", [AT, AT]), mg.Variable("b", AT)
    for base in (mg.Op, mg.Elementwise):
        assert faults(op_with(lambda g, x, b: [g, g], np.add, base)(x, b)) == []


def test_a_compute_that_writes_nothing():
    x = mg.Variable("x", AT)
    assert "does `compute` fill" in complaint(op_with(lambda g, x: [g * 3 * x * x], lambda x: 0 * x)(x), [x])


HOLDERS = {
    "step 1 of 'scan'": lambda f, x: mg.scan(lambda h, row: (f(h) + row, None), 0.0, x)[0],
    "step 0 of 'while_loop'": lambda f, x: mg.while_loop(lambda h: h < 9, lambda h: f(h) + 1, x[0]),
    "step 0 of 'vmap'": lambda f, x: mg.vmap(f)(x),
    "the body of 'cond'": lambda f, x: mg.cond(x[0] < 0, lambda: x, lambda: f(x)),
    "the body of 'recompute'": lambda f, x: mg.recompute(lambda: mg.vmap(f)(x))(),
    "the formula of 'outer'": lambda f, x: type("Outer", (mg.Composite,), {"expand": lambda self, x: f(x) + x})(x),
}


@pytest.mark.parametrize("place", HOLDERS)
def test_a_rule_inside_another_op(place):
    x = mg.placeholder("x", (None,))
    output = HOLDERS[place](Forgetful, x)
    message = complaint(output, [x], {x: AT})
    assert message.startswith("The gradient rule of 'cube'") and "forgets" in message and f"is in {place}" in message
    (fault,) = faults(output, {x: AT})
    assert fault.node in topological_order([output]) and f"is in {place}" in fault.message
    assert faults(HOLDERS[place](Right, x), {x: AT}) == []


def test_a_branch_that_is_not_taken_is_not_blamed():
    x = mg.Variable("x", AT)
    assert faults(mg.cond(x[0] < 0, lambda: Forgetful(x), lambda: x)) == []


def cube_with(backward):
    @mg.custom_gradient
    def cube(x):
        return x**3, lambda output_grad: backward(output_grad, x)

    return cube


def loss_with(slope):
    members = {"term": lambda self, p, t: (p - t) ** 2, "slope": lambda self, p, t: slope(p - t)}
    return type("Squared", (mg.losses.Loss,), members)


def test_rules_of_custom_gradients_losses_and_composites():
    class Swish(mg.Composite):
        def expand(self, x):
            return x * mg.sigmoid(x)

        def expand_gradient(self, index, output_grad, x):
            return output_grad * mg.sigmoid(x)

    x = mg.Variable("x", AT)
    for output, *expected in [
        (cube_with(lambda g, x: [3 * x * x])(x), "rule of 'cube'", "forgets `output_grad`", "straight-through"),
        (cube_with(lambda g, x: None)(x), "rule of 'cube'", "Is a `return` missing"),
        (loss_with(lambda d: d)(x, [0, 0, 0]), "see Squared.slope", "multiply it by 2"),
        (loss_with(lambda d: 2 * d / 3)(x, [0, 0, 0]), "divides by the number of terms"),
        (Swish(x), "see Swish.expand_gradient", "Derive it again"),
    ]:
        for message in (complaint(output, [x]), faults(output)[0].message):
            assert [words for words in expected if words not in message] == []
    assert faults(cube_with(lambda g, x: [3 * g * x * x])(x) + loss_with(lambda d: 2 * d)(x, x * x)) == []


@pytest.mark.parametrize(
    ("slope", "kind", "expected"),
    [
        (lambda x: x.asnumpy(), AttributeError, "uses `.asnumpy` of a node, as if it were an array"),
        (lambda x: x.asnumpy(), mg.GradientError, "uses `.asnumpy` of a node"),
        (lambda x: np.asarray(x), mg.DtypeError, "no value until it is run"),
        (lambda x: np.heaviside(x, 0), mg.DtypeError, "numpy.heaviside cannot take a node"),
        (lambda x: math.cos(x), mg.DtypeError, "write `mg.cos` for `math.cos`"),
        (lambda x: float(x), mg.DtypeError, "`float` and `math` cannot take it"),
        (lambda x: 1 if x > 0 else 0, mg.DtypeError, "no truth value"),
    ],
    ids=range(7),
)
def test_a_rule_that_takes_a_node_for_an_array(slope, kind, expected):
    x = mg.placeholder("x", (3,))
    for run in [
        lambda: mg.gradients(op_with(lambda g, x: [g * slope(x)])(x), [x]),
        lambda: mg.jvp(op_with(lambda g, x: [g * slope(x)], base=mg.Elementwise)(x), [x], [x]),
        lambda: cube_with(lambda g, x: [g * slope(x)])(x),
        lambda: mg.check_gradients(loss_with(slope)(x, AT), [x], {x: AT}),
    ]:
        with pytest.raises(kind) as caught:
            run()
        message = str(caught.value)
        assert expected in message and "the gradient rule of" in message and "Write it with minigraph's ops" in message


@pytest.mark.parametrize("slip", [mg.transpose, lambda g: g.sum(1)], ids=["transposed", "summed"])
def test_a_rule_of_the_wrong_shape_is_blamed_and_not_an_inner_op(slip):
    by_rule = r"the gradient of 'cube' .* by its input 'sin' must have shape \(2, 3\), but its rule gives"
    by_slope = r"(?s)Squared.slope must have the prediction's shape, \(2, 3\), but has .*rule of 'squared'"
    for shape, make, expected in [
        ((2, 3), op_with(lambda g, x: [slip(g)]), by_rule),
        ((None, None), op_with(lambda g, x: [slip(g)]), by_rule),
        ((2, 3), op_with(lambda g, x: [slip(g)], base=mg.Elementwise), by_rule),
        ((None, 3), lambda x: loss_with(slip)(x, mg.zeros_like(x)), by_slope),
    ]:
        x = mg.placeholder("x", shape)
        with pytest.raises(mg.ShapeError, match=f"^{expected}" if expected is by_rule else expected):
            mg.evaluate(mg.gradients(make(mg.sin(x)), [x]), {x: np.ones((2, 3))})


def test_a_rule_that_fails_is_a_fault_and_not_a_crash():
    x = mg.Variable("x", AT)
    (fault,) = faults(op_with(lambda g, x: [g * 3 * x.value**2])(x))  # right until the variable moves
    assert "fails when it is tried alone" in fault.message and "uses `.value` of a node" in fault.message
    assert "in the gradient rule of 'squared'" in complaint(loss_with(mg.sum)(x, AT), [x], kind=mg.ShapeError)


def test_a_malformed_rule_is_told_what_to_return():
    x = mg.Variable("x", AT)
    assert "Put it in a list" in complaint(op_with(lambda g, x: g)(x), [x])
    assert "multiplied by `output_grad`" in complaint(op_with(lambda g, x: [3.0])(x), [x])
    no_return = op_with(lambda g, x: None, base=mg.Elementwise)(x)
    assert mg.evaluate(mg.jvp(no_return, [x], [x])).tolist() == [0, 0, 0]  # as in reverse mode


def refuse(*inputs):
    raise NotImplementedError


@pytest.mark.parametrize("kind", [NotImplementedError, mg.GradientError])
@pytest.mark.parametrize("is_inherited", [False, True])
def test_an_op_with_only_a_first_derivative(kind, is_inherited):
    x = mg.Variable("x", AT)
    backward = op_with(refuse, lambda g, x: 3 * g * x * x, name="CubeGradient")
    if is_inherited:
        del backward.gradient
    y = op_with(lambda g, x: [backward(g, x)])(x)
    assert mg.check_gradients(y, [x], order=1) and faults(mg.gradients(y, [x])[0]) == []
    assert "Derivative 1 is right. To check no further, pass order=1" in complaint(y, [x], kind=kind)
    with pytest.raises(kind, match=r"'cube' \(made at .*\) has only a first derivative.*write CubeGradient.gradient"):
        mg.hessian(y.sum(), x)


def test_a_wrong_second_derivative_is_traced_to_the_gradient_op():
    x = mg.Variable("x", AT)
    backward = op_with(lambda u, g, x: [3 * u * x * x, 3 * u * g * x], lambda g, x: 3 * g * x * x, name="Back")
    message = complaint(op_with(lambda g, x: [backward(g, x)])(x), [x])
    assert "rule of 'back' in the gradient of 'cube'" in message and "by 2." in message and "derivative 2" in message


def test_a_saved_array_is_a_constant_in_the_second_derivative():
    class Saves(Right):
        def compute(self, input_vals, output_val, stream_handle=None):
            self.slope = 3 * input_vals[0] ** 2
            super().compute(input_vals, output_val)

        def gradient(self, output_grad):
            reads = op_with(lambda u, g: [reads(u)], lambda g: g * getattr(self, "slope", 1))
            node = reads(output_grad)
            node.forward_op = self
            return [node]

    x = mg.Variable("x", AT)
    assert mg.check_gradients(Saves(x), [x], order=1) and faults(Saves(x)) == []
    assert "an array that `compute` has saved" in complaint(Saves(x), [x])


def test_causes_other_than_a_rule():
    x = mg.Variable("x", [1.0, 0.0])
    message = complaint(mg.relu(x), [x])
    assert "element [1] of 'x', the gradient is 0, and finite differences give 0.5" in message and "kink" in message
    assert "kink" in complaint(mg.var(x) + mg.relu(x), [x])  # and not the stop_gradient within the variance
    assert "edge of a domain" in complaint(mg.sqrt(x), [x])
    assert complaint(x * mg.stop_gradient(x), [x]).startswith("'stop_gradient' (made at")


@pytest.mark.parametrize(
    ("compute", "slope", "at"),
    [
        (lambda x: np.maximum(x, 0), lambda x: x > 0, [0, 1e-6, -1, 1]),
        (np.floor, lambda x: 0 * x, [1, 0.5, 0]),
        (np.log, lambda x: 1 / x, [1e-6, 1e-30, -1, 0, 1e20, 1]),
        (np.cbrt, lambda x: abs(x) ** (-2 / 3) / 3, [0, 1]),
        (np.exp, mg.exp, [-800, 80, 800, 0]),
        (np.sin, mg.cos, [1e8, 1e3, math.pi / 2, np.nan, np.inf]),
        (lambda x: np.tanh(x.astype("float32")), lambda x: 1 - mg.tanh(x) ** 2, np.linspace(-12, 12, 24)),
        (lambda x: np.sin(x.astype("float32")) + x**2, lambda x: mg.cos(x) + 2 * x, np.geomspace(0.01, 99, 24)),
        (np.sin, mg.cos, []),
    ],
    ids=["kink", "jump", "edge", "steep", "overflow", "wild", "float32", "partly float32", "empty"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_right_rule_is_not_blamed_where_differences_fail(compute, slope, at):
    x = mg.placeholder("x", (None,), "float64")
    assert faults(op_with(lambda g, x: [g * slope(x)], compute)(x), {x: at}) == []


def test_a_wrong_rule_is_found_among_kinks_and_in_float32():
    x = mg.Variable("x", [0.0, 1.0] * 50)
    assert "wrong sign" in faults(op_with(lambda g, x: [-g * (x > 0)], lambda x: np.maximum(x, 0))(x))[0].message
    assert "forgets" in faults(op_with(lambda g, x: [mg.cos(x)], lambda x: np.sin(x.astype("float32")))(x))[0].message


def test_a_large_array_costs_a_few_calls_and_its_one_wrong_element_is_found(random):
    calls, values = [], random.uniform(0, 1, (300, 200))
    values[123, 45] = 3
    x = mg.Variable("x", values)

    def counted(x):
        calls.append(x.shape)
        return x**3

    assert faults(op_with(lambda g, x: [3 * g * x * x], counted)(x)) == [] and len(calls) < 10
    (fault,) = faults(op_with(lambda g, x: [3 * g * mg.minimum(x, 2) ** 2], counted)(x))
    assert "element [123, 45]" in fault.message and "gives 12, but finite differences give 27." in fault.message
    assert len(calls) < 120


def test_rules_that_keep_nodes_or_state_and_ops_with_several_results(capsys):
    class Keeps(mg.Elementwise):
        numpy = np.square

        def __init__(self, x, two):
            super().__init__(x)
            self.x, self.two = x, two

        def gradient(self, output_grad):
            return [mg.print_value(output_grad) * self.two * self.x]

    class Both(mg.MultiOp):
        result_count, sign = 2, -1

        def __init__(self, x):
            super().__init__(Both, [x])

        def infer_shape(self, input_shapes):
            return [input_shapes[0], ()]

        def compute(self, input_vals, output_val, stream_handle=None):
            output_val[0][:], output_val[1][:] = np.cos(input_vals[0]), input_vals[0].sum()

        def gradient(self, output_grad):
            return [self.sign * output_grad[0] * mg.sin(self.inputs[0]) + output_grad[1]]

    x, two = mg.placeholder("x", (None,)), mg.placeholder("two", ())
    both = Both(Keeps(x, two))
    output, feeds = both.results[0] * two, {x: AT, two: 2}
    assert faults(output, feeds) == [] and capsys.readouterr().out == ""
    both.sign = 1
    assert [fault.node for fault in faults(output, feeds)] == [both]


def test_built_in_rules_are_checked_only_on_request_and_none_is_blamed():
    x = mg.Variable("x", AT)
    assert faults(mg.stop_gradient(x)) == [] and len(faults(mg.stop_gradient(x), built_in=True)) == 1
    for row in ROWS:
        built = row.build()
        found = faults(built.output, built.feeds, wrt=built.wrt, built_in=True)
        assert [fault.message for fault in found if fault.node.name != "stop_gradient"] == []
