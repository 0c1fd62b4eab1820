"""Short ways to save, load, run and tamper with graph files."""

import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

import minigraph as mg
from minigraph.graph_files.files import checksum


def through_file(outputs, folder):
    """A list of outputs is named by number."""
    named = outputs if isinstance(outputs, dict) else {str(i): x for i, x in enumerate(outputs)}
    mg.save_graph(folder / "graph.safetensors", named)
    return mg.load_graph(folder / "graph.safetensors")


def feeds_for(model, feeds):
    return {model.inputs[x.full_name]: value for x, value in feeds.items() if x.full_name in model.inputs}


def run_in_both_modes(executor, outputs, feeds):
    """In training and then in inference, which shows whether the state has moved."""
    steps = executor(list(outputs), seed=0)
    return [np.asarray(x) for mode in (False, False, True) for x in steps.run(feed_dict=feeds, inference=mode)]


def assert_same(got, expected, what=""):
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected], what
    for a, b in zip(got, expected):
        np.testing.assert_array_equal(*(np.asarray(x).astype(float) for x in (a, b)), what)


def opened(path):
    """The graph as plain data, and the arrays."""
    mg.graph.dtypes.bfloat16()
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["graph"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def forge(path, graph, arrays, **metadata):
    """With a checksum that fits, so that the reader gets to see it."""
    text = graph if isinstance(graph, str) else json.dumps(graph)
    fitting = {"format": "minigraph-graph", "format_version": "1", "graph": text, "checksum": checksum(text, arrays)}
    save_file(arrays, path, fitting | metadata)
    return path


def places(data):
    """Each container within plain data, with each of its keys."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, (dict, list)):
            yield from places(value)


def ops_in(graph):
    return {holder[key] for holder, key in places(graph["nodes"]) if key == "op"}
