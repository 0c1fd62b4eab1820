"""A graph as a list of primitives that the page can run, so that every number follows an edit.

`web/evaluate.js` runs it. Whatever no edit can change is computed here, and stored as a constant.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.function import Function, FunctionOp, every_node
from minigraph.graph.interpreter import Interpreter
from minigraph.graph.node import Node, Op, is_pure, users_node
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.shapes import c_strides, normal_axis
from minigraph.graph.traversal import dependents, operands, topological_order
from minigraph.ops.broadcast import Broadcast
from minigraph.ops.checks import Check
from minigraph.ops.control.branches import Call, Cond
from minigraph.ops.control.scan import Scan
from minigraph.ops.control.while_loop import WhileLoop
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.gather import Gather, ScatterAdd
from minigraph.ops.matmul import Matmul
from minigraph.ops.reductions import Cumsum, Reduce
from minigraph.ops.regions import Assemble
from minigraph.ops.views import Layout, Reshaping, View
from minigraph.runtime.numpy_backend import NumpyBackend, NumpyProgram
from minigraph.viz.pictures.labels import op_name
from minigraph.viz.subject import Feeds, Probe

Json = dict[str, Any]
MOST_WORK = 2_000_000  # elements and multiplications in one run, which a browser does within a keystroke or two
MOST_STORED = 50_000  # numbers that the file holds for it
DTYPES = ("float32", "float64", "int32", "int64", "bool")

# A kernel's C is also JavaScript, if it has only these words. `web/functions.js` defines the functions.
FUNCTIONS = """abs acos acosh asin asinh atan atan2 atanh copysign cos cosh erf exp exp_negative expm1 floor
    floor_divide gelu_tanh hypot log log10 log1p log2 log_normal max min normal_cdf pow remainder rint sigmoid sin sinh
    softplus sqrt tan tanh tanh_slope"""
_WORDS = {*"xyzw", "INFINITY", *(f"mg_{name}" for name in FUNCTIONS.split())}
_SIGNS = r"[<>=!]=|&&|\|\||[-+*/?:(),<>&|^!]"
_NUMBER = r"(?:0|[1-9]\d*)(?:\.\d*)?(?:e[-+]?\d+)?"


class Fixed(Exception):
    """Says why the page cannot run a graph."""


class _Primitives(NumpyBackend):
    def own_form(self, node: Node) -> None:
        """Every op is spelled out, as it is for the compiler."""


class ProgramWriter:
    """Writes programs that share their `inputs`, and the `kernels` that they use."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        self.inputs = list(inputs)
        self.kernels: dict[str, int] = {}
        self.work = self.stored = 0

    def program(self, nodes: Sequence[Node], feeds: Feeds, stabilize: bool, more_inputs: Sequence[Node] = ()) -> Json:
        for op in (x for x in every_node(nodes, operands) if isinstance(x, Op) and not isinstance(x, FunctionOp)):
            if not is_pure(op):
                raise Fixed(f"{op_name(op)} is computed by Python code, which a page cannot run")
        probe = Probe(nodes, stabilize, backend=_Primitives())
        probe(feeds)  # finds the room that a loop's gradient needs
        plan, arrays, _ = probe.step.prepare(feeds)
        assert isinstance(plan, NumpyProgram)
        sized = dict(zip(probe.step.placeholders, plan.feeds))
        parameters = [sized.get(x, x) for x in [*self.inputs, *more_inputs]]
        function = self._function(Function(parameters, plan.results), dict(zip(plan.feeds, arrays)), 1)
        return dict(json.loads(json.dumps(function, default=int)))  # the room of a loop is a size that may vary

    def _function(self, function: Function, fed: Mapping[Node, Array], times: int) -> Json:
        """Its registers are the parameters, and then one for each instruction. It runs about `times` times."""
        order = topological_order(function.results, operands)
        changing = dependents(order, function.parameters)
        read = [*function.results, *(source for node in order if node in changing for source in node.value_inputs)]
        fixed = [node for node in dict.fromkeys(read) if node not in changing]
        code = list(map(self.constant, Interpreter(fixed)(fed)))
        registers = {node: index for index, node in enumerate([*function.parameters, *fixed])}
        for node in (x for x in order if x in changing and x not in registers):
            instruction = {"inputs": [registers[x] for x in node.value_inputs], **self._instruction(node, times)}
            registers[node] = len(function.parameters) + len(code)
            code.append(instruction if isinstance(node, MultiOp) else instruction | self._type(node, times))
        return {"code": code, "results": [registers[node] for node in function.results]}

    def constant(self, array: Array) -> Json:
        self.stored += array.size
        if self.stored > MOST_STORED:
            raise Fixed(f"the graph has more than {MOST_STORED:,} inputs, weights and constants")
        # As text, since JSON has no NaN. NumPy writes the fewest digits that give the same float.
        values = " ".join(map(str, array.ravel().astype(np.uint8) if array.dtype == bool else array.ravel()))
        return {"op": "constant", "shape": array.shape, "dtype": _dtype(array), "values": values}

    def _type(self, node: Node, times: int) -> Json:
        inner = node.inputs[0].known_shape[-1] if isinstance(node, Matmul) else 1
        self.work += times * (20 + math.prod(node.known_shape) * inner)
        if self.work > MOST_WORK:
            raise Fixed(f"one run takes more than {MOST_WORK:,} operations, which is too slow for a page")
        return {"shape": node.known_shape, "dtype": _dtype(node)}

    def _instruction(self, node: Node, times: int) -> Json:
        if isinstance(node, Elementwise) and (text := _javascript(node.kernel)):
            refusal = {"checks": op_name(users_node(node))} if isinstance(node, Check) else {}
            return {"op": "map", "kernel": self.kernels.setdefault(text, len(self.kernels)), **refusal}
        if isinstance(node, (Broadcast, Reshaping)):
            return {"op": "broadcast" if isinstance(node, Broadcast) else "reshape"}
        if isinstance(node, View) and (layout := node.layout_from(_whole(node.inputs[0]))):
            return {"op": "view", **layout._asdict()}
        if isinstance(node, Assemble):
            places = [region.within(_whole(node))._asdict() for region in node.regions]
            return {"op": "assemble", "places": places, "fill": str(node.fill or 0), "adds": node.adds}
        if isinstance(node, Reduce):
            return {"op": "reduce", "combine": node.combine}
        if isinstance(node, (Gather, Cumsum)):
            axis = normal_axis(node.axis, len(node.known_shape))
            return {"op": "gather" if isinstance(node, Gather) else "cumsum", "axis": axis}
        if isinstance(node, Matmul) or type(node) is ScatterAdd:
            return {"op": "matmul" if isinstance(node, Matmul) else "scatter"}
        if isinstance(node, Result):
            return {"op": "result", "index": node.index}
        if isinstance(node, Call):
            bodies = [self._function(Function(node.body.parameters, x), {}, times) for x in node.branches]
            return {"op": "cond" if isinstance(node, Cond) else "call", "bodies": bodies}
        if isinstance(node, (Scan, WhileLoop)):
            loop = {"body": self._function(node.body, {}, times * (node.length or 1)), "carries": node.carry_count}
            outputs = [
                self._type(x, times) | {"summed": s} for x, s in zip(node.results[node.carry_count :], node.summed)
            ]
            loop |= {"sequences": node.sequence_count, "outputs": outputs, "reverse": node.reverse}
            return {"op": "scan" if isinstance(node, Scan) else "loop", **loop}
        raise Fixed(f"the page cannot compute {op_name(users_node(node))}")


def _whole(node: Node) -> Layout:
    return Layout(c_strides(node.known_shape), 0)


def _dtype(x: Node | Array) -> str:
    if str(x.dtype) not in DTYPES:
        raise Fixed(f"a page has no {x.dtype}")
    return str(x.dtype)


def _javascript(kernel: str) -> str:
    """Or "" if it has other words. With a space after each, signs cannot join into a comment or a tag."""
    words = re.findall(rf"{_SIGNS}|[\w.]+(?:(?<=\de)[-+]\d+)?|\S", kernel)
    return " ".join(words) if all(x in _WORDS or re.fullmatch(f"{_SIGNS}|{_NUMBER}", x) for x in words) else ""
