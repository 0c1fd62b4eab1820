"""The small graph behind a link. Building it is also what checks the dtypes and shapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigraph.graph.dtypes import Dtype, is_float, working_dtype
from minigraph.graph.errors import DtypeError
from minigraph.graph.leaves import placeholder
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, same_shape
from minigraph.ops.losses.base import check_one_element
from minigraph.transforms.gradients import gradients

OF_ANY_DTYPE = ("labels", "mask", "num_positives")


class Link(NamedTuple):
    """All that decides a link's kernels, except for the sizes."""

    loss: Callable[..., Node]
    settings: tuple[tuple[str, Any], ...]
    dtypes: tuple[tuple[str, Dtype], ...]  # of the arrays, by name: the prediction first


def graph_of(link: Link, shapes: Sequence[Shape]) -> Node:
    """What belongs in `out`: the loss, or its gradient if there is an `upstream`. Each array has a placeholder."""
    _check_dtypes(link)
    nodes = {name: placeholder(name, shape, dtype) for (name, dtype), shape in zip(link.dtypes, shapes)}
    prediction, *others = nodes.values()
    inputs = [node for node in others if node.name not in ("upstream", "out")]
    result = link.loss(prediction, *inputs, **dict(link.settings))
    if "upstream" in nodes:
        _check_shape(nodes["upstream"], result, "the loss")
        upstream = nodes["upstream"].reshape(()) if result.shape == () else nodes["upstream"]
        (result,) = gradients(result, [prediction], upstream.astype(result.dtype))
    _check_shape(nodes["out"], result, "the gradient" if "upstream" in nodes else "the loss")
    return result.astype(nodes["out"].dtype)


def _check_dtypes(link: Link) -> None:
    (first, dtype), *others = link.dtypes
    if not is_float(dtype):
        raise DtypeError(f"{first} must hold floats, but is {dtype}")
    allowed = dict.fromkeys([dtype, working_dtype(dtype)])
    for name, found in others:
        if name not in OF_ANY_DTYPE and found not in allowed:
            raise DtypeError(f"{name} must be {' or '.join(map(str, allowed))}, as {first} is {dtype}, but is {found}")


def _check_shape(array: Node, wanted: Node, what: str) -> None:
    assert array.shape is not None and wanted.shape is not None
    if wanted.shape == ():  # Hetu gives a single number the shape (1,)
        check_one_element(array.shape, array.name)
    else:
        same_shape(array.shape, wanted.shape, f"{array.name} and {what}")
