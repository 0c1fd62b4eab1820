"""The VAE runs as a user would run it."""

import re

import pytest
from matplotlib.image import imread

from tests.test_examples import output_of


def test_the_short_form_learns_and_draws(tmp_path):
    output = output_of("vae", tmp_path, "--short")
    first, last = map(float, re.search(r"the loss went from (\S+) to (\S+)", output).groups())
    assert last < first
    assert imread(tmp_path / "out" / "vae.png")[..., :3].std() > 0.02  # not blank


@pytest.mark.slow
def test_its_codes_explain_held_out_digits(tmp_path):
    found = re.search(r"digit: (\S+), of which (\S+) for its code; with no code: (\S+)", output_of("vae", tmp_path))
    nats, in_code, baseline = map(float, found.groups())
    assert nats < 0.6 * baseline and 10 < in_code < 30
