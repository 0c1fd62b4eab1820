"""How particular ops and feeds appear in pictures and walkthroughs."""

import numpy as np
import pytest
import scipy.sparse

import minigraph as mg
from minigraph.graph.results import Result
from minigraph.graph.traversal import topological_order
from minigraph.viz.pictures.labels import op_name, title_of
from tests.op_table import ROWS
from tests.viz.reading import mermaid_labels, page_data

W = np.ones((2, 1, 2), "float32")
FUNCTIONS = {name for module in (mg, mg.linalg, mg.losses) for name in dir(module)}
# What users write with brackets or `.at`, and the parts of functions that have no function of their own.
PARTS = {
    *("index", "slice", "flat_positions", "at_set", "at_add", "at_max", "at_min", "top_k_indices", "section"),
    *("broadcast_like", "reshape_like", "multiply_or_zero", "symmetric", "sparse_softmax_cross_entropy_gradient"),
}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_op_is_drawn_under_a_public_name(row, exported):
    output, _, _, feeds = row.build(shapes="batch")
    ops = [node for node in topological_order([output]) if isinstance(node, mg.Op) and not isinstance(node, Result)]
    assert set(map(op_name, ops)) <= FUNCTIONS | PARTS
    drawn = mermaid_labels(exported(output, ".mmd", feeds))
    left_out = {"arange"} if {"scan", "vmap"} & set(map(op_name, ops)) else set()  # the step numbers, which are unused
    assert set(map(title_of, ops)) - set(drawn) == left_out


@pytest.mark.parametrize("row", [row for row in ROWS if not row.build().wrt], ids=lambda row: row.name)
def test_an_op_without_a_gradient_can_be_in_a_walk(row):
    (output, _, _, feeds), scale = row.build(shapes="batch"), mg.placeholder("scale", ())
    walk = mg.explain(output.astype("float32") * scale, scale, {**feeds, scale: 2})
    (step,) = (step for step in walk.steps if step.phase == "forward" and step.node is output)
    assert "rule" in dict(step.lines)
    np.testing.assert_array_equal(step.value, mg.evaluate(output, feeds))
    assert [label for label, _ in walk.steps[-1].lines] == ["agrees"]


@pytest.mark.parametrize(
    ("build", "label", "formula"),
    [
        (
            lambda x: mg.conv1d(x, W, 2, groups=2),
            "conv1d<br/>stride=2, groups=2",
            "conv1d(x, c1, stride=2, groups=2)",
        ),
        (lambda x: mg.conv_transpose1d(x, W), "conv_transpose1d", "conv_transpose1d(x, c1)"),
        (lambda x: mg.interpolate(x, scale=2), "interpolate<br/>scale=2, mode=nearest", "(x, scale=2, mode=nearest)"),
        (lambda x: mg.adaptive_avg_pool1d(x, 1), "adaptive_avg_pool1d", "adaptive_avg_pool1d(x)"),
        (lambda x: mg.gelu(x, True), "gelu<br/>approximate=True", "gelu(x, approximate=True)"),
        (lambda x: mg.tile(x, 2), "tile<br/>count=2, axis=-1", "tile_gradient(∂f/∂f, x)"),
        (lambda x: mg.top_k(x, 1)[0], "top_k_indices<br/>k=1, axis=-1", "top_k_indices(x, k=1, axis=-1)"),
        (lambda x: x.at[0].add(1), "at_add", "f = at_add(x, 1, v2)"),
        (lambda x: x[:, mg.size(x, 0) :], "slice<br/>axis=1", "slice(x, v1, None, axis=1)"),
        (lambda x: mg.linalg.solve_triangular(x, x), "solve_triangular", "solve_triangular(x, x)"),
        (lambda x: mg.linalg.norm(x, 3, -1), "norm<br/>ord=3, axis=-1", "norm(x, ord=3, axis=-1)"),
    ],
)
def test_an_op_has_its_functions_name_and_its_settings(build, label, formula, exported):
    x = mg.placeholder("x", (1, 2, 2))
    assert f'("{label}<br/>' in exported(build(x), ".mmd").replace("int64 ", "")
    assert formula in str(mg.explain(build(x), x, {x: [[[1, 2], [3, 5]]]}))


@pytest.mark.parametrize(
    ("function", "rule"),
    [(mg.hypot, "∂f/∂x = ∂f/∂f · x / f"), (mg.logaddexp, "∂f/∂x = ∂f/∂f · σ(x − y)")],
)
def test_a_rules_exception_is_shown_only_where_it_applies(function, rule):
    x, y = mg.placeholder("x", ()), mg.placeholder("y", ())
    usual, infinite = (str(mg.explain(function(x, y), x, {x: value, y: value})) for value in (1, np.inf))
    assert rule in usual
    assert "where(" in infinite


def test_a_walk_has_one_draw_and_the_next_run_has_the_same():
    x = mg.placeholder("x", (3,))
    y = mg.scan(lambda h, _: (h * mg.random.gumbel((3,)), None), x * mg.random.normal((3,)), length=2)[0]
    executor, feeds = mg.Executor([y], backend="numpy"), {x: np.ones(3)}
    walk = mg.explain(y, x, feeds)
    assert [label for label, _ in walk.steps[-1].lines] == ["agrees"]
    (value,) = (step.value for step in walk.steps if step.phase == "forward" and step.node is y)
    np.testing.assert_allclose(walk.gradients[0], value, 1e-6)
    np.testing.assert_allclose(np.asarray(executor.run(feed_dict=feeds)[0]), value, 1e-6)


@pytest.mark.parametrize("suffix", [".dot", ".html"])
def test_a_picture_moves_no_counter(suffix, exported):
    noise = mg.random.normal((3,))
    executor, before = mg.Executor([noise], backend="numpy"), noise.counter.value
    exported(executor, suffix, {})
    assert noise.counter.value == before


def test_a_walk_prints_nothing(capsys):
    x = mg.placeholder("x", ())
    assert mg.explain(mg.square(mg.print_value(x, "seen")), x, {x: 3}).gradients == [6]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("by_name", [False, True])
def test_a_sparse_feed(by_name, exported, tmp_path):
    a, x = mg.sparse_placeholder("a", (2, 2)), mg.placeholder("x", (2,))
    feeds = {"a" if by_name else a: 3 * scipy.sparse.eye(2), x: [1, 2]}
    walk = mg.explain(mg.square(a @ x), x, feeds)
    assert (walk.gradients[0].tolist(), walk.steps[-1].lines[0][0]) == ([18, 36], "agrees")
    walk.save(tmp_path / "walk.html")
    assert "[3, 6]" in exported(a @ x, ".dot", feeds)
    assert "[-1, -2]" in exported(-x, ".dot", {a: scipy.sparse.eye(2), x: [1, 2]})


@pytest.mark.parametrize("count", [2, 8, 50])
def test_bfloat16(count, exported, tmp_path):
    x = mg.placeholder("x", (None,), "bfloat16")
    y, feeds = mg.square(x), {x: np.full(count, 1.5, x.dtype)}
    walk = mg.explain(y, x, feeds)
    assert (set(walk.gradients[0].tolist()), walk.steps[-1].lines[0][0]) == ({3}, "agrees")
    for suffix in (".html", ".md", ".tex"):
        walk.save(tmp_path / f"walk{suffix}")
        assert "2.25" in (tmp_path / f"walk{suffix}").read_text(encoding="utf-8")
    assert "2.25" in str(walk)
    assert "2.25" in str(page_data(exported(y, ".html", feeds)))
    assert f"bfloat16 ({count},)" in exported(y, ".dot", feeds)
