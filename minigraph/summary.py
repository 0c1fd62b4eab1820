"""Values for TensorBoard. They are written only by an executor that has a `log_path`."""

from typing import Any

from minigraph.graph.errors import OptionError
from minigraph.graph.node import Node
from minigraph.ops.markers import Summary

__all__ = ["scalar"]


def scalar(tag: str, node: Any) -> Node:
    """Pass `node` through, and log its one value under `tag` in each step that uses the result."""
    if not isinstance(tag, str) or not tag:
        raise OptionError(f"tag must be a non-empty string, but got {tag!r:.60}")
    return Summary(node, tag)
