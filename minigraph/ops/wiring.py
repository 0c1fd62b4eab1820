"""Fingerprints of how nodes are wired, which are equal for a model that is built twice."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, MutableMapping

from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op
from minigraph.graph.traversal import topological_order
from minigraph.ops.dropout import Dropout
from minigraph.ops.elementwise import Identity
from minigraph.ops.views import Reshaping

_INCIDENTAL = ("name", "shape", "inputs", "tag", "on_cpu", "on_gpu", "summed")


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def is_passed_over(node: Node) -> bool:
    """Graphs for training and for testing often differ in these."""
    return isinstance(node, (Identity, Dropout, Reshaping))


def add_fingerprints(
    roots: Iterable[Node], found: MutableMapping[Node, str], of_leaf: Callable[[Node], object]
) -> None:
    """For each node, one of all that it is computed from. `of_leaf` says what counts in a variable or an input."""
    for node in topological_order(roots, known=found):
        if is_passed_over(node):
            found[node] = found[node.inputs[0]]
        elif isinstance(node, Op):
            public = ((name, x) for name, x in vars(node).items() if name[0] != "_" and name not in _INCIDENTAL)
            settings = sorted((name, repr(x)) for name, x in public if isinstance(x, (int, float, str, tuple, list)))
            found[node] = digest(settings, [found[x] for x in node.inputs])
        else:
            found[node] = digest(zlib.crc32(node._array.data) if isinstance(node, Constant) else of_leaf(node))
