"""Redraws every picture in this folder: python docs/images/make_pictures.py

It needs the `test` extra and a `chromium` on PATH.
"""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import minigraph as mg
from minigraph.layers import Embedding, LayerNorm, Linear

HERE = Path(__file__).resolve().parent
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def logistic():
    x, w, b = (mg.placeholder(name, ()) for name in "xwb")
    return mg.log(1 + mg.exp(w * x + b)), [w, x, b], {x: 2, w: -1, b: 0.5}


def reused():
    x = mg.placeholder("x", ())
    u = x * x
    u.name = "u"
    return u * u + u, [x], {x: 3}


def broadcast():
    x = mg.placeholder("x", (None, 2))
    w, b = mg.Variable("w", [[1, 0, -1], [2, 1, 0]]), mg.Variable("b", [1, 0, -1])
    return mg.sum(mg.square(x @ w + b)), [w, b], {x: [[1, 2], [0, 1], [-1, 1], [2, 0]]}


def overflow():
    x = mg.placeholder("x", ())
    return mg.log(1 + mg.exp(x)), [x], {x: 100}


def mlp():
    x, y = mg.placeholder("x", (None, 784)), mg.placeholder("y", (None,), "int32")
    hidden, output = Linear(784, 64, activation=mg.relu, name="hidden"), Linear(64, 10, name="output")
    loss = mg.losses.sparse_softmax_cross_entropy(output(hidden(x)), y)
    random = np.random.default_rng(0)
    return loss, {x: random.random((32, 784)), y: random.integers(0, 10, 32)}


def transformer(blocks=2, width=32, length=8, heads=4, symbols=30):
    def attend(h):
        def by_head(name):
            return mg.transpose(
                Linear(width, width, name=name)(h).reshape(-1, length, heads, width // heads), (0, 2, 1, 3)
            )

        seen = mg.attention(by_head("query"), by_head("key"), by_head("value"), causal=True)
        return Linear(width, width, name="mix")(mg.transpose(seen, (0, 2, 1, 3)).reshape(-1, length, width))

    x, y = (mg.placeholder(name, (None, length), "int32") for name in "xy")
    h = Embedding(symbols, width)(x) + mg.init.random_normal((length, width), stddev=0.1, name="positions")
    for block in range(blocks):
        with mg.scope(f"block{block}"):
            with mg.scope("attention"):
                change = attend(LayerNorm(width)(h))
            h = h + change
            with mg.scope("mlp"):
                inner = Linear(width, 4 * width, activation=mg.gelu, name="up")(LayerNorm(width)(h))
                change = Linear(4 * width, width, name="down")(inner)
            h = h + change
    loss = mg.losses.sparse_softmax_cross_entropy(Linear(width, symbols, name="out")(h), y)
    text = np.random.default_rng(0).integers(0, symbols, (4, length + 1))
    return loss, {x: text[:, :-1], y: text[:, 1:]}


def recurrent():
    xs, h, w = mg.placeholder("xs", (5, 3)), mg.placeholder("h", (3,)), mg.Variable("w", np.eye(3, dtype="float32"))
    return mg.scan(lambda h, x: (mg.tanh(h @ w + x), None), h, xs)[0].sum()


def training(loss):
    return mg.Executor([loss, mg.optim.AdamOptimizer(1e-3).minimize(loss)], seed=0)


def screenshot(browser, file, name, step=0, tab=None, theme="light", size=(1100, 640)):
    page = browser.new_page(viewport=dict(zip(["width", "height"], size)), color_scheme=theme, device_scale_factor=1.5)
    page.goto(file.as_uri())
    if tab:
        page.get_by_role("button", name=tab, exact=True).click()
    for _ in range(step):
        page.keyboard.press("ArrowRight")
    page.wait_for_selector('#canvas[aria-busy="false"]')
    Image.open(io.BytesIO(page.screenshot())).quantize(256).save(HERE / name, optimize=True)


def step_number(explanation, title):
    return next(number for number, step in enumerate(explanation.steps, 1) if title in step.title)


def main(folder, browser):
    file = folder / "page.html"
    for model, title, name in [
        (logistic, "from v1 to w", "walkthrough.png"),
        (reused, "from v1 to u", "reused-node.png"),
        (broadcast, "to b", "broadcast.png"),
        (overflow, "to x", "overflow.png"),
    ]:
        explanation = mg.explain(*model())
        explanation.save(file)
        screenshot(browser, file, name, step_number(explanation, title))

    loss, feeds = mlp()
    executor = training(loss)
    mg.viz.export(executor, HERE / "mlp.svg")
    mg.viz.export(executor, file, feeds)
    screenshot(browser, file, "kernels.png", step=2, tab="Kernels", size=(1280, 760))

    loss, feeds = transformer()
    weights = [node for node in training(loss).topo_order if isinstance(node, mg.Variable) and node.trainable]
    mg.explain(loss, weights, feeds).save(file)
    screenshot(browser, file, "transformer.png", theme="dark", size=(1280, 1000))

    mg.viz.export(recurrent(), HERE / "loop.svg", depth=1)

    x = mg.placeholder("x", ())
    (slope,) = mg.gradients(mg.sin(x), [x])
    mg.viz.export(mg.gradients(slope, [x]), HERE / "second-derivative.svg", {x: 1})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        main(Path(temporary), playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE))
