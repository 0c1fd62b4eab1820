"""Checkpoints of some variables only. Those that come in a dict or a module are saved under their paths."""

from collections.abc import Iterable, Mapping
from typing import Any

from minigraph.graph.errors import CheckpointError, DtypeError, OptionError
from minigraph.graph.node import Node, describe
from minigraph.graph.variable import Variable
from minigraph.runtime.checkpoint_file import State
from minigraph.runtime.checkpoint_keys import Inventory
from minigraph.runtime.checkpoint_matching import places_of


def given_variables(given: Any, trainable: bool | None = None) -> dict[Any, Variable]:
    """Those of a dict or a model by name, and those of a list by position. `trainable` chooses among a model's."""
    if hasattr(given, "variables"):  # a Module, or a Model from a file
        owned = given.variables() if callable(given.variables) else given.variables
        given = {path: x for path, x in owned.items() if trainable in (None, x.trainable)}
    if not isinstance(given, Mapping):
        given = dict(enumerate(given if isinstance(given, Iterable) and not isinstance(given, Node | str) else [given]))
    for variable in given.values():
        if not isinstance(variable, Variable):
            raise DtypeError(f"variables must be a list or dict of variables, or a Module, but has {variable!r:.80}")
    if not given:
        raise OptionError("variables is empty: there must be at least one")
    return dict(given)


def snapshot_of(own: Inventory, chosen: Mapping[Any, Variable]) -> State:
    """As `snapshot`. It notes the executor's key for each path, so that a plain load can place the entries too."""
    keys, part = {variable: key for key, variable in own.variables.items()}, part_for(own, chosen, _has_paths(chosen))
    if "__metadata__" in part.variables:
        raise CheckpointError("safetensors reserves the name '__metadata__'")
    saved = set(chosen.values())
    places = {key: place for key, place in places_of(own).items() if own.variables[key] in saved}
    state = State({path: variable._read() for path, variable in part.variables.items()}, places)
    state.is_partial = True
    if _has_paths(chosen):
        state.own_keys = {path: keys.get(variable, "") for path, variable in part.variables.items()}
    return state


def matched(own: Inventory, state: State, chosen: Mapping[Any, Variable] | None) -> tuple[Inventory, State]:
    """What to load into, and the entries, under keys of one kind: paths if both sides have them."""
    if chosen is not None and _has_paths(chosen) and state.own_keys:
        return part_for(own, chosen, by_path=True), State(state)
    renamed = State({state.own_keys.get(path) or path: array for path, array in state.items()}, state.places)
    renamed.is_partial = state.is_partial and chosen is None
    return own if chosen is None else part_for(own, chosen, by_path=False), renamed


def part_for(own: Inventory, chosen: Mapping[Any, Variable], by_path: bool) -> Inventory:
    if by_path:
        return Inventory(False, dict(chosen), owner="among the given variables")
    keys = {variable: key for key, variable in own.variables.items()}
    if strangers := [describe(variable) for variable in chosen.values() if variable not in keys]:
        raise CheckpointError(f"this executor has no key for {', '.join(strangers)}, which none of its groups uses")
    variables = {keys[variable]: variable for variable in chosen.values()}
    return Inventory(False, variables, graph=own.graph, owner="among the given variables")


def _has_paths(chosen: Mapping[Any, Variable]) -> bool:
    return all(isinstance(key, str) for key in chosen)
