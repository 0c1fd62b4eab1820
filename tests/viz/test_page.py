"""The HTML page in headless Chromium, with the network off."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import minigraph as mg
from tests.viz.graphs import AWKWARD, mlp, named, nested, rnn, unrolled

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "page.html"


@pytest.fixture
def page(browser, file):
    """Any console message, error, dialog, or request for another file fails the test."""
    context = browser.new_context(offline=True, color_scheme="dark")
    page, problems = context.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
    yield page
    context.close()
    assert problems == []


def titles(page, selector=".box"):
    return page.locator(f"{selector} .title").all_text_contents()


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")
    page.press("#search", "Escape")


def fact(page, label):
    return page.locator(f'#details dd[data-label="{label}"]')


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

    for tab in ("Graph", "Optimized", "Kernels"):
        page.get_by_role("button", name=tab, exact=True).click()
        page.keyboard.press("End")
        assert page.locator(".box.active").count() == 1


def test_pan_zoom_turn_and_theme(page, file):
    mg.viz.export(mlp()[0], file)
    page.goto(file.as_uri())
    box = page.locator(".box", has_text="tanh")
    start = box.bounding_box()
    page.mouse.move(10, 100)
    page.mouse.down()
    page.mouse.move(60, 100, steps=5)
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


def test_a_walk_takes_a_loop_as_one_step(page, file):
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
    file.write_text(f'<meta charset="utf-8">{mg.explain(x * x, [x], {x: 3})._repr_html_()}', encoding="utf-8")
    page.goto(file.as_uri())
    frame = page.frame_locator("iframe")
    frame.locator("#next").click()
    assert frame.locator("#step h2").text_content() == "Read x"
