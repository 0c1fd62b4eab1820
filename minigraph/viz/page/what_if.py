"""What the page needs to follow an edit. `web/what_if.js` uses it."""

import numpy as np

from minigraph.graph.dtypes import is_float
from minigraph.graph.node import Node
from minigraph.graph.results import MultiOp
from minigraph.graph.traversal import topological_order
from minigraph.graph.variable import Variable
from minigraph.transforms.gradient_check import in_float64
from minigraph.viz.page.program import Fixed, Json, ProgramWriter
from minigraph.viz.walkthrough.check import HOW, WHY_NOT
from minigraph.viz.walkthrough.story import Story
from minigraph.viz.walkthrough.update import can_move

FIRST_RATE = 0.1  # for a walk that has none


def what_if(story: Story) -> tuple[Json, list[str]]:
    """The data, and the text of each kernel. Call it when every formula has been made."""
    try:
        return _live(story)
    except Fixed as reason:
        return {"fixed": f"These numbers cannot be edited: {reason}."}, []


def _live(story: Story) -> tuple[Json, list[str]]:
    walk, values = story.walk, story.walk.values
    leaves = [x for x in walk.nodes if can_move(x) and (is_float(x.dtype) or not isinstance(x, Variable))]
    if not leaves:
        raise Fixed("the graph has no input and no weight")
    inputs: list[Node] = leaves if story.rate is None else [*leaves, story.rate]
    writer = ProgramWriter(inputs)
    stored = [writer.constant(values[x]) for x in inputs]  # first, so that a large model is refused at once

    told = [
        x for step in story.steps if step.phase != "check" for x in [*step.arrays.values(), *step.derivatives.values()]
    ]
    drawn = [x for x in [*walk.nodes, *topological_order(story.ends)] if not isinstance(x, MultiOp)]
    shown = list(dict.fromkeys([*drawn, *values.numbers, *told, *story.gradients]))
    place, numbers = ({node: index for index, node in enumerate(each)} for each in (shown, leaves))
    wide, nudges = in_float64(walk.given_output, walk.given_wrt)
    at_rest = {**values.feeds, **{nudge: np.zeros(values[x].shape) for nudge, x in zip(nudges, walk.wrt)}}
    live = {
        "inputs": [{"name": walk.name(x).math, "label": walk.name(x).text} for x in leaves],
        "stored": stored,
        "program": writer.program(shown, values.feeds, stabilize=False),
        "arrays": [values[node] for node in shown],  # that the program's results take the place of
        "output": place[walk.output],
        "wrt": [
            {"input": numbers.get(x), "gradient": place[g], "slope": walk.slope(x).math}
            for x, g in zip(walk.wrt, story.gradients)
        ],
        "decisions": [[place[x], walk.name(x).text, bool(values[x])] for x in walk.unrolled.decisions],
        "nudged": writer.program([wide], at_rest, stabilize=True, more_inputs=nudges),
        "checkNotes": [HOW, WHY_NOT],
        "rate": FIRST_RATE if story.rate is None else values[story.rate].item(),
        "digits": values.digits,
    }
    return live, list(writer.kernels)
