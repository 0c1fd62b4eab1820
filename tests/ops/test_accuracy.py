"""The table of docs/accuracy.md holds on every backend, at fewer points."""

import re
from pathlib import Path

from tests.accuracy import CASES, worst_errors

PAGE = Path(__file__).parents[2] / "docs/accuracy.md"


def test_no_error_is_far_beyond_the_published_one(executor):
    rows = re.findall(r"^\| `(.*?)` \| (\S+).*? \| (\S+).*? \| (\S+).*? \| (\S+).*? \|$", PAGE.read_text("utf-8"), re.M)
    assert [name for name, *_ in rows] == list(CASES)
    found = worst_errors(executor, per_binade=1)
    # Other points, processors and libraries round differently.
    limits = {name: [2 * max(map(float, errors[order::2])) + 1 for order in (0, 1)] for name, *errors in rows}
    assert {
        name: errors for name, errors in found.items() if any(e > x for (e, _), x in zip(errors, limits[name]))
    } == {}
