"""Each of ONNX's node tests passes or is refused by name."""

import random

import pytest

from tests.onnx.reading.node_tests import PASSES, cases, tally


def check(chosen, path, backend="numpy"):
    counts, failures = tally(chosen, path, backend)
    assert not failures
    assert counts[PASSES] >= 0.6 * len(chosen)


def sample(count):
    quick = cases(without=["lppool", "maxpool"])  # ONNX takes seconds to compute what these expect
    return random.Random(0).sample(sorted(quick, key=lambda case: case.name), count)


def test_a_sample(path):
    check(sample(120), path)


@pytest.mark.slow
def test_all(path):
    check(cases(), path)


@pytest.mark.slow
def test_a_sample_compiled(path):
    check(sample(200), path, "compiled")
