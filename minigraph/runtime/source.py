"""`kernel_source`: the generated code of a graph, with no compiler and no device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.compiler.pipeline import make_plan
from minigraph.gpu import lowering as on_gpu
from minigraph.gpu.codegen import CudaCode
from minigraph.graph.dtypes import as_numbers, convert
from minigraph.graph.errors import FeedError, ShapeError, add_place, check_choice
from minigraph.graph.leaves import Part, placeholders_of
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Sizes
from minigraph.graph.traversal import as_nodes
from minigraph.native.codegen import CCode
from minigraph.native.launch import Machine
from minigraph.native.library import prelude
from minigraph.native.lowering import TARGET
from minigraph.runtime.feeds import placeholders_for
from minigraph.runtime.step import Options, PreparedStep

EXAMPLE_SIZE = 1009  # stands for each None. Few fixed sizes equal a prime, so the code is that for any size.


class _Writer:
    """A backend whose programs are only their text."""

    name = "source"
    convert = staticmethod(convert)
    finished = np.zeros(1, np.int64)

    def __init__(self, target: str) -> None:
        self.is_cuda = target == "cuda"
        self.target = on_gpu.TARGET if self.is_cuda else TARGET
        self.own_form, self.text = self.target.own_form, ""

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> Any:
        plan = make_plan(feeds, outputs, self.target)
        any_machine = Machine(threads=1, lanes=8, controls_blas=True)  # which no kernel's text depends on
        self.text = CudaCode(plan).source if self.is_cuda else prelude() + CCode(plan, any_machine).source
        return self

    def bind(self, values: list[Any]) -> None:
        pass


def kernel_source(nodes: Any, target: str = "c", feed_dict: Mapping[Any, Any] | None = None) -> str:
    """The "c" or "cuda" text that an executor would compile for a step of `nodes`. `feed_dict` only lends shapes."""
    writer = _Writer(check_choice("target", target, ["c", "cuda"]))
    if not isinstance(feed_dict, (Mapping, type(None))):
        raise FeedError(f"feed_dict must be a dictionary, but is a {type(feed_dict).__name__}")
    step = PreparedStep(as_nodes(nodes), "default", None, Options(writer), [])
    feeds = feed_dict or {}
    known = dict.fromkeys(
        [*step.placeholders, *(x for key in feeds if isinstance(key, Node) for x in placeholders_of(key))]
    )
    examples = dict(zip(placeholders_for(feeds, step.placeholders, known), feeds.values()))
    parts = (x for x in step.placeholders if isinstance(x, Part) and x.whole in examples)
    examples |= {part: part._taken_from(examples[part.whole]) for part in parts}
    try:
        step.bind([_shape_of(node, examples.get(node)) for node in step.placeholders])
    except ShapeError as error:
        if any(node not in examples and None in node.known_shape for node in step.placeholders if node.shape):
            add_place(error, f"each None that feed_dict does not give was taken as {EXAMPLE_SIZE}")
        raise
    return writer.text


def _shape_of(node: Node, example: Any) -> Sizes:
    if example is not None:
        return tuple(map(int, example.shape if hasattr(example, "shape") else as_numbers(example).shape))
    if node.shape is None:
        raise FeedError(
            f"kernel_source needs the rank of {describe(node)}: give it a shape, or an example in feed_dict"
        )
    return tuple(EXAMPLE_SIZE if size is None else size for size in node.shape)
