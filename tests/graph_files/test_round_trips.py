"""What is loaded is what was saved."""

import functools
import importlib
import pkgutil
import warnings

import numpy as np
import pytest
import scipy.sparse

import minigraph as mg
from minigraph.graph.function import Function
from minigraph.graph.node import Node
from minigraph.graph.traversal import topological_order
from minigraph.graph_files.guards import Bounded
from minigraph.graph_files.table import NAMES
from tests.graph_files import graphs
from tests.graph_files.files import assert_same, feeds_for, run_in_both_modes, through_file
from tests.graph_files.graphs import EXAMPLES, X, weight, with_gradient
from tests.op_table import ROWS
from tests.op_table.losses import WITH_OPTIONS

on_numpy = functools.partial(mg.Executor, backend="numpy")
EVERY_ROW = [*ROWS, *WITH_OPTIONS]
# fmt: off
NEVER_IN_A_FILE = {
    # Only expansions, the compiler and the runtime make these.
    "AddProduct", "After", "Assemble", "Comparison", "FilterGradient", "FiniteOrZero", "FirstEqual", "Gather", "Iota",
    "IsNoBlank", "IsShare", "IsTemperature", "LogOfNormal", "MaskedSoftmax", "MaxPoolGradient", "RandomBits",
    "ScatterAdd", "ScatterAlong", "ScatterMax", "Slice", "SmallestFirst", "SolveMatrices", "SortKey", "WeightedScatter",
    "WholeBatch", "Windows",
    "Assign", "Group", "UpdateRows",  # train ops
    "Formula", "JoinedPart", "UpdatedConstant",  # Hetu's spellings make these, which count as users' ops
}
# fmt: on


def descendants(kind):
    return {each for child in kind.__subclasses__() for each in (child, *descendants(child))}


