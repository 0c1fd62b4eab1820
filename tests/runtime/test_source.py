"""`kernel_source`, and what it shows of loops."""

import subprocess
import sys

import numpy as np
import pytest

import minigraph as mg
from minigraph.native import library


def recurrent(length):
    xs, w = mg.placeholder("xs", (length, 3, 8)), mg.init.xavier_uniform((8, 8))
    loss = mg.scan(lambda h, x: (mg.tanh(h @ w + x), h), xs[0], xs)[1].mean()
    return xs, [loss, mg.optim.AdamOptimizer().minimize(loss)]


def test_it_is_the_text_that_an_executor_compiles(monkeypatch):
    sources, load = [], library.load_libraries

    def noted(recipes, threads):
        sources.extend(source for source, _ in recipes if "\n// Of " in source)
        return load(recipes, threads)

    monkeypatch.setattr(library, "load_libraries", noted)
    xs, nodes = recurrent(None)
    runner = mg.Executor(nodes, backend="compiled")
    for length in (10, 1000):
        runner.run(feed_dict={xs: np.ones((length, 3, 8))})
    assert sources == [mg.kernel_source(nodes)]


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_the_code_of_a_loop_does_not_grow_with_its_steps(target):
    short, long = (mg.kernel_source(recurrent(length)[1], target) for length in (20, 20_000))
    assert "mg_tanh(" in short and len(long) < 1.1 * len(short)


def test_a_whole_loop_is_one_foreign_call():
    xs, nodes = recurrent(50)
    runner, feeds, calls = mg.Executor(nodes, backend="compiled"), {xs: np.ones((50, 3, 8), "f4")}, []
    runner.run(feed_dict=feeds)
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    try:
        runner.run(feed_dict=feeds)
    finally:
        sys.setprofile(None)
    assert calls.count("call") < 15


def test_it_needs_no_compiler_and_no_pycuda():
    script = (
        "import sys; sys.modules['pycuda'] = None; import minigraph as mg; x = mg.placeholder('x', (None, 9)); "
        "print(mg.kernel_source(mg.softmax(x), 'cuda'), mg.kernel_source([mg.softmax(x)]))"
    )
    text = subprocess.check_output([sys.executable, "-c", script], env={"PATH": "", "CC": "none"}, text=True)
    assert "KERNEL(softmax_0_kernel" in text and "MG_TASK(softmax_0)" in text


def test_feeds_lend_shapes_and_nothing_runs():
    x, w = mg.placeholder("x"), mg.init.zeros(3)
    step = mg.assign(w, w + x.sum(0))
    with pytest.raises(mg.FeedError, match=r"rank of 'x'.*example in feed_dict"):
        mg.kernel_source([step])
    with pytest.raises(mg.OptionError, match="'c', 'cuda'"):
        mg.kernel_source([step], "metal")
    assert "MG_TASK(sum_0)" in mg.kernel_source([step], feed_dict={"x": np.ones((5, 3))}) and not w.value.any()
