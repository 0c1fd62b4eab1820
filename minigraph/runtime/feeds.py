"""Matching a feed_dict to placeholders, and checking what it holds."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array, Dtype, first_position
from minigraph.graph.errors import DtypeError, FeedError, FeedShapeError
from minigraph.graph.leaves import Placeholder, Source
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Sizes


def keys_for(needed: list[Node], feed_dict: Mapping[Any, Any], known: Collection[Node]) -> list[Any]:
    """The key that feeds each needed placeholder, or None for one that feeds itself."""
    keys: dict[Node, Any] = {}
    for key in feed_dict:
        node = placeholder_for(key, needed, known)
        if keys.setdefault(node, key) is not key:
            raise FeedError(f"{describe(node)} is fed twice")
    missing = [node for node in needed if node not in keys and not isinstance(node, Source)]
    if missing:
        raise FeedError("no value was fed for " + ", ".join(map(describe, missing)))
    return [keys.get(node) for node in needed]


def placeholder_for(key: Any, needed: list[Node], known: Collection[Node]) -> Node:
    if isinstance(key, Node):
        if not isinstance(key, Placeholder):
            raise FeedError(f"only placeholders can be fed, but {describe(key)} is a {type(key).__name__}")
        if key in known:
            return key
    elif isinstance(key, str):
        for candidates in (needed, known):
            found = [x for x in candidates if x.full_name == key] or [x for x in candidates if x.name == key]
            if len(found) > 1:
                raise FeedError(f"{key!r} could mean {' or '.join(map(describe, found))}: feed it by node")
            if found:
                return found[0]
    names = ", ".join(repr(node.full_name) for node in known if not isinstance(node, Source)) or "none"
    what = describe(key) if isinstance(key, Node) else repr(key)
    raise FeedError(f"unknown feed {what}: this graph's placeholders are {names}")


def check_integers_survive(array: Array, dtype: Dtype) -> None:
    """Ids are often fed to float placeholders, where 16,777,217 would silently become its neighbour."""
    if array.dtype.kind not in "iu" or array.size == 0:
        return
    always_exact = 2 ** (np.finfo(dtype).nmant + 1)
    if max(int(array.max()), -int(array.min())) > always_exact:
        with np.errstate(over="ignore"):
            changed = np.asarray(array.astype(dtype).astype(object) != array.astype(object))  # Python compares exactly
        if changed.any():
            at = first_position(changed)
            raise DtypeError(
                f"the integer {array[at]} at position {at} would be rounded. "
                "Declare an integer placeholder, or feed floats if rounding is harmless"
            )


def check_shape(node: Node, sizes: Sizes) -> None:
    shape = node.shape
    if shape is not None and (len(shape) != len(sizes) or any(a not in (None, b) for a, b in zip(shape, sizes))):
        raise FeedShapeError(f"{describe(node)} has shape {shape}, but was fed an array of shape {sizes}")
