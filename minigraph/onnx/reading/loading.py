"""`load`: from a path to a Model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minigraph.graph.errors import CheckpointError, DtypeError, OptionError
from minigraph.graph.leaves import Placeholder, check_name
from minigraph.graph.model import Model
from minigraph.graph.node import Node
from minigraph.graph.shapes import as_shape
from minigraph.graph.variable import Variable
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.exporters import formula_constants
from minigraph.onnx.reading.file import dtype_of, read_model
from minigraph.onnx.reading.graphs import Reader, reading
from minigraph.onnx.reading.known import AreSettings, constant
from minigraph.onnx.reading.opsets import function_key, lacking, opset_of
from minigraph.onnx.reading.table import unsupported


def load(path: "str | os.PathLike[str]", constants: Mapping[str, Any] | None = None) -> Model:
    """Read an ONNX file as an ordinary graph, whose float initializers are variables. Free sizes stay free.

    `constants` gives fixed values to inputs, by name. An input that decides a shape or an axis needs one.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise OptionError(f"the path must be a string or a Path, but got a {type(path).__name__}")
    if not isinstance(constants, Mapping | None):
        raise OptionError(f"constants must be a dictionary of arrays by name, but is a {type(constants).__name__}")
    with reading(f"the file {os.fspath(path)!r}"):
        model = read_model(Path(path))
        functions = {function_key(each, each.name): each for each in model.functions}
        reader = Reader(Path(path), functions, opset_of(model), formula_constants(model))
        if names := lacking(model.graph.node, reader.opset, reader.functions):
            raise unsupported(f"these ops: {', '.join(names)}")
        return _model(model.graph, reader, constants or {})


def _model(graph: Any, reader: Reader, constants: Mapping[str, Any]) -> Model:
    declared, names = [info.name for info in graph.input], [info.name for info in graph.output]
    if unknown := [name for name in constants if name not in declared]:
        raise OptionError(f"constants names {unknown}, but the inputs are {declared}")
    if "" in names:
        raise CheckpointError("one of its outputs has no name")
    given = reader.initializers(graph)
    inputs = {}
    for info in graph.input:  # older files list their initializers here too
        with reading(f"the input {info.name!r}"):
            if info.name in constants:
                x = _placeholder(info)
                given[info.name] = constant(ops.evaluate(x, {x: constants[info.name]}))  # checked and cast as a feed is
            elif info.name not in given:
                given[info.name] = inputs[info.name] = _placeholder(info)
    while True:  # each further pass has fewer variables
        try:
            outputs = reader.run(graph.node, given, names)
        except AreSettings as found:
            reader.constants.update(found.names)
            for name in found.names:
                if isinstance(variable := given.get(name), Variable):
                    given[name] = constant(variable.value)
        else:
            return Model(inputs, dict(zip(names, outputs)), _variables(outputs))


def _placeholder(info: Any) -> Node:
    if (kind := info.type.WhichOneof("value")) != "tensor_type":
        raise DtypeError(f"minigraph does not support a {kind}, only tensors")
    tensor = info.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    shape = as_shape(sizes) if tensor.HasField("shape") else None
    x = Placeholder(check_name(info.name), shape, dtype_of(tensor.elem_type))
    x._may_be_unused = True  # as when only its fixed shape is read
    return x


def _variables(outputs: list[Node]) -> dict[str, Variable]:
    """Those that the outputs depend on. Two bodies may each have one of the same name."""
    found: dict[str, Variable] = {}
    for variable in ops.variables(outputs):
        name = variable.name
        while name in found:
            name += "'"
        found[name] = variable
    return found
