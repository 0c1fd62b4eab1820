"""Pictures of loops, branches and other ops with several results."""

import html
import re

import pytest

import minigraph as mg
from tests.viz.graphs import AWKWARD, Polar, nested, rnn
from tests.viz.reading import drawn, laid_out, mermaid_labels, page_data


class Drawn:
    """A view of the page, in which a box is called by the titles of its frames and its own."""

    def __init__(self, page, tab="Graph"):
        data = page_data(page)
        (view,) = [view for view in data["views"] if view["name"] == tab]
        paths = {"root": ""}
        for item in view["items"]:
            paths[item["id"]] = f"{paths[item['parent']]}/{item['title']}".lstrip("/")
        self.paths = [paths[item["id"]] for item in view["items"]]
        self.items = dict(zip(self.paths, view["items"]))
        self.arrows = {(paths[source], paths[target], kind) for source, target, kind in view["arrows"]}
        self.arrays = data["arrays"]


def test_a_loop_is_one_box_in_every_format(exported):
    loss, _, feeds = rnn()
    titles = ["h", "scan", "sum", "w", "xs"]
    for svg in (exported(loss, ".svg"), laid_out(exported(loss, ".dot"))):
        assert sorted(lines[0] for lines in drawn(svg, "node")) == titles
        assert ["scan", "loop of 4 steps", "last carry (2,)"] in drawn(svg, "node")
        assert len(drawn(svg, "edge")) == 4
    assert sorted(mermaid_labels(exported(loss, ".mmd"))) == titles
    cell = html.unescape(re.search('srcdoc="([^"]*)"', loss._repr_html_())[1])
    assert Drawn(cell).items["scan"]["folded"]
    assert "last carry (2,): [0.933, 0.801]" in exported(loss, ".dot", feeds)


def test_a_body_has_what_is_used_and_its_carry_goes_round(exported):
    loss = rnn()[0]
    assert Drawn(exported(loss, ".html")).arrows == {
        ("h", "scan/carry", "forward"),
        ("xs", "scan/x", "forward"),
        ("w", "scan/w", "forward"),
        ("scan/carry", "scan/matmul", "forward"),
        ("scan/w", "scan/matmul", "forward"),
        ("scan/matmul", "scan/add", "forward"),
        ("scan/x", "scan/add", "forward"),
        ("scan/add", "scan/tanh", "forward"),
        ("scan/tanh", "scan/next carry", "forward"),
        ("scan/next carry", "scan/carry", "carry"),
        ("scan/next carry", "sum", "forward"),
    }
    svg = exported(loss, ".svg", depth=1)
    assert drawn(svg, "cluster") == [["scan: loop of 4 steps"]]
    assert (len(drawn(svg, "node")), len(drawn(svg, "edge"))) == (11, 11)
    assert exported(loss, ".mmd", depth=1).count("next step") == 1


def test_depth_opens_one_level_at_a_time_and_branches_are_labelled(exported):
    loss = nested()[0]
    frames = [re.findall(r'subgraph \w+\["(.*)"\]', exported(loss, ".mmd", depth=depth)) for depth in range(4)]
    opened = ["scan: loop", "while_loop: loop", "cond: two branches", "if true", "if false"]
    assert frames == [[], opened[:1], opened[:2], opened]
    inner = [x.removeprefix("scan/while_loop/cond/") for x in Drawn(exported(loss, ".html")).paths if "/if " in x]
    assert inner == ["if true", "if true/square", "if true/add", "if false", "if false/multiply"]


def test_a_branch_that_computes_nothing_is_still_drawn(exported):
    x = mg.placeholder("x", ())
    arrows = Drawn(exported(mg.cond(x > 0, lambda: x, lambda: -x), ".html")).arrows
    assert {source for source, target, _ in arrows if target == "cond/result"} == {
        "cond/if true/unchanged",
        "cond/if false/negative",
        "cond/predicate",
    }


def test_the_gradient_of_a_loop_is_a_backward_box_that_reads_the_forward_body(exported):
    loss, (w, *_), feeds = rnn()
    view = Drawn(exported(mg.gradients(loss, [w]), ".html", feeds))
    forward, backward = view.items["scan"], view.items["scan (backward)"]
    assert (forward["backward"], backward["backward"]) == (False, True)
    assert len(forward["lines"]) == 2  # its histories are not listed
    assert backward["lines"] == ["loop of 4 steps, reversed", "∂w (2, 2): [[0.336, 0.185], [-0.0238, 0.545]]"]
    assert ("scan/add", "scan (backward)/add", "saved") in view.arrows
    assert ("scan (backward)/next ∂tanh", "scan (backward)/∂tanh", "carry") in view.arrows
    shown = {label: view.arrays[index]["cells"] for label, index in forward["details"]["arrays"]}
    assert shown == {"[0] value": [["0.9327", "0.8005"]], "[0] gradient of sum": [["1", "1"]]}


def test_a_node_that_two_bodies_share_has_a_box_in_each(exported):
    x = mg.placeholder("x", ())
    y = mg.recompute(lambda x: mg.sin(mg.exp(x)))(x)
    arrows = Drawn(exported([y, *mg.gradients(y, [x])], ".html")).arrows
    assert ("recompute/exp", "recompute/sin", "forward") in arrows
    assert ("recompute (backward)/exp", "recompute (backward)/cos", "saved") in arrows


