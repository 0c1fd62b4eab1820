"""The walkthrough's page: its formulas, its table, and the numbers that it computes after an edit."""

import json
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import minigraph as mg
from minigraph.viz.page import program
from minigraph.viz.page.views import array_json
from minigraph.viz.subject import Probe
from tests import op_table
from tests.viz.browsing import PHONES, fact, in_notebook, settled, smallest_text
from tests.viz.graphs import AWKWARD, baydin, mlp, named, nested, rnn
from tests.viz.test_explain import Cube

WEB = Path(program.__file__).with_name("web")


def opened(page, file, explanation, step=None):
    explanation.save(file, step)
    page.goto(file.as_uri())
    settled(page)
    return page


def edit(page, name, number):
    page.get_by_label(name, exact=True).fill(str(number))


def everything_shown(page):
    """The text of the boxes, the panel and the table, at each step but the check."""
    script = """() => {
        view.showsTable = true;
        return view.steps.map((step, index) => {
            goToStep(index + 1);
            return step.phase === "check" ? [] : ["drawing", "step", "table"].map((id) => $(id).textContent);
        });
    }"""
    return page.evaluate(script)


def bare_scripts(page, kernels=()):
    texts = [(WEB / f"{name}.js").read_text("utf-8") for name in ("functions", "evaluate", "numbers")]
    listed = ", ".join(f"(x, y, z, w) => ({text})" for text in kernels)
    page.add_script_tag(content="\n".join([f"const KERNELS = [{listed}];", *texts]))


def test_the_page_computes_every_op_and_its_gradient_as_python_does(page):
    """The programs are written for one set of numbers and run on another, so no result can be a stored one."""
    tasks, expected, kernels, lacking = {}, {}, {}, set()
    for row in op_table.ROWS:
        output, _, wrt, feeds = row.build()
        nodes = [output, *(mg.gradients(output, wrt) if wrt else [])]
        others = {x: (value * 0.97).astype(x.dtype) if x in wrt else value for x, value in feeds.items()}
        writer = program.ProgramWriter(list(feeds))
        writer.kernels = kernels
        try:
            code = writer.program(nodes, feeds, stabilize=False)
            tasks[row.name] = [code, [writer.constant(np.asarray(value, x.dtype)) for x, value in others.items()]]
        except program.Fixed as reason:
            lacking.add(str(reason))
        else:
            expected[row.name] = Probe(nodes, stabilize=False)(others)
    bare_scripts(page, kernels)
    script = """text => Object.fromEntries(Object.entries(JSON.parse(text)).map(([name, [code, inputs]]) =>
        [name, evaluate(code, inputs.map(stored)).map(({ shape, data }) => [shape, Array.from(data).join(" ")])]))"""
    for name, results in page.evaluate(script, json.dumps(tasks)).items():
        for (shape, text), value in zip(results, expected[name], strict=True):
            found = np.array([float(x) for x in text.split()]).reshape(shape)
            assert found.shape == value.shape, name
            np.testing.assert_allclose(found, value, rtol=2e-5, atol=2e-6, err_msg=name)
    assert len(tasks) > 0.9 * len(op_table.ROWS), lacking


