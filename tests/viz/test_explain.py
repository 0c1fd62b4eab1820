import math
import re

import numpy as np
import pytest

import minigraph as mg
from tests import op_table
from tests.viz.graphs import AWKWARD, Polar, mlp, named, nested, rnn


def lines(step):
    return {label: str(formula) for label, formula in step.lines}


def steps_to(explanation, node):
    return [step for step in explanation.steps if step.target is node and step.node is not node]


def verdicts(explanation):
    return [label for label, _ in explanation.steps[-1].lines]


class Cube(mg.Op):
    def __init__(self, x, factor=3):
        super().__init__(Cube, [x])
        self.factor = factor

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = input_vals[0].asnumpy() ** 3

    def gradient(self, output_grad):
        return [self.factor * self.inputs[0] ** 2 * output_grad]


def test_a_scalar_expression():
    x, w, b = (mg.placeholder(name, ()) for name in "xwb")
    explanation = mg.explain(mg.log(1 + mg.exp(w * x + b)), [w, b, x], {x: 2, w: -1, b: 0.5})
    slope = 1 / (1 + math.exp(1.5))
    np.testing.assert_allclose(explanation.gradients, [2 * slope, slope, -slope], rtol=1e-6)
    assert [step.phase for step in explanation.steps] == ["forward"] * 8 + ["backward"] * 8 + ["check"]
    assert lines(*steps_to(explanation, w)) == {
        "forward": "v1 = w · x",
        "incoming": "∂f/∂v1 = 0.1824",
        "rule": "∂f/∂w = ∂f/∂v1 · x",
        "numbers": "∂f/∂w = 0.1824 · 2 = 0.3649",
    }
    assert lines(explanation.steps[7])["stable form"] == "f = softplus(v2) = 0.2014"
    assert verdicts(explanation) == ["agrees"] * 3
    assert "∂f/∂w = 0.1824 · 2 = 0.3649" in str(explanation)


def test_a_reused_node_waits_for_all_its_users():
    x = mg.placeholder("x", ())
    u = x * x
    u.name = "u"
    explanation = mg.explain(u * u + u, x, {x: 3})
    steps = steps_to(explanation, u)
    assert [(float(step.value), float(step.total)) for step in steps] == [(1, 1), (9, 10), (9, 19)]
    assert lines(steps[1])["sum so far"] == "∂f/∂u = 1 [from f] + 9 [from v1, left] + ? [from v1, right]"
    assert lines(steps[2])["sum"] == "∂f/∂u = 1 [from f] + 9 [from v1, left] + 9 [from v1, right] = 19"
    assert [step.title.rpartition(", ")[2] for step in steps[1:]] == ["its left input", "its right input"]
    assert explanation.steps.index(steps[2]) < explanation.steps.index(steps_to(explanation, x)[0])
    assert explanation.gradients == [114]


def test_a_broadcast_is_mentioned_only_where_the_fed_shapes_have_one():
    x, b = mg.placeholder("x"), mg.placeholder("b")
    output = mg.square(x + b).sum()
    (step,) = steps_to(mg.explain(output, [b], {x: np.ones((2, 3, 4)), b: np.ones((3, 1))}), b)
    assert lines(step)["rule"] == "∂f/∂b = sum(∂f/∂v1, axes=(0, 2))"
    assert "from (3, 1) to (2, 3, 4)" in step.notes[0]
    (step,) = steps_to(mg.explain(output, [b], {x: [1, 2], b: [3, 4]}), b)
    assert (lines(step)["rule"], step.notes) == ("∂f/∂b = ∂f/∂v1", [])


