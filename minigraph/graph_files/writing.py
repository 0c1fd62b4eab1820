"""From nodes to plain data and arrays."""

from collections.abc import Hashable, Sequence
from typing import Any

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import CheckpointError
from minigraph.graph.function import Function, Parameter
from minigraph.graph.leaves import Part, Source, fed_as
from minigraph.graph.locks import joined
from minigraph.graph.node import Node, describe, users_node
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.graph.variable import Variable
from minigraph.graph_files.formulas import in_known_ops
from minigraph.graph_files.settings import plain
from minigraph.graph_files.table import NAMES, TABLE
from minigraph.ops.state import TrainOp, stateful_ops
from minigraph.runtime.checkpoint_keys import _escaped, numbered

Record = dict[str, Any]


def _is_sparse_placeholder(node: Node) -> bool:
    return any(isinstance(x, Part) and x.whole is node for x in node.inputs[:1])


def _sources(node: Node) -> list[Node]:
    """In a file, the parts of a sparse placeholder follow from the whole."""
    return [fed_as(node)] if isinstance(node, Part) else [] if _is_sparse_placeholder(node) else node.inputs


def _name_of(node: Node) -> str:
    if isinstance(node, Source) or _is_sparse_placeholder(node):  # a loader's data is no part of a model
        return "placeholder" if isinstance(node, Source) else "sparse_placeholder"
    if isinstance(node, Variable) and node._is_random_counter:
        return "counter"
    if type(node) in NAMES:
        return NAMES[type(node)]
    if isinstance(node, Parameter):
        raise CheckpointError(f"{describe(node)} belongs to the body of a loop or a branch. Return it from the body")
    raise CheckpointError(
        f"{describe(node)} is a {type(node).__name__}, whose code a file cannot hold. "
        "Write it as a Composite or with custom_gradient, or pickle the graph"
    )


class Writer:
    def __init__(self, outputs: Sequence[Node]) -> None:
        for node in (x for x in outputs if isinstance(x, TrainOp)):
            raise CheckpointError(
                f"{describe(node)} is a train op, and a graph file holds only values. Save the loss, and make the "
                "train op again after loading; Executor.save keeps an optimizer's state"
            )
        self.keys: dict[Node, str] = {}  # of the variables' arrays
        self.constants: dict[Node, str] = {}  # the same, for constants
        self.variables: dict[Variable, int] = {}
        self.loops: dict[Hashable, int] = {}
        self.sources: dict[str, tuple[Node, Any]] = {}
        # An op moves its state even if only its gradient is used.
        self.nodes, numbers = self._graph([], [*outputs, *stateful_ops(topological_order(outputs))], is_top=True)
        self.outputs = numbers[: len(outputs)]

    def arrays(self) -> dict[str, Array]:
        """Apart from the rest, so that a graph that is refused has drawn no first values."""
        with joined(x._lock for x in self.variables).held():  # so that all values are from one step
            return {key: setting.value_in(node, "value") for key, (node, setting) in self.sources.items()}

    def _graph(
        self, parameters: Sequence[Node], results: Sequence[Node], is_top: bool = False
    ) -> tuple[list[Record], list[int]]:
        results = rewrite(results, in_known_ops)
        # The order of creation decides the keys of checkpoints, so it is kept. Ops find their state by number.
        nodes = sorted(topological_order(results, _sources), key=lambda x: (not isinstance(x, Variable), x._serial))
        order = topological_order(nodes, _sources, set(parameters))
        if is_top:
            self.variables = {x: number for number, x in enumerate(order) if isinstance(x, Variable)}
            self.keys = numbered({x: _escaped(x.full_name) for x in self.variables if not x._is_random_counter})
        numbers = {x: number for number, x in enumerate(parameters)}
        earlier = dict(numbers)  # also by the user's nodes that those in a body stand for
        records = []
        for node in order:
            record = self._op(node) | {"name": node.name, "scope": list(node.scope)}
            record["inputs"] = [numbers[x] for x in _sources(node)]
            record["seed_for"] = [earlier[x] for x in node._seed_for if x in earlier]
            for field, other in (("forward", node.forward_node), ("gradient_by", node._gradient_by)):
                if other in earlier:
                    record[field] = earlier[other]
            records.append({field: value for field, value in record.items() if value not in ([], {})})
            earlier[users_node(node)] = earlier[node] = numbers[node] = len(numbers)
        return records, [numbers[x] for x in results]

    def _op(self, node: Node) -> Record:
        name, settings = _name_of(node), {}
        for field, setting in TABLE[name].settings.items():
            if setting.check == "array":
                settings[field] = self._key(node)
                self.sources[settings[field]] = node, setting
            else:
                settings[field] = self._setting(setting.check, setting.value_in(node, field))
        return {"op": name, "settings": settings}

    def _key(self, node: Node) -> str:
        if isinstance(node, Variable):
            return self.keys[node]
        return self.constants.setdefault(node, f"#constant/{len(self.constants)}")

    def _setting(self, kind: object, value: Any) -> Any:
        if kind == "body":
            return self._body(value)
        if kind == "op":
            return self._op(value)
        if kind == "state":
            return [self.variables[x] for x in value]
        return self.loops.setdefault(value, len(self.loops)) if kind == "loop" else plain(value)

    def _body(self, body: Function) -> Record:
        nodes, results = self._graph(body.parameters, body.results)
        return {"parameters": [x.name for x in body.parameters], "nodes": nodes, "results": results}
