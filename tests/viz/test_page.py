"""The HTML page in headless Chromium, with the network off."""

import numpy as np
import pytest

import minigraph as mg
from tests.viz.browsing import fact, find, in_notebook, in_sight, settled, smallest_text, tab, titles
from tests.viz.graphs import AWKWARD, blocks, mlp, named, nested, penalty, rnn, unrolled


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    loss, feeds = blocks(4)
    file = tmp_path_factory.mktemp("model") / "page.html"
    mg.viz.export(mg.Executor([loss, mg.optim.SGDOptimizer(0.1).minimize(loss)], backend="compiled"), file, feeds)
    return file


@pytest.fixture
def model(page, file, model_file):
    file.write_bytes(model_file.read_bytes())
    page.goto(file.as_uri())
    settled(page)
    return page


def microseconds(texts):
    return [float(text.partition(" µs")[0].replace(",", "")) for text in texts]


def test_step_to_the_end_fold_a_scope_and_find_the_executors_numbers(page, file):
    loss, weights, feeds = mlp()
    value, *gradients = mg.Executor([loss, *mg.gradients(loss, weights)]).run(feed_dict=feeds)
    explanation = mg.explain(loss, weights, feeds)
    explanation.save(file)
    page.goto(file.as_uri())

    page.click("#next")
    assert "grad" not in page.locator("#drawing").text_content()
    for step in explanation.steps[1:]:
        page.keyboard.press("ArrowRight")
        assert page.text_content("#step h2") == step.title
        if step.title == "Back through tanh, from v3 to v2":
            assert titles(page, ".active") == ["v2 = v1 + b"]
            assert page.locator(".arrow.lit.reversed").count() == 1
    assert page.is_disabled("#next")
    assert page.locator('#step dd[data-label="agrees"]').count() == 4

    page.locator(".box", has_text="L = ").click()
    assert float(fact(page, "value").text_content()) == pytest.approx(float(value), rel=1e-5)
    assert "graphs.py" in fact(page, "line").text_content()
    find(page, "output/b")
    cells = page.locator("#details figure", has_text="gradient").locator("td").all_text_contents()
    np.testing.assert_allclose(list(map(float, cells)), gradients[3], rtol=1e-3)

    before = titles(page)
    page.click("#fit")
    page.locator(".label", has_text="hidden").click()
    assert len(titles(page)) == len(before) - 4
    page.locator(".box", has_text="⊞ hidden").click()
    assert titles(page) == before


def test_partners_kernels_and_their_source(page, file):
    loss, weights, feeds = mlp()
    executor = mg.Executor([loss, mg.optim.SGDOptimizer(0.1).minimize(loss)], backend="compiled")
    mg.viz.export(executor, file, feeds)
    page.goto(file.as_uri())
    find(page, "output/b")
    cells = page.locator("#details figure", has_text="gradient").locator("td").all_text_contents()
    np.testing.assert_allclose(list(map(float, cells)), mg.evaluate(mg.gradients(loss, weights), feeds)[3], rtol=1e-3)

    find(page, "hidden/tanh")
    fact(page, "backward partners").locator("button").first.click()
    assert page.locator(".chosen.backward").count() == 1
    fact(page, "forward partner").locator("button").click()
    assert fact(page, "name").text_content() == "hidden/tanh"
    fact(page, "runs in").locator("button").first.click()
    assert page.text_content('#tabs [aria-current="true"]') == "Kernels"
    source = page.text_content("#details pre")
    assert "tanh" in source
    assert source in [row.source for row in executor.profile(feed_dict=feeds).rows]
    assert "µs" in fact(page, "time").text_content()

    for name in ("Graph", "Optimized", "Kernels"):
        tab(page, name)
        page.keyboard.press("End")
        assert len(titles(page, ".active")) == 1