def test_a_users_rule_is_printed_as_it_is_and_checked():
    x = mg.placeholder("x", ())
    right, wrong = (mg.explain(Cube(x, factor), [x], {x: 2}) for factor in (3, 2))
    assert lines(*steps_to(right, x))["rule"] == "∂f/∂x = 3 · x^2 · ∂f/∂f"
    assert lines(*steps_to(wrong, x))["numbers"] == "∂f/∂x = 2 · 2^2 · 1 = 8"
    assert (verdicts(right), verdicts(wrong)) == (["agrees"], ["DIFFERS", "WRONG RULE"])
    many = mg.placeholder("many", (50,))
    assert "DIFFERS" in verdicts(mg.explain(Cube(many, 3.01), [many], {many: np.linspace(1, 2, 50)}))


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_the_printed_numbers_add_up_to_what_is_claimed(mode):
    """Python's own precedence judges the parentheses."""
    x, y = mg.placeholder("x", (), "float64"), mg.placeholder("y", (), "float64")
    output = (x - (y - x)) / (x * y) - -(mg.square(-x) ** y) + mg.tanh(x / (y / x)) * mg.sqrt(y) + mg.cos(x - y) ** 3
    checked = 0
    for step in mg.explain(output, [x, y], {x: -1.5, y: 0.75}, mode, digits=15).steps:
        for label, formula in step.lines:
            if label in ("numbers", "sum") and formula.text.count(" = ") == 2:
                _, middle, result = formula.text.split(" = ")
                python = re.sub(r" \[.*?\]", "", middle).translate(
                    str.maketrans({"·": "*", "−": "-", "^": "**", "²": "**2"})
                )
                assert eval(python, {**vars(math), "ln": math.log}) == pytest.approx(float(result), rel=1e-9), (
                    formula.text
                )
                checked += 1
    assert checked > 35


def test_it_agrees_with_an_executor_and_shows_a_fused_loss(executor):
    loss, weights, feeds = mlp()
    explanation = mg.explain(loss, weights, feeds)
    for found, expected in zip(explanation.gradients, executor(mg.gradients(loss, weights)).run(feed_dict=feeds)):
        np.testing.assert_allclose(found, np.asarray(expected), rtol=1e-4, atol=1e-6)
    assert verdicts(explanation) == ["agrees"] * 4
    text = str(explanation)
    assert "L = −sum(onehot(y) · ln(p)) / N" in text
    assert "∂L/∂hidden/w = xᵀ @ ∂L/∂v1" in text
    assert "█" in text  # a heat map, where the array is too large to print


@pytest.mark.parametrize("row", [row for row in op_table.ROWS if row.build().wrt], ids=lambda row: row.name)
def test_every_op_can_be_explained(row):
    output, _, wrt, feeds = row.build(shapes="batch")
    explanation = mg.explain(output, wrt, feeds)
    assert verdicts(explanation) == ["agrees"] * len(wrt), str(explanation)
    assert all(
        "rule" in lines(step)
        for step in explanation.steps
        if step.value is not None and step.node.inputs and step.target is not step.node
    )


@pytest.fixture
def every_loop_is_too_long(monkeypatch):
    monkeypatch.setattr("minigraph.viz.walkthrough.unrolling.MOST_NODES", 0)


def test_a_long_loop_is_one_step_with_a_gradient_for_each_result(every_loop_is_too_long):
    xs, h = mg.placeholder("xs", (2,)), mg.placeholder("h", ())
    last, ys = mg.scan(lambda h, x: (h * x, h), h, xs)
    last.name = "last"
    explanation = mg.explain(2 * last + ys.sum(), [h], {xs: [3, 4], h: 5})
    assert [step.title for step in explanation.steps[:3]] == ["Read xs", "Read h", "Compute (last, v1)"]
    assert lines(explanation.steps[2])["numbers"] == "(last, v1) = scan(5, [3, 4]) = (60, [5, 15])"
    (step,) = steps_to(explanation, h)
    assert [str(x) for label, x in step.lines if label == "incoming"] == ["∂f/∂last = 2", "∂f/∂v1 = [1, 1]"]
    assert lines(step)["rule"] == "∂f/∂h = scan_gradient(∂f/∂last, ∂f/∂v1, h, xs)"
    assert step.value == 2 * 12 + 1 + 3


