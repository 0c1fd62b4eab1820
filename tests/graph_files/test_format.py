"""The format is what docs/saving-graphs.md says, and stays so."""

import functools
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import save_file

import minigraph as mg
from minigraph.graph_files.table import TABLE
from tests.graph_files.files import opened, ops_in

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests/fixtures/graph_version1.safetensors"


def check_version_1(executor):
    model = mg.load_graph(VERSION_1)
    feeds = {x: model.outputs[f"feed {name}"].value for name, x in model.inputs.items()}
    feeds[model.inputs["sparse"]] = scipy.sparse.csr_array(feeds[model.inputs["sparse"]])
    names = [name for name in model.outputs if not name.startswith(("feed ", "expected "))]
    results = executor([model.outputs[name] for name in names], seed=0).run(feed_dict=feeds)
    for name, got in zip(names, map(np.asarray, results)):
        expected = model.outputs[f"expected {name}"].value
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
        tolerance = 2e-5 if got.dtype.kind == "f" else 0  # it was computed with another machine's BLAS
        np.testing.assert_allclose(got.astype(float), expected.astype(float), tolerance, tolerance / 10, err_msg=name)
    assert len(names) > 150


def test_a_file_of_version_1_gives_what_it_gave():
    check_version_1(functools.partial(mg.Executor, backend="numpy"))


@pytest.mark.slow
def test_a_file_of_version_1_on_each_backend(executor):
    check_version_1(executor)


def test_the_fixture_is_unchanged_and_has_every_op_of_its_time():
    assert f"{zlib.crc32(VERSION_1.read_bytes()):08x}" == "9c15fa3f"
    assert len(ops_in(opened(VERSION_1)[0])) == 204


def test_the_docs_list_each_op_with_its_inputs_and_settings():
    section = (ROOT / "docs/saving-graphs.md").read_text().partition("\n## The ops")[2]
    listed = {}
    for names, inputs, settings in re.findall(r"^\| (`.*?) \| ([\d+–]+) \|(.*?)\|", section, re.MULTILINE):
        listed |= dict.fromkeys(re.findall(r"\w+", names), (inputs, set(re.findall(r"`(\w+)`", settings))))

    def counts(inputs):
        return f"{inputs[0]}+" if len(inputs) > 9 else "–".join(map(str, sorted({inputs[0], inputs[-1]})))

    assert listed == {name: (counts(row.inputs), set(row.settings)) for name, row in TABLE.items()}


def test_a_file_written_from_the_docs_alone(tmp_path):
    graph = """{"outputs": {"y": 3}, "nodes": [
        {"op": "placeholder", "name": "x", "settings": {"shape": [null, 2], "dtype": "float32"}},
        {"op": "variable", "name": "w", "settings": {"value": "w", "trainable": true, "is_weight": true}},
        {"op": "multiply", "name": "product", "inputs": [0, 1]},
        {"op": "sum", "name": "y", "inputs": [2], "settings": {"axes": [1], "keepdims": false}}]}"""
    w = np.array([2, 3], np.float32)
    crc = zlib.crc32(graph.encode() + b"w float32 [2]" + w.tobytes())
    metadata = {"format": "minigraph-graph", "format_version": "1", "graph": graph, "checksum": f"{crc:08x}"}
    save_file({"w": w}, tmp_path / "graph", metadata)
    assert mg.evaluate(mg.load_graph(tmp_path / "graph").outputs["y"], {"x": [[1, 10]]}).tolist() == [32]