def test_pan_zoom_turn_and_theme(page, file):
    mg.viz.export(mlp()[0], file)
    page.goto(file.as_uri())
    page.click("#fit")
    box = page.locator(".box", has_text="tanh")
    start = box.bounding_box()
    page.mouse.move(10, 200)
    page.mouse.down()
    page.mouse.move(60, 200, steps=5)
    page.mouse.up()
    assert box.bounding_box()["x"] == pytest.approx(start["x"] + 50, abs=1)
    page.keyboard.press("+")
    assert box.bounding_box()["width"] == pytest.approx(start["width"] * 1.25, rel=0.02)
    page.click("#fit")
    assert box.bounding_box() == pytest.approx(start, abs=1)
    page.click("#turn")
    assert box.bounding_box() != pytest.approx(start, abs=1)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    assert background() != "rgb(255, 255, 255)"
    page.click("#theme")
    assert background() == "rgb(255, 255, 255)"


def test_awkward_names_stay_text(page, file):
    inputs, outputs = zip(*map(named, AWKWARD))
    mg.viz.export(outputs, file, depth=1)
    page.goto(file.as_uri())
    assert titles(page) == [name for name in AWKWARD for _ in range(2)]
    assert page.locator(".label").all_text_contents() == [f"⊟ {name}" for name in AWKWARD]

    mg.explain(outputs[6], [inputs[6]], {inputs[6]: 1}).save(file)
    page.goto(file.as_uri())
    page.keyboard.press("End")
    assert AWKWARD[6] in page.text_content("h1")
    assert AWKWARD[6] in page.text_content("#step")


def test_a_huge_graph_opens_folded_and_search_reaches_inside(page, file):
    mg.viz.export(unrolled(1000), file)
    page.goto(file.as_uri())
    assert len(titles(page)) == 13
    find(page, "step777/tanh")
    assert titles(page, ".chosen") == ["tanh"]
    assert len(titles(page)) < 100


def test_a_click_opens_a_loop_and_then_what_is_in_it(page, file):
    loss, wrt, feeds = nested()
    mg.viz.export(mg.gradients(loss, wrt), file, feeds)
    page.goto(file.as_uri())
    before = titles(page)
    assert titles(page, ".body") == ["⊞ scan", "⊞ scan (backward)"]
    for name in ("scan", "while_loop", "cond"):
        page.click("#fit")
        page.locator(".box", has=page.get_by_text(f"⊞ {name}", exact=True)).click()
        assert fact(page, "op").text_content() == name
    assert page.locator(".label").all_text_contents()[-2:] == ["⊟ if true", "⊟ if false"]
    assert {"square", "predicate", "next state"} < set(titles(page))
    assert page.locator(".arrow.carry").count() == 2  # the state and the condition, but not the count of steps
    page.click("#fit")
    page.locator(".label", has_text="scan").click()
    assert titles(page) == before
    assert page.locator("#details figure", has_text="value").locator("td").all_text_contents()[1:] == ["5.625", "7"]


def test_a_walk_takes_a_long_loop_as_one_step(page, file, monkeypatch):
    monkeypatch.setattr("minigraph.viz.walkthrough.unrolling.MOST_NODES", 0)
    explanation = mg.explain(*rnn())
    explanation.save(file)
    page.goto(file.as_uri())
    result = page.locator(".box", has_text="v1 = last carry").locator(".value")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert result.text_content() == "?"
    page.keyboard.press("ArrowRight")
    assert (titles(page, ".active"), result.text_content()) == (["⊞ scan"], "[0.933, 0.801]")
    for _ in range(4):
        page.keyboard.press("ArrowRight")
    assert (titles(page, ".active"), page.locator(".arrow.lit.reversed").count()) == (["h"], 1)


def test_a_notebook_cell(page, file):
    x = mg.placeholder("x", ())
    frame = in_notebook(page, file, mg.explain(x * x, [x], {x: 3}))
    frame.locator("#next").click()
    assert frame.locator("#step h2").text_content() == "Read x"


