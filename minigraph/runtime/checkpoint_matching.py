"""Deciding which saved array belongs to which variable, where the keys alone do not."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from minigraph.graph.node import Node, describe
from minigraph.graph.variable import Variable
from minigraph.ops.state import TrainOp
from minigraph.ops.wiring import add_fingerprints, digest, is_passed_over
from minigraph.runtime.checkpoint_keys import AUXILIARY, Inventory, name_counts, numbered

NEAR = 24  # nodes after a variable, which are enough to reach from one of attention's projections to its result


def namesakes(keys: Iterable[str]) -> dict[str, list[str]]:
    """The keys of the variables that share each name, in order."""
    matches = (re.fullmatch(r"([^#]*)#([0-9]{1,9})of[0-9]{1,9}", key) for key in keys)
    found = defaultdict(list)
    for match in sorted(filter(None, matches), key=lambda match: int(match[2])):
        found[match[1]].append(match[0])
    return found


def places_of(own: Inventory) -> dict[str, str]:
    """For each variable with a namesake, fingerprints: of what leads to its uses, of all that follows, and `_near`."""
    keys = [key for group in namesakes(own.variables).values() for key in group]
    forward = [x for x in own.graph if x.forward_node is None] if keys else []
    before: dict[Node, str] = {}
    add_fingerprints(forward, before, lambda x: (x.full_name, x.shape) if isinstance(x, Variable) else x.full_name)
    late: set[Node] = set()  # what uses gradients, or is a train op
    for node in own.graph:
        if node.forward_node is not None or isinstance(node, TrainOp) or not late.isdisjoint(node.inputs):
            late.add(node)
    uses: dict[Node, list[str]] = defaultdict(list)
    after: dict[Node, list[str]] = defaultdict(list)
    readers: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
    for node in (x for x in reversed(forward) if x not in late):
        onward = digest(sorted(after[node]))
        for place, source in enumerate(node.inputs[: 1 if is_passed_over(node) else None]):
            only_moves = is_passed_over(node) or len(node.inputs) == 1  # a weight's transpose is no place yet
            uses[source] += [digest(sorted(uses[node]))] if only_moves else [before[node]]
            after[source] += [onward if is_passed_over(node) else digest(before[node], place, onward)]
            readers[source] += readers[node] if is_passed_over(node) else [(node, place)]
    variables = {key: own.variables[key] for key in keys}
    return {
        key: " ".join([digest(sorted(uses[x])), digest(sorted(after[x])), *_near(x, readers, before)])
        for key, x in variables.items()
    }


def _near(variable: Node, readers: Mapping[Node, list[tuple[Node, int]]], before: Mapping[Node, str]) -> list[str]:
    """A fingerprint of the way to each node nearby. They stay the same if a loss is added or taken away."""
    ways: dict[Node, str] = {}
    waiting = deque([(variable, "")])
    while waiting and len(ways) < NEAR:
        source, so_far = waiting.popleft()
        onward = [(node, digest(so_far, before[node], place)) for node, place in readers.get(source, ())]
        for node, way in sorted(onward, key=lambda pair: pair[1]):
            if node not in ways:
                ways[node] = way
                waiting.append((node, way))
    return list(ways.values())[:NEAR]


def _comparisons(here: list[str], saved: list[str]) -> Iterator[tuple[list[list[str]], list[list[str]]]]:
    """What may tell namesakes apart, on each side. Of the ways to nodes nearby, only those that both graphs have."""
    ours, theirs = ([place.split() for place in side] for side in (here, saved))
    for count in (1, 2):
        yield [x[:count] for x in ours], [x[:count] for x in theirs]
    common = {way for x in ours for way in x[2:]} & {way for x in theirs for way in x[2:]}
    yield [sorted(common.intersection(x[2:])) for x in ours], [sorted(common.intersection(x[2:])) for x in theirs]


def reordered(own: Inventory, saved: Mapping[str, str]) -> list[str]:
    """Namesakes that stand in the same places as when they were saved, but were made in another order."""
    here, causes = places_of(own) if saved else {}, []
    for keys in (keys for keys in namesakes(here).values() if all(key in saved for key in keys)):
        for ours, theirs in _comparisons([here[key] for key in keys], [saved[key] for key in keys]):
            if ours != theirs and sorted(ours) == sorted(theirs):
                moved = next(key for key, a, b in zip(keys, ours, theirs) if a != b)
                causes.append(
                    f"{describe(own.variables[moved])} would get the values of a namesake from another place in the "
                    "graph: make the layers in the order in which they were made for saving"
                )
                break
    return causes


def without_auxiliary_namesakes(own: Inventory, state: Mapping[str, Any]) -> dict[str, str]:
    """New keys for the variables whose namesakes, such as centers, only training has."""
    counts = name_counts(own.variables)
    renamed: dict[str, str] = {}
    for name, keys in namesakes(state).items():
        kept = [key for key in keys if AUXILIARY + key not in state]
        if counts.get(name) == len(kept) < len(keys):
            renamed |= numbered(dict.fromkeys(kept, name))
    for key in state:
        variable, mark, rest = key.partition("#batch_norm")
        if mark and variable in renamed:
            renamed[key] = renamed[variable] + mark + rest
    return renamed


def with_present_statistics(own: Inventory, given: dict[str, Any]) -> dict[str, Any]:
    """Older files group running statistics by the scale's node. Each layer takes the one that training moved."""

    def keys_of(owners: Iterable[str]) -> set[str]:
        return {f"{owner}/{part}" for owner in owners for part in ("mean", "variance")}

    former = keys_of(owner for owners in own.former_owners.values() for owner in owners)
    if keys_of(own.former_owners) <= given.keys() or not former <= given.keys():
        return given
    present = {key: value for key, value in given.items() if key not in former}
    for owner, candidates in own.former_owners.items():
        source = max(candidates, key=lambda each: bool(np.any(np.asarray(given[f"{each}/variance"]) != 1)))
        present |= {f"{owner}/{part}": given[f"{source}/{part}"] for part in ("mean", "variance")}
    return present