def test_an_input_that_the_used_results_of_a_loop_ignore(tmp_path, every_loop_is_too_long):
    a, b = mg.placeholder("a", ()), mg.placeholder("b", ())
    (first, _), _ = mg.scan(lambda c, _: ((c[0] * 2, c[1] * 3), None), (a, mg.exp(b)), length=2)
    explanation = mg.explain(first, [a, b], {a: 1, b: 1})
    assert explanation.gradients == [4, 0]
    assert "f = scan(a)" in str(explanation)
    explanation.save(tmp_path / "walk.html")


@pytest.mark.parametrize("value, taken", [(1, "true"), (-1, "false")])
def test_a_branch_says_which_way_it_went(value, taken, every_loop_is_too_long):
    x = mg.placeholder("x", ())
    assert f"predicate is {taken}" in str(mg.explain(mg.cond(x > 0, lambda: x * x, lambda: -x), [x], {x: value}))


def test_an_overflow_inside_a_body_shows_what_an_executor_gives():
    x = mg.placeholder("x", ())
    explanation = mg.explain(mg.recompute(lambda: mg.log(1 + mg.exp(x)))(), [x], {x: 100})
    assert lines(explanation.steps[-1])["an executor"] == "∂f/∂x = 1"


def test_the_rule_of_a_users_op_with_several_results():
    r, angle = mg.placeholder("r", ()), mg.placeholder("angle", ())
    x, y = Polar(r, angle).results
    both, one = (mg.explain(output, [angle], {r: 2, angle: 0.5}) for output in (x * y, mg.square(y)))
    assert lines(*steps_to(both, angle))["rule"] == "∂f/∂angle = ∂f/∂v2 · v1 − ∂f/∂v1 · v2"
    assert lines(*steps_to(one, angle))["rule"] == "∂f/∂angle = ∂f/∂v1 · polar(r, angle)[0] − 0 · v1"
    assert verdicts(both) == verdicts(one) == ["agrees"]


@pytest.mark.parametrize("model", [rnn, nested])
@pytest.mark.parametrize(
    "derivative",
    [
        lambda output, w: mg.gradients(output, [w])[0],
        lambda output, w: mg.jvp(output, [w], [mg.cos(w)]),
        lambda output, w: mg.jacobian(output * w, w),
    ],
    ids=["gradients", "jvp", "jacobian"],
)
def test_derivatives_can_be_explained(model, derivative, tmp_path):
    loss, (w, *_), feeds = model()
    explanation = mg.explain(mg.square(derivative(loss, w)).sum(), [w], feeds)
    assert verdicts(explanation) == ["agrees"]
    explanation.save(tmp_path / "walk.html")


def test_a_sparse_embedding():
    table, ids = mg.Variable("table", [[1.0], [2.0], [3.0]]), mg.placeholder("ids", (3,), "int32")
    explanation = mg.explain(mg.square(mg.embedding(table, ids, sparse=True)).sum(), [table], {ids: [2, 0, 2]})
    np.testing.assert_array_equal(explanation.gradients[0], [[2], [0], [12]])
    assert lines(*steps_to(explanation, table))["rule"] == "∂f/∂table = embedding_gradient(checked_rows(ids), ∂f/∂v1)"


def test_a_users_composite_and_loss_are_one_step_each():
    class Swish(mg.Composite):
        def expand(self, x):
            return x * mg.sigmoid(x)

    class Quartic(mg.losses.Loss):
        def term(self, prediction, target):
            return mg.square(mg.square(prediction - target))

    x, y = mg.placeholder("x", (None,)), mg.placeholder("y", (None,))
    explanation = mg.explain(Quartic(Swish(x), y, mask=[1, 0]), [x], {x: [1, 2], y: [0, 1]})
    computed = [step for step in explanation.steps if step.title.startswith("Compute")]
    assert [step.title for step in computed] == ["Compute v1", "Compute L"]
    assert lines(computed[1])["fused loss"] == "L = sum(mask · ((prediction − target)²)²) / divisor"
    assert "by the chain rule" in computed[1].notes[0]
    assert lines(*steps_to(explanation, x))["rule"] == "∂L/∂x = swish_gradient(∂L/∂v1, x)"
    assert verdicts(explanation) == ["agrees"]