def test_a_variable_shows_the_gradient_that_trains_it_and_links_to_it_and_its_update(page, file):
    loss, _, feeds = penalty()
    mg.viz.export(mg.Executor([loss, mg.optim.SGDOptimizer(0.1).minimize(loss)], backend="numpy"), file, feeds)
    page.goto(file.as_uri())
    find(page, "variable")
    figure = page.locator("#details figure", has_text="gradient of L, which trains it")
    assert figure.locator("td").all_text_contents() == ["4", "132"]
    for link, title in [("gradient node", "∂L/∂a"), ("gradient by", "a"), ("updated by", "assign a"), ("updates", "a")]:
        fact(page, link).locator("button").click()
        assert (titles(page, ".chosen"), in_sight(page, ".chosen")) == ([title], [True])
    page.keyboard.press("Home")
    times = microseconds(page.locator("#rankings output").all_text_contents())  # on NumPy, of the ops
    assert times == sorted(times, reverse=True) and len(times) > 5


def test_each_first_view_of_a_model_can_be_read(model):
    assert {"⊞ block1 … block3 (3 like block0)", "⊞ block1 … block3 (3 like block0) (backward)"} < set(titles(model))
    for name in ("Graph", "Optimized", "Kernels"):
        tab(model, name)
        assert len(titles(model)) <= 40
        assert smallest_text(model, ".box text") >= 12
        assert sum(in_sight(model, ".box")) >= 5


def test_an_opened_scope_shows_its_label_and_a_breadcrumb_and_all_can_be_folded(model):
    model.click("#fold-all")
    folded = titles(model)
    for name in ("block0", "attention"):
        model.get_by_text(f"⊞ {name}", exact=True).first.click()
        settled(model)
        assert in_sight(model, f'.label:text-is("⊟ {name}")') == [True]
    assert model.locator("#crumbs button").all_text_contents() == ["⊟ block0", "⊟ attention"]
    model.locator("#crumbs button").last.click()
    assert "⊞ attention" in titles(model)
    model.click("#fold-all")
    assert (titles(model), model.locator(".label, #crumbs button").count()) == (folded, 0)


def test_links_differ_and_search_goes_both_ways(model):
    find(model, "block0/attention/attention")
    links = fact(model, "backward partners").locator("button").all_text_contents()
    assert sorted(links) == [f"attention_gradient by {name}" for name in "kqv"]
    model.fill("#search", " mlp/ w ")
    seen = []
    for key in ["Shift+Enter", "Shift+Enter", "Enter", "Enter"]:
        model.press("#search", key)
        seen.append((model.text_content("#matches"), fact(model, "name").text_content()))
    assert seen == [(f"{number + 1} of 4", f"block{number}/mlp/w") for number in (3, 2, 3, 0)]


def test_kernels_are_ranked_found_and_named_and_their_source_scrolls(model):
    tab(model, "Kernels")
    count = int(model.get_attribute("#position", "max"))
    model.click("#rankings .more")
    times = microseconds(model.locator("#rankings output").all_text_contents())
    assert (len(times), times) == (count, sorted(times, reverse=True))
    model.click("#fold-all")
    settled(model)
    assert model.locator(".box.folded").count() == model.locator(".box.folded", has_text="µs").count() >= 8
    assert sum(microseconds(model.locator(".box text", has_text="µs").all_text_contents())) == pytest.approx(
        sum(times), abs=0.1 * count
    )
    model.locator("#rankings button").first.click()
    assert microseconds([fact(model, "time").text_content()]) == times[:1]
    find(model, "matmul")
    assert fact(model, "routine").text_content() in ("products.mg_matmul", "mg_gemm (BLAS)")

    model.set_viewport_size({"width": 700, "height": 200})
    find(model, "tanh")
    model.press("#details pre", "End")
    model.wait_for_function("() => document.querySelector('pre').scrollTop > 0")
    assert model.input_value("#position") == "0"


def test_a_long_list_says_how_much_it_holds_back(page, file):
    x = mg.placeholder("x", (2,))
    loss = mg.concatenate([x * number for number in range(2, 32)]).sum()
    mg.viz.export(mg.gradients(loss, [x]), file)
    page.goto(file.as_uri())
    find(page, "concatenate")
    links = fact(page, "backward partners").locator("button")
    held_back = int(links.last.text_content().removeprefix("Show ").removesuffix(" more"))
    links.last.click()
    assert len(set(links.all_text_contents())) == links.count() == 24 + held_back >= 30
