"""Forward mode, the table, loops that are walked through, textbook forms, the update and figures."""

import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import minigraph as mg
from minigraph.ops.losses.base import Loss
from minigraph.viz.walkthrough.glossary import _LEGENDS
from minigraph.viz.walkthrough.textbook import chain_rule, loss_value
from minigraph.viz.walkthrough.walk import Walk
from tests import op_table
from tests.viz.graphs import AWKWARD, baydin, mlp, named, nested, rnn
from tests.viz.test_explain import Cube, lines, steps_to, verdicts

MODES = pytest.mark.parametrize("mode", ["reverse", "forward"])


def cells(table):
    return {name: rest for name, *rest in (re.split(r"\s{2,}", row) for row in table.splitlines()[2:])}


def test_the_tables_of_baydin_et_al():
    """Tables 2 and 3 of "Automatic differentiation in machine learning: a survey"."""
    forward, reverse = (cells(mg.explain(*baydin(), mode=mode).table()) for mode in ("forward", "reverse"))
    assert list(forward) == list(reverse) == ["x1", "x2", "v1", "v2", "v3", "v4", "f"]
    assert [row[0] for row in forward.values()][2:] == ["ln(x1)", "x1 · x2", "sin(x2)", "v1 + v2", "v4 − v3"]

    def column(table, index):
        return pytest.approx([float(row[index]) for row in table.values()], abs=2e-3)

    assert [float(row[1]) for row in forward.values()] == pytest.approx([2, 5, 0.693, 10, -0.959, 10.693, 11.652], 1e-3)
    assert column(forward, -2) == [1, 0, 0.5, 5, 0, 5.5, 5.5]
    assert column(forward, -1) == [0, 1, 0, 2, 0.284, 2, 1.716]
    assert column(reverse, -1) == [5.5, 1.716, 1, 1, -1, 1, 1]
    assert forward["v2"][2] == "ẋ1 · x2 + ẋ2 · x1"


def test_a_table_is_text_and_in_a_notebook_html():
    x, y = named("<b>$x")
    table = mg.explain(y, x, {x: 1}).table()
    assert repr(table) == str(table)
    assert "<b>$x" in "".join(ElementTree.fromstring(table._repr_html_()).itertext())


@pytest.mark.parametrize("row", [row for row in op_table.ROWS if row.build().wrt], ids=lambda row: row.name)
def test_every_op_in_forward_mode(row):
    output, _, wrt, feeds = row.build(shapes="batch")
    explanation = mg.explain(output, wrt, feeds, mode="forward")
    ends = [step for step in explanation.steps if step.title.startswith("End of")]
    for end, gradient in zip(ends, mg.evaluate(mg.gradients(output, wrt), feeds), strict=True):
        assert end.value.sum() == pytest.approx(np.ravel(gradient)[:1].sum(), rel=2e-3, abs=1e-5)
    assert not any("leaves out" in note for step in explanation.steps for note in step.notes)  # rule and result agree


def test_two_values_with_the_same_tangent_keep_their_own_symbols():
    x = mg.placeholder("x", ())
    step = mg.explain((x + 1) * (x + 2), x, {x: 3}, mode="forward").steps[-3]
    assert lines(step)["rule"] == "ḟ = v̇1 · v2 + v̇2 · v1"
    assert lines(step)["numbers"] == "ḟ = 1 · 5 + 1 · 4 = 9"


def test_a_tangent_of_zero_meets_no_infinite_slope():
    x, y = mg.placeholder("x", ()), mg.placeholder("y", ())
    explanation = mg.explain(x + mg.sqrt(y), [x, y], {x: 1, y: 0}, mode="forward")
    assert explanation.gradients == [1, math.inf]
    assert "leaves out each term whose tangent is 0" in str(explanation)


@MODES
@pytest.mark.parametrize("model", [mlp, rnn, nested])
def test_both_modes_give_the_gradients(model, mode):
    loss, weights, feeds = model()
    explanation = mg.explain(loss, weights, feeds, mode=mode)
    for found, expected in zip(explanation.gradients, mg.evaluate(mg.gradients(loss, weights), feeds)):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert set(verdicts(explanation)) == {"agrees"}
    assert len(explanation.table().splitlines()) > 8


@MODES
def test_an_input_that_is_not_used_gets_zero(mode):
    x, y = mg.placeholder("x", ()), mg.placeholder("y", ())
    explanation = mg.explain(x * 2, [x, y], {x: 1, y: 2}, mode=mode)
    assert explanation.gradients == [2, 0]
    assert "∂f/∂y = " in str(explanation)


def test_digits():
    assert "v1 = ln(2) = 0.69\n" in str(mg.explain(*baydin(), digits=2))
    assert "0.6931472" in mg.explain(*baydin(), digits=7).table()


