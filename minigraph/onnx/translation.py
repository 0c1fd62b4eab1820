"""From the user's graph to one of only ONNX operators, placeholders, variables and constants."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from minigraph.graph.dtypes import FLOAT32, is_bfloat16
from minigraph.graph.errors import OptionError
from minigraph.graph.function import FunctionOp, every_node
from minigraph.graph.leaves import constant
from minigraph.graph.node import Node, Op, PureOp, is_pure, standing_for, users_node
from minigraph.graph.origin import building
from minigraph.graph.results import Result
from minigraph.graph.shapes import is_concrete
from minigraph.graph.traversal import topological_order
from minigraph.onnx import (  # noqa: F401 (for TABLE)
    bits,
    calculus,
    ctc,
    elementwise,
    indexing,
    layers,
    linalg,
    losses,
    random,
    reductions,
    resampling,
    shapes,
    sorting,
    trigonometry,
    updates,
)
from minigraph.onnx.control import as_batched_ops, translated_results
from minigraph.onnx.formulas import check_reads_no_size, needs_sizes, stabilized, subject
from minigraph.onnx.nodes import TABLE, Onnx, refusal, translates
from minigraph.onnx.subgraphs import needs
from minigraph.ops.composite import Composite, Derivative
from minigraph.ops.control.vmap import Vmap
from minigraph.ops.elementwise import Elementwise, widen
from minigraph.ops.gather import OneHot
from minigraph.ops.hetu_shapes import Box, SwapLastAxes
from minigraph.ops.losses.base import Loss
from minigraph.transforms.stable import stable_form

# These only move their elements. Runtimes have few other kernels for bfloat16.
TAKE_BFLOAT16 = {
    "Cast",
    "Concat",
    "Gather",
    "Identity",
    "Reshape",
    "Shape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


def check_ranks(outputs: Sequence[Node]) -> None:
    """Translations need ranks. Refuse the first op that cannot tell its own, and not one that it feeds."""
    for node in every_node(outputs):
        if isinstance(node, Op) and node.shape is None:
            op = node.op if isinstance(node, Result) else node
            raise needs_sizes(op) if _has_formula(op) else _unknown(op)


def translate(outputs: Sequence[Node]) -> dict[Node, Node]:
    """For each node that the outputs need, in bodies too, the ONNX operator or the leaf that holds its value."""
    replacements: dict[Node, Node] = {}
    results_of = cache(_results_of)  # one operator serves all of an op's results

    def needed(node: Node) -> list[Node]:
        if type(node) is Onnx and node.operator not in TAKE_BFLOAT16 and any(is_bfloat16(x.dtype) for x in node.inputs):
            with building(standing_for(node)):
                replacements[node] = _in_float32(node)
            return [replacements[node]]
        if not isinstance(node, Op):
            return needs(node)
        with building(standing_for(node)):
            if isinstance(node, Result):
                replacements[node] = results_of(node.op)[node.index]
            elif is_pure(node) or type(node) in TABLE:
                replacements[node] = _translation_of(type(node))(node, *node.inputs)
            else:
                raise _unknown(node)
        return [replacements[node]]

    reached = topological_order(outputs, needed)
    values: dict[Node, Node] = {}
    for node in topological_order(reached, lambda x: [replacements[x]] if x in replacements else []):
        values[node] = values[replacements[node]] if node in replacements else node
    return values


def _in_float32(node: Onnx) -> Node:
    inputs = (widen(x) if is_bfloat16(x.dtype) else x for x in node.inputs)
    dtype = FLOAT32 if is_bfloat16(node.dtype) else node.dtype
    return Onnx(node.operator, *inputs, dtype=dtype, **node.attributes).astype(node.dtype)


def _results_of(op: Op) -> list[Node]:
    if not isinstance(op, FunctionOp):
        raise _unknown(op)
    with building(standing_for(op)):
        batched = as_batched_ops(op) if isinstance(op, Vmap) else None
        if batched is not None and _can_translate(batched.results):
            return batched.apply(op.inputs)
        return translated_results(op)


def _can_translate(outputs: Sequence[Node]) -> bool:
    try:
        translate(outputs)
    except OptionError:
        return False
    return True


def _translation_of(kind: type[Op]) -> Callable[..., Node]:
    """A subclass may compute something else, as Minimum does. It inherits a translation only with the formula."""
    if kind in TABLE:
        return TABLE[kind]
    parent = kind.__bases__[0]
    if issubclass(parent, Elementwise) and not {"numpy", "compute", "infer_dtype"} & set(vars(kind)):
        return _translation_of(parent)
    return _by_formula


def _has_formula(op: Op) -> bool:
    return is_pure(op) and type(op).expand is not PureOp.expand


def _unknown(op: Op) -> OptionError:
    if type(op) is not type(users_node(op)):
        return refusal(op, f"{subject(op)} has no translation")
    advice = "Write it with other ops, as a Composite"
    return refusal(op, f"{type(op).__name__} is a custom op, or a built-in one with no translation. {advice}")


@translates(OneHot, SwapLastAxes, Box)  # their expansions read no size
def _expand(op: PureOp, *inputs: Node) -> Node:
    expansion = op.expand(*inputs)
    if expansion is None:
        raise _unknown(op)
    return expansion


def _by_formula(op: PureOp, *inputs: Node) -> Node:
    if not _has_formula(op):
        raise _unknown(op)
    if all(is_concrete(x.shape) for x in inputs):
        if 0 in op.known_shape:  # an op with an empty result need not know how to be spelled out
            return constant(np.zeros(op.known_shape), op.dtype)
        return op._spell_out(stable_form) if isinstance(op, Composite) else _expand(op, *inputs)
    if isinstance(op, Loss) and type(op).expand is Loss.expand:
        return losses.by_its_terms(op, *inputs)
    if isinstance(op, Derivative) or not isinstance(op, Composite):
        raise needs_sizes(op)
    check_reads_no_size(op, lambda each: [each._closed(each.expand(*each.inputs))])
    formula = op.expand(*inputs)
    if (formula.ndim, formula.dtype) != (op.ndim, op.dtype):
        raise refusal(op, f"it is {op.dtype} {op.shape}, but its formula gives {formula.dtype} {formula.shape}")
    return stabilized(formula, op)
