"""ONNX's own node tests. `python -m tests.onnx.reading.node_tests [backend]` runs them all and prints the counts."""

import collections
import contextlib
import importlib
import pkgutil
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case import node as generators
from onnx.reference import ReferenceEvaluator

import minigraph as mg
from minigraph.onnx.reading.file import DTYPES

PASSES, REFUSED = "pass", "are refused by name"
NEEDS_CONSTANTS = "are refused by name, and pass with the constants that the error asks for"
PASSES_EXACT = "pass against the float64 result"
# What these expect was rounded to float16 at each step of a softmax, and is further from the truth than our result.
ROUNDED_TOO_OFTEN = {"test_attention_4d_causal_fp16_expanded"}


def cases(without=()):
    """Those whose inputs and outputs are all tensors of our dtypes. Importing one of ONNX's modules makes its cases."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.walk_packages(generators.__path__, f"{generators.__name__}."):
            if module.name.rpartition(".")[2] not in without:
                importlib.import_module(module.name)
    return [case for case in generators._NodeTestCases if has_our_dtypes(case.model.graph)]


def has_our_dtypes(graph):
    return all(info.type.tensor_type.elem_type in DTYPES for info in [*graph.input, *graph.output])


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check_refusal(error, model):
    """It must name one of the case's ops, or its opset."""
    names = [node.op_type for node in model.graph.node] + [f"opset {each.version}," for each in model.opset_import]
    assert str(error).startswith("minigraph does not support") and any(name in str(error) for name in names), error


def in_float64(case, feeds):
    """What ONNX's reference makes of the op that this case spells out."""
    (whole,) = (each for each in generators._NodeTestCases if each.name == case.name.removesuffix("_expanded"))
    return ReferenceEvaluator(whole.model).run(None, {name: x.astype(np.float64) for name, x in feeds.items()})


class Loaded(NamedTuple):
    case: Any
    model: mg.Model
    feeds: dict
    constants: dict


def loaded(case, path):
    """None if it is refused by name. Any other error is raised."""
    path.write_bytes(case.model.SerializeToString())
    ((inputs, _),) = case.data_sets
    feeds, constants = {info.name: as_array(value) for info, value in zip(case.model.graph.input, inputs)}, {}
    while True:
        try:
            return Loaded(case, mg.onnx.load(path, constants), feeds, constants)
        except mg.MinigraphError as error:
            check_refusal(error, case.model)
            if not (advised := re.findall(r"'([^']+)': \.\.\.", str(error))):
                return None
            constants |= {name: feeds.pop(name) for name in advised}


def results_of(group, backend):
    """Several models run as one step, since a compile for each would take most of the time."""
    outputs = [x for each in group for x in each.model.outputs.values()]
    feeds = {each.model.inputs[name]: value for each in group for name, value in each.feeds.items()}
    results = iter(mg.Executor(outputs, backend=backend).run(feed_dict=feeds))
    return [[next(results).asnumpy() for _ in each.model.outputs] for each in group]


def outcome(case, feeds, constants, results):
    """A wrong number is raised."""
    expected = [as_array(each) for each in case.data_sets[0][1]]
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    for result, wanted in zip(results, in_float64(case, feeds) if case.name in ROUNDED_TOO_OFTEN else expected):
        if wanted.dtype.kind in "ib":
            np.testing.assert_array_equal(result, wanted)
        else:  # ONNX's runner allows bfloat16 two units in the last place
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol, case.atol)
    return NEEDS_CONSTANTS if constants else PASSES_EXACT if case.name in ROUNDED_TOO_OFTEN else PASSES


def tally(cases, path, backend="numpy"):
    """How many have each outcome, and the error of each that fails."""
    counts, failures = collections.Counter(), {}

    @contextlib.contextmanager
    def noting(*cases):
        try:
            yield
        except Exception as error:
            failures.update({case.name: f"{type(error).__name__}: {error}" for case in cases})

    size = 1 if backend == "numpy" else 25
    for start in range(0, len(cases), size):
        group = []
        for case in cases[start : start + size]:
            with noting(case):
                if (each := loaded(case, path)) is None:
                    counts[REFUSED] += 1
                else:
                    group.append(each)
        with noting(*(each.case for each in group)):
            for each, results in zip(group, results_of(group, backend) if group else []):
                with noting(each.case):
                    counts[outcome(each.case, each.feeds, each.constants, results)] += 1
    return counts, failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        counts, failures = tally(cases(), Path(folder, "case.onnx"), *sys.argv[1:])
    print(f"Of the {counts.total() + len(failures)} tests in onnx {onnx.__version__} that have our dtypes:")
    for what, count in [*counts.most_common(), ("fail", len(failures))]:
        print(f"{count:6} {what}")
    for name, error in failures.items():
        print(f"\n{name}: {error:.600}")
    sys.exit(bool(failures))
