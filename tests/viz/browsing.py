"""Using the page as a reader would, and measuring what the reader sees. `page` may also be a notebook's frame."""

import os
import shutil

import pytest

PHONES, PROJECTOR = [(360, 640), (412, 800)], (1280, 720)


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") and names[0] == "chromium" else pytest.skip)(f"needs {names[0]} on PATH")
    return path


def settled(page):
    """Waits for a layout that is made in the background."""
    page.wait_for_selector('#canvas[aria-busy="false"]')


def titles(page, selector=".box"):
    settled(page)
    return page.locator(f"{selector} .title").all_text_contents()


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")
    page.press("#search", "Escape")


def fact(page, label):
    return page.locator(f'#details dd[data-label="{label}"]')


def tab(page, name):
    page.locator("#tabs").get_by_role("button", name=name, exact=True).click()
    settled(page)


def in_sight(page, selector):
    """For each match, whether all of it is within the drawing's window, with nothing else on top."""
    script = """elements => elements.map((element) => {
        const box = element.getBoundingClientRect(), room = document.getElementById("canvas").getBoundingClientRect();
        const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        return box.left >= room.left && box.right <= room.right && box.top >= room.top && box.bottom <= room.bottom
            && Boolean(top?.closest("#drawing"));
    })"""
    return page.locator(selector).evaluate_all(script)


def smallest_text(page, selector):
    """In pixels on the screen."""
    script = """elements => Math.min(...elements.map((element) =>
        parseFloat(getComputedStyle(element).fontSize) * (element.getScreenCTM?.().a ?? 1)))"""
    assert page.locator(selector).count()
    return round(page.locator(selector).evaluate_all(script), 2)


def in_notebook(page, file, shown):
    """The frame in which a notebook shows an object."""
    file.write_text(f'<!DOCTYPE html><meta charset="utf-8">{shown._repr_html_()}', encoding="utf-8")
    page.goto(file.as_uri())
    frame = page.locator("iframe").element_handle().content_frame()
    settled(frame)
    return frame
