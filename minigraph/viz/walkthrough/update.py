"""The end of a walk with a learning rate: one step of gradient descent, and the new loss."""

from collections.abc import Sequence

from minigraph.graph.errors import NumericsError, OptionError
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node, describe
from minigraph.graph.traversal import substitute
from minigraph.graph.variable import Variable
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.walk import Walk

RATE = n.symbol("η")


def can_move(node: Node) -> bool:
    return isinstance(node, (Placeholder, Variable))


def update_steps(walk: Walk, gradients: Sequence[Node], rate: Node) -> list[Told]:
    for node in (x for x in walk.given_wrt if not can_move(x)):
        raise OptionError(f"a learning rate moves inputs and variables, but {describe(node)} is neither: leave it out")
    values, name = walk.values, walk.name(walk.output)
    by_node = dict(zip(walk.wrt, gradients))
    moved = {node: node - rate.astype(node.dtype) * gradient for node, gradient in by_node.items()}
    (after,) = substitute([walk.given_output], moved)  # of the user's graph, whose loops may now go another way
    try:
        values.add([rate, *moved.values(), after])
    except NumericsError as error:
        raise OptionError(f"after the update, {error}. Use a smaller learning_rate") from error

    steps = []
    for node, new in moved.items():
        old, left = walk.name(node), n.phrase("new ", walk.name(node))
        step = Told("update", f"Update {old}", node, value=new)
        numbers = n.minus(values.shown(node), n.times(values.shown(rate), values.shown(by_node[node])))
        step.lines.append(("rule", n.equation(left, n.minus(old, n.times(RATE, walk.slope(node))))))
        step.lines.append(("with", n.phrase(n.equation(RATE, values.shown(rate)), ", the learning rate")))
        step.lines.append(("numbers", n.equation(left, numbers, values.shown(new))))
        for caption, each in [(old, node), (walk.slope(node), by_node[node]), (left, new)]:
            step.show(caption, each, values[each])
        steps.append(step)
    steps[0].notes.append(f"The gradient points to where {name} rises, so a step goes the other way.")
    last = Told("update", f"Compute {name} again", walk.output, value=after)
    for label, left, each in [("before", name, walk.output), ("after", n.phrase("new ", name), after)]:
        last.lines.append((label, n.equation(left, values.shown(each))))
        last.show(left, each, values[each])
    last.notes.append(f"{name} falls if the step is short enough. If it rises, try a smaller learning rate.")
    return [*steps, last]
