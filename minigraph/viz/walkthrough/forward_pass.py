"""The first steps of either mode: each value, in the order in which it was made."""

from collections import ChainMap
from itertools import accumulate

from minigraph.graph.dtypes import is_float
from minigraph.graph.function import FunctionOp
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node, Op
from minigraph.graph.results import MultiOp, Result
from minigraph.graph.variable import Variable
from minigraph.ops.losses.base import Loss
from minigraph.ops.random import Draw
from minigraph.transforms.stable import stable_form
from minigraph.viz.pictures.labels import has_own_name, kind_of, result_role
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.bodies import forward_note
from minigraph.viz.walkthrough.formulas import Reading, spell
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.rules import remind, tell_loss
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.textbook import Form, loss_value
from minigraph.viz.walkthrough.unrolling import IdleDropout
from minigraph.viz.walkthrough.walk import Walk

ARGUMENTS = 32  # characters, for those of the function
STATED_OPS = 40  # a larger function is not written out


def told_nodes(walk: Walk) -> list[Node]:
    """Those that have a step. An op with several results has one for all."""
    return [x for x in walk.nodes if isinstance(x, MultiOp) or (x in walk.symbols and not isinstance(x, Result))]


def statement(walk: Walk) -> list[Formula]:
    """The function that is walked, in terms of its inputs. Then the parts that the user named, or that are long."""
    ops = [x for x in walk.nodes if isinstance(x, Op)]
    leaves = [name for x, name in walk.symbols.items() if isinstance(x, Placeholder) or _is_weight(x)]
    shown = [x for x, end in zip(leaves, accumulate(len(x.text) + 2 for x in leaves)) if end <= ARGUMENTS]
    shown += [n.words("…")] * (len(shown) < len(leaves))
    head = n.applied(walk.name(walk.output), shown) if ops else walk.name(walk.output)
    if len(ops) > STATED_OPS or any(isinstance(x, MultiOp) for x in ops) or not isinstance(walk.output, Op):
        return [n.phrase(head, f" is computed in {len(ops)} ops." if ops else " is an input.")]
    named = [x for x in ops if has_own_name(x) and x is not walk.output]
    known = {x: name for x, name in walk.symbols.items() if not isinstance(x, Op) or x in named}
    lines = []
    for node, left in [(walk.output, head), *((x, walk.name(x)) for x in reversed(named))]:
        reading = Reading(node, {x: name for x, name in known.items() if x is not node}, walk.values, walk.symbols)
        lines += [n.equation(left, reading.formula), *reversed(reading.definitions)]
    if walk.unrolled.decisions:
        lines[0] = n.phrase(lines[0], ", on the path that these numbers take")
    return list(dict.fromkeys(lines))


def _is_weight(node: Node) -> bool:
    return isinstance(node, Variable) and is_float(node.dtype)


def forward_steps(walk: Walk) -> list[Told]:
    nodes = told_nodes(walk)
    places = walk.unrolled.places  # an executor looks for no stable form across the border of a body
    alone = [x for x in nodes if all(places.get(y) == places.get(x) for y in x.inputs if isinstance(y, Op))]
    stable = {node: form for node in alone if (form := stable_form(node)) is not None}
    losses = {node: plain for node in nodes if (plain := loss_value(node, walk))}
    walk.values.add([*stable.values(), *(plain.root for plain in losses.values())])
    return [_step(walk, node, stable.get(node), losses.get(node)) for node in nodes]


def _step(walk: Walk, node: Node, stable: Node | None, plain_loss: Form | None) -> Told:
    values, name, results = walk.values, walk.name(node), walk.results(node)
    value = n.together([values.shown(x) for x in results])
    verb = "Compute" if isinstance(node, Op) else "Read"
    step = Told("forward", f"{verb} {name}{walk.place(node)}", node, value=results[0])
    if not isinstance(node, Op):
        step.lines.append((kind_of(node), n.equation(name, value)))
    else:
        step.lines.append(("rule", walk.definition(node)))
        remind(step, walk)
        if plain_loss:
            _tell_plain_loss(step, walk, plain_loss)
        elif isinstance(node, Loss):
            tell_loss(step, walk, node)
        numbers = spell(node, [values.shown(x) for x in walk.operands(node)], values)
        step.lines.append(("numbers", n.equation(name, numbers, value)))
    if stable is not None:
        formula = Reading(stable, walk.symbols, values).formula
        step.lines.append(("stable form", n.equation(name, formula, values.shown(stable))))
        step.notes.append("An executor would use the stable form here, which neither overflows nor rounds to 0.")
    step.notes += _notes(walk, node)
    for result in results:
        step.show(walk.name(result), result, values[result])
    return step


def _tell_plain_loss(step: Told, walk: Walk, form: Form) -> None:
    symbols = ChainMap(form.symbols, walk.symbols)
    reading = Reading(form.root, symbols, walk.values)
    step.lines.append(("that is", n.equation(walk.name(step.node), reading.formula)))
    step.lines += [("with", x) for x in [*form.meanings.values(), *reading.definitions]]
    for node in form.symbols:
        step.show(symbols[node], node, walk.values[node])


def _notes(walk: Walk, node: Node) -> list[str]:
    notes, unrolled = [], walk.unrolled
    if isinstance(node, FunctionOp):
        roles = ", ".join(f"{walk.name(x)} ({result_role(x)})" for x in walk.outline.results_of(node))
        why = f" It is taken as one step, since {unrolled.whole[node]}." if node in unrolled.whole else ""
        notes.append(f"{forward_note(node, walk.values)} It gives {roles}.{why}")
    if isinstance(node, IdleDropout):
        notes.append("The walk is in inference mode, where dropout drops nothing and passes its input on.")
    if isinstance(node, Draw):
        notes.append("An executor draws anew at each run. The whole walk, with its check, uses this one draw.")
    for result in (x for x in walk.results(node) if x in unrolled.decisions):
        notes.append(f"{walk.name(result)} is {unrolled.decisions[result]}. No derivative passes through a condition.")
    return notes
