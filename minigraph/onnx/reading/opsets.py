"""What a node means: its definition in an opset, or a function of the file's own."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from minigraph.graph.errors import CheckpointError
from minigraph.graph.node import Node
from minigraph.onnx.reading.file import code_of
from minigraph.onnx.reading.table import TRANSLATIONS, unsupported

OLDEST, NEWEST = 7, 29  # before 7, broadcasting had other rules
# A function that depends on its inputs' types cannot be searched beforehand. These are known to use what we lack.
UNREADABLE_FUNCTIONS = {"Bernoulli", "Pack", "SequenceMap", "Unpack"}


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def function_key(proto: Any, name: str) -> tuple[str, str, str]:
    return domain_of(proto), name, getattr(proto, "overload", "")


def opset_of(model_or_function: Any, default: int = 0) -> int:
    """The version of ONNX's own domain."""
    import onnx

    versions = [entry.version for entry in model_or_function.opset_import if not domain_of(entry)]
    newest = min(NEWEST, onnx.defs.onnx_opset_version())
    if versions and not OLDEST <= versions[0] <= newest:
        raise unsupported(f"opset {versions[0]}, only {OLDEST} to {newest} with onnx {onnx.__version__}")
    return int(versions[0]) if versions else default


def schema_of(node: Any, opset: int) -> Any:
    """None for an op of another domain, or one that this opset does not have."""
    import onnx

    try:
        return None if domain_of(node) else onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return None


def definition(schema: Any, node: Any, opset: int, inputs: list[Node | None]) -> Any:
    """The function that ONNX defines an op by, or None."""
    import onnx

    if schema.has_context_dependent_function:
        version = _fitting(schema.context_dependent_function_opset_versions, opset)
        types = [
            onnx.TypeProto() if x is None else onnx.helper.make_tensor_type_proto(code_of(x.dtype), x.shape)
            for x in inputs
        ]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    elif schema.has_function:
        data = schema.get_function_with_opset_version(_fitting(schema.function_opset_versions, opset))
    else:
        return None
    return onnx.FunctionProto.FromString(data) if data else None


def _fitting(versions: list[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def lacking(nodes: Iterable[Any], opset: int, functions: Mapping[Any, Any]) -> list[str]:
    """The ops that cannot be read, among the nodes, in their bodies and in the functions that they call."""
    finished: set[Any] = set()

    def search(nodes: Iterable[Any], opset: int, callers: tuple[Any, ...]) -> Iterator[str]:
        for node in nodes:
            for attribute in (each for each in node.attribute if each.HasField("g")):
                yield from search(attribute.g.node, opset, callers)
            if (key := function_key(node, node.op_type)) in callers:
                raise CheckpointError(f"the function {node.op_type!r} calls itself")
            if key in functions:
                if key not in finished:
                    yield from search(functions[key].node, opset_of(functions[key], opset), (*callers, key))
                finished.add(key)
            elif domain_of(node):
                yield f"{node.op_type} of the domain {node.domain!r}"
            elif (schema := schema_of(node, opset)) is None:
                yield f"{node.op_type} (not in opset {opset})"
            elif node.op_type in UNREADABLE_FUNCTIONS:
                yield node.op_type
            elif node.op_type not in TRANSLATIONS and not schema.has_context_dependent_function:
                body = definition(schema, node, opset, [])
                if body is None or any(search(body.node, opset_of(body, opset), callers)):
                    yield node.op_type

    return sorted(set(search(nodes, opset, ())))
