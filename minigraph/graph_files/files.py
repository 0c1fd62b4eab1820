"""`save_graph` and `load_graph`: the safetensors file around a graph."""

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from minigraph.graph.dtypes import Array, bfloat16
from minigraph.graph.errors import CheckpointError, DtypeError
from minigraph.graph.model import Model
from minigraph.graph.node import Node
from minigraph.graph_files.reading import Reader
from minigraph.graph_files.settings import require
from minigraph.graph_files.writing import Writer
from minigraph.runtime import checkpoint_file
from minigraph.runtime.checkpoint_file import CheckpointIOError, CheckpointNotFoundError

FORMAT, VERSION = "minigraph-graph", 1
LONGEST_HEADER = 100_000_000  # safetensors reads no more


def save_graph(path: str | os.PathLike[str], outputs: Mapping[str, Node]) -> None:
    """Write named outputs, with their graph and the variables' current values, to one safetensors file."""
    path = os.fspath(path)
    is_named = isinstance(outputs, Mapping) and all(
        isinstance(k, str) and isinstance(x, Node) for k, x in outputs.items()
    )
    if not is_named or not outputs:
        raise DtypeError(f"save_graph takes a dict of nodes by name, as {{'y': y}}, but got {outputs!r:.80}")
    try:
        content = _content(outputs)
    except CheckpointError as error:
        raise CheckpointError(f"cannot save {path}: {error}") from error.__cause__
    checkpoint_file.write_content(path, content)


def _content(outputs: Mapping[str, Node]) -> bytes:
    writer = Writer(list(outputs.values()))
    graph = json.dumps({"nodes": writer.nodes, "outputs": dict(zip(outputs, writer.outputs))}, separators=(",", ":"))
    require(len(json.dumps(graph)) + 200 * len(writer.sources) < LONGEST_HEADER, "the graph has too many nodes")
    arrays = writer.arrays()
    Reader(arrays).model(json.loads(graph))  # what would not load is refused now, while the graph still exists
    metadata = {"format": FORMAT, "format_version": str(VERSION), "graph": graph, "checksum": checksum(graph, arrays)}
    return save(arrays, metadata)


def checksum(graph: str, arrays: Mapping[str, Array]) -> str:
    """It tells of accidents, such as a changed digit that still makes sense. Anyone can forge it."""
    crc = zlib.crc32(graph.encode())
    for key, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{key} {array.dtype} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def load_graph(path: str | os.PathLike[str]) -> Model:
    """Read what `save_graph` wrote. It runs no code from the file."""
    path = os.fspath(path)
    try:
        graph, arrays = _read(path)
        return Reader(arrays).model(_parsed(graph))
    except OSError as error:
        kind = CheckpointNotFoundError if isinstance(error, FileNotFoundError) else CheckpointIOError
        raise kind(f"cannot load {path}: {error.strerror or error}") from error
    except CheckpointError as error:
        raise CheckpointError(f"cannot load {path}: {error}") from error.__cause__


def _read(path: str) -> tuple[str, dict[str, Array]]:
    require(os.path.isfile(path) or not os.path.exists(path), "it is not a regular file")  # a pipe would never answer
    with open(path, "rb") as file:  # first, since Python's errors are clearer than those of safetensors
        start = file.read(9)
    try:
        with safe_open(path, "numpy") as content:  # type: ignore[no-untyped-call, unused-ignore]
            _check_format(metadata := content.metadata() or {})
            keys = content.keys()
            if any(content.get_slice(key).get_dtype() == "BF16" for key in keys):
                bfloat16()  # makes it known to NumPy
            graph, arrays = metadata.get("graph", ""), {key: content.get_tensor(key) for key in keys}
    except SafetensorError as error:
        what = "it is truncated or damaged" if start[8:] in (b"{", b"") else "it is not a safetensors file"
        raise CheckpointError(f"{what} ({error})") from None
    except CheckpointError:
        raise
    except (TypeError, AttributeError, ValueError, OverflowError) as error:  # as for 8-bit floats
        raise CheckpointError(f"it has an array that NumPy cannot hold ({error})") from None
    require(metadata.get("checksum") == checksum(graph, arrays), "it is damaged: its checksum does not match")
    return graph, arrays


def _check_format(metadata: Mapping[str, str]) -> None:
    kind, version = metadata.get("format"), metadata.get("format_version", "")
    require(kind != checkpoint_file.FORMAT, "it is a checkpoint, which has no graph. Build that, and use Executor.load")
    require(kind == FORMAT, "it is a safetensors file, but has no minigraph graph")
    advice = "a newer minigraph wrote it, so upgrade" if version.isdecimal() and version > "1" else "it is damaged"
    require(version == str(VERSION), f"its format version is {version!r:.20}, not {VERSION}; {advice}")


def _parsed(graph: str) -> Any:
    try:
        return json.loads(graph)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"its graph is not JSON that can be read ({error})") from None
