"""Turning scheduled groups of nodes into the stages of a plan."""

import math
from collections.abc import Sequence

from minigraph.compiler.c_text import number_text
from minigraph.compiler.fusion import Group, Schedule, Space, is_total, loop_sizes, trimmed
from minigraph.compiler.kernel import Access, Kernel, Level, Output, Value
from minigraph.compiler.layouts import Strided, base_of, collapse, layout_of, stretched
from minigraph.compiler.names import name_values
from minigraph.compiler.nesting import PlanBody, nested_stage
from minigraph.compiler.plan import Buffer, Call, Plan, PlannedCheck, Stage, Tensor
from minigraph.graph.dtypes import Dtype
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import Constant, VaryingNumber, literal
from minigraph.graph.node import Node, Op
from minigraph.graph.results import Result, results_of
from minigraph.graph.shapes import Sizes, c_strides, replaced
from minigraph.graph.variable import Variable
from minigraph.ops.broadcast import BroadcastTo
from minigraph.ops.checks import Check
from minigraph.ops.control.loop import Loop
from minigraph.ops.elementwise import Elementwise
from minigraph.ops.gather import Gather
from minigraph.ops.matmul import AddProduct
from minigraph.ops.reductions import Reduce
from minigraph.ops.regions import Assemble, Region
from minigraph.ops.size import Iota
from minigraph.ops.state import Assign, Update


class _Buffers(dict[Node, Buffer]):
    """Gives each stored node a buffer when it is first asked for."""

    def __init__(self, pieces: dict[Node, Assemble]) -> None:
        wholes = dict.fromkeys(pieces.values())
        places = ((whole, *place) for whole in wholes for place in zip(whole.inputs, whole.regions))
        # A piece that is used twice is copied from its last place.
        self.regions = {x: (whole, region) for whole, x, region in places if x in pieces and x.shape == region.sizes}

    def __missing__(self, node: Node) -> Buffer:
        if isinstance(node, (Variable, Constant)):
            self[node] = Buffer("variable" if isinstance(node, Variable) else "constant", node)
        else:
            self[node] = Buffer("temporary" if isinstance(node, Op) else "feed", node)
        return self[node]

    def tensor(self, node: Node) -> Tensor:
        if node in self.regions:
            return self.part(*self.regions[node])
        return Tensor(self[base_of(node)], node.known_shape, *layout_of(node))

    def part(self, whole: Node, region: Region) -> Tensor:
        return Tensor(self[whole], region.sizes, *region.within(layout_of(whole)))


def build_stages(feeds: Sequence[Node], outputs: Sequence[Node], schedule: Schedule, plan_body: PlanBody) -> Plan:
    buffers = _Buffers(schedule.pieces)
    results = [buffers.tensor(node) for node in outputs if not isinstance(node, Update)]
    for result in results:
        result.buffer.kind = "result"
    for node in (group.nodes[0] for group in reversed(schedule.groups)):
        for index, carry in enumerate(node.carries if isinstance(node, Loop) else ()):
            if isinstance(carry.next, AddProduct):  # it adds in place
                buffers[carry.first] = buffers[results_of(node)[index]]
    stages: list[Stage] = []
    checks: list[PlannedCheck] = []
    for group in schedule.groups:
        node = group.nodes[0]
        for check in group.nodes:
            if isinstance(check, Check):
                checks.append(PlannedCheck(check, [buffers.tensor(x) for x in check.inputs]))
        if group.space is not None:
            if 0 not in group.space.sizes:
                stages.append(_fused_kernel(group, group.space, schedule, buffers))
        elif isinstance(node, Assemble):
            stages += _assembly(node, buffers)
        elif isinstance(node, Op) and not isinstance(node, (Strided, Result)):
            read = node.value_inputs[:2] if isinstance(node, AddProduct) else node.value_inputs
            written = [node.variable] if isinstance(node, Update) else results_of(node)
            tensors = [buffers.tensor(x) for x in read], [buffers.tensor(x) for x in written]
            stages.append(
                nested_stage(node, *tensors, plan_body) if isinstance(node, FunctionOp) else Call([node], *tensors)
            )
    used = list(dict.fromkeys([*buffers.values(), *(x.buffer for stage in stages for x in stage.writes)]))
    return Plan(stages, used, [buffers[node] for node in feeds], results, checks)


