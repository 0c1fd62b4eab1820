"""The walkthrough's tab of the page. `web/steps.js` shows it."""

from minigraph.graph.results import MultiOp
from minigraph.viz.page.views import Json, View
from minigraph.viz.walkthrough.figures import bare_picture
from minigraph.viz.walkthrough.glossary import signs_in
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.story import Story
from minigraph.viz.walkthrough.table import rows_of


def walkthrough_view(story: Story, start: int) -> View:
    """It opens at step number `start`."""
    walk, values = story.walk, story.walk.values
    note = "Each box has a value and its derivative. Step through them with the arrow keys."
    view = View("Walkthrough", bare_picture(walk), note)
    view.describe_nodes(values, {})  # the derivatives depend on the step
    for node in walk.symbols:
        view.extras[view.id(walk.outline, node)] = {"value": values[node], "symbol": walk.name(node).text}
    view.steps = [_step(view, story, step) for step in story.steps]
    heading, *rows = ([cell.math for cell in row] for row in rows_of(story))
    ids = [view.id(walk.outline, x) for x in walk.nodes if x in walk.symbols]
    view.fields = {
        "isWalk": True,
        "start": start,
        "output": walk.name(walk.output).text,
        "statement": [formula.math for formula in story.statement],
        "signs": [[sign.math, meaning] for sign, meaning in story.signs],
        "table": {"heading": heading, "rows": list(zip(ids, rows))},
        "gaps": [values[node] for node in values.numbers],  # last, when every formula has been made
    }
    return view


def _step(view: View, story: Story, step: Told) -> Json:
    walk, signs = story.walk, signs_in(formula for _, formula in step.lines)
    entry: Json = {"phase": step.phase, "title": step.title, "notes": step.notes}
    entry["node"] = view.id(walk.outline, step.node)
    entry["lines"] = [[label, formula.math] for label, formula in step.lines]
    entry["arrays"] = [[name.math, walk.values[node]] for name, node in step.arrays.items()]
    entry["signs"] = [index for index, sign in enumerate(story.signs) if sign in signs]
    entry["derivatives"] = [[view.id(walk.outline, x), walk.values[each]] for x, each in step.derivatives.items()]
    entry |= {"isPartial": step.is_partial, "by": None if step.by is None else walk.first_element(step.by).text}
    if isinstance(step.node, MultiOp):
        entry["results"] = [view.id(walk.outline, x) for x in walk.results(step.node)]
    if step.target is not None:
        entry["target"] = view.id(walk.outline, step.target)
    return entry
