"""ONNX's own node tests. `python -m tests.onnx.reading.node_tests [backend]` runs them all and prints the counts."""

import collections
import importlib
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node as generators

import minigraph as mg
from minigraph.graph.traversal import topological_order
from minigraph.onnx.reading.file import DTYPES

FED, FIXED, REFUSED = "pass with every input fed", "pass with constants", "refused by name"


def cases(modules=None):
    """Those whose inputs and outputs are all tensors of our dtypes. Importing one of ONNX's modules makes its cases."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if modules is None:
            generators.collect_testcases(None)
        for name in modules or []:
            importlib.import_module(f"{generators.__name__}.{name}")
    return [case for case in generators._NodeTestCases if has_our_dtypes(case.model.graph)]


def has_our_dtypes(graph):
    return all(info.type.tensor_type.elem_type in DTYPES for info in [*graph.input, *graph.output])


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, path, backend="numpy"):
    """FED, FIXED or REFUSED. A wrong number, or any other error, is raised. Only what an error asks for is fixed."""
    path.write_bytes(case.model.SerializeToString())
    ((inputs, expected),) = case.data_sets
    feeds = {info.name: as_array(value) for info, value in zip(case.model.graph.input, inputs)}
    constants = {}
    while True:
        try:
            model = mg.onnx.load(path, constants)
            break
        except mg.MinigraphError as error:
            if not str(error).startswith("minigraph does not support"):
                raise
            if not (advised := re.findall(r"'([^']+)': \.\.\.", str(error))):
                return REFUSED
            constants |= {name: feeds.pop(name) for name in advised}
    outputs = list(model.outputs.values())
    needed = {x.name for x in topological_order(outputs) if x in set(model.inputs.values())}
    feeds = {model.inputs[name]: value for name, value in feeds.items() if name in needed}
    results = mg.Executor(outputs, backend=backend).run(feed_dict=feeds)
    for result, wanted in zip(results, map(as_array, expected), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "ib":
            np.testing.assert_array_equal(result, wanted)
        else:  # ONNX's runner allows bfloat16 two units in the last place
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol, case.atol)
    return FIXED if constants else FED


def tally(cases, path, backend="numpy"):
    """How many have each outcome, and the error of each that fails."""
    counts, failures = collections.Counter(), {}
    for case in cases:
        try:
            counts[outcome(case, path, backend)] += 1
        except Exception as error:
            failures[case.name] = f"{type(error).__name__}: {error}"
    return counts, failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        counts, failures = tally(chosen := cases(), Path(folder, "case.onnx"), *sys.argv[1:])
    print(f"onnx {onnx.__version__}: of {len(chosen)}, {dict(counts)}, and {len(failures)} fail", *failures, sep="\n")
