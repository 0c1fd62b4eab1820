"""One HTML file that holds its data, script and style, and so needs no server and no network."""

import html
import json
import re
from collections.abc import Sequence
from pathlib import Path

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node
from minigraph.graph.traversal import topological_order
from minigraph.viz.page.graph_view import graph_view, link_partners
from minigraph.viz.page.kernel_views import kernel_views
from minigraph.viz.page.training import PanelGradients
from minigraph.viz.page.views import Json, View, array_json
from minigraph.viz.page.walk_view import walkthrough_view
from minigraph.viz.page.what_if import what_if
from minigraph.viz.pictures.outline import outline_of
from minigraph.viz.subject import Subject
from minigraph.viz.text import printable
from minigraph.viz.walkthrough.story import Story

_HERE = Path(__file__).parent
_SCRIPTS = "elements view layout camera canvas gestures panel theme save"  # in web/
_OF_WALKS = "functions evaluate numbers math differences what_if steps"
_START = "page actions address controls"


def walkthrough_page(story: Story, start: int) -> str:
    """The second tab has the sweep's nodes. Its numbers are only in the panel, where an edit reaches them."""
    values, label = story.walk.values, f"gradient of {story.walk.name(story.walk.output)}"
    found = {
        x: [(label, values[total])] for step in story.steps for x, total in step.derivatives.items() if step.by is None
    }
    walkthrough = walkthrough_view(story, start)
    graph = graph_view(outline_of(story.ends), values, found, has_numbers=False)
    link_partners(walkthrough, graph)
    return _page(story.title, [walkthrough, graph], story.walk.values.digits, *what_if(story))


def graph_page(title: str, subject: Subject, depth: int | None) -> str:
    gradients = PanelGradients(subject)
    values = subject.values(gradients.by_seed())
    views = [graph_view(subject.outline, values, gradients.labelled(values), depth)]
    views[0].note = " ".join([views[0].note, *gradients.notes])
    if subject.executor is not None:
        for name, outputs in subject.groups.items():
            suffix = f" ({printable(name)})" if len(subject.groups) > 1 else ""
            if all(map(subject.is_fed, topological_order(outputs))):
                profile = subject.executor.profile(name, subject.feeds)
                views += kernel_views(profile, views[0], subject.outline.optimizers, suffix)
            else:
                views[0].note += f" To see the kernels{suffix}, feed every placeholder."
    return _page(title, views)


def show_node(node: Node) -> str:
    """What a notebook shows for a node: the graph that leads to it."""
    return in_frame(graph_page(repr(node), Subject(node, None), None), 420)


def in_frame(page: str, height: int) -> str:
    """A frame keeps the page's script and style apart from the notebook's."""
    style = f"width:100%;height:{height}px;border:1px solid #8884;border-radius:6px"
    allowed = "allow-scripts allow-downloads"  # the page can save its view
    return f'<iframe title="minigraph" sandbox="{allowed}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _page(
    title: str, views: Sequence[View], digits: int = 4, live: Json | None = None, kernels: Sequence[str] = ()
) -> str:
    arrays: dict[int, tuple[int, Array]] = {}

    def numbered(array: Array) -> int:
        """An array that many steps show is stored once."""
        return arrays.setdefault(id(array), (len(arrays), array))[0]

    view_data = json.dumps([view.as_json() for view in views], default=numbered, separators=(",", ":"))
    live_data = json.dumps(live, default=numbered, separators=(",", ":"))
    scripts = " ".join([_SCRIPTS, _OF_WALKS * bool(live), _START]).split()
    array_data = json.dumps([array_json(array, digits) for _, array in arrays.values()], separators=(",", ":"))
    layout = re.sub(r"//# sourceMappingURL=.*", "", _read("third_party/dagre/dagre.min.js"))
    parts = {
        "title": html.escape(printable(title)),
        "style": _read("web/page.css") + _read("web/walk.css"),
        # With no "<" in the data, no name can close the script element.
        "data": f'{{"views":{view_data},"arrays":{array_data},"live":{live_data}}}'.replace("<", "\\u003c"),
        "layout": f"/* dagre\n{_read('third_party/dagre/LICENSE')}*/\n{layout}",
        "kernels": ",\n".join(f"(x, y, z, w) => ({text})" for text in kernels),
        "script": "\n".join(_read(f"web/{name}.js") for name in scripts),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _read("web/page.html"))


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
