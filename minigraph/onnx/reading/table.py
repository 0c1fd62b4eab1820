"""The table of ONNX ops that have a translation.

A translation takes the op's inputs in order, with None for one that is left out, and its attributes by name. So
`axes` is one parameter, whether an opset makes it an input or an attribute. It may also ask for `version`, the opset
that last changed the op, and `outputs`, their number. It returns a node or a list of them.

What a translation has no parameter for is never ignored. The op is then built from the function that ONNX defines it
by, as it is if the translation returns None. Without such a function it is refused.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from minigraph.graph.errors import OptionError

T = TypeVar("T")
Translation = Callable[..., Any]
TRANSLATIONS: dict[str, Translation] = {}


def reads(*op_types: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(op_types, translation))
        return translation

    return register


def unsupported(what: str) -> OptionError:
    return OptionError(f"minigraph does not support {what}")


def choose(attribute: str, value: Any, choices: Mapping[Any, T]) -> T:
    if value not in choices:
        raise unsupported(f"{attribute}={value!r}, only {', '.join(map(repr, choices))}")
    return choices[value]
