"""Building ONNX's ModelProto from a layout."""

from typing import Any

import numpy as np

from minigraph.graph.errors import OptionError
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node
from minigraph.onnx.layout import Layout, Scope
from minigraph.onnx.nodes import ABSENT, OPSET, Onnx
from minigraph.runtime.step import lock_of

MAX_BYTES = 2**31 - 1  # of one protobuf message


def model_of(layout: Layout) -> Any:
    try:
        from onnx import helper, numpy_helper
    except ImportError as error:
        hint = 'export needs the onnx package: run `pip install ".[onnx]"` in a clone of minigraph'
        raise ImportError(hint) from error

    main = layout.main
    total = sum(x.dtype.itemsize * int(np.prod(x.known_shape)) for scope in main.scopes() for x in scope.weights)
    if total > MAX_BYTES:
        raise OptionError(f"an ONNX file holds less than 2 GiB, but the weights take {total:,} bytes")
    names, code = layout.names(), helper.np_dtype_to_tensor_dtype

    def info(scope: Scope, value: Node) -> Any:
        name = names[scope, value]
        sizes: list[int | str | None] = list(layout.shown.get(value, value).known_shape)
        if isinstance(value, Placeholder):  # a runtime takes sizes of one name to be equal, so each gets its own
            free = [f"{name}_axis{axis}" if axis else f"{name}_batch" for axis in range(len(sizes))]
            sizes = [label if size is None else size for size, label in zip(sizes, free)]
        return helper.make_tensor_value_info(name, code(value.dtype), sizes)

    def operator(scope: Scope, op: Onnx) -> Any:
        name = names[scope, op]
        attributes: dict[str, Any] = {k: code(x) if isinstance(x, np.dtype) else x for k, x in op.attributes.items()}
        for role, inner in scope.subgraphs.get(op, {}).items():
            attributes[role] = add_weights(graph(inner, f"{name}/{role}"), inner)
        inputs = ["" if x is ABSENT else names[scope.place(x)] for x in scope.operands(op)]
        return helper.make_node(op.operator, inputs, [names[scope, x] for x in scope.results(op)], name, **attributes)

    def graph(scope: Scope, name: str) -> Any:
        inputs, outputs = ([info(scope, x) for x in each] for each in (scope.inputs, scope.outputs))
        return helper.make_graph([operator(scope, op) for op in scope.operators], name, inputs, outputs)

    def add_weights(proto: Any, scope: Scope) -> Any:
        for x in scope.weights:
            proto.initializer.append(numpy_helper.from_array(x.value, names[scope, x]))
        return proto

    body = graph(main, "minigraph")
    computed = (x for op in main.operators for x in main.results(op))
    body.value_info.extend(info(main, x) for x in computed if x in layout.shown and x not in layout.outputs)
    # The oldest file format that has this opset, so that older runtimes can read it.
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(body, opset_imports=opsets, producer_name="minigraph")
    with lock_of(main.weights).held():  # all weights from one step
        add_weights(model.graph, main)
    return model
