"""The mixed-precision example runs as a user would run it."""

import re

import pytest

from tests.test_examples import output_of


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_short_form_learns(tmp_path, dtype, device):
    output = output_of("mixed_precision", tmp_path, "--short", "--dtype", dtype, "--device", device)
    first, last = map(float, re.search(r"the loss went from (\S+) to (\S+)", output).groups())
    assert last < first / 4
    if dtype == "float16":  # the first steps overflow, and must be dropped until the scale fits
        assert 10 < float(re.search(r"settled at 2\^(\S+)", output)[1]) < 21


@pytest.mark.slow
def test_it_reads_digits_as_well_as_float32(tmp_path):
    outputs = [output_of("mixed_precision", tmp_path, "--dtype", dtype) for dtype in ("float32", "float16", "bfloat16")]
    wide, *narrow = (float(re.search(r"digits: (\S+)%", output)[1]) for output in outputs)
    assert wide > 90 and min(narrow) > wide - 1
