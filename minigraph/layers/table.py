"""How a module prints."""

import math
from collections.abc import Mapping

from minigraph.graph.variable import Variable


def table_of(title: str, variables: Mapping[str, Variable]) -> str:
    """It reads no value, so it does not draw any before an executor's seed could."""
    if not variables:
        return f"{title}: no variables"
    counts = {variable: math.prod(variable.known_shape) for variable in variables.values()}
    total, trained = sum(counts.values()), sum(count for x, count in counts.items() if x.trainable)
    rows = [("path", "shape", "dtype", "count", "trainable")]
    for path, x in variables.items():
        rows.append((path, str(x.shape), str(x.dtype), f"{counts[x]:,}", "yes" if x.trainable else "no"))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<><", widths)) for row in rows]
    return "\n  ".join([f"{title}: {total:,} numbers, of which {trained:,} are trainable", *map(str.rstrip, lines)])
