"""What every page shares: the address, phones and projectors, the keyboard, saving, and notebooks."""

from xml.etree import ElementTree

import pytest

import minigraph as mg
from tests.viz.browsing import (
    PHONES,
    PROJECTOR,
    fact,
    find,
    in_notebook,
    in_sight,
    settled,
    smallest_text,
    tab,
    titles,
)
from tests.viz.graphs import AWKWARD, mlp, named, unrolled
from tests.viz.reading import SVG, page_data


@pytest.fixture(scope="module")
def walk():
    return mg.explain(*mlp())


@pytest.fixture
def opened(page, file, walk):
    walk.save(file)
    page.goto(file.as_uri())
    return page


def place(page):
    settled(page)
    shown = page.text_content('#tabs [aria-current="true"]'), page.input_value("#position"), titles(page, ".chosen")
    return *shown, titles(page), page.get_attribute("#drawing", "transform")


def saved_svg(page, frame):
    with page.expect_download() as download:
        frame.click("#save")
    return download.value.path().read_text(encoding="utf-8")


def test_the_place_survives_a_reload_a_change_of_tab_and_back(opened):
    page, places = opened, [place(opened)]
    for act in [
        lambda: page.click("#next"),
        lambda: (page.locator("#position").fill("14"), page.click("#zoom-in")),
        lambda: tab(page, "Graph"),
        lambda: page.click("#fold-all"),
        lambda: find(page, "output/b"),
    ]:
        act()
        places.append(place(page))
    assert len(set(map(str, places))) == 6
    page.reload()
    assert place(page) == places[-1]
    for earlier in places[-2::-1]:
        page.go_back()
        assert place(page) == earlier
    page.go_forward()
    page.go_forward()
    tab(page, "Graph")
    tab(page, "Walkthrough")
    assert place(page) == places[2]


def test_an_address_can_be_shared_and_a_stale_one_says_so(opened, new_page, file):
    opened.locator("#position").fill("14")
    find(opened, "output/b")
    other = new_page()
    other.goto(opened.url)
    assert place(other)[:4] == place(opened)[:4] == ("Walkthrough", "14", ["b"], titles(opened))
    for stale in ["step=999", "step=x", "view=Kernels", "node=n999", "open=s99"]:
        other.goto(f"{file.as_uri()}#{stale}")
        assert "does not have" in other.text_content("#message")
        assert place(other)[:3] == ("Walkthrough", "0", [])


def test_a_resize_keeps_the_zoom_and_the_middle(opened):
    def from_middle():
        box, room = opened.locator(".box").first.bounding_box(), opened.locator("#canvas").bounding_box()
        return [box["x"] - room["x"] - room["width"] / 2, box["y"] - room["y"] - room["height"] / 2, box["width"]]

    opened.click("#zoom-in")
    before = from_middle()
    opened.set_viewport_size({"width": 900, "height": 600})
    opened.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert from_middle() == pytest.approx(before, abs=1)


@pytest.mark.parametrize("size", [PHONES[0], pytest.param(PHONES[1], marks=pytest.mark.slow), PROJECTOR], ids=str)
def test_steps_can_be_read(new_page, file, walk, size):
    page = new_page(size)
    walk.save(file)
    page.goto(file.as_uri())
    assert smallest_text(page, ".box text") >= 12
    assert page.locator("#position").bounding_box()["width"] >= 120
    for control in page.locator("header button:visible, footer button:visible").evaluate_all(
        "all => all.map((x) => x.getBoundingClientRect().toJSON())"
    ):
        assert 0 <= control["left"] < control["right"] <= size[0] and control["bottom"] <= size[1]
        assert min(control["width"], control["height"]) >= 32
    for _ in walk.steps:
        page.keyboard.press("ArrowRight")
        assert in_sight(page, ".box.active") == [True]
        assert smallest_text(page, ".box.active text") >= (16 if size == PROJECTOR else 12)
        assert page.evaluate("[document.documentElement, $('panel')].every((x) => x.scrollWidth <= x.clientWidth)")
    assert smallest_text(page, "#step :is(h2, dt, dd, p)") >= 16


def test_stepping_keeps_the_readers_zoom_until_the_overview(opened):
    first = smallest_text(opened, ".box text")
    opened.click("#zoom-out")
    opened.click("#zoom-out")
    for key in ["ArrowRight", "ArrowLeft", "End", "ArrowLeft"]:
        opened.keyboard.press(key)
        assert smallest_text(opened, ".box text") == pytest.approx(first * 0.64, abs=0.02)
    assert in_sight(opened, ".box.active") == [True]
    opened.click("#first")
    assert smallest_text(opened, ".box text") == first


