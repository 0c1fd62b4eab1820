"""Keeping the data loaders of a group on the same samples: they all share one position and one shuffle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakSet

import numpy as np

from minigraph.graph import seeds
from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.leaves import Source
from minigraph.graph.node import Node, describe
from minigraph.graph.origin import warn


class Cursor:
    """How far a group has come through its data. The two numbers decide every later batch."""

    def __init__(self, user: "Batches") -> None:
        self._place: tuple[int, Array | None, int] = 0, None, 0  # a position, a count of steps, and that count then
        self.seed: int | None = None  # None for data that is not shuffled
        self.users = WeakSet([user])
        self._order: tuple[object, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The users that are copied too join it again."""
        return {"_place": (self.position, None, 0), "seed": self.seed, "_order": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, users=WeakSet())

    @property
    def position(self) -> int:
        """The batches so far, over all epochs. It changes with the variables, so no signal can come between them."""
        start, finished, count = self._place
        return start if finished is None or finished[0] == count else start + 1

    def follow(self, finished: Array | None) -> None:
        self._place = self.position, finished, 0 if finished is None else int(finished[0])

    def state_dict(self) -> dict[str, int]:
        return {"position": self.position} | ({} if self.seed is None else {"seed": self.seed})

    def load_dict(self, state: Mapping[str, Any]) -> None:
        self._place = check_integer("position", state["position"], 0), None, 0
        if self.seed is not None:
            self.seed = check_integer("seed", state["seed"], 0)

    def order(self, epoch: int, samples: int) -> Array:
        key = (self.seed, epoch, samples)
        if self._order is None or self._order[0] != key:
            # NumPy promises that RandomState's stream never changes, so a checkpoint outlives an upgrade.
            shuffler = np.random.RandomState(np.random.PCG64([self.seed or 0, epoch]))
            self._order = key, shuffler.permutation(samples)
        return self._order[1]


class Batches(Source):
    """An input that walks through a data set for each of some groups."""

    _advances = True
    _cursors: dict[str, Cursor]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for cursor in self._cursors.values():
            cursor.users.add(self)

    def _shuffles(self, group: str) -> bool:
        raise NotImplementedError

    def _division(self, group: str) -> tuple[int, int, int]:
        """The number of samples, the batch size, and the number of batches in an epoch."""
        raise NotImplementedError


def by_group(nodes: Iterable[Node]) -> dict[str, list[Batches]]:
    groups: dict[str, list[Batches]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Batches):
            for group in node._cursors:
                groups[group].append(node)
    return dict(groups)


def align(nodes: Iterable[Node], seed: int | None) -> None:
    """Give the loaders of each group one cursor. If one of them shuffles, all do."""
    for group, members in sorted(by_group(nodes).items()):
        cursors = [member._cursors[group] for member in members]
        users = sorted({user for cursor in cursors for user in cursor.users}, key=lambda user: user._serial)
        shuffles = any(user._shuffles(group) for user in users)
        if shuffles and len({user._division(group) for user in users}) > 1:
            raise OptionError(f"the loaders of {group!r} cannot be shuffled alike: {divisions(users, group)}")
        if len(set(cursors)) > 1 and len({user._division(group)[2] for user in users}) > 1:
            warn(
                f"the loaders of {group!r} will fall out of step after the shortest: {divisions(users, group)}. "
                "If their samples belong together, cut them to one length"
            )
        shared = max(cursors, key=lambda cursor: (cursor.position, cursor.seed is not None))
        if shuffles and shared.seed is None:
            shared.seed = int(seeds.generator(seed, f"shuffle of {group}").integers(2**62))
        for user in users:
            user._cursors[group] = shared
            shared.users.add(user)


def divisions(members: Iterable[Batches], group: str) -> str:
    sizes = "{} has {} samples and takes {} at a time, in {} batches"
    return "; ".join(sizes.format(describe(member), *member._division(group)) for member in members)
