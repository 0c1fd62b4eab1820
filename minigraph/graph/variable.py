"""Variable, the node that keeps a value from step to step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from minigraph.graph import seeds
from minigraph.graph.array import NDArray
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype, as_dtype
from minigraph.graph.errors import DtypeError, OptionError, ShapeError
from minigraph.graph.leaves import Placeholder, check_name, stored_as
from minigraph.graph.limits import check_fits
from minigraph.graph.locks import StateLock
from minigraph.graph.node import Node, describe
from minigraph.graph.operators import registered
from minigraph.graph.origin import outside_calls
from minigraph.graph.shapes import Sizes
from minigraph.graph.traversal import as_nodes, topological_order


@dataclass(frozen=True)
class Initializer:
    """A recipe for a first value: `draw(generator, shape)` returns it, or a number to fill it with."""

    shape: Sizes
    draw: Callable[[np.random.Generator, Sizes], Any]
    is_random: bool = True


class Mirror(Protocol):
    """A variable's buffer on a device."""

    def download(self, into: Array) -> None: ...


class Variable(Node):
    """State that every executor shares. With neither value nor initializer it is a placeholder of any rank."""

    _any_mirrored: ClassVar[bool] = False  # until a GPU is used, CPU steps need not track who is current
    _switches: ClassVar[int] = 0  # counts changes of `trainable`, so that a step need only compare one number
    _last_assigned: ClassVar[list[int]] = [0]  # the same, for `assign`

    def __new__(cls, name: str, value: Any = None, initializer: Any = None, *args: Any, **options: Any) -> Any:
        if value is None and initializer is None:
            return _hetu_placeholder(name, *args, **options)
        if hasattr(value, "tocoo"):  # as in Hetu, a sparse value is fixed
            return registered("sparse_constant")(value, check_name(name))
        return super().__new__(cls)

    def __init__(
        self,
        name: str,
        value: Any = None,
        initializer: Initializer | None = None,
        trainable: bool = True,
        dtype: Any = np.float32,
        ctx: Device | None = None,
    ) -> None:
        super().__init__(check_name(name), None, as_dtype(dtype), ctx)
        self._origin = outside_calls(self._origin)
        self._trainable = self._is_weight = bool(trainable)  # a weight stays one when it is frozen
        self._assigned_at = 0
        self._lock = StateLock()
        self._initializer = initializer
        self._only_for_training = False  # such as an optimizer's slot
        self._is_random_counter = False  # a loop gives each of its steps a counter of its own
        self._moves_in_inference = False  # as a random op's counter does, and a dropout's does not
        self._host: Array | None = None  # allocated once: compiled steps hold its address
        self._stream: tuple[int | None, int] | None = None  # the seed and number that gave a random first value
        self._mirrors: dict[Device, Mirror] = {}
        self._current: set[Mirror | None] = {None}  # the copies that are up to date; None is the host's
        if initializer is None:
            value = self._converted(value)
            self.shape = value.shape
            self.assign(value)
        elif value is None and isinstance(initializer, Initializer):
            self.shape = initializer.shape
        else:
            raise OptionError(f"{describe(self)} takes either a value or an init.Initializer")

    @property
    def trainable(self) -> bool:
        """Whether optimizers move it. Clearing this also stops the train ops that were made before."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable, self._is_weight = bool(trainable), self._is_weight or bool(trainable)
        Variable._switches += 1

    @property
    def value(self) -> Array:
        """A copy of the current value."""
        with self._lock.held():
            return self._read().copy()

    def assign(self, array: Any) -> None:
        """Set the value, for every executor."""
        array = self._converted(array)
        if array.shape != self.shape:
            raise ShapeError(f"{describe(self)} has shape {self.shape}, but got {array.shape}")
        with self._lock.held():
            if self._host is None:
                self._host = aligned_empty(self.known_shape, self.dtype)
            self._host[...] = array
            self._current = {None}
            self._assigned_at = self._last_assigned[0] = self._last_assigned[0] + 1

    @property
    def tensor_value(self) -> NDArray:
        """Hetu's name for `value` and `assign`. It is read-only, since writing into a copy would change nothing."""
        value = self.value
        value.flags.writeable = False
        return value.view(NDArray)

    @tensor_value.setter
    def tensor_value(self, array: Any) -> None:
        self.assign(array)

    @property
    def initializer(self) -> Initializer | None:
        """As in Hetu, None once there is a value."""
        return self._initializer if self._host is None else None

    @initializer.setter
    def initializer(self, initializer: None) -> None:
        """Hetu needs it cleared to keep a value that was set. Here a value always wins."""
        if initializer is not None:
            raise OptionError(f"{describe(self)} cannot get another initializer: give it a value with assign")

    def __getstate__(self) -> dict[str, Any]:
        """What is on a device, or says where the value came from, stays behind."""
        is_unused_counter = self._is_random_counter and self._host is None  # each copy then follows its own seed
        value = self._initializer if is_unused_counter else _ValueOf(self)
        state: dict[str, Any] = vars(self) | {"_host": None, "_mirrors": {}, "_current": {None}, "_assigned_at": 0}
        return state | {"_lock": StateLock(), "_initializer": None, "_stream": None, "_value": value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        value = vars(self).pop("_value")
        value = value.now_or_later() if isinstance(value, _ValueOf) else value  # as after copy.copy
        if isinstance(value, Initializer):
            self._initializer = value
        else:
            self.assign(value)

    def _converted(self, value: Any) -> Array:
        try:
            return stored_as(value, self.dtype, describe(self))
        except DtypeError as error:
            raise DtypeError(f"{describe(self)}: {error}") from None

    def _initialize(self, seed: int | None = None, repeat: int = 0) -> None:
        """Draw the first value, unless there is one."""
        if self._host is None and self._initializer is not None:
            check_fits([self])
            generator = seeds.generator(seed, self.full_name, repeat, self._initializer.is_random)
            draw = self._initializer.draw
            is_own = self._initializer.is_random and not (isinstance(draw, _SharedDraw) and draw.drawn)
            value = np.asarray(draw(generator, self.known_shape))
            self.assign(np.broadcast_to(value, self.known_shape) if value.ndim == 0 else value)
            self._stream = (seed, repeat) if is_own else None
            if isinstance(draw, _SharedDraw):  # the last one to take the value frees it
                self._initializer = None

    def _read(self) -> Array:
        """The host's buffer itself, brought up to date."""
        self._initialize()
        assert self._host is not None
        if None not in self._current:
            newest = next(iter(self._current))
            assert newest is not None
            newest.download(self._host)
            self._current.add(None)
        return self._host

    def _write(self) -> Array:
        """The host's buffer, for a caller that will change it."""
        buffer = self._read()
        self._current = {None}
        return buffer


class _SharedDraw:
    """Gives a variable and its copies one first value, which is drawn when the first of them needs it."""

    def __init__(self, draw: Callable[[np.random.Generator, Sizes], Any]) -> None:
        self.draw = draw
        self.drawn: list[Any] = []

    def __call__(self, generator: np.random.Generator, sizes: Sizes) -> Any:
        if not self.drawn:
            self.drawn.append(self.draw(generator, sizes))
        return self.drawn[0]


class _ValueOf:
    """A pickle must hold the numbers. A copy in this process can still wait for an executor's seed."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.variable.value,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Array | Initializer:
        return self.now_or_later()

    def now_or_later(self) -> Array | Initializer:
        with self.variable._lock.held():
            recipe = self.variable._initializer
            if recipe is None or self.variable._host is not None:
                return self.variable.value
            if not isinstance(recipe.draw, _SharedDraw):
                recipe = self.variable._initializer = replace(recipe, draw=_SharedDraw(recipe.draw))
            return recipe


def _hetu_placeholder(
    name: str,
    trainable: bool = False,
    dtype: Any = np.float32,
    ctx: Device | None = None,
) -> Placeholder:
    return Placeholder(check_name(name), None, as_dtype(dtype), ctx)


def aligned_empty(sizes: Sizes, dtype: Dtype) -> Array:
    """An array that starts on a cache line, so that vector loads do not straddle two."""
    count = math.prod(sizes)
    memory = np.empty(count * dtype.itemsize + 64, np.uint8)
    return np.ndarray(sizes, dtype, memory.data, -memory.ctypes.data % 64)


def variables(nodes: Node | Iterable[Node], trainable: bool | None = None) -> list[Variable]:
    """The variables that nodes depend on, in order of creation. Optimizers' slots and random counters are left out."""
    found = (x for x in topological_order(as_nodes(nodes)) if isinstance(x, Variable) and not x._only_for_training)
    return sorted((x for x in found if trainable in (None, x.trainable)), key=lambda variable: variable._serial)
