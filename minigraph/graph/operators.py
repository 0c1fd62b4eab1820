"""Python's and NumPy's operators on nodes. Each one calls the op that is registered under NumPy's name."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, cast

import numpy as np

from minigraph.graph.device import cpu
from minigraph.graph.errors import DtypeError
from minigraph.graph.shapes import product

if TYPE_CHECKING:
    from minigraph.graph.node import Node

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

# The ops fill this table, so that the graph need not import them.
_FUNCTIONS: dict[str, Callable[..., Node]] = {}


_SYNONYMS = {"absolute": "abs", "amax": "max", "amin": "min", "around": "round", "rint": "round", "arctan2": "atan2"}
_SYNONYMS |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SYNONYMS |= {"left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "conjugate": "conj"}


def answers(**functions: Callable[..., Any]) -> None:
    """Let each function answer for the operator, method and NumPy function of that name."""
    _FUNCTIONS.update(functions)


def numpy_function(function: Function) -> Function:
    """As `answers`, for a function that already has NumPy's name."""
    answers(**{function.__name__: function})
    return function


def registered(name: str) -> Callable[..., Any]:
    """For code that lies beneath the op that it needs."""
    return _FUNCTIONS[name]


def _method(name: str) -> Callable[..., Node]:
    return lambda *args, **options: _FUNCTIONS[name](*args, **options)


def _reflected(name: str) -> Callable[..., Node]:
    return lambda self, other: _FUNCTIONS[name](other, self)


def _call_as_numpy(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Node:
    name = _SYNONYMS.get(name, name)
    if name not in _FUNCTIONS:
        raise DtypeError(f"numpy.{name} cannot take a node: minigraph has no such op, and a node has no value yet")
    if "out" in options:
        raise DtypeError("a node cannot be written into an array: use `a = a + node`, not `a += node`")
    return _FUNCTIONS[name](*args, **options)


class _Attribute(Generic[Value]):
    """As a property, but a user's op may still have an attribute of its own by that name."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self.function = function

    def __get__(self, node: Any, owner: type) -> Value:
        return cast(Value, self) if node is None else self.function(node)


class Operators:
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _method("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _method("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")
    __getitem__ = _method("index")
    astype, sum, mean = _method("astype"), _method("sum"), _method("mean")
    max, min, __round__ = _method("max"), _method("min"), _method("round")
    at: _Attribute[Any] = _Attribute(_method("at"))
    mT = _Attribute(_method("matrix_transpose"))
    size: _Attribute[Any] = _Attribute(lambda node: None if node.shape is None else product(node.shape))
    device = _Attribute(lambda node: node.ctx or cpu())
    desc = _Attribute(lambda node: f"{node.name}({', '.join(x.name for x in node.inputs)})")  # Hetu's
    __array_namespace__ = _method("array_namespace")

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        return str(_FUNCTIONS["html"](self))

    def to_device(self, device: Any, *, stream: Any = None) -> Any:
        """For the Array API. It is the executor that places a node."""
        return self

    def __pos__(self) -> Any:
        return self

    @property
    def T(self) -> Node:
        return _FUNCTIONS["transpose"](self)

    def reshape(self, *shape: Any) -> Node:
        return _FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Node:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call_as_numpy(name, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Node:
        submodule = function.__module__.partition(".")[2].partition(".")[0]
        prefix = f"{submodule}." if submodule in ("linalg", "fft") else ""
        return _call_as_numpy(prefix + function.__name__, args, options)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise DtypeError(
            "a node has no value until it is run: use evaluate. Of several nodes, pick one or join them with stack. "
            "To multiply a SciPy matrix by one, use sparse_matmul"
        )

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return _compared(self, other, "equal")

    def __ne__(self, other: object) -> Any:
        return _compared(self, other, "not_equal")

    def __bool__(self) -> bool:
        raise DtypeError("a node has no truth value until it is run: choose with where(condition, a, b), or with cond")

    def __float__(self) -> NoReturn:
        raise DtypeError(
            "a node has no value until it is run, so `float` and `math` cannot take it: "
            "write `mg.cos` for `math.cos` and so on, or use evaluate"
        )

    def __iter__(self) -> NoReturn:
        raise DtypeError("a node cannot be iterated: index it, or use split")


def _compared(node: Operators, other: object, name: str) -> Any:
    if issubclass(type(other), Operators):
        return _FUNCTIONS["comparison"](name, node, other)
    return _FUNCTIONS[name](node, other) if isinstance(other, list) or _is_data(other) else NotImplemented


def _is_data(value: Any) -> bool:
    """Any library's array, or numbers in a sequence. Other things, such as a tuple of nodes, are simply unequal."""
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return len(value) > 0 and _is_data(value[0])
    is_array = hasattr(type(value), "__array__") or hasattr(type(value), "__dlpack__")
    return isinstance(value, numbers.Number) or (is_array and not issubclass(type(value), Operators))
