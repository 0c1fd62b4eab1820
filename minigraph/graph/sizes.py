"""Sizes that change from run to run, so that one plan serves many shapes.

A plan is made with the sizes of one run. Meanwhile a `SizeTrace` notes all arithmetic on them, and the outcome of
each comparison, which is a guard. Other sizes fit the plan if they pass every guard. To bind them is only to
repeat the arithmetic.
"""

from __future__ import annotations

import numbers
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:  # a Varying stands wherever an int may. A real subclass would let Python read its value unnoticed.
    _Integer = int
else:
    _Integer = object

_ANY = object()  # what is expected of a calculation that is no guard


class SizeTrace:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.values: list[Any] = list(sizes)  # for the sizes that are bound now: these, and all that follows
        self.sizes: list[int] = [Varying(self, slot) for slot in range(len(sizes))]
        self.is_recording, self.guards_differences = True, True
        self.products: dict[tuple[int, tuple[int, ...]], int] = {(1, (slot,)): x for slot, x in enumerate(self.sizes)}
        self._recipe: list[tuple[int, Callable[..., Any], Callable[[list[Any]], Any], object]] = []
        self._known: dict[Hashable, Varying] = {}

    def values_for(self, sizes: Sequence[int]) -> list[Any] | None:
        """What `values` would be for other sizes, or None if they do not fit."""
        values = [*sizes, *self.values[len(sizes) :]]
        try:
            for slot, function, arguments, expected in self._recipe:
                values[slot] = value = function(*arguments(values))
                if expected is not _ANY and value != expected:
                    return None
        except Exception:  # such as a user's `infer_shape` that refuses them, which planning anew will report
            return None
        return values

    def record(self, function: Callable[..., Any], arguments: Sequence[Any], is_guard: bool = False) -> Varying:
        slots = [x.slot if isinstance(x, Varying) else self._fixed(x) for x in arguments]
        key = (function, is_guard, *slots)
        if key not in self._known:
            value = function(*(self.values[slot] for slot in slots))
            getter = operator.itemgetter(*slots if len(slots) > 1 else [slice(slots[0], slots[0] + 1)])
            self._recipe.append((len(self.values), function, getter, value if is_guard else _ANY))
            self._add(key, value)
        return self._known[key]

    def _fixed(self, value: Hashable) -> int:
        key = (type(value), value)
        return (self._known[key] if key in self._known else self._add(key, value)).slot

    def _add(self, key: Hashable, value: Any) -> Varying:
        self.values.append(value)
        size = self._known[key] = Varying(self, len(self.values) - 1)
        self.products[1, size.parts] = size
        return size

    @contextmanager
    def optimizing(self) -> Iterator[None]:
        """Code for two sizes that differ is also right when they are equal, so inside, that needs no guard."""
        self.guards_differences = False
        try:
            yield
        finally:
            self.guards_differences = True