@MODES
def test_the_update_and_the_new_loss(mode):
    x, w = mg.placeholder("x", ()), mg.Variable("w", 3.0)
    explanation = mg.explain(mg.square(w * x - 1), [w], {x: 2}, mode=mode, learning_rate=0.05)
    update, again = explanation.steps[-2:]
    assert (update.phase, update.node.name, update.value) == ("update", "w", 2)
    assert lines(update)["numbers"] == "new w = 3 − 0.05 · 20 = 2"
    assert lines(again) == {"before": "f = 25", "after": "new f = 9"}
    assert w.value == 3


def test_the_new_loss_takes_the_branch_of_the_new_weight():
    w = mg.Variable("w", 1.0)
    assert mg.explain(mg.cond(w > 0, lambda: 3 * w, lambda: w * w), w, learning_rate=1).steps[-1].value == 4


@MODES
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_walked_step_by_step(mode, reverse):
    xs, h = mg.placeholder("xs", (None,)), mg.placeholder("h", ())

    def step(h, x):
        new = h * x
        new.name = "state"
        return new, h

    last, ys = mg.scan(step, h, xs, reverse=reverse)
    output = 2 * last + (ys * [1, 10]).sum()
    explanation = mg.explain(output, [h, last], {xs: [3, 4], h: 5}, mode=mode)
    assert explanation.gradients == [24 + (14 if reverse else 31), 2]
    titles = [step.title for step in explanation.steps if "state" in step.title][:2]
    assert titles == [f"Compute state_{i}, in step {i} of scan" for i in ([1, 0] if reverse else [0, 1])]
    assert explanation.steps[-1].node is output


@MODES
def test_a_while_loop_and_a_branch_are_walked_as_they_ran(mode):
    x = mg.placeholder("x", ())
    output = mg.while_loop(lambda s: s < 10, lambda s: mg.cond(s > 2, lambda: s * s, lambda: s + x), x)
    explanation = mg.explain(output, x, {x: 1.75}, mode=mode)
    assert explanation.gradients == [14]  # of (2x)²
    ways = re.findall(r"is \w+, so (.*?)\.", str(explanation))
    second, first = "cond takes its second branch", "cond takes its first branch"
    assert ways == ["while_loop goes on", second, "while_loop goes on", first, "while_loop stops"]


@MODES
def test_a_loop_that_is_long_or_has_python_in_it_says_why_it_is_one_step(mode):
    x = mg.placeholder("x", (), "float64")
    long = mg.explain(mg.scan(lambda h, _: (h * 1.001, None), x, length=1000)[0], x, {x: 1}, mode=mode)
    assert "more than 300 values" in str(long)
    assert long.gradients == [pytest.approx(1.001**1000)]
    python = mg.explain(mg.scan(lambda h, _: (Cube(h), None), x, length=2)[0], x, {x: 1}, mode=mode)
    assert "holds an op in Python" in str(python)
    assert python.gradients == [9]


LOSSES = {
    "mse": lambda x, t, **options: mg.losses.mse(x, t, **options),
    "bce": lambda x, t, **options: mg.losses.binary_cross_entropy(x, t, **options),
    "logits": lambda x, t, **options: mg.losses.binary_cross_entropy_with_logits(x, t, **options),
    "dense": lambda x, t, **options: mg.losses.softmax_cross_entropy(x, t, **options),
    "sparse": lambda x, t, **options: mg.losses.sparse_softmax_cross_entropy(x, mg.argmax(t, 1), **options),
}


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("name", LOSSES)
def test_a_textbook_form_equals_the_ops_own_rule(name, reduction, random):
    x, t = (mg.Variable(letter, random.uniform(0.1, 0.9, (3, 4)), dtype="float64") for letter in "xt")
    loss, tangent = LOSSES[name](x, t, reduction=reduction), mg.constant(random.normal(size=(3, 4)), "float64")
    walk, incoming = Walk(loss, [x], {}, 4), mg.constant(1.5, "float64")
    forms = [loss_value(loss, walk), chain_rule(loss, 0, incoming, walk), chain_rule(loss, 0, tangent, walk, True)]
    own = [loss, mg.gradients(1.5 * loss, [x])[0], mg.jvp(loss, [x], [tangent])]
    for found, expected in zip(mg.evaluate([form.root for form in forms]), mg.evaluate(own)):
        np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_textbook_forms_are_printed():
    z, y = mg.placeholder("z", (2, 3)), mg.placeholder("y", (2,), "int32")
    feeds = {z: np.log([[1, 1, 2], [1, 3, 4]]), y: [2, 0]}
    explanation = mg.explain(mg.losses.sparse_softmax_cross_entropy(z, y), z, feeds)
    assert lines(*steps_to(explanation, z))["rule"] == "∂L/∂z = ∂L/∂L · (p − onehot(y)) / N"
    assert re.search(r"p: \(2, 3\).*\n +0.25 +0.25 +0.5\n +0.125 +0.375 +0.5", str(explanation))
    assert "onehot(u): a row for each label" in str(explanation)
    x = mg.placeholder("x", ())
    (step,) = steps_to(mg.explain(mg.sigmoid(x), x, {x: math.log(3)}), x)
    assert lines(step)["rule"] == "∂f/∂x = ∂f/∂f · σ(x) · (1 − σ(x))"
    assert lines(step)["numbers"] == "∂f/∂x = 1 · 0.75 · (1 − 0.75) = 0.1875"


