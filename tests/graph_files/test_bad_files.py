"""Files that are damaged, foreign or made to do harm."""

import os
import pickle
import time
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file

import minigraph as mg
from tests.graph_files import mutations
from tests.graph_files.files import forge, opened, places, through_file
from tests.graph_files.graphs import X, weight

HOSTILE = "*/ \"'\\\n#error ran ??/\n%s{0}\0"


@pytest.fixture
def path(tmp_path):
    x = mg.placeholder("x", (None, 3))
    mg.save_graph(tmp_path / "graph", {"y": mg.softmax(x * weight(3))})
    return tmp_path / "graph"


def refused(path, message):
    with pytest.raises(mg.CheckpointError, match=f"cannot load .*{path.name}: .*{message}"):
        mg.load_graph(path)


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_truncations_and_changed_bytes(path, stride):
    whole = path.read_bytes()
    for i in range(0, len(whole), stride):
        path.write_bytes(whole[:i])
        refused(path, "truncated or damaged")
        path.write_bytes(whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :])
        refused(path, "")


def test_foreign_files(tmp_path):
    path = tmp_path / "foreign"
    with pytest.raises(FileNotFoundError, match="cannot load"):
        mg.load_graph(path)
    refused(tmp_path, "not a regular file")
    os.mkfifo(tmp_path / "pipe")
    refused(tmp_path / "pipe", "not a regular file")
    path.write_bytes(pickle.dumps(weight(3)))
    refused(path, "not a safetensors file")
    save_file({"w": X}, path)
    refused(path, "has no minigraph graph")
    mg.Executor([weight(3)]).save(tmp_path, "foreign")
    refused(path, "it is a checkpoint")


@pytest.mark.parametrize(("version", "advice"), [("2", "upgrade"), ("10", "upgrade"), ("one", "damaged")])
def test_another_version(path, version, advice):
    refused(forge(path, *opened(path), format_version=version), f"version is '{version}', not 1.*{advice}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "os.system"}, r"node 3 \('os.system'\): there is no such op"),
        ({"op": "Softmax"}, "there is no such op"),
        ({"kernel": "abort()"}, r"unknown \['kernel'\]"),
        ({"settings": {"axis": -1, "kernel": "abort()"}}, r"unknown \['kernel'\]"),
        ({"settings": {"axis": "0); abort("}}, "its setting 'axis': expected an integer"),
        ({"settings": {}}, r"lacks \['axis'\]"),
        ({"settings": {"axis": 2}}, "axis 2"),
        ({"inputs": [3]}, "the number of an earlier node"),
        ({"inputs": [-1]}, "the number of an earlier node"),
        ({"inputs": [2, 2]}, "cannot have 2 inputs"),
    ],
)
def test_a_bad_node_is_named(path, change, message):
    graph, arrays = opened(path)
    graph["nodes"][-1] |= change
    refused(forge(path, graph, arrays), message)


def test_bad_arrays(path):
    graph, arrays = opened(path)
    refused(forge(path, graph, {}), "the key of an array")
    refused(forge(path, graph, arrays | {"more": X}), r"no node uses the arrays \['more'\]")
    refused(forge(path, graph, {"w": np.zeros(3, np.uint8)}), "dtype must be one of")
    graph["nodes"].append(graph["nodes"][0])
    refused(forge(path, graph, arrays), "another node has its array")


def test_deep_nesting(path):
    refused(forge(path, "[" * 100_000, {}), "not JSON that can be read")
    node = {"op": "training", "name": ""}
    for _ in range(50):
        body = {"parameters": [], "nodes": [node], "results": []}
        node = {"op": "recompute", "name": "", "settings": {"body": body, "state": [], "state_at": []}}
    refused(forge(path, {"nodes": [node], "outputs": {}}, {}), "nested more than 32 deep")


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(mg.CheckpointError, match=r"No space left.*as it was"):
        mg.save_graph(path, {"w": weight(5)})
    assert [x.read_bytes() for x in path.parent.iterdir()] == [before]


def test_no_text_of_a_file_reaches_a_kernel(tmp_path):
    x = mg.placeholder("x", (4, 3))
    rows = mg.scan(lambda h, row: (mg.cond(row[:1] > 0, lambda: h + row, lambda: h), None), weight(3), x)[0]
    loss = mg.losses.mse(
        mg.print_value(rows, "rows"), mg.embedding(weight(3, 3), mg.argmax(rows), sparse=True), tag="loss"
    )
    through_file([loss, *mg.gradients(loss, mg.variables(loss))], tmp_path)
    graph, arrays = opened(tmp_path / "graph.safetensors")
    texts = [(holder, key) for holder, key in places(graph) if key in ("name", "label", "tag", "noun", "what")]
    assert {key for _, key in texts} == {"name", "label", "tag", "noun", "what"}

    def sources_with(text):
        for holder, key in texts:
            holder |= {key: text} | ({"scope": [text]} if key == "name" else {})
        outputs = list(mg.load_graph(forge(tmp_path / "renamed", graph, arrays)).outputs.values())
        assert outputs[0].full_name == f"{text}/{text}"
        return [mg.kernel_source(outputs, target) for target in ("c", "cuda")]

    assert sources_with(HOSTILE) == sources_with("harmless")


def test_a_forged_index_stays_within_its_array(executor, tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")
    table, rows = weight(3, 2), mg.placeholder("rows", (1,), "int32")
    through_file(mg.gradients(mg.embedding(table, rows, sparse=True).sum(), [table]), tmp_path)
    graph, arrays = opened(tmp_path / "graph.safetensors")
    (gradient,) = (node for node in graph["nodes"] if node["op"] == "row_gradient")
    gradient["inputs"][0] = 1  # the placeholder, in place of its checked values
    model = mg.load_graph(forge(tmp_path / "forged", graph, arrays))
    (got,) = executor([model.outputs["0"]]).run(feed_dict={"rows": [2**30]})
    assert np.asarray(got).tolist() == [[0, 0], [0, 0], [1, 1]]


@pytest.mark.parametrize("count", [100, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_mutated_graph_is_refused_or_loads(count, tmp_path):
    outcomes, slowest = Counter(), 0
    for seed in range(count):
        start = time.process_time()
        outcomes[mutations.outcome(seed, tmp_path)] += 1
        slowest = max(slowest, time.process_time() - start)
    assert outcomes["refused"] > count / 4 and outcomes["loaded"] > count / 10 and slowest < 2
