"""What is written in a node's box."""

import re
from collections.abc import Mapping

from minigraph.graph.dtypes import FLOAT32, Array
from minigraph.graph.function import FunctionOp, Parameter
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import Fill
from minigraph.ops.composite import Gradient, Tangent
from minigraph.ops.control.branches import Cond, Inline
from minigraph.ops.control.loop import Loop
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.vmap import Vmap
from minigraph.ops.gather import RowGradient
from minigraph.ops.state import TrainOp, Update
from minigraph.viz.pictures.public import public_name, public_settings
from minigraph.viz.text import brief_text, count_text, number_text, printable, shape_text


def kind_of(node: Node) -> str:
    if isinstance(node, Op):
        return "update" if isinstance(node, TrainOp) else "op"
    return "variable" if isinstance(node, Variable) else "constant" if isinstance(node, Constant) else "input"


def op_name(node: Node) -> str:
    """What a node does, whatever the user has named it."""
    if not isinstance(node, Op):
        return "parameter" if isinstance(node, Parameter) else kind_of(node)
    if isinstance(node, (Gradient, Tangent)):
        return f"{op_name(node.op)}_{'gradient' if isinstance(node, Gradient) else 'tangent'}"
    if isinstance(node, Fill):
        return "ones_like" if node.number else "zeros_like"
    if isinstance(node, RowGradient):
        return "embedding_gradient"
    if isinstance(node, Inline):  # the function itself, or its rule
        return "custom_gradient"
    return public_name(node) or _class_name(node)


def _class_name(op: Op) -> str:
    """The name that an op is given when it is made."""
    if isinstance(op, (Gradient, Tangent)):
        return f"{_class_name(op.op)}_{'gradient' if isinstance(op, Gradient) else 'tangent'}"
    return printable(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", op.op_type).lower())


def _name(node: Node) -> str:
    """With the function's name in place of the class's."""
    is_by_class = isinstance(node, Op) and not isinstance(node, FunctionOp) and node.name == _class_name(node)
    return op_name(node) if is_by_class else printable(node.name)


def settings_text(settings: Mapping[str, object]) -> list[str]:
    return [printable(f"{name}={number_text(x) if isinstance(x, float) else x}") for name, x in settings.items()]


def has_own_name(node: Node) -> bool:
    """Whether its name says more than what it does."""
    if isinstance(node, Result):
        return not node.name.endswith(f"[{node.index}]")
    return not isinstance(node, Op) or _name(node) != op_name(node)


def title_of(node: Node) -> str:
    if isinstance(node, Update):
        return f"{printable(node.name)} {printable(node.variable.name)}"
    if isinstance(node, FunctionOp) and isinstance(node.forward_node, FunctionOp):
        return title_of(node.forward_node)
    return _name(node)


def lines_of(node: Node, values: Mapping[Node, Array], title: str | None = None) -> list[str]:
    """They name the op, unless the title above them does."""
    if isinstance(node, TrainOp) or (isinstance(node, Constant) and node.shape == ()):
        return []
    role = "" if op_name(node) == (title or title_of(node)) or isinstance(node, Result) else op_name(node)
    if isinstance(node, MultiOp):
        return [", ".join(filter(None, [role, _what_it_does(node, values)]))]
    value, settings = values.get(node), ", ".join(settings_text(public_settings(node)))
    return [*filter(None, [settings]), type_text(role, node, value), *([] if value is None else [brief_text(value)])]


def type_text(role: str, node: Node, value: Array | None = None) -> str:
    dtype = "" if node.dtype == FLOAT32 else str(node.dtype)
    return " ".join(filter(None, [role, dtype, shape_text(node.shape if value is None else value.shape)]))


def parameter_role(op: FunctionOp, parameter: Node) -> str:
    if not isinstance(op, Loop):
        return ""
    if parameter in op.sequences:
        return "sample" if isinstance(op, Vmap) else "row"
    return "shared" if parameter in op.shared else "carry"


def result_role(result: Result) -> str:
    op = result.op
    if not isinstance(op, Loop):
        return "result"
    if result.index < op.carry_count:
        return "last carry"
    return "summed" if op.summed[result.index - op.carry_count] else "stacked"


def result_title(result: Result) -> str:
    return printable(result.name) if has_own_name(result) else result_role(result)


def _step_count(op: Scan, values: Mapping[Node, Array]) -> int | None:
    positions = op.inputs[op.carry_count]
    return len(values[positions]) if positions in values else None if op.length is None else int(op.length)


def _what_it_does(op: MultiOp, values: Mapping[Node, Array]) -> str:
    count = _step_count(op, values) if isinstance(op, Scan) else None
    if isinstance(op, Vmap):
        return "each sample" if count is None else count_text(count, "sample")
    if isinstance(op, Loop):
        return ("loop" if count is None else f"loop of {count_text(count, 'step')}") + ", reversed" * op.reverse
    if isinstance(op, Cond):
        return "two branches"
    return "function" if isinstance(op, FunctionOp) else count_text(op.result_count, "result")
