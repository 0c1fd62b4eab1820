"""TensorBoard event files, written through tensorboardX."""

import os
import time
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from minigraph.graph.errors import OptionError
from minigraph.graph.function import every_node
from minigraph.graph.node import Node, describe, standing_for
from minigraph.graph.origin import building, warn
from minigraph.graph.traversal import topological_order
from minigraph.ops.losses.base import Loss
from minigraph.ops.markers import Summary


def tagged_values(nodes: Sequence[Node]) -> dict[str, Node]:
    """A scalar for each tag among the nodes and their inputs. An unreduced loss is logged as its mean."""
    found: dict[str, Node] = {}
    outside = set(topological_order(nodes))
    for node in every_node(nodes):
        tag = node.tag if isinstance(node, (Loss, Summary)) and node.forward_node is None else None
        if tag is not None and node not in outside:
            raise OptionError(f"{describe(node)} cannot be logged from inside a body: return it, and tag it outside")
        if tag is not None and found.setdefault(tag, node) is not node:
            raise OptionError(f"{describe(found[tag])} and {describe(node)} have the same tag, {tag!r}")
    return {tag: _as_scalar(node) for tag, node in found.items()}


def _as_scalar(node: Node) -> Node:
    with building(standing_for(node)):
        return node if node.shape == () else node.mean()


class Log:
    """Each group is a run of its own, in a folder under the path, and counts its own steps."""

    def __init__(self, path: str | os.PathLike[str], writes: bool = True) -> None:
        if not isinstance(path, (str, os.PathLike)) or path == "":
            raise OptionError(f"log_path must be a folder's name or a Path, but got {path!r:.60}")
        try:
            from tensorboardX.proto.event_pb2 import Event
            from tensorboardX.record_writer import masked_crc32c
        except ImportError:
            raise ImportError('log_path needs tensorboardX: run `pip install ".[tensorboard]"` in a clone') from None
        self._event, self._checksum = Event, masked_crc32c
        self.path, self.writes = os.path.abspath(path), writes
        self._steps: Counter[str] = Counter()
        self._files: dict[str, Any] = {}
        if writes:
            try:
                os.makedirs(self.path, exist_ok=True)
            except OSError as error:
                raise OptionError(f"cannot write to log_path: {error}") from None

    def add(self, group: str, values: dict[str, float]) -> None:
        """The step has already happened, so a failure to log it is only a warning."""
        step = self._steps[group]
        self._steps[group] += 1
        if not self.writes:
            return
        event = self._event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        try:
            self._write(self._files.get(group) or self._open(group), event)
        except OSError as error:
            warn(f"could not log to {self.path}: {error}")

    def _open(self, group: str) -> Any:
        folder = os.path.join(self.path, quote(group, safe=" ").replace(".", "%2E") or "%")  # a name, never a path
        os.makedirs(folder, exist_ok=True)
        name = f"events.out.tfevents.{time.time_ns()}.{os.getpid()}"
        file = self._files[group] = open(os.path.join(folder, name), "wb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._write(file, self._event(wall_time=time.time(), file_version="brain.Event:2"))
        return file

    def _write(self, file: Any, event: Any) -> None:
        """Unbuffered, so nothing is lost however the process ends. tensorboardX's own flush waits for the disk."""
        content = event.SerializeToString()
        parts = len(content).to_bytes(8, "little"), content
        file.write(b"".join(part + self._checksum(part).to_bytes(4, "little") for part in parts))