def test_two_fingers_zoom_and_one_taps(new_page, file, walk):
    page = new_page(PHONES[0], has_touch=True, is_mobile=True)
    walk.save(file)
    page.goto(file.as_uri())
    page.tap("#next")
    page.locator(".box.active").tap()
    assert fact(page, "name").count() == 1
    before, screen = smallest_text(page, ".box text"), page.context.new_cdp_session(page)
    for kind, spread in [("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", None)]:
        fingers = [{"x": 180 + side * spread, "y": 250, "id": side + 1} for side in (-1, 1) if spread]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert smallest_text(page, ".box text") == pytest.approx(2 * before, rel=0.02)
    assert fact(page, "name").count() == 1  # the pinch was no tap


def test_the_keyboard_keeps_its_place_and_the_view_follows(page, file):
    mg.viz.export(unrolled(3), file, depth=0)
    page.goto(file.as_uri())
    focused = page.locator("#drawing :focus")
    page.locator(".box", has_text="step1").focus()
    page.keyboard.press("Enter")
    assert (focused.text_content(), in_sight(page, "#drawing :focus")) == ("⊟ step1", [True])
    page.keyboard.press(" ")
    assert focused.text_content().startswith("⊞ step1")
    page.keyboard.press("Enter")
    for _ in range(4):
        page.keyboard.press("+")
    for _ in range(10):
        page.keyboard.press("Tab")
        assert in_sight(page, "#drawing :focus") == [True]
    assert not all(in_sight(page, ".box"))
    page.locator("#crumbs button").press("Enter")
    assert focused.text_content().startswith("⊞ step1")
    page.focus("#next")
    page.keyboard.press("End")
    assert page.locator("#next:focus").count() == 1


def test_the_theme_is_remembered(opened):
    opened.click("#theme")
    opened.reload()
    assert opened.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_the_saved_svg_looks_like_the_page_without_its_style_sheet(opened, tmp_path):
    def looks(selector):
        script = "all => all.map(getComputedStyle).map((x) => [x.fill, x.stroke, x.strokeWidth, x.markerEnd])"
        return opened.locator(selector).evaluate_all(script)

    opened.locator("#position").fill("14")
    texts, shapes = opened.locator("#drawing text").all_text_contents(), looks("#drawing :is(rect, path, text)")
    file = tmp_path / "saved.svg"
    file.write_text(saved_svg(opened, opened), encoding="utf-8")
    assert [text.text or "" for text in ElementTree.parse(file).iter(f"{SVG}text")] == texts
    opened.goto(file.as_uri())
    assert looks("svg > g :is(rect, path, text)") == shapes


def test_in_a_notebook_all_works_and_its_history_is_left_alone(page, file):
    x, y = named(AWKWARD[6])
    frame = in_notebook(page, file, mg.explain(y, [x], {x: 1}))
    entries = page.evaluate("history.length")
    for control in ["#next", "#next", "#theme", "#zoom-out", "#tabs button >> nth=1", "#tabs button >> nth=0"]:
        frame.click(control)
    assert (frame.input_value("#position"), in_sight(frame, ".box.active")) == ("2", [True])
    assert page.evaluate("history.length") == entries
    texts = [text.text for text in ElementTree.fromstring(saved_svg(page, frame)).iter(f"{SVG}text")]
    assert f"⊟ {AWKWARD[6]}" in texts


def test_a_large_layout_says_that_it_works_and_leaves_the_page_alive(page, file):
    frame = in_notebook(page, file, unrolled(10, "cell"))
    script = """() => {
        const click = (element) => element.dispatchEvent(new Event("click", { bubbles: true }));
        click(document.querySelector(".box.folded"));
        return [document.getElementById("message").textContent, document.querySelectorAll(".box").length];
    }"""
    assert frame.evaluate(script) == ["Laying out 103 boxes…", 3]
    assert len(titles(frame)) == 102
    assert frame.text_content("#message") == ""


@pytest.mark.slow
def test_too_much_is_refused_with_a_message(page, file):
    mg.viz.export(unrolled(60), file)
    frames = [x["id"] for x in page_data(file.read_text(encoding="utf-8"))["views"][0]["items"] if x.get("folded")]
    page.goto(f"{file.as_uri()}#open={'.'.join(frames)}")
    assert (len(titles(page)), "too much" in page.text_content("#message")) == (13, True)


@pytest.mark.slow
def test_a_notebook_that_forbids_workers_still_gets_its_layout(browser, file):
    policy = """<meta http-equiv="Content-Security-Policy" content="worker-src 'none'">"""
    file.write_text(f'<meta charset="utf-8">{policy}{unrolled(6, "cell")._repr_html_()}', encoding="utf-8")
    with browser.new_context(offline=True) as context:  # the browser reports the refusal, which `page` would not allow
        page = context.new_page()
        page.goto(file.as_uri())
        frame = page.locator("iframe").element_handle().content_frame()
        frame.click(".box.folded")
        assert len(titles(frame)) == 62
