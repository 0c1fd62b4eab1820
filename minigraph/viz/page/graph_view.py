"""The tab that shows every node as it was written, with links between forward nodes, gradients and updates."""

import inspect
from collections.abc import Mapping

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node, Op
from minigraph.graph.results import Result
from minigraph.ops.composite import Gradient
from minigraph.ops.state import Update
from minigraph.viz.page.views import Gradients, View
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.labels import kind_of, op_name
from minigraph.viz.pictures.outline import Outline
from minigraph.viz.pictures.sweeps import Sweeps


def graph_view(
    outline: Outline,
    values: Mapping[Node, Array],
    gradients: Gradients,
    depth: int | None = None,
    has_numbers: bool = True,
) -> View:
    """`has_numbers` puts the values into the boxes too, and not only into the panel."""
    picture = picture_of(outline, values if has_numbers else {})
    view = View("Graph", picture, "Every node of the graph, as it was written.", depth)
    view.describe_nodes(values, gradients)
    _link_gradients_and_updates(view, outline)
    link_partners(view, view)
    for node in sorted(outline.nodes, key=lambda node: node._serial):  # forward, then backward, then the updates
        if isinstance(node, Op) and not isinstance(node, Result):
            phase = (
                "update" if kind_of(node) == "update" else "backward" if node.forward_node is not None else "forward"
            )
            view.steps.append({"phase": phase, "node": view.id(outline, node)})
    return view


def link_partners(forward: View, backward: View) -> None:
    for (_, node), item in backward.picture.items.items():
        partner = node.forward_node
        if partner is not None and isinstance(node, Op) and item.kind != "port":
            text = f"{op_name(node)} by {_input_name(node)}" if isinstance(node, Gradient) else item.title
            for other in forward.picture.standing_for(partner)[:1]:  # any others are computed again for a gradient
                forward.link(other.id, "backward partners", backward, item.id, text)
                if forward is backward:
                    backward.link(item.id, "forward partner", forward, other.id, partner.full_name)


def _link_gradients_and_updates(view: View, outline: Outline) -> None:
    items = {node: item for (place, node), item in view.picture.items.items() if place is outline}

    def link(node: Node, label: str, target: Node, text: str | None = None) -> None:
        if node in items and target in items:  # a loop's unused results have no box
            view.link(items[node].id, label, view, items[target].id, text or items[target].title)

    for sweep in Sweeps(outline.nodes).all:
        for node, gradient in sweep.gradients.items():
            link(node, "gradient node", gradient)
            link(gradient, "gradient of", sweep.output)
            link(gradient, "gradient by", node, node.full_name)
    for update in outline.nodes:
        if isinstance(update, Update):
            link(update.variable, "updated by", update, update.full_name)
            link(update, "updates", update.variable, update.variable.full_name)


def _input_name(gradient: Gradient) -> str:
    """What the op's formula calls the input, since the nodes themselves may all be called "transpose"."""
    parameters = inspect.signature(gradient.op.expand).parameters.values()
    names = [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
    return names[gradient.index] if gradient.index < len(names) else f"input {gradient.index}"
