"""Walking an ONNX graph, a body or a function, and translating each node."""

import inspect
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.errors import CheckpointError, MinigraphError, add_place
from minigraph.graph.node import Node
from minigraph.graph.variable import Variable
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.file import read_tensor
from minigraph.onnx.reading.folding import built
from minigraph.onnx.reading.known import constant
from minigraph.onnx.reading.opsets import definition, function_key, opset_of, schema_of
from minigraph.onnx.reading.table import TRANSLATIONS, Translation, unsupported


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Errors say where in the file they arose. A file can be wrong in more ways than are worth a check each."""
    try:
        yield
    except MinigraphError as error:
        add_place(error, f"in {place}")
        raise
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"{place} is not valid ONNX ({type(error).__name__}: {error})") from error


@dataclass(frozen=True)
class Reader:
    """What a node can see: values by name and, inside a function, the attributes of its call."""

    path: Path
    functions: Mapping[Any, Any]
    opset: int
    constants: set[str]  # the float initializers that are no weights
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def initializers(self, graph: Any) -> dict[str, Node]:
        if graph.sparse_initializer:
            raise unsupported(f"sparse initializers, such as {graph.sparse_initializer[0].values.name!r}")
        nodes: dict[str, Node] = {}
        for tensor in graph.initializer:
            with reading(f"the initializer {tensor.name!r}"):
                array = read_tensor(tensor, self.path)
                if is_float(array.dtype) and array.size and tensor.name not in self.constants:
                    trainable = bool(np.isfinite(array).all())  # an update would make NaN of a mask's −inf
                    nodes[tensor.name] = Variable(tensor.name, array, trainable=trainable, dtype=array.dtype)
                else:
                    nodes[tensor.name] = constant(array)
        return nodes

    def run(self, nodes: Iterable[Any], given: Mapping[str, Any], outputs: Iterable[str]) -> list[Any]:
        inner = replace(self, values=self.values.new_child(dict(given)))
        for node in nodes:
            name = node.name or next(iter(node.output), "")
            with reading(f"the {node.op_type} node {name!r}"), ExitStack() as scopes:
                for part in filter(None, node.name.split("/")[:-1]):
                    scopes.enter_context(ops.scope(part))
                results = inner._results(inner._with_arguments(node))
                inner.values.update(zip(node.output, results))
        return [inner._value(name) for name in outputs]

    def _value(self, name: str) -> Any:
        if name and name not in self.values:
            raise CheckpointError(f"the value {name!r} is used, but nothing before it makes it")
        return self.values[name] if name else None

    def _with_arguments(self, node: Any) -> Any:
        """In a function, an attribute may refer to one of the call's."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        copy = type(node).FromString(node.SerializeToString())
        del copy.attribute[:]
        for attribute in node.attribute:
            source = self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if source is not None:
                copy.attribute.append(source)
                copy.attribute[-1].name = attribute.name
        return copy

    def _results(self, node: Any) -> list[Any]:
        inputs = [self._value(name) for name in node.input]
        if (function := self.functions.get(function_key(node, node.op_type))) is not None:
            return self._call(function, node, inputs, {each.name: each for each in function.attribute_proto})
        if (schema := schema_of(node, self.opset)) is None:
            raise unsupported(f"the op {node.op_type}")
        _check(node, schema, inputs)
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
        outcome = self._translated(node, schema, inputs, defaults)
        if isinstance(outcome, list):
            return outcome
        if (function := definition(schema, node, self.opset, inputs)) is None:
            raise unsupported(outcome)
        return self._call(function, node, inputs, defaults)

    def _call(self, function: Any, node: Any, inputs: list[Any], defaults: dict[str, Any]) -> list[Any]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise CheckpointError("it has more inputs or outputs than its function")
        arguments = defaults | {attribute.name: attribute for attribute in node.attribute}
        inner = replace(self, opset=opset_of(function, self.opset), values=ChainMap(), arguments=arguments)
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        wanted = [own if name else "" for own, name in zip(function.output, node.output)]
        with ops.scope(node.name.rpartition("/")[2] or node.op_type):
            return inner.run(function.node, given, wanted)

    def _translated(self, node: Any, schema: Any, inputs: list[Any], defaults: dict[str, Any]) -> list[Node] | str:
        """The results, or what the translation has no place for."""
        if (translation := TRANSLATIONS.get(node.op_type)) is None:
            return f"the op {node.op_type}"
        names, room = _parameters(translation)
        for i, x in enumerate(inputs):
            if i >= room and x is not None:
                return f"the input {schema.inputs[i].name!r}"
        attributes = {name: self._attribute(each) for name, each in defaults.items()}
        for attribute in node.attribute:
            value = self._attribute(attribute)
            if attribute.name not in names and value != attributes.get(attribute.name):
                return f"{attribute.name}={value!r}"
            attributes[attribute.name] = value
        attributes |= {"version": schema.since_version, "outputs": len(node.output)}
        options = {name: value for name, value in attributes.items() if name in names}

        def build(inputs: Sequence[Any]) -> list[Node] | None:
            results = translation(*inputs[:room], **options)
            if results is None:
                return None
            return _typed(schema, inputs, [results] if isinstance(results, Node) else list(results))

        if (results := built(node.op_type, build, inputs)) is None:
            return f"this form of {node.op_type}"
        for i, name in enumerate(node.output):
            if name and i >= len(results):
                return f"the output {_formal(schema.outputs, i).name!r}"
        return results

    def _attribute(self, attribute: Any) -> Any:
        import onnx

        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return constant(read_tensor(value, self.path))
        if attribute.type == attribute.GRAPH:
            return lambda *inputs: self._body(value, inputs)
        if attribute.type == attribute.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if attribute.type == attribute.STRING else value

    def _body(self, graph: Any, inputs: Sequence[Node]) -> list[Node]:
        if len(inputs) != len(graph.input):
            raise CheckpointError(f"its body takes {len(graph.input)} inputs, but is given {len(inputs)}")
        given = self.initializers(graph) | {info.name: x for info, x in zip(graph.input, inputs)}
        return self.run(graph.node, given, [info.name for info in graph.output])


