import html
import io
import re
import subprocess
import sys

import graphviz
import numpy as np
import pygraphviz
import pytest
from PIL import Image

import minigraph as mg
from minigraph.viz.files import picture_file
from minigraph.viz.pictures import render
from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture
from minigraph.viz.tex import tex_text
from tests.viz.browsing import program
from tests.viz.graphs import AWKWARD, blocks, mlp, named, rnn, unrolled
from tests.viz.reading import drawn, laid_out, mermaid_labels, page_data

SUFFIXES = [".dot", ".svg", ".png", ".pdf", ".tikz", ".mmd", ".html"]


def test_names_are_never_syntax(exported):
    source = mg.placeholder("fc1:w", (3,))
    target = source.mean()
    target.name = "loss::mean"
    for svg in (exported(target, ".svg"), laid_out(exported(target, ".dot"))):
        assert [lines[0] for lines in drawn(svg, "node")] == ["fc1:w", "loss::mean"]
        assert len(drawn(svg, "edge")) == 1
    chart = exported(target, ".mmd")
    assert mermaid_labels(chart) == ["fc1:w", "loss::mean"]
    assert chart.count("-->") == 1
    (view,) = page_data(exported(target, ".html"))["views"]
    assert [item["title"] for item in view["items"]] == ["fc1:w", "loss::mean"]
    assert len(view["arrows"]) == 1


def test_awkward_names_come_back_from_each_format(exported):
    nodes = [named(name)[1] for name in AWKWARD]
    for svg in (exported(nodes, ".svg"), laid_out(exported(nodes, ".dot"))):
        assert sorted(lines[0] for lines in drawn(svg, "node")) == sorted(AWKWARD * 2)
        assert sorted(lines[0] for lines in drawn(svg, "cluster")) == sorted(AWKWARD)
        assert len(drawn(svg, "edge")) == len(AWKWARD)
    thrice = [name for name in AWKWARD for _ in range(3)]
    assert mermaid_labels(exported(nodes, ".mmd")) == thrice
    assert [item["title"] for item in page_data(exported(nodes, ".html"))["views"][0]["items"]] == thrice
    assert Image.open(io.BytesIO(exported(nodes, ".png"))).width > 1000
    assert exported(nodes, ".pdf").startswith(b"%PDF")


def test_tikz_has_each_box_frame_and_arrow(exported):
    tikz = exported(rnn()[0], ".tikz", depth=1)
    assert tikz.isascii() and tikz.startswith(r"\begin{tikzpicture}") and tikz.endswith("\\end{tikzpicture}\n")
    assert [tikz.count(part) for part in (r"\node[", " rectangle ", "[->", "[<-")] == [11, 1, 10, 1]
    assert r"{\bfseries next\ carry}" in tikz


def test_text_for_tex():
    assert tex_text("\\x{é}_v̄₁%权") == r"${\backslash}$x${\{}$\'{e}${\}}$\_\={v}${{}_1}$\%[U+6743]"


