"""Putting one use of the chain rule into a step, in either mode: the rule, its symbols, and the numbers."""

from collections import ChainMap
from collections.abc import Mapping

from minigraph.graph.node import Node, Op, settings_of
from minigraph.graph.results import Result
from minigraph.ops.composite import Derivative
from minigraph.ops.losses.base import Divisor, Loss
from minigraph.viz.pictures.labels import op_name, settings_text
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.formulas import Reading, spell_out, spell_term
from minigraph.viz.walkthrough.glossary import loss_legend
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.textbook import Form
from minigraph.viz.walkthrough.walk import Walk

MOST_REMINDERS = 3


def tell_rule(step: Told, walk: Walk, left: Formula, form: Form, given: Mapping[Node, Formula]) -> Reading:
    """`given` are the symbols of the incoming derivatives. The result is the step's own value."""
    assert step.value is not None
    values, symbols = walk.values, ChainMap(form.symbols, dict(given), walk.symbols)
    reading = Reading(form.root, symbols, values)
    step.rule = reading.formula
    step.lines.append(("rule", n.equation(left, reading.formula)))
    step.lines += [("with", x) for x in [*form.meanings.values(), *reading.definitions]]
    for node in reading.inner:
        if isinstance(node, Derivative) and node is not step.node:
            if simple := spell_out(node, symbols, values):
                step.lines.append(("that is", n.equation(n.words(f"{op_name(node)}(…)"), simple)))
                step.rule = simple if node is form.root else step.rule
            elif not isinstance(step.node, Loss):
                step.notes.append(f"{op_name(step.node)} is one node for many simple ops, and so is its derivative.")
    step.lines.append(("numbers", n.equation(left, reading.numbers, values.shown(step.value))))
    for node in reading.operands:
        step.show(symbols[node], node, values[node])
    step.show(left, step.value, values[step.value])
    return reading


def remind(step: Told, walk: Walk) -> None:
    """What the computed operands of the step's op stand for."""
    ops = [x for x in dict.fromkeys(walk.operands(step.node)) if isinstance(x, Op) and x in walk.symbols]
    step.lines += [("where", walk.definition(x.op if isinstance(x, Result) else x)) for x in ops[:MOST_REMINDERS]]


def tell_loss(step: Told, walk: Walk, loss: Loss) -> None:
    """For a loss that has no form in the textbook."""
    term, definitions = spell_term(loss, walk.values)
    term = n.times(n.words("mask"), term) if "mask" in loss.roles else term
    whole = term if loss.reduction == "none" else n.summed(term)
    if loss.reduction == "mean":  # not always by the number of terms: there are masks, weights and other divisors
        walk.values.add([divisor := Divisor(loss)])
        whole = n.over(whole, n.words("divisor"))
        definitions.append(n.equation(n.words("divisor"), walk.values.shown(divisor)))
    settings = {name: x for name, x in settings_of(loss).items() if name not in ("reduction", "divisor", "axis")}
    definitions += map(n.words, settings_text(settings))
    step.lines += [("fused loss", n.equation(walk.name(loss), whole)), *(("with", x) for x in definitions)]
    step.notes += ["A term whose label is ignore_index is left out."] * ("ignore_index" in settings)
    roles = ", ".join(f"{role} = {walk.name(x)}" for role, x in zip(loss.roles, loss.inputs))
    by_hand = type(loss).slope is not Loss.slope or type(loss).expand_gradient is not Loss.expand_gradient
    gradient = "a hand-derived gradient" if by_hand else "a gradient by the chain rule"
    step.notes.append(f"The loss is one node with {gradient}. Its inputs are {roles}.{loss_legend(loss)}")