@cache
def _parameters(translation: Translation) -> tuple[set[str], int]:
    """Their names, and how many inputs fit."""
    spec = inspect.getfullargspec(translation)
    return {*spec.args, *spec.kwonlyargs}, 2**31 if spec.varargs else len(spec.args)


def _formal(formals: Sequence[Any], i: int) -> Any:
    return formals[min(i, len(formals) - 1)]  # the last may stand for any number


def _check(node: Any, schema: Any, inputs: list[Any]) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input or not 1 <= len(node.output) <= schema.max_output:
        raise CheckpointError(f"it cannot have {len(inputs)} inputs and {len(node.output)} outputs")
    for formal, x in zip(schema.inputs, inputs):
        if x is None and formal.option != formal.option.Optional:
            raise CheckpointError(f"its input {formal.name!r} cannot be left out")
    formals = schema.attributes
    for name, formal in formals.items():
        if formal.required and all(attribute.name != name for attribute in node.attribute):
            raise CheckpointError(f"it lacks the attribute {name!r}")
    for attribute in node.attribute:
        if attribute.name not in formals or int(formals[attribute.name].type) != attribute.type:
            raise CheckpointError(f"in this opset it has no attribute {attribute.name!r} of that type")


def _typed(schema: Any, inputs: Sequence[Any], results: list[Node]) -> list[Node]:
    """Where ONNX gives a result the dtype of an input, so do we: the sum of int32 is int32."""
    formals, outputs = schema.inputs, schema.outputs
    pairs = [(_formal(formals, i), x) for i, x in enumerate(inputs) if x is not None]
    dtypes = {formal.type_str: x.dtype for formal, x in reversed(pairs) if formal.is_homogeneous}
    return [x.astype(dtypes.get(_formal(outputs, i).type_str, x.dtype)) for i, x in enumerate(results)]