@pytest.mark.parametrize(
    "labels, options",
    [([2, -100], {"ignore_index": -100}), ([2, 0], {"label_smoothing": 0.1}), ([2, 0], {"mask": [1, 0]})],
)
def test_no_textbook_form_where_it_would_be_false(labels, options):
    z = mg.Variable("z", np.ones((2, 3), "float32"))
    text = str(mg.explain(mg.losses.sparse_softmax_cross_entropy(z, labels, **options), z))
    assert "onehot" not in text
    assert "z is the prediction, and y the labels" in text


def test_a_loss_formula_names_its_options():
    z = mg.Variable("z", np.eye(2, 3, dtype="float32"))
    text = str(mg.explain(mg.losses.sparse_softmax_cross_entropy(z, [0, 1], label_smoothing=0.1), z))
    assert "L = sum((1 − smoothing)·(logsumexp(z) − z[y]) + smoothing·mean(logsumexp(z) − z)) / divisor" in text
    assert all(part in text for part in ["smoothing=0.1", "divisor = 2", "sparse_softmax_cross_entropy(z, labels)"])
    text = str(mg.explain(mg.losses.huber(z, np.zeros((2, 3)), delta=2, mask=np.ones((2, 3)), divisor=10), z))
    assert all(part in text for part in ["sum(mask · (d²/2", "divisor = 10", "delta=2"])


@pytest.mark.parametrize("a, b, rules", [
    ((3,), (3,), ["∂f/∂v1 · b", "∂f/∂v1 · a"]),
    ((2, 3), (3,), ["outer(∂f/∂v1, b)", "aᵀ @ ∂f/∂v1"]),
    ((3,), (3, 2), ["b @ ∂f/∂v1", "outer(a, ∂f/∂v1)"]),
])  # fmt: skip
def test_products_with_a_vector(a, b, rules, random):
    nodes = [mg.Variable(name, random.normal(size=shape), dtype="float64") for name, shape in [("a", a), ("b", b)]]
    product = nodes[0] @ nodes[1]
    output = mg.sin(product).sum()
    explanation, walk = mg.explain(output, nodes), Walk(output, nodes, {}, 4)
    for place, (node, rule) in enumerate(zip(nodes, rules)):
        assert lines(*steps_to(explanation, node))["rule"] == f"∂f/∂{node.name} = {rule}"
        form = chain_rule(product, place, mg.cos(product), walk)
        np.testing.assert_allclose(mg.evaluate(form.root), explanation.gradients[place])


def test_dropout_says_that_it_drops_nothing():
    x = mg.placeholder("x", (2,))
    text = str(mg.explain(mg.dropout(x, 0.5).sum(), x, {x: [1, 2]}))
    assert "f(x) = sum(dropout(x))" in text
    assert "drops nothing" in text
    assert "counter" not in text


def test_a_fused_gradient_says_by_which_input():
    x, k = (mg.Variable(name, np.ones((1, 1, 3, 3), "float32")) for name in "xk")
    explanation = mg.explain(mg.conv2d(x, k), [x, k])
    assert [lines(*steps_to(explanation, node))["rule"][-5:] for node in (x, k)] == ["by x)", "by k)"]


def test_rows_of_a_weight_are_no_batch():
    w, b = mg.placeholder("w", (3, 2)), mg.placeholder("b", (2,))
    assert "batch" not in str(mg.explain(mg.tanh(w * b).sum(), [w, b], {w: np.ones((3, 2)), b: [1, 2]}))


def test_a_rule_of_the_wrong_shape_is_named():
    class Summing(mg.Elementwise):
        numpy, kernel = staticmethod(lambda x: x**3), "x * x * x"

        def gradient(self, output_grad):
            return [(3 * self.inputs[0] ** 2 * output_grad).sum()]

    x = mg.placeholder("x", (3,))
    assert verdicts(mg.explain(Summing(x), x, {x: [1, 2, 3]})) == ["WRONG RULE"]


def test_the_letters_of_every_built_in_loss_are_defined():
    def kinds(base):
        return [x for kind in base.__subclasses__() for x in [kind, *kinds(kind)]]

    own = [x for x in kinds(Loss) if x.__module__.startswith("minigraph.") and "formula" in vars(x)]
    assert {x.__name__ for x in own if "prediction" not in x.formula} == set(_LEGENDS)


