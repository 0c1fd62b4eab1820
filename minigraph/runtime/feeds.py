"""Matching a feed_dict to placeholders, and checking what it holds."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from minigraph.graph.errors import FeedError, FeedShapeError
from minigraph.graph.leaves import Placeholder, Source, fed_as, placeholders_of
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Sizes


def keys_for(needed: list[Node], feed_dict: Mapping[Any, Any], known: Collection[Node]) -> list[Any]:
    """The key that feeds each needed placeholder, or None for one that feeds itself."""
    keys: dict[Node, Any] = {}
    needed = list(map(fed_as, needed))
    for key, node in zip(feed_dict, placeholders_for(feed_dict, needed, known)):
        if keys.setdefault(node, key) is not key:
            raise FeedError(f"{describe(node)} is fed twice")
    missing = [node for node in dict.fromkeys(needed) if node not in keys and not isinstance(node, Source)]
    if missing:
        raise FeedError("no value was fed for " + ", ".join(map(describe, missing)))
    return [keys.get(node) for node in needed]


def placeholders_for(keys: Iterable[Any], needed: Collection[Node], known: Collection[Node]) -> list[Node]:
    needed, known = (dict.fromkeys(map(fed_as, nodes)) for nodes in (needed, known))
    by_name: list[dict[str, list[Node]]] = []  # in the order in which they are tried
    for candidates, attribute in itertools.product((needed, known), ("full_name", "name")):
        by_name.append(defaultdict(list))
        for node in candidates:
            by_name[-1][getattr(node, attribute)].append(node)
    return [_placeholder_for(key, by_name, known) for key in keys]


def _placeholder_for(key: Any, by_name: list[dict[str, list[Node]]], known: Collection[Node]) -> Node:
    if isinstance(key, Node):
        if key in known or (isinstance(key, Placeholder) and key._may_be_unused):
            return key
        if not placeholders_of(key):
            raise FeedError(f"only placeholders can be fed, but {describe(key)} is a {type(key).__name__}")
    elif isinstance(key, str):
        for found in (index.get(key, []) for index in by_name):
            if len(found) > 1:
                raise FeedError(f"{key!r} could mean {' or '.join(map(describe, found))}: feed it by node")
            if found:
                return found[0]
    names = ", ".join(repr(node.full_name) for node in known if not isinstance(node, Source)) or "none"
    what = describe(key) if isinstance(key, Node) else repr(key)
    raise FeedError(f"unknown feed {what}: this graph's placeholders are {names}")


def check_shape(node: Node, sizes: Sizes) -> None:
    shape = node.shape
    if shape is not None and (len(shape) != len(sizes) or any(a not in (None, b) for a, b in zip(shape, sizes))):
        raise FeedShapeError(f"{describe(node)} has shape {shape}, but was fed an array of shape {sizes}")
