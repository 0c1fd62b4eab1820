import pytest

import minigraph as mg
from tests.viz.browsing import PROJECTOR, program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def exported(tmp_path):
    def export(subject, suffix, *arguments, **options):
        mg.viz.export(subject, tmp_path / f"graph{suffix}", *arguments, **options)
        content = (tmp_path / f"graph{suffix}").read_bytes()
        return content if suffix in (".png", ".pdf") else content.decode()

    return export


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "page.html"


@pytest.fixture
def new_page(browser, file):
    """Any console message, error or dialog fails the test, and so does a request for a file that it did not write."""
    contexts, problems, own = [], [], (file.parent.as_uri(), "blob:")

    def make(size=PROJECTOR, **options):
        viewport = {"width": size[0], "height": size[1]}
        contexts.append(browser.new_context(offline=True, color_scheme="dark", viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        return page

    yield make
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def page(new_page):
    return new_page()