def test_the_pages_functions_in_their_corners(page):
    x = mg.placeholder("x", (None,), "float64")
    at = np.array([-np.inf, -900, -30, -2.9, -2.5, -2, -1, -0.5, 0, 1e-9, 0.5, 1, 1.5, 2.01, 6, 900, np.inf, np.nan])
    nodes = [f(x) for f in (mg.erf, mg.gelu, mg.sigmoid, mg.softplus, mg.silu, mg.round, mg.tanh)]
    nodes += [mg.gelu(x, True), x % 1.5, x % -2, x // 0.1, x // -2, x**x, mg.copysign(1, x), mg.logaddexp(x, -x)]
    writer = program.ProgramWriter([x])
    code = writer.program(nodes, {x: np.ones_like(at)}, stabilize=False)
    bare_scripts(page, writer.kernels)
    script = "([code, x]) => evaluate(code, [stored(x)]).map(({ data }) => Array.from(data))"
    found = page.evaluate(script, json.loads(json.dumps([code, writer.constant(at)])))
    for node, own, expected in zip(nodes, found, Probe(nodes, stabilize=False)({x: at})):
        np.testing.assert_allclose(own, expected, rtol=1e-11, err_msg=node.name)


@pytest.mark.parametrize("digits", [2, 4])
def test_the_page_describes_an_array_as_python_does(page, digits, random):
    numbers = [0, -0.0, 1, 0.125, 2.5, 1234.5, 12345, 99999.5, 1e-4, 1.5e-5, -3e20, np.inf, np.nan]
    arrays = [np.array(x, "float32") for x in [*numbers, numbers, [1, 2.25], [[7]], [3] * 5, []]]
    arrays += [np.array([True, False]), np.arange(6, dtype="int32").reshape(2, 3) * 12345]
    arrays += [random.normal(size=shape).astype("float32") for shape in [(2, 3, 4), (17, 3), (37, 53), (200,)]]
    bare_scripts(page)
    stored = json.loads(json.dumps([program.ProgramWriter([]).constant(x) for x in arrays]))
    found = page.evaluate("([all, digits]) => all.map((x) => described(stored(x), digits))", [stored, digits])
    assert found == json.loads(json.dumps([array_json(x, digits) for x in arrays]))


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_after_an_edit_every_step_is_as_python_would_have_made_it(new_page, file, mode):
    page = opened(new_page(), file, mg.explain(*baydin(), mode=mode, learning_rate=0.1))
    before = everything_shown(page)
    for name, number in {"x1": 0.75, "x2": -3, "learning rate": 0.02}.items():
        edit(page, name, number)
    fresh = opened(new_page(), file, mg.explain(*baydin((0.75, -3)), mode=mode, learning_rate=0.02))
    assert everything_shown(page) == everything_shown(fresh) != before
    page.click("#reset")
    assert everything_shown(page) == before


@pytest.mark.parametrize("model", [mlp, rnn, nested])
def test_gradient_steps_are_those_of_python(page, file, model, monkeypatch):
    if model is nested:  # the page then runs the loops and branches themselves
        monkeypatch.setattr("minigraph.viz.walkthrough.unrolling.MOST_NODES", 0)
    loss, weights, feeds = model()
    opened(page, file, mg.explain(loss, weights, feeds, digits=6))
    edit(page, "learning rate", 0.001)
    for _ in range(3):
        page.click("#descend")
    expected = []
    for _ in range(4):
        value, *gradients = mg.evaluate([loss, *mg.gradients(loss, weights)], feeds)
        expected.append(float(value))
        for x, gradient in zip(weights, gradients):
            if x in feeds:
                feeds[x] = feeds[x] - 0.001 * gradient
            else:
                x.assign(x.value - 0.001 * gradient)
    assert [float(x) for x in page.inner_text("#losses b").split(" → ")] == pytest.approx(expected, rel=2e-5)
    assert "falls" in page.inner_text("#losses")
    page.keyboard.press("End")
    assert page.locator("#step dt").all_inner_texts() == ["agrees"] * len(weights)


def test_the_address_holds_the_edits(page, file):
    opened(page, file, mg.explain(*baydin(), learning_rate=0.1), step=3)
    first = page.text_content("#drawing")
    edit(page, "x1", 0.3)
    page.click("#descend")
    edited = page.text_content("#step")
    page.reload()
    assert page.text_content("#step") == edited
    page.evaluate("location.hash = 'step=3'")
    expect(page.locator("#drawing")).to_have_text(first)
    page.evaluate("location.hash = 'at=1_2_3_4'")
    page.get_by_text("other inputs than this page").wait_for()


def test_the_check_follows_an_edit_onto_a_kink(page, file):
    x = mg.placeholder("x", ())
    explanation = mg.explain(mg.relu(x) * 3, x, {x: 1})
    opened(page, file, explanation, explanation.steps[-1])
    assert page.locator("#step dt").all_inner_texts() == ["agrees"]
    edit(page, "x", 0)
    assert page.locator("#step dt").all_inner_texts() == ["DIFFERS"]
    assert "differences 1.5" in page.text_content("#step dd")


def test_an_edit_that_cannot_be_followed_is_refused_with_its_reason(page, file):
    z, y = mg.placeholder("z", (1, 2)), mg.placeholder("y", (1,), "int32")
    loss = mg.losses.sparse_softmax_cross_entropy(mg.cond(z.sum() > 0, lambda: 2 * z, lambda: -z), y)
    opened(page, file, mg.explain(loss, z, {z: [[1, 2]], y: [0]}))
    before = page.text_content("#drawing")
    for name, number, reason in [
        ("y[0]", 2, "does not accept"),
        ("y[0]", 0.5, "no int32"),
        ("z[0, 1]", 1e39, "no float32"),
        ("z[0, 0]", -5, "goes another way"),
        ("learning rate", -1, "at least 0"),
    ]:
        edit(page, name, number)
        assert reason in page.inner_text("#refusal")
        assert page.get_by_label(name, exact=True).get_attribute("aria-invalid") == "true"
        assert page.text_content("#drawing") == before
    edit(page, "y[0]", 1)
    assert page.inner_text("#refusal") == ""
    assert f"{np.log1p(np.exp(-2)):.4g}" in page.text_content("#drawing")


def test_an_element_of_a_large_array_is_picked_by_its_index(page, file):
    w = mg.Variable("w", np.zeros((20, 30), "float32"))
    opened(page, file, mg.explain(w[7, 11] * 2, w))
    for name, number in {"index 0 of w": 7, "index 1 of w": 11, "w": 4.25}.items():
        edit(page, name, number)
    assert "8.5" in page.text_content("#drawing")


class Hostile(mg.Elementwise):
    numpy, kernel = np.sin, "alert(x)</script>"

    def gradient(self, output_grad):
        return [output_grad * mg.cos(self.inputs[0])]


@pytest.mark.parametrize(
    "function, shape, dtype, reason",
    [
        (Cube, (), "float32", "cube is computed by Python code"),
        (Hostile, (), "float32", "cannot compute hostile"),
        (mg.sort, (3,), "float32", "cannot compute argsort"),
        (mg.tanh, (), "float16", "no float16"),
        (mg.tanh, (300, 300), "float32", "more than 50,000"),
        (lambda x: x @ x, (150, 150), "float32", "too slow"),
    ],
)
def test_a_fixed_page_says_why(page, file, function, shape, dtype, reason):
    x = mg.placeholder("x", shape, dtype)
    opened(page, file, mg.explain(function(x), x, {x: np.ones(shape)}))
    assert reason in page.inner_text("#what-if")
    assert page.locator("#what-if input").count() == 0
    assert "alert" not in file.read_text("utf-8").replace('"alert"', "")


def test_a_node_shows_what_the_walk_knows_of_it_so_far(page, file):
    x = mg.placeholder("x", ())
    opened(page, file, mg.explain(x * x, x, {x: 3}))
    for step, label, text in [
        (2, "gradient", "nothing has arrived yet"),
        (4, "gradient of f so far", "3"),
        (5, "gradient of f", "6"),
    ]:
        page.evaluate(f"goToStep({step})")
        page.click(".box.input")
        assert fact(page, label).inner_text() == text


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_the_function_and_its_table_fit_a_projector(page, file, mode):
    opened(page, file, mg.explain(*baydin(), mode=mode)).click("#show-table")
    assert page.text_content("#function") == "f(x1,x2)=ln(x1)+x1·x2−sin(x2)"
    assert page.locator("#table tr").count() == 8
    assert page.evaluate(
        "(({ scrollWidth: a, clientWidth: b, scrollHeight: c, clientHeight: d }) => a <= b && c <= d)($('table'))"
    )
    assert page.locator("#table mfrac").count() > 0
    assert smallest_text(page, "#table math") >= 16


@pytest.mark.parametrize("size", PHONES)
def test_editing_on_a_phone(new_page, file, size):
    page = opened(new_page(size, has_touch=True), file, mg.explain(*baydin()), step=14)
    page.tap("#edit")
    edit(page, "x1", 1)
    page.tap("#descend")
    assert "5.959 → " in page.inner_text("#losses")
    assert page.evaluate("[document.body, $('tools'), $('panel')].every((x) => x.scrollWidth <= x.clientWidth)")


def test_editing_in_a_notebook_where_names_stay_text(page, file):
    inputs, outputs = zip(*map(named, AWKWARD))
    frame = in_notebook(page, file, mg.explain(mg.stack(outputs).sum(), inputs, dict.fromkeys(inputs, 1)))
    before = frame.text_content("#drawing")
    frame.locator("#what-if .grid input").first.fill("2.5")
    assert frame.text_content("#drawing") != before
    assert all(name in frame.text_content("#what-if") for name in AWKWARD)
    assert frame.locator("#what-if :is(b, script, img)").count() == 0