class _KernelBuilder:
    def __init__(self, nodes: list[Node], space: Space) -> None:
        self.kernel = Kernel(nodes, [], [])
        self.space = space

    def access(self, buffer: Buffer | None, sizes: Sizes, strides: Sizes, offset: int = 0) -> Access:
        strides = stretched(sizes, strides, len(self.space.sizes))
        return Access(buffer, offset, *self._split(strides))

    def _split(self, items: Sizes) -> tuple[Sizes, Sizes]:
        rows = tuple(item for axis, item in enumerate(items) if axis not in self.space.axes)
        return rows, tuple(items[axis] for axis in self.space.axes)

    def add(self, value: Value) -> Value:
        value.passes_before = max((argument.passes_before for argument in value.arguments), default=0) + (
            value.kind == "reduce"
        )
        if value.kind != "reduce":
            value.level = max([value.level, *(argument.level for argument in value.arguments)])
        self.kernel.values.append(value)
        return value

    def formula(self, text: str, dtype: Dtype, arguments: Sequence[Value] = (), is_cheap: bool = True) -> Value:
        return self.add(Value(dtype, "formula", Level.UNIFORM, list(arguments), text, is_cheap=is_cheap))

    def load(self, tensor: Tensor, index: Value | None = None, axis: int = 0) -> Value:
        self.kernel.reads.append(tensor)
        sizes = tensor.sizes if index is None else replaced(tensor.sizes, axis, 1)
        access = self.access(tensor.buffer, sizes, tensor.strides, tensor.offset)
        value = Value(tensor.buffer.dtype, "load", access.level, access=access)
        if index is not None:
            value.arguments, value.index_stride = [index], tensor.strides[axis]
        return self.add(value)

    def counter(self, iota: Iota) -> Value:
        access = self.access(None, iota.known_shape, c_strides(iota.known_shape))
        return self.add(Value(iota.dtype, "load", access.level, access=access))

    def level_of(self, sizes: Sizes) -> Level:
        return Level.ELEMENT if self.space.axes and trimmed(sizes) == self.space.sizes else Level.ROW

    def store(self, value: Value, tensor: Tensor) -> None:
        self.kernel.writes.append(tensor)
        self.kernel.outputs.append(Output("store", value, self.level_of(tensor.sizes), self.access(*tensor)))

    def finish(self) -> Kernel:
        """Merge loops wherever every access allows it."""
        kernel, accesses = self.kernel, self.kernel.accesses
        rows, columns = self._split(self.space.sizes)
        kernel.rows, row_strides = collapse(rows, [access.row_strides for access in accesses])
        kernel.columns, column_strides = collapse(columns, [access.column_strides for access in accesses])
        for access, by_row, by_column in zip(accesses, row_strides, column_strides):
            access.row_strides, access.column_strides = by_row or (0,), by_column
        kernel.rows = kernel.rows or (1,)
        kernel.columns_are_inner = bool(columns) and math.prod(self.space.sizes[self.space.axes[-1] + 1 :]) == 1
        name_values(kernel)
        return kernel


def _fused_kernel(group: Group, space: Space, schedule: Schedule, buffers: _Buffers) -> Kernel:
    build = _KernelBuilder(group.nodes, space)
    values: dict[Node, Value] = {}

    def operand(node: Node) -> Value:
        if node not in values:
            if literal(node) is not None:
                values[node] = build.formula(number_text(literal(node), node.dtype), node.dtype)
            else:  # repeated nodes form short chains, so this recursion is shallow
                values[node] = value_of(node) if node in schedule.repeated else build.load(buffers.tensor(node))
            _note(values[node], node)
        return values[node]

    def value_of(node: Node) -> Value:
        if isinstance(node, VaryingNumber):
            return build.add(Value(node.dtype, "formula", Level.UNIFORM, size=node.number))
        if isinstance(node, Iota):
            return build.counter(node)
        if isinstance(node, Gather):
            return build.load(buffers.tensor(node.inputs[0]), operand(node.inputs[1]), node.axis)
        arguments = [operand(x) for x in node.value_inputs]
        if isinstance(node, BroadcastTo) or (
            isinstance(node, Reduce) and loop_sizes(node) == trimmed(node.known_shape)
        ):
            return arguments[0]
        if isinstance(node, Reduce):
            return build.add(Value(node.dtype, "reduce", Level.ROW, arguments, node.combine))
        assert isinstance(node, Elementwise)
        return build.formula(node.kernel, node.dtype, arguments, node.is_cheap)

    for node in group.nodes:
        level = build.level_of(loop_sizes(node))
        if isinstance(node, Assign):
            build.store(operand(node.inputs[0]), buffers.tensor(node.variable))
        elif isinstance(node, Reduce) and is_total(node):
            total = buffers.tensor(node)
            build.kernel.writes.append(total)
            build.kernel.outputs.append(
                Output("total", operand(node.inputs[0]), level, build.access(*total), node.combine)
            )
        else:
            values[node] = value_of(node)
            _note(values[node], node)
            if isinstance(node, Check):
                build.kernel.outputs.append(Output("check", values[node], level))
            if node in schedule.stored:
                build.store(values[node], buffers.tensor(node))
    return build.finish()


def _note(value: Value, node: Node) -> None:
    """A broadcast shares its value with the node beneath it, which is the one to name it."""
    if value.node is None:
        value.node = node


def _assembly(node: Assemble, buffers: _Buffers) -> list[Kernel]:
    """One kernel for the background, and one to put each piece in its place."""
    whole, kernels = buffers.tensor(node), []
    if node.fill is not None:
        build = _KernelBuilder([node], Space(trimmed(whole.sizes)))
        build.store(build.formula(number_text(node.fill, node.dtype), node.dtype), whole)
        kernels.append(build.finish())
    for piece, region in zip(node.inputs, node.regions):
        if 0 not in region.sizes and buffers.regions.get(piece, (None, None))[1] is not region:
            place = buffers.part(node, region)
            build = _KernelBuilder([node], Space(trimmed(region.sizes)))
            value = build.load(buffers.tensor(piece))
            build.store(build.formula("x + y", node.dtype, [build.load(place), value]) if node.adds else value, place)
            kernels.append(build.finish())
    return kernels
