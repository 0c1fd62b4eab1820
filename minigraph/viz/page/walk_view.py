"""The walkthrough's tab of the page. `web/steps.js` shows it."""

from collections.abc import Sequence

from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp, Result
from minigraph.viz.page.views import Gradients, Json, View
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.labels import op_name, result_role
from minigraph.viz.text import brief_text, printable, shape_text
from minigraph.viz.walkthrough.formulas import spell
from minigraph.viz.walkthrough.notation import Formula, symbol
from minigraph.viz.walkthrough.steps import Step, Walk, awaits_more, large_arrays


def walkthrough_view(walk: Walk, steps: Sequence[Step], gradients: Gradients) -> View:
    note = "The forward graph, with each node's value and gradient. Step through it with the arrow keys."
    outline = walk.outline
    view = View("Walkthrough", picture_of(outline, {}, with_results=True), note)
    view.fields["isWalk"] = True
    view.describe_nodes(walk.values, gradients)
    for node in walk.symbols:
        box, value = view.picture.items[outline, node], walk.values[node]
        box.title, box.lines = _caption(node, walk), []
        shape = f"{shape_text(value.shape)}  " if value.size > 4 else ""
        view.extras[box.id] = {"value": shape + brief_text(value)}
    for step in steps:
        entry: Json = {"phase": step.phase, "title": step.title, "notes": step.notes}
        entry["node"] = view.id(outline, step.node)
        if isinstance(step.node, MultiOp):
            entry["results"] = [view.id(outline, x) for x in outline.results_of(step.node)]
        entry |= {"lines": [[label, formula.text] for label, formula in step.lines]}
        entry |= {"arrays": [[name.text, array] for name, array in large_arrays(step).items()]}
        if step.target is not None:
            entry["target"] = view.id(outline, step.target)
        if step.total is not None:  # "+ ?" stands for the contributions that are still to come
            entry["gradient"] = brief_text(step.total) + " + ?" * awaits_more(step)
        view.steps.append(entry)
    return view


def _caption(node: Node, walk: Walk) -> str:
    name = walk.name(node).text
    if not isinstance(node, Op):
        return printable(node.name) if name in (node.full_name, symbol(printable(node.name)).text) else name
    if isinstance(node, Result):
        return f"{name} = {result_role(node) if node.op in walk.outline.bodies else f'result {node.index}'}"
    formula = spell(node, [_short_name(x, walk) for x in node.value_inputs], walk.values).text
    return f"{name} = {formula if len(formula) <= 22 else op_name(node)}"


def _short_name(node: Node, walk: Walk) -> Formula:
    """Without the scope, which the frames show."""
    is_full = node in walk.symbols and walk.name(node).text == node.full_name
    return symbol(node.name) if is_full else walk.name(node)
