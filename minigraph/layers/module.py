"""Module, the base of layers and models. It keeps no registry: its variables are found among its attributes."""

import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import OptionError
from minigraph.graph.locks import joined
from minigraph.graph.model import Model
from minigraph.graph.origin import CallScope, scope
from minigraph.graph.variable import Variable
from minigraph.layers.loading import load_by_path
from minigraph.layers.table import table_of
from minigraph.runtime.checkpoint import LoadReport

AnyModule = TypeVar("AnyModule", bound="Module")

# While a module is being called: the paths of the modules that it holds, by their ids.
_paths_in_caller: ContextVar[Mapping[int, str]] = ContextVar("paths", default={})  # noqa: B039 (never changed)


class Module:
    """Make variables and layers in `__init__`, keep them in attributes, and build the nodes in `forward`."""

    _needless_entries: tuple[str, ...] = ()  # what other frameworks save for such a layer, and we have no use for

    def forward(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *args: Any, **options: Any) -> Any:
        """`forward`, in a scope that has the name by which the calling module knows this one."""
        own_name = getattr(self, "name", None)
        title = own_name if own_name and isinstance(own_name, str) else type(self).__name__
        title = _paths_in_caller.get().get(id(self)) or title
        held = [(path, part) for path, part in _walk(self) if isinstance(part, Module)]
        token = _paths_in_caller.set({id(part): path for path, part in reversed(held)})  # the first path wins
        try:
            with scope(CallScope(title)):
                return self.forward(*args, **options)
        finally:
            _paths_in_caller.reset(token)

    def variables(self, trainable: bool | None = None) -> dict[str, Variable]:
        """By attribute path, such as "blocks.0.weight". One that is shared is listed once, under its first path."""
        paths: dict[Variable, str] = {}
        for path, variable in _every_path(self).items():
            paths.setdefault(variable, path)
        return {path: variable for variable, path in paths.items() if trainable in (None, variable.trainable)}

    def freeze(self: AnyModule) -> AnyModule:
        """Stop optimizers from moving its variables."""
        for variable in _every_path(self).values():
            variable.trainable = False
        return self

    def unfreeze(self: AnyModule) -> AnyModule:
        """Undo `freeze`. What never was trainable, such as a running mean, stays as it is."""
        for variable in _every_path(self).values():
            variable.trainable = variable._is_weight
        return self

    def state_dict(self) -> dict[str, Array]:
        """A copy of each variable's value, by its path."""
        variables = self.variables()
        with joined(variable._lock for variable in variables.values()).held():  # so that all are from one step
            return {path: variable.value for path, variable in variables.items()}

    def load_dict(self, state: Mapping[str, Any] | str | os.PathLike[str], strict: bool = True) -> LoadReport:
        """Set the variables from arrays by path, or from a safetensors file of them. An error changes nothing."""
        modules = {"": self} | {f"{path}.": part for path, part in _walk(self) if isinstance(part, Module)}
        needless = {start + name for start, module in modules.items() for name in module._needless_entries}
        return load_by_path(_every_path(self), state, strict, type(self).__name__, needless)

    def __repr__(self) -> str:
        return table_of(type(self).__name__, self.variables())


def _every_path(module: Module) -> dict[str, Variable]:
    """A variable that is shared has several."""
    found: dict[str, Variable] = {}
    for path, part in _walk(module):
        if isinstance(part, Variable) and found.setdefault(path, part) is not part:
            raise OptionError(f"two variables of {type(module).__name__} have the path {path!r}: rename a key")
    return found


def _walk(holder: Any, start: str = "", around: tuple[int, ...] = ()) -> Iterator[tuple[str, Module | Variable]]:
    """The modules and variables within, with their paths. `around` has the ids of the holders that led here."""
    around = (*around, id(holder))
    for key, part in _parts(holder):
        if isinstance(part, (Module, Variable, Model, Mapping, list, tuple, set, frozenset)) and id(part) not in around:
            if isinstance(holder, (set, frozenset)) and isinstance(part, (Module, Variable)):
                raise OptionError(f"{start[:-1]!r} is a set, whose items have no paths: use a list or a dict")
            if isinstance(part, (Module, Variable)):
                yield f"{start}{key}", part
            yield from _walk(part, f"{start}{key}.", around)


def _parts(holder: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(holder, Module):
        yield from vars(holder).items()
    elif isinstance(holder, Model):
        yield "variables", holder.variables
    elif isinstance(holder, Mapping):
        yield from holder.items()
    elif not isinstance(holder, Variable):
        yield from enumerate(holder)
