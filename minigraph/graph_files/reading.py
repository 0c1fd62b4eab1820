"""From plain data and arrays to nodes. Nothing in them is trusted."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import CheckpointError
from minigraph.graph.function import Function, Parameter
from minigraph.graph.leaves import Part, Placeholder, fed_as
from minigraph.graph.model import Model
from minigraph.graph.node import Node, PureOp
from minigraph.graph.origin import building, current_origin
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import substitute
from minigraph.graph.variable import Variable
from minigraph.graph_files.holders import State
from minigraph.graph_files.settings import count, expect, fields, require, several, text
from minigraph.graph_files.table import TABLE
from minigraph.ops.composite import Composite
from minigraph.ops.matmul import Matmul
from minigraph.runtime.checkpoint_keys import numbered

DEEPEST = 32  # bodies within bodies, and derivatives of derivatives
_OPTIONAL = {"inputs", "settings", "scope", "forward", "gradient_by", "seed_for"}
_OUTERMOST = ("placeholder", "sparse_placeholder", "sparse_part", "variable", "counter")


class Reader:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays, self.origin = arrays, current_origin()
        self.top: list[Node] = []
        self.names: dict[Node, str] = {}
        self.holders: dict[str, Node] = {}  # the node that each array became
        self.outer: dict[Node, Node] = {}  # the node that each parameter is given

    def model(self, document: Any) -> Model:
        fields(document, {"nodes", "outputs"})
        self._extend(self.top, document["nodes"], 0)
        named = expect(type(document["outputs"]) is dict, "the outputs by name", document["outputs"])
        outputs = {name: _value(self.top, number) for name, number in named.items()}
        unused = sorted(self.arrays.keys() - self.holders.keys())
        require(not unused, f"no node uses the arrays {reprlib.repr(unused)}")
        fed = (fed_as(x) for node in self.top for x in (node, *node.inputs[:1]) if isinstance(x, Placeholder))
        variables = (x for x in self.top if isinstance(x, Variable) and not x._only_for_training)
        return Model(self._by_name(fed), outputs, self._by_name(variables))

    def _by_name(self, nodes: Iterable[Node]) -> dict[str, Any]:
        """By their names in the file, which the caller's scope is no part of."""
        named = numbered({x: self.names[x] for x in nodes})
        require(len(set(named.values())) == len(named), "the names of its inputs or variables cannot be told apart")
        return {name: x for x, name in named.items()}

    def _extend(self, nodes: list[Node], records: Any, depth: int) -> None:
        for record in expect(type(records) is list, "a list of nodes", records):
            try:
                nodes.append(self._node(nodes, record, depth))
            except Exception as error:  # a constructor may answer nonsense with any error
                name = reprlib.repr(record.get("op") if type(record) is dict else record)
                cause = error if isinstance(error, CheckpointError) else f"{type(error).__name__}: {error}"
                raise CheckpointError(f"in node {len(nodes)} ({name}): {cause}") from error

    def _node(self, nodes: list[Node], record: Any, depth: int) -> Node:
        fields(record, {"op", "name"}, _OPTIONAL)
        earlier = partial(_earlier, nodes)
        find = earlier if record["op"] == "result" else partial(_value, nodes)
        inputs = several(find, math.inf)(record.get("inputs", []))
        scope = several(lambda name: expect(text(name), "a scope", name) and name, 1000)(record.get("scope", []))
        forward = earlier(record["forward"]) if "forward" in record else None
        with building(self.origin._replace(scope=(*self.origin.scope, *scope), forward=forward)):
            node = self._op(record, inputs, depth)
        node.name = text(record["name"])
        self.names[node] = "/".join((*scope, node.name))
        for part in (x for x in node.inputs if isinstance(x, Part) and x.whole is node):
            part.name = node.name + part.name
        node._seed_for = several(earlier, math.inf)(record.get("seed_for", []))
        node._gradient_by = earlier(record["gradient_by"]) if "gradient_by" in record else None
        return node

    def _op(self, record: Any, inputs: Sequence[Node], depth: int) -> Node:
        name = text(record["op"])
        require(name in TABLE, "there is no such op. If a newer minigraph wrote it, upgrade")
        require(depth <= DEEPEST, f"it is nested more than {DEEPEST} deep")
        require(depth == 0 or name not in _OUTERMOST, "it cannot be inside another op")
        row, settings = TABLE[name], {}
        require(len(inputs) in row.inputs, f"it cannot have {len(inputs)} inputs")
        given = fields(record.get("settings", {}), set(row.settings))
        for field, setting in row.settings.items():
            try:
                settings[field] = self._setting(setting.check, given[field], depth)
            except CheckpointError as error:
                raise CheckpointError(f"its setting {field!r}: {error}") from None
        if "value" not in settings:
            return row.build(*inputs, **settings)
        key = given["value"]  # each array is copied at most once, so that a small file cannot fill the memory
        if key not in self.holders:
            self.holders[key] = row.build(**settings)
        else:
            require(name == "constant" and type(self.holders[key]) is row.kind, "another node has its array")
        return self.holders[key]

    def _setting(self, check: Any, value: Any, depth: int) -> Any:
        if check == "array":
            return self.arrays[expect(text(value) in self.arrays, "the key of an array", value)]
        if check == "body":
            return partial(self._body, fields(value, {"parameters", "nodes", "results"}), depth + 1)
        if check == "op":
            return partial(self._inner, fields(value, {"op", "settings"}), depth + 1)
        if check == "state":
            variables = several(partial(_value, self.top), math.inf)(value)
            expect(all(isinstance(x, Variable) for x in variables), "the numbers of variables", value)
            return State(variables, lambda node: substitute([node], self.outer)[0] if depth else node)
        return ("loaded loop", count(value)) if check == "loop" else check(value)

    def _inner(self, record: Any, depth: int, inputs: Sequence[Node]) -> PureOp:
        op = self._op(record, inputs, depth)
        require(isinstance(op, (Composite, Matmul)) and len(op.inputs) == len(inputs), "it is of the wrong kind of op")
        assert isinstance(op, PureOp)
        return op

    def _body(self, record: Any, depth: int, inputs: Sequence[Node], sequences: range) -> Function:
        """The parameters take their shapes and dtypes from the inputs, and never from the file."""
        names = several(text, math.inf)(record["parameters"])
        require(len(names) == len(inputs), "its body must have a parameter for each input")
        nodes: list[Node] = []
        for place, (name, x) in enumerate(zip(names, inputs)):
            nodes.append(Parameter(name, x.shape and x.shape[1:] if place in sequences else x.shape, x.dtype))
            if isinstance(outermost := self.outer.get(x, x), Variable) and place not in sequences:
                self.outer[nodes[-1]] = outermost
        self._extend(nodes, record["nodes"], depth)
        return Function(nodes[: len(names)], list(several(partial(_value, nodes), math.inf)(record["results"])))


def _earlier(nodes: list[Node], number: Any) -> Node:
    expect(type(number) is int and 0 <= number < len(nodes), "the number of an earlier node", number)
    return nodes[int(number)]


def _value(nodes: list[Node], number: Any) -> Node:
    node = _earlier(nodes, number)
    require(not isinstance(node, MultiOp), f"node {number} has no value, but only results")
    return node