def test_a_bias_shows_its_numbers_and_its_sum_names_the_batch():
    x, b = mg.placeholder("x", (None, 16)), mg.Variable("b", np.zeros(16, "float32"))
    text = str(mg.explain((x * (x + b)).sum(), b, {x: np.tile(np.arange(101, 117), (3, 1))}))
    assert "∂f/∂b = sum(∂f/∂v1, over the batch)" in text
    assert all(f" {3 * number}" in text for number in range(101, 117))


def test_a_value_with_many_uses_makes_no_long_lines():
    x = mg.placeholder("x", ())
    explanation = mg.explain(mg.stack([x * i for i in range(1, 41)]).sum(), x, {x: 1})
    sums = [lines(step).get("sum so far") or lines(step)["sum"] for step in steps_to(explanation, x)]
    assert max(map(len, sums)) < 160
    assert re.fullmatch(
        r"∂f/∂x = 814 \[37 earlier\] \+ 3 \[from v3\] \+ 2 \[from v2\] \+ 1 \[from v1\] = 820", sums[-1]
    )


def test_a_forgotten_output_grad_is_not_approved():
    class Forgetful(Cube):
        def gradient(self, output_grad):
            return [3 * self.inputs[0] ** 2]

    x = mg.placeholder("x", ())
    explanation = mg.explain(Forgetful(x), x, {x: 2})
    assert "WRONG RULE" in verdicts(explanation)
    assert "agrees" not in verdicts(explanation)
    assert "output_grad" in explanation.steps[-1].notes[0]


def svg_text(file):
    return [element.text for element in ElementTree.parse(file).iter("{http://www.w3.org/2000/svg}text")]


def test_a_figure_has_what_is_known_at_its_step(tmp_path):
    explanation, file = mg.explain(*baydin()), tmp_path / "walk.svg"
    explanation.save(file)
    assert {"v1 = ln(x1)", "0.6931", "grad 5.5", "grad 1.716"} <= set(svg_text(file))
    explanation.save(file, step=3)
    assert {"3. Compute v1", "v1 = ln(2) = 0.6931", "?"} <= set(svg_text(file))
    assert not any("grad" in text for text in svg_text(file))
    explanation.save(file, step=steps_to(explanation, explanation.steps[0].node)[0])
    assert "grad 5 + ?" in svg_text(file)
    for suffix, start in [
        (".png", b"\x89PNG"),
        (".pdf", b"%PDF"),
        (".tikz", rb"\begin{tikzpicture}"),
        (".md", b"# The"),
    ]:
        explanation.save(file.with_suffix(suffix), step=3)
        assert file.with_suffix(suffix).read_bytes().startswith(start)
    assert re.findall("### .*", file.with_suffix(".md").read_text("utf-8")) == ["### 3. Compute v1"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@MODES
def test_documents_and_figures_compile_and_stay_on_the_page(mode, tmp_path):
    inputs, outputs = zip(*map(named, AWKWARD))
    awkward = mg.stack(outputs).sum(), inputs[:3], dict.fromkeys(inputs, 1)
    (tmp_path / "figure.tex").write_text(
        r"\documentclass{article}\usepackage{tikz}\begin{document}\input{walk.tikz}\end{document}"
    )
    for task in (mlp(), awkward):
        explanation = mg.explain(*task, mode=mode, learning_rate=0.1)
        explanation.save(tmp_path / "walk.tex")
        explanation.save(tmp_path / "walk.tikz", step=len(explanation.steps) // 2)
        for name in ("figure.tex", "walk.tex"):
            command = ["pdflatex", "-halt-on-error", "-no-shell-escape", name]
            done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
            assert done.returncode == 0, done.stdout[-1000:]
        assert task is awkward or b"Overfull \\hbox" not in done.stdout


def test_bad_options(tmp_path):
    output, wrt, feeds = baydin()
    for options, message in [
        ({"mode": "backward"}, "reverse"),
        ({"digits": 0}, "at least 1"),
        ({"digits": 30}, "at most 17"),
        ({"learning_rate": -1}, "learning_rate"),
    ]:
        with pytest.raises(mg.OptionError, match=message):
            mg.explain(output, wrt, feeds, **options)
    with pytest.raises(mg.OptionError, match="is neither"):
        mg.explain(output, output.inputs[0], feeds, learning_rate=0.1)
    with pytest.raises(mg.OptionError, match="numbers 1 to 17"):
        mg.explain(output, wrt, feeds).save(tmp_path / "walk.svg", step=18)
    p = mg.Variable("p", [0.5])
    with pytest.raises(mg.OptionError, match="smaller learning_rate"):
        mg.explain(mg.losses.binary_cross_entropy(p, [1.0]), p, learning_rate=1)