def test_tikz_compiles_and_names_stay_text(exported, tmp_path):
    pdflatex, pdftotext = program("pdflatex"), program("pdftotext")
    if subprocess.run(["kpsewhich", "tikz.sty"], capture_output=True).returncode:
        pytest.skip("needs TikZ")
    names = [*AWKWARD, r"\input{absent}", "[1cm]", "a--b ^^41", "\u0338", ""]
    loss, wrt, feeds = rnn()
    exported([*(mg.placeholder(name, ()) for name in names), *mg.gradients(loss, wrt)], ".tikz", feeds, depth=1)
    start = r"\documentclass{article}\usepackage{tikz}\begin{document}"
    (tmp_path / "figure.tex").write_text(start + r"\resizebox{10cm}{!}{\input{graph.tikz}}\end{document}")
    subprocess.run([pdflatex, "-halt-on-error", "-interaction=batchmode", "figure.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output([pdftotext, "-raw", tmp_path / "figure.pdf", "-"], text=True).replace(" ", "")
    for name in [AWKWARD[6], AWKWARD[4], r"\input{absent}", "[1cm]", "a--b", "[U+6743]", "∂w"]:
        assert name.replace(" ", "") in text


def test_a_picture_too_long_for_tex_is_refused(exported):
    with pytest.raises(mg.OptionError, match="TeX's limit"):
        exported(mg.placeholder("权" * 500, ()), ".tikz")


@pytest.mark.parametrize(
    "suffix, thick", [(".svg", 'stroke-width="3"'), (".tikz", "line width=2.1pt"), (".mmd", "stroke-width")]
)
@pytest.mark.parametrize("folded", [False, True])
def test_a_box_and_an_arrow_can_be_highlighted(suffix, thick, folded):
    inner = Frame("s", "scope", members=[Box("b", "v", [], "op", highlighted=True)], folded=folded)
    arrows = [Arrow("a", "b", "forward", highlighted=True), Arrow("a", "b", "forward")]
    picture = Picture(Frame("root", "", members=[Box("a", "x", [], "input"), inner]), arrows)
    lines = [line for line in picture_file(picture, suffix).decode().splitlines() if thick in line]
    assert 0 < sum("#fff3bf" in line or "green,243;blue,191" in line for line in lines) < len(lines)


def test_a_model_is_drawn_with_few_lines_and_its_backward_scopes_fold_alike(exported):
    svg = exported(mg.optim.AdamOptimizer().minimize(blocks(4)[0]), ".svg")
    titles = [lines[0] for lines in drawn(svg, "node")]
    assert {"block1 … block3 (3 like block0)", "block1 … block3 (3 like block0) (backward)"} < set(titles)
    assert len(titles) <= 60 and len(drawn(svg, "edge")) < 2 * len(titles)


def test_control_characters_and_empty_or_endless_names(exported):
    nodes = [mg.placeholder(name, ()) for name in ["a\nb\x00\x1b", "\udc80", "", "x" * 100_000]]
    titles = [lines[0] for lines in drawn(exported(nodes, ".svg"), "node")]
    assert titles == ["a\\nb\\x00\\x1b", "\\udc80", " ", "x" * 500 + "…"]
    assert "\\\\udc80" in exported(nodes, ".html")


def test_an_executor_shows_both_passes_with_shapes_and_scopes(exported):
    loss, _, feeds = mlp()
    executor = mg.Executor([loss, mg.optim.SGDOptimizer(0.1).minimize(loss)], backend="numpy")
    graph = mg.viz.to_graphviz(executor)
    assert isinstance(graph, graphviz.Digraph)
    parsed = pygraphviz.AGraph(string=graph.source)
    assert parsed.number_of_nodes() == len(executor.topo_order)
    assert parsed.number_of_edges() == sum(len(node.inputs) for node in executor.topo_order)
    dashed = sum("dashed" in node.attr["style"] for node in parsed.nodes())
    assert dashed == sum(isinstance(x, mg.Op) and x.forward_node is not None for x in executor.topo_order) > 0

    svg = exported(executor, ".svg")
    clusters = {lines[0] for lines in drawn(svg, "cluster")}
    assert clusters == {"hidden", "output", "hidden (backward)", "output (backward)"}
    assert ["tanh", "(?, 16)"] in drawn(svg, "node")
    value = f"{float(mg.evaluate(loss, feeds)):.4g}"
    assert ["sparse_softmax_cross_entropy", "scalar", value] in drawn(exported(executor, ".svg", feeds), "node")


def test_an_optimizer_with_sparse_updates_folds_into_one_box(exported):
    table = mg.Variable("table", np.ones((5, 2)))
    loss = mg.embedding(table, mg.placeholder("ids", (3,), "int32"), sparse=True).sum()
    titles = mermaid_labels(exported(mg.optim.AdamOptimizer(0.1).minimize(loss), ".mmd"))
    assert sorted(titles) == ["adam", "broadcast_like", "checked_rows", "embedding", "ids", "ones_like", "sum", "table"]


def test_depth_folds_deeper_scopes(exported):
    x = mg.placeholder("x", ())
    with mg.scope("outer"):
        y = mg.exp(x)
        with mg.scope("inner"):
            y = mg.sin(mg.cos(y))
    seen = [[lines[0] for lines in drawn(exported(y, ".svg", depth=depth), "node")] for depth in (0, 1, 2)]
    assert seen == [["x", "outer"], ["x", "exp", "inner"], ["x", "exp", "cos", "sin"]]


def test_only_nodes_whose_inputs_are_fed_have_values(exported):
    x, y = mg.placeholder("x", ()), mg.placeholder("y", ())
    nodes = drawn(exported(mg.square(x) + y, ".svg", {"x": 3}), "node")
    assert ["square", "scalar", "9"] in nodes
    assert ["add", "scalar"] in nodes


def test_exporting_changes_no_state(executor, exported):
    def build():
        x, w = mg.placeholder("x", (None, 4)), mg.Variable("w", np.arange(4.0))
        normal = mg.batch_norm(x * w, mg.Variable("scale", np.ones(4)), mg.Variable("bias", np.zeros(4)))
        loss = mg.square(mg.dropout(normal + w, 0.5)).sum()
        return executor([loss, mg.optim.AdamOptimizer(0.1).minimize(loss)], seed=1)

    feeds = {"x": np.random.default_rng(0).normal(size=(6, 4))}
    shown, untouched = build(), build()
    views = page_data(exported(shown, ".html", feeds))["views"]
    dot = exported(shown, ".dot", feeds)
    for name, value in untouched.state_dict().items():
        np.testing.assert_array_equal(shown.state_dict()[name], value)
    losses = [float(each.run(feed_dict=feeds)[0]) for each in (shown, untouched)]
    assert losses[0] == losses[1]
    assert f">{losses[0]:.4g}<" in dot  # the values are those of the next step, dropout mask included
    assert [view["name"] for view in views] == ["Graph", "Optimized", "Kernels"][: 1 if shown.backend == "numpy" else 3]


def test_each_group_reads_its_own_loader_without_moving_it(exported):
    w = mg.Variable("w", 2.0)
    batch = mg.dataloader_op([mg.Dataloader(np.arange(1.0, 9), 2, "train")])
    loss = (batch * w).sum()
    groups = {"look": [w * w], "train": [loss, mg.optim.SGDOptimizer(0.1).minimize(loss)]}
    executor = mg.Executor(groups, backend="numpy")
    data = page_data(exported(executor, ".html", {}))
    (item,) = [item for item in data["views"][0]["items"] if item["title"] == "w"]
    shown = {label: data["arrays"][index]["text"] for label, index in item["details"]["arrays"]}
    assert shown == {"value": "2", "gradient of sum, which trains it": "3"}
    assert executor.run("train")[0] == 6


def test_a_picture_without_values_draws_no_random_numbers(exported, recwarn):
    w = mg.init.random_normal((3,), name="w")
    for suffix in (".dot", ".html"):
        exported(w.sum(), suffix)
    mg.Executor([w.sum()], seed=5, backend="numpy")
    assert not recwarn  # it would warn that the seed comes too late


def test_the_same_graph_gives_the_same_file_in_another_process(tmp_path, exported):
    script = f"""
import sys, minigraph as mg
from tests.viz.graphs import mlp
mlp()  # other nodes came first
loss, weights, feeds = mlp()
for suffix in {SUFFIXES}:
    mg.viz.export(loss, sys.argv[1] + suffix, feeds)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "other"], check=True)
    loss, _, feeds = mlp()
    for suffix in SUFFIXES:
        exported(loss, suffix, feeds)
        assert (tmp_path / f"graph{suffix}").read_bytes() == (tmp_path / f"other{suffix}").read_bytes(), suffix


@pytest.mark.parametrize("suffix", [".dot", ".svg", ".mmd", ".html"])
def test_ten_thousand_nodes_export(exported, suffix):
    text = exported(unrolled(1000), suffix)
    if suffix == ".dot":
        assert text.count("<B>") == 10_002
    elif suffix == ".svg":
        assert len(drawn(text, "node")) == 13
        assert ["step1 … step999 (999 like step0)", "9,990 nodes"] in drawn(text, "node")


def test_a_scope_that_is_entered_many_times_folds_to_one_box(exported):
    svg = exported(unrolled(500, "cell"), ".svg", depth=0)
    assert ["cell", "5,000 nodes"] in drawn(svg, "node")
    assert len(drawn(svg, "node")) == 3


def test_blocks_of_different_shapes_are_not_called_repeats(exported):
    h = mg.placeholder("x", (2, 2))
    for width in range(2, 8):
        with mg.scope(f"layer{width}"):
            h = h @ mg.Variable("w", np.ones((width, width + 1)))
    assert mermaid_labels(exported(h, ".mmd", depth=0)) == ["x", *(f"layer{width}" for width in range(2, 8))]


@pytest.mark.slow
def test_a_deep_graph_without_scopes_is_cut_into_parts(exported):
    y = mg.placeholder("x", ())
    for _ in range(20_000):
        y = y + 1
    counts = [int(lines[1].split()[0].replace(",", "")) for lines in drawn(exported(y, ".svg"), "node")]
    assert len(counts) <= 200
    assert sum(counts) == 40_001


def test_layout_has_a_time_limit_and_a_failure_keeps_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(render, "TIME_LIMIT", 0.001)
    (tmp_path / "graph.svg").write_text("old")
    with pytest.raises(mg.DeviceError, match=r"did not finish the layout in 0\.001 s.*depth"):
        mg.viz.export(mlp()[0], tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text() == "old"


def test_without_graphviz_only_the_images_fail(exported, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    loss = mlp()[0]
    with pytest.raises(mg.DeviceError, match=r'pip install "\.\[pictures\]"'):
        exported(loss, ".png")
    for suffix in (".dot", ".mmd", ".html"):
        assert "tanh" in exported(loss, suffix)


def test_bad_arguments(tmp_path):
    x = mg.placeholder("x", (2,))
    with pytest.raises(mg.OptionError, match=r"\.svg.*graph\.jpg"):
        mg.viz.export(x, "graph.jpg")
    with pytest.raises(mg.OptionError, match="depth"):
        mg.viz.to_graphviz(x, depth=-1)
    with pytest.raises(mg.DtypeError, match="got a int"):
        mg.viz.to_graphviz([x, 3])
    with pytest.raises(mg.FeedError, match="unknown feed 'z'"):
        mg.viz.to_graphviz(x, {"z": 1})
    with pytest.raises(mg.ShapeError):
        mg.viz.export(x, tmp_path / "graph.dot", {x: [1, 2, 3]})
    assert not list(tmp_path.iterdir())


def test_a_node_shows_itself_in_a_notebook():
    frame = mg.tanh(mg.placeholder('"x"', (3,)))._repr_html_()
    page = html.unescape(re.fullmatch(r'<iframe [^>]*srcdoc="([^"]*)"></iframe>', frame)[1])
    assert [item["title"] for item in page_data(page)["views"][0]["items"]] == ['"x"', "tanh"]