def computed(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, called again for each new shape. It sees plain integers, so it needs no guards."""
    trace = next((x.trace for x in arguments if isinstance(x, Varying) and x.trace.is_recording), None)
    if trace is None:
        return function(*map(now, arguments))
    return _unpacked(trace.record(function, arguments))


def _unpacked(result: Varying) -> Any:
    if not isinstance(result.value, tuple):
        return result
    count = result.trace.record(len, [result], is_guard=True).value
    return tuple(_unpacked(result.trace.record(operator.getitem, [result, i])) for i in range(count))


def among(shape: tuple[Any, ...], given: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """`shape`, in which a size that equals a varying one on the same axis of a given shape is that very size."""

    def known(axis: int, size: Any) -> Any:
        if isinstance(size, tuple):  # one of several shapes
            return among(size, given)
        others = (each[axis] for each in given if axis < len(each) and isinstance(each[axis], Varying))
        return next((other for other in others if now(other) == now(size) and other == size), size)

    return tuple(known(axis, size) for axis, size in enumerate(shape))


def now(size: Any) -> Any:
    """A size's value in this run, with no guard. So only speed may depend on it."""
    return size.value if isinstance(size, Varying) else size


def _terms(size: int) -> tuple[int, Counter[int]]:
    return (size.factor, Counter(size.parts)) if isinstance(size, Varying) else (size, Counter())


def is_multiple(size: int, of: int) -> bool:
    """Whether one size is known to be a multiple of another, whatever their values."""
    (m, own), (n, theirs) = _terms(size), _terms(of)
    return n != 0 and m % n == 0 and theirs <= own


def _calculate(trace: SizeTrace, function: Callable[[int, int], int], a: int, b: int) -> int:
    """Products cancel, so that (n·64) // n is a plain 64, which generated code can hold as a literal."""
    (m, of_a), (n, of_b) = _terms(a), _terms(b)
    divides = is_multiple(a, b)
    if function is operator.mul:
        factor, parts = m * n, of_a + of_b
    elif function is operator.floordiv and divides:
        factor, parts = m // n, of_a - of_b
    elif function is operator.mod and divides:
        return 0
    elif function in (operator.add, operator.sub) and (of_a == of_b or m == 0 or n == 0):
        factor, parts = function(m, n), of_a | of_b
    else:
        return trace.record(function, (a, b))
    if factor == 0 or not parts:
        return factor
    key = (factor, tuple(sorted(parts.elements())))
    if key not in trace.products:
        size = trace.products[key] = trace.record(function, (a, b))
        size.factor, size.parts = key
    return trace.products[key]


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Varying, other: Any) -> Any:
        if not isinstance(other, (int, Varying, numbers.Real)):
            return NotImplemented
        a, b = cast(tuple[Any, Any], (other, self) if reflected else (self, other))
        if not self.trace.is_recording:
            return function(now(a), now(b))
        if function in (operator.truediv, operator.pow) or not isinstance(other, (int, Varying, numbers.Integral)):
            return function(*(int(x) if isinstance(x, Varying) else x for x in (a, b)))
        a, b = (x if isinstance(x, Varying) else int(x) for x in (a, b))
        key = (function, *((x.slot,) if isinstance(x, Varying) else x for x in (a, b)))
        if key not in self.results:
            self.results[key] = _calculate(self.trace, function, a, b)
        return self.results[key]

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Varying, other: Any) -> Any:
        if not isinstance(other, (int, Varying, numbers.Real)):
            return NotImplemented
        trace, theirs = self.trace, now(other)
        outcome = bool(function(self.value, theirs))
        if trace.is_recording and other is not self:
            merely_differs = function is operator.eq and not outcome and theirs not in (0, 1)
            if trace.guards_differences or not merely_differs:
                trace.record(function, (self, other), is_guard=True)
        return outcome

    return method


class Varying(_Integer):
    """A size such as the batch's. Arithmetic gives another; anything that reads its value is guarded."""

    def __init__(self, trace: SizeTrace, slot: int) -> None:
        self.trace, self.slot = trace, slot
        self.factor = 1  # it is this number times the sizes in the slots `parts`
        self.parts: tuple[int, ...] = (slot,)
        self.results: dict[Hashable, int] = {}  # of its arithmetic so far
        self._hash = hash(self.value)

    @property
    def value(self) -> Any:
        return self.trace.values[self.slot]

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __lt__, __le__, __eq__ = _comparison(operator.lt), _comparison(operator.le), _comparison(operator.eq)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __neg__(self) -> int:
        return cast(int, self * -1)

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return self._hash

    def __index__(self) -> int:
        """While a plan is made, this ties it to the one value."""
        if self.trace.is_recording:
            self.trace.record(operator.eq, (self, self.value), is_guard=True)
        return int(self.value)

    def __float__(self) -> float:
        return float(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    __int__ = __index__


numbers.Integral.register(Varying)


def ceil_divide(a: int, b: int) -> int:
    return (a + (b - 1)) // b


def at_least(*sizes: int) -> int:
    """The largest, or 0. Python's `max` would compare, and so guard."""
    distinct = {x.slot: x for x in sizes if isinstance(x, Varying)}
    fixed = max([0, *(x for x in sizes if not isinstance(x, Varying))])
    return cast(int, computed(max, fixed, *distinct.values())) if distinct else fixed
