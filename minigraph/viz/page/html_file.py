"""One HTML file that holds its data, script and style, and so needs no server and no network."""

import html
import json
import re
from collections.abc import Sequence
from pathlib import Path

from minigraph.graph.dtypes import Array, is_float
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import Constant
from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import topological_order
from minigraph.ops.broadcast import Fill
from minigraph.transforms.gradients import gradients
from minigraph.viz.page.kernel_views import kernel_views
from minigraph.viz.page.views import View, array_json, graph_view, link_partners
from minigraph.viz.page.walk_view import walkthrough_view
from minigraph.viz.pictures.outline import outline_of
from minigraph.viz.subject import Subject
from minigraph.viz.text import printable
from minigraph.viz.walkthrough.steps import Step, Walk

_HERE = Path(__file__).parent
_SCRIPTS = ["web/layout.js", "web/canvas.js", "web/panel.js", "web/steps.js", "web/main.js"]


def walkthrough_page(title: str, walk: Walk, steps: Sequence[Step]) -> str:
    found = {node: walk.values[total] for node, total in walk.totals.items()}
    walkthrough, graph = walkthrough_view(walk, steps, found), graph_view(outline_of(walk.ends), walk.values, found)
    link_partners(walkthrough, graph)
    return _page(title, [walkthrough, graph])


def graph_page(title: str, subject: Subject, depth: int | None) -> str:
    by_node = {} if subject.feeds is None else _gradients_by_every_node(subject)
    values = subject.values(list(by_node.values()))
    found = {node: values[gradient] for node, gradient in by_node.items() if gradient in values}
    views = [graph_view(subject.outline, values, found, depth)]
    if subject.executor is not None:
        for name, outputs in subject.groups.items():
            suffix = f" ({printable(name)})" if len(subject.groups) > 1 else ""
            if all(map(subject.is_fed, topological_order(outputs))):
                views += kernel_views(subject.executor.profile(name, subject.feeds), views[0], suffix)
            else:
                views[0].note += f" To see the kernels{suffix}, feed every placeholder."
    return _page(title, views)


def show_node(node: Node) -> str:
    """What a notebook shows for a node: the graph that leads to it."""
    return in_frame(graph_page(repr(node), Subject(node, None), None), 420)


def in_frame(page: str, height: int) -> str:
    """A frame keeps the page's script and style apart from the notebook's."""
    style = f"width:100%;height:{height}px;border:1px solid #8884;border-radius:6px"
    return f'<iframe title="minigraph" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _gradients_by_every_node(subject: Subject) -> dict[Node, Node]:
    """The gradient of the first output that the graph differentiates from a seed of ones, for the panel."""
    seeds = [node for node in subject.nodes if isinstance(node, Fill) and node.number == 1]
    outputs = [seed.inputs[0] for seed in seeds if seed.forward_node is seed.inputs[0]]
    if not outputs:
        return {}
    ancestors = topological_order(outputs[:1])
    cut_off = set(topological_order(source for node in filter(_lacks_rule, ancestors) for source in node.inputs))
    nodes = [x for x in ancestors if is_float(x.dtype) and not isinstance(x, (Constant, MultiOp)) and x not in cut_off]
    return dict(zip(nodes, gradients(outputs[0], nodes, stabilize=subject.stabilize)))


def _lacks_rule(node: Node) -> bool:
    if isinstance(node, FunctionOp):
        return any(is_float(x.dtype) and _lacks_rule(x) for x in topological_order(node.body.results))
    return isinstance(node, Op) and bool(node.value_inputs) and type(node).gradient is Op.gradient


def _page(title: str, views: Sequence[View]) -> str:
    arrays: dict[int, tuple[int, Array]] = {}

    def numbered(array: Array) -> int:
        """An array that many steps show is stored once."""
        return arrays.setdefault(id(array), (len(arrays), array))[0]

    view_data = json.dumps([view.as_json() for view in views], default=numbered, separators=(",", ":"))
    array_data = json.dumps([array_json(array) for _, array in arrays.values()], separators=(",", ":"))
    layout = re.sub(r"//# sourceMappingURL=.*", "", _read("third_party/dagre/dagre.min.js"))
    parts = {
        "title": html.escape(printable(title)),
        "style": _read("web/page.css"),
        # With no "<" in the data, no name can close the script element.
        "data": f'{{"views":{view_data},"arrays":{array_data}}}'.replace("<", "\\u003c"),
        "layout": f"/* dagre\n{_read('third_party/dagre/LICENSE')}*/\n{layout}",
        "script": "\n".join(map(_read, _SCRIPTS)),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _read("web/page.html"))


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