def test_a_custom_gradient_opens_to_the_users_rule(exported):
    @mg.custom_gradient
    def steep(x):
        return mg.exp(x), lambda output_grad: output_grad * mg.cos(x)

    x = mg.placeholder("x", ())
    view = Drawn(exported(mg.gradients(steep(x), [x]), ".html"))
    assert view.items["steep"]["lines"] == ["custom_gradient, function", "result scalar"]
    names = ["output_grad", "cos", "multiply", "∂x"]
    assert [view.items[f"steep (backward)/{name}"]["backward"] for name in names] == [True, False, True, True]


def test_what_only_a_loop_needs_is_left_out_unless_it_tells_the_length(exported):
    x, count = mg.placeholder("x", (3, 2)), mg.placeholder("ticks", (None,))
    _, ys = mg.scan(lambda _, row: (None, mg.dropout(row, 0.5)), None, x)
    assert sorted(mermaid_labels(exported(ys, ".mmd"))) == ["dropout_counter", "scan", "x"]
    assert "next dropout_counter" not in exported(ys, ".mmd", depth=1)
    doubled, _ = mg.scan(lambda h, _: (h + h, None), x, count)
    assert "ticks" in mermaid_labels(exported(doubled, ".mmd"))


def test_a_long_body_is_folded_to_fit_by_itself(exported):
    def step(h, _):
        for number in range(100):
            with mg.scope(f"layer{number}"):
                h = mg.tanh(mg.exp(h))
        return h, None

    view = Drawn(exported(mg.scan(step, mg.placeholder("x", ()), length=3)[0], ".html"))
    assert view.items["scan/layer1 … layer99 (99 like layer0)"]["folded"]
    assert not view.items["scan/layer0"]["folded"]


def test_a_users_op_with_several_results(exported):
    r, angle = mg.placeholder("r", ()), mg.placeholder("angle", ())
    op = Polar(r, angle)
    nodes = drawn(exported(op, ".svg", {r: 2, angle: 0}), "node")
    assert sorted(nodes)[1:4] == [["polar", "2 results"], ["polar[0]", "scalar", "2"], ["polar[1]", "scalar", "0"]]
    assert mermaid_labels(exported(op.results[1], ".mmd")) == ["r", "angle", "polar", "polar[1]"]


def test_names_in_and_of_bodies_stay_text(exported):
    results = []
    for name in AWKWARD:
        x = mg.placeholder(name, ())
        results.append(mg.recompute(mg.exp)(x))
        results[-1].name = results[-1].op.name = name
    folded = [lines for lines in drawn(exported(results, ".svg"), "node") if len(lines) == 3]
    assert sorted(folded) == sorted([name, "recompute, function", f"{name} scalar"] for name in AWKWARD)
    expected = [x for name in AWKWARD for x in (name, f"{name}: recompute, function", name, "exp", name)]
    assert mermaid_labels(exported(results, ".mmd", depth=1)) == expected
    assert set(AWKWARD) < set(Drawn(exported(results, ".html")).paths)


def test_the_panels_gradients_stop_at_a_body_without_a_rule(exported):
    class Opaque(mg.Op):
        def infer_shape(self, input_shapes):
            return input_shapes[0]

        def compute(self, input_vals, output_val, stream_handle=None):
            output_val[...] = input_vals[0].asnumpy()

    x, w = mg.placeholder("x", ()), mg.Variable("w", 2.0)
    loss = mg.recompute(lambda: Opaque(Opaque, [x]))() * w
    page = exported(mg.gradients(loss, [w]), ".html", {x: 3})
    view = Drawn(page)
    assert view.arrays[dict(view.items["w"]["details"]["arrays"])["gradient of multiply"]]["text"] == "3"
    assert "An op has no gradient rule" in page


@pytest.mark.parametrize("model", [rnn, nested])
def test_kernels_are_shown_in_their_loops(exported, model):
    loss, wrt, feeds = model()
    executor = mg.Executor([loss, *mg.gradients(loss, wrt)], backend="compiled")
    page = exported(executor, ".html", feeds)
    kernels, optimized = Drawn(page, "Kernels"), Drawn(page, "Optimized")
    for number, row in enumerate(executor.profile(feed_dict=feeds).rows, 1):
        (path,) = [path for path in kernels.paths if path.endswith(f" {number}")]
        assert kernels.items[path]["details"]["code"] == row.source
    op, inside = ("tanh", "scan: loop of 4 steps") if model is rnn else ("square", "while_loop: loop › cond: if true")
    written = next(item for path, item in Drawn(page).items.items() if path.endswith(f"/{op}"))
    title = written["details"]["links"]["runs in"][0][2]
    (path,) = [path for path in kernels.paths if path.endswith(f"/{title}")]
    assert dict(kernels.items[path]["details"]["facts"])["inside"].endswith(inside)
    assert any(x.startswith("scan/") and x.endswith(f"/{title}/{op}") for x in optimized.paths)
    assert any(source == path and kind == "carry" for source, _, kind in kernels.arrows)


def test_on_numpy_a_loop_shows_its_time(exported):
    loss, _, feeds = rnn()
    view = Drawn(exported(mg.Executor([loss], backend="numpy"), ".html", feeds))
    assert "µs" in dict(view.items["scan"]["details"]["facts"])["time"]
