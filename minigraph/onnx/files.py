"""`export`: reading its arguments, and writing its file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from minigraph.graph.dtypes import as_numbers
from minigraph.graph.errors import DtypeError, FeedError, OptionError, ShapeError
from minigraph.graph.leaves import Part, Placeholder, check_name, placeholders_of
from minigraph.graph.node import Node, describe, innermost_trace, standing_for
from minigraph.graph.origin import building
from minigraph.graph.traversal import topological_order
from minigraph.graph.whole_file import write_whole
from minigraph.onnx.layout import Layout
from minigraph.onnx.model import model_of
from minigraph.onnx.nodes import refusal
from minigraph.ops.state import TrainOp
from minigraph.runtime.feeds import check_shape, placeholders_for


def export(
    outputs: Node | Iterable[Node] | Mapping[str, Node],
    path: "str | os.PathLike[str]",
    feed_dict: Mapping[Any, Any] | None = None,
) -> None:
    """Write the inference graph of `outputs` with its current weights. A dictionary names the outputs.

    Each None in a placeholder's shape stays free. A placeholder with no shape needs an example in `feed_dict`,
    and takes that shape with a free first axis. If the export fails, `path` is left as it was.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise OptionError(f"the path must be a string or a Path, but got a {type(path).__name__}")
    named = _named(outputs)
    innermost_trace(node for _, node in named)  # refuses a node from inside a body
    nodes = topological_order(node for _, node in named)
    for node in reversed(nodes):  # so that a train op is named, and not one of its parts
        if isinstance(node, TrainOp):
            raise refusal(node, "it is a train op, and only values can be exported")
        if isinstance(node, Part):
            advice = "Give sparse_matmul the SciPy matrix itself, or feed its entries and sum them with segment_sum"
            raise refusal(node.whole, f"an input cannot be sparse. {advice}")
    placeholders: list[Node] = sorted((x for x in nodes if isinstance(x, Placeholder)), key=lambda x: x._serial)
    layout = Layout(named, _with_ranks(placeholders, {} if feed_dict is None else feed_dict))
    _replace(Path(path).resolve(), model_of(layout).SerializeToString())


def _named(outputs: Any) -> list[tuple[str, Node]]:
    if isinstance(outputs, Mapping):
        nodes = list(outputs.values())
    else:
        nodes = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, Node) else [outputs]
    for node in nodes:
        if not isinstance(node, Node):
            raise DtypeError(f"expected nodes to export, but got a {type(node).__name__}")
    if not nodes:
        raise OptionError("there must be at least one output to export")
    names = map(check_name, outputs) if isinstance(outputs, Mapping) else (node.full_name for node in nodes)
    return list(zip(names, nodes))


def _with_ranks(placeholders: list[Node], feed_dict: Mapping[Any, Any]) -> dict[Node, Node]:
    """Each placeholder, or a stand-in that has a shape."""
    if not isinstance(feed_dict, Mapping):
        raise FeedError(f"feed_dict must be a dictionary, but is a {type(feed_dict).__name__}")
    unused = (x for key in feed_dict if isinstance(key, Node) for x in placeholders_of(key))  # such as labels
    known = dict.fromkeys([*placeholders, *unused])
    examples = dict(zip(placeholders_for(feed_dict, placeholders, known), feed_dict.values()))
    inputs = {}
    for node in placeholders:
        inputs[node] = node
        if node in examples:
            example = examples[node]
            sizes = tuple(map(int, example.shape if hasattr(example, "shape") else as_numbers(example).shape))
            check_shape(node, sizes)
            if node.shape is None:
                with building(standing_for(node)):
                    inputs[node] = Placeholder(node.name, (None, *sizes[1:]) if sizes else (), node.dtype)
        elif node.shape is None:
            raise ShapeError(
                f"ONNX needs the rank of {describe(node)}: give it a shape such as (None, 784), "
                "or pass an example of it in feed_dict"
            )
    return inputs


def _replace(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        raise OptionError(f"cannot export to {path}: it exists, and is not a regular file")
    try:
        write_whole(str(path), content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the user's path, and not the partial one
