"""An executor's state as named arrays, and putting such arrays back: all of them, or none."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from minigraph.graph.dtypes import Array, Dtype, as_numbers, is_float
from minigraph.graph.errors import CheckpointError, DtypeError
from minigraph.graph.leaves import stored_as
from minigraph.graph.node import describe
from minigraph.graph.origin import warn
from minigraph.graph.shapes import Sizes
from minigraph.graph.signals import uninterrupted
from minigraph.runtime.checkpoint_file import State
from minigraph.runtime.checkpoint_keys import AUXILIARY, TRAINING, Inventory, name_counts, part_of
from minigraph.runtime.checkpoint_matching import (
    places_of,
    reordered,
    with_present_statistics,
    without_auxiliary_namesakes,
)


class LoadReport(NamedTuple):
    """What a load with `strict=False` left out."""

    missing: list[str]  # the executor's keys that kept their values
    unused: list[str]  # the given keys that went nowhere


def snapshot(own: Inventory) -> State:
    """The variables' arrays are their own buffers, so the caller holds their lock while it uses them."""
    for schedule in own.unsaved:
        warn(f"the position of a {type(schedule).__name__} is not saved: give it state_dict() and load_dict(state)")
    arrays = {key: variable._read() for key, variable in own.variables.items()}
    return State(arrays | _numbers(own) | {AUXILIARY + key: np.array(True) for key in own.auxiliary}, places_of(own))


def _numbers(own: Inventory) -> dict[str, Array]:
    numbers = {start + name: x for start, thing in own.positions.items() for name, x in thing.state_dict().items()}
    for key, number in numbers.items():
        if np.ndim(number) or np.asarray(number).dtype.kind not in "biuf":
            raise CheckpointError(f"a scheduler's state must be numbers, but {key!r} is {number!r:.60}")
    return {key: np.array(number) for key, number in numbers.items()}


def restore(own: Inventory, state: Mapping[str, Any], strict: bool, path: str | None = None) -> LoadReport:
    """What comes from the file `path` must have the right dtype. Arrays that the user gives are cast."""
    given = with_present_statistics(own, _relevant(own, state))
    wanted: dict[str, tuple[Sizes, Dtype | None]] = {key: ((), None) for key in _numbers(own)}
    wanted |= {key: (variable.known_shape, variable.dtype) for key, variable in own.variables.items()}
    if not own.trains:  # its random ops resume if the state has their counters, but need not
        wanted = {key: kind for key, kind in wanted.items() if key in given or not key.startswith(TRAINING)}
    arrays, misfits = {}, []
    for key in (key for key in wanted if key in given):
        try:
            arrays[key] = _fitted(given[key], *wanted[key], casts=path is None)
        except (CheckpointError, DtypeError) as error:
            misfits.append(f"{key!r} does not fit: {error}")

    # With these a load would be guesswork, so strict=False is no way around them.
    causes = _differing_counts(own, given) or reordered(own, state.places if isinstance(state, State) else {})
    if strict and (causes or misfits or given.keys() != wanted.keys()):
        causes += misfits + [_missing(own, key) for key in wanted if key not in given]
        causes += [f"{key!r} has no place {own.owner}" for key in given if key not in wanted]
        is_partial = isinstance(state, State) and state.is_partial
        hint = " The file holds only some variables: name them with variables=." if is_partial else ""
        raise _refusal(path, causes, f"{hint} To load only what fits, pass strict=False.")
    # An optimizer's step count is wrong for slots that start afresh, so each part is loaded whole or not at all.
    incomplete = {part_of(key) for key in wanted if key not in arrays}
    arrays = {key: array for key, array in arrays.items() if part_of(key) not in incomplete}
    if causes or (wanted and not arrays):
        raise _refusal(path, causes or [f"no entry fits {own.owner.removeprefix('in ')}", *misfits])
    if misfits:
        warn("not loaded: " + "; ".join(misfits))

    with uninterrupted():
        _set_positions(own, arrays, path)  # first, since only this can still fail
        for key in arrays.keys() & own.variables.keys():
            own.variables[key].assign(arrays[key])
    return LoadReport([key for key in wanted if key not in arrays], [key for key in given if key not in arrays])


def _relevant(own: Inventory, state: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise CheckpointError(f"a state must be a dictionary from names to arrays, but got {state!r:.80}")
    if own.trains:
        return {key: value for key, value in state.items() if not key.startswith(AUXILIARY)}
    renamed = without_auxiliary_namesakes(own, state)
    return {
        renamed.get(key, key): value
        for key, value in state.items()
        if key in own.variables or not (key.startswith(TRAINING) or AUXILIARY + key in state)
    }


def _fitted(value: Any, shape: Sizes, dtype: Dtype | None, casts: bool) -> Array:
    array = as_numbers(value)
    if array.shape != shape:
        hint = ", which is its transpose" if len(shape) == 2 and array.shape == shape[::-1] else ""
        raise CheckpointError(f"expected shape {shape}, but got {array.shape}{hint}")
    if dtype is None:
        return array
    if array.dtype != dtype and not casts:
        hint = ", which only load_dict casts" if is_float(dtype) else ""
        raise CheckpointError(f"expected {dtype}, but got {array.dtype}{hint}")
    return stored_as(array, dtype, "a loaded variable")


def _differing_counts(own: Inventory, given: Mapping[str, Any]) -> list[str]:
    here, there = name_counts(own.variables), name_counts(given)
    return [
        f"the count of variables named {name!r} is {count} here, but was {there[name]}: give them distinct names"
        for name, count in here.items()
        if there.get(name, count) != count
    ]


def _missing(own: Inventory, key: str) -> str:
    known = key in own.variables and not key.startswith(TRAINING)
    return f"{key!r} is missing" + (f", for {describe(own.variables[key])}" if known else "")


def _set_positions(own: Inventory, arrays: dict[str, Array], path: str | None) -> None:
    before = {start: dict(thing.state_dict()) for start, thing in own.positions.items()}
    causes = []
    for start, thing in own.positions.items():
        if all(start + name in arrays for name in before[start]):
            try:
                thing.load_dict({name: arrays[start + name].item() for name in before[start]})
            except Exception as error:  # a user's scheduler may raise anything
                causes.append(f"{start!r} is not a valid position: {error}")
    if causes:
        for start, thing in own.positions.items():
            thing.load_dict(before[start])
        raise _refusal(path, causes)


def _refusal(path: str | None, causes: list[str], advice: str = "") -> CheckpointError:
    listed = "".join(f"\n  {cause}" for cause in causes)
    return CheckpointError(f"cannot load {path or 'the state'}:{listed}\nNothing was changed.{advice}")
