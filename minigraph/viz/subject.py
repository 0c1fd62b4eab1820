"""What is to be drawn: some nodes or an executor's groups, and their values if they are fed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import DtypeError, FeedError
from minigraph.graph.function import rewrite_everywhere
from minigraph.graph.leaves import Placeholder, Source, fed_as, placeholders_of
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import topological_order
from minigraph.ops.markers import PrintValue
from minigraph.ops.state import TrainOp
from minigraph.runtime.executor import Executor
from minigraph.runtime.numpy_backend import NumpyBackend
from minigraph.runtime.step import Options, PreparedStep, lock_of
from minigraph.transforms.modes import in_mode
from minigraph.viz.pictures.outline import outline_of

Feeds = Mapping[Any, Any]


class Subject:
    def __init__(self, nodes_or_executor: Any, feed_dict: Feeds | None) -> None:
        self.executor = nodes_or_executor if isinstance(nodes_or_executor, Executor) else None
        self.groups = self.executor._groups if self.executor else {"default": _with_values(nodes_or_executor)}
        self.stabilize = self.executor._options.stabilize if self.executor else True
        outputs = [node for nodes in self.groups.values() for node in nodes]
        self.nodes, self.outline = topological_order(outputs), outline_of(outputs)
        self.feeds = None if feed_dict is None else checked_feeds(feed_dict)

    def is_fed(self, node: Node) -> bool:
        feeds = self.feeds or {}
        needs_feed = isinstance(node, Placeholder) and not isinstance(node, Source)
        key = fed_as(node)
        return not needs_feed or key in feeds or key.name in feeds or key.full_name in feeds

    def values(self, gradients: Mapping[Node, Sequence[Node]] | None = None) -> dict[Node, Array]:
        """What the next step would compute, for each node whose inputs are fed. The first group decides.

        Further `gradients` are listed by the seed of their sweep, and computed with the first group that has it.
        """
        values: dict[Node, Array] = {}
        if self.feeds is None:
            return values
        placeholders = [node for node in self.nodes if isinstance(node, Placeholder)]
        for name, outputs in self.groups.items():
            further = [x for node in topological_order(outputs) for x in (gradients or {}).get(node, ())]
            nodes = topological_order([*outputs, *further])
            ready: dict[Node, None] = {}
            for node in nodes:
                if self.is_fed(node) and not isinstance(node, TrainOp) and all(x in ready for x in node.inputs):
                    ready[node] = None
            wanted = [node for node in ready if node not in values and not isinstance(node, MultiOp)]
            training = any(isinstance(node, TrainOp) for node in outputs)
            values |= zip(wanted, Probe(wanted, self.stabilize, training, name, placeholders)(self.feeds))
        return values


class Probe:
    """Computes nodes with NumPy, and moves nothing: no variable, no counter and no data loader. Nor does it print."""

    def __init__(
        self,
        nodes: Sequence[Node],
        stabilize: bool,
        training: bool = False,
        group: str = "default",
        others: Sequence[Node] = (),
        backend: NumpyBackend | None = None,
    ) -> None:
        # The mode is fixed here, and the step is told to infer, so that it gathers no updates.
        options = Options(backend or NumpyBackend(), stabilize, runs_once=True)
        silent = rewrite_everywhere(nodes, lambda x: x.inputs[0] if isinstance(x, PrintValue) else None)
        self.step = PreparedStep(in_mode(silent, training, None), group, True, options, others)
        del self.step.outputs[len(nodes) :]  # the updates of random ops' counters, which move even in inference
        self.lock = lock_of(topological_order(nodes))

    def __call__(self, feeds: Feeds) -> list[Array]:
        fed = (x for key in feeds if isinstance(key, Node) for x in placeholders_of(key))
        self.step.known |= dict.fromkeys(fed)  # even if they are not needed, as `evaluate` allows
        with self.lock.held():
            return [np.asarray(value) for value in self.step.values(feeds)]


def as_nodes(nodes: Any) -> list[Node]:
    listed = list(nodes) if hasattr(nodes, "__iter__") and not isinstance(nodes, Node) else [nodes]
    for node in listed:
        if not isinstance(node, Node):
            raise DtypeError(f"expected a node or a list of nodes, but got a {type(node).__name__}")
    return listed


def _with_values(nodes: Any) -> list[Node]:
    return [x for node in as_nodes(nodes) for x in (node.results if isinstance(node, MultiOp) else [node])]


def checked_feeds(feed_dict: Any) -> Feeds:
    if not isinstance(feed_dict, Mapping):
        raise FeedError(f"feed_dict must be a dictionary, but is a {type(feed_dict).__name__}")
    return feed_dict