def test_every_op_has_an_entry_or_is_known_to_need_none():
    for package in ("minigraph.ops", "minigraph.transforms", "minigraph.hetu"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
            importlib.import_module(module.name)
    places = ("minigraph.ops", "minigraph.transforms", "minigraph.hetu", "minigraph.layers")
    kinds = {x for x in descendants(Node) if x.__module__.startswith(places)}
    lacking = {x.__name__ for x in kinds - NAMES.keys() if not descendants(x) & kinds}
    assert lacking == NEVER_IN_A_FILE, "give a new op a row in graph_files/table.py and docs/saving-graphs.md"


def plain_attributes(node):
    kinds = (bool, int, float, str, tuple, list, np.dtype, type(None))
    incidental = ("inputs", "state_variables", "name", "location")
    return {k: repr(x) for k, x in vars(node).items() if k[0] != "_" and k not in incidental and isinstance(x, kinds)}


def assert_built_alike(originals, loaded):
    """Every setting, also those that the feeds at hand would not show."""
    pairs, seen = list(zip(originals, loaded, strict=True)), set()
    while pairs:
        a, b = pairs.pop()
        b = b.inputs[0] if isinstance(b, Bounded) else b
        if (a, b) not in seen:
            seen.add((a, b))
            assert isinstance(b, type(a)) and plain_attributes(b) == plain_attributes(a), a
            pairs += zip(a.inputs, b.inputs, strict=True)
            for name, body in vars(a).items():
                if isinstance(body, Function):
                    pairs += zip(body.results, getattr(b, name).results, strict=True)


def derivatives(built, order):
    found, y = [], built.output
    for _ in range(order if built.wrt else 0):
        found += (level := mg.gradients((y * y).sum(), built.wrt, unconnected="zero"))
        y = sum((x * x).sum() for x in level)
    return found + ([mg.jvp(built.output, built.wrt, built.wrt)] if built.wrt and order > 1 else [])


def test_every_row_and_its_gradient_is_built_alike(tmp_path):
    built = [row.build(shapes="batch") for row in EVERY_ROW]
    outputs = [x for each in built for x in (each.output, *derivatives(each, 1))]
    assert_built_alike(outputs, through_file(outputs, tmp_path).outputs.values())


@pytest.mark.slow
@pytest.mark.parametrize("row", EVERY_ROW, ids=lambda row: row.name)
def test_a_row_gives_the_same_bits(row, tmp_path):
    cases = [("float32", shapes) for shapes in ("known", "rank", "none")] + [(x, "batch") for x in row.dtypes]
    for dtype, shapes in cases + [("bfloat16", "batch")] * ("float16" in row.dtypes):
        built = row.build(dtype, shapes=shapes)
        outputs = [built.output, *derivatives(built, {"float32": 2, "int32": 0, "int64": 0}.get(dtype, 1))]
        model = through_file(outputs, tmp_path)
        assert_built_alike(outputs, model.outputs.values())
        used = {x: value for x, value in built.feeds.items() if x.full_name in model.inputs}
        got = on_numpy(list(model.outputs.values()), seed=0).run(feed_dict=feeds_for(model, used))
        assert_same(got, on_numpy(outputs, seed=0).run(feed_dict=used), f"{dtype}, {shapes}")


@pytest.mark.parametrize("name", EXAMPLES)
def test_bodies_state_and_random_ops(name, tmp_path):
    x, outputs = graphs.build(name)
    model = through_file(outputs, tmp_path)
    assert_built_alike(outputs, model.outputs.values())
    got = run_in_both_modes(on_numpy, model.outputs.values(), feeds_for(model, {x: X}))
    assert_same(got, run_in_both_modes(on_numpy, outputs, {x: X}))


def test_state_in_a_body_whose_input_has_any_rank(tmp_path):
    x, scale = mg.placeholder("x"), weight(3)
    y = mg.recompute(lambda x: mg.batch_norm(mg.batch_norm(x, scale, 0 * scale), scale, 0 * scale))(x)
    got = run_in_both_modes(on_numpy, through_file([y], tmp_path).outputs.values(), {"x": X})
    assert_same(got, run_in_both_modes(on_numpy, [y], {x: X}))


def small_model():
    x = mg.placeholder("x", (None, 3))
    hidden = mg.dropout(mg.layers.BatchNorm(4)(mg.layers.Linear(3, 4)(x)), 0.25)
    return x, mg.scan(lambda h, _: (mg.tanh(mg.layers.Linear(4, 4)(h)), None), hidden, length=2)[0]


def trainer(executor, y):
    loss = mg.square(y - 0.5).mean()
    return executor([loss, mg.optim.AdamOptimizer(0.1).minimize(loss)], seed=0)


def test_a_loaded_graph_trains_as_the_original_and_takes_its_checkpoints(executor, tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")
    x, y = small_model()
    first = trainer(executor, y)
    second = trainer(executor, through_file({"y": y}, tmp_path).outputs["y"])
    losses = [first.run(feed_dict={x: X})[0] for _ in range(3)]
    assert [second.run(feed_dict={"x": X})[0] for _ in range(3)] == losses and losses[2] != losses[0]
    first.run(feed_dict={x: X})
    second.load_dict(first.state_dict())
    assert second.run(feed_dict={"x": X[:3]})[0] == first.run(feed_dict={x: X[:3]})[0]


def test_the_executors_seed_decides_the_draws(tmp_path):
    noise = mg.random.normal(4)
    mg.evaluate(noise)
    draws = [on_numpy([through_file([noise], tmp_path).outputs["0"]], seed=seed).run()[0] for seed in (1, 1, 2)]
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).all()


def test_names_are_those_of_the_file(tmp_path):
    with mg.scope("net"):
        x, frozen, twin = mg.placeholder("x", (None, 3)), weight(3), weight(3)
    frozen.trainable = False
    mg.save_graph(tmp_path / "new" / "g", {"y": x * frozen + twin, "the input": x})
    with mg.scope("teacher"):
        model = mg.load_graph(tmp_path / "new" / "g")
    assert list(model.outputs) == ["y", "the input"] and model.inputs == {"net/x": model.outputs["the input"]}
    assert {name: x.trainable for name, x in model.variables.items()} == {"net/w#1of2": False, "net/w#2of2": True}
    assert model.outputs["the input"].full_name == "teacher/net/x"


def test_a_loader_becomes_a_placeholder(tmp_path):
    model = through_file({"y": mg.dataloader_op([mg.Dataloader(X, 2)]) * 2}, tmp_path)
    assert_same([mg.evaluate(model.outputs["y"], {model.inputs["dataloader"]: X})], [X * 2])


def test_a_sparse_placeholder(tmp_path):
    a, w, matrix = mg.sparse_placeholder("a", (None, 3)), weight(3, 2), scipy.sparse.csr_array(X * (X > 0))
    outputs = [*with_gradient(a @ w, w), a.T + 1]
    model = through_file(outputs, tmp_path)
    assert list(model.inputs) == ["a"]
    got = mg.evaluate(list(model.outputs.values()), {model.inputs["a"]: matrix})
    assert_same(got, mg.evaluate(outputs, {a: matrix}))


def test_a_deep_graph(tmp_path):
    y = x = mg.placeholder("x", ())
    for _ in range(1500):
        y = -y
    model = through_file({"y": y}, tmp_path)
    assert_built_alike([y], model.outputs.values())
    assert model.inputs["x"] is not x


def counters(outputs):
    found = (x for x in topological_order(outputs) if isinstance(x, mg.Variable) and x._is_random_counter)
    return sorted(found, key=lambda x: x._serial)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_graphs(seed, tmp_path):
    from tests.fuzz.moves import WEIGHTED  # late, since it imports PyTorch
    from tests.fuzz.recipes import build, draw

    compared = 0
    for recipe in draw(100, seed, names=[x for x in WEIGHTED if x != "assign"]):
        g = build(recipe, 1)
        outputs = [node for node, _ in g.outputs]
        placeholders = {f"x{i}": x for i, x in enumerate(g.feeds[0])}
        named = {str(i): x for i, x in enumerate(outputs)}
        try:
            model = through_file(named | placeholders | {"never empty": mg.constant(0)}, tmp_path)
        except mg.CheckpointError as error:
            assert any(f"a {name}" in str(error) for name in ("Doubled", "Halves", "Damped", "Centered", "PseudoHuber"))
            continue
        feeds = {model.outputs[name]: g.feeds[0][x] for name, x in placeholders.items()}
        for a, b in zip(counters(outputs), counters(model.outputs.values()), strict=True):
            b.assign(a.value)  # the recipe has already drawn them
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # about batch norms that share statistics
            expected = run_in_both_modes(on_numpy, [*outputs, *placeholders.values()], g.feeds[0])
            got = run_in_both_modes(on_numpy, list(model.outputs.values())[:-1], feeds)
        if not any(
            name in ("users_composite", "users_loss") for name, _ in recipe.moves
        ):  # whose sums may be reordered
            assert_same(got, expected, str(recipe))
            compared += 1
    assert compared > 50