def test_the_graph_is_walked_as_written_even_where_it_overflows():
    x = mg.placeholder("x", ())
    explanation = mg.explain(mg.log(1 + mg.exp(x)), [x], {x: 100})
    assert np.isnan(explanation.gradients[0])
    assert lines(explanation.steps[-1]) == {"DIFFERS": "∂f/∂x = nan, and by differences 1", "an executor": "∂f/∂x = 1"}


def test_no_gradient_passes_stop_gradient():
    x = mg.placeholder("x", (2,))
    explanation = mg.explain(mg.stop_gradient(x), [x], {x: [1, 2]})
    np.testing.assert_array_equal(explanation.gradients, [[0, 0]])
    assert "passes no gradient" in steps_to(explanation, x)[0].notes[0]


def test_inner_nodes_repeats_and_the_output_itself_as_targets():
    x = mg.placeholder("x", ())
    u = 2 * x
    y = u * u
    explanation = mg.explain(y, [u, x, x, y], {x: 3})
    assert explanation.gradients == [12, 24, 24, 1]
    assert verdicts(explanation) == ["agrees"] * 4


def test_namesakes_get_different_symbols():
    a, b, c = (mg.placeholder(name, ()) for name in ["x", "x", "v1"])
    assert "v2 = x · x#2" in str(mg.explain(a * b + c, [a], {a: 1, b: 2, c: 3}))


def test_a_deep_graph():
    y = x = mg.placeholder("x", ())
    for _ in range(3000):
        y = y + 1
    assert mg.explain(y, [x], {x: 0}).gradients == [1]


def test_bad_arguments(tmp_path):
    x, other = mg.placeholder("x", ()), mg.placeholder("other", (), "int32")
    with pytest.raises(mg.GradientError, match="only float values"):
        mg.explain(x * x, [other], {x: 1})
    with pytest.raises(mg.FeedError, match="no value was fed for 'x'"):
        mg.explain(x * x, [x])
    with pytest.raises(mg.OptionError, match="at least one"):
        mg.explain(x * x, [], {x: 1})
    with pytest.raises(mg.OptionError, match=r"\.tex"):
        mg.explain(x * x, [x], {x: 1}).save(tmp_path / "walk.jpg")


def awkward_explanation(names):
    inputs, outputs = zip(*map(named, names))
    return mg.explain(mg.stack(outputs).sum(), inputs, dict.fromkeys(inputs, 1))


def test_awkward_names_stay_text_in_markdown(tmp_path):
    awkward_explanation(AWKWARD).save(tmp_path / "walk.md")
    text = (tmp_path / "walk.md").read_text(encoding="utf-8")
    prose = re.sub(r"(?ms)^(`{3,})text\n.*?^\1$", "", text)
    assert not re.search(r"[<>*`\[\]$]", re.sub(r"\\.", "", prose))
    for name in AWKWARD:
        assert name in re.sub(r"\\(.)", r"\1", prose)


def test_latex_has_the_rule_and_keeps_names_as_text(tmp_path):
    x = mg.placeholder(r"\input{x}_50%", ())
    mg.explain(mg.log(x), [x], {x: 4}).save(tmp_path / "walk.tex")
    text = (tmp_path / "walk.tex").read_text(encoding="utf-8")
    assert r"= \frac{1}{4} = 0.25" in text
    assert r"\input" not in text
    assert not re.search(r"(?<!\\)%", text)
