"""Naming a translated graph, and building ONNX's ModelProto from it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import Constant, Placeholder, Training, constant
from minigraph.graph.node import Node, users_node
from minigraph.graph.traversal import rewrite, topological_order
from minigraph.graph.variable import Variable
from minigraph.onnx.nodes import OPSET, Onnx
from minigraph.onnx.translation import translate
from minigraph.runtime.step import lock_of
from minigraph.transforms.stable import stable_form

MAX_BYTES = 2**31 - 1  # of one protobuf message


class Graph:
    """What goes into the file. `inputs` maps each placeholder to one of known rank."""

    def __init__(self, outputs: Sequence[tuple[str, Node]], inputs: Mapping[Node, Node]) -> None:
        roots, stable = [node for _, node in outputs], dict(inputs)
        self.values = translate(rewrite(roots, _for_inference, stable))
        self.inputs = list(inputs.values())
        # The values that are nodes of the user's graph, and not steps within one.
        self.shown: dict[Node, Node] = {}
        for node in topological_order(roots):
            if stable[node] in self.values:
                self.shown.setdefault(self.values[stable[node]], stable[node])
        self.outputs: dict[Node, str] = {}
        for name, node in outputs:
            value = self.values[stable[node]]
            # An output needs an operator of its own to carry its name.
            if not isinstance(value, Onnx) or value in self.outputs or self.shown[value] is not stable[node]:
                value = Onnx("Identity", value)
                self.values[value], self.shown[value] = value, stable[node]
            self.outputs[value] = name
        self.order = list(dict.fromkeys(self.values.values()))
        self.weights = [value for value in self.order if isinstance(value, (Variable, Constant))]

    def names(self) -> dict[Node, str]:
        """Where names clash, the earlier in this order keeps it: inputs, variables, outputs, and the rest."""
        variables = sorted((x for x in self.weights if isinstance(x, Variable)), key=lambda x: x._serial)
        wanted = {x: x.full_name for x in [*self.inputs, *variables]} | self.outputs
        for value, node in self.shown.items():
            wanted.setdefault(value, users_node(node).full_name)
        for value in self.order:
            wanted.setdefault(value, f"{users_node(value).full_name}/{value.name}")
        return _distinct(wanted)


def _for_inference(node: Node) -> Node | None:
    return constant(False) if isinstance(node, Training) else stable_form(node)


def _distinct(wanted: Mapping[Node, str]) -> dict[Node, str]:
    """Number each repeat of a name, without taking a name that another node wants."""
    reserved, used = set(wanted.values()), {""}  # to ONNX, an empty name is an absent value
    repeats: Counter[str] = Counter()
    names = {}
    for node, stem in wanted.items():
        name = stem
        while name in used or (name != stem and name in reserved):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        names[node] = name
        used.add(name)
    return names


def model_of(graph: Graph) -> Any:
    try:
        from onnx import helper, numpy_helper
    except ImportError as error:
        hint = 'export needs the onnx package: run `pip install ".[onnx]"` in a clone of minigraph'
        raise ImportError(hint) from error

    total = sum(x.dtype.itemsize * int(np.prod(x.known_shape)) for x in graph.weights)
    if total > MAX_BYTES:
        raise OptionError(f"an ONNX file holds less than 2 GiB, but the weights take {total:,} bytes")
    names, code = graph.names(), helper.np_dtype_to_tensor_dtype

    def info(value: Node) -> Any:
        sizes: list[int | str | None] = list(graph.shown.get(value, value).known_shape)
        if isinstance(value, Placeholder):  # a runtime takes sizes of one name to be equal, so each gets its own
            free = [f"{names[value]}_axis{axis}" if axis else f"{names[value]}_batch" for axis in range(len(sizes))]
            sizes = [name if size is None else size for size, name in zip(sizes, free)]
        return helper.make_tensor_value_info(names[value], code(value.dtype), sizes)

    def operator(node: Onnx) -> Any:
        attributes: dict[str, Any] = {k: code(x) if isinstance(x, np.dtype) else x for k, x in node.attributes.items()}
        inputs = [names[graph.values[x]] for x in node.inputs]
        return helper.make_node(node.operator, inputs, [names[node]], names[node], **attributes)

    body = helper.make_graph(
        [operator(value) for value in graph.order if isinstance(value, Onnx)],
        "minigraph",
        list(map(info, graph.inputs)),
        list(map(info, graph.outputs)),
        value_info=[info(value) for value in graph.shown if isinstance(value, Onnx) and value not in graph.outputs],
    )
    # The oldest file format that has this opset, so that older runtimes can read it.
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(body, opset_imports=opsets, producer_name="minigraph")
    with lock_of(graph.weights).held():  # all weights from one step
        for x in graph.weights:
            model.graph.initializer.append(numpy_helper.from_array(x.value, names[x]))
    return model
