"""From an outline to a picture. An op with a body becomes a frame, and values cross its edge through ports."""

from collections.abc import Mapping

from minigraph.graph.dtypes import Array, is_float
from minigraph.graph.function import FunctionOp
from minigraph.graph.node import Node, users_node
from minigraph.graph.origin import CallScope
from minigraph.graph.results import Result
from minigraph.graph.variable import Variable
from minigraph.ops.control.branches import Cond
from minigraph.ops.control.loop import Loop
from minigraph.viz.pictures import labels
from minigraph.viz.pictures.outline import Home, Outline, Scope
from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture
from minigraph.viz.pictures.scopes import Scopes
from minigraph.viz.pictures.sweeps import Sweeps
from minigraph.viz.text import brief_text, count_text, printable

LISTED_RESULTS = 4  # in the box of a folded op
Sources = dict[Node, Box]  # in one place, the box that each node's value comes from


def picture_of(outline: Outline, values: Mapping[Node, Array], with_results: bool = False) -> Picture:
    """`with_results` gives each result of a loop or branch a box outside it too."""
    drawing = _Drawing(outline, values, outline if with_results else None)
    drawing.draw(outline, drawing.picture.root, {}, ())
    return drawing.picture


class _Drawing:
    def __init__(self, outline: Outline, values: Mapping[Node, Array], with_results: Outline | None) -> None:
        self.values, self.with_results = values, with_results
        self.picture = Picture(Frame("root", ""), [])
        self.scopes = Scopes(outline.optimizers)
        self.titles = Sweeps(outline.nodes).titles if outline.homes is None else {}
        self.box_count = self.frame_count = 0

    def draw(self, place: Outline, frame: Frame, given: Sources, around: Scope) -> Sources:
        """`given` has the parameters of a body, and `around` the scopes that its op is in."""
        sources = dict(given)
        users = _first_uses_in_modules(place.nodes) if place.homes is None else {}
        for node in place.nodes:
            if node in sources and not (isinstance(node, Result) and place is self.with_results):
                continue
            home = _home_of(users.get(node, node), place, around)
            parent = self.scopes.frame_of(home, frame)
            if isinstance(node, FunctionOp):
                sources |= self._body(node, place, parent, sources)
                continue
            # The user built the nodes of a custom gradient, so only what they read tells that they are backward.
            follows = frame.backward and any(sources[x].backward for x in node.value_inputs if x in sources)
            title, backward = self.titles.get(node, labels.title_of(node)), node.forward_node is not None or follows
            box = self._box(parent, title, labels.lines_of(node, self.values, title), labels.kind_of(node), backward)
            if node in sources:
                self._arrow(sources[node], box, backward)
            for index, source in enumerate(node.inputs):
                if source in sources:
                    updates_it = node.scope in place.optimizers and source.scope != node.scope
                    is_later = backward or home.backward or updates_it
                    self._arrow(sources[source], box, is_later, index >= len(node.value_inputs))
            sources[node] = self.picture.items[place, node] = box
        return sources

    def _body(self, op: FunctionOp, place: Outline, parent: Frame, outside: Sources) -> Sources:
        """Returns where each of the op's results comes from."""
        frame = self._frame(parent, labels.title_of(op), op.forward_node is not None, "body")
        frame.folded, frame.lines = True, [*labels.lines_of(op, self.values), *self._result_lines(op, place)]
        self.picture.items[place, op] = frame
        branches, ports = place.bodies[op], {}
        for parameter, node in place.arguments(op).items():
            ports[parameter] = self._parameter(op, parameter, node, outside, frame)
            self.picture.items[branches[0], parameter] = ports[parameter]
        if isinstance(op, Cond):
            titles = ["if true", "if false"]
            ends = [self._branch(op, branch, title, frame, ports) for branch, title in zip(branches, titles)]
        else:
            inside = self.draw(branches[0], frame, ports, op.scope)
            ends = [{index: inside[node] for index, node in branches[0].results.items()}]
        return {
            op.result(index): self._result(op.result(index), place, frame, [each[index] for each in ends], ports)
            for index in ends[0]
        }

    def _branch(self, op: Cond, branch: Outline, title: str, body: Frame, ports: Sources) -> dict[int, Box]:
        frame = self._frame(body, title, False, "branch")
        inside = self.draw(branch, frame, ports, op.scope)
        for node in dict.fromkeys(branch.results.values()):
            if node in ports:  # its arrow would pass by the frame, and not show which branch it belongs to
                inside[node] = self._box(frame, "unchanged", [], "constant", ports[node].backward)
                self._arrow(ports[node], inside[node])
        return {index: inside[node] for index, node in branch.results.items()}

    def _parameter(self, op: FunctionOp, parameter: Node, node: Node, outside: Sources, frame: Frame) -> Box:
        lines = [labels.type_text(labels.parameter_role(op, parameter), parameter)]
        port = self._box(frame, printable(parameter.name), lines, "port", parameter.forward_node is not None)
        if node in outside:
            self._arrow(outside[node], port, frame.backward)
            # A gradient enters through a parameter that is named after the forward value that it belongs to.
            if outside[node].backward and not port.backward and is_float(node.dtype) and _is_new_input(op, node):
                port.title, port.backward = "∂" * (port.title != "output_grad") + port.title, True
        return port

    def _result(self, result: Node, place: Outline, frame: Frame, ends: list[Box], ports: Sources) -> Box:
        assert isinstance(result, Result) and isinstance(result.op, FunctionOp)
        op, value = result.op, self.values.get(result)
        is_carry = isinstance(op, Loop) and result.index < op.carry_count
        if not is_carry and len(ends) == 1 and place.is_saved(result):
            return ends[0]  # as outside a body, the gradient's arrow begins at the node that it reads
        start = ports.get(op.body.parameters[result.index]) if is_carry else None
        title = self._result_title(result) if start is None else f"next {start.title}"
        lines = [labels.type_text("", result, value)]
        if value is not None:
            lines.append("last: " * (start is not None) + brief_text(value))
        port = self._box(frame, title, lines, "port", any(end.backward for end in ends))
        self.picture.items[place, result] = port
        for end in [*ends, *([ports[op.body.parameters[0]]] if isinstance(op, Cond) else [])]:
            self._arrow(end, port)
        if start is not None:
            self.picture.arrows.append(Arrow(port.id, start.id, "carry"))
        return port

    def _result_title(self, result: Result) -> str:
        return self.titles.get(result, labels.result_title(result))

    def _result_lines(self, op: FunctionOp, place: Outline) -> list[str]:
        results, lines = [x for x in place.results_of(op) if not place.is_saved(x)], []
        for result in results[:LISTED_RESULTS]:
            value = self.values.get(result)
            text = labels.type_text(self._result_title(result), result, value)
            lines.append(text if value is None else f"{text}: {brief_text(value)}")
        if len(results) > LISTED_RESULTS:
            lines.append(f"and {count_text(len(results) - LISTED_RESULTS, 'more result')}")
        return lines

    def _box(self, parent: Frame, title: str, lines: list[str], kind: str, backward: bool) -> Box:
        box = Box(f"n{self.box_count}", title, lines, kind, backward)
        self.box_count += 1
        parent.members.append(box)
        return box

    def _frame(self, parent: Frame, title: str, backward: bool, kind: str) -> Frame:
        frame = Frame(f"f{self.frame_count}", title, backward, kind)
        self.frame_count += 1
        parent.members.append(frame)
        return frame

    def _arrow(self, source: Box, target: Box, is_read_later: bool = False, only_shape: bool = False) -> None:
        kind = "shape" if only_shape else "backward" if source.backward else "saved" if is_read_later else "forward"
        self.picture.arrows.append(Arrow(source.id, target.id, kind))


def _home_of(node: Node, place: Outline, around: Scope) -> Home:
    if place.homes is not None:
        return place.homes.get(node.op if isinstance(node, Result) else node, Home())
    scope = node.scope[len(around) :] if node.scope[: len(around)] == around else node.scope
    return Home(scope, node.forward_node is not None)


def _first_uses_in_modules(nodes: list[Node]) -> dict[Node, Node]:
    """A module makes its variables before its call. They are drawn within it, unless they have another scope."""
    uses: dict[Node, Node] = {}
    for node in nodes:
        if node.forward_node is None and any(isinstance(name, CallScope) for name in node.scope):
            for x in node.inputs:
                if isinstance(x, Variable) and node.scope[: len(x.scope)] == x.scope:
                    uses.setdefault(x, node)
    return uses


def _is_new_input(op: Node, node: Node) -> bool:
    """Whether a backward op takes a node that its forward op does not."""
    return op.forward_node is not None and users_node(node) not in map(users_node, op.forward_node.inputs)
