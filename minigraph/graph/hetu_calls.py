"""Letting our functions be called as Hetu's are, and saying which of Hetu's names a module leaves out."""

import dis
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def hetus_keywords(**ours: str) -> Callable[[Function], Function]:
    """Each keyword is Hetu's name for an argument, and its value is ours."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            for name in (name for name in ours if name in options and ours[name] in options):
                raise TypeError(f"{function.__qualname__} got both {name} and {ours[name]}, which are one argument")
            return function(*args, **{ours.get(name, name): value for name, value in options.items()})

        return cast(Function, call)

    return decorate


def hetus_order(order: str, first_is: Any) -> Callable[[Function], Function]:
    """Hetu's order for the last positional arguments, from the place at which it parts from ours.

    A call follows it if the argument in that place is of the type `first_is`, or if ours has no room for all.
    """
    names = order.split()

    def decorate(function: Function) -> Function:
        code = inspect.unwrap(function).__code__
        ours = code.co_varnames[: code.co_argcount]
        start = next(place for place, name in enumerate(ours) if name in names)

        @wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            rest = args[start:]
            if 0 < len(rest) <= len(names) and (isinstance(rest[0], first_is) or len(args) > len(ours)):
                return function(*args[:start], **dict(zip(names, rest)), **options)
            return function(*args, **options)

        return cast(Function, call)

    return decorate


def refusal(name: str, advice: Mapping[str, str]) -> str | None:
    """Each key of `advice` lists some of Hetu's names, and its value says what to use."""
    instead = next((text for names, text in advice.items() if name in names.split()), None)
    return instead and f"{name} is Hetu's, and minigraph does not offer it: {instead}"


def left_out(module: str, advice: Mapping[str, str], otherwise: str = "") -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. `otherwise` is the advice for every other public name."""

    def __getattr__(name: str) -> NoReturn:
        message, missing = refusal(name, advice), f"module {module!r} has no attribute {name!r}"
        if message is None and otherwise and not name.startswith("_"):
            message = f"{missing}: {otherwise}"
        # `from module import name` would drop an AttributeError's text, and `hasattr` cannot take any other error.
        if message and _is_asked_by_import():
            raise ImportError(message, name=module)
        raise AttributeError(message or missing)

    return __getattr__


def _is_asked_by_import() -> bool:
    """Whether the running `__getattr__` was called by a `from ... import` statement."""
    frame = sys._getframe(1)
    while frame.f_code.co_name == "__getattr__" and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_code[frame.f_lasti] == dis.opmap["IMPORT_FROM"]
