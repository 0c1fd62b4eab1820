"""How nodes are pickled and deep-copied. Both use `__reduce_ex__`, and both remember what they have met.

Left alone, they would recurse along the inputs. So a node's state begins with a list of its ancestors, each after its
own inputs, and by the time its inputs come up they have all been met.
"""

from __future__ import annotations

import itertools
import threading
from functools import cached_property
from typing import Any

from minigraph.graph.errors import OptionError

serials = itertools.count(step=2**32)  # the gap after one has room for all the nodes of a copied graph


class Copyable:
    _copied: tuple[_Renumbering, int]  # on a copy: what numbers it, and the original's number

    @cached_property
    def _serial(self) -> int:
        """A copy's place in the order of creation, which can be told only when all nodes have arrived."""
        renumbering, old = self._copied
        return renumbering.number_for(old)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        if any("__reduce__" in vars(kind) for kind in type(self).__mro__[:-1]):  # a user's op may have a way of its own
            return self.__reduce__()
        if self._traced_in is not None and self._traced_in.is_open:
            raise OptionError(f"{self!r} cannot be copied while {self._traced_in} is being built, since it is inside")
        state = object.__reduce_ex__(self, 2)[2]
        own, *slots = state if isinstance(state, tuple) else (state,)
        if isinstance(own, dict):
            rest = {name: value for name, value in own.items() if name not in ("_serial", "_copied")}
            own = {"_copied": _Ancestors(self), **rest}
        return _blank, (type(self),), (own, *slots) if isinstance(state, tuple) else own

    def __copy__(self: Any) -> Any:
        """A new node on the same inputs."""
        copy, state = _blank(type(self)), object.__reduce_ex__(self, 2)[2]
        getattr(copy, "__setstate__", vars(copy).update)(state)
        copy._serial = next(serials)
        for name in ("_statistics", "_mark"):  # by these, a batch norm would take the copy for the original
            vars(copy).pop(name, None)
        return copy


def _blank(kind: type) -> Any:
    return object.__new__(kind)


class _Renumbering:
    """The nodes of one copy keep their order, after all that exists and before all that is made later."""

    def __init__(self) -> None:
        self.first = next(serials)
        self.arrived: set[int] = set()
        self.numbers: dict[int, int] = {}

    def number_for(self, old: int) -> int:
        if old not in self.numbers:  # threads that race here find the same numbers
            known = self.numbers
            late = sorted(self.arrived - known.keys())
            self.numbers = known | dict(zip(late, itertools.count(self.first + len(known))))
        return self.numbers[old]


class _OnePerCopy:
    """Being met only once, it becomes one object in each copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Renumbering, ()


_ONE_PER_COPY = _OnePerCopy()


class _Met(threading.local):
    """The ids of the nodes that the current pickle or copy has met, or lists would grow with the square of the depth.

    Python does not say when one ends. But none asks twice for a node, so that tells that another has begun.
    """

    def __init__(self) -> None:
        self.ids: set[int] = set()


_met = _Met()


class _Ancestors:
    def __init__(self, node: Any) -> None:
        self.node = node

    def __reduce__(self) -> tuple[Any, ...]:
        if id(self.node) in _met.ids:
            _met.ids.clear()
        _met.ids.add(id(self.node))
        ancestors = _not_met(self.node.inputs)
        return _arrived, (_ONE_PER_COPY, self.node._serial, *([ancestors, _AllMet(ancestors)] if ancestors else []))


class _AllMet:
    """Follows a list of nodes. Those that had been met after all were not asked for, and would be listed again."""

    def __init__(self, nodes: list[Any]) -> None:
        self.nodes = nodes

    def __reduce__(self) -> tuple[Any, ...]:
        _met.ids.update(map(id, self.nodes))
        return tuple, ()


def _not_met(nodes: list[Any]) -> list[Any]:
    """These nodes and their ancestors, each after its inputs."""
    order, seen, stack = [], set(), [(node, False) for node in nodes]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.append(node)
        elif id(node) not in seen and id(node) not in _met.ids:
            seen.add(id(node))
            stack += [(node, True), *((source, False) for source in node.inputs)]
    return order


def _arrived(renumbering: _Renumbering, old: int, *ancestors: object) -> tuple[_Renumbering, int]:
    renumbering.arrived.add(old)
    return renumbering, old
