"""Where random numbers come from."""

from __future__ import annotations

import itertools
import zlib

import numpy as np

from minigraph.graph.errors import check_integer

_seed: int | None = None
_draws = itertools.count()


def set_random_seed(seed: int) -> None:
    """Fix every later draw that has no executor's seed: first values, dropout masks and shuffles."""
    global _seed, _draws
    _seed, _draws = check_integer("seed", seed, 0), itertools.count()


def generator(seed: int | None, name: str, repeat: int = 0, counts: bool = True) -> np.random.Generator:
    """A stream of its own for one named user. Under a seed, it does not depend on what else draws."""
    if seed is not None:
        return np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace")), repeat])
    return np.random.default_rng(None if _seed is None or not counts else [_seed, next(_draws)])
