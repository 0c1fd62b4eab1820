"""Exporting a graph, and comparing what onnxruntime makes of the file with minigraph."""

import numpy as np
import onnx
import onnxruntime

import minigraph as mg

TOLERANCE = {"float64": 1e-11, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3.2e-2}  # 4 eps in the narrow ones


def exported(outputs, path, feed_dict=None):
    mg.onnx.export(outputs, path, feed_dict)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(session, feeds):
    return session.run(None, {node.full_name: np.asarray(value, node.dtype) for node, value in feeds.items()})


def assert_matches(session, outputs, feeds, dtype="float32"):
    for got, expected in zip(run(session, feeds), mg.evaluate(outputs, feeds), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        tolerance = TOLERANCE.get(got.dtype.name, 0) and max(TOLERANCE[got.dtype.name], TOLERANCE.get(dtype, 0))
        np.testing.assert_allclose(got.astype(float), np.asarray(expected, float), tolerance, tolerance)


def graphs(path):
    """The file's graph, and all of its subgraphs."""
    found = [onnx.load(path).graph]
    for graph in found:
        found += [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    return found


def operators(path):
    return [node.op_type for graph in graphs(path) for node in graph.node]


def weight(random, name, *shape):
    return mg.Variable(name, random.normal(size=shape) / np.sqrt(np.prod(shape[1:]) if len(shape) == 4 else shape[0]))


def check(outputs, path, random, *cases):
    """Each case maps the placeholders to their values, or to shapes for random ones."""
    session = exported(outputs, path)
    for case in cases:
        feeds = {x: random.normal(size=given) if isinstance(given, tuple) else given for x, given in case.items()}
        assert_matches(session, outputs, feeds)
    return session


def against_numpy(functions, arrays, path, rtol=1e-6):
    """Each function is called with a module, mg or np, and a node or an array."""
    x = mg.placeholder("x", (None,) * arrays[0].ndim, arrays[0].dtype)
    session = exported([function(mg, x) for function in functions], path)
    for array in arrays:
        for number, (got, function) in enumerate(zip(run(session, {x: array}), functions, strict=True)):
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(got, function(np, array), rtol, err_msg=f"number {number}", strict=True)
