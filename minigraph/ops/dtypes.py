"""Questions about dtypes, with the Array API's names. A node stands for its dtype."""

from typing import Any

import numpy as np

from minigraph.graph.dtypes import BOOL, Dtype, as_dtype, float_limits, is_float
from minigraph.graph.errors import DtypeError, check_choice
from minigraph.graph.leaves import as_node, constant
from minigraph.graph.node import Node
from minigraph.graph.operators import numpy_function
from minigraph.ops.elementwise import promote

_KINDS = {"bool": "b", "signed integer": "i", "unsigned integer": "", "integral": "i", "real floating": "f"}
_KINDS |= {"complex floating": "", "numeric": "if"}


def _dtype_of(x: Any) -> Dtype:
    return as_dtype(x.dtype if isinstance(x, (Node, np.ndarray)) else x)


@numpy_function
def result_type(*arrays_and_dtypes: Any) -> Dtype:
    """The dtype in which minigraph's ops would combine these."""
    if not arrays_and_dtypes:
        raise DtypeError("result_type needs a node or a dtype")
    nodes = [as_node(x) if isinstance(x, (int, float)) else constant(0, _dtype_of(x)) for x in arrays_and_dtypes]
    return BOOL if all(x.dtype == BOOL for x in nodes) else promote(*nodes, keep_integers=True)[0].dtype


def can_cast(from_: Any, to: Any) -> bool:
    """Whether one dtype holds every value of another of its kind."""
    source, target = _dtype_of(from_), as_dtype(to)
    return (
        isdtype(source, "numeric") == isdtype(target, "numeric")
        and is_float(source) == is_float(target)
        and result_type(source, target) == target
    )


def isdtype(dtype: Any, kind: Any) -> bool:
    own = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(own, each) for each in kind)
    if isinstance(kind, str):
        return ("f" if is_float(own) else own.kind) in _KINDS[check_choice("kind", kind, list(_KINDS))]
    return own == as_dtype(kind)


def finfo(type: Any) -> Any:
    return float_limits(_dtype_of(type))


def iinfo(type: Any) -> Any:
    return np.iinfo(_dtype_of(type))
