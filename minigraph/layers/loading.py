"""Loading a module's variables by their paths. The checks and the casts are those of a checkpoint."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from minigraph.graph.dtypes import as_numbers
from minigraph.graph.errors import CheckpointError, DtypeError
from minigraph.graph.locks import joined
from minigraph.graph.variable import Variable
from minigraph.runtime import checkpoint_file
from minigraph.runtime.checkpoint import LoadReport, restore
from minigraph.runtime.checkpoint_keys import Inventory


def load_by_path(
    variables: Mapping[str, Variable], state: Any, strict: bool, owner: str, needless: Collection[str]
) -> LoadReport:
    """`variables` has a shared one under each of its paths. `needless` names entries that are no error."""
    if isinstance(state, (str, os.PathLike)):
        state = checkpoint_file.read(os.fspath(state), from_anywhere=True)
    if not isinstance(state, Mapping):
        raise CheckpointError(f"a state must be a dictionary of arrays, or a file's path, but got {state!r:.80}")
    if state and variables and state.keys().isdisjoint(variables):
        raise CheckpointError(
            f"cannot load the state: no entry fits this {owner}, whose paths are like {next(iter(variables))!r}, "
            f"and not like {next(iter(state))!r}. A checkpoint has paths only if it was saved with variables=model; "
            "load any other with Executor.load.\nNothing was changed."
        )
    given = {key: value for key, value in state.items() if key not in needless}

    # A shared variable goes by the first of its paths that the state has, and any others must repeat that entry.
    paths: dict[Variable, str] = {}
    for path in (path for path in variables if path in state):
        first = paths.setdefault(variables[path], path)
        if first != path and not _are_equal(given[first], given.pop(path)):
            raise CheckpointError(
                f"cannot load the state: {first!r} and {path!r} are one variable, but their entries differ.\n"
                "Nothing was changed."
            )
    wanted = {paths.setdefault(variable, path): variable for path, variable in variables.items()}

    with joined(variable._lock for variable in wanted.values()).held():
        report = restore(Inventory(False, wanted, owner=f"in this {owner}"), given, strict)
    return LoadReport(report.missing, report.unused + [key for key in state if key in needless])


def _are_equal(a: Any, b: Any) -> bool:
    try:
        return np.array_equal(as_numbers(a), as_numbers(b), equal_nan=True)
    except DtypeError:
        return False
